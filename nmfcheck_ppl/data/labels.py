"""Labels of documents and terms, and joins by label."""

import warnings
from collections.abc import Iterable, Mapping
from itertools import count
from typing import Any

import numpy as np
import pandas as pd

_MOST_SHOWN = 5  # labels in a message: enough to recognise them, and few enough for one line


def show(label: Any) -> str:
    """A label or value as a message quotes it."""
    return repr(label.item() if isinstance(label, np.generic) else label)


def show_some(labels: Iterable[Any]) -> str:
    """The first few labels, and how many more there are."""
    labels = list(labels)
    more = f" and {len(labels) - _MOST_SHOWN:,} more" if len(labels) > _MOST_SHOWN else ""
    return ", ".join(map(show, labels[:_MOST_SHOWN])) + more


def as_labels(labels: Any, size: int, what: str) -> pd.Index:
    """A flat index of `size` labels: the positions when there are no labels."""
    if labels is None:
        return pd.RangeIndex(size)
    index = labels if isinstance(labels, pd.Index) else pd.Index(labels)
    if len(index) != size:
        raise ValueError(f"Got {len(index):,} labels for {size:,} {what}s.")
    # Labels become netCDF coordinates, which must be flat and of one plain type.
    index = _flat(index)
    refuse_nul(index, f"{what} label")
    if index.hasnans:
        raise ValueError(f"The {what} at position {index.isna().argmax()} has a missing label.")
    if isinstance(index, pd.CategoricalIndex):
        index = index.astype(index.categories.dtype)
    if index.inferred_type.startswith("mixed"):
        index = index.map(str)
    return index.copy()


def refuse_nul(values: pd.Index | pd.Series, what: str) -> None:
    """Results are saved as netCDF, whose text cannot hold the NUL character."""
    for value in values.tolist() if values.dtype.kind in "OU" else ():
        if "\0" in str(value):
            raise ValueError(
                f"The {what} {show(value)} holds a NUL character, so a result could not be "
                "saved. Remove the character."
            )


def _flat(labels: pd.Index) -> pd.Index:
    if not isinstance(labels, pd.MultiIndex):
        return labels
    return pd.Index([" / ".join(map(str, parts)) for parts in labels])


def make_unique(labels: pd.Index, what: str) -> pd.Index:
    """Number the repeats of a label, as in a, a-1, a-2, so that a label means one thing."""
    if labels.is_unique:
        return labels
    warnings.warn(
        f"Repeated {what} labels stay separate and get the suffixes -1, -2, ...: "
        f"{show_some(labels[labels.duplicated()].unique())}.",
        stacklevel=3,
    )
    return _numbered(labels)


def _numbered(labels: pd.Index) -> pd.Index:
    repeated = labels.duplicated()
    names = [str(label) for label in labels]
    taken = set(names)
    suffixes = {names[position]: count(1) for position in np.flatnonzero(repeated)}
    for position in np.flatnonzero(repeated):
        stem = names[position]
        names[position] = next(new for n in suffixes[stem] if (new := f"{stem}-{n}") not in taken)
        taken.add(names[position])
    return pd.Index(names, name=labels.name)


def positions(labels: pd.Index, key: Any, what: str) -> np.ndarray:
    """The positions that a mask, a slice, positions or labels pick.

    Integers are positions, unless they come in a ``pandas.Index``.
    """
    everything = np.arange(len(labels))
    if key is None or isinstance(key, slice):
        return everything[key or slice(None)]
    if isinstance(key, pd.Series) and pd.api.types.is_bool_dtype(key):
        key = join(key, labels, "mask").to_numpy(bool, na_value=False)
    wanted = np.atleast_1d(key)
    if wanted.dtype == bool:
        if wanted.shape != everything.shape:
            raise ValueError(f"The mask has {wanted.size:,} entries for {len(labels):,} {what}s.")
        return everything[wanted]
    if wanted.dtype.kind in "iu" and not isinstance(key, pd.Index):
        outside = wanted[(wanted >= len(labels)) | (wanted < -len(labels))]
        if outside.size:
            raise ValueError(f"No {what} at position {outside[0]}: there are {len(labels):,}.")
        return everything[wanted]
    found = labels.get_indexer(wanted)
    if (found < 0).any():
        raise ValueError(f"No {what} is labelled {show_some(wanted[found < 0])}.")
    return found


