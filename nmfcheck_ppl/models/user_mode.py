"""The posterior mode of a user's model, by Optax's L-BFGS: compiled once, a batch at a time."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ..posterior.nuts import in_float64
from .user_program import Program

_MOST_ITERATIONS = 5000
_BATCH_VALUES, _LARGEST_BATCH = 2_000_000, 4
# Half the squared gradient is what a Newton step would gain at a curvature of 1, which the scales
# aim at. The margin allows for directions that are this much flatter.
_FLATNESS = 1e-4


class Modes(NamedTuple):
    vectors: np.ndarray
    potentials: np.ndarray
    gradients: np.ndarray  # in the scaled coordinates
    converged: np.ndarray
    iterations: np.ndarray


def modes_at_once(program: Program) -> int:
    return int(np.clip(_BATCH_VALUES // np.prod(program.shape), 1, _LARGEST_BATCH))


def find_modes(
    program: Program, counts: np.ndarray, starts: np.ndarray, scales: np.ndarray, tol: float
) -> Modes:
    """Fit each matrix from its start, to `tol` null standard deviations of the KL."""
    gains = _FLATNESS * tol * np.sqrt(np.maximum(np.count_nonzero(counts, axis=(1, 2)), 1) / 2)
    size, found = modes_at_once(program), []
    for first in range(0, len(starts), size):
        # A short batch repeats its last member, because another shape would compile again.
        batch = np.minimum(np.arange(first, first + size), len(starts) - 1)
        found.append(
            _solver(program)(counts[batch].astype(float), starts[batch], gains[batch], scales)
        )
    return Modes(*(np.concatenate(parts)[: len(starts)] for parts in zip(*found, strict=True)))


def natural_scales(program: Program, vector: np.ndarray, replicates: np.ndarray) -> np.ndarray:
    """Each coordinate's standard error, from the variance of its gradient over replicates."""
    gradients = [_gradient(program)(vector, counts.astype(float)) for counts in replicates]
    return 1 / np.sqrt(1 + np.var(gradients, axis=0))


@lru_cache(maxsize=4)
def _gradient(program: Program) -> Callable[..., Any]:
    return in_float64(jax.grad(program.potential))


@lru_cache(maxsize=4)
def _solver(program: Program) -> Callable[..., Any]:
    lbfgs = optax.lbfgs()

    def solve(counts: jax.Array, start: jax.Array, gain: jax.Array, scales: jax.Array) -> Any:
        def objective(shift: jax.Array) -> jax.Array:
            value = program.potential(start + scales * shift, counts)
            return jnp.where(jnp.isnan(value), jnp.inf, value)

        def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
            shift, state, value, gradient, _ = carry
            update, state = lbfgs.update(
                gradient, state, shift, value=value, grad=gradient, value_fn=objective
            )
            latest = (optax.tree.get(state, name) for name in ("value", "grad"))
            return shift + update, state, *latest, jnp.any(update != 0)

        def go_on(carry: tuple[Any, ...]) -> jax.Array:
            _, state, value, gradient, moved = carry
            is_early = optax.tree.get(state, "count") < _MOST_ITERATIONS
            return is_early & moved & jnp.isfinite(value) & (gradient @ gradient / 2 > gain)

        zero = jnp.zeros_like(start)
        first = zero, lbfgs.init(zero), *jax.value_and_grad(objective)(zero), True
        shift, state, value, gradient, _ = jax.lax.while_loop(go_on, step, first)
        converged = jnp.isfinite(value) & (gradient @ gradient / 2 <= gain)
        iterations = optax.tree.get(state, "count")
        return start + scales * shift, value, gradient, converged, iterations

    return in_float64(jax.vmap(solve, in_axes=(0, 0, 0, None)))
