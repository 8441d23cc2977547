"""The loss and its slopes if every cell were empty: the zeros' part of a likelihood."""

from typing import NamedTuple

import numpy as np

from ..kernels.cell_terms import empty_cell, is_linear, visits_zeros
from ..kernels.empty_rows import linear_rows, visited_rows
from ..kernels.newton import RATE_FLOOR, Side
from ..kernels.simd import WIDTH
from ..runtime.threads import n_threads, stop_if_abandoned, thread_map
from .estimates import Estimates, Folds

WORTH_THREADS = 300_000  # cells x topics in a pass; below this, waking a thread costs more
LONGEST_CALL = 200_000_000  # cells x topics in one call of a kernel, which Ctrl-C must wait for


class EmptySums(NamedTuple):
    slopes: np.ndarray  # (member, row, topic)
    losses: np.ndarray  # (member, row)


def all_seen(estimates: Estimates) -> Folds:
    """Folds that hold out nothing."""
    rows, columns = estimates.row_dispersions.shape, estimates.column_dispersions.shape
    return np.zeros(rows, np.int8), np.ones(columns, np.int8)


def empty_sums(
    kind: int, axis: int, estimates: Estimates, folds: Folds | None = None, with_loss: bool = True
) -> EmptySums:
    """By document (axis 0) or by term, at the precision of the loadings.

    The cell terms' `shape` is in the place of the dispersions. The Gaussian's sums are left to the
    Newton step, which needs their curvature too.
    """
    folds = folds or all_seen(estimates)
    if not estimates.is_adjusted:
        return _of_one_group(kind, axis, estimates, folds, with_loss)
    own = estimates[axis]
    slopes, losses = np.zeros_like(own), np.zeros(own.shape[:2])
    for group, rows, part in estimates.by_group():
        own_folds = folds[0].take(rows, 1), folds[1]
        sums = _of_one_group(kind, axis, part, own_folds, with_loss)
        if axis:
            slopes += sums.slopes * estimates.adjustments[:, group, :, None]
            losses += sums.losses
        else:
            slopes[:, rows], losses[:, rows] = sums
    return EmptySums(slopes, losses)


def _of_one_group(
    kind: int, axis: int, estimates: Estimates, folds: Folds, with_loss: bool
) -> EmptySums:
    own, other, shapes = estimates[axis], estimates[1 - axis], estimates[2:4]
    if is_linear(kind):  # a bursty term's odds are the same for all documents
        at_rate_1 = empty_cell(kind, np.ones(shapes[1].shape), shapes[0][:, :1] * shapes[1])[0]
        shapes = np.ones(shapes[0].shape), at_rate_1
    sides = Side(shapes[axis], folds[axis]), Side(shapes[1 - axis], folds[1 - axis])
    sums = EmptySums(np.zeros_like(own), np.zeros(own.shape[:2]))
    if is_linear(kind):
        linear_rows(own, other, *sides, *sums)
    elif visits_zeros(kind):
        work, n_rows = own.size * other.shape[1], own.shape[1]
        width = n_threads() if work > 5 * WORTH_THREADS else 1
        height = WIDTH * -(-n_rows // (WIDTH * width * (1 + work // (width * LONGEST_CALL))))

        def visit(first: int) -> None:
            stop_if_abandoned()
            floor, stop = RATE_FLOOR[own.itemsize], min(first + height, n_rows)
            visited_rows(own, other, *sides, kind, floor, with_loss, *sums, first, stop)

        list((thread_map if width > 1 else map)(visit, range(0, n_rows, height)))
    return sums
