"""Several sparse matrices of one shape, handled together so that small ones cost no Python time."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from scipy import sparse

from .compile import kernel


@dataclass(frozen=True)
class CountBatch:
    """CSR arrays of the matrices, one below the other. A row's columns may be in any order."""

    indptr: np.ndarray
    indices: np.ndarray
    values: np.ndarray
    shape: tuple[int, int, int]

    @classmethod
    def of(cls, matrix: sparse.csr_array) -> Self:
        """One matrix, sharing its memory."""
        indices = matrix.indices.astype(np.int32, copy=False)
        n_rows, n_columns = matrix.shape
        return cls(matrix.indptr.astype(np.int64), indices, matrix.data, (1, n_rows, n_columns))

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        if len(batches) == 1:
            return batches[0]
        offsets = np.cumsum([0] + [len(batch.values) for batch in batches])
        ends = [s.indptr[1:] + offset for s, offset in zip(batches, offsets, strict=False)]
        return cls(
            np.concatenate([[0], *ends]),
            np.concatenate([batch.indices for batch in batches]),
            np.concatenate([batch.values for batch in batches]),
            (sum(map(len, batches)), *batches[0].shape[1:]),
        )

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, member: int) -> CountBatch:
        n_rows = self.shape[1]
        indptr = self.indptr[member * n_rows : (member + 1) * n_rows + 1]
        span = slice(indptr[0], indptr[-1])
        shape = (1, *self.shape[1:])
        return CountBatch(indptr - indptr[0], self.indices[span], self.values[span], shape)

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.indptr, self.indices, self.values

    @cached_property
    def layouts(self) -> dict[Any, Any]:
        """Where the solver keeps its packed copies, since a fit passes over a batch many times."""
        return {}

    def keep(self, mask: np.ndarray) -> CountBatch:
        """Only the stored cells where the mask is true."""
        return CountBatch(*_kept(*self.arrays, mask), self.shape)  # type: ignore[call-arg]

    def view(self, member: int = 0) -> sparse.csr_array:
        """One matrix, for reading only: it shares this batch's memory."""
        one = self[member]
        indptr = one.indptr.astype(np.int32)  # or SciPy would widen the indices to match
        return sparse.csr_array((one.values, one.indices, indptr), shape=self.shape[1:])

    def matrix(self, member: int = 0) -> sparse.csr_array:
        """A canonical copy of one matrix."""
        return self.view(member).sorted_indices()

    @cached_property
    def _margins(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        return _margins(self.indptr, self.indices, self.values, *self.shape)

    @property
    def row_totals(self) -> np.ndarray:
        return self._margins[0]

    @property
    def column_totals(self) -> np.ndarray:
        return self._margins[1]

    @property
    def row_nonzeros(self) -> np.ndarray:
        return np.diff(self.indptr).reshape(self.shape[:2])

    @property
    def column_nonzeros(self) -> np.ndarray:
        return self._margins[2]

    @property
    def sum_of_squares(self) -> np.ndarray:
        return self._margins[3]

    @property
    def is_sparse(self) -> bool:
        """Whether most cells are zero."""
        return 2 * len(self.values) < self.shape[0] * self.shape[1] * self.shape[2]

    def dense_rows(self, first: int, stop: int) -> np.ndarray:
        return _densify(self.indptr[first : stop + 1], self.indices, self.values, self.shape[2])


@kernel
def cell_rates(
    rows: np.ndarray, columns: np.ndarray, loadings: np.ndarray, factors: np.ndarray
) -> np.ndarray:
    """The rates of the given cells, with no array of cells x topics."""
    rates = np.empty(len(rows))
    for at in range(len(rows)):
        row, column = np.uintp(rows[at]), np.uintp(columns[at])
        rate = 0.0
        for topic in range(loadings.shape[1]):
            rate += loadings[row, topic] * factors[column, topic]
        rates[at] = rate
    return rates


@partial(kernel, fastmath={"reassoc", "contract"})  # so that the sum over topics vectorises
def stored_rates(
    indptr: np.ndarray,
    indices: np.ndarray,
    loadings: np.ndarray,
    factors: np.ndarray,
    adjustments: np.ndarray,
    groups: np.ndarray,
) -> np.ndarray:
    """The rate of each stored cell of a batch."""
    n_members, n_rows, k = loadings.shape
    rates = np.empty(len(indices))
    for member in range(n_members):
        for row in range(n_rows):
            group = groups[member, row]
            for at in range(indptr[member * n_rows + row], indptr[member * n_rows + row + 1]):
                column, rate = np.uintp(indices[np.uintp(at)]), 0.0
                for topic in range(k):
                    rate += loadings[member, row, topic] * factors[member, column, topic]
                rates[np.uintp(at)] = rate * adjustments[member, group, column]
    return rates


@kernel
def add_at(totals: np.ndarray, places: np.ndarray, values: np.ndarray) -> None:
    """Like np.add.at, which is slow and holds the GIL."""
    for at in range(len(places)):
        totals[np.uintp(places[at])] += values[at]


@kernel
def _kept(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    room, end = np.count_nonzero(mask) + 1, 0
    ends, columns, kept = (
        np.zeros_like(indptr),
        np.empty(room, np.int32),
        np.empty(room, values.dtype),
    )
    for row in range(len(indptr) - 1):
        for at in range(np.uintp(indptr[row]), np.uintp(indptr[row + 1])):
            columns[np.uintp(end)], kept[np.uintp(end)] = indices[at], values[at]
            end += mask[at]
        ends[row + 1] = end
    return ends, columns[:end], kept[:end]


@kernel
def _densify(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, n_columns: int
) -> np.ndarray:
    block = np.zeros((len(indptr) - 1, n_columns))
    for row in range(len(block)):
        for at in range(indptr[row], indptr[row + 1]):
            block[row, indices[at]] = values[at]
    return block


@kernel
def _margins(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    n_members: int,
    n_rows: int,
    n_columns: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    row_totals = np.zeros((n_members, n_rows))
    column_totals = np.zeros((n_members, n_columns))
    column_nonzeros = np.zeros((n_members, n_columns))
    squares = np.zeros(n_members)
    for member in range(n_members):
        for row in range(n_rows):
            total = square = 0.0
            for at in range(indptr[member * n_rows + row], indptr[member * n_rows + row + 1]):
                value, column = float(values[np.uintp(at)]), np.uintp(indices[np.uintp(at)])
                total += value
                square += value * value
                column_totals[member, column] += value
                column_nonzeros[member, column] += 1
            row_totals[member, row] = total
            squares[member] += square
    return row_totals, column_totals, column_nonzeros, squares
