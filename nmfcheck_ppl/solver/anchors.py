"""Starts for counts whose documents mix their topics, where clusters say little.

The documents lie in a cone whose edges are the topics, so the most extreme ones make a start
(Gillis and Vavasis 2014). So do the most extreme terms (Arora et al. 2013).
"""

import math

import numpy as np
from scipy import linalg, sparse

from ..kernels.batch import CountBatch
from ..parameters.estimates import Estimates
from ..runtime.threads import stop_if_abandoned
from .merging import narrowed

_ANCHORS = 1.5  # times k
_EXTRA_DIRECTIONS, _POWER_STEPS = 5, 2  # of the randomised SVD (Halko, Martinsson and Tropp 2011)
_JITTER = 0.2  # of each candidate's length, so that starts differ


def anchored_start(counts: CountBatch, k: int, axis: int, rng: np.random.Generator) -> Estimates:
    """From extreme documents (axis 0) or terms."""
    n_anchors = min(math.ceil(_ANCHORS * k), *counts.shape[1:])
    roots = [np.sqrt(totals[0]) for totals in (counts.row_totals, counts.column_totals)]
    vectors, values = _singular_vectors(counts, roots, n_anchors, rng)
    own, other, totals = vectors[axis], vectors[1 - axis] * values, roots[axis] ** 2
    # A short document looks extreme by chance, so it is shrunk.
    scales = rng.uniform(1 - _JITTER, 1, len(own)) / np.sqrt(totals + totals.mean())
    anchors = own[linalg.qr((own * values).T * scales, mode="r", pivoting=True)[1][:n_anchors]]
    sides = [own @ np.linalg.pinv(anchors), other @ anchors.T][:: -1 if axis else 1]
    loadings, factors = (np.maximum(a, 0) * r[:, None] for a, r in zip(sides, roots, strict=True))
    return narrowed(counts, loadings, factors, k)


def _singular_vectors(
    counts: CountBatch, roots: list[np.ndarray], k: int, rng: np.random.Generator
) -> tuple[list[np.ndarray], np.ndarray]:
    """The first k of the counts over the roots of their margins, for both sides."""
    X = counts.view()
    X = sparse.csr_array((X.data.astype(np.float32), X.indices, X.indptr), X.shape)
    X = X if counts.is_sparse else X.toarray()
    sides = [(1 / np.maximum(root, 1)[:, None]).astype(np.float32) for root in roots]
    is_tall = X.shape[0] > X.shape[1]
    X, (short, long) = (X.T, sides[::-1]) if is_tall else (X, sides)
    image = rng.standard_normal((len(long), min(k + _EXTRA_DIRECTIONS, len(short))), np.float32)
    for _ in range(_POWER_STEPS + 1):
        stop_if_abandoned()
        basis = np.linalg.qr(short * (X @ (long * image)))[0]
        image = long * (X.T @ (short * basis))
    squares, turn = (part[..., ::-1][..., :k] for part in np.linalg.eigh(image.T @ image))
    values = np.sqrt(np.maximum(squares, 1e-6))
    return [basis @ turn, image @ turn / values][:: -1 if is_tall else 1], values
