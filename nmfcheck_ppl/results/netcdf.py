"""What netCDF can hold: plain attributes and labels, the counts' margins, our layout's version."""

import json
import os
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
import xarray as xr

from ..data.counts import Counts
from ..kernels.batch import CountBatch

FORMAT_VERSION = 2
_LIBRARIES = ("nmfcheck_ppl", "numpy", "numba", "jax", "numpyro", "arviz")


@cache
def _versions() -> str:
    return ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)


def attributes(**values: Any) -> dict[str, Any]:
    """A group's attributes, with the versions. None is left out, and a bool becomes 0 or 1."""
    kept = {name: value for name, value in values.items() if value is not None}
    plain = {n: int(v) if isinstance(v, bool | np.bool_) else v for n, v in kept.items()}
    return {**plain, "nmfcheck_format": FORMAT_VERSION, "versions": _versions()}


def storable(labels: Any) -> np.ndarray:
    """Labels or a column as numbers or dates if they are, and otherwise as text."""
    labels = pd.Index(labels, tupleize_cols=False)
    if isinstance(labels.dtype, np.dtype) and labels.dtype.kind in "iufM":
        return labels.to_numpy()
    return np.array([str(label) for label in labels.tolist()], dtype=object)


def netcdf_file(path: str | os.PathLike[str]) -> Path:
    """`path`, or an error that is clearer than HDF5's own."""
    file = Path(path).expanduser()
    if not file.exists():
        raise FileNotFoundError(f"No such file or folder: {file}")
    if not h5py.is_hdf5(file):
        raise ValueError(f"{file} is not a netCDF file that nmfcheck saved.")
    return file


def check_format(dataset: xr.Dataset, path: str | os.PathLike[str]) -> None:
    if dataset.attrs.get("nmfcheck_format", FORMAT_VERSION) > FORMAT_VERSION:
        raise ValueError(f"{path} was written by a newer nmfcheck_ppl. Upgrade to open it.")


def data_groups(counts: Counts) -> dict[str, xr.Dataset]:
    """What a result keeps of the counts."""
    batch = CountBatch.of(counts.matrix)
    documents = xr.Dataset(
        {"total": ("doc", batch.row_totals[0]), **metadata_variables(counts.metadata)},
        coords={"doc": storable(counts.docs)},
        attrs=attributes(orientation=counts.orientation, nonzeros=counts.matrix.nnz),
    )
    terms = xr.Dataset(
        {
            "total": ("term", batch.column_totals[0]),
            "n_docs": ("term", batch.column_nonzeros[0].astype(np.int64)),
        },
        coords={"term": storable(counts.terms)},
        attrs=attributes(),
    )
    return {"documents": documents, "terms": terms}


def metadata_variables(metadata: pd.DataFrame) -> dict[str, Any]:
    """netCDF cannot hold every name, so the columns get numbers. Categories keep their order."""
    variables = {}
    for i, (name, column) in enumerate(metadata.items()):
        attrs = {"name": str(name)}
        if isinstance(column.dtype, pd.CategoricalDtype):
            attrs["categories"] = json.dumps([str(label) for label in column.cat.categories])
        variables[f"metadata_{i}"] = "doc", _stored_column(column), attrs
    return variables


def _stored_column(column: pd.Series) -> np.ndarray:
    """Missing text is stored as empty text."""
    is_nullable = column.dtype.kind in "iu" and not isinstance(column.dtype, np.dtype)
    column = column.astype(float) if is_nullable or column.dtype.kind == "f" else column
    if isinstance(column.dtype, pd.CategoricalDtype):  # or a gap would turn a 1 into "1.0"
        column = column.map(str, na_action="ignore")
    values = storable(column)
    return np.where(column.isna(), "", values) if values.dtype == object else values


def metadata_of(documents: xr.Dataset) -> pd.DataFrame:
    """The documents' metadata, as the counts had it."""
    columns = {}
    for stored in (v for name, v in documents.items() if str(name).startswith("metadata_")):
        values = stored.values
        if values.dtype.kind in "OU":
            values = np.where(values == "", np.nan, values.astype(object))
        if "categories" in stored.attrs:
            values = pd.Categorical(
                values, [*dict.fromkeys(json.loads(stored.attrs["categories"]))]
            )
        columns[stored.attrs["name"]] = values
    return pd.DataFrame(columns, documents.indexes["doc"])
