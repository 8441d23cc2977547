"""A Metropolis step along (c x loadings, factors / c), where Gibbs alone would only creep."""

import numpy as np

from .compile import kernel

_FREEDOM = 6  # of the Student proposal, whose heavy tails let a far start return at once


@kernel
def rescale_topics(
    rng: np.random.Generator,
    loadings: np.ndarray,
    factors: np.ndarray,
    loadings_rates: np.ndarray,
    factors_rates: np.ndarray,
    power: float,
) -> None:
    """In place. `factors` holds only the free topics, which are the last of `loadings`.

    The rates do not change, and log c has the log density: power log c - up c - down / c.
    """
    n_free = factors.shape[1]
    n_fixed = loadings.shape[1] - n_free
    ups, downs = _weighted_sums(loadings, loadings_rates), _weighted_sums(factors, factors_rates)
    scales = np.ones(loadings.shape[1])
    for topic in range(n_free):
        up, down = ups[n_fixed + topic], downs[topic]
        curvature = np.sqrt(power**2 + 4 * up * down)
        mode = np.log(
            (power + curvature) / (2 * up) if power > 0 else 2 * down / (curvature - power)
        )
        log_c = mode + rng.standard_t(_FREEDOM) / np.sqrt(curvature)
        gain = power * log_c - up * np.expm1(log_c) - down * np.expm1(-log_c)
        tails = (_FREEDOM + curvature * (log_c - mode) ** 2) / (_FREEDOM + curvature * mode**2)
        if gain + (_FREEDOM + 1) / 2 * np.log(tails) > -rng.standard_exponential():
            scales[n_fixed + topic] = np.exp(log_c)
    for doc in range(len(loadings)):
        for topic in range(len(scales)):
            loadings[doc, topic] *= scales[topic]
    for term in range(len(factors)):
        for topic in range(n_free):
            factors[term, topic] /= scales[n_fixed + topic]


@kernel
def _weighted_sums(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    sums = np.zeros(values.shape[1])
    for row in range(len(values)):
        for topic in range(len(sums)):
            sums[topic] += values[row, topic] * weights[row, topic]
    return sums
