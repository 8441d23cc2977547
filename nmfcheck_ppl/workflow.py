"""`check`: fit, bootstrap, posterior and predictive checks, in one result."""

import os
from collections.abc import Mapping
from typing import Any

import xarray as xr

from .checks.bootstrap import uses_own_model
from .checks.examine import examine_own_model, examine_subject
from .checks.group_test import group_test
from .checks.groupings import read_groupings
from .checks.mimno_blei import mimno_blei_groups
from .checks.predictive import predictive_groups
from .checks.settings import Method, Settings
from .checks.statistics import Choices
from .data.counts import as_counts
from .fitting.api import Backend, family_of
from .fitting.fit import Fit
from .fitting.subject import REFIT_TOL, prepare
from .models.families import Family
from .models.priors import Prior
from .posterior.api import SAMPLERS, Sampler, posterior_groups
from .posterior.chains import Schedule
from .results.inference_data import InferenceData, with_groups
from .results.left_out import optional_step
from .runtime.arguments import one_of


def check(
    X: Any,
    k: int | None = None,
    *,
    fit: Fit | None = None,
    family: str | Family | None = None,
    prior: Prior | None = None,
    fixed_factors: Any = None,
    model: Any = None,
    model_kwargs: Mapping[str, Any] | None = None,
    site: str = "counts",
    init: Mapping[str, Any] | None = None,
    group_by: Any = None,
    block: Any = None,
    statistics: Choices = None,
    n_outer: int | None = None,
    n_inner: int | None = None,
    method: Method = "bias_corrected",
    tol: float = REFIT_TOL,
    posterior: bool = True,
    sampler: Sampler = "auto",
    chains: int = 4,
    draws: int | None = None,
    warmup: int | None = None,
    alpha: float = 0.05,
    executor: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    backend: Backend = "auto",
    seed: int | None = None,
    progress: bool = True,
) -> InferenceData:
    """Fit a topic model and run every check on it. Read the result with `summary`.

    Parameters
    ----------
    X : documents x terms matrix
    k, fit, family, prior, fixed_factors
        The model, as for `bootstrap`.
    model, model_kwargs, site, init
        Or your own NumPyro model, as for `bootstrap`.
    group_by, block : metadata column or labels, optional
        Also ask whether these groups use the topics differently: see `compare_groups`.
    statistics : name, function, list of them, or dict of functions, optional
        More statistics, for both the bootstrap and the predictive checks.
    n_outer, n_inner, method, tol, alpha, executor, checkpoint, backend
        As for `bootstrap`.
    posterior : bool
        Also sample the posterior, and run the predictive and Mimno-Blei checks. The real-valued
        families have no posterior.
    sampler, chains, draws, warmup
        As for `sample_posterior`.
    seed : int, optional
    progress : bool

    Returns
    -------
    InferenceData
        The groups of `bootstrap`, `sample_posterior`, `predictive_checks`, `mimno_blei` and
        `compare_groups`. A step after the bootstrap that fails is left out with a warning, and
        the group ``left_out`` keeps its reason for `summary`.
    """
    settings = Settings.checked(
        method, n_outer, n_inner, alpha, executor, checkpoint, seed, progress
    )
    Schedule.checked(chains, draws, warmup)
    one_of(sampler, "sampler", SAMPLERS)
    run: dict[str, Any] = {"seed": settings.seed, "progress": progress}
    schedule: dict[str, Any] = {"chains": chains, "draws": draws, "warmup": warmup}
    groups: dict[str, xr.Dataset]

    if uses_own_model(
        model, model_kwargs, site, init, backend, k, fit, family, prior, fixed_factors
    ):
        if group_by is not None or block is not None or sampler not in ("auto", "nuts"):
            raise ValueError(
                "Your own model is sampled by NUTS and has no topics to compare by group, so leave "
                "out sampler, group_by and block. misfit(idata, by=...) ranks its groups."
            )
        from .plugin.model import fit_own_model  # NumPyro is slow to import
        from .plugin.posterior import own_posterior_groups, own_predictive_groups

        own = fit_own_model(X, model, model_kwargs, site, init, tol=tol, **run)
        groups = examine_own_model(own, settings, statistics)
        if posterior:
            with optional_step(groups, "posterior"):
                sampled, vectors = own_posterior_groups(own, **schedule, **run)
                groups |= sampled
        if "posterior" in groups:
            with optional_step(groups, "predictive"):
                groups |= own_predictive_groups(own, vectors, statistics, alpha, **run)
        return with_groups(None, groups)

    family = family_of(family, fit)
    counts = as_counts(X, support=family.support)
    if len(read_groupings(counts, group_by, block)) > 1:  # this refuses bad labels before the work
        raise ValueError("check() takes one grouping. mimno_blei() takes several.")
    subject = prepare(
        counts, k, fit=fit, family=family, prior=prior, fixed_factors=fixed_factors,
        backend=backend, **run,
    )  # fmt: skip
    groups = examine_subject(subject, settings, statistics, tol, backend)
    with optional_step(groups, "group_test"):
        for grouping in read_groupings(counts, group_by, block, subject.data.frame.docs).values():
            groups["group_test"] = group_test(subject, grouping, settings.seed)
    if posterior and family.support == "counts":
        with optional_step(groups, "posterior"):
            groups |= posterior_groups(subject, sampler=sampler, **schedule, **run)
    if "posterior" in groups:
        states = groups["posterior_states"]
        with optional_step(groups, "predictive"):
            groups |= predictive_groups(subject, states, statistics=statistics, alpha=alpha, **run)
        with optional_step(groups, "mimno_blei"):
            groups |= mimno_blei_groups(subject, states, group_by=group_by, block=block, **run)
    return with_groups(None, groups)
