"""`fit`: from labelled counts to a labelled fit."""

import time
import warnings
from dataclasses import replace
from functools import partial
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
import xarray as xr

from ..data.counts import Counts, as_counts
from ..data.labels import refuse_nul, show_some
from ..families.family import Family, as_family
from ..parameters.estimates import Estimates
from ..parameters.priors import Prior
from ..parameters.trimmed import Trimmed
from ..results.left_out import Lacking
from ..runtime.arguments import one_of, proportion, whole_number
from ..runtime.progress import progress_bar
from ..runtime.seeds import as_seed, stream
from ..runtime.spelling import option
from ..runtime.threads import serial_blas
from ..solver.estimator import Estimator
from ..solver.search import converge, default_n_starts, search, search_with_groups
from .adjusting import are_same_groups, confounding, group_codes, read_groups, taken_out
from .alignment import match_labels, warn_if_by_position
from .fit import Fit
from .held_out import COUNT_FAMILIES, Sample, simplest_of_the_best
from .matching import topic_columns

AUTO = "auto"
MAX_K = 500
MAX_PARAMETERS = 500_000_000
MAX_VISITED_CELLS = 20_000_000_000  # for the families that must visit every zero
MAX_GROUPS = 1000
MAX_TOTAL = 2**53
REFIT_TOL = 0.01  # a stricter one leaves the statistics unmoved (docs/method.md)
_ROUGH_TOL = 0.03
_CHEAP_TO_POLISH = 20_000  # nonzeros
Backend = Literal["auto", "numba", "jax"]
BACKENDS = get_args(Backend)


def fit(
    X: Any,
    k: int | None = None,
    *,
    family: str | Family | None = None,
    prior: Prior | None = None,
    init: Fit | None = None,
    fixed_factors: Any = None,
    adjust_for: Any = None,
    n_starts: int | None = None,
    tol: float | None = None,
    backend: Backend = "auto",
    seed: int | None = None,
    progress: bool = True,
) -> Fit:
    """Fit a topic model by minimum KL divergence, or by MAP under a prior.

    Parameters
    ----------
    X : documents x terms matrix
        NumPy, SciPy sparse, pandas, xarray, AnnData or `Counts`.
    k : int
        The number of topics, fixed ones included. `init` or `fixed_factors` can supply it.
    family : str or Family
        "poisson" (the default, unless `init` has another), "multinomial", "bursty",
        "negative_binomial", "gaussian", "gamma", or an object such as
        ``NegativeBinomial(by="term")`` or ``Tweedie(1.5)``. "auto" takes the family of counts that
        predicts held-out cells best, or the simplest within one standard error of it.
    prior : Prior, optional
        Find the posterior mode in log or softmax coordinates: NumPyro's least potential energy.
    init : Fit, optional
        The one start. It brings its family, but not its prior or its fixed topics.
    fixed_factors : terms x topics table, Counts or Fit, optional
        Topics to hold fixed, such as known signatures, matched to the terms by label.
    adjust_for : metadata column or labels, optional
        Batches or other groups, each of which gets a multiplier for each term, shrunk towards 1.
    n_starts : int, optional
        The most starts to race. The default is 16 on small matrices, falling to 6 on large ones,
        or to 4 if they are dense; for a real-valued family it is 2.
    tol : float, optional
        Stop once the last quarter of the iterations has gained less than this many null standard
        deviations of the KL, which is about sqrt(nonzeros / 2). The default is 0.01, or 0.001 up
        to 20,000 nonzeros.
    backend : {"auto", "numba", "jax"}
        The pass over the counts. "auto" takes Numba; "jax" runs on JAX's default device.
    seed : int, optional
    progress : bool

    Returns
    -------
    Fit

    Examples
    --------
    >>> nc.fit([[2, 4], [1, 2]], 1).size_factors.round(3).values
    array([6., 3.])
    """
    began = time.perf_counter()
    counts, seed = as_counts(X, support=family_of(family, init).support), as_seed(seed)
    if family == AUTO:
        model = {"init": init, "fixed_factors": fixed_factors, "adjust_for": adjust_for}
        family = best_family(counts, k, seed=seed, progress=progress, **model)
    family = family_of(family, init)
    fixed = fixed_table(fixed_factors, counts)
    k = check_k(k, counts, family, init, fixed.shape[1])
    n_fixed, groups = fixed.shape[1], groups_to_adjust(counts, adjust_for, init, family, k)
    if init is not None and n_starts not in (None, 1):
        raise ValueError("init means one start, so n_starts must be left out.")
    if prior is not None and (not isinstance(prior, Prior) or family.support != "counts"):
        raise ValueError(f"prior must be a Prior, and the family one of counts; got {prior!r}.")

    # The solver's floors and the priors expect topics that sum to about 1.
    scales = np.concatenate([fixed.sum(axis=0), np.ones(k - n_fixed)])
    unit_fixed = fixed.to_numpy() / scales[:n_fixed]
    data = Trimmed.of(counts, unit_fixed)
    if n_fixed == k:
        check_explained(data, unit_fixed)
    if tol is None:
        tol = REFIT_TOL if len(data.batch.values) > _CHEAP_TO_POLISH else REFIT_TOL / 10
    estimator = Estimator(family, prior, n_fixed, proportion(tol, "tol"), choose_backend(backend))
    with progress_bar(progress, "Fitting", None, "iterations") as bar, serial_blas():
        if init is not None:
            start = data.frame.trim(_usable_start(init, counts, unit_fixed, family, groups))
            solution, n_starts = converge(estimator, data.batch, start, on_iteration=bar.update), 1
        else:
            default = 1 if n_fixed == k else default_n_starts(data.batch, k, family, n_fixed)
            n_starts = whole_number(default if n_starts is None else n_starts, "n_starts", 1)
            find = partial(search, estimator, data.batch)
            if groups is not None:
                codes, names = group_codes(groups)
                kept = codes[data.frame.docs], len(names)
                find = partial(search_with_groups, estimator, data.batch, *kept)
            solution = find(
                k, unit_fixed[data.frame.terms], n_starts, stream(seed, "starts"),
                on_iteration=bar.update,
            )  # fmt: skip
        estimates = _present(solution.estimates, estimator, scales, sort=init is None)
        deviance = float(family.deviances(data.batch, estimates).sum())
    result = Fit.from_estimates(
        data.frame.restore_estimates(estimates),
        (counts.docs, counts.terms, init.labels[2] if init else _topic_names(fixed, k)),
        family,
        prior=prior,
        n_fixed=n_fixed,
        deviance=deviance,
        converged=bool(solution.converged[0]),
        history=solution.history(began),
        record={"seed": seed, "n_starts": n_starts, "tol": tol, "data": data.fingerprint},
        groups=groups,
        metadata=counts.metadata.copy(),
    )
    if groups is not None:
        if caution := confounding(estimates, result.labels[2], groups.attrs["name"]):
            warnings.warn(caution, stacklevel=2)
        else:
            rough, known = replace(estimator, tol=_ROUGH_TOL), unit_fixed[data.frame.terms]
            with serial_blas():
                plain = search(rough, data.batch, k, known, 2, stream(seed, "plain"), shake=False)
            caution = taken_out(plain.estimates, estimates.groups[0], groups.attrs["name"])
        result.record.update({"confounding": caution} if caution else {})
    if n_fixed and not family.fixes_totals:
        exact = np.hstack([fixed.to_numpy(), result.factors.values[:, n_fixed:]])
        result = replace(result, factors=result.factors.copy(data=exact))
    return result


