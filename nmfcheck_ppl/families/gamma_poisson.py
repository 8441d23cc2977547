"""What the families of overdispersed counts share: each count is a negative binomial.

They differ in how its odds, the variance over the mean less 1, depend on the rate.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..kernels.batch import CountBatch
from ..kernels.bursts import log_gains
from ..parameters.empty_cells import empty_sums
from ..parameters.estimates import By, Estimates, Folds
from ..runtime.arguments import one_of
from .family import Family, Freedom, special_functions
from .shrinkage import Noise, pooled, shrunk

# The dispersion's prior is log-normal. One for each term or document varies around a level that
# has the shared dispersion's prior.
_LOG_MEAN, _LOG_SD, _LOG_SPREAD = -2.0, 2.0, 1.0
_DENSE_FROM = 2  # mean rate from which drawing every cell is faster than drawing every burst


@dataclass(frozen=True)
class GammaPoisson(Family):
    by: By

    label: ClassVar[str]
    choices: ClassVar[tuple[By, ...]] = ()  # of `by`, with the default first
    rates_depend_on_dispersion = True

    def __post_init__(self) -> None:
        one_of(self.by, "by", self.choices)

    @property
    def name(self) -> str:
        return self.label + ("" if self.by == self.choices[0] else f":{self.by}")

    @property
    def noise(self) -> str:
        each = {"shared": " with one dispersion", "term": " by term", "doc": " by document"}[
            self.by
        ]
        each = "" if self.by == "shared" == self.choices[0] else each
        return f"{self.label.replace('_', ' ')} noise{each}"

    @classmethod
    def variants(cls, asked: str) -> dict[str, Family]:
        return {cls(by).name: cls(by) for by in cls.choices}

    @property
    def dispersion_by(self) -> By:
        return self.by

    def odds(self, rates: Any, dispersions: Any) -> Any:
        raise NotImplementedError

    def draw_in_bursts(self, rng: np.random.Generator, one: Estimates) -> CountBatch:
        """A replicate as a Poisson number of bursts in each cell, which skips the zeros."""
        raise NotImplementedError

    def own_dispersions(
        self, counts: CountBatch, estimates: Estimates, freedom: Freedom, folds: Folds | None
    ) -> tuple[np.ndarray, Noise]:
        """One scoring step for each document, or else each term, on its counts alone."""
        raise NotImplementedError

    # The law.

    def variance(self, rates: Any, dispersions: Any) -> Any:
        return rates * (1 + self.odds(rates, dispersions))

    def log_prob(self, x: Any, rates: Any, dispersions: Any) -> Any:
        return negative_binomial_log_prob(x, rates, self.odds(rates, dispersions))

    def draw(self, rng: np.random.Generator, rates: np.ndarray, dispersions: Any) -> np.ndarray:
        odds = np.maximum(self.odds(rates, dispersions), 1e-37)
        return rng.poisson(rng.gamma(rates / odds, odds))

    def log_likelihoods(self, counts: CountBatch, estimates: Estimates) -> np.ndarray:
        def gain(x: np.ndarray, rates: np.ndarray, dispersions: np.ndarray) -> np.ndarray:
            return _log_gain(x, rates, self.odds(rates, dispersions))

        gains = estimates.sum_by_row(estimates.nonzero_cells(counts), gain)
        return gains - empty_sums(self.cell_terms, 0, estimates).losses

    def simulate(self, rng: np.random.Generator, one: Estimates) -> CountBatch:
        if one.sizes.mean() > _DENSE_FROM * one.factors.shape[1]:
            return super().simulate(rng, one)
        return self.draw_in_bursts(rng, one)

    # Fitting.

    def estimate_dispersions(
        self, counts: CountBatch, estimates: Estimates, freedom: Freedom, folds: Folds | None
    ) -> Estimates:
        own, noise = self.own_dispersions(counts, estimates, freedom, folds)
        present, least = self.present_dispersions(estimates), self.least_dispersion
        if self.by == "shared":
            values = pooled(own, noise, present, least)
        else:
            nonzeros = counts.row_nonzeros if self.by == "doc" else counts.column_nonzeros
            values = shrunk(own, noise, present, nonzeros, least)
        by_row, by_column = (np.ones_like(side) for side in estimates[2:4])
        (by_column if self.by == "term" else by_row)[:] = values
        return estimates._replace(row_dispersions=by_row, column_dispersions=by_column)

    def present_dispersions(self, estimates: Estimates) -> np.ndarray:
        """Each document's, or else each term's."""
        by_row, by_column = estimates[2:4]
        return by_row * by_column[:, :1] if self.by == "doc" else by_row[:, :1] * by_column

    # The posterior.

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
        self,
        rng: np.random.Generator,
        counts: CountBatch,
        estimates: Estimates,
        folds: Folds | None,
    ) -> np.ndarray:
        """A Metropolis step on each log dispersion, with the noise integrated out."""
        present, mean, sd = np.log(estimates.dispersion(self.by)), _LOG_MEAN, _LOG_SD
        nonzeros: Any = len(counts.values)
        if self.by != "shared":
            mean, sd = _log_level(rng, present), _LOG_SPREAD
            nonzeros = counts.column_nonzeros if self.by == "term" else counts.row_nonzeros.T
        # A large count tells half a unit of information, and small ones far less: so steps range
        # from the narrowest posterior that the nonzeros allow to ten times that.
        steps = 2 / np.sqrt(nonzeros / 2 + sd**-2) * 10 ** rng.random(present.shape)
        proposal = np.clip(present + steps * rng.standard_normal(present.shape), -30, 30)
        rates, axis = estimates.stored_rates(counts), int(self.by == "term")

        def log_density(logs: np.ndarray) -> np.ndarray:
            own = estimates.with_dispersion(np.exp(logs), self.by)
            gains = log_gains(self.cell_terms, axis, *counts.arrays, rates, *own[2:4])
            by_item = gains - empty_sums(self.cell_terms, axis, own, folds).losses
            whole = by_item.sum() if self.by == "shared" else by_item.reshape(logs.shape)
            return whole - ((logs - mean) / sd) ** 2 / 2

        loss = log_density(present) - log_density(proposal)
        return np.exp(np.where(rng.standard_exponential(present.shape) > loss, proposal, present))

    def dispersion_sites(self, rng: np.random.Generator, dispersion: np.ndarray) -> dict[str, Any]:
        if self.by == "shared":
            return {"dispersion": dispersion}
        level = np.exp(_log_level(rng, np.log(dispersion)))
        return {"dispersion": dispersion, "dispersion_level": level}


def negative_binomial_log_prob(x: Any, rates: Any, odds: Any) -> Any:
    """The mean is the rate, and the variance is rate x (1 + odds)."""
    xp = special_functions(rates)[0]
    odds = xp.maximum(odds, 1e-18)
    return _log_gain(x, rates, odds) - rates * xp.log1p(odds) / odds


def _log_gain(x: Any, rates: Any, odds: Any) -> Any:
    """What a count adds to the log-probability of a zero."""
    xp, special = special_functions(rates)
    odds = xp.maximum(odds, 1e-18)
    if xp is not np:  # betaln keeps its digits at a huge size, but in JAX it is slow
        size = xp.where(x > 0, rates / odds, 1)
        ways = special.gammaln(size + x) - special.gammaln(size) - special.gammaln(x + 1.0)
        return ways + x * xp.log(odds / (1 + odds))
    x, rates, odds = np.broadcast_arrays(x, rates, odds)
    gains, many = np.asarray(special.xlogy(x, np.where(x > 1, odds, rates) / (1 + odds))), x > 1
    size = rates[many] / odds[many]
    gains[many] -= special.betaln(size, x[many]) + np.log(x[many])
    return gains


def _log_level(rng: np.random.Generator, log_dispersions: np.ndarray) -> float:
    """The log of the level around which the dispersions vary, given them."""
    precision = _LOG_SD**-2 + log_dispersions.size * _LOG_SPREAD**-2
    total = _LOG_MEAN / _LOG_SD**2 + log_dispersions.sum() / _LOG_SPREAD**2
    return rng.normal(total / precision, precision**-0.5)
