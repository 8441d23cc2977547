"""`bootstrap`: the goodness-of-fit test, from labelled counts to InferenceData.

replicates.py holds the algorithm, and pvalues.py its last step.
"""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import xarray as xr

from ..fitting.api import Backend
from ..fitting.fit import Fit
from ..fitting.fitted import Evidence, Fitted
from ..fitting.subject import REFIT_TOL, Subject, prepare
from ..fitting.trimmed import Trimmed
from ..models.families import Family, Multinomial, NegativeBinomial, Poisson, Tweedie
from ..models.priors import Prior
from ..results.data_groups import data_groups
from ..results.inference_data import InferenceData, groups_of, with_groups
from ..results.netcdf import attributes
from ..runtime.arguments import one_of, proportion, whole_number
from ..runtime.checkpoint import Checkpoint
from ..runtime.fingerprint import fingerprint
from ..runtime.seeds import as_seed, stream
from ..runtime.tasks import n_workers
from . import items, replicates
from .effect import effect
from .factor_model import FactorModel, Presenter
from .outcome import outcome
from .pvalues import METHODS
from .shape import lower_tail, variance_trend
from .statistics import Choices, Statistic, choose_statistics, dispersion, kl
from .symptoms import symptoms

if TYPE_CHECKING:
    from ..plugin.model import OwnModel

_DEFAULT_SIZES = {"bias_corrected": (199, 1), "prepivot": (199, 49), "seto2017": (25, 25)}
_DIAGNOSE_BELOW = 0.1  # causes are looked for only where some usual level would reject
MAX_REFITS = 10_000_000


class NothingToTest(ValueError):
    """The model has as many parameters as the counts have cells."""


def bootstrap(
    X: Any,
    k: int | None = None,
    *,
    fit: Fit | None = None,
    family: str | Family | None = None,
    prior: Prior | None = None,
    fixed_factors: Any = None,
    model: Callable[..., Any] | None = None,
    model_kwargs: Mapping[str, Any] | None = None,
    site: str = "counts",
    init: Mapping[str, Any] | None = None,
    n_outer: int | None = None,
    n_inner: int | None = None,
    statistics: Choices = None,
    method: Literal["bias_corrected", "prepivot", "seto2017"] = "bias_corrected",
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
    k, family, prior, fixed_factors, backend
        The model, as for `fit`.
    fit : Fit, optional
        A fit of `X`, in place of `k`. One made elsewhere is polished first.
    model, model_kwargs, site, init : optional
        A NumPyro model of your own in place of `k`, its arguments, the name of its site for the
        counts, and starting values by site. The result has a group ``mode`` in place of ``fit``.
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
        Return a copy of this with the new groups added.
    executor : concurrent.futures.Executor or dask.distributed.Client, optional
        Where to run the replicates. The default is a thread for each core.
    checkpoint : path, optional
        Save progress here. The same call resumes from it, and gives the same result.
    seed : int, optional
    progress : bool

    Returns
    -------
    InferenceData
        With the groups ``bootstrap``, ``misfit``, ``fit``, ``documents`` and ``terms``.
    """
    settings = Settings.checked(
        method, n_outer, n_inner, alpha, executor, checkpoint, seed, progress
    )
    if idata is not None:
        groups_of(idata)  # refuse anything else before the work
    if uses_own_model(model, model_kwargs, init, k, fit, family, prior, fixed_factors):
        from ..plugin.model import fit_own_model  # NumPyro is slow to import

        own = fit_own_model(
            X, model, model_kwargs, site, init, tol=tol, seed=settings.seed, progress=progress
        )
        return with_groups(idata, examine_own_model(own, settings, statistics))
    subject = prepare(
        X, k, fit=fit, family=family, prior=prior, fixed_factors=fixed_factors, backend=backend,
        seed=settings.seed, progress=progress,
    )  # fmt: skip
    return with_groups(idata, examine_subject(subject, settings, statistics, tol, backend))


@dataclass(frozen=True)
class Settings:
    """How to run the bootstrap, whatever the model."""

    method: str
    n_outer: int
    n_inner: int
    alpha: float
    executor: Any
    checkpoint: Checkpoint
    seed: int
    progress: bool

    @classmethod
    def checked(
        cls,
        method: str,
        n_outer: int | None,
        n_inner: int | None,
        alpha: float,
        executor: Any,
        checkpoint: str | os.PathLike[str] | None,
        seed: int | None,
        progress: bool,
    ) -> "Settings":
        one_of(method, "method", list(METHODS))
        default_outer, default_inner = _DEFAULT_SIZES[method]
        n_outer = whole_number(default_outer if n_outer is None else n_outer, "n_outer", 2)
        n_inner = whole_number(default_inner if n_inner is None else n_inner, "n_inner", 1)
        whole_number(n_outer * (1 + n_inner), "The number of refits", 1, MAX_REFITS)
        n_workers(executor)
        saved = Checkpoint(checkpoint)
        seed = as_seed(saved.settings.get("seed") if seed is None else seed)
        saved.claim(method=method, n_outer=n_outer, n_inner=n_inner, seed=seed)
        return cls(
            method, n_outer, n_inner, proportion(alpha, "alpha"), executor, saved, seed, progress
        )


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
        FactorModel.of(subject, estimator),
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


def uses_own_model(model: Any, model_kwargs: Any, init: Any, *built_in: Any) -> bool:
    """Whether a call names a user's model. It must not also describe one of the package's."""
    if model is None and (model_kwargs is not None or init is not None):
        raise ValueError("model_kwargs and init belong to model=. To start from a Fit, use fit=.")
    if model is not None and any(argument is not None for argument in built_in):
        raise ValueError("model= replaces k, fit, family, prior and fixed_factors. Leave them out.")
    return model is not None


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
