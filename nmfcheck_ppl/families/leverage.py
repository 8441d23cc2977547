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
_LEAST_LEFT, _STEPS = 0.05, 8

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
    """By row or by column, the sums of w, w^2 and w x squared residual; and the noise left."""
    sums, others = np.zeros((3, *freedom[axis].shape)), np.zeros(freedom[1 - axis].shape)
    for block in cells:
        rates = np.maximum(block.rates, 1e-100)
        weights, weighted_squares = weigh(block.counts, rates, estimates.dispersions(block))
        counted = weights * block.weights
        block.add_to(others, 1 - axis, counted)
        for total, values in zip(
            sums, (counted, counted * weights, weighted_squares * block.weights), strict=True
        ):
            block.add_to(total, axis, values)
    weights = np.maximum(sums[0], 1e-100)
    crossing = np.average(freedom[1 - axis], axis=1, weights=others + 1e-100, keepdims=True)
    return sums, share_left(freedom[axis] * sums[1] / weights**2, leverages(weights, crossing))


def leverages(weights: np.ndarray, n_parameters: np.ndarray) -> np.ndarray:
    """Each item's part in the parameters of a line that crosses them all. None has more than 1."""
    half = weights.sum(axis=1, keepdims=True) / np.maximum(n_parameters, 1e-9)
    for _ in range(_STEPS):  # the weight at which an item's leverage is a half
        total = (weights / (weights + half)).sum(axis=1, keepdims=True)
        half *= total / np.maximum(n_parameters, 1e-9)
    return weights / (weights + half)


def share_left(of_its_own: np.ndarray, of_the_others: np.ndarray) -> np.ndarray:
    """Of an item's noise, after its own parameters and the other side's have each taken theirs."""
    return np.maximum(np.maximum(1 - of_its_own, 0) * np.maximum(1 - of_the_others, 0), _LEAST_LEFT)
