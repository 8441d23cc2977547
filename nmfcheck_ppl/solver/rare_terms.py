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
from ..kernels.cell_terms import NEGATIVE_BINOMIAL, POISSON
from ..parameters.empty_cells import EmptySums, empty_sums
from ..parameters.estimates import Estimates, Folds
from .objective import Form

_FEWEST_CELLS = 250_000  # smaller matrices are refitted several at a time, and are cheap to visit
_SPARSE_FROM = 6  # cells for each nonzero
_VISITED = 1  # cells for each nonzero that every pass may still visit
_ALMOST_LINEAR = 0.1  # dispersion x rate
_ROUNDS = 5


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
        # The weights suit the usual dispersion, so a common term with far less is visited too.
        squares = first.power_sums(1, 2, first.row_dispersions) * np.median(
            first.column_dispersions
        )
        odds = (squares / first.column_sizes)[0]  # at each term's typical rate
        most = _VISITED * len(counts.values) // counts.shape[1]
        is_visited = odds > max(_ALMOST_LINEAR, np.sort(odds)[-1 - most])
        rare, own_folds = _columns(estimates, folds, ~is_visited)
        of_docs = empty_sums(kind, 0, rare, own_folds)
        of_terms = np.zeros_like(estimates.factors)
        of_terms[:, ~is_visited] = empty_sums(kind, 1, rare, own_folds, with_loss=False).slopes
        by_doc = np.ones_like(estimates.loadings)
        # Without hidden cells or adjustments, the first round makes both sides' slopes exact.
        for _ in range(_ROUNDS):
            by_term = of_terms / (_linear_slopes(1, estimates, by_doc, folds) + 1e-30)
            by_doc = of_docs.slopes / (_linear_slopes(0, estimates, by_term, folds) + 1e-30)
        linear = np.einsum("bdk,bdk->bd", of_docs.slopes, rare.loadings, dtype=float)
        return cls(np.tile(is_visited, (len(linear), 1)), by_doc, by_term, of_docs.losses - linear)

    def sums(
        self, kind: int, axis: int, estimates: Estimates, folds: Folds, with_loss: bool
    ) -> EmptySums:
        """As `empty_sums`. The losses are those of the documents, so only for axis 0."""
        weights, columns = (self.by_doc, self.by_term), self.is_visited[0]
        slopes = weights[axis] * _linear_slopes(axis, estimates, weights[1 - axis], folds)
        losses = self.offset
        if with_loss:
            losses = losses + np.einsum("bdk,bdk->bd", slopes, estimates.loadings, dtype=float)
        if columns.any():
            visited = empty_sums(kind, axis, *_columns(estimates, folds, columns), with_loss)
            slopes[:, columns if axis else slice(None)] += visited.slopes
            losses = losses + visited.losses if with_loss else losses
        return EmptySums(slopes, losses)


def _linear_slopes(
    axis: int, estimates: Estimates, weights: np.ndarray, folds: Folds
) -> np.ndarray:
    """Poisson's, with the other side weighted."""
    other = Estimates._fields[1 - axis]
    weighted = estimates._replace(**{other: estimates[1 - axis] * weights})
    return empty_sums(POISSON, axis, weighted, folds).slopes


def _columns(estimates: Estimates, folds: Folds, kept: np.ndarray) -> tuple[Estimates, Folds]:
    return estimates.select(slice(None), kept), (folds[0], folds[1].compress(kept, 1))
