"""What the solver needs of a family: one cell's loss, its slope in the rate, and a weight.

The loss is half the unit deviance. The weight is the second derivative where that is never
negative, and otherwise x / (rate variance), whose mean is Fisher's weight. The same code serves
the Numba pass, the JAX pass and the deviances that users see.
"""

from typing import Any

from numba.extending import register_jitable

from .elementary import exp, log, maximum

POISSON, GAUSSIAN, NEGATIVE_BINOMIAL, COMPOUND_POISSON, GAMMA = range(5)

_TINY = 1e-37  # keeps 0 log 0 at 0


@register_jitable(forceinline=True)
def visits_zeros(kind: int) -> bool:
    """False where `cell` is 0 at a count of 0, because the rest has a closed form."""
    return kind > GAUSSIAN


@register_jitable(forceinline=True)
def cell(kind: int, x: Any, rate: Any, shape: Any) -> tuple[Any, Any, Any]:
    """Loss, slope and weight. `shape` is 1 / size for the negative binomial, or Tweedie's power.

    The Poisson loss leaves out `rate`, and the Gaussian `rate**2 / 2`: the caller sums those over
    all cells in closed form.
    """
    inverse = 1 / rate
    ratio = x * inverse
    if kind == POISSON:
        return x * (log(maximum(ratio, _TINY)) - 1), 0 - ratio, ratio * inverse
    if kind == GAUSSIAN:
        return x * (0.5 * x - rate), 0 - x, 0 * x
    log_ratio = log(maximum(ratio, _TINY))
    if kind == NEGATIVE_BINOMIAL:
        damping = 1 / (1 + shape * rate)
        excess = shape * (x - rate) * damping
        growth = (1 + shape * x) * damping
        # log1p(excess), which a small shape needs: add back what rounding took from `growth`.
        log_growth = log(growth) + (excess - (growth - 1)) / maximum(growth, 1.0)
        loss = x * log_ratio - (x + 1 / shape) * log_growth
    elif kind == COMPOUND_POISSON:
        damping = exp((1 - shape) * log(rate))
        bend = x * (exp((1 - shape) * log_ratio) - 1) / (1 - shape)
        loss = damping * (bend - x + rate) / (2 - shape)
    else:
        damping = inverse
        loss = ratio - 1 - log_ratio
    return loss, (1 - ratio) * damping, ratio * inverse * damping
