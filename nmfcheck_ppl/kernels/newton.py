"""The Numba pass: one Newton step for every row of sparse counts, eight rows at a time.

For a band of rows it gathers the other side's entries into a small panel, forms each row's
gradient and full k x k Hessian in that one visit, and solves the non-negative quadratic by
coordinate sweeps. Scratch arrays are flat, with the lane as their last index.
"""

from typing import Any, NamedTuple

import numpy as np

from .cells import GAMMA, GAUSSIAN, POISSON, cell, empty_cell, visits_zeros
from .compile import kernel
from .lanes import WIDTH as W
from .lanes import differs, fill, gather, load, maximum, sqrt, store
from .packing import Bands

CHUNK = 32  # entries of each row in the panel, which should fit the first-level cache
SWEEPS = 5
LOWEST_SHARE = 0.2  # the quadratic is trusted only until an entry falls to this share of itself
MAX_STRETCH = 100
FLOOR = {4: 1e-12, 8: 1e-40}  # the smallest entry, by bytes of precision: products stay normal
RATE_FLOOR = {4: 1e-14, 8: 1e-60}


class Side(NamedTuple):
    """What the loss needs to know of each row, or of each column."""

    shapes: np.ndarray  # (member, row): a cell's `shape` is its row's times its column's
    folds: (
        np.ndarray
    )  # (member, row): a cell is held out where its row's and its column's are equal


class Pull(NamedTuple):
    """The prior's part of the objective: the sum of rate x entry - pseudo_count x log(entry)."""

    row_rates: Any  # (member, row); an entry's rate is its row's plus its topic's
    topic_rates: Any  # (member, topic)
    pseudo_counts: Any  # (member, row)


