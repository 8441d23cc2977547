"""Look for the best optimum by racing several starts.

The bootstrap's replicates start from the parameters that made them. If the data's own fit sat in
a poorer optimum, the test would blame the model for it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from ..families.family import Family
from ..families.poisson import Poisson
from ..kernels.batch import CountBatch
from ..kernels.cell_terms import visits_zeros
from ..parameters.estimates import Estimates, Folds
from .adjustments import adjustment_cost, with_adjustments
from .estimator import Estimator, Solution
from .race import Race
from .starts import random_start, shaken

_TRIAL_TOL = 0.03
_STAGE_ITERATIONS, _SHAKE_ITERATIONS = 20, 200
_CHEAP, _MAX_SHAKES = 50_000, 3  # nonzeros x topics
_MOST_ROUNDS = 60


def default_n_starts(counts: CountBatch, k: int, family: Family, n_fixed: int) -> int:
    """More starts where they are cheap. The real-valued families' tests hardly need them."""
    if family.support != "counts":
        return 2
    empty_cells = np.prod(counts.shape) * visits_zeros(family.cell_terms)
    work = (len(counts.values) + empty_cells / 5) * k + 1
    if n_fixed:  # all starts are then random
        return int(np.clip(2e7 / work, 6, 16))
    return int(np.clip(4e5 / work, 6 if counts.is_sparse else 4, 16))


def search(
    estimator: Estimator,
    counts: CountBatch,
    k: int,
    fixed: np.ndarray,
    n_starts: int,
    rng: np.random.Generator,
    *,
    folds: Folds | None = None,
    adjusted_as: Estimates | None = None,
    shake: bool = True,
    on_iteration: Callable[[], Any] = lambda: None,
) -> Solution:
    """The race is run with the adjustments of `adjusted_as`. The winner then estimates its own."""
    trial = replace(estimator, tol=max(estimator.tol, _TRIAL_TOL))
    options: dict[str, Any] = {"folds": folds, "on_iteration": on_iteration}
    adjusted_as = adjusted_as if adjusted_as is not None and adjusted_as.is_adjusted else None
    race = Race(trial, counts, k, folds, on_iteration, adjusted_as)
    scatter = partial(random_start, counts, k, fixed)
    if estimator.family.support != "counts" or k == 1 or fixed.size or folds is not None:
        # Other starts would follow the fixed topics or the hidden cells, which need no free topic.
        winner = race.among(scatter, rng.spawn(n_starts))
    else:
        winner = race.of_all_kinds(scatter, rng.spawn(n_starts))
    if adjusted_as is not None and folds is None:
        winner = winner.then(converge(trial, counts, winner.estimates, **options))
    is_cheap = len(counts.values) * k < _CHEAP and estimator.family.variance_is_rate
    is_sparse = len(counts.values) < 0.9 * counts.shape[1] * counts.shape[2]
    for _ in range(_MAX_SHAKES if shake and is_cheap and is_sparse and n_starts > 1 else 0):
        # Sparse counts have many near-equal optima, which differ in where a few rare terms go.
        starts = shaken(winner.estimates, 2 * n_starts, estimator.n_fixed, rng)
        shakes = estimator.descend(counts, starts, max_iterations=_SHAKE_ITERATIONS, **options)
        rival = shakes.run(int(shakes.objective.argmin()))
        gain = winner.objective[0] - rival.objective[0]
        if gain > 0:
            winner = winner.then(rival._replace(traces=[rival.traces[0][[0, -1]]]))
        if gain < estimator.tol * np.sqrt(len(counts.values) / 2):
            break
    options |= {"em_steps": 0, "after": winner.traces}
    return winner.then(converge(estimator, counts, winner.estimates, **options))


def search_with_groups(
    estimator: Estimator, counts: CountBatch, groups: np.ndarray, n_groups: int, *arguments: Any,
    **options: Any,
) -> Solution:  # fmt: skip
    """A difference between groups may be the topics' or the adjustments', so both are tried.

    One search begins with no adjustments, and one with those that even out the groups' margins.
    """
    even = even_margins(counts, groups, n_groups)
    plain = even.adjusted(np.ones(even.adjustments.shape[1:]), groups)

    found = (search(estimator, counts, *arguments, adjusted_as=a, **options) for a in (plain, even))
    return max(found, key=partial(_evidence, estimator.family, counts))


def _evidence(family: Family, counts: CountBatch, run: Solution) -> float:
    """It compares fits whose adjustments and dispersions differ, which the objective cannot."""
    likelihood = family.log_likelihoods(counts, run.estimates).sum()
    return likelihood - adjustment_cost(family, counts, run.estimates)


def even_margins(counts: CountBatch, groups: np.ndarray, n_groups: int) -> Estimates:
    """One topic, with the adjustments that make up for the groups' differences from it."""
    shares = counts.column_totals / counts.row_totals.sum()
    plain = Estimates.of(counts.row_totals[:, :, None], shares[:, :, None])
    plain = plain.adjusted(np.ones((n_groups, counts.shape[2])), groups)
    return with_adjustments(Poisson(), counts, plain, 0)[0]


def converge(
    estimator: Estimator,
    counts: CountBatch,
    start: Estimates,
    *,
    folds: Folds | None = None,
    after: Sequence[np.ndarray] = (),
    **options: Any,
) -> Solution:
    """Fit one matrix from one start, whose dispersions and adjustments may be far off."""
    stages, estimates = [], start
    if start.is_adjusted:
        # Before the topics move, or they would take the groups' differences in.
        estimates = with_adjustments(estimator.family, counts, start, estimator.n_fixed, folds)[0]
        stages.append(estimator.adjust(counts, estimates, folds))
        estimates = stages[-1].estimates
    for i in range(_MOST_ROUNDS * estimator.family.rates_depend_on_dispersion):
        estimates = estimator.with_dispersions(counts, estimates, folds)
        most = _STAGE_ITERATIONS * (1 + i)
        stages.append(
            estimator.descend(counts, estimates, folds=folds, max_iterations=most, **options)
        )
        estimates, options = stages[-1].estimates, options | {"em_steps": 0}
        if i and not stages[-1].has_moved[0]:
            break
    if after and not stages:
        options |= {"after": after, "age": len(after[0]) - 1}
    last = estimator.descend(counts, estimates, folds=folds, **options)
    solution = reduce(Solution.then, [*stages, last])
    return solution._replace(estimates=estimator.settled(counts, solution.estimates, folds))
