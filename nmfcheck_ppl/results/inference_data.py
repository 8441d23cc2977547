"""The one place that knows whether InferenceData is a DataTree (ArviZ 1.x) or a class (0.23)."""

import copy
import json
import os
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from importlib.metadata import version
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import xarray as xr

from ..runtime.files import atomic_path
from .netcdf import check_format, netcdf_file

InferenceData = Any
Groups = dict[str, xr.Dataset]


@cache
def is_legacy_arviz() -> bool:
    return version("arviz").startswith("0.")


@cache
def import_arviz() -> Any:
    """ArviZ is slow to import, so it waits until it is needed."""
    try:
        return import_module("arviz")
    except OSError:  # 0.23 writes a file under the home folder on import, which may be read-only
        with TemporaryDirectory() as home, patch.dict(os.environ, HOME=home, XDG_CACHE_HOME=home):
            return import_module("arviz")


def groups_of(idata: InferenceData) -> dict[str, xr.Dataset]:
    """The top-level groups by name."""
    if isinstance(idata, xr.DataTree):
        return {name: node.to_dataset() for name, node in idata.children.items()}
    if not callable(getattr(idata, "groups", None)):
        raise ValueError(
            f"Expected an ArviZ InferenceData, got {type(idata).__name__}. Make one with check()."
        )
    return {name: idata[name] for name in idata.groups()}


def group(idata: InferenceData, name: str, made_by: str) -> xr.Dataset:
    """One group, or an error that names the function that makes it."""
    groups = groups_of(idata)
    if name not in groups:
        raise ValueError(f"This result has no {name!r} group. It comes from {made_by}.")
    return groups[name]


def with_groups(idata: InferenceData | None, groups: Mapping[str, xr.Dataset]) -> InferenceData:
    """A new InferenceData: the groups of `idata`, if any, and these, which replace namesakes."""
    earlier = {} if idata is None else groups_of(idata)
    stale = _of_another_fit(earlier, groups)
    if isinstance(idata, xr.DataTree) or not is_legacy_arviz():
        tree = xr.DataTree() if idata is None else idata.copy().drop_nodes(stale)
        for name, dataset in groups.items():
            tree[name] = xr.DataTree(dataset)
        return tree
    az = import_arviz()
    if idata is None:
        return az.InferenceData(**groups)
    kept = {name: dataset for name, dataset in earlier.items() if name not in stale}
    return az.InferenceData(attrs=copy.copy(idata.attrs), **{**kept, **groups})


def _of_another_fit(earlier: Groups, groups: Mapping[str, xr.Dataset]) -> list[str]:
    """The groups that would pass for a description of the new fit's topics."""
    old, new = (own.get("fit", xr.Dataset()).get("factors") for own in (earlier, groups))
    if old is None or new is None or old.equals(new):
        return []
    return [name for name in ("supplied_fit", "resampled", "stability") if name in earlier]


def require_same_model(idata: InferenceData | None, fit: xr.Dataset | None) -> None:
    """One result holds one model of one matrix. `fit` is None for a user's own model."""

    def identity(dataset: xr.Dataset) -> tuple[Any, ...]:
        attrs, shape = dataset.attrs, [dataset.sizes[dim] for dim in ("doc", "term", "topic")]
        groups = dataset["groups"].values.tolist() if "groups" in dataset else None
        data = json.loads(attrs["record"]).get("data")
        return *shape, attrs["family"], attrs["n_fixed"], groups, data

    earlier = None if idata is None else groups_of(idata).get("fit")
    if earlier is None or "nmfcheck_format" not in earlier.attrs:
        return
    if fit is None or identity(fit) != identity(earlier):
        raise ValueError(
            f"idata holds another model or other counts: {earlier.attrs['family']}, k = "
            f"{earlier.sizes['topic']}. Leave out idata to get a result of its own."
        )


def save_result(idata: InferenceData, path: str | os.PathLike[str]) -> None:
    """Write a result as netCDF. An interruption leaves any older file at `path` whole.

    Examples
    --------
    >>> nc.save_result(idata, "result.nc")
    """
    with atomic_path(path) as scratch:
        idata.to_netcdf(str(scratch), engine="h5netcdf")


def load_result(path: str | os.PathLike[str]) -> InferenceData:
    """Read a result into memory and close its file.

    Examples
    --------
    >>> nc.save_result(idata, "result.nc")
    >>> nc.summary(nc.load_result("result.nc")) == nc.summary(idata)
    True
    """
    groups = groups_of(xr.load_datatree(netcdf_file(path), engine="h5netcdf"))
    for dataset in groups.values():
        check_format(dataset, path)
    return with_groups(None, groups)
