"""Gamma variates, with a short cut for the shape that Gibbs sampling needs most."""

import numpy as np

from .compile import kernel


@kernel
def standard_gammas(rng: np.random.Generator, shapes: np.ndarray) -> np.ndarray:
    """One draw for each shape, by Marsaglia and Tsang's (2000) method."""
    flat = shapes.ravel()
    draws = np.empty(len(flat))
    for i in range(len(flat)):
        shape = flat[i]
        if shape == 0.5:  # the default prior with no tokens, which is the commonest case
            draws[i] = rng.standard_normal() ** 2 / 2
            continue
        d = shape + (shape < 1) - 1 / 3
        c = 1 / np.sqrt(9 * d)
        while True:
            z = rng.standard_normal()
            cube, uniform = (1 + c * z) ** 3, rng.random()
            if cube > 0 and (
                uniform < 1 - 0.0331 * z**4
                or np.log(uniform) < z * z / 2 + d * (1 - cube + np.log(cube))
            ):
                break
        draws[i] = d * cube * (np.exp(-rng.standard_exponential() / shape) if shape < 1 else 1)
    return draws.reshape(shapes.shape)