def join(table: Any, labels: pd.Index, name: str, what: str = "document") -> Any:
    """The rows of a Series or DataFrame for these labels, in their order."""
    own = _flat(table.index)
    if own.equals(labels) or (own.has_duplicates and _numbered(own).equals(labels)):
        return table.set_axis(labels)
    # Ids are often numbers in one table and text in the other.
    have, wanted = own.map(str), labels.map(str)
    missing = labels[~wanted.isin(have)]
    if len(missing):
        raise ValueError(
            f"The {name} is joined by label and lacks the {what}s {show_some(missing)}. "
            f"Its own labels are {show_some(table.index)}."
        )
    needed = have.isin(wanted)
    table, have = table[needed], have[needed]
    if not have.is_unique:
        repeats = show_some(have[have.duplicated()].unique())
        raise ValueError(f"The {name} has more than one row for {repeats}.")
    return table.iloc[have.get_indexer(wanted)].set_axis(labels)


def are_positions(labels: pd.Index) -> bool:
    """Whether an index only counts rows. pandas also keeps consecutive ids as a RangeIndex."""
    return labels.identical(pd.RangeIndex(len(labels)))


def as_metadata(metadata: Any, docs: pd.Index) -> pd.DataFrame:
    """A copy of the metadata with one row for each document, in their order."""
    if metadata is None:
        return pd.DataFrame(index=docs)
    if isinstance(metadata, Mapping):
        columns = {name: as_column(values, docs, show(name)) for name, values in metadata.items()}
        metadata = pd.DataFrame(columns, index=docs)
    table = pd.DataFrame(metadata)
    is_aligned = are_positions(docs) or docs.identical(table.index)
    if _may_be_row_numbers(table.index) and not is_aligned:
        table = index_by_ids(table, docs)
    table = join(table, docs, "metadata").copy()
    refuse_nul(table.columns, "metadata column")
    for name, column in table.items():
        refuse_nul(column, f"{show(name)} value")
    return table


def _may_be_row_numbers(labels: pd.Index) -> bool:
    return isinstance(labels, pd.RangeIndex) and labels.name is None


def index_by_ids(table: pd.DataFrame, docs: pd.Index) -> pd.DataFrame:
    """Index a table by the column that names the most documents, if any names one."""
    ids = docs.map(str)
    n_named = [ids.isin(column.map(str)).sum() for _, column in table.items()]
    # A few numeric ids turn up in any column of numbers by chance.
    needed = len(docs) if pd.api.types.is_numeric_dtype(docs) else 1
    if max(n_named, default=0) < needed:
        return table
    best = table.loc[:, np.equal(n_named, max(n_named))]
    # An unnamed range that starts past 0 may be ids, or the row numbers that a slice left.
    index_may_be_ids = any(
        _may_be_row_numbers(i) and not are_positions(i) for i in (docs, table.index)
    )
    has_rival = index_may_be_ids and ids.isin(table.index.map(str)).all()
    rivals = best.reset_index(allow_duplicates=True) if has_rival else best
    texts = rivals.map(str).to_numpy()
    if (texts != texts[:, :1]).any():  # such as ids from 1 to n, and row numbers
        raise ValueError(
            f"The metadata's columns {show_some(rivals.columns)} each name the documents, in "
            "different orders. Remove the one that holds no ids, or make the ids a named index."
        )
    return table.set_index(best.columns[0])


def as_column(values: Any, docs: pd.Index, name: str) -> pd.Series:
    """One value for each document: a Series goes by label, and anything else by position."""
    if isinstance(values, pd.Series):
        return join(values, docs, name).copy()
    if np.shape(values) != (len(docs),):
        raise ValueError(
            f"The {name} needs one label for each of the {len(docs):,} documents, "
            f"but has shape {np.shape(values)}."
        )
    return pd.Series(values, index=docs, name=getattr(values, "name", None), copy=True)
