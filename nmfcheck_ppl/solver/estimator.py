"""The rule by which the data and every replicate are fitted."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from ..families.family import Family
from ..families.leverage import freedom_of
from ..kernels.batch import CountBatch
from ..kernels.cell_terms import GAUSSIAN, is_linear
from ..kernels.newton import Side
from ..parameters.empty_cells import all_seen
from ..parameters.estimates import Estimates, Folds
from ..parameters.priors import Gammas, Prior
from .adjustments import with_adjustments
from .gaussian_pass import GaussianPass
from .loop import Descent, Pass, Tolerance, minimise
from .objective import Form, Problem
from .sparse_pass import SparsePass

_MOST_ITERATIONS = 2000
_FIRST_ITERATIONS = 3  # of a refit, before its dispersions and adjustments are estimated
_ADJUSTING_ROUNDS, _DISPERSION_STEPS = 100, 8
_SETTLED = 0.01  # the dispersions' mean relative change
_CREEP = 0.3  # of the tolerance, since what is left to gain is only a guess
_FLOAT32_NOISE = 4e-7  # the objective's rounding error, over the root of the counts' sum of squares


class Solution(NamedTuple):
    """The runs of a batch."""

    estimates: Estimates
    objective: np.ndarray
    converged: np.ndarray
    retried: np.ndarray
    iterations: np.ndarray
    has_moved: np.ndarray  # by more than the tolerance, in the last stage
    traces: list[np.ndarray]  # for each run, the deviance and the clock after each iteration

    def run(self, i: int) -> Solution:
        """The batch of one run."""
        return Solution(self.estimates.take([i]), *(field[i : i + 1] for field in self[1:]))  # type: ignore[arg-type]

    @classmethod
    def join(cls, runs: Sequence[Solution]) -> Solution:
        estimates, *arrays, traces = zip(*runs, strict=True)
        return cls._make(
            [Estimates.join(estimates), *map(np.concatenate, arrays), [*chain(*traces)]]
        )

    def history(self, began: float) -> pd.DataFrame:
        """The first run's deviance, and the seconds since `began`, by iteration."""
        table = pd.DataFrame(self.traces[0] - [0, began], columns=["deviance", "seconds"])
        return table.rename_axis("iteration")

    def then(self, later: Solution) -> Solution:
        """The later stage of the same runs, with the record of both."""
        return later._replace(
            retried=self.retried | later.retried,
            iterations=self.iterations + later.iterations,
            traces=[np.vstack([a, b[1:]]) for a, b in zip(self.traces, later.traces, strict=True)],
        )


