"""The models as plain NumPyro programs.

Each takes ``Prior().scaled_to(X, k)`` and the counts: dense, SciPy sparse, `Counts`, or None to
simulate them.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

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
    rows = FactorCounts(Multinomial(), prior.doc_totals[:, None] * loadings, factors)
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


def _with_gamma_priors(family: Family, prior: ScaledPrior, counts: Any = None) -> None:
    loadings = numpyro.sample("loadings", dist.Gamma(*prior.loadings).to_event(2))
    factors = numpyro.sample("factors", dist.Gamma(*prior.factors).to_event(2))
    factors = jnp.hstack([prior.fixed_factors, factors])
    dispersion = family.sample_dispersion(len(loadings), len(factors))
    cells = FactorCounts(family, loadings, factors, dispersion)
    numpyro.sample("counts", cells, obs=observed(counts))


@cache
def program_of(family: Family) -> Callable[..., None]:
    """The program of a family of counts."""
    return topic_model if family.fixes_totals else partial(_with_gamma_priors, family)
