"""When a pass forms its rows' Hessians, and when it makes do with those of an earlier iteration.

A Hessian costs k^2 for each count, and its diagonal only k. After the first few iterations the
correlations between a row's topics change slowly, so an old Hessian is rescaled to the new
diagonal. That changes the path to an optimum but not the optima, which the gradient alone decides.
"""

import math

import numpy as np

from ..kernels.derivatives import triangle_size
from ..kernels.newton import Kept
from ..kernels.packing import Bands
from ..kernels.simd import WIDTH, aligned_zeros

_FEWEST_TOPICS = 8
_LONGEST_USE = 8  # iterations
_MOST_ENTRIES = 16_000_000  # for each run; the longest rows come first


class KeptHessians:
    """Those of one side, for a batch of runs that have had `age` iterations."""

    def __init__(self, bands: Bands, n_runs: int, k: int, age: int) -> None:
        self._bands, self._k = bands, k
        self._shortest = 2 * k  # a shorter row is solved about as soon through its root
        self._longest_use = _LONGEST_USE if k >= _FEWEST_TOPICS else 1
        self._triangles = np.empty((n_runs, 0, 0), bands.values.dtype)
        self._age = self._due = age

    def next(self, places: np.ndarray, em: bool) -> Kept:
        """For the next step of the runs that are left. An EM step needs no Hessian."""
        is_reused = self._age < self._due
        if not (is_reused or em):
            self._due += min(max(self._age // 2 - 1, 1), self._longest_use)
        self._age += not em
        if self._due > self._age and not self._triangles.shape[2]:
            self._make_room()  # only now, because a short run never needs it
        return Kept(self._triangles, places, self._shortest, is_reused)

    def _make_room(self) -> None:
        lengths = np.diff(self._bands.starts).reshape(len(self._bands.rows), -1) // WIDTH
        n_long, size = int((lengths >= self._shortest).sum(axis=1).max()), triangle_size(self._k)
        shape = len(self._triangles), min(n_long, _MOST_ENTRIES // size), size
        self._triangles = aligned_zeros(math.prod(shape), self._triangles.dtype).reshape(shape)
