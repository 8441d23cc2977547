"""Text files and worksheets as grids of text, cut down to the table that they hold.

A grid is a DataFrame indexed by line number. A blank cell is "", and a cell past the end of
a short line is None.
"""

import csv
import sys
import warnings
from array import array
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ...runtime.spelling import option
from .common import choose, extension, open_text, require
from .layout import names_ids
from .numbers import is_number

type Rows = Iterable[tuple[int, list[str]]]  # each with its line's number

PARQUET, WORKBOOKS = (".parquet", ".pq"), (".xlsx", ".xlsm")
_LINES_SAMPLED = 50  # enough for a table's rows to outnumber its titles
_SPACE_HANDICAP = 2  # spaces are mostly inside labels, so they must come before many numbers


def read_grid(
    path: Path, sep: str | None, encoding: str | None, sheet: str | None, ids: Container[str] = ()
) -> pd.DataFrame:
    """The file's table. A line that begins with one of the `ids` is known to be no header."""
    if extension(path) in WORKBOOKS:
        rows = _worksheet_rows(path, sheet)
    else:
        rows = _text_rows(path, sep, encoding)
    grid = _trim(_as_grid(rows), ids)
    if grid.iloc[1:, -1].notna().all():  # no line is short
        return grid
    lengths = grid.iloc[1:].notna().sum(axis=1)
    if lengths.nunique() > 1:
        usual = lengths.mode().iloc[0]
        line = lengths.index[lengths != usual][0]
        raise ValueError(
            f"Line {line} has {lengths[line]} cells, where others have {usual}. Look for a "
            "missing cell, or for a separator inside a label or number that is not in quotes."
        )
    return grid


def _as_grid(rows: Rows) -> pd.DataFrame:
    """The rows that are not blank. No list is kept of any, since a table may have millions."""
    lines, lengths = array("q"), array("q")

    def filled() -> Iterator[list[str]]:
        for line, row in rows:
            if any(row):
                lines.append(line)
                lengths.append(len(row))
                yield row

    flat = np.fromiter(chain.from_iterable(filled()), object)
    if not lines:
        raise ValueError("The file is empty.")
    is_present = np.arange(max(lengths)) < np.array(lengths)[:, None]
    cells = np.full(is_present.shape, None)
    cells[is_present] = flat
    return pd.DataFrame(cells, index=np.array(lines), dtype=object, copy=False)


def read_parquet(path: Path) -> pd.DataFrame:
    """Parquet knows its header and its types, so it needs no grid."""
    require("pyarrow")
    return pd.read_parquet(path)


def split_header(grid: pd.DataFrame) -> pd.DataFrame:
    """The table under the grid's first row, with that row as its column names."""
    names = [name or "" for name in grid.iloc[0]]
    if all(names[:-1]) and grid.iloc[0, -1] is None:  # R writes no cell above its row names
        names = ["", *names[:-1]]
    if len(grid) == 1:
        raise ValueError("The table has a header but no rows.")
    return grid.iloc[1:].set_axis(names, axis=1)


def without_columns(table: pd.DataFrame, mask: np.ndarray) -> pd.DataFrame:
    """pandas would copy the table even if none is left out."""
    return table.loc[:, ~mask] if mask.any() else table


def refuse_unnamed(names: pd.Index) -> None:
    if "" in names:
        raise ValueError(
            "A column has no name in the header. Name it or remove it. If the names belong one "
            "column further right, move them there."
        )


def _text_rows(path: Path, sep: str | None, encoding: str | None) -> Rows:
    with open_text(path, encoding) as file:
        if sep is None:
            sep = _find_separator(list(islice(filter(str.strip, file), _LINES_SAMPLED)))
            file.seek(0)
        sep = sep.replace("\\t", "\t")  # as typed in a shell
        if len(sep) != 1:
            raise ValueError(f"{option('sep')} must be one character, not {sep!r}.")
        reader = _split(map(str.lstrip, file) if sep == " " else file, sep, strict=True)
        try:
            for row in reader:  # equal cells share one string
                yield reader.line_num, list(map(sys.intern, map(str.strip, row)))
        except csv.Error as error:
            raise ValueError(f"Line {reader.line_num} has bad quoting: {error}.") from error


def _split(lines: Iterable[str], sep: str, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=sep, skipinitialspace=True, strict=strict)


def _find_separator(lines: list[str]) -> str:
    """The separator that cuts the most lines into equally many cells."""

    def evidence(sep: str) -> tuple[int, int]:
        """Regular lines and, since labels can be regular too, lines that end in a number."""
        try:
            # A wrong separator leaves a whole line in one cell, which may be past csv's limit.
            rows = [row for row in _split((x for x in lines if sep in x), sep) if len(row) > 1]
        except csv.Error:
            return 0, 0
        widths = Counter(map(len, rows))
        widths.update(len(header) + 1 for header in rows[:1])  # R's header is one cell short
        return max(widths.values(), default=0), sum(is_number(row[-1].strip()) for row in rows)

    # Commas come last, to lose a tie: they also turn up inside numbers.
    best = max("\t;|,", key=evidence)
    n_spaced_numbers = sum(" " in line and is_number(line.split()[-1]) for line in lines)
    return " " if n_spaced_numbers > _SPACE_HANDICAP * evidence(best)[0] else best


def _worksheet_rows(path: Path, sheet: str | None) -> Rows:
    require("openpyxl")
    sheets = pd.read_excel(
        path, None, header=None, dtype=object, na_filter=False, engine="openpyxl"
    )
    filled = [name for name, cells in sheets.items() if not cells.empty]
    if not filled:
        return []
    tables = [name for name in filled if sheets[name].shape[1] > 1]  # not a sheet of notes
    cells = sheets[choose("sheet", sheet, filled if sheet else tables or filled)].to_numpy()
    return enumerate(([str(cell).strip() for cell in row] for row in cells), 1)


def _trim(grid: pd.DataFrame, ids: Container[str]) -> pd.DataFrame:
    """Leave out titles above the table, notes below it and blank columns."""
    cells = grid.to_numpy()
    filled = cells.astype(bool)
    n_filled = filled.sum(axis=1)
    last_column = np.flatnonzero(filled[n_filled.argmax()])[-1]
    is_title = ~filled[:, last_column] & (n_filled <= n_filled.max() / 2)
    is_note = is_title & (n_filled == 1)
    top, bottom = is_title.argmin(), len(grid) - is_note[::-1].argmin()
    if top and cells[top - 1, 1] is None and n_filled.max() == 2:
        label, value = cells[top][:2]
        if label in ids or (is_number(value) and not names_ids(label)):
            top -= 1  # no title, but R's header for a single column
    # Warn of what might have been a row of the table that lost its other cells.
    doubtful = [row for row in range(top) if any(map(is_number, cells[row][filled[row]]))]
    for row in [*doubtful, *range(bottom, len(grid))]:
        text = " ".join(cells[row][filled[row]])
        warnings.warn(f"Left out line {grid.index[row]} as a note: {text!r}.", stacklevel=2)
    return without_columns(grid.iloc[top:bottom], ~filled[top:bottom].any(axis=0))
