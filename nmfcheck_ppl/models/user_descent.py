"""L-BFGS (Nocedal 1980) for a batch of problems, which never affect each other.

It runs in NumPy, so that JAX compiles nothing but the model's gradient.
"""

from collections import deque
from typing import NamedTuple

import numpy as np

from ..runtime.threads import stop_if_abandoned
from .user_curvature import Curvature
from .user_program import Objective

_MEMORY = 10
_ENOUGH = 1e-4  # of the fall that the slope promises (Armijo's rule)
_SHORTEST = 1e-12  # of a full step


class Minima(NamedTuple):
    points: np.ndarray
    values: np.ndarray
    gradients: np.ndarray
    converged: np.ndarray
    iterations: np.ndarray


class _Secant(NamedTuple):
    """One step of each member. It has no weight if it was refused, or found no upward bend."""

    steps: np.ndarray
    changes: np.ndarray  # of the gradient
    weights: np.ndarray


def descend(
    objective: Objective, starts: np.ndarray, curvature: Curvature, gains: np.ndarray, most: int
) -> Minima:
    """Stop where a Newton step would gain less than `gains`, or after `most` iterations.

    In each iteration, each member tries one step. If that is refused, its next one is shorter.
    Steps and gradients are in the curvature's even coordinates.
    """
    points, n = starts.copy(), len(starts)
    values, gradients = objective(np.arange(n), points)
    gradients = curvature.scaled(gradients)
    lengths, scales, iterations = np.ones(n), np.ones(n), np.zeros(n, int)
    memory: deque[_Secant] = deque(maxlen=_MEMORY)
    active = np.arange(n)

    def has_converged() -> np.ndarray:
        return np.isfinite(values) & (np.vecdot(gradients, gradients) / 2 <= gains)

    for _ in range(most):
        stop_if_abandoned()
        goes_on = (np.isfinite(values) & ~has_converged() & (lengths > _SHORTEST))[active]
        if not goes_on.any():
            break
        if not goes_on.all():
            active = active[goes_on]
            memory = deque((_Secant(*(a[goes_on] for a in one)) for one in memory), _MEMORY)
        before = gradients[active]
        steps = -lengths[active, None] * _newton_steps(before, memory, scales[active])
        ends = points[active] + curvature.scaled(steps)
        tried, after = objective(active, ends)
        after = curvature.scaled(after)
        slopes, rises = np.vecdot(before, steps), tried - values[active]
        is_taken = rises <= _ENOUGH * slopes
        changes = np.where(is_taken[:, None], after - before, 0)
        bends, squares = np.vecdot(steps, changes), np.vecdot(changes, changes)
        is_bent = bends > 1e-10 * squares
        memory.append(_Secant(steps, changes, is_bent / np.where(is_bent, bends, 1)))
        scales[active[is_bent]] = bends[is_bent] / squares[is_bent]
        # To the bottom of the parabola through both values; or further, where nothing bends up.
        shorter = np.clip(slopes / np.minimum(2 * (slopes - rises), -1e-300), 0.1, 0.5)
        lengths[active] = np.where(is_bent, 1, lengths[active] * np.where(is_taken, 2, shorter))
        moved = active[is_taken]
        points[moved], values[moved] = ends[is_taken], tried[is_taken]
        gradients[moved] = after[is_taken]
        iterations[active] += 1
    return Minima(points, values, gradients, has_converged(), iterations)


def _newton_steps(gradients: np.ndarray, memory: deque[_Secant], scales: np.ndarray) -> np.ndarray:
    """The gradients times the inverse Hessians that the secants imply: the two-loop recursion."""
    result, shares = gradients.copy(), []
    for steps, changes, weights in reversed(memory):
        shares.append(weights * np.vecdot(steps, result))
        result -= shares[-1][:, None] * changes
    result *= scales[:, None]
    for (steps, changes, weights), share in zip(memory, reversed(shares), strict=True):
        result += (share - weights * np.vecdot(changes, result))[:, None] * steps
    return result
