"""`bootstrap`: the goodness-of-fit test, from labelled counts to InferenceData.

replicates.py holds the algorithm, pvalues.py its last step, and reduction.py its second null.
"""

import os
from collections.abc import Callable, Mapping
from typing import Any

from ..fitting.api import BACKENDS, Backend
from ..fitting.fit import Fit
from ..fitting.subject import REFIT_TOL, prepare
from ..models.families import Family
from ..models.priors import Prior
from ..results.inference_data import InferenceData, groups_of, require_same_model, with_groups
from ..runtime.arguments import one_of
from .examine import examine_own_model, examine_subject
from .settings import Method, Settings
from .statistics import Choices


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
        With the groups ``bootstrap``, ``misfit``, ``symptoms``, ``fit``, ``documents`` and
        ``terms``; and ``exposures`` if all topics are fixed.
    """
    settings = Settings.checked(
        method, n_outer, n_inner, alpha, executor, checkpoint, seed, progress
    )
    if idata is not None:
        groups_of(idata)  # refuse anything else before the work
    if uses_own_model(
        model, model_kwargs, site, init, backend, k, fit, family, prior, fixed_factors
    ):
        from ..plugin.model import fit_own_model  # NumPyro is slow to import

        require_same_model(idata, None)
        own = fit_own_model(
            X, model, model_kwargs, site, init, tol=tol, seed=settings.seed, progress=progress
        )
        return with_groups(idata, examine_own_model(own, settings, statistics))
    subject = prepare(
        X, k, fit=fit, family=family, prior=prior, fixed_factors=fixed_factors, backend=backend,
        seed=settings.seed, progress=progress,
    )  # fmt: skip
    require_same_model(idata, subject.fit.to_dataset())
    return with_groups(idata, examine_subject(subject, settings, statistics, tol, backend))


def uses_own_model(
    model: Any, model_kwargs: Any, site: str, init: Any, backend: str, *built_in: Any
) -> bool:
    """Whether a call names a user's model. It must not also describe one of the package's."""
    one_of(backend, "backend", BACKENDS)
    if model is None and (model_kwargs is not None or site != "counts" or init is not None):
        raise ValueError(
            "model_kwargs, site and init belong to model=. To start from a Fit, use fit=."
        )
    if model is not None and any(argument is not None for argument in built_in):
        raise ValueError("model= replaces k, fit, family, prior and fixed_factors. Leave them out.")
    if model is not None and backend == "numba":
        raise ValueError("Your own model runs in JAX, so leave out backend.")
    return model is not None
