"""NUTS and SVI on the package's own NumPyro programs."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import SVI, Trace_ELBO, init_to_value
from numpyro.infer.autoguide import AutoNormal
from numpyro.infer.reparam import Reparam

from . import gibbs, nuts
from .distribution import observed
from .target import State, Target

_SETTLING_SWEEPS = 50  # Gibbs moves a fit off the boundary, and to the prior's scale, at once
_SVI_STEPS_PER_DRAW = 5


def nuts_chain(
    program: Any, target: Target, start: State, warmup: int, rng: np.random.Generator
) -> Iterator[tuple[State, dict[str, Any]]]:
    sites, prior = _settled(target, start, rng), target.prior
    if target.family.fixes_totals:
        shapes = {"loadings": prior.loadings.shapes, "factors": prior.term_concentrations}
        rates = {name: shape.sum(axis=1, keepdims=True) for name, shape in shapes.items()}
    else:
        shapes = {"loadings": prior.loadings.shapes, "factors": prior.factors.shapes}
        rates = {"loadings": prior.loadings.rates, "factors": prior.factors.rates}
    roots = {
        f"{name}_root": (sites.pop(name) * rates[name]) ** np.minimum(0.5, shape)
        for name, shape in shapes.items()
    }
    roots |= {name: np.log(value) for name, value in sites.items()}
    with jax.enable_x64(True):
        args = prior, observed(target.matrix)
    draws = nuts.nuts_transitions(_in_roots(program), args, roots, warmup, nuts.random_key(rng))
    return ((target.from_sites(draw.sites), draw.statistics) for draw in draws)


def svi_chain(
    program: Any, target: Target, start: State, warmup: int, rng: np.random.Generator
) -> Iterator[tuple[State, dict[str, Any]]]:
    """Fit a mean-field guide during the warm-up, then draw from it independently."""
    args = target.prior, target.matrix
    values = _settled(target, start, rng)
    guide = AutoNormal(program, init_loc_fn=init_to_value(values=values))
    n_steps = max(warmup * _SVI_STEPS_PER_DRAW, 1)
    svi = SVI(
        program, guide, numpyro.optim.Adam(lambda i: 0.1 * 0.03 ** (i / n_steps)), Trace_ELBO()
    )

    def improve(state: Any) -> Any:
        step = lambda _, state: svi.stable_update(state, *args)[0]  # noqa: E731
        return jax.lax.fori_loop(0, _SVI_STEPS_PER_DRAW, step, state)

    with nuts.TRACING, jax.enable_x64(True):
        state = svi.init(nuts.random_key(rng), *args)
    advance = nuts.in_float64(improve)
    draw = nuts.in_float64(lambda state, key: guide.sample_posterior(key, svi.get_params(state)))
    for _ in range(warmup):
        state = advance(state)
        yield start, {}
    while True:
        yield target.from_sites(draw(state, nuts.random_key(rng))), {}


def _settled(target: Target, start: State, rng: np.random.Generator) -> dict[str, np.ndarray]:
    return target.to_sites(next(gibbs.gibbs_chain(target, start, rng, _SETTLING_SWEEPS)), rng)


class _Roots(Reparam):
    """Sample Gamma(shape, 1) as |root| ** max(2, 1 / shape), and a Dirichlet as Gammas.

    In logs, a parameter near zero has a long tail that ends at a wall, which forces tiny steps.
    In roots the default prior is Gaussian and a Poisson likelihood has an even curvature.
    """

    def __call__(self, name: str, fn: Any, obs: Any) -> tuple[None, jax.Array]:
        law = fn.base_dist
        shape = law.concentration
        power = jnp.maximum(2, 1 / shape)
        flat = dist.ImproperUniform(dist.constraints.real, (), shape.shape)
        logs = jnp.log(jnp.abs(numpyro.sample(f"{name}_root", flat)))
        gammas = jnp.exp(power * logs)
        numpyro.factor(f"{name}_prior", jnp.sum((power * shape - 1) * logs - gammas))
        is_simplex = isinstance(law, dist.Dirichlet)
        return None, gammas / (gammas.sum(axis=-1, keepdims=True) if is_simplex else law.rate)


@cache
def _in_roots(program: Any) -> Callable[..., Any]:
    config = {"loadings": _Roots(), "factors": _Roots()}
    return numpyro.handlers.reparam(program, config)
