"""A model whose topics are all known, and of which each document needs only some."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from ..fits.assigning import Choice, with_noise
from ..fits.fitted_topics import FittedTopics
from ..fits.fitting import Backend
from ..fits.prediction import FactorPrediction
from ..kernels.batch import CountBatch
from ..parameters.estimates import Estimates
from ..solver.assignment import Chooser
from .factor_model import FactorModel, FactorReplicator
from .model import Refit

_DOCS_A_BATCH = 200


@dataclass
class CatalogueReplicator(FactorReplicator):
    """Replicates come from the chosen topics, and each makes the choice again.

    Statistics are taken from the wide fit. A topic that is real, but too weak to be chosen, would
    otherwise count against the model in the data and be absent from the replicates.
    """

    chooser: Chooser

    def refit(self, counts: CountBatch, start: Estimates) -> Refit:
        found, family = self.chooser.assign(counts), self.estimator.family
        sparse, wide = (amounts.reshape(start.loadings.shape) for amounts in found[:2])
        estimates, n = with_noise(family, counts, wide, self.chooser.catalogue), len(counts)
        record = np.ones(n, bool), np.zeros(n, bool), np.zeros(n, int)
        prediction = FactorPrediction(counts, estimates, family)
        return Refit(estimates._replace(loadings=sparse), prediction, *record)


class CatalogueModel(FactorModel):
    def __init__(self, topics: FittedTopics, tol: float, backend: Backend) -> None:
        super().__init__(topics, tol, "numba")
        (chooser, found), plain = cast(Choice, topics.choice), self.replicator
        self.replicator = own = CatalogueReplicator(**vars(plain), chooser=chooser)
        own.batch_size = min(own.batch_size, max(_DOCS_A_BATCH // len(found.wide), 1))
        counts, family = self.data.batch, own.estimator.family
        wide = with_noise(family, counts, found.wide[None], chooser.catalogue)
        self.prediction = FactorPrediction(counts, wide, family)
        self.estimator = None  # few parameters hide little noise

    def with_topics(self, fewer: FittedTopics) -> CatalogueModel:
        return CatalogueModel(fewer, *self._options)
