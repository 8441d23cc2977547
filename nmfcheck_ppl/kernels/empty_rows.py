"""Each row's slopes and loss if all its cells were empty. The stored counts then add their part."""

import numpy as np

from .compile import kernel
from .derivatives import CHUNK, visit_all
from .newton import Side, sums_outside, tabulate
from .simd import PART, aligned_zeros
from .simd import WIDTH as W


@kernel
def linear_rows(
    own: np.ndarray,
    other: np.ndarray,
    own_side: Side,
    other_side: Side,
    slopes: np.ndarray,
    losses: np.ndarray,
) -> None:
    """Where an empty cell's loss is its rate times its `shape`, no cell is visited."""
    n_members, n_rows, k = own.shape
    n_folds = max(own_side.folds.max(), other_side.folds.max()) + 1
    sums = np.empty((n_folds, k))
    for i in range(n_members):
        sums_outside(other[i], other_side.folds[i], other_side.shapes[i], sums)
        for row in range(n_rows):
            fold, weight, loss = np.uintp(own_side.folds[i, row]), own_side.shapes[i, row], 0.0
            for a in range(k):
                slopes[i, row, a] = weight * sums[fold, a]
                loss += weight * sums[fold, a] * own[i, row, a]
            losses[i, row] = loss


@kernel
def visited_rows(
    own: np.ndarray,
    other: np.ndarray,
    own_side: Side,
    other_side: Side,
    kind: int,
    rate_floor: float,
    with_loss: bool,
    slopes: np.ndarray,
    losses: np.ndarray,
    first: int,
    stop: int,
) -> None:
    """For the rows from `first` to `stop`, by visiting every cell, a band at a time."""
    k, dtype = own.shape[2], own.dtype
    padded = -(-k // PART) * PART
    table = np.zeros((other.shape[1] + 1, padded), dtype)
    current, linear = aligned_zeros(2 * padded * W, dtype).reshape(2, -1)
    shapes, folds, scratch = np.ones(W, dtype), np.zeros(W, dtype), aligned_zeros(CHUNK * W, dtype)
    for i in range(len(own)):
        tabulate(other[i], table)
        for start in range(first, stop, W):
            n_lanes = min(W, stop - start)
            for lane in range(W):
                row = start + min(lane, n_lanes - 1)
                shapes[lane], folds[lane] = own_side.shapes[i, row], own_side.folds[i, row]
                for a in range(k):
                    current[a * W + lane] = own[i, row, a]
            linear[:] = 0
            visit_all(
                table, other_side.shapes[i], other_side.folds[i], shapes, folds, current, k, kind,
                rate_floor, scratch, linear, losses[i, start : start + n_lanes * with_loss],
            )  # fmt: skip
            for lane in range(n_lanes):
                for a in range(k):
                    slopes[i, start + lane, a] = linear[a * W + lane]
