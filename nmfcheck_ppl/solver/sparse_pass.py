"""The solver's view of the Numba pass."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from ..kernels.batch import CountBatch
from ..kernels.cell_terms import POISSON
from ..kernels.newton import FLOOR, RATE_FLOOR, Multipliers, Pull, update_rows
from ..kernels.packing import packed
from ..kernels.simd import WIDTH
from ..kernels.steps import push_runs
from ..parameters.empty_cells import LONGEST_CALL, WORTH_THREADS, EmptySums, empty_sums
from ..parameters.estimates import Estimates, Folds
from ..runtime.threads import keep_heap_warm, n_threads, stop_if_abandoned, thread_map, with_helpers
from .kept_hessians import KeptHessians
from .objective import Form, Problem, by_run
from .rare_terms import RareTerms, has_rare_terms


class SparsePass:
    """Updates one side of each run.

    `Problem.counts` holds each run's matrix in the batch, its `RareTerms` if the pass has them, and
    its place among the kept Hessians. `age` is the number of iterations that the runs have had.
    """

    can_shrink: ClassVar[bool] = True  # finished runs may leave the batch

    def __init__(self, batch: CountBatch, dtype: type, age: int) -> None:
        keep_heap_warm()
        self.dtype, self.age = np.dtype(dtype), age
        self.no_sums = EmptySums(np.empty((0, 0, 0), dtype), np.zeros((1, 1)))
        self.nonzeros = len(batch.values) / len(batch)
        each = thread_map if len(batch.values) > WORTH_THREADS else map
        self.bands = list(each(lambda axis: packed(batch, axis, dtype), (0, 1)))

    def place(self, form: Form, problem: Problem, counts: CountBatch, start: Estimates) -> Problem:
        n_runs, _, k = start.loadings.shape
        self.hessians = [KeptHessians(bands, n_runs, k, self.age) for bands in self.bands]
        rare: Any = ()
        if has_rare_terms(form, counts, k):
            sides = (np.maximum(a, FLOOR[self.dtype.itemsize], dtype=self.dtype) for a in start[:2])
            rare = RareTerms.at(form.kind, counts, *_at(problem, *sides))
        placed = problem.counts, rare, np.arange(n_runs)
        return problem._replace(counts=placed, adjustments=problem.adjustments.astype(self.dtype))

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function

    def choose(self, keep: np.ndarray, new: Sequence[Any], old: Sequence[Any]) -> Sequence[Any]:
        return new if keep.all() else by_run(keep, new, old)

    def push(self, new: np.ndarray, old: np.ndarray, pushes: np.ndarray) -> np.ndarray:
        return push_runs(new, old, pushes) if pushes.any() else new

    def unvisited(
        self, form: Form, problem: Problem, axis: int, estimates: Estimates, folds: Folds
    ) -> EmptySums:
        """The part of the slopes and of the loss that does not come from the bands."""
        if form.kind == POISSON and not estimates.is_adjusted:
            return self.no_sums
        rare = problem.counts[1]
        return (rare.sums if rare else empty_sums)(form.kind, axis, estimates, folds, axis == 0)

    def update(
        self,
        form: Form,
        problem: Problem,
        axis: int,
        own: np.ndarray,
        other: np.ndarray,
        pull: Pull,
        step_sizes: np.ndarray,
        em: bool,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The next `own`, and for axis 0 each run's half deviance at the present one."""
        (n_runs, n_rows, k), members = own.shape, problem.counts[0]
        point = _at(problem, *((other, own) if axis else (own, other)))
        with_loss, empty = axis == 0, self.unvisited(form, problem, axis, *point)
        updated = np.empty_like(own)
        losses = np.empty((n_runs, -(-n_rows // WIDTH)))
        work = int(n_runs * self.nonzeros * k)
        width = n_threads() if work > WORTH_THREADS else 1
        taken = np.zeros((1 + work // (width * LONGEST_CALL), n_runs), np.intp)
        floors = FLOOR[self.dtype.itemsize], RATE_FLOOR[self.dtype.itemsize]
        multipliers = _multipliers(problem, axis)
        kept = self.hessians[axis].next(problem.counts[2], em)

        def run() -> None:
            for part in range(len(taken)):
                stop_if_abandoned()
                update_rows(
                    self.bands[axis], members, own, other, problem.sides[axis],
                    problem.sides[1 - axis], multipliers, empty.slopes, pull, kept, form.kind,
                    step_sizes, em, with_loss, form.n_fixed if axis else 0, floors, updated, losses,
                    part, taken,
                )  # fmt: skip

        with_helpers(run, width)
        return updated, losses.sum(axis=1) + empty.losses.sum(axis=1)


def _at(problem: Problem, loadings: np.ndarray, factors: np.ndarray) -> tuple[Estimates, Folds]:
    (by_row, row_folds), (by_column, column_folds) = problem.sides
    estimates = Estimates(loadings, factors, by_row, by_column, problem.adjustments, problem.groups)
    return estimates, (row_folds, column_folds)


def _multipliers(problem: Problem, axis: int) -> Multipliers:
    n_runs, n_groups, n_terms = problem.adjustments.shape
    values = problem.adjustments.reshape(n_runs, -1)[:, : None if n_groups > 1 else 0]
    offsets = problem.groups[0] * n_terms, np.arange(n_terms)
    return Multipliers(np.ascontiguousarray(values), offsets[axis], offsets[1 - axis])
