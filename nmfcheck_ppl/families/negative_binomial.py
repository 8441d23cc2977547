"""Negative binomial noise: a count is Poisson(noise x rate), with noise ~ Gamma(size, size)."""

from dataclasses import dataclass, replace
from typing import Any, get_args

import numpy as np

from ..kernels.batch import CountBatch
from ..kernels.cell_terms import NEGATIVE_BINOMIAL
from ..kernels.gamma import standard_gammas
from ..parameters.estimates import By, Estimates
from ..runtime.arguments import one_of
from .family import Blocks, Family, Folds, special_functions
from .leverage import residual_sums
from .poisson import Poisson

_LARGEST = 1e4
_SPREAD_STEPS = 10
# The dispersion's prior is log-normal. One for each term or document varies around a level that
# has the shared dispersion's prior.
_LOG_MEAN, _LOG_SD, _LOG_SPREAD = -2.0, 2.0, 1.0


@dataclass(frozen=True)
class NegativeBinomial(Family):
    """Counts with variance rate + dispersion x rate^2; the dispersion is 1 / size.

    Parameters
    ----------
    by : {"shared", "term", "doc"}
        Estimate one dispersion, or one for each term or document, shrunk towards their mean.

    Examples
    --------
    >>> nc.fit(X, 2, family=nc.NegativeBinomial(by="term")).dispersion.dims
    ('term',)
    """

    by: By = "shared"

    cell_terms, verdict_statistic = NEGATIVE_BINOMIAL, "lower_tail"
    rates_depend_on_dispersion = True
    least_dispersion = 1e-6  # a negative binomial this close to Poisson stands in for it

    def __post_init__(self) -> None:
        one_of(self.by, "by", get_args(By))

    @property
    def name(self) -> str:
        return "negative_binomial" + ("" if self.by == "shared" else f":{self.by}")

    @classmethod
    def variants(cls, asked: str) -> dict[str, Family]:
        return {cls(by).name: cls(by) for by in get_args(By)}

    @property
    def dispersion_by(self) -> By:
        return self.by

    @property
    def looser(self) -> Family | None:
        return NegativeBinomial("term") if self.by == "shared" else None

    def variance(self, rates: Any, dispersions: Any) -> Any:
        return rates * (1 + dispersions * rates)

    def log_prob(self, x: Any, rates: Any, dispersions: Any) -> Any:
        return _log_zero(rates, dispersions) + _log_gain(x, rates, dispersions)

    def draw(self, rng: np.random.Generator, rates: np.ndarray, dispersions: Any) -> np.ndarray:
        return rng.poisson(rng.gamma(1 / dispersions, dispersions * rates))

    def simulate(self, rng: np.random.Generator, one: Estimates) -> CountBatch:
        """A negative binomial is a Poisson number of bursts, so sparse counts skip their zeros."""
        if one.sizes.mean() > 0.3 * one.factors.shape[1]:
            return super().simulate(rng, one)
        chances, counts = Poisson().simulate(rng, one), [np.zeros(0, np.int64)]
        for block in one.nonzero_cells(chances):
            odds = block.rates * one.dispersions(block)
            bursts = rng.binomial(block.counts.astype(np.int64), np.log1p(odds) / odds)
            cells = np.repeat(np.arange(len(odds)), bursts)
            lengths = rng.logseries((odds / (1 + odds))[cells])
            counts.append(np.bincount(cells, lengths, len(odds)).astype(np.int64))
        values = np.concatenate(counts)
        return replace(chances, values=values).keep(values > 0)

    def estimate_dispersions(
        self, counts: CountBatch, estimates: Estimates, n_fixed: int, folds: Folds | None
    ) -> Estimates:
        sums, leverage = residual_sums(_weigh, counts, estimates, n_fixed, folds)
        axis = int(self.by == "term")
        kept = (1 - leverage / sums[0][0].sum(axis=1))[:, None]
        (weights, squares, pearsons), present = sums[axis], estimates[2 + axis]
        information = np.maximum(squares * kept, 1e-300)
        own = present + (pearsons - kept * weights) / information
        # Weigh rows or columns as at the mean dispersion, or the least dispersed would rule it.
        typical = squares / np.maximum(weights, 1e-300)
        gap = estimates.mean_dispersions[:, None] - present
        information /= np.maximum(1 + gap * typical, 1e-3) ** 2
        mean = np.average(own, axis=1, weights=information, keepdims=True)
        mean = np.clip(mean, self.least_dispersion, _LARGEST)
        if self.by != "shared":
            mean = np.clip(_shrink(own, information, typical, mean), mean / 20, _LARGEST)
        sides = [np.ones_like(side) for side in estimates[2:]]
        sides[axis] *= mean
        return Estimates(*estimates[:2], *sides)

    def draw_noise(self, rng: np.random.Generator, x: Any, rates: Any, dispersions: Any) -> Any:
        return standard_gammas(rng, 1 / dispersions + x) / (1 / dispersions + rates)

    def sample_dispersion(self, n_docs: int, n_terms: int) -> Any:
        from jax.numpy import log  # these are slow to import
        from numpyro import distributions, sample

        law = distributions.LogNormal(_LOG_MEAN, _LOG_SD)
        if self.by != "shared":
            law = distributions.LogNormal(log(sample("dispersion_level", law)), _LOG_SPREAD)
        shape = n_docs if self.by == "doc" else 1, n_terms if self.by == "term" else 1
        return sample("dispersion", law.expand(shape).to_event(2))

    def prior_dispersion(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        level = np.full(shape, rng.lognormal(_LOG_MEAN, _LOG_SD))
        return level if self.by == "shared" else level * rng.lognormal(0, _LOG_SPREAD, shape)

    def next_dispersion(
        self, rng: np.random.Generator, present: np.ndarray, counts: CountBatch, blocks: Blocks
    ) -> np.ndarray:
        """A Metropolis step on each log dispersion, with the noise integrated out."""
        present, mean, sd = np.log(present), _LOG_MEAN, _LOG_SD
        nonzeros: Any = len(counts.values)
        if self.by != "shared":
            mean, sd = _log_level(rng, present), _LOG_SPREAD
            nonzeros = counts.column_nonzeros if self.by == "term" else counts.row_nonzeros.T
        # A large count tells half a unit of information, and small ones far less: so steps range
        # from the narrowest posterior that the nonzeros allow to ten times that.
        steps = 2 / np.sqrt(nonzeros / 2 + sd**-2) * 10 ** rng.random(present.shape)
        proposal = present + steps * rng.standard_normal(present.shape)
        logs = np.stack([np.clip(proposal, -30, 30), present])
        new, old = _log_likelihoods(np.exp(logs), blocks) - ((logs - mean) / sd) ** 2 / 2
        return np.exp(np.where(rng.standard_exponential(present.shape) > old - new, *logs))

    def dispersion_sites(self, rng: np.random.Generator, dispersion: np.ndarray) -> dict[str, Any]:
        if self.by == "shared":
            return {"dispersion": dispersion}
        level = np.exp(_log_level(rng, np.log(dispersion)))
        return {"dispersion": dispersion, "dispersion_level": level}


def _log_zero(rates: Any, dispersions: Any) -> Any:
    return -special_functions(rates)[0].log1p(dispersions * rates) / dispersions


def _log_gain(x: Any, rates: Any, dispersions: Any) -> Any:
    """What a count adds to the log-probability of a zero."""
    (xp, special), size, odds = special_functions(rates), 1 / dispersions, dispersions * rates
    if xp is np:  # betaln keeps its digits at a huge size, but in JAX it is slow
        ways = -special.betaln(size, x + 1.0) - xp.log(size + x)
    else:
        ways = special.gammaln(size + x) - special.gammaln(size) - special.gammaln(x + 1.0)
    return ways + special.xlogy(x, xp.where(x > 0, odds / (1 + odds), 1))


def _log_likelihoods(candidates: np.ndarray, blocks: Blocks) -> np.ndarray:
    """For each candidate and each of its entries, that of the cells which share the entry."""
    shared_axes = tuple(axis for axis in (0, 1) if candidates.shape[1 + axis] == 1)
    totals = np.zeros(candidates.shape)
    for block, seen in blocks:
        rows = block.rows[:, 0] if candidates.shape[1] > 1 else slice(None)
        where, rates = np.nonzero(block.counts), block.rates * seen
        for total, dispersion in zip(totals, candidates[:, rows], strict=True):
            terms, own = _log_zero(rates, dispersion), np.broadcast_to(dispersion, rates.shape)
            terms[where] += _log_gain(block.counts[where], rates[where], own[where])
            total[rows] += terms.sum(axis=shared_axes, keepdims=True)
    return totals


def _log_level(rng: np.random.Generator, log_dispersions: np.ndarray) -> float:
    """The log of the level around which the dispersions vary, given them."""
    precision = _LOG_SD**-2 + log_dispersions.size * _LOG_SPREAD**-2
    total = _LOG_MEAN / _LOG_SD**2 + log_dispersions.sum() / _LOG_SPREAD**2
    return rng.normal(total / precision, precision**-0.5)


def _weigh(x: np.ndarray, rates: np.ndarray, dispersions: np.ndarray) -> tuple[Any, Any]:
    damping, residuals = 1 / (1 + dispersions * rates), x - rates
    # Taking off the residual, whose mean is 0, removes most of the noise of small counts.
    return rates * damping, (residuals**2 - residuals) * damping**2


def _shrink(
    own: np.ndarray, information: np.ndarray, typical: np.ndarray, mean: np.ndarray
) -> np.ndarray:
    """Empirical Bayes: pull each estimate to the mean by the share of its spread that is noise.

    The spread is a weighted moment estimate, which gives each item the weight that its
    precision earns. Otherwise the many rare terms, whose counts can show nothing, would decide it.
    """
    # 2 + 2 x dispersion at small rates, rising to 2 + 6 x dispersion at large ones.
    noise = (2 + 2 * mean + 4 * mean * np.minimum(mean * typical, 1)) / information
    noise = np.minimum(noise, 1e100)
    spread = mean**2
    for _ in range(_SPREAD_STEPS):
        weights = (noise.min(axis=1, keepdims=True) + spread) ** 2 / (noise + spread) ** 2
        surplus = np.clip(own - mean, -1e50, 1e50) ** 2 - noise
        spread = np.maximum(np.average(surplus, axis=1, weights=weights, keepdims=True), 0)
    return mean + spread / (spread + noise) * (own - mean)
