"""Tables with one cell for each document and term."""

import warnings

import numpy as np
import pandas as pd

from ...runtime.spelling import option
from ..labels import show_some
from . import known
from .common import Contents, orient
from .grids import refuse_unnamed, without_columns
from .known import matches
from .layout import has_row_labels, labels_first, without_totals
from .numbers import Parse, with_types

_LABELS_SAMPLED = 3  # a tool's labels are all of one kind, so the first few tell
_FIRST_YEAR, _LAST_YEAR = 1500, 2100  # any document's date, yet too narrow for a column of counts
_FAR_ABOVE = 10  # times the other columns' largest count, which a mere common term seldom is


def join_label_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Turn label columns such as "C>A" and "ACA" into one, "A[C>A]A"."""
    for split in known.SPLIT_LABELS:
        width, in_header = len(split.cells), split.fits(table.columns)
        if in_header or split.fits(table.iloc[0].to_numpy()):
            labels = [
                split.template.format(*row) if in_header or split.fits(row) else row[0]
                for row in table.iloc[:, : width + 1].to_numpy()
            ]
            if split.if_repeated and len(set(labels)) < len(labels):
                raise ValueError(f"A {split.name} has several lines. {split.if_repeated}")
            joined = pd.Series(labels, table.index, name=split.name)
            return pd.concat([joined, table.iloc[:, width:]], axis=1)
    return table


def from_wide(
    table: pd.DataFrame,
    facts: pd.DataFrame,
    parse: Parse,
    orientation: str | None,
    row_labels: bool | None,
    all_are_counts: bool,
) -> Contents:
    """Read the counts in `table`. `facts` are further columns that describe its rows."""
    is_named = not isinstance(table.columns, pd.RangeIndex)
    corner, rows = "", None
    if row_labels is None:
        table = labels_first(table)
    if has_row_labels(table) if row_labels is None else row_labels:
        is_summary = _summaries(table.iloc[:, 0], table.columns)
        if is_summary.any():
            table, facts = table[~is_summary], facts[~is_summary]
            orientation = orientation or "terms-by-docs"
        corner, rows = str(table.columns[0]), pd.Index(table.iloc[:, 0].tolist())
        table = table.iloc[:, 1:]
    orientation = orientation or _find_orientation(corner, rows, table.columns)
    if orientation != "terms-by-docs":
        table = without_columns(table, _summaries(table.columns, table.columns))
    elif not all_are_counts:
        is_annotation = matches(known.ANNOTATION, table.columns)
        if not known.TERMS_CORNER.fullmatch(corner):  # "start" and "end" may be samples
            _refuse_facts(table.columns[is_annotation], facts.columns)
        table = without_columns(table, is_annotation)
    if table.shape[1] == 0:
        raise ValueError(
            f"The table has only one column. Pass {option('sep', ...)} if it has more."
        )
    refuse_unnamed(table.columns)
    columns = pd.Index(table.columns.tolist()) if is_named else None

    values = parse(table)
    kept_rows = without_totals(values, rows, "row")
    kept_columns = without_totals(values.T, columns, "column")
    if rows is not None:
        rows = rows[kept_rows]
        if "" in rows:
            raise ValueError(f"Line {table.index[kept_rows][rows == ''][0]} has no label.")
    if columns is not None:
        columns = columns[kept_columns]
    if not (kept_rows.all() and kept_columns.all()):
        values = values[kept_rows][:, kept_columns]

    contents = orient(values, orientation, rows, columns)
    if contents.terms is not None and not all_are_counts:
        doubtful = contents.terms[_look_like_facts(contents.values, contents.terms)]
        _refuse_facts(doubtful, facts.columns if orientation == "docs-by-terms" else None)
    if orientation == "terms-by-docs":
        return contents
    return contents._replace(metadata=with_types(facts[kept_rows]))


def _find_orientation(corner: str, rows: pd.Index | None, columns: pd.Index) -> str:
    first_rows = [] if rows is None else rows[:_LABELS_SAMPLED]
    if known.TERMS_CORNER.fullmatch(corner) or matches(known.CHANNEL, first_rows).any():
        return "terms-by-docs"
    if (
        known.DOUBTFUL_CORNER.fullmatch(corner)
        or matches(known.TERM_ID, first_rows).any()
        or matches(known.BARCODE, columns[-1:]).any()
    ):
        raise ValueError(
            f"The labels suggest that the documents are the columns, {show_some(columns)}. If so, "
            f"pass {option('orientation', 'terms-by-docs')}. If they are the rows, "
            f"{option('orientation', 'docs-by-terms')}."
        )
    return "docs-by-terms"


def _summaries(labels: pd.Index | pd.Series, header: pd.Index) -> np.ndarray:
    """A mask of the labels that count the reads of no gene, with a warning if there are any."""
    is_summary = matches(known.SUMMARY, labels)
    names = labels[is_summary].tolist()
    if "N_unmapped" in names and header.tolist() == [1, 2, 3, 4]:
        raise ValueError(
            f"STAR counts one sample in three ways. Pass {option('metadata_columns', '3,4')} to "
            'keep the unstranded counts, "2,4" for the first strand or "2,3" for the second.'
        )
    if names:
        warnings.warn(f"Left out {show_some(names)}: these reads belong to no gene.", stacklevel=2)
    return is_summary


def _look_like_facts(values: np.ndarray, terms: pd.Index) -> np.ndarray:
    """Two of three signs: a name like "year", values like years, and values above all others."""
    lowest, highest = values.min(axis=0), values.max(axis=0)
    is_named = matches(known.FACT_NAME, terms)
    is_year = (lowest >= _FIRST_YEAR) & (highest <= _LAST_YEAR)
    largest = max(highest[~(is_named | is_year)], default=np.inf)
    return (is_named & (is_year | (lowest > largest))) | (is_year & (lowest > _FAR_ABOVE * largest))


def _refuse_facts(doubtful: pd.Index, fact_columns: pd.Index | None) -> None:
    """`fact_columns` are those already named as facts, or None if the doubtful ones are rows."""
    if doubtful.empty:
        return
    remedy = "remove those lines"
    if fact_columns is not None:
        names = ",".join(map(str, [*fact_columns, *doubtful]))
        remedy = f"pass {option('metadata_columns', names)}"
    raise ValueError(
        f"The values of {show_some(doubtful)} may be no counts. If so, {remedy}. If they are "
        f"counts, pass {option('metadata_columns', '')}."
    )
