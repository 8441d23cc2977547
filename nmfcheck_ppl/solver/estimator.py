"""The rule by which the data and every replicate are fitted."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from ..families.family import Family, Folds
from ..kernels.batch import CountBatch
from ..kernels.cell_terms import has_em_steps
from ..kernels.newton import Side
from ..parameters.estimates import Estimates
from ..parameters.priors import Gammas, Prior
from .loop import Descent, Pass, Tolerance, minimise
from .objective import Form, Problem
from .sparse_pass import SparsePass

_MOST_ITERATIONS = 2000
_FLOAT32_NOISE = 4e-7  # the objective's rounding error, over the root of the counts' sum of squares


class Solution(NamedTuple):
    """The runs of a batch."""

    estimates: Estimates
    objective: np.ndarray
    converged: np.ndarray
    retried: np.ndarray
    iterations: np.ndarray
    traces: list[np.ndarray]  # for each run, the deviance and the clock after each iteration

    def run(self, i: int) -> "Solution":
        """The batch of one run."""
        return Solution(self.estimates.take([i]), *(field[i : i + 1] for field in self[1:]))  # type: ignore[arg-type]

    def history(self, began: float) -> pd.DataFrame:
        """The first run's deviance, and the seconds since `began`, by iteration."""
        table = pd.DataFrame(self.traces[0] - [0, began], columns=["deviance", "seconds"])
        return table.rename_axis("iteration")

    def then(self, later: "Solution") -> "Solution":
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
        if self.backend == "jax" and self.family.variance_is_rate and not self.family.fixes_totals:
            from .dense_pass import simulate_on_device

            return simulate_on_device(rngs, estimates)
        members = (estimates.take(slice(i, i + 1)) for i in range(len(rngs)))
        return CountBatch.join(list(map(self.family.simulate, rngs, members)))

    def refit(self, counts: CountBatch, start: Estimates, folds: Folds | None = None) -> Solution:
        """Fit each member from its start, and estimate its dispersion if the family has one."""
        solution = self.descend(counts, start, folds=folds)
        estimates = self.with_dispersions(counts, solution.estimates, folds)
        if self.family.rates_depend_on_dispersion:
            solution = solution.then(self.descend(counts, estimates, folds=folds))
            estimates = self.with_dispersions(counts, solution.estimates, folds)
        return solution._replace(estimates=estimates)

    def with_dispersions(
        self, counts: CountBatch, estimates: Estimates, folds: Folds | None = None
    ) -> Estimates:
        return self.family.estimate_dispersions(counts, estimates, self.n_fixed, folds)

    def descend(
        self,
        counts: CountBatch,
        start: Estimates,
        *,
        folds: Folds | None = None,
        em_steps: int = 1,
        max_iterations: int | None = None,
        on_iteration: Callable[[], Any] = lambda: None,
    ) -> Solution:
        """Minimise the objective at the start's dispersions.

        One matrix may have many starts. Float32 does the bulk of the work; a run goes on in float64
        if it needs the precision or has failed. With `max_iterations` it is a trial, cut there.
        """
        n_runs = len(start.loadings)
        members = np.arange(n_runs) % len(counts)
        estimates = Estimates(*map(np.array, start))
        objective, iterations = np.empty(n_runs), np.zeros(n_runs, int)
        converged, retried = np.zeros(n_runs, bool), np.zeros(n_runs, bool)
        traces = [np.empty((0, 2))] * n_runs
        runs = np.arange(n_runs)
        nonzeros = np.maximum(counts.row_nonzeros.sum(axis=1), 1)[members]
        squares = counts.sum_of_squares[members]
        # Real values come on any scale, which float32 might not span.
        for dtype in (np.float32 if self.family.support == "counts" else np.float64, np.float64):
            wanted = Tolerance(*self.family.tolerances(self.tol, nonzeros[runs], squares[runs]))
            noise = _FLOAT32_NOISE * np.sqrt(squares[runs])
            reachable = np.maximum(wanted.absolute, noise * (dtype is np.float32))
            descent = self._minimise(
                counts, members[runs], estimates.take(runs), folds, dtype,
                tolerance=wanted._replace(absolute=reachable),
                em_steps=em_steps * has_em_steps(self.family.cell_terms),
                max_iterations=max_iterations or _MOST_ITERATIONS, on_iteration=on_iteration,
            )  # fmt: skip
            for run, trace, length in zip(runs, descent.traces, descent.iterations, strict=True):
                traces[run] = np.concatenate([traces[run], trace[: length + 1]])
            finite = np.isfinite(descent.best.objective)
            estimates.loadings[runs[finite]] = descent.best.loadings[finite]
            estimates.factors[runs[finite]] = descent.best.factors[finite]
            objective[runs], converged[runs] = descent.best.objective, descent.converged
            iterations[runs] += descent.iterations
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
        return Solution(estimates, objective, converged, retried, iterations, traces)

    def _minimise(
        self,
        counts: CountBatch,
        members: np.ndarray,
        start: Estimates,
        folds: Folds | None,
        dtype: type,
        **options: Any,
    ) -> Descent:
        form, problem = self._pose(counts, members, start, folds)
        passes: Pass
        context: AbstractContextManager[None]
        if self.backend == "jax":
            from . import dense_pass  # JAX takes a second to import

            passes, context = dense_pass.DensePass(np.dtype(dtype)), dense_pass.exact_arithmetic()
        else:
            passes, context = SparsePass(counts, dtype), nullcontext()
        with context:
            problem = passes.place(problem, counts)
            return minimise(passes, form, problem, start.loadings, start.factors, **options)

    def _pose(
        self, counts: CountBatch, members: np.ndarray, start: Estimates, folds: Folds | None
    ) -> tuple[Form, Problem]:
        rows, columns = self.family.with_shapes(start)[2:]
        if folds is None:
            run_folds = np.zeros(rows.shape, np.int8), np.ones(columns.shape, np.int8)
        else:
            run_folds = folds[0][members], folds[1][members]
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
        )

    def _tidy(
        self, counts: CountBatch, members: np.ndarray, estimates: Estimates, start: Estimates
    ) -> Estimates:
        """Undo the solver's rounding of what must be exact: fixed factors and fixed totals."""
        estimates.factors[:, :, : self.n_fixed] = start.factors[:, :, : self.n_fixed]
        if self.family.fixes_totals:
            estimates.loadings[:] *= (counts.row_totals[members] / estimates.sizes)[:, :, None]
        return estimates
