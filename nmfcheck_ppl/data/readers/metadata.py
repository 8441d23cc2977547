"""Facts about documents, from a file of their own or from columns beside the counts."""

import warnings
from contextlib import suppress
from pathlib import Path

import pandas as pd

from ..labels import are_positions, index_by_ids
from .common import extension, require
from .grids import read_grid, refuse_unnamed, split_header
from .layout import names_ids

PARQUET = (".parquet", ".pq")


def read_metadata(path: Path, docs: pd.Index, encoding: str | None = None) -> pd.DataFrame:
    """A table with a header, indexed by its column of document ids."""
    if extension(path) in PARQUET:
        require("pyarrow")
        return pd.read_parquet(path)
    grid = read_grid(path, encoding=encoding, ids=docs.astype(str))
    table = split_header(grid).reset_index(drop=True)
    refuse_unnamed(table.columns[1:])
    if not table.columns.is_unique:
        raise ValueError("The metadata's columns need distinct names.")
    # Any column of ranks would name unlabelled documents, so its heading must say that it does.
    keys = table[list(filter(names_ids, table))] if are_positions(docs) else table
    key = index_by_ids(keys, docs).index.name
    if key and not names_ids(key) and _is_numbering(docs) and not _is_numbering(table[key]):
        raise ValueError(
            f"The column {key!r} may number the documents, or rank them. If it numbers them, "
            "rename it 'id'. If not, replace it with a column 'id' that does."
        )
    if key is not None or not are_positions(docs):
        # Without a key, the join will name the ids that the first column lacks.
        return with_types(table.set_index(table.columns[0] if key is None else key))
    if len(table) != len(docs):
        raise ValueError(f"It has {len(table):,} rows for {len(docs):,} unlabelled documents.")
    message = "The documents have no labels, so the metadata was matched to them by position."
    warnings.warn(message, stacklevel=2)
    return with_types(table)


def _is_numbering(labels: pd.Index | pd.Series) -> bool:
    """pandas and AnnData write 0, 1, 2 for documents that have no labels."""
    return all(label == str(position) for position, label in enumerate(labels))


def with_types(facts: pd.DataFrame) -> pd.DataFrame:
    """Read blanks and R's "NA" as missing, and columns of numbers as numbers."""
    facts = facts.mask(facts.isin(["", "NA"]))
    for name in facts.columns[facts.dtypes == "object"]:
        # A code such as 007 is a name, and would be merged with 7.
        if not facts[name].astype(str).str.match(r"0\d").any():
            with suppress(ValueError, TypeError):
                facts[name] = pd.to_numeric(facts[name])
    return facts
