"""Look for the best optimum by racing several starts.

The bootstrap's replicates start from the parameters that made them. If the data's own fit sat in
a poorer optimum, the test would blame the model for it.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from ..families.family import Family
from ..families.poisson import Poisson
from ..kernels.batch import CountBatch
from ..kernels.cell_terms import needs_near_start, visits_zeros
from ..parameters.estimates import Estimates, Folds
from ..runtime.threads import thread_map
from .adjustments import adjustment_cost, with_adjustments
from .estimator import Estimator, Solution
from .starts import clustered_start, random_start, shaken

_TRIAL_TOL = 0.03
_FIRST_HEAT, _STAGE_ITERATIONS, _SHAKE_ITERATIONS = 10, 20, 200
_MAX_PARAMETERS = 4_000_000  # in one batch of starts
_CHEAP, _MAX_SHAKES = 50_000, 3  # nonzeros x topics
_WORTH_THREADS = 20_000  # nonzeros x topics
_DISPERSION_STEPS, _MOST_ROUNDS = 8, 60
_ROUGH_STEPS = 2
_SETTLED = 0.01  # the dispersions' mean relative change


def default_n_starts(counts: CountBatch, k: int, family: Family, can_cluster: bool) -> int:
    """More starts where they are cheap. The real-valued families' tests hardly need them."""
    if family.support != "counts":
        return 2
    empty_cells = np.prod(counts.shape) * visits_zeros(family.cell_terms)
    work = (len(counts.values) + empty_cells / 5) * k + 1
    return int(np.clip(4e5 / work, 4, 16) if can_cluster else np.clip(2e7 / work, 6, 16))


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
    """Each heat is twice as long as the last, and drops the worse half. The winner converges.

    The heats are run with the adjustments of `adjusted_as`. The best third then estimate their own.
    """
    trial = replace(estimator, tol=max(estimator.tol, _TRIAL_TOL))
    options: dict[str, Any] = {"folds": folds, "on_iteration": on_iteration}
    batch = max(1, _MAX_PARAMETERS // (sum(counts.shape[1:]) * k))
    is_adjusted = adjusted_as is not None and adjusted_as.is_adjusted
    # Clusters would follow the fixed topics, the groups or the hidden cells, which need no topic.
    can_cluster = estimator.family.support == "counts" and k > 1
    can_cluster &= not (fixed.size or is_adjusted or folds is not None)
    # Deep counts mix their topics, and there a random start is as likely to win.
    clustered = [can_cluster and (counts.is_sparse or not i % 2) for i in range(n_starts)]

    def best(runs: list[Solution], n: int) -> list[Solution]:
        return sorted(runs, key=lambda run: run.objective[0])[:n]

    def heat(starts: Estimates, em_steps: int, iterations: int) -> list[Solution]:
        runs = trial.descend(counts, starts, em_steps=em_steps, max_iterations=iterations, **options)
        return [runs.run(i) for i in range(len(starts.loadings))]

    leaders: list[Solution] = []
    dispersions = None
    for first in range(0, n_starts, batch):
        kinds = clustered[first : first + batch]
        starts = _first_starts(counts, k, fixed, kinds, rng)
        if adjusted_as is not None:
            starts = starts.adjusted(adjusted_as.adjustments[0], adjusted_as.groups[0])
        if needs_near_start(estimator.family.cell_terms):
            # Newton steps need a start near the data, and only the Poisson loss has cheap EM.
            rough = replace(trial, family=Poisson())
            starts = rough.descend(
                counts, starts, em_steps=6, max_iterations=2, **options
            ).estimates
        if estimator.family.rates_depend_on_dispersion:
            # Objectives compare only at one dispersion.
            dispersions = dispersions or settle_dispersions(
                trial, counts, starts.take([0]), folds, _ROUGH_STEPS
            )
            starts = Estimates(*starts[:2], *dispersions.take([0] * len(kinds))[2:])
        runs = heat(starts, 1 if all(kinds) else 4, _FIRST_HEAT)
        leaders = best(leaders + runs, -(-n_starts // 2))

    n_finalists = -(-n_starts // 3) if is_adjusted and folds is None else 1
    iterations = _FIRST_HEAT
    while len(leaders) > n_finalists:
        iterations *= 2
        moving = [run for run in leaders if not run.converged[0]]
        leaders = [run for run in leaders if run.converged[0]]
        for first in range(0, len(moving), batch):
            runs = moving[first : first + batch]
            starts = Estimates.join([run.estimates for run in runs])
            leaders += map(Solution.then, runs, heat(starts, 0, iterations))
        leaders = best(leaders, max(-(-len(leaders) // 2), n_finalists))
    winner = leaders[0]
    if len(leaders) > 1:
        rivals = (run.then(converge(trial, counts, run.estimates, **options)) for run in leaders)
        winner = max(rivals, key=partial(_evidence, estimator.family, counts))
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
    return winner.then(converge(estimator, counts, winner.estimates, em_steps=0, **options))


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
    solution = reduce(
        Solution.then, [*stages, estimator.descend(counts, estimates, folds=folds, **options)]
    )
    return solution._replace(
        estimates=settle_dispersions(estimator, counts, solution.estimates, folds)
    )


def settle_dispersions(
    estimator: Estimator,
    counts: CountBatch,
    estimates: Estimates,
    folds: Folds | None = None,
    most_steps: int = _DISPERSION_STEPS,
) -> Estimates:
    """Iterate the dispersions to their estimate at the given rates."""
    for _ in range(most_steps):
        before, estimates = estimates, estimator.with_dispersions(counts, estimates, folds)
        pairs = zip(before[2:4], estimates[2:4], strict=True)
        if sum(np.abs(np.log(new / old)).mean() for old, new in pairs) < _SETTLED:
            break
    return estimates


def _first_starts(
    counts: CountBatch, k: int, fixed: np.ndarray, clustered: list[bool], rng: np.random.Generator
) -> Estimates:
    def one(job: tuple[bool, np.random.Generator]) -> Estimates:
        is_clustered, own = job
        return clustered_start(counts, k, own) if is_clustered else random_start(counts, k, fixed, own)

    each = thread_map if len(counts.values) * k > _WORTH_THREADS else map
    return Estimates.join(list(each(one, zip(clustered, rng.spawn(len(clustered)), strict=True))))
