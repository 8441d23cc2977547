"""The Numba pass: one Newton step for every row of sparse counts, a band of rows at a time.

For a band of rows it forms each row's gradient and full k x k Hessian (derivatives.py), and solves
the non-negative quadratic (steps.py). Scratch arrays are flat, with the lane as their last index.
"""

from typing import Any, NamedTuple

import numpy as np

from .cell_terms import GAUSSIAN, is_linear
from .compile import inner_kernel, kernel
from .derivatives import CHUNK, triangle_row, triangle_size, visit_stored
from .packing import Bands
from .simd import PART, aligned_zeros, clear, take_number
from .simd import WIDTH as W
from .steps import em_step, newton_step

FLOOR = {4: 1e-12, 8: 1e-40}  # the smallest entry, by bytes of precision: products stay normal
RATE_FLOOR = {4: 1e-14, 8: 1e-60}
_ROOT_ENTRIES = 24_000  # in a lane: a larger root would not stay in the cache


class Side(NamedTuple):
    """What the loss needs to know of each row, or of each column."""

    shapes: np.ndarray  # (member, row): a cell's `shape` is its row's times its column's
    folds: np.ndarray  # (member, row): a cell is held out where its row's equals its column's


class Multipliers(NamedTuple):
    """A cell's rate is multiplied by the value at its row's offset plus its column's, if any."""

    values: np.ndarray  # (member, group x term)
    own_offsets: np.ndarray
    other_offsets: np.ndarray


class Pull(NamedTuple):
    """The prior's part of the objective: the sum of rate x entry - pseudo_count x log(entry)."""

    row_rates: Any  # (member, row); an entry's rate is its row's plus its topic's
    topic_rates: Any  # (member, topic)
    pseudo_counts: Any  # (member, row)


class Kept(NamedTuple):
    """Room for the Hessians of the first bands, from one iteration to the next."""

    triangles: np.ndarray  # (place, band, entry)
    places: np.ndarray  # (member,)
    shortest: int  # of the bands that use it
    are_reused: bool  # or else formed anew


