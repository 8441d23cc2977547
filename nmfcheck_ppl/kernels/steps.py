"""From a band's gradient and Hessian to its next values, one row in each lane."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from .compile import inner_kernel, kernel
from .elementary import maximum, sqrt
from .simd import WIDTH as W
from .simd import clear, fill, load, store

SWEEPS = 5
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

    With a `root_length`, `hessian` holds R of k x root_length, and the Hessian is R R'.
    """
    padded = len(current) // W
    size = len(current)
    moves, lowest, bends, inverses = work, work[size:], work[2 * size :], work[3 * size :]
    for a in range(k):
        value = load(current, a * W)
        inverse = 1 / maximum(value, floor)
        barrier = load(pseudo, 0) * inverse
        up = barrier - load(gradient, a * W)
        down = load(linear, a * W)
        stretch = sqrt((down + floor) / maximum(up, down / MAX_STRETCH + floor))
        stretch = stretch if stretched else fill(stretch, 1)
        store(linear, a * W, 1 / stretch)  # from here on `linear` undoes the stretches
        store(gradient, a * W, (down - up) * load(linear, a * W))
        store(moves, a * W, fill(value, 0))
        store(lowest, a * W, stretch * (maximum(LOWEST_SHARE * value, floor) - value))
        store(bends, a * W, barrier * inverse)
        if root_length:
            diagonal = _squares(hessian, a * root_length * W, root_length)
        else:
            diagonal = load(hessian, (a * padded + a) * W)
            for b in range(a):
                store(hessian, (b * padded + a) * W, load(hessian, (a * padded + b) * W))
        store(inverses, a * W, 1 / maximum(diagonal + barrier * inverse, floor * floor))

    through_root = work[4 * size :]  # R' times the moves
    clear(through_root, root_length)
    change, last = fill(work, 0), 0
    for _ in range(SWEEPS):
        for a in range(first_free, k):
            move = load(moves, a * W)
            slope = load(gradient, a * W) + load(bends, a * W) * move
            if root_length:
                slope += _move_and_read(hessian, root_length, last, change, a, through_root)
            moved = maximum(move - slope * load(inverses, a * W), load(lowest, a * W))
            store(moves, a * W, moved)
            change, last = moved - move, a
            for b in range(0 if root_length else k):
                entry = load(hessian, (a * padded + b) * W)
                store(gradient, b * W, load(gradient, b * W) + change * entry)
    for a in range(k):
        value = load(current, a * W) + step_size * load(moves, a * W) * load(linear, a * W)
        store(trial, a * W, maximum(value, floor) if a >= first_free else value)


@register_jitable(forceinline=True)
def _squares(root: np.ndarray, first: int, length: int) -> Any:
    even = odd = fill(root, 0)
    for at in range(first, first + length * W, 2 * W):
        even += load(root, at) * load(root, at)
        odd += load(root, at + W) * load(root, at + W)
    return even + odd


@register_jitable(forceinline=True)
def _move_and_read(
    root: np.ndarray, length: int, moved: int, change: Any, read: int, through: np.ndarray
) -> Any:
    """Add a change of one entry to `through`, and return what all moves add to another's slope."""
    moved, read = moved * length * W, read * length * W
    even = odd = fill(root, 0)
    for at in range(0, length * W, 2 * W):
        first = load(through, at) + change * load(root, moved + at)
        second = load(through, at + W) + change * load(root, moved + at + W)
        store(through, at, first)
        store(through, at + W, second)
        even += first * load(root, read + at)
        odd += second * load(root, read + at + W)
    return even + odd
