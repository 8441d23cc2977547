"""From a band's gradient and Hessian to its next values, one row in each lane."""

import numpy as np

from .compile import kernel
from .simd import WIDTH as W
from .simd import fill, load, maximum, sqrt, store

SWEEPS = 5
LOWEST_SHARE = 0.2  # the quadratic is trusted only until an entry falls to this share of itself
MAX_STRETCH = 100


@kernel
def em_step(
    current: np.ndarray,
    gradient: np.ndarray,
    linear: np.ndarray,
    pseudo: np.ndarray,
    k: int,
    first_free: int,
    floor: float,
    trial: np.ndarray,
) -> None:
    for a in range(k):
        value = load(current, a * W)
        if a >= first_free:
            tokens = load(pseudo, 0) - value * load(gradient, a * W)
            value = maximum(tokens / maximum(load(linear, a * W), floor), floor)
        store(trial, a * W, value)


@kernel
def newton_step(
    current: np.ndarray,
    gradient: np.ndarray,
    linear: np.ndarray,
    hessian: np.ndarray,
    pseudo: np.ndarray,
    k: int,
    first_free: int,
    floor: float,
    step_size: float,
    stretched: bool,
    trial: np.ndarray,
) -> None:
    """Minimise the quadratic over the entries that are free.

    Plain Newton overshoots a logarithm on the way down and only doubles on the way up. Each
    entry's curvature is therefore stretched by the ratio of the gradient's two opposing parts,
    which makes a lone entry's step exact, and is 1 at the optimum.
    """
    padded = len(current) // W
    for a in range(k):
        value = load(current, a * W)
        store(trial, a * W, value)
        inverse = 1 / maximum(value, floor)
        barrier = load(pseudo, 0) * inverse
        up = barrier - load(gradient, a * W)
        down = load(linear, a * W)
        store(gradient, a * W, down - up)
        stretch = sqrt((down + floor) / maximum(up, down / MAX_STRETCH + floor))
        stretch = stretch if stretched else fill(stretch, 1)
        store(linear, a * W, stretch)  # from here on `linear` holds the stretches
        diagonal = (load(hessian, (a * padded + a) * W) + barrier * inverse) * stretch * stretch
        store(hessian, (a * padded + a) * W, diagonal)
        store(trial, (padded + a) * W, 1 / maximum(diagonal, floor * floor))  # kept for speed
        for b in range(a):
            entry = load(hessian, (a * padded + b) * W) * stretch * load(linear, b * W)
            store(hessian, (a * padded + b) * W, entry)
            store(hessian, (b * padded + a) * W, entry)
    for _ in range(SWEEPS):
        for a in range(first_free, k):
            value = load(trial, a * W)
            lowest = maximum(LOWEST_SHARE * load(current, a * W), floor)
            moved = maximum(value - load(gradient, a * W) * load(trial, (padded + a) * W), lowest)
            store(trial, a * W, moved)
            for b in range(k):
                change = (moved - value) * load(hessian, (a * padded + b) * W)
                store(gradient, b * W, load(gradient, b * W) + change)
    if step_size < 1:
        for a in range(first_free, k):
            value = load(current, a * W)
            store(trial, a * W, value + step_size * (load(trial, a * W) - value))
