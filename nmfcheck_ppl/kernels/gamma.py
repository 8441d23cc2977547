"""Gamma variates, which are most of a Gibbs sweep on sparse counts."""

from typing import Any

import numpy as np

from .compile import kernel
from .elementary import exp, log, sqrt
from .simd import WIDTH as W
from .simd import differs, load, maximum, store

_BLOCK = 512


@kernel
def standard_gammas(rng: np.random.Generator, shapes: np.ndarray) -> np.ndarray:
    """One draw for each shape, by Marsaglia and Tsang's (2000) method, one in each lane."""
    flat, draws = shapes.ravel(), np.empty(shapes.size)
    own, normals, tests, boosts = np.ones(_BLOCK), np.ones(_BLOCK), np.ones(_BLOCK), np.ones(_BLOCK)
    waiting, n, drawn = np.empty(_BLOCK, np.intp), 0, 0
    while n or drawn < len(flat):
        while n < _BLOCK and drawn < len(flat):
            waiting[n], n, drawn = drawn, n + 1, drawn + 1
        for i in range(n):
            own[i], normals[i] = flat[waiting[i]], rng.standard_normal()
            tests[i], boosts[i] = 1 - rng.random(), 1 - rng.random()
        for i in range(0, n, W):
            draw, margin = _propose(load(own, i), load(normals, i), load(tests, i), load(boosts, i))
            store(normals, i, draw)
            store(tests, i, margin)
        n, n_tried = 0, n
        for i in range(n_tried):  # the few that were rejected wait for the next block
            draws[waiting[i]], waiting[n] = normals[i], waiting[i]
            n += tests[i] < 0
        normals[:], tests[:] = 0, 1
    return draws.reshape(shapes.shape)


@kernel
def _propose(shape: Any, normal: Any, test: Any, boost: Any) -> tuple[Any, Any]:
    """A draw, and a margin that is negative if it is rejected. Shapes below 1 go by shape + 1."""
    is_small = differs(maximum(shape, 1.0), shape)
    d = shape + is_small - 1 / 3
    root = maximum(1 + normal / sqrt(9 * d), 1e-100)
    cube = root * root * root
    margin = normal * normal / 2 + d * (1 - cube + log(cube)) - log(test)
    return d * cube * exp(maximum(is_small * log(boost) / shape, -700.0)), margin
