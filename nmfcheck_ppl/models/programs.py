"""The models as plain NumPyro programs.

Each takes ``Prior().scaled_to(X, k)`` and the counts: dense, SciPy sparse, `Counts`, or None to
simulate them. With ``scaled_to(X, k, adjust_for=...)``, each also has the site ``adjustments``.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, Literal

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from ..families.bursty import Bursty
from ..families.family import Family
from ..families.negative_binomial import NegativeBinomial
from ..families.poisson import Multinomial, Poisson
from ..parameters.estimates import By
from ..parameters.priors import ScaledPrior
from ..posterior.distribution import FactorCounts, observed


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

    Examples
    --------
    >>> with numpyro.handlers.seed(rng_seed=0), numpyro.handlers.trace() as sites:
    ...     nc.models.poisson_nmf(nc.Prior().scaled_to(X, 2), X)
    >>> sites["loadings"]["value"].shape
    (60, 2)
    """
    _with_gamma_priors(Poisson(), prior, counts)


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

    Examples
    --------
    >>> with numpyro.handlers.seed(rng_seed=0), numpyro.handlers.trace() as sites:
    ...     nc.models.topic_model(nc.Prior().scaled_to(X, 2), X)
    >>> sites["loadings"]["value"].shape
    (60, 2)
    """
    loadings = numpyro.sample("loadings", dist.Dirichlet(prior.loadings.shapes).to_event(1))
    factors = numpyro.sample("factors", dist.Dirichlet(prior.term_concentrations).to_event(1))
    factors = jnp.hstack([prior.fixed_factors, factors.T])
    adjustments, totals = _adjustments(prior), prior.doc_totals[:, None]
    if adjustments is not None:
        totals = totals / jnp.sum(loadings * (adjustments @ factors)[prior.groups], 1)[:, None]
    rows = FactorCounts(Multinomial(), totals * loadings, factors, 1.0, adjustments, prior.groups)
    numpyro.sample("counts", rows, obs=observed(counts))


def negative_binomial_nmf(prior: ScaledPrior, counts: Any = None, by: By = "shared") -> None:
    """`poisson_nmf` with the variance rate + dispersion x rate^2. It visits every cell.

    Parameters
    ----------
    prior, counts
        As for `poisson_nmf`.
    by : {"shared", "term", "doc"}
        The site ``dispersion`` has the shape (1, 1), (1, term) or (doc, 1). The last two vary
        around the site ``dispersion_level``.

    Examples
    --------
    >>> with numpyro.handlers.seed(rng_seed=0), numpyro.handlers.trace() as sites:
    ...     nc.models.negative_binomial_nmf(nc.Prior().scaled_to(X, 2), X)
    >>> sites["loadings"]["value"].shape
    (60, 2)
    """
    _with_gamma_priors(NegativeBinomial(by), prior, counts)


def bursty_nmf(
    prior: ScaledPrior, counts: Any = None, by: Literal["term", "shared"] = "term"
) -> None:
    """`poisson_nmf` with the variance rate x (1 + dispersion). Sparse counts stay sparse.

    Parameters
    ----------
    prior, counts
        As for `poisson_nmf`.
    by : {"term", "shared"}
        As for `negative_binomial_nmf`.

    Examples
    --------
    >>> with numpyro.handlers.seed(rng_seed=0), numpyro.handlers.trace() as sites:
    ...     nc.models.bursty_nmf(nc.Prior().scaled_to(X, 2), X, by="shared")
    >>> sites["dispersion"]["value"].shape
    (1, 1)
    """
    _with_gamma_priors(Bursty(by), prior, counts)


def _with_gamma_priors(family: Family, prior: ScaledPrior, counts: Any = None) -> None:
    loadings = numpyro.sample("loadings", dist.Gamma(*prior.loadings).to_event(2))
    factors = numpyro.sample("factors", dist.Gamma(*prior.factors).to_event(2))
    factors = jnp.hstack([prior.fixed_factors, factors])
    dispersion = family.sample_dispersion(len(loadings), len(factors))
    cells = FactorCounts(family, loadings, factors, dispersion, _adjustments(prior), prior.groups)
    numpyro.sample("counts", cells, obs=observed(counts))


def _adjustments(prior: ScaledPrior) -> Any:
    if prior.adjustments is None:
        return None
    return numpyro.sample("adjustments", dist.Gamma(*prior.adjustments).to_event(2))


@cache
def program_of(family: Family) -> Callable[..., None]:
    """The program of a family of counts."""
    return topic_model if family.fixes_totals else partial(_with_gamma_priors, family)
