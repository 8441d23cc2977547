"""What the solver needs of a family: one cell's loss, its slope in the rate, and a weight.

The loss is half the unit deviance, in two parts: `empty_cell`, which is its value at a count of
0, and `cell`, which is what a count adds. Only the second has a weight, so the costly Hessian
never visits a zero. The weight is the second derivative where that is never negative, and
otherwise x / (rate variance), whose mean is Fisher's weight. The same code serves the Numba
pass, the JAX pass and the deviances that users see.
"""

from typing import Any

from numba.extending import register_jitable

from .elementary import exp, log, maximum

POISSON, GAUSSIAN, NEGATIVE_BINOMIAL, COMPOUND_POISSON, GAMMA = range(5)

_TINY = 1e-37  # keeps 0 log 0 at 0


@register_jitable(forceinline=True)
def visits_zeros(kind: int) -> bool:
    """False where the sum of `empty_cell` over a row has a closed form."""
    return kind in (NEGATIVE_BINOMIAL, COMPOUND_POISSON)


@register_jitable(forceinline=True)
def empty_cell(kind: int, rate: Any, shape: Any) -> tuple[Any, Any]:
    """Loss and slope. `shape` is 1 / size for the negative binomial, or Tweedie's power."""
    if kind == NEGATIVE_BINOMIAL:
        odds = shape * rate
        damping = 1 / (1 + odds)
        # log1p(odds), which a small shape needs: add back what rounding took from 1 + odds.
        return (log(1 + odds) + (odds - (1 + odds - 1)) * damping) / shape, damping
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


def has_em_steps(kind: int) -> bool:
    return kind == POISSON


def needs_near_start(kind: int) -> bool:
    """Whether Newton steps from a random start can go astray."""
    return kind not in (POISSON, GAUSSIAN)
