"""The NumPyro models of docs/recipes.md and docs/own-models.md, each with counts to test."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist


def dirichlet_multinomial(totals: np.ndarray, n_terms: int, k: int) -> None:
    with numpyro.plate("docs", len(totals)):
        shares = numpyro.sample("loadings", dist.Dirichlet(jnp.ones(k)))
    with numpyro.plate("topics", k):
        topics = numpyro.sample("factors", dist.Dirichlet(jnp.ones(n_terms)))
    precision = numpyro.sample("precision", dist.LogNormal(5.0, 2.0))
    numpyro.sample("counts", dist.DirichletMultinomial(precision * shares @ topics, totals))


def zero_inflated(depth: np.ndarray, n_terms: int, k: int) -> None:
    loadings = numpyro.sample("loadings", dist.Gamma(1.0, 1.0).expand([len(depth), k]).to_event(2))
    factors = numpyro.sample("factors", dist.Gamma(1.0, 1.0).expand([n_terms, k]).to_event(2))
    lost = numpyro.sample("lost", dist.Beta(1.0, 4.0))
    size = numpyro.sample("size", dist.LogNormal(2.0, 2.0))
    rates = depth[:, None] * (loadings @ factors.T)
    numpyro.sample("counts", dist.ZeroInflatedNegativeBinomial2(rates, size, gate=lost))


def with_covariates(depth: np.ndarray, design: np.ndarray, n_terms: int, k: int) -> None:
    docs, terms = numpyro.plate("docs", len(depth)), numpyro.plate("terms", n_terms)
    with docs:
        loadings = numpyro.sample("loadings", dist.Gamma(1.0, 1.0).expand([k]).to_event(1))
    with terms:
        factors = numpyro.sample("factors", dist.Gamma(1.0, 1.0).expand([k]).to_event(1))
        with numpyro.plate("covariates", design.shape[1]):
            effects = numpyro.sample("effects", dist.Normal(0.0, 0.5))
    rates = depth[:, None] * (loadings @ factors.T) * jnp.exp(design @ effects)
    with terms, numpyro.plate("docs", len(depth), dim=-2):
        numpyro.sample("counts", dist.Poisson(rates))


def with_offset(depth: np.ndarray, n_terms: int, k: int) -> None:
    loadings = numpyro.sample("loadings", dist.Gamma(1.0, 1.0).expand([len(depth), k]).to_event(2))
    factors = numpyro.sample("factors", dist.Gamma(1.0, 1.0).expand([n_terms, k]).to_event(2))
    numpyro.sample("counts", dist.Poisson(depth[:, None] * (loadings @ factors.T)))


MODELS = {
    m.__name__: m for m in (dirichlet_multinomial, zero_inflated, with_covariates, with_offset)
}


class Case(NamedTuple):
    counts: np.ndarray
    model: Callable[..., None]
    kwargs: dict[str, Any]


def case_of(name: str, counts: np.ndarray, k: int, design: np.ndarray) -> Case:
    """The model's arguments for real counts, as the recipes choose them."""
    totals, n_terms = counts.sum(axis=1), counts.shape[1]
    kwargs: dict[str, Any] = {"n_terms": n_terms, "k": k}
    if name == "dirichlet_multinomial":
        return Case(counts, MODELS[name], kwargs | {"totals": totals})
    if name == "with_covariates":
        kwargs["design"] = design
    return Case(counts, MODELS[name], kwargs | {"depth": totals / (n_terms * k)})


def simulated(name: str, n_docs: int, n_terms: int, k: int, rng: np.random.Generator) -> Case:
    """Counts of which the model is true, drawn with NumPy alone.

    The arguments depend only on the sizes, so all the trials of a study share compiled code.
    """
    depth = np.linspace(0.5, 4, n_docs)
    rates = depth[:, None] * (rng.gamma(1, 1, (n_docs, k)) @ rng.gamma(1, 1, (k, n_terms)))
    kwargs: dict[str, Any] = {"depth": depth, "n_terms": n_terms, "k": k}
    if name == "dirichlet_multinomial":
        totals = (n_terms * k * kwargs.pop("depth")).astype(int)
        shares = [rng.dirichlet(3 * n_terms * row / row.sum()) for row in rates]
        return Case(rng.multinomial(totals, shares), MODELS[name], kwargs | {"totals": totals})
    if name == "zero_inflated":
        rates *= rng.gamma(5, 1 / 5, rates.shape) * (rng.random(rates.shape) > 0.15)
    if name == "with_covariates":
        kwargs["design"] = np.column_stack([np.cos(np.arange(n_docs)), np.arange(n_docs) % 2])
        rates *= np.exp(kwargs["design"] @ rng.normal(0, 0.3, (2, n_terms)))
    return Case(rng.poisson(rates), MODELS[name], kwargs)
