"""Draws from the prior of the NumPyro programs, without the cost of compiling them."""

import numpy as np

from ..models.priors import LOG_DISPERSION_MEAN, LOG_DISPERSION_SD, LOG_DISPERSION_SPREAD
from .target import State, Target


def draw_from_prior(target: Target, rng: np.random.Generator) -> State:
    prior, dispersion = target.prior, np.ones(target.dispersion_shape)
    if target.family.fixes_totals:
        loadings = rng.dirichlet(prior.loadings.shapes[0], len(prior.doc_totals))
        factors = [rng.dirichlet(row)[:, None] for row in prior.term_concentrations]
    else:
        loadings = rng.standard_gamma(prior.loadings.shapes) / prior.loadings.rates
        factors = [rng.standard_gamma(prior.factors.shapes) / prior.factors.rates]
    if target.family.has_dispersion:
        dispersion *= rng.lognormal(LOG_DISPERSION_MEAN, LOG_DISPERSION_SD)
    if getattr(target.family, "by", "shared") != "shared":
        dispersion *= rng.lognormal(0, LOG_DISPERSION_SPREAD, dispersion.shape)
    return State(loadings, np.hstack([prior.fixed_factors, *factors]), dispersion)
