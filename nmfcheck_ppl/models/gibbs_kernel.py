"""The Gibbs sweep as a kernel for NumPyro's own `MCMC`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.mcmc import MCMCKernel

from ..data.counts import as_counts
from ..families.bursty import Bursty
from ..families.family import Family
from ..families.negative_binomial import NegativeBinomial
from ..families.poisson import Multinomial, Poisson
from ..models.programs import bursty_nmf, negative_binomial_nmf, poisson_nmf, topic_model
from ..parameters.priors import ScaledPrior
from ..posterior.distribution import generator_of
from ..posterior.gibbs import sweep
from ..posterior.target import Target

_FAMILIES: dict[Any, Family] = {
    poisson_nmf: Poisson(),
    topic_model: Multinomial(),
    negative_binomial_nmf: NegativeBinomial(),
    bursty_nmf: Bursty(),
}


class GibbsState(NamedTuple):
    z: dict[str, jax.Array]
    rng_key: jax.Array


class Gibbs(MCMCKernel):
    """The conjugate Gibbs sampler of `sample_posterior`, for ``numpyro.infer.MCMC``.

    A chain starts at `init_params`, which are the sites' own values, or else at a draw from the
    prior. Its topics are not aligned or rescaled. Run chains with ``chain_method="sequential"``.

    Parameters
    ----------
    model : function
        One of the programs in ``models``. An adjusted ``topic_model`` is not conjugate, so use
        ``poisson_nmf`` in its place.

    Examples
    --------
    >>> mcmc = numpyro.infer.MCMC(nc.Gibbs(nc.models.poisson_nmf), num_warmup=10, num_samples=20)
    >>> mcmc.run(jax.random.key(0), nc.Prior().scaled_to(X, 2), X)
    >>> mcmc.get_samples()["loadings"].shape
    (20, 60, 2)
    """

    sample_field = "z"

    def __init__(self, model: Callable[..., None]) -> None:
        if model not in _FAMILIES:
            raise ValueError(f"Gibbs samples only the programs {[m.__name__ for m in _FAMILIES]}.")
        self.model = model

    def init(
        self, rng_key: Any, num_warmup: int, init_params: Any, model_args: Any, model_kwargs: Any
    ) -> GibbsState:
        self._target = target = self._pose(*model_args, **model_kwargs)
        rng_key, start_key = jax.random.split(rng_key)
        rng = generator_of(jax.random.key_data(start_key))
        sites = target.to_sites(target.draw_from_prior(rng), rng) | (init_params or {})
        return GibbsState({name: jnp.asarray(v, np.float32) for name, v in sites.items()}, rng_key)

    def sample(self, state: GibbsState, model_args: Any, model_kwargs: Any) -> GibbsState:
        def advance(key_data: Any, sites: dict[str, Any]) -> dict[str, np.ndarray]:
            # Looked up on each call, because MCMC reuses this compiled step for later runs.
            target, rng = self._target, generator_of(key_data)
            new = target.to_sites(sweep(target, target.from_sites(sites), rng), rng)
            return {name: np.asarray(value, sites[name].dtype) for name, value in new.items()}

        rng_key, key = jax.random.split(state.rng_key)
        shapes = jax.eval_shape(lambda: state.z)
        sites = jax.pure_callback(advance, shapes, jax.random.key_data(key), state.z)
        return GibbsState(sites, rng_key)

    def _pose(self, prior: ScaledPrior, counts: Any = None, by: Any = None) -> Target:
        if counts is None:
            raise ValueError("Gibbs needs the counts: mcmc.run(key, prior, counts).")
        matrix = as_counts(counts).matrix
        shape = len(prior.doc_totals), len(prior.fixed_factors)
        if matrix.shape != shape:
            raise ValueError(f"The counts are {matrix.shape}, but the prior is {shape}.")
        family: Any = _FAMILIES[self.model]
        if family.fixes_totals and prior.adjustments is not None:
            raise ValueError(
                "Gibbs cannot sample an adjusted topic_model. Use poisson_nmf, or NUTS."
            )
        return Target(matrix, replace(family, by=by) if by else family, prior)
