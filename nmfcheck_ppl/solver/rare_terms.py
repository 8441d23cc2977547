"""A cheap stand-in for the zeros of most terms, for a loss that must otherwise visit them.

Where dispersion x rate is small, an empty cell's loss is almost linear in its rate. So for those
terms it is replaced by a weight for each loading times a weight for each factor, which needs no
visit. The weights make the loss and every slope exact at the point where they are set. A fit sets
them again until it no longer moves, so it ends at the exact optimum.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from ..kernels.batch import CountBatch
from ..kernels.cell_terms import NEGATIVE_BINOMIAL
from ..parameters.empty_cells import EmptySums, empty_sums
from ..parameters.estimates import Estimates, Folds
from .objective import Form

_FEWEST_CELLS = 250_000  # smaller matrices are refitted several at a time, and are cheap to visit
_SPARSE_FROM = 6  # cells for each nonzero
_VISITED = 1  # cells for each nonzero that every pass may still visit
_ALMOST_LINEAR = 0.1  # dispersion x rate


def has_rare_terms(form: Form, counts: CountBatch, k: int) -> bool:
    is_worthwhile = math.prod(counts.shape) > max(_FEWEST_CELLS, _SPARSE_FROM * len(counts.values))
    return (
        form.kind == NEGATIVE_BINOMIAL and len(counts) == 1 and form.n_fixed < k and is_worthwhile
    )


class RareTerms(NamedTuple):
    """The first axis is the run."""

    is_visited: np.ndarray  # (run, term), the same for every run
    by_doc: np.ndarray  # (run, doc, topic)
    by_term: np.ndarray  # (run, term, topic); 0 for a term that is visited
    offset: np.ndarray  # (run, doc)

    @classmethod
    def at(cls, kind: int, counts: CountBatch, estimates: Estimates, folds: Folds) -> Self:
        first = estimates.take([0])
        squares = first.power_sums(1, 2, first.row_dispersions) * first.column_dispersions
        odds = (squares / first.column_sizes)[0]  # at each term's typical rate
        most = _VISITED * len(counts.values) // counts.shape[1]
        is_visited = odds > max(_ALMOST_LINEAR, np.sort(odds)[-1 - most])
        rare, own_folds = _columns(estimates, folds, ~is_visited)
        by_doc, losses = empty_sums(kind, 0, rare, own_folds)
        parts = by_doc * rare.loadings.astype(float)
        by_term = np.zeros_like(estimates.factors)
        by_term[:, ~is_visited] = empty_sums(kind, 1, rare, own_folds, with_loss=False).slopes
        by_term /= parts.sum(axis=1, keepdims=True) + 1e-30
        is_visited = np.tile(is_visited, (len(losses), 1))
        return cls(is_visited, by_doc, by_term, losses - parts.sum(axis=2))

    def sums(
        self, kind: int, axis: int, estimates: Estimates, folds: Folds, with_loss: bool
    ) -> EmptySums:
        """As `empty_sums`. The losses are those of the documents, so only for axis 0."""
        weights, columns = (self.by_doc, self.by_term), self.is_visited[0]
        totals = np.einsum("bjk,bjk->bk", weights[1 - axis], estimates[1 - axis], dtype=float)
        slopes = weights[axis] * totals[:, None].astype(self.by_doc.dtype)
        losses = self.offset
        if with_loss:
            losses = losses + np.einsum("bdk,bdk,bk->bd", self.by_doc, estimates.loadings, totals)
        if columns.any():
            visited = empty_sums(kind, axis, *_columns(estimates, folds, columns), with_loss)
            slopes[:, columns if axis else slice(None)] += visited.slopes
            losses = losses + visited.losses if with_loss else losses
        return EmptySums(slopes, losses)


def _columns(estimates: Estimates, folds: Folds, kept: np.ndarray) -> tuple[Estimates, Folds]:
    return estimates.select(slice(None), kept), (folds[0], folds[1].compress(kept, 1))
