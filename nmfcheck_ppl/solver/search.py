"""Look for the best optimum by racing several random starts.

The bootstrap's replicates start from the parameters that made them. If the data's own fit sat in
a poorer optimum, the test would blame the model for it.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..families.family import Family, Folds
from ..families.poisson import Poisson
from ..kernels.batch import CountBatch
from ..kernels.cell_terms import needs_near_start, visits_zeros
from ..parameters.estimates import Estimates
from .estimator import Estimator, Solution

_TRIAL_TOL = 0.03
_HEAT_ITERATIONS, _FINAL_ITERATIONS = 20, 200
_MAX_PARAMETERS = 4_000_000  # in one batch of starts
_CHEAP, _MAX_SHAKES = 50_000, 3  # nonzeros x topics
_DISPERSION_STEPS = 8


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
    shake: bool = True,
    on_iteration: Callable[[], Any] = lambda: None,
) -> Solution:
    """All starts run a short heat, the best third run on, and the winner converges."""
    trial = replace(estimator, tol=max(estimator.tol, _TRIAL_TOL))
    options: dict[str, Any] = {"folds": folds, "on_iteration": on_iteration}
    batch = max(1, _MAX_PARAMETERS // (sum(counts.shape[1:]) * k))
    leaders: list[Solution] = []
    dispersions = None
    for first in range(0, n_starts, batch):
        n_runs = min(batch, n_starts - first)
        starts = Estimates.join([_random_start(counts, k, fixed, rng) for _ in range(n_runs)])
        if needs_near_start(estimator.family.cell_terms):
            # Newton steps need a start near the data, and only the Poisson loss has cheap EM.
            rough = replace(trial, family=Poisson())
            starts = rough.descend(
                counts, starts, em_steps=6, max_iterations=2, **options
            ).estimates
        if estimator.family.rates_depend_on_dispersion:
            # Objectives compare only at one dispersion.
            dispersions = dispersions or settle_dispersions(trial, counts, starts.take([0]), folds)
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


def converge(
    estimator: Estimator,
    counts: CountBatch,
    start: Estimates,
    *,
    folds: Folds | None = None,
    **options: Any,
) -> Solution:
    """Fit one matrix from one start, whose dispersions may be far off."""
    if estimator.family.rates_depend_on_dispersion:
        for _ in range(2):
            start = settle_dispersions(estimator, counts, start, folds)
            start = estimator.descend(
                counts, start, folds=folds, max_iterations=_HEAT_ITERATIONS
            ).estimates
    solution = estimator.descend(counts, start, folds=folds, **options)
    estimates = settle_dispersions(estimator, counts, solution.estimates, folds)
    return solution._replace(estimates=estimates)


def settle_dispersions(
    estimator: Estimator, counts: CountBatch, estimates: Estimates, folds: Folds | None = None
) -> Estimates:
    """Iterate the dispersions to their estimate at the given rates."""
    for _ in range(_DISPERSION_STEPS):
        before, estimates = estimates, estimator.with_dispersions(counts, estimates, folds)
        slack = estimator.family.least_dispersion
        pairs = zip(before[2:], estimates[2:], strict=True)
        is_exact = not visits_zeros(estimator.family.cell_terms)  # its weights are constant
        if is_exact or all(np.allclose(*pair, rtol=0.01, atol=slack) for pair in pairs):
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
