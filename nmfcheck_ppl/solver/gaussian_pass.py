"""The Numba pass for least squares, where the values enter through one matrix product."""

import math

import numpy as np

from ..kernels.batch import CountBatch
from ..parameters.empty_cells import EmptySums
from ..parameters.estimates import Estimates, Folds
from ..runtime.threads import thread_map
from .objective import Form, Problem
from .sparse_pass import SparsePass

_DENSE_FROM = 0.15  # the share of nonzeros from which a dense product is the faster
_BLOCK_CELLS = 260_000


class GaussianPass(SparsePass):
    """It visits no cell. BLAS forms the product, and the Newton step adds the rates' squares."""

    def __init__(self, batch: CountBatch, dtype: type, age: int) -> None:
        no_cells = np.zeros_like(batch.indptr), batch.indices[:0], batch.values[:0]
        super().__init__(CountBatch(*no_cells, batch.shape), dtype, age)
        is_dense = len(batch.values) > _DENSE_FROM * math.prod(batch.shape)
        if "matrices" not in batch.layouts:
            views = map(batch.view, range(len(batch)))
            batch.layouts["matrices"] = [X.toarray() if is_dense else X for X in views]
        self.matrices, self.squares = batch.layouts["matrices"], batch.sum_of_squares
        self.n_blocks = 1 + is_dense * math.prod(batch.shape[1:]) // _BLOCK_CELLS

    def unvisited(
        self, form: Form, problem: Problem, axis: int, estimates: Estimates, folds: Folds
    ) -> EmptySums:
        members, slopes = problem.counts[0], np.empty_like(estimates[axis])
        starts = range(0, slopes.shape[1], -(-slopes.shape[1] // self.n_blocks))

        def multiply(first: int) -> None:
            rows = slice(first, first + starts.step)
            for run, member in enumerate(members):  # the runs of one matrix find it in the cache
                X = self.matrices[member].T if axis else self.matrices[member]
                slopes[run, rows] = -((X[rows] if starts[1:] else X) @ estimates[1 - axis][run])

        list((thread_map if starts[1:] else map)(multiply, starts))
        # The Newton step's loss holds the other half of the cross term.
        crossed = np.einsum("bik,bik->b", slopes, estimates[axis])
        return EmptySums(slopes, (self.squares[members] + crossed)[:, None] / 2)
