"""Iterate one matrix's dispersions to their estimate."""

import numpy as np

from ..kernels.batch import CountBatch
from ..parameters.estimates import Estimates, Folds
from .estimator import Estimator

_MOST_STEPS = 8
_SETTLED = 0.01  # the dispersions' mean relative change


class Settling:
    """Steps on the dispersions, which are cut for good whenever one turns back (Kesten 1958).

    The topics bend towards a common term of low dispersion, and that can make it swing for ever.
    """

    def __init__(
        self, estimator: Estimator, counts: CountBatch, folds: Folds | None = None
    ) -> None:
        self.estimator, self.counts, self.folds = estimator, counts, folds
        self.last = np.zeros(sum(counts.shape[1:]))  # in logarithms: the rows', then the columns'
        self.pace = np.ones_like(self.last)

    @property
    def change(self) -> float:
        """The last step's mean size among the rows, and among the columns, added."""
        return sum(side.mean() for side in np.split(np.abs(self.last), [self.counts.shape[1]]))

    def step(self, estimates: Estimates) -> Estimates:
        stepped = self.estimator.with_dispersions(self.counts, estimates, self.folds)
        present = np.hstack(estimates[2:4])
        whole = np.log(np.hstack(stepped[2:4]) / present)[0]
        self.pace[whole * self.last < 0] /= 2
        self.last = self.pace * whole
        by_row, by_column = np.hsplit(present * np.exp(self.last), [self.counts.shape[1]])
        return estimates._replace(row_dispersions=by_row, column_dispersions=by_column)

    def settled(self, estimates: Estimates, most_steps: int = _MOST_STEPS) -> Estimates:
        """At the given rates."""
        for _ in range(most_steps):
            estimates = self.step(estimates)
            if self.change < _SETTLED:
                break
        return estimates
