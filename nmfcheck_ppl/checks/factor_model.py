"""The package's own models, as the bootstrap sees them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from ..fitting.estimator import Estimator
from ..fitting.fit import Fit
from ..fitting.fitted import Fitted
from ..fitting.subject import Subject
from ..fitting.trimmed import Frame
from ..kernels.stack import Stack
from ..models.estimates import Estimates
from ..models.families import Family
from .replicates import Refit
from .shrinkage import shrink_contrasts

_BATCH_WORK = 400_000  # cells and parameters in a batch: enough to hide Python's overhead
_LARGEST_BATCH = 100
_ONE_AT_A_TIME = 20_000_000  # nonzeros from which a replicate for each core takes too much memory


@dataclass(frozen=True)
class FactorModel:
    estimator: Estimator
    estimates: Estimates
    shrinks: bool
    batch_size: int
    is_parallel: bool

    @classmethod
    def of(cls, subject: Subject, estimator: Estimator, *, shrink: bool) -> Self:
        """With `shrink`, replicates of a free minimum-KL fit come from its shrunken form."""
        is_free = estimator.prior is None and not estimator.n_fixed
        shrinks = shrink and is_free and not estimator.family.has_dispersion
        _, n_docs, n_terms = subject.data.stack.shape
        nonzeros = len(subject.data.stack.values)
        if estimator.backend == "jax":
            from ..fitting.dense_pass import device_batch

            size = device_batch(n_docs * n_terms + (n_docs + n_terms) * subject.fit.k**2 // 4)
            return cls(estimator, subject.estimates, shrinks, max(1, size), False)
        cells = n_docs * n_terms if estimator.family.has_dispersion else nonzeros
        size = _BATCH_WORK // (cells + (n_docs + n_terms) * subject.fit.k)
        size = int(np.clip(size, 1, _LARGEST_BATCH))
        return cls(estimator, subject.estimates, shrinks, size, nonzeros < _ONE_AT_A_TIME)

    def estimate(self, n: int) -> Estimates:
        return self._as_truth(self.estimates).take([0] * n)

    def simulate(self, rngs: Sequence[np.random.Generator], parameters: Estimates) -> Stack:
        return self.estimator.simulate(rngs, parameters)

    def refit(self, counts: Stack, start: Estimates) -> Refit:
        solution = self.estimator.refit(counts, start)
        fitted = Fitted(counts, solution.estimates, self.estimator.family)
        truths = self._as_truth(solution.estimates)
        return Refit(truths, fitted, solution.converged, solution.retried, solution.iterations)

    def _as_truth(self, estimates: Estimates) -> Estimates:
        return shrink_contrasts(estimates) if self.shrinks else estimates


@dataclass(frozen=True)
class Presenter:
    """Shows one member to a user's statistic: a CSR matrix and a `Fit`, at the input's shape."""

    frame: Frame
    labels: tuple[pd.Index, pd.Index, pd.Index]
    family: Family

    @classmethod
    def of(cls, subject: Subject) -> Self:
        return cls(subject.data.frame, subject.fit.labels, subject.fit.family)

    def __call__(self, fitted: Fitted, member: int) -> tuple[sparse.csr_array, Fit]:
        estimates = self.frame.restore_estimates(fitted.estimates, member)
        fit = Fit.from_estimates(estimates, self.labels, self.family)
        return self.frame.restore_matrix(fitted.counts.matrix(member)), fit
