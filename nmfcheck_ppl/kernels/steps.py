"""From a band's gradient and Hessian to its next values, one row in each lane."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from .compile import inner_kernel, kernel
from .derivatives import triangle_row
from .elementary import maximum, sqrt
from .simd import WIDTH as W
from .simd import fill, load, store
from .sweeps import dot, sweep

LOWEST_SHARE = 0.2  # the quadratic is trusted only until an entry falls to this share of itself
MAX_STRETCH = 100


@register_jitable(forceinline=True)
def pushed(new: Any, old: Any, push: Any, lowest_share: Any = LOWEST_SHARE) -> Any:
    """Further along the last change."""
    return maximum(new + push * (new - old), lowest_share * new)


@kernel
def push_runs(new: np.ndarray, old: np.ndarray, pushes: np.ndarray) -> np.ndarray:
    """`pushed` for arrays of (run, row, topic), with no temporaries."""
    out, share = np.empty_like(new), new.dtype.type(LOWEST_SHARE)
    for run in range(len(new)):
        ahead, now, before = out[run].reshape(-1), new[run].reshape(-1), old[run].reshape(-1)
        push = new.dtype.type(pushes[run])
        for at in range(len(ahead)):
            ahead[at] = pushed(now[at], before[at], push, share)
    return out


@inner_kernel
def em_step(
    current: np.ndarray,
    gradient: np.ndarray,
    linear: np.ndarray,
    pseudo: np.ndarray,
    k: int,
    first_free: int,
    floor: float,
    trial: np.ndarray,
) -> None:
    for a in range(k):
        value = load(current, a * W)
        if a >= first_free:
            tokens = load(pseudo, 0) - value * load(gradient, a * W)
            value = maximum(tokens / maximum(load(linear, a * W), floor), floor)
        store(trial, a * W, value)


@inner_kernel
def newton_step(
    current: np.ndarray,
    gradient: np.ndarray,
    linear: np.ndarray,
    hessian: np.ndarray,
    root_length: int,
    diagonals: np.ndarray,
    pseudo: np.ndarray,
    k: int,
    first_free: int,
    floor: float,
    step_size: float,
    stretched: bool,
    work: np.ndarray,
    trial: np.ndarray,
) -> None:
    """Minimise the quadratic over the entries that are free, by sweeps of coordinate descent.

    Plain Newton overshoots a logarithm on the way down and only doubles on the way up. Each
    entry's curvature is therefore stretched by the ratio of the gradient's two opposing parts,
    which makes a lone entry's step exact, and is 1 at the optimum. The sweeps find each entry's
    move times its stretch.

    `hessian` is a triangle or, with a `root_length`, a root. If there are `diagonals`, the
    triangle is an old one, and is rescaled to them.
    """
    size = k * W
    moves, lowest, bends = work, work[size:], work[2 * size :]
    inverses, scales, tiny = work[3 * size :], work[4 * size :], floor * floor
    for a in range(k):
        at = a * W
        value = load(current, at)
        inverse = 1 / maximum(value, floor)
        barrier = load(pseudo, 0) * inverse
        up = barrier - load(gradient, at)
        down = load(linear, at)
        stretch = sqrt((down + floor) / maximum(up, down / MAX_STRETCH + floor))
        stretch = stretch if stretched else fill(stretch, 1)
        store(linear, at, 1 / stretch)  # from here on `linear` undoes the stretches
        store(gradient, at, (down - up) * load(linear, at))
        store(moves, at, fill(value, 0))
        store(lowest, at, stretch * (maximum(LOWEST_SHARE * value, floor) - value))
        bend, scale = barrier * inverse, fill(value, 1)
        if root_length:
            diagonal = bend + dot(hessian, at * root_length, hessian, at * root_length, root_length)
        else:
            formed = load(hessian, triangle_row(a) + at)
            if len(diagonals):
                scale = sqrt(load(diagonals, at)) / sqrt(maximum(formed, tiny))
            diagonal = bend = bend + (load(diagonals, at) if len(diagonals) else formed)
        store(bends, at, bend)
        store(scales, at, scale)
        store(inverses, at, 1 / maximum(diagonal, tiny))
    entries = moves, lowest, bends, inverses, scales
    sweep(gradient, hessian, root_length, k, first_free, entries, work[5 * size :])
    for a in range(k):
        value = load(current, a * W) + step_size * load(moves, a * W) * load(linear, a * W)
        store(trial, a * W, maximum(value, floor) if a >= first_free else value)
