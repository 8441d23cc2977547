"""A fit's fields as an xarray Dataset, and back. docs/results.md describes the layout."""

import json
from dataclasses import asdict
from typing import Any

import pandas as pd
import xarray as xr

from ..families.family import as_family
from ..parameters.priors import Prior
from ..results.netcdf import attributes, metadata_of, metadata_variables, storable

_ARRAYS = ("loadings", "factors", "size_factors", "dispersion", "adjustments", "groups")


def encode(fields: dict[str, Any]) -> xr.Dataset:
    arrays = {name: fields[name] for name in _ARRAYS if fields[name] is not None}
    if fields["history"] is not None:
        for column, values in fields["history"].items():
            arrays[f"history_{column}"] = ("iteration", values.to_numpy())
    if fields["unseen_terms"]:
        arrays["unseen_terms"] = ("unseen_term", storable(fields["unseen_terms"]))
    if fields["metadata"] is not None:
        arrays |= metadata_variables(fields["metadata"])
    prior = fields["prior"]
    attrs = attributes(
        family=fields["family"].name,
        prior=prior and json.dumps(asdict(prior), default=float),
        n_fixed=fields["n_fixed"],
        deviance=fields["deviance"],
        converged=fields["converged"],
        record=json.dumps(fields["record"]),
    )
    return xr.Dataset(arrays, attrs=attrs)


def decode(dataset: Any) -> dict[str, Any]:
    attrs = dataset.attrs
    fields = {name: dataset.get(name) for name in _ARRAYS}
    if "history_deviance" in dataset:
        columns = {name: dataset[f"history_{name}"].values for name in ("deviance", "seconds")}
        fields["history"] = pd.DataFrame(columns).rename_axis("iteration")
    if "unseen_terms" in dataset:
        fields["unseen_terms"] = tuple(dataset["unseen_terms"].values.tolist())
    if "metadata_0" in dataset:
        fields["metadata"] = metadata_of(dataset)
    return fields | {
        "family": as_family(attrs["family"]),
        "prior": Prior(**json.loads(attrs["prior"])) if "prior" in attrs else None,
        "n_fixed": int(attrs["n_fixed"]),
        "deviance": float(attrs["deviance"]) if "deviance" in attrs else None,
        "converged": bool(attrs["converged"]),
        "record": json.loads(attrs["record"]),
    }
