"""The counts beside their topics, fitted as well as a check needs."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from ..data.counts import Counts, as_counts
from ..families.family import Family
from ..families.poisson import Poisson
from ..parameters.estimates import Estimates
from ..parameters.priors import Prior
from ..parameters.trimmed import Trimmed
from ..runtime.checkpoint import fingerprint
from ..solver.estimator import Estimator
from ..solver.search import default_n_starts
from . import fitting
from .adjusting import are_same_groups
from .assigning import Choice, assigned
from .distinctive import Profiles, cosines, matching, term_variances
from .fit import Fit
from .fitting import (
    AUTO,
    REFIT_TOL,
    Backend,
    best_family,
    choose_backend,
    family_of,
    fixed_table,
    groups_to_adjust,
)
from .foreign import to_simplex
from .prediction import FactorPrediction

_SHORT = 100  # counts in a document
_CLEARLY_BETTER = 0.5  # null standard deviations of the KL


@dataclass(frozen=True)
class FittedTopics:
    data: Trimmed
    fit: Fit
    supplied: str = ""  # the fingerprint of the caller's fit, if this one came from that
    given: Fit | None = None  # the caller's fit of this model, if it was not at the optimum
    choice: Choice | None = None  # if each document's topics were chosen from a catalogue

    @classmethod
    def of(cls, counts: Counts, fit: Fit, supplied: str = "") -> Self:
        fixed = fit.estimates(counts).factors[0, :, : fit.n_fixed]
        return cls(Trimmed.of(counts, fixed), fit, supplied)

    @property
    def described(self) -> Fit:
        """The fit whose topics a result shows: the caller's own, as it is."""
        return self.given or self.fit

    @property
    def fixed_factors(self) -> np.ndarray:
        return self.estimates.factors[0, :, : self.fit.n_fixed]

    @property
    def request(self) -> dict[str, Any]:
        """What the caller asked of the topics, which no search can change."""
        fixed = self.fit.factors.values[:, : self.fit.n_fixed].astype(np.float32)
        groups = fingerprint(self.estimates.groups) if self.estimates.is_adjusted else ""
        return {"k": self.fit.k, "fixed_factors": fingerprint(fixed), "adjust_for": groups}

    def with_k(self, k: int, seed: int) -> FittedTopics:
        """The same model with another number of topics."""
        fit = self.fit
        with warnings.catch_warnings():  # a caution about this fit is none about the user's
            warnings.filterwarnings("ignore", "The groups of")
            return prepare(
                self.data.counts, k, family=fit.family, prior=fit.prior, seed=seed, progress=False,
                fixed_factors=fit.factors[:, : fit.n_fixed] if fit.n_fixed else None,
                adjust_for=fit.groups,
            )  # fmt: skip

    @cached_property
    def estimates(self) -> Estimates:
        """The fit on the trimmed counts. Fixed topics sum to 1, as they did in the solver."""
        estimates = self.data.frame.trim(self.fit.estimates(self.data.counts))
        is_fixed = np.arange(self.fit.k) < self.fit.n_fixed
        masses = np.where(is_fixed, estimates.factors.sum(axis=1, keepdims=True), 1)
        return estimates._replace(
            loadings=estimates.loadings * masses, factors=estimates.factors / masses
        )

    @cached_property
    def prediction(self) -> FactorPrediction:
        return FactorPrediction(self.data.batch, self.estimates, self.fit.family)

    @property
    def residual_freedom(self) -> int:
        """Cells less parameters."""
        n_docs, n_terms = self.data.batch.shape[1:]
        n_free = self.fit.k - self.fit.n_fixed
        return max(n_docs - n_free, 0) * max(n_terms - self.fit.k, 0)

    def estimator(self, tol: float = REFIT_TOL, backend: Backend = "auto") -> Estimator:
        fit = self.fit
        return Estimator(fit.family, fit.prior, fit.n_fixed, tol, choose_backend(backend))


