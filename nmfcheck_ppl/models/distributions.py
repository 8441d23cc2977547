"""NumPyro distributions of a whole count matrix that hold its two factors, not its rates."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCOO
from jax.scipy.special import gammaln
from numpyro.distributions import Distribution, constraints
from scipy import sparse

from ..data.counts import as_counts
from .estimates import Estimates
from .families import Family, Multinomial, NegativeBinomial, Poisson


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


class FactorPoisson(Distribution):
    """Independent Poisson counts with the rates ``loadings @ factors.T``."""

    support = constraints.independent(constraints.nonnegative_integer, 2)
    pytree_data_fields: ClassVar[tuple[str, ...]] = ("loadings", "factors", "dispersion")
    family: ClassVar[Family] = Poisson()

    def __init__(self, loadings: Any, factors: Any, dispersion: Any = 0.0) -> None:
        self.loadings, self.factors, self.dispersion = loadings, factors, dispersion
        super().__init__(event_shape=(len(loadings), len(factors)), validate_args=False)

    @property
    def mean(self) -> jax.Array:
        return self.loadings @ self.factors.T

    @property
    def variance(self) -> jax.Array:
        return self.mean * (1 + self.dispersion * self.mean)

    @property
    def sizes(self) -> jax.Array:
        return self.loadings @ self.factors.sum(axis=0)

    def log_prob(self, value: Any) -> jax.Array:
        return self._nonzero_part(value) - self.sizes.sum()

    def _nonzero_part(self, value: Any) -> jax.Array:
        """The sum of x log(rate) - log(x!), which is 0 at x = 0."""
        if value.shape != self.event_shape:
            raise ValueError(f"The counts are {value.shape}, but the prior is {self.event_shape}.")
        if isinstance(value, BCOO):
            rows, columns = value.indices.T
            x, rates = value.data, jnp.sum(self.loadings[rows] * self.factors[columns], axis=1)
        else:
            x, rates = value, self.mean
        # Where x is 0, a rate of 0 would make the gradient NaN.
        return jnp.sum(x * jnp.log(jnp.where(x > 0, rates, 1))) - gammaln(x + 1.0).sum()

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        # JAX's own samplers are wrong for large rates, or need memory for every token of a row.
        # The result has 32 bits, because a local `enable_x64` does not reach the callback.
        result = jax.ShapeDtypeStruct((*sample_shape, *self.event_shape), np.int32)

        def draw(key_data: Any, loadings: Any, factors: Any, dispersion: Any) -> np.ndarray:
            rng = generator_of(key_data)
            estimates = Estimates.of(np.asarray(loadings)[None], np.asarray(factors)[None])
            estimates[3 if np.shape(dispersion)[:1] == (1,) else 2][0] = np.ravel(dispersion)
            stacks = (self.family.simulate(rng, estimates) for _ in np.ndindex(sample_shape))
            matrices = [stack.matrix().toarray() for stack in stacks]
            return np.array(matrices, result.dtype).reshape(result.shape)

        arguments = jax.random.key_data(key), self.loadings, self.factors, self.dispersion
        return jax.pure_callback(draw, result, *arguments, vmap_method="sequential")


class FactorMultinomial(FactorPoisson):
    """Multinomial rows with the means ``loadings @ factors.T``, which add up to the totals."""

    family = Multinomial()

    @property
    def variance(self) -> jax.Array:
        return self.mean * (1 - self.mean / jnp.maximum(self.sizes, 1)[:, None])

    def log_prob(self, value: Any) -> jax.Array:
        totals = value @ jnp.ones(value.shape[1])
        scale = totals * jnp.log(jnp.where(totals > 0, self.sizes, 1))
        return self._nonzero_part(value) + jnp.sum(gammaln(totals + 1) - scale)


class FactorNegativeBinomial(FactorPoisson):
    """Independent counts with a `dispersion`, 1 / size, of shape (1, 1), (doc, 1) or (1, term)."""

    family = NegativeBinomial()

    def log_prob(self, value: Any) -> jax.Array:
        x = value.todense() if isinstance(value, BCOO) else value
        size = 1 / self.dispersion
        ways = gammaln(x + size) - gammaln(size) - x * jnp.log(size)
        return self._nonzero_part(x) + jnp.sum(ways - (x + size) * jnp.log1p(self.mean / size))
