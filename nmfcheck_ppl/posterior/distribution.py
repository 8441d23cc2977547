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
    """A family's counts around the rates ``(loadings @ factors.T) * adjustments[groups]``."""

    support = constraints.independent(constraints.nonnegative_integer, 2)
    pytree_data_fields: ClassVar[tuple[str, ...]] = (
        "loadings", "factors", "dispersion", "adjustments", "groups",
    )  # fmt: skip
    pytree_aux_fields: ClassVar[tuple[str, ...]] = ("family",)

    def __init__(
        self,
        family: Family,
        loadings: Any,
        factors: Any,
        dispersion: Any = 1.0,
        adjustments: Any = None,
        groups: Any = None,
    ) -> None:
        self.family, self.dispersion = family, jnp.asarray(dispersion)
        self.loadings, self.factors = jnp.asarray(loadings), jnp.asarray(factors)
        self.adjustments = jnp.asarray(
            np.ones((1, len(factors))) if groups is None else adjustments
        )
        self.groups = jnp.asarray(np.zeros(len(loadings), int) if groups is None else groups)
        super().__init__(event_shape=(len(loadings), len(factors)), validate_args=False)

    @property
    def mean(self) -> jax.Array:
        rates = self.loadings @ self.factors.T
        return rates * self.adjustments[self.groups] if len(self.adjustments) > 1 else rates

    @property
    def variance(self) -> jax.Array:
        shares = self.mean / jnp.maximum(self.mean.sum(axis=1, keepdims=True), 1)
        variance = self.family.variance(self.mean, self.dispersion)
        return variance * (1 - shares) if self.family.fixes_totals else variance

    def log_prob(self, value: Any) -> jax.Array:
        if value.shape != self.event_shape:
            raise ValueError(f"The counts are {value.shape}, but the prior is {self.event_shape}.")
        family, is_sparse = self.family, isinstance(value, BCOO)
        if not family.skips_zeros:
            x = value.todense() if is_sparse else value
            return family.log_prob(1.0 * x, self.mean, self.dispersion).sum()
        dispersions = self.term_dispersions
        if is_sparse:
            rows, columns = value.indices.T
            x, rates = value.data, jnp.sum(self.loadings[rows] * self.factors[columns], axis=1)
            if len(self.adjustments) > 1:
                rates *= self.adjustments[self.groups[rows], columns]
            dispersions = dispersions[columns]
        else:
            x, rates = value, self.mean
        losses, totals = self._zero_losses, value @ jnp.ones(value.shape[1])
        gains = family.log_prob(1.0 * x, rates, dispersions)
        gains += rates * (losses[columns] if is_sparse else losses)
        return gains.sum() + self.log_prob_of_zeros(totals)

    def log_prob_of_zeros(self, totals: Any) -> jax.Array:
        """If the family skips the zeros: all but what the stored counts add, given rows' totals."""
        masses = (self.adjustments * self._zero_losses) @ self.factors
        sizes = jnp.sum(self.loadings * masses[self.groups], 1)
        return self.family.row_log_probs(0, totals, sizes).sum()

    @property
    def term_dispersions(self) -> jax.Array:
        return jnp.broadcast_to(self.dispersion, (1, len(self.factors)))[0]

    @property
    def _zero_losses(self) -> jax.Array:
        """A zero's log-probability is linear in its rate, so each row's sum has a closed form."""
        return -self.family.log_prob(0.0, jnp.ones(len(self.factors)), self.term_dispersions)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        # JAX's own samplers are wrong for large rates, or need memory for every token of a row.
        # The result has 32 bits, because a local `enable_x64` does not reach the callback.
        result = jax.ShapeDtypeStruct((*sample_shape, *self.event_shape), np.int32)

        def draw(key_data: Any, law: FactorCounts) -> np.ndarray:
            rng, one = generator_of(key_data), law.estimates()
            batches = (self.family.simulate(rng, one) for _ in np.ndindex(sample_shape))
            matrices = [batch.matrix().toarray() for batch in batches]
            return np.array(matrices, result.dtype).reshape(result.shape)

        key_data = jax.random.key_data(key)
        return jax.pure_callback(draw, result, key_data, self, vmap_method="sequential")

    def estimates(self) -> Estimates:
        """The parameters in NumPy, as a batch of one."""
        sides = [self.loadings], [self.factors]
        one = Estimates.of(*sides, np.asarray(self.dispersion), self.family.dispersion_by)
        return one.adjusted(self.adjustments, self.groups)
