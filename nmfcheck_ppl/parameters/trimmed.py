"""The counts without their empty rows and columns, which say nothing about the model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from ..data.counts import Counts
from ..kernels.batch import CountBatch
from ..runtime.checkpoint import fingerprint
from .estimates import Estimates


@dataclass(frozen=True)
class Frame:
    """Which rows and columns of the input are kept, as boolean masks."""

    docs: np.ndarray
    terms: np.ndarray

    def trim(self, estimates: Estimates) -> Estimates:
        return estimates.select(self.docs, self.terms)

    def restore(self, values: np.ndarray, axis: int, fill: float = 0) -> np.ndarray:
        """Put back the empty documents (axis 0) or terms (axis 1) along the first dimension."""
        mask = self.terms if axis else self.docs
        full = np.full((len(mask), *values.shape[1:]), fill, values.dtype)
        full[mask] = values
        return full

    def restore_estimates(self, estimates: Estimates, member: int = 0) -> Estimates:
        """One member at the input's shape. Empty rows and columns get rates of 0."""
        one = [array[member] for array in estimates]
        fills = (0, 0, np.median(one[2]), np.median(one[3]))
        sides = (self.restore(one[i], i % 2, fills[i])[None] for i in range(4))
        adjustments = np.ascontiguousarray(self.restore(one[4].T, 1, 1).T)
        return Estimates(*sides, adjustments[None], self.restore(one[5], 0)[None])  # type: ignore[call-arg]

    def restore_matrix(self, matrix: sparse.csr_array) -> sparse.csr_array:
        indptr = np.concatenate([[0], self.restore(np.diff(matrix.indptr), 0).cumsum()])
        arrays = matrix.data, np.flatnonzero(self.terms)[matrix.indices], indptr
        return sparse.csr_array(arrays, shape=(len(self.docs), len(self.terms)))


@dataclass(frozen=True)
class Trimmed:
    counts: Counts
    frame: Frame
    batch: CountBatch

    @classmethod
    def of(cls, counts: Counts, fixed_factors: np.ndarray | None = None) -> Self:
        """A term that fixed factors expect is kept even if it is empty: its zeros are evidence."""
        matrix = counts.matrix
        whole = CountBatch.of(matrix)
        docs, terms = whole.row_nonzeros[0] > 0, whole.column_nonzeros[0] > 0
        if fixed_factors is not None:
            terms |= fixed_factors.any(axis=1)
        if docs.all() and terms.all():
            return cls(counts, Frame(docs, terms), whole)
        indptr = np.concatenate([[0], whole.indptr[1:][docs]])
        indices = (np.cumsum(terms, dtype=np.int32) - 1)[whole.indices]
        shape = (1, int(docs.sum()), int(terms.sum()))
        return cls(counts, Frame(docs, terms), CountBatch(indptr, indices, whole.values, shape))

    @property
    def labels(self) -> tuple[pd.Index, pd.Index]:
        """The documents and terms that are kept."""
        return self.counts.docs[self.frame.docs], self.counts.terms[self.frame.terms]

    @cached_property
    def fingerprint(self) -> str:
        whole = CountBatch.of(self.counts.matrix)
        return fingerprint(whole.indptr, whole.indices, whole.values, np.array(whole.shape))
