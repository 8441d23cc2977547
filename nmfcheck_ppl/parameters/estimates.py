"""Parameter values as bare arrays, and the one place that turns them into rates."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from ..kernels.batch import CountBatch, add_at, cell_rates, stored_rates
from ..runtime.checkpoint import fingerprint
from ..runtime.threads import stop_if_abandoned

BLOCK_CELLS = 1 << 16  # cells handled at a time: temporaries stay in cache, whatever the matrix

By = Literal["shared", "term", "doc"]
Folds = tuple[np.ndarray, np.ndarray]  # a cell is held out where its row's equals its column's


class Cells(NamedTuple):
    """A block of cells, as parallel arrays. `member` is the matrix's place in the batch."""

    member: int
    rows: np.ndarray
    columns: np.ndarray
    counts: np.ndarray
    rates: np.ndarray
    weights: Any = 1.0  # how many cells each stands for

    def add_to(self, totals: np.ndarray, axis: int, values: np.ndarray) -> None:
        """Add a value for each cell to its row's (axis 0) or its column's total."""
        places, own = self.columns if axis else self.rows, totals[self.member]
        if values.ndim == 2:
            own[places.ravel()] += values.sum(axis=1 - axis)
        else:
            add_at(own, places, values)


class Estimates(NamedTuple):
    """Parameters in Poisson form, for each member of a batch.

    A rate is (loadings @ factors.T)[doc, term] x adjustments[the document's group, term]. A model
    that adjusts for nothing has one group, whose adjustments are 1.
    A multinomial's rates add up to each row's total. A cell's dispersion is its row's times its
    column's; it is 1 in a family that has none.
    """

    loadings: np.ndarray  # (member, doc, topic), float64
    factors: np.ndarray  # (member, term, topic), float64
    row_dispersions: np.ndarray  # (member, doc)
    column_dispersions: np.ndarray  # (member, term)
    adjustments: np.ndarray  # (member, group, term)
    groups: np.ndarray  # (member, doc), the same for every member

    @classmethod
    def of(cls, loadings: Any, factors: Any, dispersion: Any = 1, by: By | None = None) -> Self:
        """A batch with one dispersion, or one for each term or document."""
        loadings, factors = (np.ascontiguousarray(a, float) for a in (loadings, factors))
        by_row, by_column = np.ones(loadings.shape[:2]), np.ones(factors.shape[:2])
        (by_column if by == "term" else by_row)[:] = np.ravel(dispersion)
        return cls(loadings, factors, by_row, by_column, *_one_group(loadings, factors))

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*batches, strict=True)))

    def take(self, members: Any) -> Estimates:
        """The batch of the listed members."""
        return Estimates(*(array[members] for array in self))

    def select(self, rows: Any, columns: Any) -> Estimates:
        """Some documents and terms, by position or by mask."""
        picks = [np.s_[:, rows], np.s_[:, columns]] * 2 + [np.s_[:, :, columns], np.s_[:, rows]]
        return Estimates(*(np.ascontiguousarray(a[i]) for a, i in zip(self, picks, strict=True)))

    def adjusted(self, adjustments: Any, groups: Any) -> Estimates:
        """With these adjustments and groups for every member."""
        n = len(self.loadings)
        return self._replace(
            adjustments=np.tile(np.asarray(adjustments, float), (n, 1, 1)),
            groups=np.tile(np.asarray(groups, np.intp), (n, 1)),
        )

    def with_dispersion(self, dispersion: Any = 1, by: By | None = None) -> Estimates:
        """The same rates under other noise."""
        return Estimates(*Estimates.of(*self[:2], dispersion, by)[:4], *self[4:])

    @property
    def fingerprint(self) -> str:
        return fingerprint(*(self if self.is_adjusted else self[:4]))

    @property
    def is_adjusted(self) -> bool:
        return self.adjustments.shape[1] > 1

    def by_group(self) -> Iterator[tuple[int, Any, Estimates]]:
        """Each group that has documents, its rows, and their rates with nothing left to adjust."""
        if not self.is_adjusted:
            yield 0, slice(None), self
            return
        order = np.argsort(self.groups[0], kind="stable")
        for group, rows in enumerate(np.split(order, np.bincount(self.groups[0]).cumsum()[:-1])):
            if len(rows):
                loadings, by_row = self.loadings.take(rows, 1), self.row_dispersions.take(rows, 1)
                multipliers = self.adjustments[:, group, :, None].astype(loadings.dtype)
                sides = loadings, self.factors * multipliers
                dispersions = by_row, self.column_dispersions
                yield group, rows, Estimates(*sides, *dispersions, *_one_group(*sides))

    def reordered(self, topics: np.ndarray) -> Estimates:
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
        masses = self.adjustments @ self.factors
        return np.einsum("bdk,bdk->bd", self.loadings, masses[:, self.groups[0]])

    @property
    def column_sizes(self) -> np.ndarray:
        """The sum of each column's rates: (member, term)."""
        return self.power_sums(1, 1, np.ones(self.groups.shape))

    def power_sums(self, axis: int, power: int, weights: np.ndarray) -> np.ndarray:
        """Each row's (axis 0) or column's sum of weight x rate^power, for a power of 1 or 2.

        The weights belong to the other side. Sums of squares come from k x k matrices.
        """
        sums = np.zeros(self[axis].shape[:2])
        for _, rows, part in self.by_group():
            own, other = part[axis], part[1 - axis]
            weighted = other * (weights[:, rows] if axis else weights)[:, :, None]
            if power == 1:
                terms = np.einsum("bik,bk->bi", own, np.einsum("bjk->bk", weighted))
            else:
                terms = np.einsum("bik,bik->bi", own @ (weighted.mT @ other), own)
            sums[:, slice(None) if axis else rows] += terms
        return sums

    @property
    def topic_sizes(self) -> np.ndarray:
        """The first member's expected count of each topic."""
        return self.loadings[0].sum(axis=0) * self.factors[0].sum(axis=0)

    def rates_at(self, rows: np.ndarray, columns: np.ndarray, member: int = 0) -> np.ndarray:
        rates = cell_rates(rows, columns, self.loadings[member], self.factors[member])
        if self.is_adjusted:
            rates *= self.adjustments[member, self.groups[member, rows], columns]
        return rates

    def stored_rates(self, counts: CountBatch) -> np.ndarray:
        """The rate of each of the counts' values."""
        return stored_rates(counts.indptr, counts.indices, *self[:2], *self[4:])

    def rate_blocks(self, member: int) -> Iterator[Cells]:
        """Every cell, in dense blocks of rows, with counts of 0. Rows and columns broadcast."""
        n_rows, columns = self.loadings.shape[1], np.arange(self.factors.shape[1])
        height = max(1, BLOCK_CELLS // len(columns))
        for first in range(0, n_rows, height):
            stop_if_abandoned()
            rates = self.loadings[member, first : first + height] @ self.factors[member].T
            if self.is_adjusted:
                rates *= self.adjustments[member, self.groups[member, first : first + height]]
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

    def sum_by_row(
        self, blocks: Iterator[Cells], term: Callable[..., np.ndarray], axis: int = 0
    ) -> np.ndarray:
        """Add up term(counts, rates, dispersions) by row, or by column: (member, row)."""
        totals = np.zeros(self[axis].shape[:2])
        for block in blocks:
            block.add_to(totals, axis, term(block.counts, block.rates, self.dispersions(block)))
        return totals


def _one_group(loadings: np.ndarray, factors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.ones((len(factors), 1, factors.shape[1])), np.zeros(loadings.shape[:2], np.intp)
