"""How far the counts are from their rates, on the scale of the likelihood."""

from dataclasses import replace

import numpy as np

from ..fits.prediction import Prediction
from .statistic import Statistic


def _deviance(prediction: Prediction) -> np.ndarray:
    return prediction.deviances.sum(axis=1)


def _kl(prediction: Prediction) -> np.ndarray:
    """The statistic of Seto et al. (2017): the divergence over sqrt(documents x terms)."""
    _, n_docs, n_terms = prediction.counts.shape
    return _deviance(prediction) / 2 / np.sqrt(n_docs * n_terms)


DEVIANCE = Statistic(
    "deviance",
    _deviance,
    too_low="the counts are closer to the fit than its replicates are",
    too_high="the counts are further from the fit than its replicates are",
    follows_dispersion=True,
    follows_prior=True,
    falls_with_spare_topics=True,
)
KL = replace(DEVIANCE, name="kl", value=_kl)
