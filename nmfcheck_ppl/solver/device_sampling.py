"""Draw Poisson replicates on JAX's device, where the dense pass will refit them."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from ..kernels.batch import CountBatch
from ..parameters.estimates import Estimates

_LARGEST_RATE = 1e4  # JAX's sampler works in float32, which distorts the variance at large rates


@dataclass(frozen=True)
class DeviceBatch(CountBatch):
    """The statistics read the sparse arrays on the host; the solver reads `dense`."""

    dense: jax.Array


@jax.jit
def _draw(seeds: jax.Array, loadings: jax.Array, factors: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Counts, with -1 where the rate is too large; and whether there is any such cell."""
    rates = jnp.matmul(loadings, factors.mT, precision="highest")
    keys = jax.vmap(lambda seed: jax.random.wrap_key_data(seed, impl="threefry2x32"))(seeds)
    counts = jax.vmap(jax.random.poisson)(keys, jnp.minimum(rates, _LARGEST_RATE))
    return jnp.where(rates > _LARGEST_RATE, -1, counts), jnp.any(rates > _LARGEST_RATE)


def simulate_on_device(rngs: Sequence[np.random.Generator], estimates: Estimates) -> DeviceBatch:
    """One replicate of each member. NumPy draws the few cells with very large rates."""
    loadings, factors = estimates.loadings, estimates.factors
    seeds = np.array([rng.integers(2**32, size=2, dtype=np.uint32) for rng in rngs])
    with jax.enable_x64(True):
        dense, has_large = _draw(seeds, loadings, factors)
        counts = np.array(dense)
        if has_large:
            for i, rng in enumerate(rngs):
                large = counts[i] < 0
                counts[i, large] = rng.poisson((loadings[i] @ factors[i].T)[large])
            dense = jnp.asarray(counts)
    filled = counts != 0
    indptr = np.concatenate([[0], filled.sum(axis=2).cumsum()])
    indices = np.nonzero(filled)[2].astype(np.int32)
    return DeviceBatch(indptr, indices, counts[filled], counts.shape, dense)
