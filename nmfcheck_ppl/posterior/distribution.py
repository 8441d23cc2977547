"""A NumPyro distribution of a whole count matrix that holds its two factors, not its rates."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCOO
from numpyro.distributions import Distribution, constraints
from scipy import sparse

from ..data.counts import as_counts
from ..families.family import Family
from ..parameters.estimates import Estimates


def observed(counts: Any) -> Any:
    """Counts as a site's value. Sparse ones stay sparse, unless dense ones cost no more."""
    if counts is None or isinstance(counts, jax.Array | np.ndarray | BCOO):
        return counts
    cells = sparse.coo_array(as_counts(counts).matrix)
    if cells.nnz > cells.shape[0] * cells.shape[1] / 4:
        return cells.toarray()
    with jax.ensure_compile_time_eval():
        return BCOO((jnp.asarray(cells.data), jnp.column_stack(cells.coords)), shape=cells.shape)


def generator_of(key_data: Any) -> np.random.Generator:
    """A NumPy generator seeded by the data of a JAX key."""
    return np.random.default_rng(np.asarray(key_data).tolist())


class FactorCounts(Distribution):
    """A family's counts around the rates ``loadings @ factors.T``."""

    support = constraints.independent(constraints.nonnegative_integer, 2)
    pytree_data_fields: ClassVar[tuple[str, ...]] = ("loadings", "factors", "dispersion")
    pytree_aux_fields: ClassVar[tuple[str, ...]] = ("family",)

    def __init__(self, family: Family, loadings: Any, factors: Any, dispersion: Any = 1.0) -> None:
        self.family, self.dispersion = family, jnp.asarray(dispersion)
        self.loadings, self.factors = jnp.asarray(loadings), jnp.asarray(factors)
        super().__init__(event_shape=(len(loadings), len(factors)), validate_args=False)

    @property
    def mean(self) -> jax.Array:
        return self.loadings @ self.factors.T

    @property
    def variance(self) -> jax.Array:
        shares = self.mean / jnp.maximum(self.mean.sum(axis=1, keepdims=True), 1)
        variance = self.family.variance(self.mean, self.dispersion)
        return variance * (1 - shares) if self.family.fixes_totals else variance

    def log_prob(self, value: Any) -> jax.Array:
        if value.shape != self.event_shape:
            raise ValueError(f"The counts are {value.shape}, but the prior is {self.event_shape}.")
        family, is_sparse = self.family, isinstance(value, BCOO)
        if not family.variance_is_rate:
            x = value.todense() if is_sparse else value
            return family.log_prob(1.0 * x, self.mean, self.dispersion).sum()
        if is_sparse:
            rows, columns = value.indices.T
            x, rates = value.data, jnp.sum(self.loadings[rows] * self.factors[columns], axis=1)
        else:
            x, rates = value, self.mean
        totals, sizes = value @ jnp.ones(value.shape[1]), self.loadings @ self.factors.sum(axis=0)
        of_counts = jnp.sum(family.log_prob(1.0 * x, rates, 1) + rates)
        return of_counts + family.row_log_probs(0, totals, sizes).sum()

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        # JAX's own samplers are wrong for large rates, or need memory for every token of a row.
        # The result has 32 bits, because a local `enable_x64` does not reach the callback.
        result = jax.ShapeDtypeStruct((*sample_shape, *self.event_shape), np.int32)

        def draw(key_data: Any, loadings: Any, factors: Any, dispersion: Any) -> np.ndarray:
            rng = generator_of(key_data)
            one = Estimates.of([loadings], [factors], dispersion, self.family.dispersion_by)
            batches = (self.family.simulate(rng, one) for _ in np.ndindex(sample_shape))
            matrices = [batch.matrix().toarray() for batch in batches]
            return np.array(matrices, result.dtype).reshape(result.shape)

        arguments = jax.random.key_data(key), self.loadings, self.factors, self.dispersion
        return jax.pure_callback(draw, result, *arguments, vmap_method="sequential")
