"""Whether a table's first row and first column are labels, or counts like the rest.

A wrong guess would go unnoticed, so a doubtful case is an error that names the option to pass.
"""

import re
from itertools import pairwise
from typing import Any

import pandas as pd

from ..labels import show, show_some
from .numbers import is_number, is_text

_ID = r"([ _.]?(id|name|no|number|index))?s?"
DOC_NAME = re.compile(rf"(doc|document|sample|cell|barcode|patient|subject|text|file){_ID}", re.I)
TERM_NAME = re.compile(rf"(term|word|token|gene|feature|channel|mutation[ _.]?type){_ID}", re.I)
_PLAINLY_IDS = re.compile(r"(?i:(.*[_.])?id)|.*[a-z] ?I[dD]")
_OTHER_ID_NAME = re.compile(r"|.* id|name|index|row|unnamed: 0", re.I)


def as_flag(value: bool | str, option: str) -> bool:
    answers = {"yes": True, "true": True, "no": False, "false": False}
    if str(value).lower() not in answers:
        raise ValueError(f'{option} must be "yes" or "no", not {value!r}.')
    return answers[str(value).lower()]


def has_header(grid: pd.DataFrame) -> bool:
    corner, *names = (cell or "" for cell in grid.iloc[0])
    if _names_ids(corner) or None in grid.iloc[0].tolist():
        return True
    names = [name for name in names if name]
    n_numbers = sum(map(is_number, names))
    if n_numbers == 0 and (names or not is_number(corner)):
        return True
    if is_number(corner) and n_numbers == len(names):
        if not _ascends([corner, *names]):
            return False
    elif len(set(names)) < len(names) and n_numbers == len(names):
        return False
    elif 2 * n_numbers < len(names):
        return True
    raise ValueError(
        f"Line {grid.index[0]} ({show_some(grid.iloc[0])}) may be a header or a row of counts. "
        'Pass header="yes" or header="no".'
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
        if name.lower() in ("", "unnamed: 0") and _ascends(first.tolist()):
            return table.iloc[:, [at, *others]]
        if not _names_ids(name) and not is_text(first):
            return table.iloc[:, [at, 0, *others]]
    if numeric:
        raise ValueError(
            f"The column {show(table.columns[numeric[0]])} may hold ids or counts. Name it in "
            "metadata_columns=. If it holds counts, pass row_labels= for the first column."
        )
    return table


def _holds_ids(table: pd.DataFrame, position: int) -> bool:
    """A word such as "sample" or "id" may be a term, so what is under it must agree."""
    name = str(table.columns[position])
    if not name or not _names_ids(name):
        return False
    column = table.iloc[:, position]
    is_numbering = len(column) >= 3 and column.is_unique
    return is_text(column) or bool(_PLAINLY_IDS.fullmatch(name) and (len(name) > 2 or is_numbering))


def has_row_labels(table: pd.DataFrame) -> bool:
    name, column = table.columns[0], table.iloc[:, 0]
    if name == "" or is_text(column):
        return True
    if isinstance(table.columns, pd.RangeIndex):
        doubtful = _ascends(column.tolist())
    elif _names_ids(str(name)):
        if column.is_unique:
            return True
        doubtful = True
    else:
        doubtful = column.is_unique and len(column) >= 3
    if doubtful:
        raise ValueError(
            f"The first column, {show(name)} ({show_some(column)}), may hold ids or counts. "
            'Pass row_labels="yes" for ids, or row_labels="no".'
        )
    return False


def _names_ids(name: str) -> bool:
    return any(
        pattern.fullmatch(name) for pattern in (DOC_NAME, TERM_NAME, _PLAINLY_IDS, _OTHER_ID_NAME)
    )


def _ascends(cells: list[Any]) -> bool:
    """Whether the cells look like a numbering."""
    if len(cells) < 3 or not all(str(cell).isdecimal() for cell in cells):
        return False
    return all(int(before) < int(after) for before, after in pairwise(cells))
