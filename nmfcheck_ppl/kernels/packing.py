"""Lay a stack's rows, or its columns, side by side in bands for the SIMD pass."""

from typing import NamedTuple

import numpy as np

from .batch import CountBatch
from .compile import kernel
from .simd import WIDTH


class Bands(NamedTuple):
    """Sliced ELLPACK. Rows of like length share a band, so little of it is padding.

    Entry j of lane i of band b is at `starts[b] + WIDTH j + i`. Padding has the value 0, and its
    index is one past the last column; a spare lane's row is one past the last row.
    """

    rows: np.ndarray  # (member, band x lane)
    starts: np.ndarray  # (member x band + 1,)
    indices: np.ndarray
    values: np.ndarray


def packed(batch: CountBatch, axis: int, dtype: type) -> Bands:
    """The bands of the rows (axis 0) or of the columns (axis 1). The batch keeps them."""
    key = axis, dtype
    return batch.layouts.get(key) or batch.layouts.setdefault(key, pack(batch, axis, dtype))


def pack(batch: CountBatch, axis: int, dtype: type) -> Bands:
    lengths = batch.column_nonzeros.astype(np.int64) if axis else batch.row_nonzeros
    n_members, n_rows = lengths.shape
    lengths = np.hstack([lengths, np.zeros((n_members, -n_rows % WIDTH), np.int64)])
    order = np.argsort(-lengths, axis=1, kind="stable")
    members = np.arange(n_members)[:, None]
    starts = np.concatenate([[0], WIDTH * lengths[members, order[:, ::WIDTH]].cumsum()])
    cursors = np.empty_like(order)
    cursors[members, order] = (starts[:-1, None] + np.arange(WIDTH)).reshape(order.shape)
    indices = np.full(starts[-1], batch.shape[2 - axis], np.int32)
    values: np.ndarray = np.zeros(starts[-1], dtype)
    _scatter(batch.indptr, batch.indices, batch.values, axis, cursors, indices, values)
    return Bands(np.minimum(order, n_rows).astype(np.int32), starts, indices, values)


@kernel
def _scatter(
    indptr: np.ndarray,
    columns: np.ndarray,
    counts: np.ndarray,
    axis: int,
    cursors: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
) -> None:
    n_rows = (len(indptr) - 1) // len(cursors)
    for member in range(len(cursors)):
        for row in range(n_rows):
            for at in range(indptr[member * n_rows + row], indptr[member * n_rows + row + 1]):
                column = columns[np.uintp(at)]
                own, other = (np.uintp(column), row) if axis else (np.uintp(row), column)
                slot = np.uintp(cursors[member, own])
                cursors[member, own] += WIDTH
                indices[slot] = other
                values[slot] = counts[np.uintp(at)]
