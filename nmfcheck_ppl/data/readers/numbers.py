"""Numbers as people write them: 1234, 1,234, 1.234,0 or 1 234."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from ...runtime.spelling import option
from ..labels import show
from ..support import BLOCK

Parse = Callable[[pd.DataFrame], np.ndarray]  # `to_numbers`, with its options set

_CELLS_SAMPLED = 1000  # enough to tell words from numbers, however long the column
_SPACES = " '\u00a0\u202f\u2019"  # these only ever separate thousands
_THOUSANDS = {".": f"[,{_SPACES}]", ",": f"[.{_SPACES}]"}
_NUMBER = {
    mark: re.compile(
        rf"[+-]?[1-9]\d{{0,2}}({thousands}\d{{3}})+([{mark}]\d*)?"
        rf"|[+-]?(\d+[{mark}]\d*|[{mark}]?\d+)([eE][+-]?\d+)?"
    )
    for mark, thousands in _THOUSANDS.items()
}


def is_number(cell: Any) -> bool:
    return any(pattern.fullmatch(str(cell)) for pattern in _NUMBER.values())


def is_text(column: pd.Series) -> bool:
    """Whether words outnumber numbers, so that one bad count does not make a column text."""
    cells = [cell for cell in column.iloc[:_CELLS_SAMPLED] if str(cell) != ""]
    return 2 * sum(map(is_number, cells)) < len(cells)


def to_numbers(table: pd.DataFrame, decimal: str | None, blank: float | str | None) -> np.ndarray:
    """The cells as numbers, all read with one decimal mark."""
    if decimal not in (None, *_NUMBER):
        raise ValueError(f'{option("decimal")} must be "." or ",", not {decimal!r}.')
    fill = np.nan if blank is None else float(blank)
    if all(dtype.kind in "biuf" for dtype in table.dtypes):
        return table.to_numpy(np.float64, na_value=fill)

    # A table of counts has few distinct cells, so each is parsed once.
    codes, cells = _distinct_cells(table)
    readings = [
        np.array([fill if cell == "" else _parse(str(cell), mark) for cell in cells])
        for mark in decimal or _NUMBER
    ]

    def locate(is_culprit: np.ndarray) -> str:
        first = is_culprit.argmax()
        row, column = divmod(int((codes == first).argmax()), table.shape[1])
        cell = "a blank cell" if cells[first] == "" else show(cells[first])
        return f"Line {table.index[row]}, column {show(table.columns[column])} has {cell}"

    complete = [values for values in readings if not np.isnan(values).any()]
    if not complete:
        unread = min((np.isnan(values) for values in readings), key=np.sum)
        if cells[unread.argmax()] == "":
            raise ValueError(
                f"{locate(unread)}. If blanks stand for zero, pass {option('blank', 0)}."
            )
        raise ValueError(
            f"{locate(unread)}, which is not a number like the others. A table has one header "
            f"row and one column of labels; {option('metadata_columns', ...)} names any others."
        )
    differ = complete[0] != complete[-1]
    if differ.any():
        raise ValueError(
            f"{locate(differ)}, which may be {complete[0][differ][0]:.15g} or "
            f"{complete[1][differ][0]:.15g}. Pass {option('decimal', '.')} for the first, or "
            f"{option('decimal', ',')} for the second."
        )
    return complete[0][codes]


def _distinct_cells(table: pd.DataFrame) -> tuple[np.ndarray, list[Any]]:
    """Each cell's place among the distinct ones, found for a few rows at a time to save memory."""
    places: dict[Any, int] = {}
    codes, step = np.empty(table.shape, np.int32), 1 + BLOCK // table.shape[1]
    for first in range(0, len(table), step):
        block = table.iloc[first : first + step].to_numpy(object)
        local, found = pd.factorize(block.ravel())
        found = [*found, ""] if local.min() < 0 else found  # a missing cell's code is -1
        among_all = np.array([places.setdefault(cell, len(places)) for cell in found])
        codes[first : first + step] = among_all[local].reshape(block.shape)
    return codes, list(places)


def _parse(cell: str, mark: str) -> float:
    if not _NUMBER[mark].fullmatch(cell):
        return np.nan
    return float(re.sub(_THOUSANDS[mark], "", cell).replace(mark, "."))


def with_types(facts: pd.DataFrame) -> pd.DataFrame:
    """Read blanks and R's "NA" as missing, and columns of numbers as numbers."""
    facts = facts.mask(facts.isin(["", "NA"]))
    for name in facts.columns[facts.dtypes == "object"]:
        # A code such as 007 is a name, and would be merged with 7.
        if not facts[name].astype(str).str.match(r"0\d").any():
            with suppress(ValueError, TypeError):
                facts[name] = pd.to_numeric(facts[name])
    return facts
