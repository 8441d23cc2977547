"""Several sparse matrices of one shape, handled together so that small ones cost no Python time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from ..runtime.threads import stop_if_abandoned
from .compile import kernel

BLOCK_CELLS = 1 << 16  # cells handled at a time: temporaries stay in cache, whatever the matrix


class Cells(NamedTuple):
    """A block of cells, as parallel arrays. `member` is the matrix's place in the stack."""

    member: int
    rows: np.ndarray
    columns: np.ndarray
    counts: np.ndarray
    rates: np.ndarray


@dataclass(frozen=True)
class Stack:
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
    def join(cls, stacks: Sequence[Self]) -> Self:
        if len(stacks) == 1:
            return stacks[0]
        offsets = np.cumsum([0] + [len(stack.values) for stack in stacks])
        ends = [s.indptr[1:] + offset for s, offset in zip(stacks, offsets, strict=False)]
        return cls(
            np.concatenate([[0], *ends]),
            np.concatenate([stack.indices for stack in stacks]),
            np.concatenate([stack.values for stack in stacks]),
            (sum(map(len, stacks)), *stacks[0].shape[1:]),
        )

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, member: int) -> "Stack":
        n_rows = self.shape[1]
        indptr = self.indptr[member * n_rows : (member + 1) * n_rows + 1]
        span = slice(indptr[0], indptr[-1])
        shape = (1, *self.shape[1:])
        return Stack(indptr - indptr[0], self.indices[span], self.values[span], shape)

    def keep(self, mask: np.ndarray) -> "Stack":
        """Only the stored cells where the mask is true."""
        indptr = np.concatenate([[0], mask.cumsum()])[self.indptr]
        return Stack(indptr, self.indices[mask], self.values[mask], self.shape)

    def view(self, member: int = 0) -> sparse.csr_array:
        """One matrix, for reading only: it shares this stack's memory."""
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

    def nonzero_cells(self, loadings: np.ndarray, factors: np.ndarray) -> Iterator[Cells]:
        """The stored cells with their rates, in blocks of whole rows."""
        for member in range(len(self)):
            one = self[member]
            cuts = np.searchsorted(one.indptr, np.arange(0, len(one.values), BLOCK_CELLS))
            for first, last in pairwise([*cuts, self.shape[1]]):
                stop_if_abandoned()
                span = slice(one.indptr[first], one.indptr[last])
                rows = np.repeat(np.arange(first, last), np.diff(one.indptr[first : last + 1]))
                columns = one.indices[span]
                rates = rates_at(rows, columns, loadings[member], factors[member])
                yield Cells(member, rows, columns, one.values[span].astype(float), rates)

    def all_cells(self, loadings: np.ndarray, factors: np.ndarray) -> Iterator[Cells]:
        """Every cell, in dense blocks of rows; `rows` and `columns` broadcast against them."""
        n_rows, n_columns = self.shape[1:]
        height = max(1, BLOCK_CELLS // n_columns)
        for member in range(len(self)):
            one = self[member]
            for first in range(0, n_rows, height):
                stop_if_abandoned()
                last = min(first + height, n_rows)
                counts = _densify(one.indptr[first : last + 1], one.indices, one.values, n_columns)
                rates = loadings[member, first:last] @ factors[member].T
                rows, columns = np.arange(first, last)[:, None], np.arange(n_columns)
                yield Cells(member, rows, columns, counts, rates)

    def sum_by_row(
        self, blocks: Iterator[Cells], term: Callable[[Cells], np.ndarray]
    ) -> np.ndarray:
        """Add up a term of each cell by row: an array of (member, row)."""
        totals = np.zeros(self.shape[:2])
        for cells in blocks:
            terms = term(cells)
            terms = terms.sum(axis=1) if terms.ndim == 2 else terms
            np.add.at(totals[cells.member], cells.rows.ravel(), terms)
        return totals


@kernel
def rates_at(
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