@dataclass(frozen=True)
class Estimator:
    """A family, a prior or none, and a tolerance in null standard deviations of the KL.

    The first `n_fixed` topics keep the factors that they start with.
    """

    family: Family
    prior: Prior | None
    n_fixed: int
    tol: float
    backend: Literal["numba", "jax"]

    def simulate(self, rngs: Sequence[np.random.Generator], estimates: Estimates) -> CountBatch:
        """One replicate of each member."""
        is_plain = self.family.variance_is_rate and not estimates.is_adjusted
        if self.backend == "jax" and is_plain and not self.family.fixes_totals:
            from .device_batch import simulate_on_device

            return simulate_on_device(rngs, estimates)
        members = (estimates.take(slice(i, i + 1)) for i in range(len(rngs)))
        return CountBatch.join(list(map(self.family.simulate, rngs, members, strict=True)))

    def refit(self, counts: CountBatch, start: Estimates, folds: Folds | None = None) -> Solution:
        """Fit each member from a start that is near, with any dispersions and adjustments."""
        if start.is_adjusted:
            solutions = [self.adjust(counts, start, folds)]
        else:
            n_rounds = int(self.family.rates_depend_on_dispersion)
            solutions = [self._step(counts, start, folds, 1) for _ in range(n_rounds)]
        estimates = solutions[0].estimates if solutions else start
        last = self.descend(counts, estimates, folds=folds, em_steps=0 if solutions else 1)
        counts.layouts.clear()  # the statistics need that memory
        solution = reduce(Solution.then, [*solutions, last])
        return solution._replace(estimates=self.with_dispersions(counts, last.estimates, folds))

    def adjust(self, counts: CountBatch, start: Estimates, folds: Folds | None) -> Solution:
        """Step the topics and the adjustments in turn. No member's end depends on the others."""
        nonzeros = np.maximum(counts.row_nonzeros.sum(axis=1), 1)
        enough = self.family.tolerances(self.tol, nonzeros, counts.sum_of_squares)[0] * _CREEP
        solution, course = self._step(counts, start, folds, 1), None
        ends: dict[int, Solution] = {}
        for i in range(_ADJUSTING_ROUNDS):
            estimates, course = with_adjustments(
                self.family, counts, solution.estimates, self.n_fixed, folds, course
            )
            solution = solution.then(self._step(counts, estimates, folds, 0))
            has_ended = (course.to_gain < enough) | (i + 1 == _ADJUSTING_ROUNDS)
            ends = {run: solution.run(run) for run in np.flatnonzero(has_ended).tolist()} | ends
            if len(ends) == len(has_ended):
                break
        return Solution.join([ends[run] for run in sorted(ends)])

    def _step(
        self, counts: CountBatch, start: Estimates, folds: Folds | None, em_steps: int
    ) -> Solution:
        """A few iterations, and then one step on the dispersions."""
        step = self.descend(
            counts, start, folds=folds, em_steps=em_steps, max_iterations=_FIRST_ITERATIONS
        )
        return step._replace(estimates=self.with_dispersions(counts, step.estimates, folds))

    def with_dispersions(
        self, counts: CountBatch, estimates: Estimates, folds: Folds | None = None
    ) -> Estimates:
        if not self.family.dispersion_by:
            return estimates
        freedom = freedom_of(estimates, self.n_fixed, self.prior)
        return self.family.estimate_dispersions(counts, estimates, freedom, folds)

    def settled(
        self,
        counts: CountBatch,
        estimates: Estimates,
        folds: Folds | None = None,
        most_steps: int = _DISPERSION_STEPS,
    ) -> Estimates:
        """Iterate the dispersions to their estimate at the given rates."""
        for _ in range(most_steps if self.family.estimates_dispersion_in_steps else 1):
            before, estimates = estimates, self.with_dispersions(counts, estimates, folds)
            pairs = zip(before[2:4], estimates[2:4], strict=True)
            if sum(np.abs(np.log(new / old)).mean() for old, new in pairs) < _SETTLED:
                break
        return estimates

    def descend(
        self,
        counts: CountBatch,
        start: Estimates,
        *,
        folds: Folds | None = None,
        em_steps: int = 1,
        max_iterations: int | None = None,
        after: Sequence[np.ndarray] = (),
        age: int = 0,
        on_iteration: Callable[[], Any] = lambda: None,
    ) -> Solution:
        """Minimise the objective at the start's dispersions.

        One matrix may have many starts. Float32 does the bulk of the work; a run goes on in float64
        if it needs the precision or has failed. With `max_iterations` it is a trial, cut there.
        `after` holds the traces of the stages that these runs go on from. The runs are taken to
        have had `age` iterations, and older ones form their Hessians less often.
        """
        n_runs = len(start.loadings)
        members = np.arange(n_runs) % len(counts)
        estimates = Estimates(*map(np.array, start))
        objective, iterations = np.empty(n_runs), np.zeros(n_runs, int)
        converged, retried, has_moved = np.zeros((3, n_runs), bool)
        traces = [np.empty((0, 2))] * n_runs
        runs = np.arange(n_runs)
        nonzeros = np.maximum(counts.row_nonzeros.sum(axis=1), 1)[members]
        squares = counts.sum_of_squares[members]
        absolute, relative = self.family.tolerances(self.tol, nonzeros, squares)
        head_starts = np.zeros(n_runs, int)
        for i, trace in enumerate(after):
            head_starts[i] = _head_start(trace[:, 0] / 2, absolute[i], relative[i])
        # Real values come on any scale, which float32 might not span.
        for dtype in (np.float32 if self.family.support == "counts" else np.float64, np.float64):
            wanted = Tolerance(absolute[runs], relative[runs], head_starts[runs])
            noise = _FLOAT32_NOISE * np.sqrt(squares[runs])
            reachable = np.maximum(wanted.absolute, noise * (dtype is np.float32))
            descent = self._minimise(
                counts, members[runs], estimates.take(runs), folds, dtype, age,
                tolerance=wanted._replace(absolute=reachable),
                em_steps=em_steps * is_linear(self.family.cell_terms),
                max_iterations=max_iterations or _MOST_ITERATIONS, on_iteration=on_iteration,
            )  # fmt: skip
            for run, trace, length in zip(runs, descent.traces, descent.iterations, strict=True):
                traces[run] = np.concatenate([traces[run], trace[: length + 1]])
            finite = np.isfinite(descent.best.objective)
            estimates.loadings[runs[finite]] = descent.best.loadings[finite]
            estimates.factors[runs[finite]] = descent.best.factors[finite]
            objective[runs], converged[runs] = descent.best.objective, descent.converged
            iterations[runs] += descent.iterations
            has_moved[runs] |= descent.gain > reachable
            failed = ~finite if max_iterations else ~descent.converged
            retried[runs] |= failed
            runs = runs[failed | ((reachable > wanted.absolute) & (max_iterations is None))]
            if not len(runs):
                break
        if not np.isfinite(objective).all():
            raise FloatingPointError(
                "A fit became NaN or infinite, also when retried in double precision. "
                "Check the start and the scale of the data."
            )
        estimates = self._tidy(counts, members, estimates, start)
        return Solution(estimates, objective, converged, retried, iterations, has_moved, traces)

    def _minimise(
        self,
        counts: CountBatch,
        members: np.ndarray,
        start: Estimates,
        folds: Folds | None,
        dtype: type,
        age: int,
        **options: Any,
    ) -> Descent:
        form, problem = self._pose(counts, members, start, folds)
        passes: Pass
        context: AbstractContextManager[None]
        if self.backend == "jax":
            from . import dense_pass, device_batch  # JAX takes a second to import

            passes, context = dense_pass.DensePass(np.dtype(dtype)), device_batch.exact_arithmetic()
        else:
            kind = GaussianPass if form.kind == GAUSSIAN else SparsePass
            passes, context = kind(counts, dtype, age), nullcontext()
        with context:
            problem = passes.place(form, problem, counts, start)
            return minimise(passes, form, problem, start.loadings, start.factors, **options)

    def _pose(
        self, counts: CountBatch, members: np.ndarray, start: Estimates, folds: Folds | None
    ) -> tuple[Form, Problem]:
        rows, columns = self.family.with_shapes(start)[2:4]
        run_folds = all_seen(start) if folds is None else (folds[0][members], folds[1][members])
        form = Form(self.family.cell_terms, "none", self.n_fixed)
        gammas = [Gammas(np.zeros(side.shape), np.zeros(side.shape)) for side in (rows, columns)]
        if self.prior is not None:
            simplex, k = self.family.fixes_totals, start.loadings.shape[2]
            form = form._replace(prior="dirichlet" if simplex else "gamma")
            gammas = [
                self.prior.on_loadings(counts.row_totals[members], k, simplex=simplex),
                self.prior.on_factors(counts.column_totals[members], simplex=simplex),
            ]
        return form, Problem(
            counts=members,
            sides=(Side(rows, run_folds[0]), Side(columns, run_folds[1])),
            rates=(gammas[0].rates, gammas[1].rates),
            pseudo_counts=(gammas[0].shapes, gammas[1].shapes),
            adjustments=start.adjustments,
            groups=start.groups,
        )

    def _tidy(
        self, counts: CountBatch, members: np.ndarray, estimates: Estimates, start: Estimates
    ) -> Estimates:
        """Undo the solver's rounding of what must be exact: fixed factors and fixed totals."""
        estimates.factors[:, :, : self.n_fixed] = start.factors[:, :, : self.n_fixed]
        if self.family.fixes_totals:
            estimates.loadings[:] *= (counts.row_totals[members] / estimates.sizes)[:, :, None]
        return estimates


def _head_start(losses: np.ndarray, absolute: float, relative: float) -> int:
    """A new stage gains little until its push has grown, so a short lull must not end it.

    The old stage's last iterations count towards the last quarter if they gained nothing.
    """
    is_quiet = np.abs(losses[:-1] - losses[-1]) <= absolute + relative * losses[-1]
    return max(len(is_quiet) - 4 * int(is_quiet.sum()), 0)