@kernel
def update_rows(
    bands: Bands,
    members: np.ndarray,
    own: np.ndarray,
    other: np.ndarray,
    own_side: Side,
    other_side: Side,
    multipliers: Multipliers,
    empty_slopes: np.ndarray,
    pull: Pull,
    kept: Kept,
    kind: int,
    step_sizes: np.ndarray,
    em: bool,
    with_loss: bool,
    first_free: int,
    floors: tuple[float, float],
    updated: np.ndarray,
    losses: np.ndarray,
    part: int,
    taken: np.ndarray,
) -> None:
    """Write the next `own` to `updated`, and each band's loss at the present one to `losses`.

    The empty cells' part comes from `empty_slopes`, and is not in the loss. A Gaussian's is formed
    here, and so is Poisson's if there are no `empty_slopes`.
    `own[i]` belongs to matrix `members[i]`. Topics before `first_free` are held fixed.
    The bands are dealt into parts. Threads share a part by counting off its bands in `taken`
    (part, member), so a slow core does not hold up a quick one.
    """
    k, dtype = own.shape[2], own.dtype
    padded, longest_root = -(-k // PART) * PART, 0 if em else _longest_root(k)
    n_folds = max(own_side.folds.max(), other_side.folds.max()) + 1
    table = aligned_zeros(padded * (other.shape[1] + 1), dtype).reshape(-1, padded)
    moments, sums = np.zeros((n_folds * (kind == GAUSSIAN), k, k)), np.zeros((n_folds, k))
    by_topic = aligned_zeros(5 * padded * W, dtype).reshape(5, -1)
    hessian = aligned_zeros(max(padded, longest_root + 1) * padded * W, dtype)
    work = aligned_zeros((7 * padded + longest_root + 1) * W, dtype)
    scratch = aligned_zeros(CHUNK * (padded + 3) * W, dtype)
    scratch[:] = 1
    by_lane = np.ones(W, dtype), np.zeros(W, dtype), np.zeros(W, np.int64)
    room = by_topic, hessian, work, scratch, by_lane
    for i in range(len(members)):
        tabulate(other[i], table)
        if kind == GAUSSIAN:
            _second_moments(other[i], other_side.folds[i], moments)
        if not empty_slopes.size:
            sums_outside(other[i], other_side.folds[i], other_side.shapes[i, :0], sums)
        _update_bands(
            bands, members[i], i, own[i], table, own_side, other_side.shapes[i], multipliers,
            (empty_slopes, sums, moments), pull, kept, kind, step_sizes[i], em, with_loss,
            first_free, floors, room, updated[i], losses[i], part, taken,
        )  # fmt: skip


@inner_kernel
def _update_bands(
    bands: Bands, member: int, i: int, own: np.ndarray, table: np.ndarray, own_side: Side,
    other_shapes: np.ndarray, multipliers: Multipliers, empty: tuple, pull: Pull, kept: Kept,
    kind: int, step_size: float, em: bool, with_loss: bool, first_free: int,
    floors: tuple[float, float], room: tuple, updated: np.ndarray, losses: np.ndarray, part: int,
    taken: np.ndarray,
) -> None:  # fmt: skip
    """Those of run i."""
    by_topic, spare, work, scratch, (shapes, pseudo, offsets) = room
    current, gradient, linear = by_topic[0], by_topic[1], by_topic[2]
    diagonals, trial = by_topic[3], by_topic[4]
    (n_rows, k), padded, (empty_slopes, sums, moments) = own.shape, table.shape[1], empty
    n_bands, longest_root = bands.rows.shape[1] // W, 0 if em else _longest_root(k)
    lookup = multipliers.values[i], offsets, multipliers.other_offsets
    for _ in range(n_bands):
        band = part + len(taken) * take_number(taken[part], i)
        if band >= n_bands:
            break
        rows = bands.rows[member, band * W : (band + 1) * W]
        span = bands.starts[member * n_bands + band], bands.starts[member * n_bands + band + 1]
        length = (span[1] - span[0]) // W
        is_kept = band < kept.triangles.shape[1] and length >= kept.shortest and not em
        is_reused = is_kept and kept.are_reused and step_size == 1  # not after a failed step
        root_length = length + length % 2 if length <= longest_root and not is_kept else 0
        hessian = kept.triangles[kept.places[i], band] if is_kept else spare
        formed = diagonals if is_reused else hessian
        clear(gradient, padded)
        clear(formed, 0 if em or root_length else padded if is_reused else triangle_size(k) // W)
        loss = 0.0
        for lane in range(W):
            row = np.uintp(min(rows[lane], n_rows - 1))
            fold = np.uintp(own_side.folds[i, row])
            shapes[lane], offsets[lane] = own_side.shapes[i, row], multipliers.own_offsets[row]
            pseudo[lane] = pull.pseudo_counts[i, row]
            row_rate, closed_form = pull.row_rates[i, row], 0.0
            for a in range(k):
                value, slope, at = own[row, a], sums[fold, a], np.uintp(a * W + lane)
                closed_form += slope * value
                slope += empty_slopes[i, row, a] if empty_slopes.size else 0
                if kind == GAUSSIAN:
                    for b in range(a + 1):
                        hessian[np.uintp(triangle_row(a) + b * W + lane)] = moments[fold, a, b]
                    for b in range(k):
                        slope += moments[fold, a, b] * own[row, b]
                    closed_form += slope * value / 2
                current[at], linear[at] = value, slope + row_rate + pull.topic_rates[i, a]
            if rows[lane] < n_rows:
                loss += closed_form
        losses[band] = loss + visit_stored(
            bands, span, table, other_shapes, shapes, lookup, current, k, kind, em, with_loss,
            floors[1], scratch, gradient, formed, root_length, is_reused,
        )  # fmt: skip
        if em:
            em_step(current, gradient, linear, pseudo, k, first_free, floors[0], trial)
        else:
            newton_step(
                current, gradient, linear, hessian, root_length, diagonals[: k * W * is_reused],
                pseudo, k, first_free, floors[0], step_size, is_linear(kind), work, trial,
            )  # fmt: skip
        for lane in range(W):
            if rows[lane] < n_rows:
                for a in range(k):
                    updated[np.uint32(rows[lane]), a] = trial[np.uintp(a * W + lane)]


@kernel
def _longest_root(k: int) -> int:
    """Rows of up to this many counts are solved through the Hessian's root, and never form it.

    The root costs about 24 k a count. The Hessian costs k^2 a count, and 16 k^2 for its sweeps.
    """
    return min(16 * k // max(24 - k, 1) if k < 24 else _ROOT_ENTRIES, _ROOT_ENTRIES // k)


@kernel
def tabulate(other: np.ndarray, table: np.ndarray) -> None:
    """Copy `other` to a table that is padded with zeros, for gathering."""
    for row in range(len(other)):
        for a in range(other.shape[1]):
            table[row, a] = other[row, a]


@kernel
def sums_outside(
    other: np.ndarray, folds: np.ndarray, weights: np.ndarray, sums: np.ndarray
) -> None:
    """For each fold, the sum of the rows outside it, each times its weight if there are any."""
    sums[:] = 0
    for row in range(len(other)):
        fold, weight = np.uintp(folds[row]), weights[row] if len(weights) else 1.0
        for a in range(other.shape[1]):
            sums[fold, a] += weight * other[row, a]
    _leave_each_out(sums)


@kernel
def _leave_each_out(sums: np.ndarray) -> None:
    for a in range(sums.shape[1]):
        total = 0.0
        for fold in range(len(sums)):
            total += sums[fold, a]
        for fold in range(len(sums)):
            sums[fold, a] = total - sums[fold, a]


@kernel
def _second_moments(other: np.ndarray, folds: np.ndarray, moments: np.ndarray) -> None:
    """For each fold, the sum of the outer squares of the rows outside it."""
    k = other.shape[1]
    moments[:] = 0
    for row in range(len(other)):
        fold: Any = np.uintp(folds[row])
        for a in range(k):
            for b in range(k):
                moments[fold, a, b] += other[row, a] * other[row, b]
    _leave_each_out(moments.reshape(-1, k * k))
