"""Variance beyond the model's, by document and by term: the default statistic and its parts."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ..fits.prediction import FactorPrediction, Prediction
from ..kernels.batch import CountBatch
from ..parameters.stored_cells import excess_sums
from .statistic import Statistic


class Excess(NamedTuple):
    """Sums over each row, or each column, of (member, item). For Poisson counts, with weights w:"""

    excess: np.ndarray  # w ((x - rate)^2 - x)
    size: np.ndarray  # w rate^2: what rates with noise of CV 1 would add to the excess
    variance: np.ndarray  # 2 (w rate)^2: the excess's variance if the rates were known

    def total(self) -> Excess:
        return Excess(*(part.sum(axis=-1) for part in self))

    @property
    def score(self) -> np.ndarray:
        return self.excess / np.sqrt(np.maximum(self.variance, 1e-12))

    @property
    def effect(self) -> np.ndarray:
        return self.excess / np.maximum(self.size, 1e-12)


_computed: WeakKeyDictionary[Prediction, tuple[Excess, Excess]] = WeakKeyDictionary()


def excess_of(prediction: Prediction) -> tuple[Excess, Excess]:
    """By row and by column. Several statistics need it, so it is kept while `prediction` lives."""
    if prediction not in _computed:
        is_sparse = isinstance(prediction, FactorPrediction) and prediction.family.skips_zeros
        _computed[prediction] = _closed_form(prediction) if is_sparse else _cell_by_cell(prediction)  # type: ignore[arg-type]
    return _computed[prediction]


def margin_weights(counts: CountBatch) -> tuple[np.ndarray, np.ndarray]:
    """A cell's weight is its row's times its column's. They keep large cells from dominating."""
    rows, columns = counts.row_totals, counts.column_totals
    n_docs = np.maximum((rows > 0).sum(axis=1, keepdims=True), 1)
    mean_total = np.maximum(rows.sum(axis=1, keepdims=True), 1) / n_docs
    return 1 / (1 + rows / mean_total), 1 / (1 + columns / n_docs)


def _closed_form(prediction: FactorPrediction) -> tuple[Excess, Excess]:
    """Sums of squared rates come from k x k matrices, so the zeros are never visited."""
    counts, estimates, family = prediction.counts, prediction.estimates, prediction.family
    dispersions = estimates.row_dispersions[:, :1] * estimates.column_dispersions
    ratios = family.variance(np.ones(dispersions.shape), dispersions)  # variance over mean
    by_row, by_column = margin_weights(counts)
    nonzero_parts = excess_sums(counts, estimates, ratios, by_row, by_column / ratios)

    def sums(power: int, *weights: np.ndarray) -> np.ndarray:
        parts = [weights[a] * estimates.power_sums(a, power, weights[1 - a]) for a in (0, 1)]
        return np.hstack(parts)

    sizes = zero_parts = sums(2, by_row, by_column / ratios)
    if family.fixes_totals:  # a binomial cell's variance is rate - rate^2 / total
        zero_parts = sums(2, by_row * (1 + 1 / np.maximum(counts.row_totals, 1)), by_column)
    variances = 2 * sums(2, by_row**2, by_column**2)
    if not family.variance_is_rate:  # long bursts, which small rates have too
        variances += sums(1, by_row**2, by_column**2 * (ratios - 1) * (3 - 1 / ratios))
    both, n_docs = (np.hstack(nonzero_parts) + zero_parts, sizes, variances), counts.shape[1]
    return Excess(*(a[:, :n_docs] for a in both)), Excess(*(a[:, n_docs:] for a in both))


def _cell_by_cell(prediction: Prediction) -> tuple[Excess, Excess]:
    """The same weights on squared Pearson residuals, for any mean and variance."""
    counts = prediction.counts
    are_counts = counts.values.dtype.kind in "iu"
    by_row, by_column = margin_weights(counts) if are_counts else (None, None)
    sums = [np.zeros((3, len(counts), size)) for size in counts.shape[1:]]
    for block in prediction.covering_cells():
        variances = np.maximum(prediction.variances(block), 1e-300)
        residuals = block.counts - block.rates
        surplus = residuals**2 - variances
        if by_row is not None and by_column is not None:
            weights = by_row[block.member, block.rows] * by_column[block.member, block.columns]
            weights = weights * block.rates
            surplus -= residuals  # its mean is 0, and it cancels most of the noise of small counts
        else:
            weights = np.where(block.rates > 0, 1.0, 0.0)
        counted = weights * block.weights
        scaled = counted / variances
        for i, part in enumerate(
            (scaled * surplus, scaled * block.rates**2, 2 * counted * weights)
        ):
            block.add_to(sums[0][i], 0, part)
            block.add_to(sums[1][i], 1, part)
    return Excess(*sums[0]), Excess(*sums[1])


def _score(prediction: Prediction) -> np.ndarray:
    """A weighted score test for variance beyond the model's (after Dean and Lawless 1989)."""
    return excess_of(prediction)[0].total().score


DISPERSION = Statistic(
    "dispersion",
    _score,
    too_low="the counts vary less than it allows",
    too_high="the counts vary more than it allows",
    follows_dispersion=True,
    falls_with_spare_topics=True,
)
