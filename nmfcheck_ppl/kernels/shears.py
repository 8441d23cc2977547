"""Moves that leave every rate as it is, along which large counts say nothing."""

import numpy as np

from .compile import kernel
from .dense_loss import sum_lanes
from .elementary import log
from .leapfrog import Priors
from .simd import WIDTH as W
from .simd import fill, load

_MOST_TRIES = 12  # a slice narrower than these can find is not worth the search


@kernel
def shear_topics(rng: np.random.Generator, values: np.ndarray, priors: Priors, n_docs: int) -> None:
    """For each pair of topics, in place: loadings[a] += e loadings[b], factors[b] -= e factors[a].

    The Jacobian is 1, so e is slice-sampled (Neal 2003) from the prior alone, between the bounds
    that keep both positive. `values` is laid out as in dense_loss.py.
    """
    shapes, rates, is_free, mass_power = priors
    k, n = values.shape
    changes, powers = np.empty(n), np.empty(n)  # a parameter is multiplied by 1 + e x its change
    for b in range(k):
        for a in range(k if is_free[b, n_docs] else 0):
            if a == b:
                continue
            tilt = mass = taken = most = least = 0.0
            for row in range(n):
                own, by = (a, values[b, row]) if row < n_docs else (b, -values[a, row])
                changes[row] = by / values[own, row] if by else 0.0
                powers[row] = shapes[own, row] - 1
                most, least = max(most, changes[row]), min(least, changes[row])
                tilt += rates[own, row] * by
                if row >= n_docs:
                    mass, taken = mass + values[b, row], taken + by
            low, high, level = -1 / most, -1 / least, -rng.standard_exponential()
            for _ in range(_MOST_TRIES):
                e = low + (high - low) * rng.random()
                logs = fill(values, 0)
                for at in range(0, n, W):
                    logs += load(powers, at) * log(1 + load(changes, at) * e)
                gain = sum_lanes(logs) + mass_power * np.log(1 + e * taken / mass) - tilt * e
                if level <= gain < np.inf:
                    for row in range(n):
                        values[a if row < n_docs else b, row] *= 1 + e * changes[row]
                    break
                low, high = (e, high) if e < 0 else (low, e)
