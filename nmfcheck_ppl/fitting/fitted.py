"""Counts beside the parameters fitted to them: what a statistic is computed from."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import special

from ..kernels import cells
from ..kernels.residuals import log_ratio_sums
from ..kernels.stack import Cells, Stack
from ..models.estimates import Estimates
from ..models.families import Family, Tweedie


class Evidence(Protocol):
    """What the statistics need of any model: ours, or a user's own."""

    @property
    def counts(self) -> Stack: ...

    @property
    def deviances(self) -> np.ndarray: ...

    def all_cells(self) -> Iterator[Cells]: ...

    def variances(self, block: Cells) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Fitted:
    """A batch: member i of `counts` goes with member i of `estimates`."""

    counts: Stack
    estimates: Estimates
    family: Family

    def nonzero_cells(self) -> Iterator[Cells]:
        return self.counts.nonzero_cells(self.estimates.loadings, self.estimates.factors)

    def all_cells(self) -> Iterator[Cells]:
        return self.counts.all_cells(self.estimates.loadings, self.estimates.factors)

    def dispersions(self, block: Cells) -> np.ndarray:
        by_row = self.estimates.row_dispersions[block.member, block.rows]
        return by_row * self.estimates.column_dispersions[block.member, block.columns]

    def variances(self, block: Cells) -> np.ndarray:
        return self.family.variance(block.rates, self.dispersions(block))

    @cached_property
    def deviances(self) -> np.ndarray:
        """Each row's deviance: (member, doc). A multinomial's is that of its Poisson form."""
        counts, kind = self.counts, self.family.kind
        if kind == cells.POISSON:
            logs = log_ratio_sums(counts.indptr, counts.indices, counts.values, *self.estimates[:2])
            return 2 * (logs - counts.row_totals + self.estimates.sizes)
        if kind == cells.GAUSSIAN:  # residuals keep the digits that the two parts would cancel
            return counts.sum_by_row(self.all_cells(), lambda b: (b.counts - b.rates) ** 2)

        def rates_and_shapes(block: Cells) -> tuple[np.ndarray, np.ndarray | float]:
            family = self.family
            shapes = family.power if isinstance(family, Tweedie) else self.dispersions(block)
            return np.maximum(block.rates, 1e-100), shapes

        empty = counts.sum_by_row(
            self.all_cells(), lambda b: cells.empty_cell(kind, *rates_and_shapes(b))[0]
        )
        added = counts.sum_by_row(
            self.nonzero_cells(), lambda b: cells.cell(kind, b.counts, *rates_and_shapes(b))[0]
        )
        return 2 * (empty + added)

    def log_likelihoods(self) -> np.ndarray:
        """Each row's log-likelihood, with all its constants: (member, doc)."""
        if self.family.kind != cells.POISSON:
            return self.counts.sum_by_row(
                self.all_cells(),
                lambda block: self.family.log_prob(
                    block.counts, block.rates, self.dispersions(block)
                ),
            )
        nonzero_part = self.counts.sum_by_row(
            self.nonzero_cells(),
            lambda block: (
                special.xlogy(block.counts, block.rates) - special.gammaln(block.counts + 1)
            ),
        )
        sizes, totals = self.estimates.sizes, self.counts.row_totals
        if not self.family.fixes_totals:
            return nonzero_part - sizes
        scale = special.xlogy(totals, np.where(sizes > 0, sizes, 1))
        return nonzero_part + special.gammaln(totals + 1) - scale
