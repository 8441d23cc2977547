"""The usual distributions of counts as bare arrays: quick to score in JAX, and to draw in NumPy.

NumPyro's own densities spend most of their time on log-gamma functions, and JAX's samplers are
slow and wrong for large rates. Each `log_weight` is the log-probability plus log(x!), which no
parameter changes.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import gammaln
from numpyro.distributions.discrete import ZeroInflatedLogits, ZeroInflatedProbs

from ..posterior.distribution import FactorCounts

MULTINOMIAL_LAWS = dist.MultinomialProbs, dist.MultinomialLogits
# These have no zeros of their own.
PLAIN_LAWS = (
    *MULTINOMIAL_LAWS, dist.Poisson, dist.GammaPoisson, dist.DirichletMultinomial, FactorCounts,
)  # fmt: skip

_STIRLING = 1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188  # of z^-1, z^-3 and so on
_SHIFT = 4  # from which that series is right to nine decimals


class _Poisson(NamedTuple):
    rates: Any

    def log_weight(self, x: jax.Array) -> jax.Array:
        return _times_log(x, self.rates) - self.rates

    def draw(self, rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        return rng.poisson(self.rates, shape)


class _GammaPoisson(NamedTuple):
    sizes: Any
    odds: Any  # the mean over the size

    def log_weight(self, x: jax.Array) -> jax.Array:
        ways = log_rising(self.sizes, x)
        return ways + _times_log(x, self.odds) - (x + self.sizes) * jnp.log1p(self.odds)

    def draw(self, rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        return rng.poisson(rng.gamma(self.sizes, self.odds, shape))


class _Multinomial(NamedTuple):
    shares: Any
    totals: Any

    def log_weight(self, x: jax.Array) -> jax.Array:
        return _orders(x, self.totals) + _times_log(x, self.shares).sum(axis=1)

    def draw(self, rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        shares = self.shares / self.shares.sum(axis=-1, keepdims=True)
        return rng.multinomial(np.broadcast_to(self.totals, shape[0]).astype(int), shares)


class _DirichletMultinomial(NamedTuple):
    concentrations: Any
    totals: Any

    def log_weight(self, x: jax.Array) -> jax.Array:
        by_row = log_rising(self.concentrations.sum(axis=-1), x.sum(axis=1))
        return _orders(x, self.totals) + log_rising(self.concentrations, x).sum(axis=1) - by_row

    def draw(self, rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        shares = list(map(rng.dirichlet, np.broadcast_to(self.concentrations, shape)))
        return _Multinomial(np.array(shares), self.totals).draw(rng, shape)


class _ZeroInflated(NamedTuple):
    base: Any
    lost: Any  # the chance of an extra zero
    log_kept: Any

    def log_weight(self, x: jax.Array) -> jax.Array:
        kept = self.log_kept + self.base.log_weight(x)
        chances = self.lost + jnp.exp(jnp.where(x > 0, 0, kept))
        return jnp.where(x > 0, kept, jnp.log(chances))

    def draw(self, rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        return self.base.draw(rng, shape) * (rng.random(shape) >= self.lost)


def bare(law: Any) -> Any:
    """A distribution without the wrappers of plates and `to_event`."""
    while isinstance(law, dist.Independent | dist.ExpandedDistribution):
        law = law.base_dist
    return law


def as_arrays(law: Any) -> Any:
    """None for any other distribution, and for a subclass with a density of its own."""
    law = bare(law)

    def is_a(*kinds: Any) -> bool:
        return any(type(law).log_prob is kind.log_prob for kind in kinds)

    if is_a(dist.Poisson):
        return _Poisson(law.rate)
    if is_a(dist.GammaPoisson, dist.NegativeBinomialLogits):
        return _GammaPoisson(jnp.asarray(law.concentration, float), 1 / law.rate)
    if is_a(*MULTINOMIAL_LAWS):
        return _Multinomial(law.probs, law.total_count)
    if is_a(dist.DirichletMultinomial):
        return _DirichletMultinomial(jnp.asarray(law.concentration, float), law.total_count)
    if is_a(ZeroInflatedProbs, ZeroInflatedLogits) and (base := as_arrays(law.base_dist)):
        if is_a(ZeroInflatedLogits):
            return _ZeroInflated(base, law.gate, jax.nn.log_sigmoid(-law.gate_logits))
        return _ZeroInflated(base, law.gate, jnp.log1p(-law.gate))
    return None


def extra_zeros(arrays: Any) -> Any:
    """Their chance in a zero-inflated negative binomial, and 0 in any other law."""
    has_them = isinstance(arrays, _ZeroInflated) and isinstance(arrays.base, _GammaPoisson)
    return arrays.lost if has_them else 0.0


def _times_log(x: jax.Array, values: Any) -> jax.Array:
    return x * jnp.log(jnp.where(x > 0, values, 1))


def _orders(x: jax.Array, totals: Any) -> jax.Array:
    """log(total!), for the rows that have their totals."""
    return jnp.where(x.sum(axis=1) == totals, gammaln(totals + 1.0), -jnp.inf)


@jax.custom_jvp
def log_rising(a: jax.Array, x: jax.Array) -> jax.Array:
    """log Gamma(a + x) - log Gamma(a), which keeps its digits at a huge a. The x are constants."""
    return _rising(a, x)[0]


@log_rising.defjvp
def _log_rising_slope(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    value, slope = _rising(*primals)
    return value, slope * tangents[0]


def _rising(a: jax.Array, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The value and its slope in a, by Stirling's series at a + _SHIFT."""

    def parts(z: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        product, slope = z, jnp.ones_like(z)
        for step in range(1, _SHIFT):
            product, slope = product * (z + step), slope * (z + step) + product
        inverse, series, series_slope = 1 / (z + _SHIFT), jnp.zeros(()), jnp.zeros(())
        for order, weight in reversed(list(enumerate(_STIRLING))):
            series = series * inverse**2 + weight
            series_slope = series_slope * inverse**2 - (2 * order + 1) * weight
        return product, series * inverse, (series_slope * inverse - 0.5) * inverse - slope / product

    low, high, growth = parts(a), parts(a + x), jnp.log1p(x / (a + _SHIFT))
    value = (a + x + _SHIFT - 0.5) * growth + x * (jnp.log(a + _SHIFT) - 1)
    return value + high[1] - low[1] - jnp.log(high[0] / low[0]), growth + high[2] - low[2]
