"""Default statistics for the models that estimate a dispersion.

The estimate matches the overall variance, so what is left to test is the noise's shape.
"""

import numpy as np

from ..fits.prediction import Prediction
from ..parameters.estimates import Cells
from .statistic import Statistic

_CAP = 5.0  # on a cell's log ratio, so that one stray zero does not decide the test


def _lower_tail(prediction: Prediction) -> np.ndarray:
    """Whether counts fall far below their rates more often than a negative binomial allows.

    Compares exp(-x / scale) with its mean, which has a closed form. At small rates that counts
    the zeros. Excess zeros raise it; a few huge counts, which inflate the dispersion, lower it.
    """
    totals = np.zeros((2, len(prediction.counts)))
    for block, dispersions in prediction.as_negative_binomial():
        odds = dispersions * block.rates
        steepness = 1 / np.sqrt(np.maximum(block.rates * (1 + odds), 1e-12))
        gap = -np.expm1(-steepness)
        log_mean = -np.log1p(odds * gap) / dispersions
        ratios = np.exp(np.minimum(-steepness * block.counts - log_mean, _CAP))
        weights = np.minimum(block.rates, 1)
        # The fit sets the means and the dispersions, so take off what their errors would add.
        residuals, bend = block.counts - block.rates, np.maximum(odds * gap, 1e-4)
        linear = residuals * gap / (1 + odds * gap)
        quadratic = residuals**2 - residuals - block.rates * (1 + odds)
        quadratic *= (np.log1p(bend) - bend / (1 + bend)) * (gap / bend) ** 2
        terms = ratios - 1 + linear - quadratic
        counted = weights * block.weights
        totals[:, block.member] += np.vdot(counted, terms), np.vdot(counted, weights)
    return totals[0] / np.sqrt(totals[1])


def _variance_trend(prediction: Prediction) -> np.ndarray:
    """Whether the squared Pearson residuals grow with the rate: a score test of the power."""
    sums = np.zeros((5, len(prediction.counts)))
    for block in prediction.all_cells():
        weights, squares, levels = _trend_terms(prediction, block)
        weighted = weights * levels
        of_levels = weights.sum(), weighted.sum(), np.vdot(weighted, levels)
        sums[:, block.member] += *of_levels, np.vdot(weights, squares), np.vdot(weighted, squares)
    weight, level, level_squared, square, product = sums
    spread = np.sqrt(np.maximum(level_squared - level**2 / weight, 1e-12))
    return (product * weight / np.maximum(square, 1e-300) - level) / spread


def _trend_terms(prediction: Prediction, block: Cells) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Weights, squared Pearson residuals, and log rates, floored where noise swamps the rate."""
    variances = np.maximum(prediction.variances(block), 1e-300)
    squares = block.rates**2
    weights = squares / (squares + variances)
    return weights, (block.counts - block.rates) ** 2 / variances, np.log(squares + variances) / 2


LOWER_TAIL = Statistic(
    "lower_tail",
    _lower_tail,
    too_low="the noise is less even, or more skewed, than it allows",
    too_high="too many counts lie far below their rates",
    tests_shape=True,
)
VARIANCE_TREND = Statistic(
    "variance_trend",
    _variance_trend,
    too_low="the variance grows too slowly with the mean",
    too_high="the variance grows too fast with the mean",
    tests_shape=True,
)
