"""The `posterior_states` group: whole parameter states, from which the checks start."""

import json
from dataclasses import asdict
from typing import Any

import numpy as np
import xarray as xr

from ..data.counts import Counts, as_counts
from ..fitting.fit import Fit
from ..fitting.subject import Subject
from ..fitting.trimmed import Trimmed
from ..models.estimates import Estimates
from ..models.families import as_family
from ..models.priors import Prior
from ..results.inference_data import InferenceData, group
from ..results.netcdf import attributes, storable
from .chains import Run, draw_coords


def whole_state(subject: Subject, estimates: Estimates) -> dict[str, np.ndarray]:
    """What the group keeps of one state: arrays at the trimmed shape."""
    state = {"loadings": estimates.loadings[0], "factors": estimates.factors[0]}
    if subject.fit.family.has_dispersion:
        by = getattr(subject.fit.family, "by", "shared")
        values = estimates[3 if by == "term" else 2][0]
        state["dispersion"] = values[0] if by == "shared" else values
    return state


def states_group(subject: Subject, prior: Prior, run: Run) -> xr.Dataset:
    """Loadings are expected counts and topics sum to 1. Empty rows and columns hold 0."""
    fit, data = subject.fit, subject.data
    by = getattr(fit.family, "by", "shared")
    dims = {"loadings": ("doc", "topic"), "factors": ("term", "topic"), "dispersion": (by,)}
    variables: dict[str, Any] = {}
    for name, values in run.states.items():
        if values.ndim > 2:
            mask = data.frame.terms if dims[name][0] == "term" else data.frame.docs
            trimmed, values = (
                values,
                np.zeros((*values.shape[:2], len(mask), *values.shape[3:]), "f"),
            )
            values[:, :, mask] = trimmed
        variables[name] = (("chain", "draw", *dims[name])[: values.ndim], values)
    labels = {"doc": data.counts.docs, "term": data.counts.terms, "topic": fit.labels[2]}
    coords = draw_coords(run.states["loadings"]) | {"draw": run.kept}
    attrs = attributes(
        family=fit.family.name,
        prior=json.dumps(asdict(prior), default=float),
        n_fixed=fit.n_fixed,
        data=data.fingerprint,
    )
    return xr.Dataset(variables, coords | {n: storable(v) for n, v in labels.items()}, attrs)


def read_prior(states: xr.Dataset) -> Prior:
    return Prior(**json.loads(states.attrs["prior"]))


def n_states(states: xr.Dataset) -> int:
    return states.sizes["chain"] * states.sizes["draw"]


def spread_states(states: xr.Dataset, n: int) -> np.ndarray:
    """The numbers of `n` evenly spread states. They repeat if there are fewer."""
    return np.arange(n) * n_states(states) // n


def read_state(states: xr.Dataset, number: int) -> Estimates:
    """One state at the input's shape. They are numbered chain by chain."""
    where = divmod(number % n_states(states), states.sizes["draw"])
    variables = states.variables
    estimates = Estimates.of(*(variables[n].values[where][None] for n in ("loadings", "factors")))
    if "dispersion" in variables:
        values = variables["dispersion"]
        estimates[3 if "term" in values.dims else 2][0] = values.values[where]
    return estimates


def read_posterior(X: Any, idata: InferenceData) -> tuple[Subject, xr.Dataset]:
    """A result's states, and the counts beside the last of them, if these are the same counts."""
    states = group(idata, "posterior_states", "sample_posterior() or check(), given k or a fit")
    counts = as_counts(X)
    if Trimmed.of(counts).fingerprint != states.attrs["data"]:
        raise ValueError(
            "These are not the counts that the posterior was sampled from, in the same order."
        )
    fit = Fit.from_estimates(
        read_state(states, -1),
        (counts.docs, counts.terms, states.indexes["topic"]),
        as_family(states.attrs["family"]),
        prior=read_prior(states),
        n_fixed=int(states.attrs["n_fixed"]),
    )
    return as_given(counts, fit), states


def as_given(counts: Counts, fit: Fit) -> Subject:
    """The counts beside a fit that is not polished."""
    return Subject(Trimmed.of(counts, fit.estimates(counts).factors[0, :, : fit.n_fixed]), fit)
