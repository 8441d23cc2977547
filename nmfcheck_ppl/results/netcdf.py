"""What netCDF can hold: plain attributes and labels, and the version of our layout."""

import os
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
import xarray as xr

FORMAT_VERSION = 1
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
