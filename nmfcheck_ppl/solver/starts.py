"""Where a search begins: at clusters of documents, at random, or near its best fit so far."""

import numpy as np

from ..kernels.batch import CountBatch
from ..kernels.clusters import Clusters, deal, sweep
from ..kernels.simd import WIDTH, aligned_zeros
from ..parameters.estimates import Estimates
from ..runtime.threads import stop_if_abandoned

# Over the scores' spread, so that one schedule suits short texts and deep counts.
_SHARPNESS = (0, *np.geomspace(0.6, 4, 25), 1000, 1000)
_OWN_SHARE = 0.7  # of a document, for its cluster's topic
_LONG = 10  # times the median length: no shorter document is scaled down


def random_start(
    counts: CountBatch, k: int, fixed: np.ndarray, rng: np.random.Generator
) -> Estimates:
    """Noise around the rates of independence."""
    rows, columns = np.abs(counts.row_totals[0]), np.abs(counts.column_totals[0])
    loadings = rng.standard_exponential((len(rows), k)) * rows[:, None] / k
    factors = rng.standard_exponential((len(columns), k)) * columns[:, None] / columns.sum()
    factors[:, : fixed.shape[1]] = fixed
    return Estimates.of(loadings[None], factors[None])


def clustered_start(counts: CountBatch, k: int, rng: np.random.Generator) -> Estimates:
    """A topic for each cluster. The rest of a document is spread at random, to break ties."""
    (_, n_docs, n_terms), padded = counts.shape, -(-k // WIDTH) * WIDTH
    # A document as long as a whole topic would take over every cluster, so it is scaled down.
    totals = counts.row_totals[0]
    longest = max(n_docs / k, _LONG) * np.median(totals[totals > 0])
    weights = longest / np.maximum(totals, longest)
    values = counts.values * np.repeat(weights, counts.row_nonzeros[0])
    arrays = counts.indptr, counts.indices, values.astype(np.float32)
    lengths, spread = totals * weights, np.inf
    clusters = Clusters(*(aligned_zeros(n * padded, np.float32) for n in (n_docs, n_terms, 1)))
    deal(arrays, lengths, rng.permutation(n_docs) % k, clusters)
    for sharpness in _SHARPNESS:
        stop_if_abandoned()
        spread = sweep(arrays, lengths, k, sharpness / max(spread, 1e-6), clusters)
    shares, tokens = (array.reshape(-1, padded)[:, :k] for array in clusters[:2])
    rest, tokens = (1 - _OWN_SHARE) / k, np.maximum(tokens, 0)
    noise = rng.standard_exponential(shares.shape)
    loadings = _OWN_SHARE * shares * totals[:, None] + rest * noise * lengths[:, None]
    factors = _OWN_SHARE * tokens + rest * tokens.sum(axis=1, keepdims=True, dtype=float)
    return Estimates.of(loadings[None], (factors / factors.sum(axis=0))[None])


def shaken(estimates: Estimates, n: int, n_fixed: int, rng: np.random.Generator) -> Estimates:
    """Copies in which every free entry gains noise the size of its row's mean."""
    copies = estimates.take([0] * n)
    for values in (copies.loadings, copies.factors[:, :, n_fixed:]):
        if values.size:
            values += values.mean(axis=2, keepdims=True) * rng.standard_exponential(values.shape)
    return copies
