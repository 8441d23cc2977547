"""What the solver needs of a family: one cell's loss, its slope in the rate, and a weight.

The loss is half the unit deviance, in two parts: `empty_cell`, which is its value at a count of
0, and `cell`, which is what a count adds. Only the second has a weight, so the costly Hessian
never visits a zero. The weight is the second derivative where that is never negative, and
otherwise x / (rate variance), whose mean is Fisher's weight. The same code serves the Numba
pass, the JAX pass and the deviances that users see.
"""

from typing import Any

from numba.extending import register_jitable

from .elementary import exp, log, maximum, sqrt

POISSON, GAUSSIAN, NEGATIVE_BINOMIAL, COMPOUND_POISSON, GAMMA, BURSTY = range(6)

_TINY = 1e-37  # keeps 0 log 0 at 0


@register_jitable(forceinline=True)
def visits_zeros(kind: int) -> bool:
    """False where the sum of `empty_cell` over a row has a closed form."""
    return kind in (NEGATIVE_BINOMIAL, COMPOUND_POISSON)


@register_jitable(forceinline=True)
def log1p(value: Any) -> Any:
    """It adds back what rounding took from 1 + value."""
    return log(1 + value) + (value - (1 + value - 1)) * (1 / (1 + value))


@register_jitable(forceinline=True)
def empty_cell(kind: int, rate: Any, shape: Any) -> tuple[Any, Any]:
    """Loss and slope. `shape` is the dispersion, or Tweedie's power."""
    if kind == NEGATIVE_BINOMIAL:
        return log1p(shape * rate) / shape, 1 / (1 + shape * rate)
    if kind == BURSTY:
        bursts_a_token = log1p(shape) / shape
        return rate * bursts_a_token, 0 * rate + bursts_a_token
    if kind == COMPOUND_POISSON:
        damping = exp((1 - shape) * log(rate))
        return damping * rate / (2 - shape), damping
    if kind == POISSON:
        return rate, 0 * rate + 1
    if kind == GAUSSIAN:
        return 0.5 * rate * rate, rate
    return 0 * rate, 0 * rate  # a gamma cell is never 0, so `cell` holds all of its loss


@register_jitable(forceinline=True)
def cell(kind: int, x: Any, rate: Any, shape: Any) -> tuple[Any, Any, Any]:
    """Loss, slope and weight."""
    if kind == BURSTY:
        return _bursty_cell(x, rate, shape)
    inverse = 1 / rate
    ratio = x * inverse
    if kind == POISSON:
        return x * (log(maximum(ratio, _TINY)) - 1), 0 - ratio, ratio * inverse
    if kind == GAUSSIAN:
        return x * (0.5 * x - rate), 0 - x, 0 * x
    if kind == GAMMA:
        loss = ratio - 1 - log(maximum(ratio, _TINY))
        return loss, (1 - ratio) * inverse, ratio * inverse * inverse
    at_x = empty_cell(kind, maximum(x, _TINY), shape)
    damping = empty_cell(kind, rate, shape)[1]
    if kind == NEGATIVE_BINOMIAL:
        loss = x * log(maximum(ratio * at_x[1] / damping, _TINY)) - at_x[0]
    else:
        loss = (at_x[0] - x * damping) / (1 - shape)
    return loss, 0 - ratio * damping, ratio * inverse * damping


@register_jitable(forceinline=True)
def _bursty_cell(x: Any, rate: Any, odds: Any) -> tuple[Any, Any, Any]:
    """A count gains the sum of log(rate + j odds) over j < x.

    The first two terms are exact. The rest is a corrected integral, within 0.001 at any x. The loss
    is measured from Stirling's value at a rate of x, which is near the best that a rate can do.
    """
    one = 1 - maximum(1 - x, 0.0)
    two = maximum(1 - maximum(2 - x, 0.0), 0.0)
    more = maximum(x - 2, 0.0)
    low = rate + 1.5 * odds
    high = low + more * odds
    first, second, at_low, at_high = 1 / rate, 1 / (rate + odds), 1 / low, 1 / high
    integral = log1p(more * at_low * odds) / odds
    bend = odds * (at_low - at_high) * (1 / 24)
    slope = one * first + two * second + integral - bend * (at_low + at_high)
    weight = one * first * first + two * second * second + more * at_low * at_high
    unit = 1 / (maximum(x, 1.0) * (1 + odds))
    pair = rate * unit * sqrt(1 + odds) * (1 - two + two * (rate + odds) * unit)
    gain = one * log(maximum(pair, _TINY)) + more * (log(high * unit) - 1) + low * integral + bend
    return 0 - x - gain, 0 - slope, weight


@register_jitable(forceinline=True)
def is_linear(kind: int) -> bool:
    """Whether an empty cell's loss is proportional to its rate. Then there are EM steps too."""
    return kind in (POISSON, BURSTY)


def needs_near_start(kind: int) -> bool:
    """Whether Newton steps from a random start can go astray."""
    return kind not in (POISSON, GAUSSIAN)
