"""The `posterior_states` group: whole parameter states, from which the checks start."""

import json
from dataclasses import asdict
from typing import Any

import numpy as np
import xarray as xr

from ..data.counts import Counts
from ..families.family import Family, as_family
from ..fits.adjusting import group_codes
from ..fits.fit import Fit
from ..fits.fitted_topics import FittedTopics
from ..parameters.estimates import Estimates
from ..parameters.priors import Prior
from ..parameters.trimmed import Trimmed
from ..posterior.chains import Run, Values, draw_coords
from ..results.inference_data import InferenceData, group
from ..results.left_out import Lacking
from ..results.netcdf import attributes, storable


def whole_state(family: Family, estimates: Estimates) -> Values:
    """What the group keeps of one state: arrays at the trimmed shape."""
    state = {"loadings": estimates.loadings[0], "factors": estimates.factors[0]}
    if by := family.dispersion_by:
        dispersion = estimates.dispersion(by).ravel()
        state["dispersion"] = dispersion[0] if by == "shared" else dispersion
    if estimates.is_adjusted:
        state["adjustments"] = estimates.adjustments[0].T
    return state


def states_group(topics: FittedTopics, prior: Prior | None, run: Run) -> xr.Dataset:
    """Loadings are expected counts and topics sum to 1. Empty rows and columns hold 0."""
    fit, data = topics.fit, topics.data
    by = fit.family.dispersion_by
    dims = {"loadings": ("doc", "topic"), "factors": ("term", "topic"), "dispersion": (by,)}
    dims["adjustments"] = "term", "group"
    variables: dict[str, Any] = {}
    for name, values in run.states.items():
        whole = values
        if values.ndim > 2:
            mask = data.frame.terms if dims[name][0] == "term" else data.frame.docs
            shape = *values.shape[:2], len(mask), *values.shape[3:]
            whole = np.full(shape, name == "adjustments", np.float32)
            whole[:, :, mask] = values
        variables[name] = (("chain", "draw", *dims[name])[: values.ndim], whole)
    labels = {"doc": data.counts.docs, "term": data.counts.terms, "topic": fit.labels[2]}
    if fit.groups is not None:
        variables["groups"], labels["group"] = fit.groups, group_codes(fit.groups)[1]
    coords = draw_coords(run.states["loadings"]) | {"draw": run.kept}
    attrs = attributes(
        family=fit.family.name,
        prior=prior and json.dumps(asdict(prior), default=float),
        n_fixed=fit.n_fixed,
        data=data.fingerprint,
    )
    return xr.Dataset(variables, coords | {n: storable(v) for n, v in labels.items()}, attrs)


def states_of(counts: Counts, idata: InferenceData) -> xr.Dataset:
    """A result's states, if these are the same counts."""
    states = group(idata, "posterior_states", "sample_posterior() or check()")
    if Trimmed.of(counts).fingerprint != states.attrs["data"]:
        raise ValueError(
            "These are not the counts that the posterior was sampled from, in the same order."
        )
    return states


def spread_states(states: xr.Dataset, n: int) -> np.ndarray:
    """The numbers of `n` evenly spread states. They repeat if there are fewer."""
    return np.arange(n) * states.sizes["chain"] * states.sizes["draw"] // n


def read_state(states: xr.Dataset, number: int) -> Estimates:
    """One state at the input's shape. They are numbered chain by chain, and -1 is the last."""
    if "loadings" not in states:
        raise Lacking("It needs a model whose mean is the product of `loadings` and `factors`.")
    where, variables = divmod(number, states.sizes["draw"]), states.variables
    loadings, factors = (variables[name].values[where][None] for name in ("loadings", "factors"))
    by = as_family(states.attrs["family"]).dispersion_by
    plain = Estimates.of(loadings, factors, variables["dispersion"].values[where] if by else 1, by)
    if "groups" not in states:
        return plain
    return plain.adjusted(
        variables["adjustments"].values[where].T, group_codes(states["groups"])[0]
    )


def read_vector(states: xr.Dataset, number: int) -> np.ndarray:
    """One state of a user's model, in unconstrained coordinates."""
    return states.variables["vector"].values[divmod(number, states.sizes["draw"])].astype(float)


def read_prior(states: xr.Dataset) -> Prior:
    return Prior(**json.loads(states.attrs.get("prior", "{}")))


def last_topics(counts: Counts, states: xr.Dataset) -> FittedTopics:
    estimates, labels = read_state(states, -1), (counts.docs, counts.terms, states.indexes["topic"])
    facts: Values = {"prior": read_prior(states), "n_fixed": int(states.attrs["n_fixed"])}
    facts["groups"] = states.get("groups")
    fit = Fit.from_estimates(estimates, labels, as_family(states.attrs["family"]), **facts)
    return FittedTopics.of(counts, fit)
