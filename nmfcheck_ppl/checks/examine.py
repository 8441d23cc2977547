"""Run the bootstrap on a fitted model, and assemble the result's groups."""

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import xarray as xr

from ..fitting.api import Backend
from ..fitting.fitted import Evidence, Fitted
from ..fitting.subject import Subject
from ..fitting.trimmed import Trimmed
from ..models.families import Family, NegativeBinomial, Tweedie
from ..results.data_groups import data_groups
from ..results.netcdf import attributes
from ..runtime.arguments import proportion
from ..runtime.fingerprint import fingerprint
from ..runtime.seeds import stream
from . import items, replicates
from .effect import Effect, effect
from .factor_model import FactorModel, Presenter
from .outcome import Null, outcome
from .reduction import reduction
from .resuming import held_fit
from .settings import Settings
from .shape import lower_tail, variance_trend
from .statistics import Choices, Statistic, choose_statistics, deviance, dispersion, kl
from .symptoms import symptoms

if TYPE_CHECKING:
    from ..plugin.model import OwnModel

_DIAGNOSE_BELOW = 0.05  # causes are looked for only where the usual level, or alpha, rejects


class NothingToTest(ValueError):
    """The model has as many parameters as the counts have cells."""


class Run(NamedTuple):
    """One fit's bootstrap."""

    observed: Evidence
    statistics: dict[str, Statistic]
    null: Null
    tally: replicates.Tally
    effect: Effect


def examine_subject(
    subject: Subject, settings: Settings, statistics: Choices, tol: float, backend: Backend
) -> dict[str, xr.Dataset]:
    """The result's groups for one of the package's own models."""
    _, n_docs, n_terms = subject.data.stack.shape
    if not subject.residual_freedom:
        raise NothingToTest(
            f"There is nothing to test: {subject.fit.k} topics can reproduce {n_docs:,} x "
            f"{n_terms:,} non-empty documents and terms exactly, so no residual freedom is left. "
            "Lower k."
        )
    tol = proportion(tol, "tol")
    settings.checkpoint.claim(
        data=subject.data.fingerprint, model=repr(subject.estimator(tol, backend))
    )
    subject = held_fit(subject, settings.checkpoint)
    fit, all_fixed = subject.fit, subject.fit.n_fixed == subject.fit.k

    def run(one: Subject, settings: Settings, measures: dict[str, Statistic]) -> Run:
        model = FactorModel.of(one, one.estimator(tol, backend))
        defaults = default_statistics(settings.method, fit.family)
        chosen = choose_statistics(defaults, statistics, Presenter.of(one))
        observed = replace(one.fitted, family=model.estimator.family)
        return _run(model, observed, chosen, settings, measures)

    runs = [run(subject, settings, items.FIXED_MEASURES if all_fixed else items.MEASURES)]
    reduced = reduction(subject, backend, settings.seed)
    if settings.method == "bias_corrected" and _may_change(runs[0], fit.k - reduced.fit.k):
        second = settings.part(f"reduced to {reduced.fit.k}")
        runs.append(run(held_fit(reduced, second.checkpoint), second, items.TOTALS))

    groups = _groups(runs, subject.data, settings)
    if all_fixed:
        exposures = items.exposure_group(
            subject.fitted, runs[0].tally, subject.data, settings.alpha
        )
        groups["exposures"] = exposures.assign_coords(topic=fit.loadings["topic"])
    else:
        groups["bootstrap"]["supported_topics"] = reduced.fit.k
        groups["bootstrap"].attrs |= {"k": fit.k, "n_fixed": fit.n_fixed}
    is_suspect = not groups["bootstrap"]["p_value"][0] > max(settings.alpha, _DIAGNOSE_BELOW)
    rng = stream(settings.seed, "symptoms")
    signs = symptoms(subject.fitted, fit.n_fixed, rng, diagnose=is_suspect)
    return {"fit": fit.to_dataset(), **groups, "symptoms": signs}


