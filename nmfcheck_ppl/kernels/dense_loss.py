"""The loss of one matrix and its gradient in all the loadings and factors, from every cell.

An array of parameters is (topic, row). Its rows are the documents and then the terms, each padded
with zeros to whole lanes.
"""

from typing import Any, NamedTuple

import numpy as np

from .cell_terms import POISSON, cell, empty_cell
from .compile import kernel
from .simd import WIDTH as W
from .simd import aligned_zeros, fill, load, maximum, prefetch, store

_LEAST_SINGLE = 1e-18


class Likelihood(NamedTuple):
    """Every cell, in tiles of columns whose factors stay in the first-level cache."""

    counts: np.ndarray  # (tile, doc, term in the tile)
    kind: int
    by_doc: np.ndarray  # the dispersions
    by_term: np.ndarray
    multipliers: np.ndarray  # (group, term), and 0 for the padding, which has a last group
    groups: np.ndarray


@kernel
def dense_loss(likelihood: Likelihood, values: np.ndarray) -> float:
    """In double precision, because it decides whether a trajectory is accepted."""
    counts, kind, by_doc, by_term, multipliers, groups = likelihood
    (k, n), (n_tiles, n_docs, width) = values.shape, counts.shape
    x, loss = np.empty(width), fill(values, 0)
    for tile in range(n_tiles):
        for doc in range(n_docs):
            for j in range(width):
                x[j] = counts[tile, doc, j]
            for j in range(0, width, W):
                term, rate = tile * width + j, fill(values, 0)
                for a in range(k):
                    rate += load(values, a * n + n_docs + term) * values[a, doc]
                rate = maximum(rate * load(multipliers, groups[doc] * (n - n_docs) + term), 1e-150)
                shape = load(by_term, term) * by_doc[doc]
                loss += cell(kind, load(x, j), rate, shape)[0] + empty_cell(kind, rate, shape)[0]
    return sum_lanes(loss)


@kernel
def dense_gradient(likelihood: Likelihood, exact: np.ndarray) -> np.ndarray:
    """In single precision: a trajectory is valid under any force that depends on its place alone.

    Four documents at a time share each load of a factor.
    """
    counts, kind, by_doc, _, _, groups = likelihood
    (k, n), (n_tiles, n_docs, width) = exact.shape, counts.shape
    values, gradient = _singles(exact), aligned_zeros(k * n, np.float32).reshape(k, n)
    by_term, multipliers = _singles(likelihood.by_term), _singles(likelihood.multipliers)
    slopes = aligned_zeros(4 * width, np.float32)
    by_lane = aligned_zeros(k * n_docs * W, np.float32).reshape(k, n_docs, W)
    is_plain = kind == POISSON and len(likelihood.multipliers) == 2
    for tile in range(n_tiles):
        start = tile * width
        for doc in range(0, n_docs, 4):
            first = (tile * n_docs + doc) * width
            for j in range(0, width, W):
                r0 = r1 = r2 = r3 = fill(values, 0)
                for a in range(k):
                    factor = load(values, a * n + n_docs + start + j)
                    l0, l1, l2, l3 = _four(values, a * n + doc)
                    r0, r1 = r0 + factor * l0, r1 + factor * l1
                    r2, r3 = r2 + factor * l2, r3 + factor * l3
                for i, rate in enumerate((r0, r1, r2, r3)):
                    at = i * width + j
                    prefetch(counts, first + 8 * width + at)
                    store(slopes, at, 1 - load(counts, first + at) / rate if is_plain else rate)
            for i in range(0 if is_plain else 4):
                own = groups[doc + i] * (n - n_docs) + start
                for j in range(0, width, W):
                    at, multiplier = i * width + j, load(multipliers, own + j)
                    rate = maximum(load(slopes, at) * multiplier, _LEAST_SINGLE)
                    x, shape = load(counts, first + at), load(by_term, start + j) * by_doc[doc + i]
                    slope = cell(kind, x, rate, shape)[1] + empty_cell(kind, rate, shape)[1]
                    store(slopes, at, slope * multiplier)
            for a in range(k):
                l0, l1, l2, l3 = _four(values, a * n + doc)
                g0 = g1 = g2 = g3 = fill(values, 0)
                for j in range(0, width, W):
                    at = a * n + n_docs + start + j
                    factor, s0, s1 = load(values, at), load(slopes, j), load(slopes, width + j)
                    s2, s3 = load(slopes, 2 * width + j), load(slopes, 3 * width + j)
                    g0, g1 = g0 + s0 * factor, g1 + s1 * factor
                    g2, g3 = g2 + s2 * factor, g3 + s3 * factor
                    add_lanes(gradient, at, s0 * l0 + s1 * l1 + s2 * l2 + s3 * l3)
                for i, part in enumerate((g0, g1, g2, g3)):
                    add_lanes(by_lane, (a * n_docs + doc + i) * W, part)
    for a in range(k):
        for doc in range(n_docs):
            for lane in range(W):
                gradient[a, doc] += by_lane[a, doc, lane]
    return gradient


@kernel
def _singles(values: np.ndarray) -> np.ndarray:
    """A flat copy, whose products stay clear of float32's slow subnormal range."""
    flat, singles = values.ravel(), aligned_zeros(values.size, np.float32)
    for at in range(len(flat)):
        singles[at] = max(flat[at], _LEAST_SINGLE)
    return singles


@kernel
def _four(values: np.ndarray, first: int) -> tuple[float, float, float, float]:
    at = np.uintp(first)
    return values[at], values[at + np.uintp(1)], values[at + np.uintp(2)], values[at + np.uintp(3)]


@kernel
def add_lanes(array: np.ndarray, at: int, lanes: Any) -> None:
    store(array, at, load(array, at) + lanes)


@kernel
def sum_lanes(lanes: Any) -> float:
    each = np.empty(W)
    store(each, 0, lanes)
    return each.sum()
