"""Features of the counts alone, which a model's replicates should share."""

import numpy as np

from ..fits.prediction import Prediction
from .statistic import Statistic


def _zeros(prediction: Prediction) -> np.ndarray:
    """The share of cells that are zero."""
    _, n_docs, n_terms = prediction.counts.shape
    return 1 - prediction.counts.row_nonzeros.sum(axis=1) / (n_docs * n_terms)


def _largest_count(prediction: Prediction) -> np.ndarray:
    counts = prediction.counts
    return np.array([counts[i].values.max(initial=0) for i in range(len(counts))], float)


def _burstiness(prediction: Prediction) -> np.ndarray:
    """The mean over terms of log(total / documents that hold it); 0 if no word ever repeats."""
    totals, n_holders = prediction.counts.column_totals, prediction.counts.column_nonzeros
    repeats = np.where(n_holders > 0, np.abs(totals) / np.maximum(n_holders, 1), 1)
    return np.log(repeats).mean(axis=1)


ZEROS = Statistic("zeros", _zeros, follows_prior=True)
LARGEST_COUNT = Statistic("largest_count", _largest_count)
BURSTINESS = Statistic("burstiness", _burstiness, follows_prior=True)
