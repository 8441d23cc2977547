"""The parts of the statistics and of the dispersions' estimates that need the nonzero cells."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from .cell_terms import BURSTY, cell
from .compile import kernel


@kernel
def stored_losses(
    kind: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    rates: np.ndarray,
    row_shapes: np.ndarray,
    column_shapes: np.ndarray,
) -> np.ndarray:
    """What each row's counts add to the loss of its empty cells."""
    n_members, n_rows = row_shapes.shape
    sums = np.zeros(row_shapes.shape)
    for member in range(n_members):
        for row in range(n_rows):
            total = 0.0
            for at in range(indptr[member * n_rows + row], indptr[member * n_rows + row + 1]):
                x, column = float(values[np.uintp(at)]), np.uintp(indices[np.uintp(at)])
                shape = row_shapes[member, row] * column_shapes[member, column]
                total += cell(kind, x, max(rates[np.uintp(at)], 1e-100), shape)[0]
            sums[member, row] = total
    return sums


@register_jitable(forceinline=True)
def cell_excess(x: Any, rate: Any, ratio: Any) -> Any:
    """(x - rate)^2 - ratio x, less its value at x = 0. The ratio is the variance over the mean."""
    return x * (x - ratio - 2 * rate)


@kernel
def weighted_excess(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    rates: np.ndarray,
    ratios: np.ndarray,
    row_weights: np.ndarray,
    column_weights: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Weighted sums of `cell_excess`, by row and by column."""
    n_members, n_rows = row_weights.shape
    by_row, by_column = np.zeros(row_weights.shape), np.zeros(column_weights.shape)
    for member in range(n_members):
        for row in range(n_rows):
            total = 0.0
            for at in range(indptr[member * n_rows + row], indptr[member * n_rows + row + 1]):
                x, column = float(values[np.uintp(at)]), np.uintp(indices[np.uintp(at)])
                weight = row_weights[member, row] * column_weights[member, column]
                term = weight * cell_excess(x, rates[np.uintp(at)], ratios[member, column])
                total += term
                by_column[member, column] += term
            by_row[member, row] = total
    return by_row, by_column


@kernel
def burst_scores(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, rates: np.ndarray, odds: np.ndarray
) -> np.ndarray:
    """What the nonzero cells tell of each column's odds, as sums of (3, member, column).

    They are the counts' part of the log-likelihood's slope, the information, and that times the
    rate. The information is exact at both large and small rates, and roughly right between.
    """
    sums, n_rows = np.zeros((3, *odds.shape)), (len(indptr) - 1) // len(odds)
    for member in range(len(odds)):
        for at in range(np.uintp(indptr[member * n_rows]), np.uintp(indptr[(member + 1) * n_rows])):
            x, column = float(values[at]), np.uintp(indices[at])
            rate, b = max(rates[at], 1e-100), odds[member, column]
            score = -x / (1 + b)
            if x > 1:
                score += (x + rate * cell(BURSTY, x, rate, b)[1]) / b
            information = (1 + rate) / (2 * (1 + b) * (b * (1 + rate) + rate))
            sums[0, member, column] += score
            sums[1, member, column] += information
            sums[2, member, column] += information * rate
    return sums


@kernel
def group_pulls(
    kind: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    rates: np.ndarray,
    row_shapes: np.ndarray,
    column_shapes: np.ndarray,
    groups: np.ndarray,
    n_groups: int,
) -> np.ndarray:
    """How the counts pull on each (member, group, column)'s log rate: a slope and a weight."""
    n_members, n_rows = row_shapes.shape
    sums = np.zeros((2, n_members, n_groups, column_shapes.shape[1]))
    for member in range(n_members):
        for row in range(n_rows):
            group = groups[member, row]
            for at in range(indptr[member * n_rows + row], indptr[member * n_rows + row + 1]):
                x, column = float(values[np.uintp(at)]), np.uintp(indices[np.uintp(at)])
                rate = max(rates[np.uintp(at)], 1e-100)
                shape = row_shapes[member, row] * column_shapes[member, column]
                _, slope, weight = cell(kind, x, rate, shape)
                sums[0, member, group, column] -= slope * rate
                sums[1, member, group, column] += weight * rate * rate
    return sums
