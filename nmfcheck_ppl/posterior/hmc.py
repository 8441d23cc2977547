"""Hamiltonian Monte Carlo with shears, for counts so large that Gibbs only creeps.

Gibbs moves a parameter by about 1 / sqrt(its tokens). Here the tokens are integrated out, each
document and term has a k x k mass block, and shears cross the directions in which no rate changes.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..kernels.leapfrog import Squares, leapfrog
from ..kernels.shears import shear_topics
from . import gibbs
from .hmc_layout import Layout
from .hmc_tuning import Tuning, Window, usual_step
from .target import State, Target

_LENGTH = 6  # of a trajectory, in the usual steps of a well-tuned chain
_DISPERSION_STEPS = 3

Statistics = dict[str, Any]


def hmc_chain(
    layout: Layout, state: State, warmup: int, rng: np.random.Generator
) -> Iterator[tuple[State, Statistics]]:
    """Every iteration, warm-up included."""
    tuning = Tuning.first(layout, layout.values(state, rng), warmup)
    while True:
        state, tuning, statistics = transition(layout, state, tuning, rng)
        yield state, statistics


def transition(
    layout: Layout, state: State, tuning: Tuning, rng: np.random.Generator
) -> tuple[State, Tuning, Statistics]:
    """Update every parameter once and, during the warm-up, the tuning."""
    target = layout.target
    # A sweep draws the adjustments, and it brings a far start near at once.
    if state.adjustments is not None or tuning.iteration < tuning.window_ends[0]:
        state = gibbs.sweep(target, state, rng)
    for _ in range(_DISPERSION_STEPS if target.family.dispersion_by else 0):
        state = gibbs.with_next_dispersion(target, state, rng)
    values, window, statistics = _trajectory(layout, state, tuning, rng)
    shear_topics(rng, values, layout.priors, layout.terms.start)
    if tuning.iteration < tuning.warmup:
        tuning = tuning.after(layout, window.with_state(values), statistics["acceptance_rate"])
    return layout.state(state, values, rng), tuning, statistics


def transition_cost(target: Target) -> float:
    """Roughly its nanoseconds, like `sweep_cost`."""
    shape, k, family = target.matrix.shape, target.prior.loadings.shapes.shape[1], target.family
    is_adjusted = target.prior.adjustments is not None
    cell = 0.1 + 0.06 * k + (0.8 if is_adjusted or not family.variance_is_rate else 0)
    step = math.prod(shape) * cell + sum(shape) * k * (3 + 0.8 * k)
    dispersions = (
        _DISPERSION_STEPS * (200_000 + target.matrix.nnz * 60) * bool(family.dispersion_by)
    )
    return (
        300_000
        + _LENGTH / usual_step(target) * step
        + dispersions
        + is_adjusted * gibbs.sweep_cost(target)
    )


def _trajectory(
    layout: Layout, state: State, tuning: Tuning, rng: np.random.Generator
) -> tuple[np.ndarray, Window, Statistics]:
    values, is_free, window = layout.values(state, rng), layout.priors.is_free > 0, tuning.window
    # A parameter that is not free stays where softplus is 1, so its width is its value.
    metric = tuning.metric._replace(widths=np.where(is_free, tuning.metric.widths, values))
    softs = np.divide(values, metric.widths, out=np.ones(layout.shape), where=is_free)
    position = softs + np.log(-np.expm1(-softs))
    momenta = rng.standard_normal(layout.shape), rng.standard_normal(metric.speeds.shape)
    # A random length keeps trajectories from ending where they began, time after time.
    n_steps = round(_LENGTH / usual_step(layout.target) * rng.uniform(0.5, 1.5))
    step = float(tuning.step_size) * rng.uniform(0.7, 1.2)
    is_learning = tuning.iteration < tuning.window_ends[-1]
    squares = Squares(*(sums.copy() if is_learning else sums[:0] for sums in window.squares))
    kinetic = _kinetic(momenta)
    moved, first, last = leapfrog(
        layout.likelihood(state), layout.priors, metric, position, momenta, step, n_steps, squares
    )
    before, after = first + kinetic, last + _kinetic(momenta)
    chance = math.exp(min(before - after, 0)) if math.isfinite(after) else 0.0
    if is_accepted := rng.random() < chance:
        values = np.where(is_free, moved, values)
    if is_accepted and is_learning:
        window = window._replace(n_gradients=window.n_gradients + n_steps + 1, squares=squares)
    # The energy is left out: it is in each chain's own coordinates, so chains cannot be compared.
    return values, window, {"acceptance_rate": chance, "n_steps": n_steps, "step_size": step}


def _kinetic(momenta: tuple[np.ndarray, np.ndarray]) -> float:
    with np.errstate(all="ignore"):  # a trajectory that has blown up is rejected
        return sum(float(np.vdot(part, part)) for part in momenta) / 2