def prepare(
    X: Any,
    k: int | None,
    *,
    fit: Fit | None = None,
    family: str | Family | None = None,
    prior: Prior | None = None,
    fixed_factors: Any = None,
    adjust_for: Any = None,
    backend: Backend = "auto",
    seed: int,
    progress: bool,
) -> FittedTopics:
    """Fit the counts, or bring a supplied fit to the optimum that a check needs."""
    counts = as_counts(X, support=family_of(family, fit).support)
    if family == AUTO and fit is not None:
        known = fit.factors[:, : fit.n_fixed] if fit.n_fixed else None
        family = best_family(
            counts, k, init=fit, fixed_factors=known if fixed_factors is None else fixed_factors,
            adjust_for=adjust_for, seed=seed, progress=progress,
        )  # fmt: skip
    family = family if fit is None else family_of(family, fit)
    is_plain = (
        adjust_for is None and prior is None and not (fit and (fit.prior or fit.groups is not None))
    )
    if is_plain and (
        topics := _from_catalogue(counts, k, fit, family, fixed_factors, seed, progress)
    ):
        return topics
    options: dict[str, Any] = {
        "family": family,
        "adjust_for": adjust_for,
        "backend": backend,
        "seed": seed,
        "progress": progress,
    }
    if fit is None:
        fit = fitting.fit(counts, k, prior=prior, fixed_factors=fixed_factors, **options)
        return FittedTopics.of(counts, fit)
    supplied = fit.estimates().fingerprint
    options["adjust_for"] = groups = groups_to_adjust(
        counts, adjust_for, fit, family_of(family, fit), fit.k
    )
    is_as_asked = fixed_factors is None and prior in (None, fit.prior) and k in (None, fit.k)
    is_as_asked &= groups is None or are_same_groups(groups, fit.groups)
    if is_as_asked:
        topics = FittedTopics.of(counts, fit, supplied)
        if fit.family == family and _is_final(topics):
            return topics
    if fixed_factors is None and fit.n_fixed:
        fixed_factors = fit.factors[:, : fit.n_fixed]
    options |= {"prior": prior or fit.prior, "fixed_factors": fixed_factors}
    best, given = _polish(counts, k, fit, options)
    # Our own fit of another model was only a start.
    is_described = is_as_asked and (fit.family == best.family or fit.deviance is None)
    return replace(FittedTopics.of(counts, best, supplied), given=given if is_described else None)


def _from_catalogue(
    counts: Counts,
    k: int | None,
    fit: Fit | None,
    family: str | Family | None,
    fixed_factors: Any,
    seed: int,
    progress: bool,
) -> FittedTopics | None:
    """The choice of `assign`, if every topic is fixed and the family is one of counts."""
    if fixed_factors is None and fit is not None and fit.n_fixed == fit.k:
        fixed_factors = fit
    if fixed_factors is None or family_of(family, fit).support != "counts":
        return None
    table = fixed_table(fixed_factors, counts)
    if k not in (None, table.shape[1]) or (fit is not None and fit.k != table.shape[1]):
        return None
    if family == AUTO:
        in_use = assigned(counts, table, Poisson(), progress)[0].loadings.values.any(axis=0)
        family = best_family(
            counts, None, fixed_factors=table.loc[:, in_use], seed=seed, progress=False
        )
    found, choice = assigned(counts, table, family_of(family, fit), progress)
    # Short documents get fewer topics than they have, so their replicates would be too pure.
    amounts = choice.found.sparse
    if amounts.any(axis=0).all() and np.median(amounts.sum(axis=1)).round() < _SHORT:
        return None
    return replace(FittedTopics.of(counts, found), choice=choice)


