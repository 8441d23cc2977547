"""Run the bootstrap on a fitted model, and assemble the result's groups."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from ..fitting.api import Backend
from ..fitting.fitted import Evidence, Fitted
from ..fitting.subject import Subject
from ..fitting.trimmed import Trimmed
from ..models.families import Family, Multinomial, NegativeBinomial, Poisson, Tweedie
from ..results.data_groups import data_groups
from ..results.netcdf import attributes
from ..runtime.arguments import proportion
from ..runtime.fingerprint import fingerprint
from ..runtime.seeds import stream
from . import items, replicates
from .effect import effect
from .factor_model import FactorModel, Presenter
from .outcome import outcome
from .settings import Settings
from .shape import lower_tail, variance_trend
from .statistics import Choices, Statistic, choose_statistics, dispersion, kl
from .symptoms import symptoms

if TYPE_CHECKING:
    from ..plugin.model import OwnModel

_DIAGNOSE_BELOW = 0.05  # causes are looked for only where the usual level, or alpha, rejects


class NothingToTest(ValueError):
    """The model has as many parameters as the counts have cells."""


def examine_subject(
    subject: Subject, settings: Settings, statistics: Choices, tol: float, backend: Backend
) -> dict[str, xr.Dataset]:
    """The result's groups for one of the package's own models."""
    fit, (_, n_docs, n_terms) = subject.fit, subject.data.stack.shape
    if not subject.residual_freedom:
        raise NothingToTest(
            f"There is nothing to test: {fit.k} topics can reproduce {n_docs:,} x {n_terms:,} "
            "non-empty documents and terms exactly, so no residual freedom is left. Lower k."
        )
    estimator = subject.estimator(proportion(tol, "tol"), backend)
    settings.checkpoint.claim(
        data=subject.data.fingerprint, model=repr(estimator), fit=fingerprint(*subject.estimates)
    )
    observed, all_fixed = subject.fitted, fit.n_fixed == fit.k
    if all_fixed and fit.family == Poisson() and fit.prior is None:
        # A row's total says nothing about fixed topics, and would swamp the test of a short row.
        estimator = replace(estimator, family=Multinomial())
        observed = replace(observed, family=Multinomial())
    defaults = default_statistics(settings.method, fit.family)
    groups = examine_model(
        FactorModel.of(subject, estimator, shrink=settings.method == "bias_corrected"),
        observed,
        choose_statistics(defaults, statistics, Presenter.of(subject)),
        subject.data,
        settings,
        items.FIXED_MEASURES if all_fixed else items.MEASURES,
    )
    if all_fixed:
        groups["exposures"] = groups["exposures"].assign_coords(topic=fit.loadings["topic"])
    is_suspect = not groups["bootstrap"]["p_value"][0] > max(settings.alpha, _DIAGNOSE_BELOW)
    signs = symptoms(observed, fit.n_fixed, stream(settings.seed, "symptoms"), diagnose=is_suspect)
    return {"fit": fit.to_dataset(), **groups, "symptoms": signs}


def examine_own_model(
    own: "OwnModel", settings: Settings, statistics: Choices
) -> dict[str, xr.Dataset]:
    """The result's groups for a user's model."""
    settings.checkpoint.claim(
        data=own.data.fingerprint,
        model=f"{own.program.probe} {own.tol}",
        fit=fingerprint(own.vector),
    )
    chosen = choose_statistics(default_statistics(settings.method), statistics, own.present)
    return {
        "mode": own.to_dataset(),
        **examine_model(own, own.observed, chosen, own.data, settings),
    }


def examine_model(
    model: replicates.Model,
    observed: Evidence,
    statistics: dict[str, Statistic],
    data: Trimmed,
    settings: Settings,
    measures: dict[str, Statistic] = items.MEASURES,
) -> dict[str, xr.Dataset]:
    """The result's groups for any model."""
    values = np.array([measure(observed)[0] for measure in statistics.values()])
    settings.checkpoint.claim(statistics=[*statistics, fingerprint(values)])
    plan = replicates.Plan(model, statistics, measures, settings.n_inner, settings.seed)
    tally = replicates.run(
        plan, settings.n_outer, settings.executor, settings.checkpoint, settings.progress
    )
    rng = stream(settings.seed, "monte carlo error")
    has_dispersion = isinstance(observed, Fitted) and observed.family.has_dispersion
    absorbed = ("dispersion", "kl", "deviance") if has_dispersion else ()
    result = outcome(list(statistics), values, tally, settings.method, absorbed, rng)
    estimator = model.estimator if isinstance(model, FactorModel) and not has_dispersion else None
    result = result.assign(
        effect(observed, tally, settings.alpha, estimator, settings.seed)._asdict()
    )
    converged, retried, iterations = tally["refits"].reshape(-1, 3).T
    result.attrs = attributes(
        method=settings.method,
        alpha=settings.alpha,
        seed=settings.seed,
        n_refits=len(converged),
        n_unconverged=int((converged == 0).sum()),
        n_retried=int(retried.sum()),
        mean_iterations=iterations.mean(),
    )
    groups = {"bootstrap": result, "misfit": items.item_group(observed, tally, data)}
    if "exposure" in measures:
        groups["exposures"] = items.exposure_group(observed, tally, data, settings.alpha)
    return groups | data_groups(data.counts)


def default_statistics(method: str, family: Family | None = None) -> dict[str, Statistic]:
    """The first is the one that the verdict rests on."""
    chosen: list[Statistic] = [kl, dispersion] if method == "seto2017" else [dispersion, kl]
    if isinstance(family, NegativeBinomial):
        chosen = [lower_tail, *chosen]
    elif isinstance(family, Tweedie):
        chosen = [variance_trend, *chosen]
    return {statistic.__name__: statistic for statistic in chosen}