def examine_own_model(
    own: "OwnModel", settings: Settings, statistics: Choices
) -> dict[str, xr.Dataset]:
    """The result's groups for a user's model."""
    settings.checkpoint.claim(data=own.data.fingerprint, model=f"{own.program.probe} {own.tol}")
    mode = settings.checkpoint.part("fit")
    mode.arrays = mode.arrays or {"vector": own.vector, "scales": own.scales}
    own = replace(own, vector=mode.arrays["vector"], scales=mode.arrays["scales"])
    settings.checkpoint.claim(fit=fingerprint(own.vector))
    chosen = choose_statistics(default_statistics(settings.method), statistics, own.present)
    run = _run(own, own.observed, chosen, settings, items.MEASURES)
    return {"mode": own.to_dataset(), **_groups([run], own.data, settings)}


def default_statistics(method: str, family: Family | None = None) -> dict[str, Statistic]:
    """The first is the one that the verdict rests on."""
    chosen: list[Statistic] = [kl, dispersion] if method == "seto2017" else [dispersion, kl]
    if isinstance(family, NegativeBinomial):
        chosen = [lower_tail, *chosen]
    elif isinstance(family, Tweedie):
        chosen = [variance_trend, *chosen]
    return {statistic.__name__: statistic for statistic in chosen}


def _run(
    model: replicates.Model,
    observed: Evidence,
    statistics: dict[str, Statistic],
    settings: Settings,
    measures: dict[str, Statistic],
) -> Run:
    values = np.array([measure(observed)[0] for measure in statistics.values()])
    settings.checkpoint.claim(statistics=[*statistics, fingerprint(values)])
    plan = replicates.Plan(model, statistics, measures, settings.n_inner, settings.seed)
    tally = replicates.run(
        plan, settings.n_outer, settings.executor, settings.checkpoint, settings.progress
    )
    is_plain = isinstance(model, FactorModel) and not _has_dispersion(observed)
    estimator = model.estimator if isinstance(model, FactorModel) and is_plain else None
    size = effect(observed, tally, settings.alpha, estimator, settings.seed)
    return Run(observed, statistics, Null.of(values, tally), tally, size)


def _may_change(run: Run, n_unsupported: int) -> bool:
    """Whether topics that only fit noise could be the reason for where the data lie."""
    # They take in noise, so they can make the dispersion too low, but never too high.
    is_ruled_out = next(iter(run.statistics.values())) is dispersion and run.null.z[0] > 0
    return n_unsupported > 0 and not is_ruled_out and not run.null.is_beyond_doubt(n_unsupported)


def _has_dispersion(observed: Evidence) -> bool:
    return isinstance(observed, Fitted) and observed.family.has_dispersion


def _groups(runs: list[Run], data: Trimmed, settings: Settings) -> dict[str, xr.Dataset]:
    """The groups that any model has, from its bootstrap and, if there is one, its reduction's."""
    first = runs[0]
    absorbed = (dispersion, kl, deviance) if _has_dispersion(first.observed) else ()
    result = outcome(
        list(first.statistics),
        [run.null for run in runs],
        settings.method,
        [statistic in absorbed for statistic in first.statistics.values()],
        stream(settings.seed, "monte carlo error"),
    ).assign(first.effect.joined(runs[-1].effect)._asdict())
    refits = np.concatenate([run.tally["refits"] for run in runs])
    converged, retried, iterations = refits.reshape(-1, 3).T
    result.attrs = attributes(
        method=settings.method,
        alpha=settings.alpha,
        seed=settings.seed,
        n_refits=len(converged),
        n_unconverged=int((converged == 0).sum()),
        n_retried=int(retried.sum()),
        mean_iterations=iterations.mean(),
    )
    misfit = items.item_group(first.observed, first.tally, data)
    return {"bootstrap": result, "misfit": misfit, **data_groups(data.counts)}
