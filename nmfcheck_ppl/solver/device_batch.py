"""Poisson replicates that are drawn, refitted and measured without leaving JAX's device."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from ..kernels.batch import CountBatch
from ..kernels.cell_terms import cell
from ..kernels.residuals import cell_excess
from ..parameters.estimates import Estimates
from ..parameters.stored_cells import excess_sums, loss_sums

_BYTES_A_CELL = 128  # the counts, rates, slopes and weights in float64, and room to spare
_HOST_BYTES = 2**30
_LARGEST_RATE = 1e4  # JAX's sampler works in float32, which distorts the variance at large rates


@contextmanager
def exact_arithmetic() -> Iterator[None]:
    """Float64 sums and full-precision products, in this thread and for this block only."""
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        yield


def batch_size(n_cells: int) -> int:
    """How many matrices of this size the default device can fit at once."""
    stats = jax.local_devices()[0].memory_stats() or {}
    return int(stats.get("bytes_limit", _HOST_BYTES) // (_BYTES_A_CELL * n_cells))


class DeviceBatch(CountBatch):
    """The sparse arrays are made only if something asks for them, as a user's statistic does."""

    def __init__(self, dense: jax.Array, margins: Sequence[np.ndarray]) -> None:
        self.dense, self._row_nonzeros = dense, margins[0]
        vars(self).update(shape=dense.shape, _margins=margins[1:])

    @cached_property
    def _on_host(self) -> CountBatch:
        return CountBatch.of(sparse.csr_array(np.asarray(self.dense).reshape(-1, self.shape[2])))

    indptr: Any = property(lambda self: self._on_host.indptr)
    indices: Any = property(lambda self: self._on_host.indices)
    values: Any = property(lambda self: self._on_host.values)
    row_nonzeros: Any = property(lambda self: self._row_nonzeros)


def simulate_on_device(rngs: Sequence[np.random.Generator], estimates: Estimates) -> DeviceBatch:
    """One replicate of each member."""
    seeds = np.array([rng.integers(2**32, size=2, dtype=np.uint32) for rng in rngs])
    with exact_arithmetic():
        dense, margins = _draw(seeds, *estimates[:2])
        return DeviceBatch(dense, jax.device_get(margins))


@jax.jit
@jax.vmap
def _draw(seed: jax.Array, loadings: jax.Array, factors: jax.Array) -> tuple[jax.Array, Any]:
    rates = loadings @ factors.T
    small_key, large_key = jax.random.split(jax.random.wrap_key_data(seed, impl="threefry2x32"))
    small = jax.random.poisson(small_key, jnp.minimum(rates, _LARGEST_RATE))
    # The Cornish-Fisher expansion, whose distribution function errs by about 0.01 / rate.
    z = jax.random.normal(large_key, rates.shape)
    large = jnp.rint(rates + jnp.sqrt(rates) * z + (z * z - 1) / 6)
    counts = jnp.where(rates > _LARGEST_RATE, large, small)
    filled = counts > 0
    totals = counts.sum(axis=1), counts.sum(axis=0)
    margins = filled.sum(axis=1), *totals, filled.sum(axis=0, dtype=float), jnp.sum(counts**2)
    return counts.astype(int), margins


@loss_sums.register
def _loss_sums(counts: DeviceBatch, kind: int, shaped: Estimates) -> np.ndarray:
    with exact_arithmetic():
        return np.asarray(_losses(kind, counts.dense, *shaped[:2]))


@excess_sums.register
def _excess_sums(counts: DeviceBatch, estimates: Estimates, *rest: np.ndarray) -> Any:
    with exact_arithmetic():
        return jax.device_get(_excess(counts.dense, *estimates[:2], *rest))


@partial(jax.jit, static_argnums=0)
def _losses(kind: int, counts: jax.Array, loadings: jax.Array, factors: jax.Array) -> jax.Array:
    return cell(kind, counts, jnp.maximum(loadings @ factors.mT, 1e-100), 1)[0].sum(axis=2)


@jax.jit
@jax.vmap
def _excess(counts: jax.Array, *arrays: jax.Array) -> tuple[jax.Array, jax.Array]:
    loadings, factors, ratios, by_row, by_column = arrays
    terms = by_row[:, None] * by_column * cell_excess(counts, loadings @ factors.T, ratios)
    return terms.sum(axis=1), terms.sum(axis=0)
