"""Which of a table's rows and columns hold labels, and which hold totals that would count twice.

A wrong guess would go unnoticed, so a doubtful case is an error that names the option to pass.
"""

import re
import warnings
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ...runtime.spelling import option
from ..labels import show, show_some
from .known import DOC_NAME, ROW_NUMBERS, TERM_NAME, TERMS_CORNER
from .numbers import is_number, is_text

_PLAINLY_IDS = re.compile(r"(?i:(.*[_.])?id)|.*[a-z] ?I[dD]")
_OTHER_ID_NAME = re.compile(r"|.* id|name|index|row|unnamed: 0", re.I)
_FEWEST_IDS = 3  # fewer counts than this differ, or ascend, by chance too often to pass for ids
_DISTINCT_IDS = 0.9  # the share of cells that differ: counts repeat often, and ids only by accident
_WORDS = "totals?|totale|(eind)?totaal|sums?|summe|somme|gesamt(ergebnis|summe)?"
TOTAL = re.compile(rf"(.*[ _.])?(sub)?({_WORDS})([ _.:].*)?", re.I)
_KEPT = "It was read as counts; remove it if it holds totals."
_FEWEST_SUMMED = 3  # rows, and nonzero columns: with fewer, a row is the others' sum by chance
_ROUNDING = 1e-9  # relative: sums of real values differ in their last digits


def as_flag(value: bool | str, name: str) -> bool:
    answers = {"yes": True, "true": True, "no": False, "false": False}
    if str(value).lower() not in answers:
        raise ValueError(f'{option(name)} must be "yes" or "no", not {value!r}.')
    return answers[str(value).lower()]


def has_header(grid: pd.DataFrame) -> bool:
    corner, *names = (cell or "" for cell in grid.iloc[0])
    if names_ids(corner) or None in grid.iloc[0].tolist():
        return True
    names = [name for name in names if name]
    n_numbers = sum(map(is_number, names))
    if n_numbers == 0 and (names or not is_number(corner)):
        return True
    if n_numbers == len(names):
        if not (_may_be_ids([corner, *names]) if is_number(corner) else _mostly_differ(names)):
            return False
    elif 2 * n_numbers < len(names):
        return True
    raise ValueError(
        f"Line {grid.index[0]} ({show_some(grid.iloc[0])}) may be a header or a row of counts. "
        f"Pass {option('header', 'yes')} or {option('header', 'no')}."
    )


def labels_first(table: pd.DataFrame) -> pd.DataFrame:
    """Move a later column of ids to the front, if counts or mere row numbers are there."""
    found = [at for at in range(1, table.shape[1]) if _holds_ids(table, at)]
    if not found:
        return table
    name, first, at = str(table.columns[0]), table.iloc[:, 0], found[0]
    others = [*range(1, at), *range(at + 1, table.shape[1])]
    numeric = [other for other in found if not is_text(table.iloc[:, other])]
    if len(found) == 1 and (not numeric or table.iloc[:, at].is_unique):
        has_names = not numeric and table.iloc[:, at].is_unique and not is_text(first)
        if name.lower() in ROW_NUMBERS and (has_names or _ascends(first.tolist())):
            return table.iloc[:, [at, *others]]
        if not names_ids(name) and not is_text(first):
            return table.iloc[:, [at, 0, *others]]
    if numeric:
        raise ValueError(
            f"The column {show(table.columns[numeric[0]])} may hold ids or counts. Name it in "
            f"{option('metadata_columns', ...)} or, if it holds counts, pass "
            f"{option('row_labels', ...)} for the first column."
        )
    return table


def _holds_ids(table: pd.DataFrame, position: int) -> bool:
    """A word such as "sample" or "id" may be a term, so what is under it must agree."""
    name = str(table.columns[position])
    if not name or not names_ids(name):
        return False
    column = table.iloc[:, position]
    is_numbering = len(column) >= _FEWEST_IDS and column.is_unique
    is_plain = is_numbering if name.lower() == "id" else bool(_PLAINLY_IDS.fullmatch(name))
    return is_plain or is_text(column)


def has_row_labels(table: pd.DataFrame) -> bool:
    name, column = table.columns[0], table.iloc[:, 0]
    if name == "" or is_text(column):
        return True
    if isinstance(table.columns, pd.RangeIndex):
        doubtful = len(column) >= _FEWEST_IDS and _may_be_ids(column.tolist())
    elif names_ids(str(name)):
        if column.is_unique:
            return True
        doubtful = True
    else:
        doubtful = column.is_unique and len(column) >= _FEWEST_IDS
    if doubtful:
        raise ValueError(
            f"The first column, {show(name)} ({show_some(column)}), may hold ids or counts. "
            f"Pass {option('row_labels', 'yes')} for ids, or {option('row_labels', 'no')}."
        )
    return False


def names_ids(name: str) -> bool:
    patterns = DOC_NAME, TERM_NAME, TERMS_CORNER, _PLAINLY_IDS, _OTHER_ID_NAME
    return any(pattern.fullmatch(name) for pattern in patterns)


def _may_be_ids(cells: list[Any]) -> bool:
    # Three counts often differ by chance, and a zero after the first gives them away.
    has_telling_zero = len(cells) <= _FEWEST_IDS and "0" in cells[1:]
    return all(str(c).isdecimal() for c in cells) and _mostly_differ(cells) and not has_telling_zero


def _mostly_differ(cells: list[Any]) -> bool:
    return len(set(cells)) > _DISTINCT_IDS * len(cells)


def _ascends(cells: list[Any]) -> bool:
    """Whether the cells look like a numbering."""
    if len(cells) < _FEWEST_IDS or not all(str(cell).isdecimal() for cell in cells):
        return False
    return all(int(before) < int(after) for before, after in pairwise(cells))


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
        if is_sum and min(len(values) - 1, int(np.count_nonzero(values[row]))) >= _FEWEST_SUMMED:
            message = f"The {what} {show(label)} is the sum of the others. {_KEPT}"
            warnings.warn(message, stacklevel=2)
    # Anywhere but last, a plain "total" is more likely a word of the vocabulary.
    texts = [str(label) for label in labels]
    named = [t for t in texts if TOTAL.fullmatch(t) and (t == texts[-1] or not t.islower())]
    if named:
        doubt = "is named like a total but is not the sum of all the others"
        warnings.warn(f"The {what} {show_some(named)} {doubt}. {_KEPT}", stacklevel=2)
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
