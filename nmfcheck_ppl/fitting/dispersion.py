"""Estimate a family's dispersion from squared residuals.

Fitted rates absorb part of the noise, much of it in a small or sparse matrix. Like a regression's
n - p, the estimate gives that part back: each row and column spreads one unit of leverage for each
topic that it uses over its cells, in proportion to their information.
"""

import numpy as np

from ..kernels.stack import Cells
from ..models.estimates import Estimates
from ..models.families import NegativeBinomial, Tweedie
from .fitted import Fitted

SMALLEST = 1e-6  # a negative binomial this close to Poisson stands in for it
_LARGEST = 1e4
_SPREAD_STEPS = 10
_IN_USE = 1e-6  # a topic with a smaller share of a row or column sits on the boundary

Folds = tuple[np.ndarray, np.ndarray]


def estimate_dispersions(fitted: Fitted, n_fixed: int, folds: Folds | None = None) -> Estimates:
    """One scoring step from the present dispersions; cells held out by `folds` are ignored."""
    family, estimates = fitted.family, fitted.estimates
    sums = _sums(fitted, folds)
    n_used = _topics_in_use(estimates, n_fixed)
    absorbed = [used * squares / np.maximum(weight, 1e-300)
                for used, (weight, squares, _) in zip(n_used, sums, strict=True)]  # fmt: skip
    weight, squares, pearson = (total.sum(axis=1) for total in sums[0])
    # Rows and columns count twice the k x k ways to remix the topics.
    overlap = n_used[0].mean(axis=1) * n_used[1].mean(axis=1) * squares / weight
    leverage = np.clip(
        absorbed[0].sum(axis=1) + absorbed[1].sum(axis=1) - overlap, 0, 0.95 * weight
    )
    ones = np.ones_like(estimates.row_dispersions), np.ones_like(estimates.column_dispersions)
    present = estimates.row_dispersions.mean(axis=1) * estimates.column_dispersions.mean(axis=1)
    if not isinstance(family, NegativeBinomial):
        shared = np.maximum(present * pearson / (weight - leverage), 1e-300)
        return estimates._replace(row_dispersions=shared[:, None] * ones[0])

    axis = int(family.by == "term")
    kept = (1 - leverage / weight)[:, None]
    weights, information, pearsons = sums[axis]
    information = np.maximum(information * kept, 1e-300)
    own = estimates[2 + axis] + (pearsons - kept * weights) / information
    # Weigh rows or columns as at the mean dispersion, or the least dispersed would rule the mean.
    typical = sums[axis][1] / np.maximum(weights, 1e-300)
    information /= np.maximum(1 + (present[:, None] - estimates[2 + axis]) * typical, 1e-3) ** 2
    mean = np.clip(np.average(own, axis=1, weights=information), SMALLEST, _LARGEST)[:, None]
    if family.by != "shared":
        mean = np.clip(_shrink(own, information, typical, mean), mean / 20, _LARGEST)
    by_row, by_column = (mean * ones[side] if side == axis else ones[side] for side in (0, 1))
    return estimates._replace(row_dispersions=by_row, column_dispersions=by_column)


def _shrink(
    own: np.ndarray, information: np.ndarray, typical: np.ndarray, mean: np.ndarray
) -> np.ndarray:
    """Empirical Bayes: pull each estimate to the mean by the share of its spread that is noise.

    The spread is a weighted moment estimate, which gives each item the weight that its
    precision earns. Otherwise the many rare terms, whose counts can show nothing, would decide it.
    """
    # 2 + 2 x dispersion at small rates, rising to 2 + 6 x dispersion at large ones.
    noise = (2 + 2 * mean + 4 * mean * np.minimum(mean * typical, 1)) / information
    noise = np.minimum(noise, 1e100)
    spread = mean**2
    for _ in range(_SPREAD_STEPS):
        weights = (noise.min(axis=1, keepdims=True) + spread) ** 2 / (noise + spread) ** 2
        surplus = np.clip(own - mean, -1e50, 1e50) ** 2 - noise
        spread = np.maximum(np.average(surplus, axis=1, weights=weights, keepdims=True), 0)
    return mean + spread / (spread + noise) * (own - mean)


def _topics_in_use(estimates: Estimates, n_fixed: int) -> list[np.ndarray]:
    loadings, factors = estimates.loadings, estimates.factors
    parts = loadings * factors.sum(axis=1)[:, None], factors * loadings.sum(axis=1)[:, None]
    used = [part > _IN_USE * part.sum(axis=2, keepdims=True) for part in parts]
    return [used[0].sum(axis=2), used[1][:, :, n_fixed:].sum(axis=2)]


def _sums(fitted: Fitted, folds: Folds | None) -> list[np.ndarray]:
    """By row and by column: the cells' weights w, w^2, and w x squared Pearson residual."""
    n_members, n_rows, n_columns = fitted.counts.shape
    sums = [np.zeros((3, n_members, n_rows)), np.zeros((3, n_members, n_columns))]
    for block in fitted.all_cells():
        weights, weighted_squares = _weigh(fitted, block)
        if folds is not None:
            seen = folds[0][block.member, block.rows] != folds[1][block.member]
            weights, weighted_squares = weights * seen, weighted_squares * seen
        for i, values in enumerate((weights, weights**2, weighted_squares)):
            sums[0][i, block.member, block.rows[:, 0]] = values.sum(axis=1)
            sums[1][i, block.member] += values.sum(axis=0)
    return sums


def _weigh(fitted: Fitted, block: Cells) -> tuple[np.ndarray, np.ndarray]:
    """A cell's weight, near 0 if it is almost surely zero; and weight x residual^2 / variance."""
    rates, dispersions = np.maximum(block.rates, 1e-100), fitted.dispersions(block)
    residuals = block.counts - rates
    if isinstance(fitted.family, Tweedie):
        power = fitted.family.power
        n_terms = rates ** (2 - power) / dispersions
        weights = n_terms / (1 + n_terms) if 1 < power < 2 else np.ones_like(rates)
        return weights, weights * residuals**2 * n_terms / rates**2
    damping = 1 / (1 + dispersions * rates)
    # Taking off the residual, whose mean is 0, removes most of the noise of small counts.
    return rates * damping, (residuals**2 - residuals) * damping**2
