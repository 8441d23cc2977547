"""A fit's reduction: the same model with only as many topics as can be told from noise.

A model of k topics contains those of fewer. If the truth is one of them, the spare topics fit
noise, and the fit's replicates are unlike the data. So the test also asks the reduction.

Each topic after the first adds one direction in which the documents differ, and so one singular
value. It is supported if that is above the largest that noise gives: Horn's parallel analysis.
"""

from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import aslinearoperator, svds

from ...fits.fitted_topics import FittedTopics
from ...fits.prediction import FactorPrediction
from ...kernels.batch import CountBatch
from ...parameters.estimates import Cells
from ...runtime.seeds import stream
from ...runtime.threads import serial_blas, thread_map

SPARE_TOPICS = "topics that only fit noise could explain it; use fewer"  # a reason to withhold

_MARGIN = 3  # standard deviations of the noise's largest value: it passes them about once in 100
_FEWEST_DRAWS, _MOST_DRAWS = 6, 20  # large matrices need few, since their largest value is steady
_BEYOND_DOUBT = 12  # standard deviations: more draws would not bring the margin that far
_DRAWN_NONZEROS = 2_000_000
_DENSE_CELLS = 20_000  # below this, a whole decomposition is faster than an iterative one


def reduction(topics: FittedTopics, seed: int) -> FittedTopics:
    """The same object, if all its topics are supported."""
    fit = topics.fit
    explained = topics.fixed_factors.any(axis=1)
    fewest = fit.n_fixed + (not np.all(explained))

    def supported(by: FittedTopics) -> FittedTopics:
        k = max(supported_topics(by.prediction, fit.k, fit.n_fixed, seed), fewest)
        if k in (by.fit.k, fit.k):
            return by if k == by.fit.k else topics
        return topics.with_k(k, seed)

    # Spare topics distort the noise that a fit implies, so count again under the first reduction.
    first = supported(topics)
    return topics if first is topics else supported(first)


def supported_topics(prediction: FactorPrediction, k: int, n_fixed: int, seed: int) -> int:
    """From 1, or the number of fixed topics, to k. The noise is that of the replicates."""
    loadings, factors = prediction.estimates.loadings[0], prediction.estimates.factors[0]
    # These need no support: the fixed topics, or else the terms' overall frequencies.
    given = factors[:, :n_fixed] if n_fixed else factors @ loadings.sum(axis=0)[:, None]
    n_given = given.shape[1]
    if k == n_given:
        return k

    def largest_of_noise(draw: int) -> float:
        replicate = prediction.family.simulate(stream(seed, "noise", draw), prediction.estimates)
        return _singular_values(replicate, prediction, given, 1, is_noise=True)[0]

    with serial_blas():
        observed = _singular_values(
            prediction.counts, prediction, given, k - n_given, is_noise=False
        )
        # Each stronger topic takes one dimension from the noise, whose edge is sqrt(n) + sqrt(m).
        taken = np.arange(len(observed))
        edges = np.sqrt(len(loadings) - 1 - taken) + np.sqrt(len(factors) - n_given - taken)
        observed = observed * edges[0] / edges
        noise = thread_map(largest_of_noise, range(_FEWEST_DRAWS))
        if observed.min() <= np.mean(noise) + _BEYOND_DOUBT * np.std(noise, ddof=1):
            most = min(_DRAWN_NONZEROS // len(prediction.counts.values), _MOST_DRAWS)
            noise += thread_map(largest_of_noise, range(_FEWEST_DRAWS, most))
    bound = np.mean(noise) + _MARGIN * np.std(noise, ddof=1)
    return n_given + int(np.cumprod(observed > bound).sum())


def _singular_values(
    counts: CountBatch, prediction: FactorPrediction, given: np.ndarray, n: int, *, is_noise: bool
) -> np.ndarray:
    """The n largest, outside the given topics. For noise, the fitted rates are taken off first."""
    loadings, factors = prediction.estimates.loadings[0], prediction.estimates.factors[0]
    cells, variances = _unadjusted(counts, prediction)
    by_row, by_column = _scales(cells, variances)
    scaled = sparse.diags_array(by_row) @ cells.tocsr() @ sparse.diags_array(by_column)
    left, right = by_row[:, None] * loadings, by_column[:, None] * factors
    if not is_noise:
        left, right = left[:, :0], right[:, :0]
    basis = linalg.orth(by_column[:, None] * given)
    along = scaled @ basis - left @ (right.T @ basis)
    left, right = np.hstack([left, along]), np.hstack([right, basis])
    if np.prod(scaled.shape) < _DENSE_CELLS or 2 * n > min(scaled.shape):
        return linalg.svdvals(scaled.toarray() - left @ right.T)[:n]
    rest = aslinearoperator(scaled) - aslinearoperator(left) @ aslinearoperator(right.T)
    start = np.cos(np.arange(min(scaled.shape)))
    return np.sort(svds(rest, n, tol=0.03, v0=start, return_singular_vectors=False))[::-1]


def _unadjusted(counts: CountBatch, prediction: FactorPrediction) -> tuple[Any, np.ndarray]:
    """The counts over any adjustments, whose mean then has rank k; and their variances."""
    cells, estimates = counts.view().tocoo(), prediction.estimates
    block = Cells(0, cells.row, cells.col, cells.data, np.abs(cells.data, dtype=float))
    multipliers = estimates.adjustments[0, estimates.groups[0, cells.row], cells.col]
    values = sparse.coo_array((cells.data / multipliers, cells.coords), cells.shape)
    return values, prediction.variances(block) / multipliers**2


def _scales(cells: sparse.coo_array, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Multipliers that give every row, and every column, about the same amount of noise.

    Sparse noise behaves like dense noise only from about log(n + m) counts a row. So each row and
    column is scaled as if it had that many more, and a lone count cannot stand out.
    """
    floor = np.log(sum(cells.shape)) * (variances.min() if len(variances) else 1)
    scales = [np.ones(size) for size in cells.shape]
    for axis in (0, 1) * 3:
        others = scales[1 - axis][cells.coords[1 - axis]]
        totals = np.bincount(cells.coords[axis], variances * others, cells.shape[axis])
        scales[axis] = 1 / (totals + floor * (totals.sum() + 1e-300) / (variances.sum() + 1e-300))
    # A replicate has other empty columns than the data, so each matrix's whole noise is made 1.
    whole = variances @ (scales[0][cells.row] * scales[1][cells.col]) + 1e-300
    return np.sqrt(scales[0] / whole), np.sqrt(scales[1])
