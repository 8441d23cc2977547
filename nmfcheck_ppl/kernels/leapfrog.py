"""One trajectory of Hamiltonian Monte Carlo on all the loadings and factors.

Arrays are laid out as in dense_loss.py. A parameter is width x softplus(position). That is linear
well above its width, so the ridges of a factorisation stay straight, and exponential below, so
that no Gamma prior has a boundary or a spike.
"""

from typing import NamedTuple

import numpy as np

from .cell_terms import log1p
from .compile import kernel
from .dense_loss import Likelihood, add_lanes, dense_gradient, dense_loss, sum_lanes
from .elementary import exp, log
from .simd import WIDTH as W
from .simd import differs, fill, load, maximum, store

LOWEST = -300.0  # position: a parameter further down is as good as zero


class Priors(NamedTuple):
    """Gamma priors, times each topic's sum of factors to the power `mass_power`."""

    shapes: np.ndarray
    rates: np.ndarray
    is_free: np.ndarray  # as 1 or 0
    mass_power: float


class Metric(NamedTuple):
    """How momenta become velocities: the square root of an inverse mass, in two parts.

    Each row has a block of its own. All rows also share a momentum for each pair of topics (a, b),
    which adds the loadings of b to those of a, and takes the factors of a from those of b. The
    rates barely change that way, which no single row can know.
    """

    widths: np.ndarray
    blocks: np.ndarray  # (topic, topic, row), upper triangular
    centre: np.ndarray  # typical parameters, which the pairs add and take
    gears: np.ndarray  # how far that moves a position; little for a parameter near zero
    speeds: np.ndarray  # (a, b)


class Squares(NamedTuple):
    """Sums of the gradients' products, from which the warm-up learns a metric."""

    by_row: np.ndarray  # (topic, topic, row)
    by_pair: np.ndarray  # (a, b)


@kernel
def leapfrog(
    likelihood: Likelihood,
    priors: Priors,
    metric: Metric,
    position: np.ndarray,
    momenta: tuple[np.ndarray, np.ndarray],
    step: float,
    n_steps: int,
    squares: Squares,
) -> tuple[np.ndarray, float, float]:
    """Move the position and the momenta of the rows and the pairs, and add to any `squares`.

    Returns the parameters at the end, and the first and the last potential.
    """
    (k, n), n_docs, (momentum, shared) = position.shape, len(likelihood.groups), momenta
    widths, blocks, centre, gears, speeds = metric
    values, gradient = np.empty((k, n)), np.empty((k, n))
    scratch = np.empty((k, n)), np.empty((k, n))
    first = last = 0.0
    for i in range(n_steps + 1):
        is_end = i == 0 or i == n_steps
        last = _potential(likelihood, priors, widths, position, values, gradient, scratch, is_end)
        first = first if i else last
        kick, drift = step / 2 if is_end else step, step if i < n_steps else 0.0
        for a in range(k):
            for b in range(k):
                force = fill(position, 0)
                for at in range(0, n, W):
                    own, other, sign = (a * n, b * n, 1.0) if at < n_docs else (b * n, a * n, -1.0)
                    way = load(gears, own + at) * load(centre, other + at) * sign
                    force += load(gradient, own + at) * way
                on_pair = sum_lanes(force)
                shared[a, b] -= kick * speeds[a, b] * on_pair
                if squares.by_pair.size:
                    squares.by_pair[a, b] += on_pair * on_pair
        for at in range(0, n, W):
            for b in range(k):
                force = fill(position, 0)
                for a in range(b + 1):
                    force += load(blocks, (a * k + b) * n + at) * load(gradient, a * n + at)
                add_lanes(momentum, b * n + at, force * -kick)
            for a in range(k):
                velocity = fill(position, 0)
                for b in range(k):
                    pace = (
                        speeds[a, b] * shared[a, b] if at < n_docs else -speeds[b, a] * shared[b, a]
                    )
                    velocity += load(centre, b * n + at) * pace
                velocity *= load(gears, a * n + at)
                for b in range(a, k):
                    velocity += load(blocks, (a * k + b) * n + at) * load(momentum, b * n + at)
                add_lanes(position, a * n + at, velocity * drift)
            for a in range(len(squares.by_row)):
                for b in range(k):
                    product = load(gradient, a * n + at) * load(gradient, b * n + at)
                    add_lanes(squares.by_row, (a * k + b) * n + at, product)
    return values, first, last


@kernel
def _potential(
    likelihood: Likelihood,
    priors: Priors,
    widths: np.ndarray,
    position: np.ndarray,
    values: np.ndarray,
    gradient: np.ndarray,
    scratch: tuple[np.ndarray, np.ndarray],
    with_value: bool,
) -> float:
    """Minus the log density of the position, if it is asked for. Fills `values` and `gradient`."""
    (k, n), n_docs, (softs, gates) = position.shape, len(likelihood.groups), scratch
    shapes, rates, is_free, mass_power = priors
    for at in range(0, k * n, W):
        above = maximum(load(position, at), 0.0)
        small = exp(maximum(load(position, at) - 2 * above, LOWEST))
        store(softs, at, above + log1p(small))
        store(gates, at, maximum(small, differs(above, 0)) / (1 + small))  # the softplus's slope
        store(values, at, load(widths, at) * load(softs, at))
    total, own = dense_loss(likelihood, values) if with_value else 0.0, fill(position, 0)
    singles = dense_gradient(likelihood, values)
    for a in range(k):
        for row in range(n):
            gradient[a, row] = singles[a, row]
    for a in range(k if mass_power else 0):
        mass = 0.0
        for row in range(n_docs, n):
            mass += values[a, row] * is_free[a, row]
        for row in range(n_docs, n if mass else 0):
            gradient[a, row] -= mass_power / mass
        total -= mass_power * np.log(mass) if mass else 0
    for at in range(0, k * n, W):
        soft, gate, shape = load(softs, at), load(gates, at), load(shapes, at)
        slope = (load(gradient, at) + load(rates, at)) * load(widths, at) + (1 - shape) / soft
        store(gradient, at, (slope * gate + gate - 1) * load(is_free, at))
        if with_value:
            beyond = maximum(LOWEST - load(position, at), 0.0)
            logs = (1 - shape) * log(soft) - log(gate) + shape * beyond
            own += (load(rates, at) * load(values, at) + logs) * load(is_free, at)
    return total + sum_lanes(own)
