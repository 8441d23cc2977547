"""Minimise a quadratic above lower bounds by coordinate descent, for one row in each lane."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from .compile import inner_kernel
from .derivatives import triangle_row
from .simd import WIDTH as W
from .simd import clear, fill, load, maximum, store

SWEEPS = 5


@inner_kernel
def sweep(
    slopes: np.ndarray,
    hessian: np.ndarray,
    root_length: int,
    k: int,
    first_free: int,
    entries: tuple,
    work: np.ndarray,
) -> None:
    """Find the `moves` among the `entries`.

    With a `root_length`, `hessian` holds R of k x root_length, and the Hessian is R R' plus `bends`
    on the diagonal. Otherwise it holds a triangle, whose entry (a, b) is multiplied by the `scales`
    of a and b, and the diagonal is `bends`. `inverses` are those of the whole diagonal.
    """
    moves, lowest, bends, inverses, scales = entries
    scaled, from_later = work, work[k * W :]  # the moves, and what later ones add to each slope
    clear(work, root_length or 2 * k)
    change, last = fill(work, 0), 0
    for turn in range(1, SWEEPS + 1):
        for a in range(first_free, k):
            at, row = a * W, triangle_row(a)
            move, scale = load(moves, at), load(scales, at)
            slope = load(slopes, at) + load(bends, at) * move
            if root_length:
                slope += _move_and_read(hessian, root_length, last, change, a, work)
            else:
                slope += scale * (load(from_later, at) + dot(hessian, row, scaled, 0, a))
            moved = maximum(move - slope * load(inverses, at), load(lowest, at))
            store(moves, at, moved)
            change, last = moved - move, a
            if not root_length:
                store(scaled, at, scale * moved)
                for b in range(a * (turn < SWEEPS)):
                    _add(from_later, b * W, scale * change, hessian, row)


@register_jitable(forceinline=True)
def dot(left: np.ndarray, left_at: int, right: np.ndarray, right_at: int, n: int) -> Any:
    even = odd = fill(left, 0)
    for at in range(0, n // 2 * 2 * W, 2 * W):
        even += load(left, left_at + at) * load(right, right_at + at)
        odd += load(left, left_at + at + W) * load(right, right_at + at + W)
    if n % 2:
        odd += load(left, left_at + (n - 1) * W) * load(right, right_at + (n - 1) * W)
    return even + odd


@register_jitable(forceinline=True)
def _move_and_read(
    root: np.ndarray, length: int, moved: int, change: Any, read: int, through: np.ndarray
) -> Any:
    """Add a change of one entry to R' times the moves, and return what they add to a slope."""
    moved, read = moved * length * W, read * length * W
    even = odd = fill(root, 0)
    for at in range(0, length * W, 2 * W):
        even += _add(through, at, change, root, moved) * load(root, read + at)
        odd += _add(through, at + W, change, root, moved) * load(root, read + at + W)
    return even + odd


@register_jitable(forceinline=True)
def _add(sums: np.ndarray, at: int, scale: Any, matrix: np.ndarray, row: int) -> Any:
    value = load(sums, at) + scale * load(matrix, row + at)
    store(sums, at, value)
    return value
