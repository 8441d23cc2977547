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
    gains: np.ndarray  # what a Newton step would still gain, by coordinate
    converged: np.ndarray
    iterations: np.ndarray


class _Secant(NamedTuple):
    """One step of each member. It has no weight if it was refused, or found no upward bend."""

    steps: np.ndarray
    changes: np.ndarray  # of the gradient
    solved: np.ndarray  # the changes, times the inverse of the curvature
    weights: np.ndarray


def descend(
    objective: Objective, starts: np.ndarray, curvature: Curvature, gains: np.ndarray, most: int
) -> Minima:
    """Stop where a Newton step would gain less than `gains`, or after `most` iterations.

    In each iteration, each member tries one step. If that is refused, its next one is shorter.
    """
    points, n = starts.copy(), len(starts)
    values, gradients = objective(np.arange(n), points)
    solved = curvature.solve(gradients)
    lengths, scales, iterations = np.ones(n), np.ones(n), np.zeros(n, int)
    memory: deque[_Secant] = deque(maxlen=_MEMORY)
    active = np.arange(n)

    def has_converged() -> np.ndarray:
        return np.isfinite(values) & (np.vecdot(gradients, solved) / 2 <= gains)

    for _ in range(most):
        stop_if_abandoned()
        goes_on = (np.isfinite(values) & ~has_converged() & (lengths > _SHORTEST))[active]
        if not goes_on.any():
            break
        if not goes_on.all():
            active = active[goes_on]
            memory = deque((_Secant(*(a[goes_on] for a in one)) for one in memory), _MEMORY)
        before, solved_before = gradients[active], solved[active]
        steps = _newton_steps(before, solved_before, memory, scales[active])
        steps *= -lengths[active, None]
        ends = points[active] + steps
        tried, after = objective(active, ends)
        solved_after = curvature.solve(after)
        slopes, rises = np.vecdot(before, steps), tried - values[active]
        is_taken = rises <= _ENOUGH * slopes
        changes = after - before, solved_after - solved_before
        bends, squares = np.vecdot(steps, changes[0]), np.vecdot(*changes)
        is_bent = is_taken & (squares > 0) & (bends > 1e-10 * squares)
        memory.append(_Secant(steps, *changes, is_bent / np.where(is_bent, bends, 1)))
        scales[active[is_bent]] = bends[is_bent] / squares[is_bent]
        # To the bottom of the parabola through both values; or further, where nothing bends up.
        shorter = np.clip(slopes / np.minimum(2 * (slopes - rises), -1e-300), 0.1, 0.5)
        lengths[active] = np.where(is_bent, 1, lengths[active] * np.where(is_taken, 2, shorter))
        moved = active[is_taken]
        points[moved], values[moved] = ends[is_taken], tried[is_taken]
        gradients[moved], solved[moved] = after[is_taken], solved_after[is_taken]
        iterations[active] += 1
    return Minima(points, values, gradients * solved / 2, has_converged(), iterations)


def _newton_steps(
    gradients: np.ndarray, solved: np.ndarray, memory: deque[_Secant], scales: np.ndarray
) -> np.ndarray:
    """The gradients times the inverse Hessians that the secants imply: the two-loop recursion."""
    rest, result, shares = gradients.copy(), solved.copy(), []
    for secant in reversed(memory):
        shares.append(secant.weights * np.vecdot(secant.steps, rest))
        rest -= shares[-1][:, None] * secant.changes
        result -= shares[-1][:, None] * secant.solved
    result *= scales[:, None]
    for (steps, changes, _, weights), share in zip(memory, reversed(shares), strict=True):
        result += (share - weights * np.vecdot(changes, result))[:, None] * steps
    return result
