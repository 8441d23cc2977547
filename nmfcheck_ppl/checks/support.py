"""How many of a fit's topics can be told from noise: Horn's parallel analysis, for counts.

Each topic after the first adds one direction in which the documents differ, and so one singular
value. A topic is supported if its value is above the largest that noise alone gives.
"""

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import aslinearoperator, svds

from ..fitting.fitted import Fitted
from ..kernels.stack import Stack
from ..runtime.seeds import stream
from ..runtime.threads import serial_blas, thread_map

_MARGIN = 3  # standard deviations of the noise's largest value: it passes them about once in 100
_FEWEST_DRAWS, _MOST_DRAWS = 6, 20  # large matrices need few, since their largest value is steady
_DRAWN_NONZEROS = 2_000_000
_DENSE_CELLS = 20_000  # below this, a whole decomposition is faster than an iterative one


def supported_topics(fitted: Fitted, k: int, n_fixed: int, seed: int) -> int:
    """From 1, or the number of fixed topics, to k. The noise is that of `fitted`'s replicates."""
    loadings, factors = fitted.estimates.loadings[0], fitted.estimates.factors[0]
    # These need no support: the fixed topics, or else the terms' overall frequencies.
    given = factors[:, :n_fixed] if n_fixed else factors @ loadings.sum(axis=0)[:, None]
    n_given = given.shape[1]
    if k == n_given:
        return k

    def largest_of_noise(draw: int) -> float:
        replicate = fitted.family.simulate(stream(seed, "noise", draw), fitted.estimates)
        return _singular_values(replicate, fitted, given, 1, is_noise=True)[0]

    n_draws = np.clip(_DRAWN_NONZEROS // len(fitted.counts.values), _FEWEST_DRAWS, _MOST_DRAWS)
    with serial_blas():
        noise = thread_map(largest_of_noise, range(n_draws))
        observed = _singular_values(fitted.counts, fitted, given, k - n_given, is_noise=False)
    # Each stronger topic takes one dimension from the noise, whose edge is sqrt(n) + sqrt(m).
    taken = np.arange(len(observed))
    edges = np.sqrt(len(loadings) - 1 - taken) + np.sqrt(len(factors) - n_given - taken)
    bounds = (np.mean(noise) + _MARGIN * np.std(noise, ddof=1)) * edges / edges[0]
    return n_given + int(np.cumprod(observed > bounds).sum())


def _singular_values(
    counts: Stack, fitted: Fitted, given: np.ndarray, n: int, *, is_noise: bool
) -> np.ndarray:
    """The n largest, outside the given topics. For noise, the fitted rates are taken off first."""
    loadings, factors = fitted.estimates.loadings[0], fitted.estimates.factors[0]
    by_row, by_column = _scales(counts, fitted)
    scaled = sparse.diags_array(by_row) @ counts.view() @ sparse.diags_array(by_column)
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


def _scales(counts: Stack, fitted: Fitted) -> tuple[np.ndarray, np.ndarray]:
    """Multipliers that give every row, and every column, about the same amount of noise.

    Sparse noise behaves like dense noise only from about log(n + m) counts a row. So each row and
    column is scaled as if it had that many more, and a lone count cannot stand out.
    """
    cells, estimates = counts.view().tocoo(), fitted.estimates
    dispersions = (
        estimates.row_dispersions[0, cells.row] * estimates.column_dispersions[0, cells.col]
    )
    variances = fitted.family.variance(np.abs(cells.data, dtype=float), dispersions)
    floor = np.log(sum(cells.shape)) * (variances.min() if len(variances) else 1)
    scales = [np.ones(size) for size in cells.shape]
    for axis in (0, 1) * 3:
        others = scales[1 - axis][cells.coords[1 - axis]]
        totals = np.bincount(cells.coords[axis], variances * others, cells.shape[axis])
        scales[axis] = 1 / (totals + floor * (totals.sum() + 1e-300) / (variances.sum() + 1e-300))
    # A replicate has other empty columns than the data, so each matrix's whole noise is made 1.
    whole = variances @ (scales[0][cells.row] * scales[1][cells.col]) + 1e-300
    return np.sqrt(scales[0] / whole), np.sqrt(scales[1])
