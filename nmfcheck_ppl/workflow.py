"""`check`: fit, bootstrap, resampling, posterior and predictive checks, in one result."""

import os
from collections.abc import Mapping
from typing import Any

from .checks.bootstrap.procedure import examine
from .checks.bootstrap.settings import Method, Settings
from .checks.groupings import read_groupings
from .checks.groups.direct_test import group_test
from .checks.mimno_blei.mutual_information import mimno_blei_groups
from .checks.predictive.posterior_checks import add_predictive_groups
from .checks.resampling.resample import resampling_groups
from .families.family import Family
from .fits.fit import Fit
from .fits.fitted_topics import REFIT_TOL, FittedTopics
from .fits.fitting import Backend
from .models.choice import ModelChoice
from .parameters.priors import Prior
from .posterior.chains import Sampler, Schedule
from .results.inference_data import InferenceData, with_groups
from .results.left_out import optional_step
from .statistics.catalogue import Choices


def check(
    X: Any,
    k: int | None = None,
    *,
    fit: Fit | None = None,
    family: str | Family | None = None,
    prior: Prior | None = None,
    fixed_factors: Any = None,
    adjust_for: Any = None,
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
    k, fit, family, prior, fixed_factors, adjust_for
        The model, as for `bootstrap`.
    model, model_kwargs, site, init
        Or your own NumPyro model, as for `bootstrap`.
    group_by : metadata column or labels, optional
        Also ask whether these groups use the topics differently: see `compare_groups`.
    block : metadata column or labels, optional
        Clusters of documents, such as speeches or donors. They stay whole when the documents are
        resampled, and when the groups' labels are shuffled.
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
        The groups of `bootstrap`, `resample` (unless the model is your own), `sample_posterior`,
        `predictive_checks`, `mimno_blei` and `compare_groups`. A step after the bootstrap that
        fails is left out with a warning, and the group ``left_out`` keeps its reason.

    Examples
    --------
    >>> idata = nc.check(X, 2, n_outer=39, draws=50, warmup=50, seed=0)
    >>> "The model is rejected" in nc.summary(idata)
    True
    """
    settings = Settings.checked(
        method, n_outer, n_inner, alpha, executor, checkpoint, seed, progress
    )
    schedule, seed = Schedule.checked(sampler, chains, draws, warmup), settings.seed
    choice = ModelChoice(
        k, fit, family, prior, fixed_factors, model, model_kwargs, site, init, tol, backend,
        adjust_for,
    )  # fmt: skip
    choice.require_sampler(sampler)
    counts = choice.counts(X)
    blocks = None if block is None else counts.grouping(block)  # bad labels fail before the work
    block = None if group_by is None else block  # with no groups, there is nothing to shuffle
    if len(read_groupings(counts, group_by, block)) > 1:
        raise ValueError("check() takes one grouping. mimno_blei() takes several.")
    fitted, groups = examine(choice.fitted(counts, seed, progress), settings, statistics)
    if model is None:
        with optional_step(groups, "resampled"):
            groups |= resampling_groups(
                fitted.topics, fitted.topics.described, blocks, executor, settings.checkpoint, seed,
                progress,
            )  # fmt: skip
    if group_by is not None:
        with optional_step(groups, "group_test"):
            docs = fitted.topics.data.frame.docs
            (grouping,) = read_groupings(counts, group_by, block, docs).values()
            groups["group_test"] = group_test(fitted.topics, grouping, seed)
    if posterior:
        with optional_step(groups, "posterior"):
            groups |= fitted.posterior(schedule, seed, progress)
    if "posterior" in groups:
        with optional_step(groups, "predictive"):
            add_predictive_groups(groups, fitted, statistics, alpha, seed, progress)
        with optional_step(groups, "mimno_blei"):
            shown = FittedTopics.of(counts, fitted.topics.described)
            groups |= mimno_blei_groups(
                shown, group_by=group_by, block=block, seed=seed, progress=progress
            )
    return with_groups(None, groups)
