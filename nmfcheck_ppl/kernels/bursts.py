"""A negative binomial count is a Poisson number of bursts, each of a logarithmic length."""

import numpy as np

from .cell_terms import BURSTY, cell
from .compile import kernel

_FEW = 16  # trials, which are faster one by one
_ONE_BY_ONE = 256  # tokens of a cell; the later ones are drawn together


@kernel
def total_lengths(
    rng: np.random.Generator, n_bursts: np.ndarray, odds: np.ndarray, are_chances: bool
) -> np.ndarray:
    """Each cell's count, given its number of bursts. The time follows its longest burst.

    With `are_chances` the numbers are Poisson at the count's own mean, and some start no burst.
    """
    counts = np.zeros(len(n_bursts), np.int64)
    for at in range(len(counts)):
        own = max(odds[at], 1e-100)
        ratio = own / (1 + own)  # a length j has the weight ratio^j / j, and these sum to log1p
        whole = own if are_chances else np.log1p(own)
        going = _binomial(rng, n_bursts[at], 1 - ratio / whole)
        counts[at] = n_bursts[at] - going
        if not going:
            continue
        length, weight, rest = 2, ratio * ratio / 2, np.log1p(own) - ratio
        if are_chances:
            going = _binomial(rng, going, rest / (whole - ratio))
        counts[at] += going
        while going:
            counts[at] += going
            going = _binomial(rng, going, 1 - weight / max(rest, weight))
            rest -= weight
            weight *= ratio * length / (length + 1)
            length += 1
    return counts


@kernel
def _binomial(rng: np.random.Generator, n: int, chance: float) -> int:
    if n > _FEW:
        return rng.binomial(n, min(max(chance, 0.0), 1.0))
    successes = 0
    for _ in range(n):
        successes += rng.random() < chance
    return successes


@kernel
def count_bursts(rng: np.random.Generator, counts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Each cell's number of bursts, given its count: token j starts one at odds of size to j.

    The later tokens of a large count start a binomial number with their mean and variance.
    """
    bursts = np.ones(len(counts), counts.dtype)
    for at in range(len(counts)):
        size = max(sizes[at], 1e-100)
        for j in range(1, min(counts[at], _ONE_BY_ONE)):
            bursts[at] += rng.random() * (size + j) < size
        if counts[at] > _ONE_BY_ONE:
            n, low = counts[at] - _ONE_BY_ONE, size + _ONE_BY_ONE - 0.5
            mean, squares = size * np.log1p(n / low), size * size * n / (low * (low + n))
            trials = min(n, max(round(mean * mean / squares), 1))
            bursts[at] += rng.binomial(trials, min(mean / trials, 1))
    return bursts


@kernel
def log_gains(
    kind: int,
    axis: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    rates: np.ndarray,
    by_row: np.ndarray,
    by_column: np.ndarray,
) -> np.ndarray:
    """By row or by column, what one matrix's counts add to a log-likelihood in the dispersions."""
    sums = np.zeros((by_column if axis else by_row).shape)
    for row in range(len(indptr) - 1):
        for at in range(indptr[row], indptr[row + 1]):
            x, rate, column = float(values[at]), max(rates[at], 1e-100), indices[at]
            odds = by_row[0, row] * by_column[0, column] * (1 if kind == BURSTY else rate)
            if x > 1:  # the bursty loss serves any negative binomial, less its Stirling term
                gain = -np.log1p(odds) / 2 - cell(BURSTY, x, rate, odds)[0]
            else:
                gain = -np.log1p(odds)
            sums[0, column if axis else row] += gain
    return sums