@kernel
def update_rows(
    bands: Bands,
    members: np.ndarray,
    own: np.ndarray,
    other: np.ndarray,
    own_side: Side,
    other_side: Side,
    pull: Pull,
    kind: int,
    step_sizes: np.ndarray,
    em: bool,
    first_free: int,
    floors: tuple[float, float],
    updated: np.ndarray,
    losses: np.ndarray,
    part: int,
    n_parts: int,
) -> None:
    """Write the next `own` to `updated`, and each band's loss at the present one to `losses`.

    `own[i]` belongs to matrix `members[i]`. Topics before `first_free` are held fixed. Threads
    share the work by taking every `n_parts`-th band.
    """
    n_rows, k = own.shape[1:]
    n_other, n_bands, dtype = other.shape[1], bands.rows.shape[1] // W, own.dtype
    padded = -(-k // W) * W
    n_folds = max(own_side.folds.max(), other_side.folds.max()) + 1
    table = np.zeros((padded // W, n_other + 1, W), dtype)
    moments = np.zeros((n_folds, k, k if kind == GAUSSIAN else 1))
    current, gradient = np.zeros(padded * W, dtype), np.zeros(padded * W, dtype)
    linear, trial = np.zeros(padded * W, dtype), np.zeros(2 * padded * W, dtype)
    hessian = np.zeros(padded * padded * W, dtype)
    scratch = np.zeros(CHUNK * (padded + 2) * W, dtype)
    shapes, folds, pseudo = np.ones(W, dtype), np.zeros(W, dtype), np.zeros(W, dtype)
    for i in range(len(members)):
        _tabulate(other[i], other_side.folds[i], kind, table, moments)
        member = members[i]
        for band in range(part, n_bands, n_parts):
            rows = bands.rows[member, band * W : (band + 1) * W]
            gradient[:] = 0
            hessian[: k * padded * W] = 0
            loss = 0.0
            for lane in range(W):
                row = min(rows[lane], n_rows - 1)
                fold = own_side.folds[i, row]
                shapes[lane] = own_side.shapes[i, row]
                folds[lane] = fold if rows[lane] < n_rows else np.nan  # a spare lane sees no cell
                pseudo[lane] = pull.pseudo_counts[i, row]
                row_rate, closed_form = pull.row_rates[i, row], 0.0
                for a in range(k):
                    slope = moments[fold, a, 0] if kind == POISSON else 0.0
                    if kind == GAUSSIAN:
                        for b in range(k):
                            hessian[(a * padded + b) * W + lane] = moments[fold, a, b]
                            slope += moments[fold, a, b] * own[i, row, b]
                    closed_form += slope * own[i, row, a]
                    current[a * W + lane] = own[i, row, a]
                    linear[a * W + lane] = slope + row_rate + pull.topic_rates[i, a]
                if rows[lane] < n_rows:
                    loss += closed_form / 2 if kind == GAUSSIAN else closed_form
            span = bands.starts[member * n_bands + band], bands.starts[member * n_bands + band + 1]
            if visits_zeros(kind):
                loss += _visit_all(
                    table, other_side, i, shapes, folds, current, k, kind, floors[1], scratch,
                    linear,
                )  # fmt: skip
            losses[i, band] = loss + _visit_stored(
                bands, span, table, other_side.shapes[i], shapes, current, k, kind, em, floors[1],
                scratch, gradient, hessian,
            )  # fmt: skip
            if em:
                _em_step(current, gradient, linear, pseudo, k, first_free, floors[0], trial)
            else:
                _newton_step(
                    current, gradient, linear, hessian, pseudo, k, first_free, floors[0],
                    step_sizes[i], kind == POISSON, trial,
                )  # fmt: skip
            for lane in range(W):
                if rows[lane] < n_rows:
                    for a in range(k):
                        updated[i, np.uint32(rows[lane]), a] = trial[a * W + lane]


@kernel
def _tabulate(
    other: np.ndarray, folds: np.ndarray, kind: int, table: np.ndarray, moments: np.ndarray
) -> None:
    """Copy `other` for gathering; for each fold, sum its rows (or their squares) outside it."""
    k = other.shape[1]
    moments[:] = 0
    for row in range(len(other)):
        fold: Any = np.uintp(folds[row])
        for a in range(k):
            table[a // W, row, a % W] = other[row, a]
            if kind == GAUSSIAN:
                for b in range(k):
                    moments[fold, a, b] += other[row, a] * other[row, b]
            else:
                moments[fold, a, 0] += other[row, a]
    for a in range(k):
        for b in range(moments.shape[2]):
            total = 0.0
            for fold in range(len(moments)):
                total += moments[fold, a, b]
            for fold in range(len(moments)):
                moments[fold, a, b] = total - moments[fold, a, b]


@kernel
def _visit_all(
    table: np.ndarray,
    other_side: Side,
    i: int,
    shapes: np.ndarray,
    folds: np.ndarray,
    current: np.ndarray,
    k: int,
    kind: int,
    rate_floor: float,
    scratch: np.ndarray,
    linear: np.ndarray,
) -> float:
    """Add every cell of a band, as if it were empty, to the linear term; return their loss."""
    n_other, loss = table.shape[1] - 1, 0.0
    for first in range(0, n_other, CHUNK):
        size = min(CHUNK, n_other - first)
        scratch[: size * W] = 0
        for a in range(0, k, 4):
            topics = table[a // W].reshape(-1)[first * W + a % W :]
            c0, c1 = load(current, a * W), load(current, (a + 1) * W)
            c2, c3 = load(current, (a + 2) * W), load(current, (a + 3) * W)
            for at in range(0, size * W, W):
                f0, f1, f2, f3 = _four_at(topics, at)
                store(scratch, at, load(scratch, at) + c0 * f0 + c1 * f1 + c2 * f2 + c3 * f3)
        chunk_loss = fill(scratch, 0)
        for j in range(size):
            column = np.uintp(first + j)
            shape = load(shapes, 0) * other_side.shapes[i, column]
            seen = differs(load(folds, 0), other_side.folds[i, column])
            term, slope = empty_cell(kind, maximum(load(scratch, j * W), rate_floor), shape)
            chunk_loss += term * seen
            store(scratch, j * W, slope * seen)
        for a in range(0, k, 4):
            topics = table[a // W].reshape(-1)[first * W + a % W :]
            s0, s1, s2, s3 = _zero_four(scratch)
            for at in range(0, size * W, W):
                slope, (f0, f1, f2, f3) = load(scratch, at), _four_at(topics, at)
                s0, s1, s2, s3 = s0 + slope * f0, s1 + slope * f1, s2 + slope * f2, s3 + slope * f3
            _store_four((s0, s1, s2, s3), linear, a * W)
        loss += _sum_of_lanes(chunk_loss, scratch)
    return loss


@kernel
def _visit_stored(
    bands: Bands,
    span: tuple[int, int],
    table: np.ndarray,
    other_shapes: np.ndarray,
    shapes: np.ndarray,
    current: np.ndarray,
    k: int,
    kind: int,
    em: bool,
    rate_floor: float,
    scratch: np.ndarray,
    gradient: np.ndarray,
    hessian: np.ndarray,
) -> float:
    """Add what a band's counts give to its gradient and Hessian, and return their loss.

    Each entry of the panel holds the other side's topics, then the cell's slope and its weight.
    """
    padded = len(table) * W
    stride = (padded + 2) * W
    length = (span[1] - span[0]) // W
    loss = 0.0
    for first in range(0, length, CHUNK):
        size, start = min(CHUNK, length - first), span[0] + first * W
        for block in range(len(table)):
            topics = table[block]
            for j in range(size):
                gather(topics, bands.indices, start + j * W, scratch, j * stride + block * W * W)
        for j in range(size * visits_zeros(kind)):  # shapes wait where the weights will go
            for lane in range(W):
                column = min(bands.indices[np.uintp(start + j * W + lane)], len(other_shapes) - 1)
                scratch[np.uintp((j + 1) * stride - W + lane)] = other_shapes[np.uintp(column)]
        _add_rates(scratch, size * stride, stride, current, k)
        chunk_loss = fill(scratch, 0)
        for j in range(size):
            position = j * stride + padded * W
            x, rate = (
                load(bands.values, start + j * W),
                maximum(load(scratch, position), rate_floor),
            )
            term, slope, weight = cell(kind, x, rate, load(shapes, 0) * load(scratch, position + W))
            chunk_loss += term * differs(x, 0) if kind == GAMMA else term  # padding is no cell
            store(scratch, position, slope)
            store(scratch, position + W, weight)
        _add_gradient(scratch, size * stride, stride, k, gradient)
        if not em and kind != GAUSSIAN:
            _add_hessian(scratch, size * stride, stride, k, hessian)
        loss += _sum_of_lanes(chunk_loss, scratch)
    return loss


@kernel
def _sum_of_lanes(lanes: Any, scratch: np.ndarray) -> float:
    store(scratch, 0, lanes)
    total = 0.0
    for lane in range(W):
        total += scratch[lane]
    return total


@kernel
def _four_at(array: np.ndarray, at: int) -> Any:
    return (
        array[np.uintp(at)],
        array[np.uintp(at + 1)],
        array[np.uintp(at + 2)],
        array[np.uintp(at + 3)],
    )


@kernel
def _add_rates(panel: np.ndarray, end: int, stride: int, current: np.ndarray, k: int) -> None:
    """Put each entry's rate where its slope will go. Padding is zero, so topics go in fours."""
    for a in range(0, k * W, 4 * W):
        c0, c1 = load(current, a), load(current, a + W)
        c2, c3 = load(current, a + 2 * W), load(current, a + 3 * W)
        for at in range(0, end, stride):
            rate = c0 * load(panel, at + a) + c1 * load(panel, at + a + W)
            rate += c2 * load(panel, at + a + 2 * W) + c3 * load(panel, at + a + 3 * W)
            if a:
                rate += load(panel, at + stride - 2 * W)
            store(panel, at + stride - 2 * W, rate)


@kernel
def _add_gradient(panel: np.ndarray, end: int, stride: int, k: int, gradient: np.ndarray) -> None:
    for a in range(0, k * W, 4 * W):
        sums = _zero_four(panel)
        for at in range(0, end, stride):
            sums = _add_four(sums, load(panel, at + stride - 2 * W), panel, at + a)
        _store_four(sums, gradient, a)


@kernel
def _add_hessian(panel: np.ndarray, end: int, stride: int, k: int, hessian: np.ndarray) -> None:
    """The lower triangle, in tiles of 2 x 4 that stay in registers."""
    padded = stride // W - 2
    for a in range(0, k * W, 2 * W):
        for b in range(0, a + W, 4 * W):
            upper = lower = _zero_four(panel)
            for at in range(0, end, stride):
                weight = load(panel, at + stride - W)
                upper = _add_four(upper, weight * load(panel, at + a), panel, at + b)
                lower = _add_four(lower, weight * load(panel, at + a + W), panel, at + b)
            _store_four(upper, hessian, a * padded + b)
            _store_four(lower, hessian, (a + W) * padded + b)


@kernel
def _zero_four(like: np.ndarray) -> Any:
    zero = fill(like, 0)
    return zero, zero, zero, zero


@kernel
def _add_four(sums: Any, scale: Any, array: np.ndarray, at: int) -> Any:
    return (
        sums[0] + scale * load(array, at),
        sums[1] + scale * load(array, at + W),
        sums[2] + scale * load(array, at + 2 * W),
        sums[3] + scale * load(array, at + 3 * W),
    )


@kernel
def _store_four(sums: Any, totals: np.ndarray, at: int) -> None:
    for j in range(4):
        store(totals, at + j * W, load(totals, at + j * W) + sums[j])


@kernel
def _em_step(
    current: np.ndarray,
    gradient: np.ndarray,
    linear: np.ndarray,
    pseudo: np.ndarray,
    k: int,
    first_free: int,
    floor: float,
    trial: np.ndarray,
) -> None:
    for a in range(k):
        value = load(current, a * W)
        if a >= first_free:
            tokens = load(pseudo, 0) - value * load(gradient, a * W)
            value = maximum(tokens / maximum(load(linear, a * W), floor), floor)
        store(trial, a * W, value)


@kernel
def _newton_step(
    current: np.ndarray,
    gradient: np.ndarray,
    linear: np.ndarray,
    hessian: np.ndarray,
    pseudo: np.ndarray,
    k: int,
    first_free: int,
    floor: float,
    step_size: float,
    stretched: bool,
    trial: np.ndarray,
) -> None:
    """Minimise the quadratic over the entries that are free.

    Plain Newton overshoots a logarithm on the way down and only doubles on the way up. Each
    entry's curvature is therefore stretched by the ratio of the gradient's two opposing parts,
    which makes a lone entry's step exact, and is 1 at the optimum.
    """
    padded = len(current) // W
    for a in range(k):
        value = load(current, a * W)
        store(trial, a * W, value)
        inverse = 1 / maximum(value, floor)
        barrier = load(pseudo, 0) * inverse
        up = barrier - load(gradient, a * W)
        down = load(linear, a * W)
        store(gradient, a * W, down - up)
        stretch = sqrt((down + floor) / maximum(up, down / MAX_STRETCH + floor))
        stretch = stretch if stretched else fill(stretch, 1)
        store(linear, a * W, stretch)  # from here on `linear` holds the stretches
        diagonal = (load(hessian, (a * padded + a) * W) + barrier * inverse) * stretch * stretch
        store(hessian, (a * padded + a) * W, diagonal)
        store(trial, (padded + a) * W, 1 / maximum(diagonal, floor * floor))  # kept for speed
        for b in range(a):
            entry = load(hessian, (a * padded + b) * W) * stretch * load(linear, b * W)
            store(hessian, (a * padded + b) * W, entry)
            store(hessian, (b * padded + a) * W, entry)
    for _ in range(SWEEPS):
        for a in range(first_free, k):
            value = load(trial, a * W)
            lowest = maximum(LOWEST_SHARE * load(current, a * W), floor)
            moved = maximum(value - load(gradient, a * W) * load(trial, (padded + a) * W), lowest)
            store(trial, a * W, moved)
            for b in range(k):
                change = (moved - value) * load(hessian, (a * padded + b) * W)
                store(gradient, b * W, load(gradient, b * W) + change)
    if step_size < 1:
        for a in range(first_free, k):
            value = load(current, a * W)
            store(trial, a * W, value + step_size * (load(trial, a * W) - value))
