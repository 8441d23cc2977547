"""What the warm-up of HMC learns. Any fixed values give the right posterior; good ones, soon.

The mass is the mean product of the gradients, which equals the mean curvature. So it is the Fisher
information of every family and prior, and none has to supply it.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from ..kernels.leapfrog import Metric, Squares
from .hmc_layout import Layout
from .target import Target

_WINDOW_ENDS = np.array([0.1, 0.2, 0.35, 0.5, 0.75])  # as shares of the warm-up
_ENOUGH_GRADIENTS = 100  # a window with fewer runs on into the next
_ACCEPTANCE, _LONGEST_JUMP = 0.72, 1.7
_WIDTH = 0.5  # of a parameter's standard deviation
# The many rows need a small step, which the few pairs multiply up to this. It is over the root of
# k, because the pairs of similar topics push the same way.
_PAIRS_STEP = 0.7
_LEAST_CURVATURE, _RIDGE = 0.02, 1e-5


class Window(NamedTuple):
    """Sums over a stretch of the warm-up."""

    n_states: Any
    mean: np.ndarray
    deviations: np.ndarray  # their sum of squares
    n_gradients: Any
    squares: Squares
    acceptances: Any = 0
    log_steps: Any = 0

    @classmethod
    def empty(cls, k: int, n: int) -> Window:
        squares = Squares(np.zeros((k, k, n)), np.zeros((k, k)))
        return cls(0, np.zeros((k, n)), np.zeros((k, n)), 0, squares)

    def with_state(self, values: np.ndarray) -> Window:
        mean = self.mean + (values - self.mean) / (self.n_states + 1)
        deviations = self.deviations + (values - self.mean) * (values - mean)
        return self._replace(n_states=self.n_states + 1, mean=mean, deviations=deviations)

    @property
    def best_step(self) -> float:
        """The mean step, corrected by the law: acceptance = 2 Phi(-c step^2)."""
        accepted = np.clip(self.acceptances / self.n_states, 0.01, 0.99)
        jump = np.sqrt(ndtri(_ACCEPTANCE / 2) / ndtri(accepted / 2))
        return np.exp(self.log_steps / self.n_states) * min(jump, _LONGEST_JUMP)


class Tuning(NamedTuple):
    """Numbers and arrays alone, so that NumPyro's `MCMC` can carry it."""

    warmup: Any
    iteration: Any
    step_size: Any
    metric: Metric
    window: Window

    @classmethod
    def first(cls, layout: Layout, values: np.ndarray, warmup: int) -> Tuning:
        """Steps as long as Gibbs's, which are safe and too short."""
        token, identity = layout.one_token(values), np.eye(len(values))
        widths = np.sqrt(token * (values + token))
        metric = _metric(layout, widths, identity[None], values, 0 * identity)
        return cls(warmup, 0, usual_step(layout.target), metric, Window.empty(*layout.shape))

    @property
    def window_ends(self) -> list[int]:
        return (_WINDOW_ENDS * self.warmup).astype(int).tolist()

    def after(self, layout: Layout, window: Window, acceptance: float) -> Tuning:
        """After one more iteration of the warm-up, which `window` includes."""
        step = self.step_size * np.exp((acceptance - _ACCEPTANCE) * 2 / (window.n_states + 4))
        window = window._replace(
            acceptances=window.acceptances + acceptance,
            log_steps=window.log_steps + np.log(self.step_size),
        )
        tuning = self._replace(iteration=self.iteration + 1, step_size=step, window=window)
        if tuning.iteration == self.warmup:
            return tuning._replace(step_size=window.best_step)
        if tuning.iteration not in self.window_ends or window.n_gradients < _ENOUGH_GRADIENTS:
            return tuning
        widths, centre, identity = self.metric.widths, self.metric.centre, np.eye(layout.shape[0])
        if tuning.iteration < self.window_ends[-1]:  # the last mass is learned where it is used
            spreads, centre = np.sqrt(window.deviations / window.n_states), window.mean
            widths = _WIDTH * np.maximum(spreads, layout.one_token(centre))
        by_row, by_pair = (sums / window.n_gradients for sums in window.squares)
        ratios = (widths / self.metric.widths).T
        mass = by_row.T * ratios[:, :, None] * ratios[:, None]
        mass += identity * (_LEAST_CURVATURE + _RIDGE * mass)
        roots = np.linalg.inv(np.linalg.cholesky(mass)).mT
        speeds = _PAIRS_STEP / usual_step(layout.target) / np.sqrt(len(by_pair) * (by_pair + 1))
        metric = _metric(layout, widths, roots, centre, speeds)
        return tuning._replace(metric=metric, window=Window.empty(*layout.shape))


def usual_step(target: Target) -> float:
    """About what the warm-up will find. The errors of all the parameters add up in the energy."""
    return min(target.n_parameters**-0.25, 0.25)


def _metric(
    layout: Layout, widths: np.ndarray, roots: np.ndarray, centre: np.ndarray, speeds: np.ndarray
) -> Metric:
    """`roots` is (row, topic, topic)."""
    is_free = layout.priors.is_free
    blocks = np.ascontiguousarray(roots.transpose(1, 2, 0) * is_free[:, None])
    gears = is_free * np.expm1(-centre / widths) ** 2 / widths
    return Metric(widths, blocks, centre, gears, speeds)
