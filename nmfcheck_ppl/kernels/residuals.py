"""The parts of the default statistics that need the nonzero cells."""

import numpy as np

from .compile import kernel


@kernel
def log_ratio_sums(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    loadings: np.ndarray,
    factors: np.ndarray,
) -> np.ndarray:
    """Each row's sum of x log(x / rate)."""
    n_members, n_rows, k = loadings.shape
    sums = np.zeros((n_members, n_rows))
    for member in range(n_members):
        for row in range(n_rows):
            total = 0.0
            for at in range(indptr[member * n_rows + row], indptr[member * n_rows + row + 1]):
                x, column = float(values[np.uintp(at)]), np.uintp(indices[np.uintp(at)])
                total += x * np.log(x / _rate(loadings, factors, member, row, column, k))
            sums[member, row] = total
    return sums


@kernel
def _rate(
    loadings: np.ndarray, factors: np.ndarray, member: int, row: int, column: int, k: int
) -> float:
    rate = 0.0
    for topic in range(k):
        rate += loadings[member, row, topic] * factors[member, column, topic]
    return rate


@kernel
def weighted_excess(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    loadings: np.ndarray,
    factors: np.ndarray,
    row_weights: np.ndarray,
    column_weights: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Sums by row and by column of weight x ((x - rate)^2 - x - rate^2), which is 0 at x = 0."""
    n_members, n_rows, k = loadings.shape
    by_row, by_column = np.zeros(row_weights.shape), np.zeros(column_weights.shape)
    for member in range(n_members):
        for row in range(n_rows):
            total = 0.0
            for at in range(indptr[member * n_rows + row], indptr[member * n_rows + row + 1]):
                x, column = float(values[np.uintp(at)]), np.uintp(indices[np.uintp(at)])
                rate = _rate(loadings, factors, member, row, column, k)
                weight = row_weights[member, row] * column_weights[member, column]
                term = weight * x * (x - 1 - 2 * rate)
                total += term
                by_column[member, column] += term
            by_row[member, row] = total
    return by_row, by_column