def family_of(family: str | Family | None, given: Fit | None) -> Family:
    """The family asked for, or else that of the given fit, or else Poisson, as for "auto"."""
    if given is not None and not isinstance(given, Fit):
        raise ValueError(
            f"Expected a Fit, got {type(given).__name__}. Make one with fit(), "
            "Fit.from_estimator() or Fit.from_factors()."
        )
    return as_family(
        "poisson" if family == AUTO else family or (given.family if given else "poisson")
    )


def best_family(counts: Counts, k: int | None, *, seed: int, **options: Any) -> Family:
    """What "auto" means for these counts. The options are those of `fit`."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # the real fit gives them
        rough = fit(counts, k, family="poisson", tol=_ROUGH_TOL, seed=seed, **options)
    whole = rough.estimates(counts)
    data = Trimmed.of(counts, whole.factors[0, :, : rough.n_fixed])
    try:
        sample = Sample.of(data.batch, data.frame.trim(whole), rough.family, rough.n_fixed, seed)
    except Lacking:  # so few counts speak against no family
        return rough.family
    return simplest_of_the_best(sample.under(COUNT_FAMILIES))


def groups_to_adjust(
    counts: Counts, adjust_for: Any, given: Fit | None, family: Family, k: int
) -> xr.DataArray | None:
    """Each document's group: those asked for, or else those of the given fit."""
    if adjust_for is None and given is not None and given.groups is not None:
        order = match_labels(counts.docs, given.labels[0], "document", "the fit")
        adjust_for = pd.Series(
            given.groups.values[order], counts.docs, name=given.groups.attrs["name"]
        )
    if adjust_for is None:
        return None
    if family.support != "counts":
        raise ValueError(f"{option('adjust_for')} needs a family of counts, not {family}.")
    groups = read_groups(counts, adjust_for)
    n_groups, name = len(group_codes(groups)[1]), groups.attrs["name"]
    if not 2 <= n_groups <= len(groups) / 2:
        raise ValueError(
            f"{option('adjust_for')} needs at least two groups, with on average two or more "
            f"documents each. {name!r} has {n_groups:,} for {len(groups):,} documents."
        )
    whole_number(n_groups, "The number of groups to adjust for", 2, MAX_GROUPS)
    whole_number(n_groups * len(counts.terms) * k, "Groups x terms x topics", 1, MAX_PARAMETERS)
    return groups