def _is_final(topics: FittedTopics) -> bool:
    """Whether the fit came from a full search on these very counts."""
    fit, counts = topics.fit, topics.data.counts
    enough = default_n_starts(topics.data.batch, fit.k, fit.family, fit.n_fixed)
    searched = fit.record.get("n_starts", 0) >= min(enough, 6) or "polished_by" in fit.record
    return (
        (searched or fit.n_fixed == fit.k)
        and fit.converged
        and fit.record.get("data") == topics.data.fingerprint
        and fit.record["tol"] <= REFIT_TOL
        and fit.labels[0].equals(counts.docs)
        and fit.labels[1].equals(counts.terms)
    )


def _polish(
    counts: Counts, k: int | None, supplied: Fit, options: dict[str, Any]
) -> tuple[Fit, Fit]:
    """The best fit, and the supplied one beside it, with the same labels and the same noise.

    Replicates are fitted well. A fit that is not would make a true model look wrong. So this
    converges from the supplied fit, and keeps its topics unless a search finds clearly better.
    """
    best = fitting.fit(counts, k, init=supplied, **options)
    rival = fitting.fit(counts, best.k, **options)
    # The likelihood, unlike the deviance, compares fits whose dispersions differ.
    gain = float(rival.log_likelihood(counts).sum() - best.log_likelihood(counts).sum())
    margin = _CLEARLY_BETTER * np.sqrt(counts.matrix.nnz / 2)
    start, topics = supplied.estimates(counts), best.labels[2]
    if supplied.family.fixes_totals:  # proportions may have come without their documents' totals
        scales = counts.matrix.sum(axis=1) / np.where(start.sizes > 0, start.sizes, 1)
        start = start._replace(loadings=start.loadings * scales[:, :, None])
    best = _numbered_as(rival if gain > margin else best, start, topics)

    def in_its_place(loadings: np.ndarray, factors: np.ndarray, topics: Any) -> Fit:
        estimates = Estimates(loadings, factors, *best.estimates()[2:])
        fit = Fit.from_estimates(
            estimates, (*best.labels[:2], topics), best.family, groups=best.groups
        )
        return replace(fit, deviance=float(fit.deviances(counts).sum()))

    given, optimum = (
        in_its_place(start.loadings, start.factors, topics),
        Profiles.of(best.estimates()),
    )
    sizes = best.estimates().loadings @ best.estimates().factors.sum(axis=1)[:, :, None]
    no_topics = in_its_place(sizes, optimum.overall[None, :, None], [0])
    gap, most = ((fit.deviance or 0) - (best.deviance or 0) for fit in (given, no_topics))
    variances = term_variances(optimum.overall, best.family)
    contrasts = (own.contrasts(variances) for own in (Profiles.of(start), optimum))
    distance = {
        "deviance_above_best": gap,
        "is_at_optimum": bool(gap <= margin),
        "explained": 1 - gap / most if most > margin else 1.0,
        "topic_cosines": cosines(*contrasts).diagonal().tolist(),
    }
    moved = {
        "polished_by": gap,
        "topic_shift": _topic_shift(start.factors[0], best.factors.values),
        "replaced_by_search": bool(gain > margin),
    }
    return (
        replace(best, record=best.record | moved),
        replace(given, n_fixed=best.n_fixed, record=distance),
    )


def _numbered_as(fit: Fit, supplied: Estimates, topics: Any) -> Fit:
    """Each topic under the label of the supplied one that it is most like."""
    order = np.argsort(
        matching(Profiles.of(fit.estimates()), Profiles.of(supplied), fit.family, fit.n_fixed)
    )
    loadings, factors = (
        side.isel(topic=order).assign_coords(topic=topics) for side in (fit.loadings, fit.factors)
    )
    return replace(fit, loadings=loadings, factors=factors)


def _topic_shift(before: np.ndarray, after: np.ndarray) -> float:
    """The mean total variation distance between each topic and its match, from 0 to 1."""
    distances = cdist(to_simplex(before, 0).T, to_simplex(after, 0).T, "cityblock") / 2
    return float(distances[linear_sum_assignment(distances)].mean())
