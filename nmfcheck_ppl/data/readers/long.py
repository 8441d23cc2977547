"""Tables with one line for each document, term and count."""

import warnings
from typing import Any

import pandas as pd
from scipy import sparse

from ..labels import refuse_nul, show, show_some
from .common import Contents
from .known import COUNT_NAME, DOC_NAME, TERM_NAME, matches
from .metadata import with_types
from .numbers import is_text, to_numbers
from .totals import TOTAL, refuse_totals

_FEWEST_LONG_LINES = 4  # in fewer lines of numbers, a repeat in the first column is no sign


def named_long_columns(table: pd.DataFrame) -> list[Any] | None:
    """The document, term and count columns, if the header names one of each."""
    found = [table.columns[matches(p, table.columns)] for p in (DOC_NAME, TERM_NAME, COUNT_NAME)]
    if any(len(columns) != 1 for columns in found):
        return None
    names = [columns[0] for columns in found]
    # "document", "word" and "count" may also be three terms of a wide table.
    return names if table.shape[1] == 3 or is_text(table[names[1]]) else None


def looks_long(table: pd.DataFrame) -> bool:
    """Whether a table might be a long one under names that say nothing."""
    if table.shape[1] < 3 or table.iloc[:, 0].is_unique:
        return False
    docs, terms = table.iloc[:, 0], table.iloc[:, 1]
    if table.shape[1] > 3:
        return is_text(terms) and not terms.is_unique
    return is_text(docs) or is_text(terms) or len(table) >= _FEWEST_LONG_LINES


def from_long(
    table: pd.DataFrame,
    facts: pd.DataFrame,
    *,
    decimal: str | None,
    blank: float | str | None,
) -> Contents:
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
    values = to_numbers(table.iloc[:, 2:], decimal, blank).ravel()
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
