"""The solver's view of the Numba pass."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from ..kernels.batch import CountBatch
from ..kernels.cell_terms import visits_zeros
from ..kernels.newton import FLOOR, RATE_FLOOR, Pull, update_rows
from ..kernels.packing import pack
from ..kernels.simd import WIDTH
from ..runtime.threads import keep_heap_warm, n_threads, stop_if_abandoned, task_group, thread_map
from .objective import Form, Problem

_WORTH_THREADS = 300_000  # cells x topics in a pass; below this, waking a thread costs more
_LONGEST_CALL = 200_000_000  # cells x topics in one call of the kernel, which Ctrl-C must wait for


class SparsePass:
    """Updates one side of each run. `Problem.counts` is each run's place in the batch."""

    can_shrink: ClassVar[bool] = True  # finished runs may leave the batch

    def __init__(self, batch: CountBatch, dtype: type) -> None:
        keep_heap_warm()
        self.dtype = np.dtype(dtype)
        self.nonzeros = len(batch.values) / len(batch)
        each = thread_map if len(batch.values) > _WORTH_THREADS else map
        self.bands = list(each(lambda axis: pack(batch, axis, dtype), (0, 1)))

    def place(self, problem: Problem, counts: CountBatch) -> Problem:
        return problem

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function

    def choose(self, keep: np.ndarray, new: np.ndarray, old: np.ndarray) -> np.ndarray:
        return new if keep.all() else np.where(keep[:, None, None], new, old)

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
        """The next `own`, and each run's half deviance at the present one."""
        n_runs, n_rows, k = own.shape
        updated = np.empty_like(own)
        losses = np.empty((n_runs, -(-n_rows // WIDTH)))
        cells = n_rows * other.shape[1] if visits_zeros(form.kind) else self.nonzeros
        work = int(n_runs * cells * k)
        width = n_threads() if work > _WORTH_THREADS else 1
        n_parts = width * (1 + work // (width * _LONGEST_CALL))
        floors = FLOOR[self.dtype.itemsize], RATE_FLOOR[self.dtype.itemsize]

        def run(thread: int) -> None:
            for part in range(thread, n_parts, width):
                stop_if_abandoned()
                update_rows(
                    self.bands[axis], problem.counts, own, other, problem.sides[axis],
                    problem.sides[1 - axis], pull, form.kind, step_sizes, em,
                    form.n_fixed if axis else 0, floors, updated, losses, part, n_parts,
                )  # fmt: skip

        with task_group() as submit:
            helpers = [submit(run, thread) for thread in range(1, width)]
            run(0)
            for helper in helpers:
                helper.result()
        return updated, losses.sum(axis=1)
