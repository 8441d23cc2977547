"""Any two-dimensional container as a canonical CSR array of its own."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ..runtime.spelling import option
from .labels import show
from .limits import check_size
from .support import BLOCK


def to_csr(values: Any, docs: pd.Index, terms: pd.Index) -> sparse.csr_array:
    """Sorted, summed and free of stored zeros. Missing and masked cells become NaN."""
    if sparse.issparse(values):
        matrix = _from_sparse(values)
    elif isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        matrix = _from_dense(values)
    else:
        matrix = _from_frame(pd.DataFrame(values), docs, terms)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    matrix.indices = matrix.indices.astype(np.int32, copy=False)
    matrix.indptr = matrix.indptr.astype(np.int32, copy=False)
    return matrix


def check_indices(matrix: Any) -> None:
    """Refuse a sparse matrix that points outside itself, since SciPy's kernels trust it."""
    try:
        # On a new object that shares the arrays, because SciPy's checks change their subject.
        if matrix.format in ("csr", "csc", "bsr"):
            if (matrix.indptr[1:] < matrix.indptr[:-1]).any():
                raise ValueError("indptr must not decrease")
            parts = matrix.data, matrix.indices, matrix.indptr
            type(matrix)(parts, shape=matrix.shape).check_format(full_check=True)
        elif matrix.format == "coo":
            sparse.coo_array((matrix.data, matrix.coords), shape=matrix.shape)
        elif matrix.format == "lil":
            matrix.tocsr().check_format(full_check=True)
    except ValueError as error:
        raise ValueError(
            f"The sparse matrix is damaged: its indices do not fit its shape {matrix.shape} "
            f"({error}). Build or export it again."
        ) from error


def _from_sparse(values: Any) -> sparse.csr_array:
    check_size(values.shape, values.nnz)
    check_indices(values)
    if values.dtype.kind not in "biuf":
        raise ValueError(f"The matrix holds {values.dtype} values, not real numbers.")
    if values.format not in ("csr", "csc", "coo"):
        values = values.tocoo()
    if not values.has_canonical_format and _sum_may_overflow(values.data):
        # Not astype(), which sums the caller's duplicates in place and in the narrow type.
        cells = values.tocoo(copy=False)
        values = sparse.coo_array((cells.data.astype(np.float64), cells.coords), cells.shape)
    return sparse.csr_array(values.tocsr(copy=True))


def _sum_may_overflow(data: np.ndarray) -> bool:
    if data.dtype.kind not in "iu":
        return data.dtype == bool
    return bool(data.min(initial=0) < 0 or data.sum(dtype=np.float64) > np.iinfo(data.dtype).max)


def _from_dense(values: np.ndarray) -> sparse.csr_array:
    n_docs, n_terms = values.shape
    step = max(1, BLOCK // n_terms)
    starts = range(0, n_docs, step)

    def block(start: int) -> np.ndarray:
        rows = values[start : start + step]
        return np.ma.filled(rows.astype(np.float64), np.nan) if masked else rows

    masked = np.ma.isMaskedArray(values)
    indptr = np.concatenate([[0], *(np.count_nonzero(block(i), axis=1) for i in starts)]).cumsum()
    check_size(values.shape, indptr[-1])
    # SciPy's own conversion would hold two int64 coordinates for every nonzero.
    data = np.empty(indptr[-1], np.float64 if masked else np.result_type(values.dtype, np.int32))
    indices, columns = np.empty(indptr[-1], np.int32), np.arange(n_terms, dtype=np.int32)
    for start in starts:
        rows = block(start)
        span, is_stored = slice(indptr[start], indptr[start + len(rows)]), rows != 0
        data[span], indices[span] = rows[is_stored], np.broadcast_to(columns, rows.shape)[is_stored]
    return sparse.csr_array((data, indices, indptr.astype(np.int32)), shape=values.shape)


def _from_frame(frame: pd.DataFrame, docs: pd.Index, terms: pd.Index) -> sparse.csr_array:
    dtypes = set(frame.dtypes)
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
        return _from_dense(frame.to_numpy(dtype=np.result_type(*dtypes)))
    columns = (_nonzeros(frame.iloc[:, at], docs, term) for at, term in enumerate(terms))
    rows, data = zip(*columns, strict=True)
    indptr = np.cumsum([0, *map(len, rows)])
    check_size(frame.shape, indptr[-1])
    parts = np.concatenate(data), np.concatenate(rows), indptr.astype(np.int32)
    return sparse.csc_array(parts, shape=frame.shape).tocsr()


def _nonzeros(column: pd.Series, docs: pd.Index, term: Any) -> tuple[np.ndarray, np.ndarray]:
    """The rows and values of one column's nonzeros."""
    dtype = column.dtype
    if dtype.kind not in "biuf":
        is_number = column.astype(object).map(_is_number).to_numpy(bool)
        if not is_number.all():
            row = is_number.argmin()
            raise ValueError(
                f"Column {show(term)} is not numeric: document {show(docs[row])} has "
                f"{show(column.iloc[row])}. Labels belong in the index, and "
                f"{option('metadata', ...)} takes facts about documents."
            )
        column = column.astype(object).where(column.notna(), np.nan)
    if isinstance(dtype, pd.SparseDtype) and pd.notna(dtype.fill_value) and dtype.fill_value == 0:
        return column.array.sp_index.indices, column.array.sp_values.astype(np.float64)
    values = column.to_numpy(dtype=np.float64, na_value=np.nan)
    rows = np.flatnonzero(values).astype(np.int32)
    return rows, values[rows]


def _is_number(value: Any) -> bool:
    if value is None or value is pd.NA:
        return True
    return pd.api.types.is_number(value) and not pd.api.types.is_complex(value)
