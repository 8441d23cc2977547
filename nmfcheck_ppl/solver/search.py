"""Look for the best optimum by racing several random starts.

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
from .adjustments import adjustment_cost, with_adjustments
from .estimator import Estimator, Solution

_TRIAL_TOL = 0.03
_HEAT_ITERATIONS, _FINAL_ITERATIONS = 20, 200
_MAX_PARAMETERS = 4_000_000  # in one batch of starts
_CHEAP, _MAX_SHAKES = 50_000, 3  # nonzeros x topics
_DISPERSION_STEPS, _MOST_ROUNDS = 8, 60
_ROUGH_STEPS = 2
_SETTLED = 0.01  # the dispersions' mean relative change


def default_n_starts(counts: CountBatch, k: int, family: Family) -> int:
    """More starts where they are cheap. The real-valued families' tests hardly need them."""
    if family.support != "counts":
        return 2
    empty_cells = np.prod(counts.shape) * visits_zeros(family.cell_terms)
    return int(np.clip(2e7 / ((len(counts.values) + empty_cells / 5) * k + 1), 6, 16))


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
    """All starts run a short heat, the best third run on, and the winner converges.

    The heat is run with the adjustments of `adjusted_as`, and those who run on estimate their own.
    """
    trial = replace(estimator, tol=max(estimator.tol, _TRIAL_TOL))
    options: dict[str, Any] = {"folds": folds, "on_iteration": on_iteration}
    batch = max(1, _MAX_PARAMETERS // (sum(counts.shape[1:]) * k))
    leaders: list[Solution] = []
    dispersions = None
    for first in range(0, n_starts, batch):
        n_runs = min(batch, n_starts - first)
        starts = Estimates.join([_random_start(counts, k, fixed, rng) for _ in range(n_runs)])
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
            starts = Estimates(*starts[:2], *dispersions.take([0] * n_runs)[2:])
        heat = trial.descend(counts, starts, em_steps=4, max_iterations=_HEAT_ITERATIONS, **options)
        leaders += [heat.run(i) for i in range(n_runs)]
        leaders = sorted(leaders, key=lambda run: run.objective[0])[: -(-n_starts // 3)]

    def run_on(run: Solution) -> Solution:
        return run.then(
            trial.descend(
                counts, run.estimates, em_steps=0, max_iterations=_FINAL_ITERATIONS, **options
            )
        )

    if starts.is_adjusted and folds is None and len(leaders) > 1:
        rivals = (run.then(converge(trial, counts, run.estimates, **options)) for run in leaders)
        winner = max(rivals, key=partial(_evidence, estimator.family, counts))
    else:
        winner = min(map(run_on, leaders), key=lambda run: run.objective[0])
    is_cheap = len(counts.values) * k < _CHEAP and estimator.family.variance_is_rate
    is_sparse = len(counts.values) < 0.9 * counts.shape[1] * counts.shape[2]
    for _ in range(_MAX_SHAKES if shake and is_cheap and is_sparse and n_starts > 1 else 0):
        # Sparse counts have many near-equal optima, which differ in where a few rare terms go.
        starts = _shaken(winner.estimates, 2 * n_starts, estimator.n_fixed, rng)
        heat = estimator.descend(counts, starts, max_iterations=_FINAL_ITERATIONS, **options)
        rival = heat.run(int(heat.objective.argmin()))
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
        most = _HEAT_ITERATIONS * (1 + i)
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


def _random_start(
    counts: CountBatch, k: int, fixed: np.ndarray, rng: np.random.Generator
) -> Estimates:
    """Noise around the rates of independence."""
    rows, columns = np.abs(counts.row_totals[0]), np.abs(counts.column_totals[0])
    loadings = rng.standard_exponential((len(rows), k)) * rows[:, None] / k
    factors = rng.standard_exponential((len(columns), k)) * columns[:, None] / columns.sum()
    factors[:, : fixed.shape[1]] = fixed
    return Estimates.of(loadings[None], factors[None])


def _shaken(estimates: Estimates, n: int, n_fixed: int, rng: np.random.Generator) -> Estimates:
    """Copies in which every free entry gains noise the size of its row's mean."""
    copies = estimates.take([0] * n)
    for values in (copies.loadings, copies.factors[:, :, n_fixed:]):
        if values.size:
            values += values.mean(axis=2, keepdims=True) * rng.standard_exponential(values.shape)
    return copies
