"""Our samplers as kernels for NumPyro's own `MCMC`."""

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
from ..posterior.hmc import transition
from ..posterior.hmc_layout import Layout
from ..posterior.hmc_tuning import Tuning
from ..posterior.target import State, Target

_FAMILIES: dict[Any, Family] = {
    poisson_nmf: Poisson(),
    topic_model: Multinomial(),
    negative_binomial_nmf: NegativeBinomial(),
    bursty_nmf: Bursty(),
}


class KernelState(NamedTuple):
    z: dict[str, jax.Array]
    tuning: Any
    rng_key: jax.Array


class _HostKernel(MCMCKernel):
    """A sampler whose steps run outside JAX. What a chain has learned travels in its state."""

    sample_field = "z"

    def __init__(self, model: Callable[..., None]) -> None:
        if model not in _FAMILIES:
            names = [program.__name__ for program in _FAMILIES]
            raise ValueError(f"{type(self).__name__} samples only the programs {names}.")
        self.model = model

    def _first_tuning(self, state: State, warmup: int, rng: np.random.Generator) -> Any:
        return ()

    def _step(self, state: State, tuning: Any, rng: np.random.Generator) -> tuple[State, Any]:
        raise NotImplementedError

    def init(
        self, rng_key: Any, num_warmup: int, init_params: Any, model_args: Any, model_kwargs: Any
    ) -> KernelState:
        self._target = target = self._pose(*model_args, **model_kwargs)
        rng_key, start_key = jax.random.split(rng_key)
        rng = generator_of(jax.random.key_data(start_key))
        sites = target.to_sites(target.draw_from_prior(rng), rng) | (init_params or {})
        tuning = self._first_tuning(target.from_sites(sites), num_warmup, rng)
        z = {name: jnp.asarray(value, np.float32) for name, value in sites.items()}
        return KernelState(z, jax.tree.map(jnp.float32, tuning), rng_key)

    def sample(self, state: KernelState, model_args: Any, model_kwargs: Any) -> KernelState:
        def advance(key_data: Any, sites: dict[str, Any], tuning: Any) -> Any:
            # Looked up on each call, because MCMC reuses this compiled step for later runs.
            target, rng = self._target, generator_of(key_data)
            tuning = jax.tree.map(lambda part: np.array(part, float), tuning)
            new, tuning = self._step(target.from_sites(sites), tuning, rng)
            return jax.tree.map(np.float32, (target.to_sites(new, rng), tuning))

        rng_key, key = jax.random.split(state.rng_key)
        shapes = jax.eval_shape(lambda: state[:2])
        sites, tuning = jax.pure_callback(advance, shapes, jax.random.key_data(key), *state[:2])
        return KernelState(sites, tuning, rng_key)

    def _pose(self, prior: ScaledPrior, counts: Any = None, by: Any = None) -> Target:
        name = type(self).__name__
        if counts is None:
            raise ValueError(f"{name} needs the counts: mcmc.run(key, prior, counts).")
        matrix = as_counts(counts).matrix
        shape = len(prior.doc_totals), len(prior.fixed_factors)
        if matrix.shape != shape:
            raise ValueError(f"The counts are {matrix.shape}, but the prior is {shape}.")
        family: Any = _FAMILIES[self.model]
        if family.fixes_totals and prior.adjustments is not None:
            raise ValueError(
                f"{name} cannot sample an adjusted topic_model. Use poisson_nmf, or NUTS."
            )
        return Target(matrix, replace(family, by=by) if by else family, prior)


class Gibbs(_HostKernel):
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

    def _step(self, state: State, tuning: Any, rng: np.random.Generator) -> tuple[State, Any]:
        return sweep(self._target, state, rng), tuning


class HMC(_HostKernel):
    """The sampler of `sample_posterior` for large counts, for ``numpyro.infer.MCMC``.

    It is Hamiltonian Monte Carlo with moves that trade mass between topics and leave the rates as
    they are. The warm-up tunes it, and should have 100 steps or more. Chains start and run as for
    `Gibbs`.

    Parameters
    ----------
    model : function
        As for `Gibbs`.

    Examples
    --------
    >>> mcmc = numpyro.infer.MCMC(nc.HMC(nc.models.poisson_nmf), num_warmup=100, num_samples=20)
    >>> mcmc.run(jax.random.key(0), nc.Prior().scaled_to(X, 2), X)
    >>> mcmc.get_samples()["loadings"].shape
    (20, 60, 2)
    """

    def _first_tuning(self, state: State, warmup: int, rng: np.random.Generator) -> Tuning:
        self._layout = layout = Layout(self._target)
        return Tuning.first(layout, layout.values(state, rng), warmup)

    def _step(self, state: State, tuning: Any, rng: np.random.Generator) -> tuple[State, Any]:
        return transition(self._layout, state, tuning, rng)[:2]
