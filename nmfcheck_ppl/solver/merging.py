"""Starts that have too many topics, and come down to k by merging those that are most alike.

Spare topics give a fit room to get round poor optima.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import entr

from ..families.poisson import Poisson
from ..kernels.batch import CountBatch
from ..parameters.estimates import Estimates
from ..runtime.threads import stop_if_abandoned
from .estimator import Estimator

_ROUGH, _ROUGH_ITERATIONS = Estimator(Poisson(), None, 0, 0.03, "numba"), 5
_POOLED_TOPICS = 1.25  # times k
_LIFT = 0.1  # of a row's mean, since an entry at zero would take long to grow


def pooled_start(counts: CountBatch, fits: Sequence[Estimates]) -> Estimates:
    """From the topics of several fits, each of which has found some that the others lack."""
    k = fits[0].loadings.shape[2]
    loadings, factors = (np.hstack([fit[axis][0] for fit in fits]) for axis in (0, 1))
    pool = _merged(_tokens(loadings / len(fits), factors), math.ceil(_POOLED_TOPICS * k))
    return narrowed(counts, *pool, k)


def narrowed(counts: CountBatch, loadings: np.ndarray, factors: np.ndarray, k: int) -> Estimates:
    """Fit these topics briefly, and merge them down to k."""
    start = _lifted(loadings, factors)
    fit = _ROUGH.descend(counts, start, max_iterations=_ROUGH_ITERATIONS).estimates
    return _lifted(*_merged(_tokens(fit.loadings[0], fit.factors[0]), k))


def _merged(sides: list[np.ndarray], k: int) -> tuple[np.ndarray, np.ndarray]:
    """The loadings and factors that are left after the cheapest merges."""
    sizes = sides[0].sum(axis=1)
    roots = [np.sqrt(side / sizes[:, None], dtype=np.float32) for side in sides]
    is_left = np.ones(len(sizes), bool)

    def costs_with(topic: int) -> np.ndarray:
        """What a merge loses if the two share nothing, times how little they share on each side."""
        most = entr(sizes) + entr(sizes[topic]) - entr(sizes + sizes[topic])
        costs = most * (1 - roots[0] @ roots[0][topic]) * (1 - roots[1] @ roots[1][topic])
        return np.where(is_left & (np.arange(len(sizes)) != topic), costs, np.inf)

    costs = np.array([costs_with(topic) for topic in range(len(sizes))])
    for _ in range(len(sizes) - k):
        stop_if_abandoned()
        kept, lost = divmod(int(costs.argmin()), len(costs))
        sizes[kept], is_left[lost] = sizes[kept] + sizes[lost], False
        for side, root in zip(sides, roots, strict=True):
            side[kept] += side[lost]
            root[kept] = np.sqrt(side[kept] / sizes[kept])
        costs[lost] = costs[:, lost] = np.inf
        costs[kept] = costs[:, kept] = costs_with(kept)
    return sides[0][is_left].T, sides[1][is_left].T / sizes[is_left]


def _tokens(loadings: np.ndarray, factors: np.ndarray) -> list[np.ndarray]:
    """Each topic's expected tokens, by document and by term: (topic, row)."""
    by_doc, by_term = (np.add(side.T, 1e-12, order="C") for side in (loadings, factors))
    return [by_doc * by_term.sum(axis=1)[:, None], by_term * by_doc.sum(axis=1)[:, None]]


def _lifted(loadings: np.ndarray, factors: np.ndarray) -> Estimates:
    by_doc, by_term = (side + _LIFT * side.mean(axis=0) for side in _tokens(loadings, factors))
    return Estimates.of(by_doc.T[None], (by_term.T / by_term.sum(axis=1))[None])
