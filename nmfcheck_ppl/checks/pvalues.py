"""From the two levels of a bootstrap to a p-value, by three methods.

Each takes the observed statistic T, the outer values T* of shape (..., B) and the inner values T**
of shape (..., B, n_inner).
"""

from collections.abc import Callable

import numpy as np

Method = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def bias_corrected(observed: np.ndarray, outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """Remove the first level's bias, as the second level measures it, and rank among the T*."""
    corrected = outer.mean(axis=-1) + deviation(observed, outer, inner)
    return rank_p_value(corrected, outer)


def deviation(observed: np.ndarray, outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """T less its bias-corrected null mean."""
    null_mean = 2 * outer.mean(axis=-1) - inner.mean(axis=(-2, -1))
    return (observed - null_mean) / correction_noise(*inner.shape[-2:])


def correction_noise(n_outer: int, n_inner: int) -> float:
    """By what factor estimating the bias widens a deviation, beside one from the outer mean."""
    return float(np.sqrt((1 + 4 / n_outer + 1 / (n_outer * n_inner)) / (1 + 1 / n_outer)))


def prepivot(observed: np.ndarray, outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """Beran's double bootstrap: how often a replicate's own p-value is as small as the data's."""
    first, second = _equal_tailed(observed, outer), _equal_tailed(outer, inner)
    return (1 + (second <= first[..., None]).sum(axis=-1)) / (outer.shape[-1] + 1)


def seto2017(observed: np.ndarray, outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """Algorithm 1 of Seto, Tan, Hooker and Wells (2017), as printed."""
    first, second = _equal_tailed(observed, outer), _equal_tailed(outer, inner)
    at_most = (first[..., None] <= second).mean(axis=-1)
    return 2 * np.minimum(at_most, 1 - at_most)


METHODS: dict[str, Method] = {f.__name__: f for f in (bias_corrected, prepivot, seto2017)}


def rank_p_value(value: np.ndarray, null: np.ndarray) -> np.ndarray:
    """Two-sided, never 0. Values within rounding error of each other are ties."""
    value = np.asarray(value)[..., None]
    slack = 1e-12 * np.abs(value)
    tail = np.minimum((null >= value - slack).sum(axis=-1), (null <= value + slack).sum(axis=-1))
    return np.minimum(1, 2 * (1 + tail) / (null.shape[-1] + 1))


def smallest_p_value(method: str, n_outer: int) -> float:
    return {"bias_corrected": 2, "prepivot": 1, "seto2017": 0}[method] / (n_outer + 1)


def monte_carlo_error(
    method: Method,
    observed: np.ndarray,
    outer: np.ndarray,
    inner: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """The p-value's standard deviation over resamples of the outer replicates."""
    n_outer = outer.shape[-1]
    resamples = rng.integers(n_outer, size=(40, n_outer))
    return np.std([method(observed, outer[:, i], inner[:, i]) for i in resamples], axis=0, ddof=1)


def _equal_tailed(value: np.ndarray, null: np.ndarray) -> np.ndarray:
    """The paper's 2 min{share of null <= value, share of null > value}."""
    at_most = (null <= value[..., None]).sum(axis=-1)
    return 2 * np.minimum(at_most, null.shape[-1] - at_most) / null.shape[-1]
