"""Rows and columns of totals, which would count everything twice."""

import re
import warnings

import numpy as np
import pandas as pd
from scipy import sparse

from ..labels import show

_WORDS = "totals?|totale|(eind)?totaal|sums?|summe|somme|gesamt(ergebnis|summe)?"
TOTAL = re.compile(rf"(.*[ _.])?(sub)?({_WORDS})([ _.:].*)?", re.I)


def without_totals(values: np.ndarray, labels: pd.Index | None, what: str) -> np.ndarray:
    """A mask of the rows to keep. A row goes only if its label and its values both say so."""
    keep = np.ones(len(values), bool)
    if labels is None or len(values) < 2:
        return keep
    for row in (len(values) - 1, 0):
        label = str(labels[row])
        is_named = bool(TOTAL.fullmatch(label)) or label.lower() in ("", "all")
        is_sum = _is_sum_of_the_rest(values[row], values)
        if is_named and is_sum:
            warnings.warn(f"Left out the {what} {show(label)}: it holds totals.", stacklevel=2)
            keep[row] = False
            return keep
        if is_sum and len(values) > 3 and np.count_nonzero(values[row]) >= 3:  # not by chance
            _warn_kept(what, label, "is the sum of the others")
    # Anywhere but last, a plain "total" is more likely a word of the vocabulary.
    for row, label in enumerate(map(str, labels)):
        if TOTAL.fullmatch(label) and (row == len(values) - 1 or not label.islower()):
            _warn_kept(what, label, "is named like a total but is not the sum of all the others")
    return keep


def refuse_totals(matrix: sparse.coo_array, labels: pd.Index, what: str) -> None:
    """For a long table, whose totals may be on any line."""
    for row, label in enumerate(labels):
        is_named = TOTAL.fullmatch(str(label))
        if is_named and _is_sum_of_the_rest(matrix.tocsr()[[row]].toarray(), matrix):
            raise ValueError(f"The {what} {show(label)} holds totals. Remove its lines.")


def _is_sum_of_the_rest(row: np.ndarray, matrix: np.ndarray | sparse.coo_array) -> bool:
    return np.allclose(2 * row, matrix.sum(axis=0), rtol=1e-9, atol=0)


def _warn_kept(what: str, label: str, reason: str) -> None:
    warnings.warn(
        f"The {what} {show(label)} {reason}. It was read as counts; remove it if it holds totals.",
        stacklevel=3,
    )
