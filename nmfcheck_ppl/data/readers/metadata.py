"""Facts about documents, from a file of their own or from columns beside the counts."""

import warnings
from contextlib import suppress
from pathlib import Path

import pandas as pd

from ..labels import index_by_ids
from .cells import read_grid, split_header
from .common import extension, require

PARQUET = (".parquet", ".pq")


def read_metadata(path: Path, docs: pd.Index, encoding: str | None = None) -> pd.DataFrame:
    """A table with a header, indexed by its column of document ids."""
    if extension(path) in PARQUET:
        require("pyarrow")
        return pd.read_parquet(path)
    table = split_header(read_grid(path, encoding=encoding)).reset_index(drop=True)
    if not table.columns.is_unique:
        raise ValueError("The metadata's columns need distinct names.")
    indexed = index_by_ids(table, docs)
    if indexed is table and isinstance(docs, pd.RangeIndex) and len(table) == len(docs):
        warnings.warn(
            "The documents have no labels, so the metadata was matched to them by position.",
            stacklevel=2,
        )
    elif indexed is table:
        indexed = table.set_index(table.columns[0])  # the join will name the ids that it lacks
    return with_types(indexed)


def with_types(facts: pd.DataFrame) -> pd.DataFrame:
    """Read blanks and R's "NA" as missing, and columns of numbers as numbers."""
    facts = facts.mask(facts.isin(["", "NA"]))
    for name in facts.columns[facts.dtypes == "object"]:
        # A code such as 007 is a name, and would be merged with 7.
        if not facts[name].astype(str).str.match(r"0\d").any():
            with suppress(ValueError, TypeError):
                facts[name] = pd.to_numeric(facts[name])
    return facts
