"""Elementary functions for NumPy arrays, JAX arrays and, inside a kernel, floats and lanes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import overload

from . import simd

_LOG_2, _ROOT_2 = math.log(2), math.sqrt(2)


def _on_lanes(function: Callable[..., Any], on_floats: Callable[..., Any]) -> Callable[[Any], Any]:
    """Say what `function` means in compiled code: on lanes, it is the decorated body."""
    options: Any = {"forceinline": True, "error_model": "numpy"}
    register = overload(function, jit_options=options, strict=False)
    return lambda body: register(lambda *of: body if isinstance(of[0], simd.Lanes) else on_floats)


def maximum(value: Any, bound: Any) -> Any:
    return value.__array_namespace__().maximum(value, bound)


def log(value: Any) -> Any:
    return value.__array_namespace__().log(value)


def exp(value: Any) -> Any:
    return value.__array_namespace__().exp(value)


def sqrt(value: Any) -> Any:
    return value.__array_namespace__().sqrt(value)


@_on_lanes(sqrt, lambda value: np.sqrt(value))
def _sqrt(value: Any) -> Any:
    return simd.sqrt(value)


@_on_lanes(maximum, lambda value, bound: max(value, bound))
def _maximum(value: Any, bound: Any) -> Any:
    return simd.maximum(value, bound)


@_on_lanes(log, lambda value: np.log(value))
def _log(value: Any) -> Any:
    # LLVM would call libm once a lane. Split off a power of two; the rest's log is 2 atanh(s).
    whole = simd.exponent(value * _ROOT_2)
    power = simd.power_of_two(whole)
    s = (value - power) / (value + power)
    q = s * s
    r = q * q
    low = (2 + q * (2 / 3)) + r * (2 / 5 + q * (2 / 7))
    high = (2 / 9 + q * (2 / 11)) + r * (2 / 13 + q * (2 / 15) + r * (2 / 17))
    return whole * _LOG_2 + s * (low + r * r * high)


@_on_lanes(exp, lambda value: np.exp(value))
def _exp(value: Any) -> Any:
    whole = simd.nearest(value * (1 / _LOG_2))
    rest = value - whole * _LOG_2
    series = simd.fill(value, 1.0)
    for order in range(12, 0, -1):
        series = 1 + series * (rest * (1 / order))
    return series * simd.power_of_two(whole)
