"""The one place that knows whether InferenceData is a DataTree (ArviZ 1.x) or a class (0.23)."""

import copy
import os
from collections.abc import Mapping
from functools import cache
from importlib.metadata import version
from typing import Any

import xarray as xr

from ..runtime.files import atomic_path
from .netcdf import check_format

InferenceData = Any


@cache
def is_legacy_arviz() -> bool:
    return version("arviz").startswith("0.")


def groups_of(idata: InferenceData) -> dict[str, xr.Dataset]:
    """The top-level groups by name."""
    if isinstance(idata, xr.DataTree):
        return {name: node.to_dataset() for name, node in idata.children.items()}
    if not hasattr(idata, "groups"):
        raise ValueError(f"Expected an ArviZ InferenceData, got {type(idata).__name__}.")
    return {name: idata[name] for name in idata.groups()}


def group(idata: InferenceData, name: str, made_by: str) -> xr.Dataset:
    """One group, or an error that names the function that makes it."""
    groups = groups_of(idata)
    if name not in groups:
        raise ValueError(f"This result has no {name!r} group. It comes from {made_by}.")
    return groups[name]


def with_groups(idata: InferenceData | None, groups: Mapping[str, xr.Dataset]) -> InferenceData:
    """A new InferenceData: the groups of `idata`, if any, and these, which replace namesakes."""
    if isinstance(idata, xr.DataTree) or not is_legacy_arviz():
        tree = xr.DataTree() if idata is None else idata.copy()
        for name, dataset in groups.items():
            tree[name] = xr.DataTree(dataset)
        return tree
    import arviz as az  # slow to import, and a DataTree does without it

    if idata is None:
        return az.InferenceData(**groups)
    return az.InferenceData(attrs=copy.copy(idata.attrs), **{**groups_of(idata), **groups})


def save_result(idata: InferenceData, path: str | os.PathLike[str]) -> None:
    """Write a result as netCDF. An interruption leaves any older file at `path` whole."""
    with atomic_path(path) as scratch:
        idata.to_netcdf(str(scratch), engine="h5netcdf")


def load_result(path: str | os.PathLike[str]) -> InferenceData:
    """Read a result into memory and close its file."""
    groups = groups_of(xr.load_datatree(path, engine="h5netcdf"))
    for dataset in groups.values():
        check_format(dataset, path)
    return with_groups(None, groups)
