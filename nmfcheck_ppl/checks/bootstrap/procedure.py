"""`bootstrap`: the goodness-of-fit test, from labelled counts to InferenceData."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ...families.family import Family
from ...fits.fit import Fit
from ...fits.fitted_topics import REFIT_TOL, FittedTopics
from ...fits.fitting import Backend
from ...models.choice import ModelChoice
from ...models.model import Model
from ...parameters.priors import Prior
from ...results.inference_data import (
    Groups,
    InferenceData,
    groups_of,
    require_same_model,
    with_groups,
)
from ...results.left_out import Lacking, optional_step
from ...results.netcdf import attributes, data_groups
from ...runtime.checkpoint import fingerprint
from ...runtime.spelling import option
from ...statistics.catalogue import Choices, choose_statistics
from ...statistics.dispersion import DISPERSION
from ...statistics.divergence import KL
from ...statistics.statistic import Measure, Statistic
from ..decision import USUAL_LEVEL
from ..exposures import exposure_group
from ..symptoms import symptoms
from ..trials import run_trials
from .effect import effect
from .items import FIXED_MEASURES, MEASURES, TOTALS, item_group
from .outcome import Null, outcome
from .pvalues import bias_corrected
from .replicates import Plan, Tally, run_replicates
from .settings import Method, Settings
from .spare_topics import SPARE_TOPICS, reduction


def bootstrap(
    X: Any,
    k: int | None = None,
    *,
    fit: Fit | None = None,
    family: str | Family | None = None,
    prior: Prior | None = None,
    fixed_factors: Any = None,
    adjust_for: Any = None,
    model: Callable[..., Any] | None = None,
    model_kwargs: Mapping[str, Any] | None = None,
    site: str = "counts",
    init: Mapping[str, Any] | None = None,
    n_outer: int | None = None,
    n_inner: int | None = None,
    statistics: Choices = None,
    method: Method = "bias_corrected",
    alpha: float = 0.05,
    tol: float = REFIT_TOL,
    idata: InferenceData | None = None,
    executor: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    backend: Backend = "auto",
    seed: int | None = None,
    progress: bool = True,
) -> InferenceData:
    """Test whether a topic model fits the counts, by the double parametric bootstrap.

    Parameters
    ----------
    X : documents x terms matrix
    k, family, prior, fixed_factors, adjust_for, backend
        The model, as for `fit`.
    fit : Fit, optional
        A fit of `X`, in place of `k`. One made elsewhere is polished first.
    model, model_kwargs, site, init : optional
        A NumPyro model of your own in place of `k`, its arguments, the name of its site for the
        counts, and starting values by site. The result has the group ``mode``, and ``fit`` too if
        the model has topics.
    n_outer, n_inner : int, optional
        Replicates of the data's fit, and of each replicate's fit. The defaults are 199 and 1;
        199 and 49 for "prepivot"; 25 and 25 for "seto2017".
    statistics : name, function, list of them, or dict of functions, optional
        Statistics beside the default ones. A function takes a SciPy CSR matrix and its `Fit`,
        and returns a number.
    method : {"bias_corrected", "prepivot", "seto2017"}
        How the second level is used. "prepivot" is Beran's double bootstrap. "seto2017" is the
        published algorithm, which rejects too many true models; use it only to reproduce work.
    alpha : float
        The level of the verdict.
    tol : float
        The refits' tolerance, as for `fit`.
    idata : InferenceData, optional
        Return a copy of this with the new groups added. If it holds a fit, that must be of the
        same model and counts; pass it as `fit` to keep its topics' order.
    executor : concurrent.futures.Executor or dask.distributed.Client, optional
        Where to run the replicates. The default is a thread for each core.
    checkpoint : path, optional
        Save progress here. The same call resumes from it, and gives the same result.
    seed : int, optional
    progress : bool

    Returns
    -------
    InferenceData
        With the groups ``bootstrap``, ``misfit``, ``trials``, ``symptoms``, ``fit``, ``documents``
        and ``terms``; and ``exposures`` if some topics are fixed.

    Examples
    --------
    >>> test = nc.bootstrap(X, 2, seed=0)["bootstrap"]
    >>> float(test["p_value"].sel(statistic="dispersion"))
    0.01
    """
    settings = Settings.checked(
        method, n_outer, n_inner, alpha, executor, checkpoint, seed, progress
    )
    choice = ModelChoice(
        k, fit, family, prior, fixed_factors, model, model_kwargs, site, init, tol, backend,
        adjust_for,
    )  # fmt: skip
    if idata is not None:
        groups_of(idata)  # refuse anything else before the work
    fitted = choice.fitted(X, settings.seed, progress)
    if idata is not None:
        require_same_model(idata, fitted.groups().get("fit"))
    return with_groups(idata, examine(fitted, settings, statistics)[1])


class NothingToTest(ValueError):
    """The model has as many parameters as the counts have cells."""


class _Bootstrap(NamedTuple):
    model: Model
    seed: int
    statistics: list[Statistic]
    null: Null
    tally: Tally


def examine(
    model: Model, settings: Settings, choices: Choices, *, explain: bool = True
) -> tuple[Model, Groups]:
    """The result's groups, and the model that they are of: a checkpoint may hold another fit."""
    settings.checkpoint.claim(data=model.data.fingerprint)
    model = model.resumed(settings.checkpoint)
    groups, topics = model.groups() | data_groups(model.data.counts), None
    with optional_step(groups, "topics", only_if_lacking=True):
        topics = model.topics
    if topics and not topics.residual_freedom:
        raise NothingToTest(
            f"There is nothing to test: {topics.fit.k} topics can reproduce these documents and "
            f"terms exactly, so no residual freedom is left. Lower {option('k')}."
        )
    all_fixed = topics is not None and topics.fit.n_fixed == topics.fit.k
    reduced = reduction(topics, settings.seed) if topics else None

    # The fit's own null.
    runs = [_run(model, settings, choices, FIXED_MEASURES if all_fixed else MEASURES)]

    # The null of its reduction, where topics that only fit noise could explain the first.
    n_spare = topics.fit.k - reduced.fit.k if topics and reduced else 0
    is_in_doubt = runs[0].null.may_be_due_to(n_spare, model.verdict_statistic)
    is_in_doubt &= settings.method == "bias_corrected"
    if is_in_doubt and reduced and (smaller := model.with_topics(reduced)):
        second = settings.part(f"reduced to {reduced.fit.k}")
        runs.append(_run(smaller.resumed(second.checkpoint), second, choices, TOTALS))

    test = _test_group(model, runs, settings, is_in_doubt and len(runs) == 1)
    if topics and not all_fixed:
        test["supported_topics"] = topics.fit.k - n_spare
        test.attrs |= {"k": topics.fit.k, "n_fixed": topics.fit.n_fixed}
    groups["bootstrap"] = test
    with optional_step(groups, "effect"):
        effects = [effect(run.model, run.tally, settings.alpha, run.seed) for run in runs]
        groups["bootstrap"] = test.assign(effects[0].joined(effects[-1])._asdict())
    with optional_step(groups, "misfit"):
        groups["misfit"] = item_group(model.prediction, runs[0].tally, model.data)
    if explain and topics and topics.fit.n_fixed and topics.fit.family.support == "counts":
        with optional_step(groups, "exposures"):
            groups["exposures"] = exposure_group(topics, settings.alpha, settings.seed)
    if explain:
        _add_explanations(groups, model, topics, settings)
    return model, groups


