"""CSV, TSV, Excel and Parquet: load the table, then read it as wide or as long."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ...runtime.spelling import option
from ..labels import are_positions, show, show_some
from .common import Contents, extension, require
from .grids import WORKBOOKS, read_grid, split_header
from .known import ROW_NUMBERS
from .layout import as_flag, has_header
from .long import from_long, looks_long, named_long_columns
from .metadata import PARQUET
from .numbers import is_text
from .wide import from_wide, join_label_columns


def read_table(
    path: Path,
    *,
    format: str | None = None,
    orientation: str | None = None,
    columns: str | Sequence[str] | None = None,
    metadata_columns: str | Sequence[str] | None = None,
    header: bool | str | None = None,
    row_labels: bool | str | None = None,
    sheet: str | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    blank: float | str | None = None,
    encoding: str | None = None,
) -> Contents:
    labelled = None if row_labels is None else as_flag(row_labels, "row_labels")
    has_named_index = False
    if extension(path) in PARQUET:
        require("pyarrow")
        table = pd.read_parquet(path)
        has_named_index = any(table.index.names)
        if not are_positions(table.index):
            names = [name or "" for name in table.index.names]
            table = pd.concat([table.index.to_frame().set_axis(names, axis=1), table], axis=1)
        table.index = pd.RangeIndex(1, len(table) + 1)
    else:
        grid = read_grid(path, sep, encoding, sheet)
        if has_header(grid) if header is None else as_flag(header, "header"):
            table = split_header(grid)
        else:
            table = grid.set_axis(pd.RangeIndex(1, grid.shape[1] + 1), axis=1)
    if table.empty:
        raise ValueError("The table is empty.")
    if extension(path) in WORKBOOKS + PARQUET:
        decimal = decimal or "."  # these store numbers, which Python prints with a point

    facts = table[_find_columns(table, metadata_columns)]
    table = join_label_columns(table.drop(columns=facts.columns) if metadata_columns else table)

    is_wide = format == "wide" or orientation is not None or labelled is not None
    if is_wide and (format == "long" or columns):
        raise ValueError(
            f"{option('orientation')} and {option('row_labels')} apply to wide tables, "
            f"{option('columns')} to long ones."
        )
    long_columns = None if is_wide else _long_columns(table, columns, format == "long")
    if long_columns:
        return from_long(table[long_columns], facts, decimal=decimal, blank=blank)
    return from_wide(
        table,
        facts,
        orientation=orientation,
        row_labels=has_named_index or labelled,
        all_are_counts=metadata_columns is not None and not metadata_columns,
        decimal=decimal,
        blank=blank,
    )


def _long_columns(
    table: pd.DataFrame, columns: str | Sequence[str] | None, is_long: bool
) -> list[Any]:
    names = _find_columns(table, columns)
    is_numbered = str(table.columns[0]).lower() in ROW_NUMBERS and not is_text(table.iloc[:, 0])
    if not names and is_numbered and table.shape[1] > 3:
        table = table.iloc[:, 1:]
    names = names or named_long_columns(table) or []
    if is_long and not names:
        names = table.columns.tolist()
    if names and (len(set(names)) != 3 or table[names].shape[1] != 3):
        example = option("columns", "document,term,count")
        raise ValueError(f"Name the three columns of a long table: {example}.")
    if not names and looks_long(table):
        raise ValueError(
            f"The columns {show_some(table.columns)} may be document, term and count. If so, "
            f"pass {option('format', 'long')}, or name them in that order in "
            f"{option('columns', ...)}; if not, {option('format', 'wide')}."
        )
    return names


def _find_columns(table: pd.DataFrame, names: str | Sequence[str] | None) -> list[Any]:
    names = names or []
    names = [name.strip() for name in names.split(",")] if isinstance(names, str) else names
    by_name = {str(name): name for name in table.columns}
    for name in names:
        if str(name) not in by_name:
            raise ValueError(f"No column {show(name)} among {show_some(table.columns)}.")
    return [by_name[str(name)] for name in names]
