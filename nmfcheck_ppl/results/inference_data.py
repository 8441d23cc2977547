"""A result's groups. ArviZ's InferenceData is an xarray DataTree."""

import json
import os
from collections.abc import Mapping
from typing import Any

import xarray as xr

from ..runtime.files import atomic_path
from .netcdf import check_format, netcdf_file

InferenceData = Any
Groups = dict[str, xr.Dataset]


def groups_of(idata: InferenceData) -> dict[str, xr.Dataset]:
    """The top-level groups by name."""
    if not isinstance(idata, xr.DataTree):
        raise ValueError(
            f"Expected an ArviZ InferenceData, got {type(idata).__name__}. Make one with check()."
        )
    return {name: node.to_dataset() for name, node in idata.children.items()}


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
    tree = xr.DataTree() if idata is None else idata.copy().drop_nodes(stale)
    for name, dataset in groups.items():
        tree[name] = xr.DataTree(dataset)
    return tree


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