def _add_explanations(
    groups: Groups, model: Model, topics: FittedTopics | None, settings: Settings
) -> None:
    """The groups from which a cause and a next step are read."""
    is_suspect = not groups["bootstrap"]["p_value"][0] > max(settings.alpha, USUAL_LEVEL)
    best = None
    if topics:
        with optional_step(groups, "trials"), suppress(Lacking):
            groups["trials"], best = run_trials(topics, settings.seed)
            is_suspect |= bool(groups["trials"]["helps"].any())
    with optional_step(groups, "symptoms"):
        groups["symptoms"] = symptoms(model, topics, best, settings.seed, diagnose=is_suspect)


def _run(
    model: Model, settings: Settings, choices: Choices, measures: dict[str, Measure]
) -> _Bootstrap:
    first = model.verdict_statistic  # the verdict rests on the first
    defaults = [KL, DISPERSION] if settings.method == "seto2017" else [DISPERSION, KL]
    defaults = [first, *defaults] if first.tests_shape else defaults
    statistics = choose_statistics(defaults, choices, model.replicator.present)
    observed = np.array([statistic.value(model.prediction)[0] for statistic in statistics])
    settings.checkpoint.claim(statistics=[*(s.name for s in statistics), fingerprint(observed)])
    plan = Plan(model.replicator, statistics, measures, settings.n_inner, settings.seed)
    tally = run_replicates(plan, settings)
    return _Bootstrap(model, settings.seed, statistics, Null.of(observed, tally), tally)


def _test_group(
    model: Model, runs: list[_Bootstrap], settings: Settings, lacks_reduction: bool
) -> xr.Dataset:
    statistics, nulls = runs[0].statistics, [run.null for run in runs]
    reasons = [s.withheld_from_bootstrap(model.verdict_statistic.tests_shape) for s in statistics]
    if lacks_reduction and bias_corrected(*nulls[0])[0] <= max(settings.alpha, USUAL_LEVEL):
        reasons[0] = SPARE_TOPICS
    test = outcome(statistics, nulls, reasons, settings.method, settings.seed)
    refits = np.concatenate([run.tally["refits"] for run in runs])
    converged, retried, iterations = refits.reshape(-1, 3).T
    attrs = attributes(
        method=settings.method,
        alpha=settings.alpha,
        seed=settings.seed,
        n_refits=len(converged),
        n_unconverged=int((converged == 0).sum()),
        n_retried=int(retried.sum()),
        mean_iterations=iterations.mean(),
    )
    return test.assign_attrs(attrs)
