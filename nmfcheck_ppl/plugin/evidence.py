"""What a user's model says at one parameter vector: its moments, replicates and likelihood."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy import sparse, special

from ..kernels.stack import Cells, Stack
from ..posterior.nuts import in_float64, random_key
from .program import Program


class Point(NamedTuple):
    """The sites' values, and the counts' mean and variance."""

    sites: dict[str, np.ndarray]
    mean: np.ndarray
    variance: np.ndarray


@dataclass(frozen=True, eq=False)
class ModelFitted:
    """A batch of dense counts, each beside a `Point`: what the statistics need."""

    dense: np.ndarray
    points: Sequence[Point]

    @classmethod
    def of(cls, program: Program, dense: np.ndarray, vectors: np.ndarray) -> Self:
        return cls(dense, [point_at(program, vector) for vector in vectors])

    @cached_property
    def counts(self) -> Stack:
        return Stack.join([Stack.of(sparse.csr_array(matrix)) for matrix in self.dense])

    @cached_property
    def deviances(self) -> np.ndarray:
        """Twice each row's KL divergence from its mean, whatever the model's noise."""
        return 2 * special.kl_div(self.dense, [point.mean for point in self.points]).sum(axis=2)

    def all_cells(self) -> Iterator[Cells]:
        rows, columns = np.arange(self.dense.shape[1])[:, None], np.arange(self.dense.shape[2])
        for member, point in enumerate(self.points):
            yield Cells(member, rows, columns, self.dense[member].astype(float), point.mean)

    def variances(self, block: Cells) -> np.ndarray:
        return self.points[block.member].variance


def point_at(program: Program, vector: np.ndarray) -> Point:
    return _compiled(_point, program)(vector)


def simulate(program: Program, vector: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One replicate. NumPy draws the usual laws, because JAX's are wrong for large rates."""
    mean, concentration = _compiled(_parameters, program)(vector)
    if not np.isfinite(mean).all():
        raise FloatingPointError("The model's mean is NaN or infinite, so it cannot be simulated.")
    if issubclass(program.law, dist.MultinomialProbs | dist.MultinomialLogits):
        totals = mean.sum(axis=1, keepdims=True)
        return rng.multinomial(np.rint(totals[:, 0]).astype(int), mean / np.maximum(totals, 1e-300))
    if program.law is dist.Poisson:
        return rng.poisson(mean)
    if issubclass(program.law, dist.GammaPoisson):
        return rng.poisson(rng.gamma(concentration, mean / concentration))
    return _compiled(_draw, program)(vector, random_key(rng)).astype(np.int64)


def cell_log_likelihood(program: Program, vector: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """A law over whole rows or matrices is scored in its Poisson form, cell by cell."""
    return _compiled(_log_likelihood, program)(vector, counts.astype(float))


@lru_cache(maxsize=16)
def _compiled(function: Callable[..., Any], program: Program) -> Callable[..., Any]:
    return in_float64(lambda vector, *args: function(program.shape, *program.run(vector), *args))


def _point(shape: tuple[int, int], sites: dict[str, Any], law: Any) -> Point:
    moments: list[Any] = [jnp.broadcast_to(moment, shape) for moment in (law.mean, law.variance)]
    return Point(sites, *moments)


def _parameters(shape: tuple[int, int], sites: dict[str, Any], law: Any) -> tuple[Any, Any]:
    """Arrays alone: several of NumPyro's distributions cannot leave a compiled function."""
    return jnp.broadcast_to(law.mean, shape), getattr(law, "concentration", None)


def _draw(shape: tuple[int, int], sites: dict[str, Any], law: Any, key: jax.Array) -> jax.Array:
    return law.expand(shape[: 2 - law.event_dim]).sample(key)


def _log_likelihood(
    shape: tuple[int, int], sites: dict[str, Any], law: Any, counts: jax.Array
) -> jax.Array:
    return (dist.Poisson(law.mean) if law.event_dim else law).log_prob(counts)
