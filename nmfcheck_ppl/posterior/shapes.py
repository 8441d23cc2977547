"""Learn the default prior's shapes from sparse counts, by stochastic EM.

With few tokens for each parameter the prior matters. If real topics are sharper than it expects,
words repeat more often than in the replicates, and the checks blame a model that is right.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import brentq

from ..fitting.subject import Subject
from ..kernels.allocation import allocate
from ..models.families import Poisson
from ..models.priors import Prior
from ..runtime.seeds import stream
from . import gibbs
from .target import Target, is_sparse

_ROUNDS, _SWEEPS = 15, 10
_LOWEST, _HIGHEST = 0.1, 2.0


def choose_target(subject: Subject, seed: int) -> tuple[Target, Prior]:
    """The posterior under the fit's own prior, or else under the default one; and that prior.

    On sparse counts the default has learned shapes, and is the Gamma prior for the topic model too.
    A Dirichlet ties a term's concentration to its frequency, so no shape suits all the terms.
    """
    fit = subject.fit
    prior = fit.prior or Prior()
    target = Target.of(subject, prior)
    if fit.prior is not None or fit.n_fixed or fit.k == 1 or not is_sparse(target.stack):
        return target, prior
    poisson, rng = replace(target, family=Poisson()), stream(seed, "shapes")
    state = target.start(subject.estimates)
    for _ in range(_ROUNDS):
        state = next(gibbs.chain(poisson, state, rng, _SWEEPS))
        prior = Prior(*map(_shape, allocate(rng, poisson.tokens, state.loadings, state.factors)))
        poisson = replace(poisson, prior=Target.of(subject, prior).prior)
    return replace(poisson, family=fit.family) if fit.family.has_dispersion else poisson, prior


def _shape(tokens: np.ndarray) -> float:
    """Match how often two tokens of a row share a topic to a Dirichlet-multinomial's rate."""
    totals, k = tokens.sum(axis=1), tokens.shape[1]
    expected = np.outer(totals, tokens.sum(axis=0) / totals.sum())
    chi_squares = ((tokens - expected) ** 2 / np.maximum(expected, 1e-9)).sum(axis=1)
    correlations = (chi_squares / (k - 1) - 1) / np.maximum(totals - 1, 1)
    weights = (totals - 1) / (totals + k)

    def surplus(shape: float) -> float:
        return weights @ (correlations - 1 / (1 + k * shape))

    if surplus(_LOWEST) * surplus(_HIGHEST) >= 0:
        return _LOWEST if surplus(_LOWEST) > 0 else _HIGHEST
    return round(brentq(surplus, _LOWEST, _HIGHEST), 2)
