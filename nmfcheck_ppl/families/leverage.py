"""Squared residuals, for the families that estimate a dispersion from them.

Fitted rates absorb part of the noise, much of it in a small or sparse matrix. Like a regression's
n - p, an estimate gives that part back: each row and column spreads one unit of leverage for each
topic that it uses over its cells, in proportion to their information.
"""

from collections.abc import Callable, Iterator

import numpy as np

from ..parameters.estimates import Cells, Estimates
from ..parameters.priors import Prior
from .family import Freedom

_IN_USE = 1e-6  # a topic with a smaller share of a row or column sits on the boundary

# From counts, rates and dispersions: a cell's weight w, near 0 if it is almost surely zero; and
# w x its squared Pearson residual.
Weigh = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def freedom_of(estimates: Estimates, n_fixed: int, prior: Prior | None) -> Freedom:
    """A parameter on the boundary takes in nothing, and one that a prior holds takes in a share."""
    loadings, factors = estimates.loadings, estimates.factors
    parts = loadings * factors.sum(axis=1)[:, None], factors * loadings.sum(axis=1)[:, None]
    if prior is None:
        used = [part > _IN_USE * part.sum(axis=2, keepdims=True) for part in parts]
    else:
        shapes = prior.loadings_shape, prior.factors_shape
        used = [part / (part + shape) for part, shape in zip(parts, shapes, strict=True)]
    return used[0].sum(axis=2), used[1][:, :, n_fixed:].sum(axis=2)


def residual_sums(
    weigh: Weigh, cells: Iterator[Cells], estimates: Estimates, freedom: Freedom, axis: int
) -> tuple[np.ndarray, np.ndarray]:
    """By row or by column, the sums of w, w^2 and w x squared residual; and the w absorbed."""
    sums = [np.zeros((3, *side.shape)) for side in estimates[2:4]]
    for block in cells:
        rates = np.maximum(block.rates, 1e-100)
        weights, weighted_squares = weigh(block.counts, rates, estimates.dispersions(block))
        counted = weights * block.weights
        for i, values in enumerate((counted, counted * weights)):
            block.add_to(sums[0][i], 0, values)
            block.add_to(sums[1][i], 1, values)
        block.add_to(sums[axis][2], axis, weighted_squares * block.weights)
    typical = [squares / np.maximum(weight, 1e-300) for weight, squares, _ in sums]
    weights = sums[axis][0]
    return sums[axis], np.minimum(absorbed(freedom, typical, weights, axis), 0.95 * weights)


def absorbed(
    freedom: Freedom, typical: list[np.ndarray], weights: np.ndarray, axis: int
) -> np.ndarray:
    """Each row's or column's sum of leverage x w, given every row's and column's typical w.

    It has its own leverage, and of the other side's a share that goes by its weight.
    """
    shares = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
    of_others = (freedom[1 - axis] * typical[1 - axis]).sum(axis=1, keepdims=True) * shares
    # Rows and columns count twice the k x k ways to remix the topics.
    remixes = (freedom[0].mean(axis=1) * freedom[1].mean(axis=1))[:, None] * shares
    return np.maximum((freedom[axis] - remixes) * typical[axis] + of_others, 0)
