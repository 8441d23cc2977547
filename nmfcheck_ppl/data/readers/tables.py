"""CSV, TSV, Excel and Parquet: load the table, then read it as wide or as long."""

import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from scipy import sparse

from ...runtime.spelling import option
from ..labels import are_positions, refuse_nul, show, show_some
from .common import Contents, extension
from .grids import PARQUET, WORKBOOKS, read_grid, read_parquet, split_header
from .known import COUNT_NAME, DOC_NAME, ROW_NUMBERS, TERM_NAME, matches
from .layout import TOTAL, as_flag, has_header, refuse_totals
from .numbers import Parse, is_text, to_numbers, with_types
from .wide import from_wide, join_label_columns

_FEWEST_LONG_LINES = 4  # in fewer lines of numbers, a repeat in the first column is no sign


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
        table = read_parquet(path)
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
    parse = partial(to_numbers, decimal=decimal, blank=blank)
    if long_columns:
        return _from_long(table[long_columns], facts, parse)
    all_are_counts = metadata_columns is not None and not metadata_columns
    return from_wide(table, facts, parse, orientation, has_named_index or labelled, all_are_counts)


def _long_columns(
    table: pd.DataFrame, columns: str | Sequence[str] | None, is_long: bool
) -> list[Any]:
    names = _find_columns(table, columns)
    is_numbered = str(table.columns[0]).lower() in ROW_NUMBERS and not is_text(table.iloc[:, 0])
    if not names and is_numbered and table.shape[1] > 3:
        table = table.iloc[:, 1:]
    names = names or _named_long_columns(table)
    if is_long and not names:
        names = table.columns.tolist()
    if names and (len(set(names)) != 3 or table[names].shape[1] != 3):
        example = option("columns", "document,term,count")
        raise ValueError(f"Name the three columns of a long table: {example}.")
    if not names and _looks_long(table):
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


def _named_long_columns(table: pd.DataFrame) -> list[Any]:
    """The document, term and count columns, if the header names one of each."""
    found = [table.columns[matches(p, table.columns)] for p in (DOC_NAME, TERM_NAME, COUNT_NAME)]
    if any(len(columns) != 1 for columns in found):
        return []
    names = [columns[0] for columns in found]
    # "document", "word" and "count" may also be three terms of a wide table.
    return names if table.shape[1] == 3 or is_text(table[names[1]]) else []


def _looks_long(table: pd.DataFrame) -> bool:
    """Whether a table might be a long one under names that say nothing."""
    if table.shape[1] < 3 or table.iloc[:, 0].is_unique:
        return False
    docs, terms = table.iloc[:, 0], table.iloc[:, 1]
    if table.shape[1] > 3:
        return is_text(terms) and not terms.is_unique
    return is_text(docs) or is_text(terms) or len(table) >= _FEWEST_LONG_LINES


def _from_long(table: pd.DataFrame, facts: pd.DataFrame, parse: Parse) -> Contents:
    """Sum a table of document, term and count. `facts` describe each line's document."""
    for _, labels in table.iloc[:, :2].items():
        refuse_nul(labels, "label")  # pandas would take it for the label's end
        unlabelled = labels.isna() | (labels == "")
        if unlabelled.any():
            raise ValueError(
                f"Line {unlabelled.idxmax()} has no label in column {show(labels.name)}. "
                "Every line of a long table needs a document and a term; remove any totals."
            )
    rows, docs = pd.factorize(table.iloc[:, 0])
    columns, terms = pd.factorize(table.iloc[:, 1])
    _warn_of_lookalikes(docs, "document")
    _warn_of_lookalikes(terms, "term")
    is_named = matches(TOTAL, docs)
    if is_named[-1] and is_named[:-1].sum() <= len(docs) / 2:  # not a set of "Total RNA" samples
        raise ValueError(f"The last document, {show(docs[-1])}, looks like totals. Remove it.")
    values = parse(table.iloc[:, 2:]).ravel()
    matrix = sparse.coo_array((values, (rows, columns)), shape=(len(docs), len(terms)))
    refuse_totals(matrix, docs, "document")
    refuse_totals(matrix.T, terms, "term")

    for name, column in facts.items():
        varies = column.groupby(rows).nunique() > 1
        if varies.any():
            raise ValueError(f"{show(name)} varies within document {show(docs[varies.argmax()])}.")
    metadata = with_types(facts[~table.iloc[:, 0].duplicated()])
    doc, term, count = map(show, table.columns)
    orientation = f"long table: column {doc} is documents, {term} is terms, {count} is counts"
    return Contents(matrix, orientation, docs.tolist(), terms.tolist(), metadata)


def _warn_of_lookalikes(labels: pd.Index, what: str) -> None:
    """A label typed in two ways splits its counts, though case alone can tell terms apart."""
    plain = labels.astype(str).str.normalize("NFKC")
    alike = (plain.str.casefold() if what == "document" else plain).duplicated(keep=False)
    if alike.any():
        message = f"These {what} labels look alike, but stay separate: {show_some(labels[alike])}."
        warnings.warn(message, stacklevel=2)
