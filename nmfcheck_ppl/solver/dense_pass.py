"""The JAX pass: the Newton step of the Numba pass, by matrix products, batched over runs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from ..kernels.batch import CountBatch
from ..kernels.cell_terms import GAUSSIAN, cell, empty_cell, is_linear
from ..kernels.newton import FLOOR, RATE_FLOOR, Pull
from ..kernels.steps import LOWEST_SHARE, MAX_STRETCH, pushed
from ..kernels.sweeps import SWEEPS
from ..parameters.estimates import Estimates
from .device_batch import DeviceBatch
from .objective import Form, Problem, by_run


@cache
def _jit(function: Callable[..., Any]) -> Callable[..., Any]:
    return jax.jit(function, static_argnums=(0, 1, 2))


@dataclass(frozen=True)
class DensePass:
    """Updates one side of each run. `Problem.counts` is a (run, doc, term) array."""

    dtype: np.dtype
    can_shrink: ClassVar[bool] = False  # a new batch size would mean a new compilation

    def place(self, form: Form, problem: Problem, counts: CountBatch, start: Estimates) -> Problem:
        """Move a problem, whose `counts` are places in the batch, to the device."""
        if isinstance(counts, DeviceBatch):
            dense = counts.dense[problem.counts]
        else:
            dense = jnp.asarray(np.stack([counts.view(i).toarray() for i in problem.counts]))
        return jax.device_put(problem._replace(counts=dense.astype(self.dtype)))

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return _jit(function)

    choose = staticmethod(by_run)

    def push(self, new: jax.Array, old: jax.Array, pushes: jax.Array) -> jax.Array:
        return pushed(new, old, pushes.astype(self.dtype)[:, None, None])

    def update(
        self,
        form: Form,
        problem: Problem,
        axis: int,
        own: jax.Array,
        other: jax.Array,
        pull: Pull,
        step_sizes: jax.Array,
        em: bool,
    ) -> tuple[jax.Array, jax.Array]:
        """The next `own`, and each run's half deviance at the present one."""
        n_runs, n_rows, k = own.shape
        floor = FLOOR[self.dtype.itemsize]
        own_side, other_side = problem.sides[axis], problem.sides[1 - axis]
        seen = own_side.folds[:, :, None] != other_side.folds[:, None, :]
        shapes = (own_side.shapes[:, :, None] * other_side.shapes[:, None, :]).astype(self.dtype)
        multipliers: Any = 1
        if problem.adjustments.shape[1] > 1:
            multipliers = problem.adjustments[:, problem.groups[0]].astype(self.dtype)
            multipliers = multipliers.mT if axis else multipliers
        rates = jnp.maximum(own @ other.mT * multipliers, RATE_FLOOR[self.dtype.itemsize])
        counts = problem.counts.mT if axis else problem.counts
        losses, slopes, weights = cell(form.kind, counts, rates, shapes)
        linear = (pull.row_rates[:, :, None] + pull.topic_rates[:, None, :]).astype(self.dtype)
        empty_losses, empty_slopes = empty_cell(form.kind, rates, shapes)
        losses, weights = losses + empty_losses, weights + (form.kind == GAUSSIAN)
        scales = seen * multipliers
        linear += (empty_slopes * scales) @ other
        barrier = pull.pseudo_counts[:, :, None].astype(self.dtype) / jnp.maximum(own, floor)
        up = barrier - (slopes * scales) @ other
        first_free = form.n_fixed if axis else 0
        if em:
            updated = jnp.maximum(own * up / jnp.maximum(linear, floor), floor)
        else:
            products = (other[:, :, :, None] * other[:, :, None, :]).reshape(n_runs, -1, k * k)
            hessian = ((weights * scales**2) @ products).reshape(n_runs, n_rows, k, k)
            hessian += (barrier / jnp.maximum(own, floor))[..., None] * jnp.eye(k, dtype=self.dtype)
            if is_linear(form.kind):
                stretch = jnp.sqrt((linear + floor) / jnp.maximum(up, linear / MAX_STRETCH + floor))
                hessian *= stretch[..., :, None] * stretch[..., None, :]
            trial = _sweep(own, linear - up, hessian, first_free, floor)
            steps = step_sizes.astype(self.dtype)[:, None, None]
            updated = (1 - steps) * own + steps * trial
        updated = jnp.where(jnp.arange(k) < first_free, own, updated)
        return updated, jnp.sum(jnp.where(seen, losses, 0), axis=(1, 2), dtype=float)


def _sweep(
    own: jax.Array, gradient: jax.Array, hessian: jax.Array, first_free: int, floor: float
) -> jax.Array:
    """Coordinate descent on every row's quadratic at once, with the topic as the first axis."""
    own, gradient = jnp.moveaxis(own, 2, 0), jnp.moveaxis(gradient, 2, 0)
    hessian = jnp.moveaxis(hessian, (2, 3), (0, 1))
    lowest = jnp.maximum(LOWEST_SHARE * own, floor)
    n_free = len(own) - first_free

    def move(step: jax.Array, carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        trial, slope = carry
        a = first_free + step % n_free
        newton = trial[a] - slope[a] / jnp.maximum(hessian[a, a], floor * floor)
        moved = jnp.maximum(newton, lowest[a])
        return trial.at[a].set(moved), slope + (moved - trial[a]) * hessian[a]

    trial, _ = jax.lax.fori_loop(0, SWEEPS * n_free, move, (own, gradient))
    return jnp.moveaxis(trial, 0, 2)
