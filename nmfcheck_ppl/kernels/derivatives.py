"""The loss, gradient and Hessian of a band of rows, one row in each lane.

The other side's entries are gathered into a small panel, so that every loop over it vectorises.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from .cell_terms import GAMMA, POISSON, cell, empty_cell
from .compile import inner_kernel, kernel
from .packing import Bands
from .simd import PART, differs, fill, gather, load, maximum, sqrt, store
from .simd import WIDTH as W

CHUNK = 32  # entries of each row in the panel, which should fit the first-level cache


@register_jitable(forceinline=True)
def triangle_row(a: int) -> int:
    """Where a row starts in a Hessian's lower triangle, whose rows are padded to fours."""
    return (a // 4 + 1) * (4 * a - a // 4 * 8) * W


@register_jitable(forceinline=True)
def triangle_size(k: int) -> int:
    return triangle_row(k + k % 2)


@kernel
def visit_all(
    table: np.ndarray,
    other_shapes: np.ndarray,
    other_folds: np.ndarray,
    shapes: np.ndarray,
    folds: np.ndarray,
    current: np.ndarray,
    k: int,
    kind: int,
    rate_floor: float,
    scratch: np.ndarray,
    linear: np.ndarray,
    losses: np.ndarray,
) -> None:
    """Add every cell of a band, as if it were empty, to the linear term and to any `losses`."""
    n_other, padded = len(table) - 1, table.shape[1]
    for first in range(0, n_other, CHUNK):
        size = min(CHUNK, n_other - first)
        scratch[: size * W] = 0
        for a in range(0, k, 4):
            topics = table.reshape(-1)[first * padded + a :]
            c0, c1 = load(current, a * W), load(current, (a + 1) * W)
            c2, c3 = load(current, (a + 2) * W), load(current, (a + 3) * W)
            for at in range(0, size * W, W):
                f0, f1, f2, f3 = _four_at(topics, at // W * padded)
                store(scratch, at, load(scratch, at) + c0 * f0 + c1 * f1 + c2 * f2 + c3 * f3)
        chunk_loss = fill(scratch, 0)
        for j in range(size):
            column = np.uintp(first + j)
            shape = load(shapes, 0) * other_shapes[column]
            seen = differs(load(folds, 0), other_folds[column])
            term, slope = empty_cell(kind, maximum(load(scratch, j * W), rate_floor), shape)
            if len(losses):
                chunk_loss += term * seen
            store(scratch, j * W, slope * seen)
        for a in range(0, k, 4):
            topics = table.reshape(-1)[first * padded + a :]
            s0, s1, s2, s3 = _zero_four(scratch)
            for at in range(0, size * W, W):
                slope, (f0, f1, f2, f3) = load(scratch, at), _four_at(topics, at // W * padded)
                s0, s1, s2, s3 = s0 + slope * f0, s1 + slope * f1, s2 + slope * f2, s3 + slope * f3
            _store_four((s0, s1, s2, s3), linear, a * W)
        store(scratch, 0, chunk_loss)
        for lane in range(len(losses)):
            losses[lane] += scratch[lane]


@inner_kernel
def visit_stored(
    bands: Bands,
    span: tuple[int, int],
    table: np.ndarray,
    other_shapes: np.ndarray,
    shapes: np.ndarray,
    multipliers: tuple[np.ndarray, np.ndarray, np.ndarray],
    current: np.ndarray,
    k: int,
    kind: int,
    em: bool,
    with_loss: bool,
    rate_floor: float,
    scratch: np.ndarray,
    gradient: np.ndarray,
    hessian: np.ndarray,
    root_length: int,
    only_diagonal: bool,
) -> float:
    """Add what a band's counts give to its gradient and Hessian, and return their loss.

    Each entry of the panel holds the other side's topics, then the cell's slope and its weight.
    A cell's multiplier, if there are any, is at its lane's offset plus its column's. With a
    `root_length`, `hessian` gets the Hessian's root: each cell's topics times its weight's root.
    With `only_diagonal` it gets that, and otherwise the lower triangle.
    """
    padded, (values, offsets, other_offsets) = table.shape[1], multipliers
    tail = len(scratch) - CHUNK * W  # the multipliers' place
    stride = (padded + 2) * W
    length = (span[1] - span[0]) // W
    loss = 0.0
    for first in range(0, length, CHUNK):
        size, start = min(CHUNK, length - first), span[0] + first * W
        for j in range(size):
            for a in range(0, k, PART):
                gather(table, bands.indices, start + j * W, a, scratch, j * stride + a * W)
        for j in range(size * (kind != POISSON)):  # shapes wait where the weights will go
            for lane in range(W):
                column = min(bands.indices[np.uintp(start + j * W + lane)], len(other_shapes) - 1)
                scratch[np.uintp((j + 1) * stride - W + lane)] = other_shapes[np.uintp(column)]
        for j in range(size * (len(values) > 0)):
            for lane in range(W):
                column = min(bands.indices[np.uintp(start + j * W + lane)], len(other_shapes) - 1)
                place = np.uintp(offsets[lane] + other_offsets[np.uintp(column)])
                scratch[np.uintp(tail + j * W + lane)] = values[place]
        _add_rates(scratch, size, stride, current, k)
        cells = bands.values, start, size, stride, shapes, rate_floor, scratch
        if kind == POISSON and not len(values):  # the usual case, compiled apart from the others
            chunk_loss = _visit_cells(POISSON, False, with_loss, *cells)
        else:
            chunk_loss = _visit_cells(kind, True, with_loss, *cells)
        _add_gradient(scratch, size, stride, k, gradient)
        if root_length:
            _keep_root(scratch, size, stride, k, hessian[first * W :], root_length)
        elif only_diagonal:
            _add_diagonal(scratch, size, stride, k, hessian)
        elif not em:
            _add_hessian(scratch, size, stride, k, hessian)
        loss += _sum_of_lanes(chunk_loss, scratch) if with_loss else 0
    return loss


@register_jitable(forceinline=True)
def _visit_cells(
    kind: int,
    is_multiplied: bool,
    with_loss: bool,
    counts: np.ndarray,
    start: int,
    size: int,
    stride: int,
    shapes: np.ndarray,
    rate_floor: float,
    panel: np.ndarray,
) -> Any:
    """Turn each entry's rate and shape into its slope and weight, and return the lanes' losses."""
    losses, tail = fill(panel, 0), len(panel) - CHUNK * W
    for j in range(size):
        position = (j + 1) * stride - 2 * W
        x = load(counts, start + j * W)
        multiplier = load(panel, tail + j * W) if is_multiplied else fill(panel, 1)
        rate = maximum(load(panel, position) * multiplier, rate_floor)
        shape = load(shapes, 0) * load(panel, position + W)
        if with_loss:  # in two calls, so that the other compiles without the logarithms
            term, slope, weight = cell(kind, x, rate, shape)
            losses += term * differs(x, 0) if kind == GAMMA else term  # padding is no cell
        else:
            _, slope, weight = cell(kind, x, rate, shape)
        store(panel, position, slope * multiplier)
        store(panel, position + W, weight * multiplier * multiplier)
    return losses


@inner_kernel
def _sum_of_lanes(lanes: Any, scratch: np.ndarray) -> float:
    store(scratch, 0, lanes)
    total = 0.0
    for lane in range(W):
        total += scratch[lane]
    return total


@inner_kernel
def _four_at(array: np.ndarray, at: int) -> Any:
    return (
        array[np.uintp(at)],
        array[np.uintp(at + 1)],
        array[np.uintp(at + 2)],
        array[np.uintp(at + 3)],
    )


@inner_kernel
def _add_rates(panel: np.ndarray, size: int, stride: int, current: np.ndarray, k: int) -> None:
    """Put each entry's rate where its slope will go. Padding is zero, so topics go in fours."""
    for a in range(0, k * W, 4 * W):
        c0, c1 = load(current, a), load(current, a + W)
        c2, c3 = load(current, a + 2 * W), load(current, a + 3 * W)
        for j in range(size):
            at = j * stride
            rate = c0 * load(panel, at + a) + c1 * load(panel, at + a + W)
            rate += c2 * load(panel, at + a + 2 * W) + c3 * load(panel, at + a + 3 * W)
            if a:
                rate += load(panel, at + stride - 2 * W)
            store(panel, at + stride - 2 * W, rate)


@inner_kernel
def _add_gradient(panel: np.ndarray, size: int, stride: int, k: int, gradient: np.ndarray) -> None:
    for a in range(0, k * W, 4 * W):
        sums = _zero_four(panel)
        for j in range(size):
            at = j * stride
            sums = _add_four(sums, load(panel, at + stride - 2 * W), panel, at + a)
        _store_four(sums, gradient, a)


@inner_kernel
def _add_hessian(panel: np.ndarray, size: int, stride: int, k: int, hessian: np.ndarray) -> None:
    """The lower triangle, in tiles of 2 x 4 that stay in registers."""
    for a in range(0, k * W, 2 * W):
        for b in range(0, a + W, 4 * W):
            upper = lower = _zero_four(panel)
            for j in range(size):
                at = j * stride
                weight = load(panel, at + stride - W)
                upper = _add_four(upper, weight * load(panel, at + a), panel, at + b)
                lower = _add_four(lower, weight * load(panel, at + a + W), panel, at + b)
            _store_four(upper, hessian, triangle_row(a // W) + b)
            _store_four(lower, hessian, triangle_row(a // W + 1) + b)


@inner_kernel
def _add_diagonal(panel: np.ndarray, size: int, stride: int, k: int, diagonal: np.ndarray) -> None:
    for a in range(0, k * W, 4 * W):
        s0, s1, s2, s3 = _zero_four(panel)
        for j in range(size):
            at, weight = j * stride + a, load(panel, (j + 1) * stride - W)
            s0 += weight * load(panel, at) * load(panel, at)
            s1 += weight * load(panel, at + W) * load(panel, at + W)
            s2 += weight * load(panel, at + 2 * W) * load(panel, at + 2 * W)
            s3 += weight * load(panel, at + 3 * W) * load(panel, at + 3 * W)
        _store_four((s0, s1, s2, s3), diagonal, a)


@inner_kernel
def _keep_root(
    panel: np.ndarray, size: int, stride: int, k: int, root: np.ndarray, length: int
) -> None:
    for j in range(1, size + 1):
        store(panel, j * stride - W, sqrt(load(panel, j * stride - W)))
    for a in range(k):
        for j in range(size):
            scale = load(panel, (j + 1) * stride - W)
            store(root, (a * length + j) * W, scale * load(panel, j * stride + a * W))
        if size % 2:  # the root's length is even
            store(root, (a * length + size) * W, fill(panel, 0))


@inner_kernel
def _zero_four(like: np.ndarray) -> Any:
    zero = fill(like, 0)
    return zero, zero, zero, zero


@inner_kernel
def _add_four(sums: Any, scale: Any, array: np.ndarray, at: int) -> Any:
    return (
        sums[0] + scale * load(array, at),
        sums[1] + scale * load(array, at + W),
        sums[2] + scale * load(array, at + 2 * W),
        sums[3] + scale * load(array, at + 3 * W),
    )


@inner_kernel
def _store_four(sums: Any, totals: np.ndarray, at: int) -> None:
    for j in range(4):
        store(totals, at + j * W, load(totals, at + j * W) + sums[j])
