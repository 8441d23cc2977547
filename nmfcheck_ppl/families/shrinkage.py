"""Empirical Bayes for dispersions: pull each estimate to those of items of like frequency.

An item is a term or a document. Rare words are far more dispersed than common ones, so one mean
for all would suit neither. Arrays are (member, item).
"""

from collections.abc import Callable

import numpy as np

Noise = Callable[[np.ndarray], np.ndarray]  # each estimate's variance, if this were its dispersion

LARGEST = 1e4
_STEPS = 6
_KNOT_RATIO = 4  # between the frequencies at which a mean is learned
_LOWEST_SHARES = 0.05, 0.15  # of its mean, below which a sure and an unsure estimate do not fall


def pooled(own: np.ndarray, noise: Noise, present: np.ndarray, least: float) -> np.ndarray:
    """One dispersion. Items weigh as at the present mean, or the least dispersed would rule it."""
    weights = 1 / noise(np.median(present, axis=1, keepdims=True))
    return np.clip(np.average(own, axis=1, weights=weights, keepdims=True), least, LARGEST)


def shrunk(
    own: np.ndarray, noise: Noise, present: np.ndarray, nonzeros: np.ndarray, least: float
) -> np.ndarray:
    """Each estimate keeps the share of its distance from its mean that is not noise.

    The means and the spread are weighted moments, which give each item the weight that its
    precision earns. Otherwise the many items whose counts can show nothing would decide them.
    """
    own, overall = np.clip(own, -1e50, 1e50), pooled(own, noise, present, least)
    smooth = _smoother(nonzeros, overall)
    means = np.clip(smooth(present, np.ones(own.shape), 0), least, LARGEST)
    spread = np.ones_like(overall)  # the variance over the squared mean
    for _ in range(_STEPS):
        means = np.clip(smooth(own, 1 / (noise(means) + spread * means**2), 1), least, LARGEST)
        relative = noise(means) / means**2
        weights = ((relative.min(axis=1, keepdims=True) + spread) / (relative + spread)) ** 2
        surplus = (own / means - 1) ** 2 - relative
        spread = np.maximum(np.average(surplus, axis=1, weights=weights, keepdims=True), 0)
    kept = spread / (spread + relative)
    # A dispersion is positive, so one that is unsure is not near 0 either.
    lowest = means * np.clip(np.sqrt(relative) / 2, *_LOWEST_SHARES)
    return np.clip(means + kept * (own - means), lowest, LARGEST)


def _smoother(nonzeros: np.ndarray, overall: np.ndarray) -> Callable[..., np.ndarray]:
    """A weighted mean of the values near each frequency, piecewise linear in its logarithm."""
    places = np.log(np.maximum(nonzeros, 1)) / np.log(_KNOT_RATIO)
    n_members, n_knots = len(places), int(places.max()) + 2
    below, along = places.astype(int) + n_knots * np.arange(n_members)[:, None], places % 1

    def by_knot(values: np.ndarray) -> np.ndarray:
        sides = (below, values * (1 - along)), (below + 1, values * along)
        sums = sum(np.bincount(i.ravel(), v.ravel(), n_members * n_knots) for i, v in sides)
        return np.reshape(sums, (n_members, n_knots))

    def smooth(values: np.ndarray, weights: np.ndarray, doubt: float) -> np.ndarray:
        """With `doubt`, a mean that is no larger than its own error falls back on the overall."""
        precision = by_knot(weights) + 1e-200
        means = by_knot(weights * values) / precision
        evidence = np.maximum(means, overall) ** 2 * precision
        means = (overall + (means - overall) * evidence / (evidence + doubt)).ravel()
        return means[below] * (1 - along) + means[below + 1] * along

    return smooth
