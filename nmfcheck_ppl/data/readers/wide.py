"""Tables with one cell for each document and term, SigProfiler's catalogues among them."""

import re
import warnings

import pandas as pd

from ..labels import show
from .common import Contents, orient
from .layout import TERM_NAME, has_row_labels, labels_first
from .metadata import with_types
from .numbers import to_numbers
from .totals import without_totals

_CATALOGUE_CORNER = re.compile(r"mutation[ _.]?types?", re.I)
_CHANNEL = re.compile(
    r"([A-Z]:)?[ACGT]+\[[ACGT]+>[ACGT]+\][ACGT]+|[ACGT]{2}>[ACGT]{2}|\d:(Del|Ins):[CTRM]:\d"
)


def join_channel_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Turn the label columns "C>A" and "ACA" of a catalogue into one, "A[C>A]A"."""
    if table.shape[1] < 3:
        return table
    change, context = (table.iloc[:, column].astype(str) for column in (0, 1))
    is_channel = change.str.fullmatch("[ACGT]>[ACGT]") & context.str.fullmatch("[ACGT]{3}")
    if not is_channel.iloc[0]:
        return table
    channels = context.str[0] + "[" + change + "]" + context.str[2]
    labels = channels.where(is_channel, change).rename("Mutation type")
    return pd.concat([labels, table.iloc[:, 2:]], axis=1)


def from_wide(
    table: pd.DataFrame,
    facts: pd.DataFrame,
    *,
    orientation: str | None,
    row_labels: bool | None,
    decimal: str | None,
    blank: float | str | None,
) -> Contents:
    """Read the counts in `table`. `facts` are further columns that describe its rows."""
    is_named = not isinstance(table.columns, pd.RangeIndex)
    rows = None
    if row_labels is None:
        table = labels_first(table)
    if has_row_labels(table) if row_labels is None else row_labels:
        rows = pd.Index(table.iloc[:, 0].tolist())
        orientation = orientation or _known_orientation(str(table.columns[0]), rows)
        table = table.iloc[:, 1:]
    if table.shape[1] == 0:
        raise ValueError("The table has only one column. If it should have more, pass sep=.")
    columns = pd.Index(table.columns.tolist()) if is_named else None

    values = to_numbers(table, decimal, blank)
    kept_rows = without_totals(values, rows, "row")
    kept_columns = without_totals(values.T, columns, "column")
    if rows is not None:
        rows = rows[kept_rows]
        if "" in rows:
            raise ValueError(f"Line {table.index[kept_rows][rows == ''][0]} has no label.")
    if columns is not None:
        columns = columns[kept_columns]
        if "" in columns:
            raise ValueError("A column of counts has no name in the header.")
    if not (kept_rows.all() and kept_columns.all()):
        values = values[kept_rows][:, kept_columns]

    contents = orient(values, orientation, rows, columns)
    if orientation == "terms-by-docs":
        return contents
    return contents._replace(metadata=with_types(facts[kept_rows]))


def _known_orientation(corner: str, rows: pd.Index) -> str | None:
    if _CATALOGUE_CORNER.fullmatch(corner) or all(_CHANNEL.fullmatch(str(r)) for r in rows[:3]):
        return "terms-by-docs"
    if TERM_NAME.fullmatch(corner):
        warnings.warn(
            f"Rows were read as documents, though their labels are headed {show(corner)}. "
            'If they are terms, pass orientation="terms-by-docs".',
            stacklevel=2,
        )
    return None