def choose_backend(backend: Backend) -> Literal["numba", "jax"]:
    """Nothing measured shows JAX to be faster on any device (docs/performance.md)."""
    one_of(backend, "backend", BACKENDS)
    return "jax" if backend == "jax" else "numba"


def fixed_table(fixed_factors: Any, counts: Counts, name: str = "fixed_factors") -> pd.DataFrame:
    """In the order of the counts' terms."""
    if fixed_factors is None:
        return pd.DataFrame(np.empty((len(counts.terms), 0)))
    table = topic_columns(fixed_factors, name)
    if not table.index.isin(counts.terms).any() and table.columns.isin(counts.terms).all():
        table = table.T if table.shape[1] == len(counts.terms) else table
    order = match_labels(counts.terms, table.index, "term", f"the {name}")
    warn_if_by_position(counts.terms, table.index, f"the {name}")
    table = table.iloc[order]
    refuse_nul(table.columns, "topic")
    if not table.any().all():
        raise ValueError(
            f"These fixed topics are all zero: {show_some(table.columns[~table.any()])}."
        )
    return table


def check_k(
    k: int | None, counts: Counts, family: Family, init: Fit | None = None, n_fixed: int = 0
) -> int:
    """The number of topics, if it is possible and the problem is within the limits."""
    if k is None and init is None and not n_fixed:
        raise ValueError(f"Give {option('k')}, the number of topics.")
    k = whole_number((init.k if init else n_fixed) if k is None else k, "k", 1, MAX_K)
    n_docs, n_terms = counts.shape
    if init is not None and k != init.k:
        raise ValueError(f"{option('k')} is {k}, but the given fit has {init.k} topics.")
    if k < n_fixed:
        raise ValueError(
            f"{option('k')} is {k}, but {option('fixed_factors')} alone has {n_fixed} topics."
        )
    if k > n_fixed and (k - n_fixed > n_docs or k > n_terms):
        raise ValueError(
            f"{option('k')} is {k}, but {n_docs:,} documents x {n_terms:,} terms can hold at most "
            f"{min(n_docs + n_fixed, n_terms)} topics."
        )
    sizes = [((n_docs + n_terms) * k, MAX_PARAMETERS, "parameters")]
    if not family.skips_zeros:
        sizes.append((n_docs * n_terms, MAX_VISITED_CELLS, f"cells for the {family} family"))
    if family.support == "counts":
        sizes.append((counts.matrix.data.sum(dtype=float), MAX_TOTAL, "counts in all"))
    for size, limit, what in sizes:
        if size > limit:
            raise ValueError(f"This fit has {size:,.0f} {what}; the limit is {limit:,}.")
    return k


def check_explained(data: Trimmed, fixed: np.ndarray) -> None:
    impossible = data.frame.terms & ~fixed.any(axis=1)
    if impossible.any():
        raise ValueError(
            f"These terms occur, but every fixed topic gives them a rate of 0: "
            f"{show_some(data.counts.terms[impossible])}. Drop them, or add a free topic with k."
        )


def _usable_start(
    init: Fit, counts: Counts, fixed: np.ndarray, family: Family, groups: xr.DataArray | None
) -> Estimates:
    """The start with topics that sum to 1. Exact zeros are lifted, so that they can move."""
    start = init.estimates(counts)
    masses = start.factors.sum(axis=1, keepdims=True)
    loadings, factors = start.loadings * masses, start.factors / np.where(masses > 0, masses, 1)
    for values in (loadings, factors):
        level = np.maximum(values.mean(axis=2, keepdims=True), 1e-6 * values.mean())
        values += 1e-6 * level * (values == 0)
    factors[0, :, : fixed.shape[1]] = fixed
    start = start._replace(loadings=loadings, factors=factors)
    if groups is not None and not are_same_groups(groups, init.groups):
        codes, names = group_codes(groups)
        start = start.adjusted(np.ones((len(names), len(counts.terms))), codes)
    return start if init.family == family else start.with_dispersion()


def _present(
    estimates: Estimates, estimator: Estimator, scales: np.ndarray, sort: bool
) -> Estimates:
    """Fixed topics at their given scale; free ones largest first and, with no prior, of sum 1."""
    n_fixed, masses = estimator.n_fixed, estimates.factors[0].sum(axis=0)
    if estimator.prior is None:
        scales = np.concatenate([scales[:n_fixed], 1 / masses[n_fixed:]])
    order = np.arange(len(scales))
    if sort:
        order[n_fixed:] = n_fixed + np.argsort(-estimates.topic_sizes[n_fixed:], kind="stable")
    loadings, factors = estimates.loadings / scales, estimates.factors * scales
    return estimates._replace(loadings=loadings, factors=factors).reordered(order)


def _topic_names(fixed: pd.DataFrame, k: int) -> pd.Index:
    if fixed.columns.equals(pd.RangeIndex(fixed.shape[1])):
        return pd.RangeIndex(k)
    return pd.Index([*fixed.columns, *(f"new {i + 1}" for i in range(k - fixed.shape[1]))])
