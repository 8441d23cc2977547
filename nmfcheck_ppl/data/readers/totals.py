"""Rows and columns of totals, which would count everything twice."""

import re
import warnings

import numpy as np
import pandas as pd
from scipy import sparse

from ..labels import show, show_some

_WORDS = "totals?|totale|(eind)?totaal|sums?|summe|somme|gesamt(ergebnis|summe)?"
TOTAL = re.compile(rf"(.*[ _.])?(sub)?({_WORDS})([ _.:].*)?", re.I)
_FEWEST_SUMMED = 3  # rows, and nonzero columns: with fewer, a row is the others' sum by chance
_ROUNDING = 1e-9  # relative: sums of real values differ in their last digits


def without_totals(values: np.ndarray, labels: pd.Index | None, what: str) -> np.ndarray:
    """A mask of the rows to keep. A row goes only if its label and its values both say so."""
    keep = np.ones(len(values), bool)
    if labels is None or len(values) < 2:
        return keep
    for row in (len(values) - 1, 0):
        label = str(labels[row])
        is_named = bool(TOTAL.fullmatch(label)) or label.lower() in ("", "all")
        is_sum = _is_half(values[row], values.sum(axis=0)).all()
        if is_named and is_sum:
            warnings.warn(f"Left out the {what} {show(label)}: it holds totals.", stacklevel=2)
            keep[row] = False
            return keep
        if is_sum and min(len(values) - 1, np.count_nonzero(values[row])) >= _FEWEST_SUMMED:
            _warn_kept(what, [label], "is the sum of the others")
    # Anywhere but last, a plain "total" is more likely a word of the vocabulary.
    texts = [str(label) for label in labels]
    named = [t for t in texts if TOTAL.fullmatch(t) and (t == texts[-1] or not t.islower())]
    if named:
        _warn_kept(what, named, "is named like a total but is not the sum of all the others")
    return keep


def refuse_totals(matrix: sparse.coo_array, labels: pd.Index, what: str) -> None:
    """For a long table, whose totals may be on any line."""
    sums, cells = matrix.sum(axis=0), matrix.tocsr().tocoo()
    agrees = (cells.data != 0) & _is_half(cells.data, sums[cells.col])
    n_agreeing = np.bincount(cells.row[agrees], minlength=len(labels))
    for label in labels[n_agreeing == np.count_nonzero(sums)]:
        if TOTAL.fullmatch(str(label)):
            raise ValueError(f"The {what} {show(label)} holds totals. Remove its lines.")


def _is_half(values: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """A total is half of any sum that includes it."""
    return np.isclose(2 * values, sums, rtol=_ROUNDING, atol=0)


def _warn_kept(what: str, labels: list[str], reason: str) -> None:
    advice = "It was read as counts; remove it if it holds totals."
    warnings.warn(f"The {what} {show_some(labels)} {reason}. {advice}", stacklevel=3)
