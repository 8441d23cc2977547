"""Parameter values as bare arrays, and the one place that turns them into rates."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from ..kernels.batch import CountBatch, cell_rates
from ..runtime.threads import stop_if_abandoned

BLOCK_CELLS = 1 << 16  # cells handled at a time: temporaries stay in cache, whatever the matrix

By = Literal["shared", "term", "doc"]


class Cells(NamedTuple):
    """A block of cells, as parallel arrays. `member` is the matrix's place in the batch."""

    member: int
    rows: np.ndarray
    columns: np.ndarray
    counts: np.ndarray
    rates: np.ndarray


class Estimates(NamedTuple):
    """Parameters in Poisson form, rates = loadings @ factors.T, for each member of a batch.

    A multinomial's rates add up to each row's total. A cell's dispersion is its row's times its
    column's; it is 1 in a family that has none.
    """

    loadings: np.ndarray  # (member, doc, topic), float64
    factors: np.ndarray  # (member, term, topic), float64
    row_dispersions: np.ndarray  # (member, doc)
    column_dispersions: np.ndarray  # (member, term)

    @classmethod
    def of(cls, loadings: Any, factors: Any, dispersion: Any = 1, by: By | None = None) -> Self:
        """A batch with one dispersion, or one for each term or document."""
        loadings, factors = (np.ascontiguousarray(a, float) for a in (loadings, factors))
        by_row, by_column = np.ones(loadings.shape[:2]), np.ones(factors.shape[:2])
        (by_column if by == "term" else by_row)[:] = np.ravel(dispersion)
        return cls(loadings, factors, by_row, by_column)

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*batches, strict=True)))

    def take(self, members: Any) -> "Estimates":
        """The batch of the listed members."""
        return Estimates(*(array[members] for array in self))

    def select(self, rows: np.ndarray, columns: np.ndarray) -> "Estimates":
        """Some documents and terms, by position or by mask."""
        picks = (rows, columns) * 2
        return Estimates(*(np.ascontiguousarray(a[:, i]) for a, i in zip(self, picks, strict=True)))

    def reordered(self, topics: np.ndarray) -> "Estimates":
        return Estimates(self.loadings.take(topics, 2), self.factors.take(topics, 2), *self[2:])

    def dispersion(self, by: By | None) -> np.ndarray:
        """The first member's: an array of (doc, 1), (1, term) or (1, 1)."""
        n_rows, n_columns = (None if by == side else 1 for side in ("doc", "term"))
        return np.outer(self.row_dispersions[0, :n_rows], self.column_dispersions[0, :n_columns])

    def dispersions(self, block: Cells) -> np.ndarray:
        by_row = self.row_dispersions[block.member, block.rows]
        return by_row * self.column_dispersions[block.member, block.columns]

    @property
    def mean_dispersions(self) -> np.ndarray:
        return self.row_dispersions.mean(axis=1) * self.column_dispersions.mean(axis=1)

    @property
    def sizes(self) -> np.ndarray:
        """The sum of each row's rates: (member, doc)."""
        return np.einsum("bdk,bk->bd", self.loadings, np.einsum("btk->bk", self.factors))

    @property
    def topic_sizes(self) -> np.ndarray:
        """The first member's expected count of each topic."""
        return self.loadings[0].sum(axis=0) * self.factors[0].sum(axis=0)

    def rates_at(self, rows: np.ndarray, columns: np.ndarray, member: int = 0) -> np.ndarray:
        return cell_rates(rows, columns, self.loadings[member], self.factors[member])

    def rate_blocks(self, member: int) -> Iterator[Cells]:
        """Every cell, in dense blocks of rows, with counts of 0. Rows and columns broadcast."""
        n_rows, columns = self.loadings.shape[1], np.arange(self.factors.shape[1])
        height = max(1, BLOCK_CELLS // len(columns))
        for first in range(0, n_rows, height):
            stop_if_abandoned()
            rates = self.loadings[member, first : first + height] @ self.factors[member].T
            yield Cells(member, first + np.arange(len(rates))[:, None], columns, np.zeros(1), rates)

    def all_cells(self, counts: CountBatch) -> Iterator[Cells]:
        for member in range(len(counts)):
            one = counts[member]
            for block in self.rate_blocks(member):
                yield block._replace(counts=one.dense_rows(block.rows[0, 0], block.rows[-1, 0] + 1))

    def nonzero_cells(self, counts: CountBatch) -> Iterator[Cells]:
        """The stored cells with their rates, in blocks of whole rows."""
        for member in range(len(counts)):
            one = counts[member]
            cuts = np.searchsorted(one.indptr, np.arange(0, len(one.values), BLOCK_CELLS))
            for first, last in pairwise([*cuts, counts.shape[1]]):
                stop_if_abandoned()
                span = slice(one.indptr[first], one.indptr[last])
                rows = np.repeat(np.arange(first, last), np.diff(one.indptr[first : last + 1]))
                columns, values = one.indices[span], one.values[span].astype(float)
                yield Cells(member, rows, columns, values, self.rates_at(rows, columns, member))

    def sum_by_row(self, blocks: Iterator[Cells], term: Callable[..., np.ndarray]) -> np.ndarray:
        """Add up term(counts, rates, dispersions) by row: an array of (member, row)."""
        totals = np.zeros(self.row_dispersions.shape)
        for block in blocks:
            terms = term(block.counts, block.rates, self.dispersions(block))
            terms = terms.sum(axis=1) if terms.ndim == 2 else terms
            np.add.at(totals[block.member], block.rows.ravel(), terms)
        return totals
