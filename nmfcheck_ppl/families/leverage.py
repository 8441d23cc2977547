"""Squared residuals, for the families that estimate a dispersion from them.

Fitted rates absorb part of the noise, much of it in a small or sparse matrix. Like a regression's
n - p, an estimate gives that part back: each row and column spreads one unit of leverage for each
topic that it uses over its cells, in proportion to their information.
"""

from collections.abc import Callable

import numpy as np

from ..kernels.batch import CountBatch
from ..parameters.estimates import Estimates
from .family import Folds

_IN_USE = 1e-6  # a topic with a smaller share of a row or column sits on the boundary

# From counts, rates and dispersions: a cell's weight w, near 0 if it is almost surely zero; and
# w x its squared Pearson residual.
Weigh = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def residual_sums(
    weigh: Weigh, counts: CountBatch, estimates: Estimates, n_fixed: int, folds: Folds | None
) -> tuple[list[np.ndarray], np.ndarray]:
    """By row and by column, the sums of w, w^2 and w x squared residual; and the w absorbed."""
    sums = [np.zeros((3, len(counts), size)) for size in counts.shape[1:]]
    for block in estimates.all_cells(counts):
        rates = np.maximum(block.rates, 1e-100)
        weights, weighted_squares = weigh(block.counts, rates, estimates.dispersions(block))
        if folds is not None:
            seen = folds[0][block.member, block.rows] != folds[1][block.member]
            weights, weighted_squares = weights * seen, weighted_squares * seen
        for i, values in enumerate((weights, weights**2, weighted_squares)):
            sums[0][i, block.member, block.rows[:, 0]] = values.sum(axis=1)
            sums[1][i, block.member] += values.sum(axis=0)
    loadings, factors = estimates.loadings, estimates.factors
    parts = loadings * factors.sum(axis=1)[:, None], factors * loadings.sum(axis=1)[:, None]
    used = [part > _IN_USE * part.sum(axis=2, keepdims=True) for part in parts]
    n_used = used[0].sum(axis=2), used[1][:, :, n_fixed:].sum(axis=2)
    by_row, by_column = (
        (n * squares / np.maximum(weight, 1e-300)).sum(axis=1)
        for n, (weight, squares, _) in zip(n_used, sums, strict=True)
    )
    weight, squares, _ = sums[0].sum(axis=2)
    # Rows and columns count twice the k x k ways to remix the topics.
    overlap = n_used[0].mean(axis=1) * n_used[1].mean(axis=1) * squares / weight
    return sums, np.clip(by_row + by_column - overlap, 0, 0.95 * weight)
