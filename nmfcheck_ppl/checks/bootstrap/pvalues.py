"""From the two levels of a bootstrap to a p-value, by three methods.

Each takes the observed statistic T, the outer values T* of shape (..., B) and the inner values T**
of shape (..., B, n_inner).
"""

from collections.abc import Callable

import numpy as np

from ..decision import smallest_p_value

LastStep = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def bias_corrected(observed: np.ndarray, outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """Remove the first level's bias, as the second level measures it, and rank among the T*."""
    return rank_p_value(_corrected(observed, outer, inner), outer)


def of_two_nulls(observed: np.ndarray, outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """The same where the truth is one of two nulls, on the first axis, or lies between them.

    Data must be beyond both, on one side, so a tail counts the replicates of both that reach the
    data. Where the nulls agree, that is the usual doubling. Where they are far apart, a true model
    can stray on one side only, and that tail has the whole level (as in Imbens and Manski 2004).
    """
    beyond = _beyond(_corrected(observed, outer, inner), outer).sum(axis=1).min(axis=0)
    n_outer = outer.shape[-1]
    return np.clip((1 + beyond) / (n_outer + 1), smallest_p_value("bias_corrected", n_outer), 1)


def _corrected(observed: np.ndarray, outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    return outer.mean(axis=-1) + deviation(observed, outer, inner)


def deviation(observed: np.ndarray, outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """T less its bias-corrected null mean."""
    return (observed - corrected_mean(outer, inner)) / correction_noise(*inner.shape[-2:])


def corrected_mean(outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    return without_bias(outer.mean(axis=-1), inner.mean(axis=(-2, -1)))


def without_bias(outer_mean: np.ndarray, inner_mean: np.ndarray) -> np.ndarray:
    """The first level's mean, moved back by as much as the second level moved on."""
    return 2 * outer_mean - inner_mean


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


METHODS: dict[str, LastStep] = {f.__name__: f for f in (bias_corrected, prepivot, seto2017)}


def rank_p_value(value: np.ndarray, null: np.ndarray) -> np.ndarray:
    """Two-sided, never 0."""
    return np.minimum(1, 2 * (1 + _beyond(value, null).min(axis=0)) / (null.shape[-1] + 1))


def _beyond(value: np.ndarray, null: np.ndarray) -> np.ndarray:
    """How many are at least, and at most, the value. Values within rounding error are ties."""
    value = np.asarray(value)[..., None]
    slack = 1e-12 * np.abs(value)
    return np.stack([null >= value - slack, null <= value + slack]).sum(axis=-1)


def monte_carlo_error(
    method: LastStep,
    observed: np.ndarray,
    outer: np.ndarray,
    inner: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """The p-value's standard deviation over resamples of the outer replicates."""
    n_outer = outer.shape[-1]
    resamples = rng.integers(n_outer, size=(40, n_outer))
    p_values = [method(observed, outer[..., i], inner[..., i, :]) for i in resamples]
    return np.std(p_values, axis=0, ddof=1)


def _equal_tailed(value: np.ndarray, null: np.ndarray) -> np.ndarray:
    """The paper's 2 min{share of null <= value, share of null > value}."""
    at_most = (null <= value[..., None]).sum(axis=-1)
    return 2 * np.minimum(at_most, null.shape[-1] - at_most) / null.shape[-1]
