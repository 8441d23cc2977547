"""The bursty family's statistic: what is left over when each term has its own amount of noise.

Those dispersions take in most of any misfit's variance. What they cannot take in is a pattern that
documents share, as a missing topic leaves, and zeros where several bursts were expected. Both show
where the counts are thickest, so the statistic reads only that corner, whose size follows the
number of nonzeros.
"""

from dataclasses import replace

import numpy as np

from ..fits.prediction import FactorPrediction
from ..kernels.cell_terms import BURSTY, cell, empty_cell
from .statistic import Statistic

_FEWEST_CELLS, _MOST_CELLS = 40_000, 500_000  # and between these, half as many as the nonzeros
_DOCS_A_TERM = 3  # the corner's shape, where the matrix allows it
_SMALL = 0.2  # of a variance, added so that no lone count stands out


def _leftover(prediction: FactorPrediction) -> np.ndarray:
    counts, estimates = prediction.counts, prediction.estimates
    members = (
        replace(prediction, counts=counts[i], estimates=estimates.take([i]))
        for i in range(len(counts))
    )
    return np.array(list(map(_of_one, members)))


def _of_one(whole: FactorPrediction) -> float:
    counts, (_, n_docs, n_terms) = whole.counts, whole.counts.shape
    cells = np.clip(len(counts.values) // 2, _FEWEST_CELLS, _MOST_CELLS)
    height = min(n_docs, max(int(np.sqrt(cells * _DOCS_A_TERM)), cells // n_terms))
    rows = np.argsort(-counts.row_nonzeros[0], kind="stable")[:height]
    columns = np.argsort(-counts.column_nonzeros[0], kind="stable")[: cells // height]
    corner = whole.select(rows, columns)
    x, rates = (
        np.vstack(parts) for parts in zip(*(b[3:5] for b in corner.all_cells()), strict=True)
    )
    loadings, _, by_row, by_column = (array[0] for array in corner.estimates[:4])
    odds, at = by_row[0] * by_column, np.nonzero(x)
    a_token = empty_cell(BURSTY, 1.0, odds)[0]
    # The number of bursts that a count implies has a known mean, and no heavy tail.
    bursts, expected = np.zeros(x.shape), rates * a_token
    bursts[at] = -rates[at] * cell(BURSTY, x[at], np.maximum(rates[at], 1e-100), odds[at[1]])[1]
    sizes = whole.estimates.sizes[0, rows, None], whole.estimates.column_sizes[0, columns]
    leverages = loadings.shape[1] * rates * sum(1 / (size + 1e-100) for size in sizes)
    pattern = _pattern(bursts, expected, loadings.shape[1])
    return pattern + _zeros(x == 0, expected, leverages)


def _pattern(bursts: np.ndarray, expected: np.ndarray, k: int) -> float:
    """How far the residuals' largest eigenvalue stands above the next ones, roughly as a z.

    A ratio of gaps hardly depends on the noise's size or law (after Onatski 2009).
    """
    scales = 1 / np.sqrt(expected + _SMALL)
    squares = ((bursts - expected) * scales) ** 2
    by_column, floor = np.ones(bursts.shape[1]), _SMALL / 2 * squares.mean() + 1e-100
    for _ in range(3):  # the same noise in every row and column
        by_row = 1 / (squares @ by_column / len(by_column) + floor)
        by_column = 1 / (by_row @ squares / len(by_row) + _SMALL / 2)
    scales *= np.outer(np.sqrt(by_row), np.sqrt(by_column))
    # A fit's weak topics may follow noise and leave true ones in the residuals. So the fitted
    # topics are put back, and the matrix's own k strongest directions are set aside.
    by_row, by_column = scales.mean(axis=1), scales.mean(axis=0) / scales.mean()
    whole = (bursts - expected) * scales + by_row[:, None] * expected * by_column
    gram = whole.T @ whole if len(whole) > len(whole.T) else whole @ whole.T
    rank = max(len(gram) - k, 1)
    values = np.linalg.eigvalsh(gram)[rank - 1 :: -1]
    near, far = np.minimum([max(rank // 10, 1) + 1, max(rank // 3, 3) + 2], len(values) - 1)
    gaps = np.array([values[0] - values[near], values[near] - values[far]])
    gaps += 1e-6 * abs(values[0]) + 1e-30
    return np.log(gaps[0] / gaps[1]) * rank ** (2 / 3) / 3


def _zeros(is_zero: np.ndarray, expected: np.ndarray, leverages: np.ndarray) -> float:
    """z for the number of zeros where one is unlikely, and where the fit could not follow it."""
    chances = np.exp(-expected)
    weights = np.square(np.square((1 - chances) ** 2 * np.maximum(1 - leverages, 0)))
    spread = np.sqrt(np.sum(weights**2 * chances * (1 - chances)) + 1)
    return np.sum(weights * (is_zero - chances)) / spread


LEFTOVER = Statistic(
    "leftover",
    _leftover,
    too_low="its residuals are more regular than chance would leave them",
    too_high="its residuals share a pattern, or hold too many zeros",
    tests_shape=True,
)
