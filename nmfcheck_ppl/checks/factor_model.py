"""The package's own models, as the bootstrap sees them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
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
from ..models.families import Family, Multinomial, Poisson
from .replicates import Refit

_BATCH_WORK = 400_000  # cells and parameters in a batch: enough to hide Python's overhead
_LARGEST_BATCH = 100
_ONE_AT_A_TIME = 20_000_000  # nonzeros from which a replicate for each core takes too much memory


@dataclass(frozen=True)
class FactorModel:
    estimator: Estimator
    estimates: Estimates
    batch_size: int
    is_parallel: bool

    @classmethod
    def of(cls, subject: Subject, estimator: Estimator) -> Self:
        all_fixed = estimator.n_fixed == subject.fit.k
        if all_fixed and estimator.family == Poisson() and estimator.prior is None:
            # A row's total says nothing about fixed topics, and would swamp a short row's test.
            estimator = replace(estimator, family=Multinomial())
        _, n_docs, n_terms = subject.data.stack.shape
        nonzeros = len(subject.data.stack.values)
        if estimator.backend == "jax":
            from ..fitting.dense_pass import device_batch

            size = device_batch(n_docs * n_terms + (n_docs + n_terms) * subject.fit.k**2 // 4)
            return cls(estimator, subject.estimates, max(1, size), False)
        cells = n_docs * n_terms if estimator.family.has_dispersion else nonzeros
        size = _BATCH_WORK // (cells + (n_docs + n_terms) * subject.fit.k)
        size = int(np.clip(size, 1, _LARGEST_BATCH))
        return cls(estimator, subject.estimates, size, nonzeros < _ONE_AT_A_TIME)

    def estimate(self, n: int) -> Estimates:
        return self.estimates.take([0] * n)

    def simulate(self, rngs: Sequence[np.random.Generator], parameters: Estimates) -> Stack:
        return self.estimator.simulate(rngs, parameters)

    def refit(self, counts: Stack, start: Estimates) -> Refit:
        solution = self.estimator.refit(counts, start)
        fitted = Fitted(counts, solution.estimates, self.estimator.family)
        record = solution.converged, solution.retried, solution.iterations
        return Refit(solution.estimates, fitted, *record)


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
