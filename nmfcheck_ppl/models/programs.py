"""The models as plain NumPyro programs.

Each takes ``Prior().scaled_to(X, k)`` and the counts: dense, SciPy sparse, `Counts`, or None to
simulate them.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, Literal

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from ..runtime.arguments import one_of
from .distributions import FactorMultinomial, FactorNegativeBinomial, FactorPoisson, observed
from .families import Family, NegativeBinomial
from .priors import LOG_DISPERSION_MEAN, LOG_DISPERSION_SD, LOG_DISPERSION_SPREAD, ScaledPrior


def poisson_nmf(prior: ScaledPrior, counts: Any = None) -> None:
    """Poisson NMF: counts ~ Poisson(loadings @ factors.T), with Gamma priors.

    Parameters
    ----------
    prior : ScaledPrior
        From ``Prior().scaled_to(X, k)``.
    counts : documents x terms matrix, optional
        If it is sparse, the likelihood costs O(nonzeros x k).

    Notes
    -----
    The sites are ``loadings`` (doc, topic), ``factors`` (term, topic) and ``counts``.
    """
    loadings = numpyro.sample("loadings", dist.Gamma(*prior.loadings).to_event(2))
    factors = numpyro.sample("factors", dist.Gamma(*prior.factors).to_event(2))
    factors = jnp.hstack([prior.fixed_factors, factors])
    numpyro.sample("counts", FactorPoisson(loadings, factors), obs=observed(counts))


def topic_model(prior: ScaledPrior, counts: Any = None) -> None:
    """The topic model: each row ~ Multinomial(total, loadings @ factors), with Dirichlet priors.

    Parameters
    ----------
    prior, counts
        As for `poisson_nmf`.

    Notes
    -----
    The sites are ``loadings`` (doc, topic), ``factors`` (topic, term) and ``counts``. Topics are
    rows here, because NumPyro's simplex is the last axis.
    """
    loadings = numpyro.sample("loadings", dist.Dirichlet(prior.loadings.shapes).to_event(1))
    factors = numpyro.sample("factors", dist.Dirichlet(prior.term_concentrations).to_event(1))
    factors = jnp.hstack([prior.fixed_factors, factors.T])
    rows = FactorMultinomial(prior.doc_totals[:, None] * loadings, factors)
    numpyro.sample("counts", rows, obs=observed(counts))


def negative_binomial_nmf(
    prior: ScaledPrior, counts: Any = None, by: Literal["shared", "term", "doc"] = "shared"
) -> None:
    """`poisson_nmf` with the variance rate + dispersion x rate^2. It visits every cell.

    Parameters
    ----------
    prior, counts
        As for `poisson_nmf`.
    by : {"shared", "term", "doc"}
        The site ``dispersion`` has the shape (1, 1), (1, term) or (doc, 1). The last two vary
        around the site ``dispersion_level``.
    """
    one_of(by, "by", ("shared", "term", "doc"))
    loadings = numpyro.sample("loadings", dist.Gamma(*prior.loadings).to_event(2))
    factors = numpyro.sample("factors", dist.Gamma(*prior.factors).to_event(2))
    factors = jnp.hstack([prior.fixed_factors, factors])
    law = dist.LogNormal(LOG_DISPERSION_MEAN, LOG_DISPERSION_SD)
    if by != "shared":
        level = numpyro.sample("dispersion_level", law)
        law = dist.LogNormal(jnp.log(level), LOG_DISPERSION_SPREAD)
    shape = (len(loadings) if by == "doc" else 1, len(factors) if by == "term" else 1)
    dispersion = numpyro.sample("dispersion", law.expand(shape).to_event(2))
    cells = FactorNegativeBinomial(loadings, factors, dispersion)
    numpyro.sample("counts", cells, obs=observed(counts))


@cache
def program_of(family: Family) -> Callable[..., None]:
    """The program of a family of counts."""
    if isinstance(family, NegativeBinomial):
        return partial(negative_binomial_nmf, by=family.by)
    return topic_model if family.fixes_totals else poisson_nmf
