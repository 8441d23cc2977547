"""Which values a matrix may hold, and the error for the first cell that holds another."""

import math
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from scipy import sparse

from ..runtime.spelling import option
from .labels import show
from .limits import MAX_COUNT

Support = Literal["counts", "non_negative", "positive", "real"]

BLOCK = 2**20  # cells handled at a time, which bounds every temporary


def check_support(matrix: sparse.csr_array, support: str, docs: pd.Index, terms: pd.Index) -> None:
    """Raise a ValueError that names the first cell, in row order, outside the support."""
    if support not in get_args(Support):
        raise ValueError(f"support must be one of {get_args(Support)}, not {support!r}.")
    if matrix.nnz == 0:
        raise ValueError("Every cell of the matrix is zero, so there is nothing to model.")
    cells = []
    if support == "positive" and matrix.nnz < math.prod(matrix.shape):
        row = (np.diff(matrix.indptr) < matrix.shape[1]).argmax()
        cells.append((row, (matrix[[row]].toarray() == 0).argmax()))
    if (entry := _first_bad(matrix.data, support)) is not None:
        cells.append((np.searchsorted(matrix.indptr, entry, "right") - 1, matrix.indices[entry]))
    if cells:
        row, column = min(cells)
        raise _refusal(matrix[row, column], docs[row], terms[column])


def check_entries(values: Any, support: str, docs: pd.Index, terms: pd.Index) -> None:
    """Check a file's entries one by one, since a sum of repeats can hide a bad one."""
    may_repeat = sparse.issparse(values) and values.format in ("coo", "csr", "csc")
    if may_repeat and (entry := _first_bad(values.data, support)) is not None:
        rows, columns = values.tocoo().coords
        raise _refusal(values.data[entry], docs[rows[entry]], terms[columns[entry]])


def storage_type(data: np.ndarray, support: str) -> type:
    """The dtype in which checked values are kept."""
    if support != "counts":
        return np.float64
    return np.int32 if int(data.max()) <= np.iinfo(np.int32).max else np.int64


def _first_bad(data: np.ndarray, support: str) -> int | None:
    for start in range(0, len(data), BLOCK):
        values = data[start : start + BLOCK].astype(np.float64)
        good = np.isfinite(values)
        if support != "real":
            good &= values >= 0
        if support == "counts":
            good &= (values == np.floor(values)) & (values <= MAX_COUNT)
        if not good.all():
            return start + int(good.argmin())
    return None


def _refusal(value: float, doc: Any, term: Any) -> ValueError:
    tweedie = option("family", "tweedie:1.5")
    advice = (
        "If the values were normalised, logged or scaled, pass the raw counts (read a layer of an "
        f"AnnData with {option('layer', ...)}, as in Counts or read_counts). To model real values, "
        f"use {option('family', 'gaussian')} (any sign), {option('family', 'gamma')} (positive) or "
        f"{tweedie} (Tweedie, zero or more)."
    )
    if np.isnan(value):
        cause = "a missing (NaN or masked) value"
        advice = "If missing means zero, fill such cells with 0."
    elif np.isinf(value):
        cause, advice = "an infinite value", "Every value must be finite."
    elif value < 0:
        cause = "a negative value"
    elif value == 0:
        cause = "a zero where values must be positive"
        advice = f"A Tweedie power between 1 and 2 allows zeros, as in {tweedie}."
    elif value > MAX_COUNT:
        cause, advice = "too large a count", f"The limit is {MAX_COUNT:,}."
    else:
        cause = "a fractional value where counts must be whole numbers"
    return ValueError(
        f"The matrix has {cause}: {value} at document {show(doc)}, term {show(term)}. {advice}"
    )
