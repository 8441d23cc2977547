"""Families of noise around the rates: their support, likelihood, variance and simulation."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar, Literal

import numpy as np
from scipy import sparse, special

from ..data.support import Support
from ..kernels import cells
from ..kernels.sampling import draw_rows
from ..kernels.stack import BLOCK_CELLS, Stack
from ..runtime.threads import stop_if_abandoned
from .estimates import Estimates


class Family:
    """The law of a cell given its rate. Methods take arrays that broadcast together."""

    has_dispersion: ClassVar[bool] = True
    fixes_totals: ClassVar[bool] = False

    @property
    def name(self) -> str:
        """The text that `as_family` turns back into this family."""
        return type(self).__name__.lower()

    @property
    def kind(self) -> int:
        """The cell function that the solver uses."""
        raise NotImplementedError

    @property
    def support(self) -> Support:
        return "counts"

    def variance(self, rates: np.ndarray, dispersions: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def log_prob(self, x: np.ndarray, rates: np.ndarray, dispersions: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def draw(self, rng: np.random.Generator, rates: np.ndarray, dispersions: Any) -> np.ndarray:
        raise NotImplementedError

    def simulate(self, rng: np.random.Generator, estimates: Estimates, member: int = 0) -> Stack:
        """One replicate of one member, drawn in dense blocks of rows."""
        loadings, factors, by_row, by_column = (array[member] for array in estimates)
        height = max(1, BLOCK_CELLS // len(factors))
        blocks = []
        for first in range(0, len(loadings), height):
            stop_if_abandoned()
            rows = slice(first, first + height)
            block = self.draw(rng, loadings[rows] @ factors.T, by_row[rows, None] * by_column)
            blocks.append(sparse.csr_array(block))
        return Stack.of(sparse.vstack(blocks, format="csr") if len(blocks) > 1 else blocks[0])

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Poisson(Family):
    """Independent Poisson counts; the fit minimises the Kullback-Leibler divergence."""

    has_dispersion = False

    @property
    def kind(self) -> int:
        return cells.POISSON

    def variance(self, rates: np.ndarray, dispersions: np.ndarray) -> np.ndarray:
        return rates

    def log_prob(self, x: np.ndarray, rates: np.ndarray, dispersions: np.ndarray) -> np.ndarray:
        return special.xlogy(x, rates) - rates - special.gammaln(x + 1)

    def draw(self, rng: np.random.Generator, rates: np.ndarray, dispersions: Any) -> np.ndarray:
        return rng.poisson(rates)

    def simulate(self, rng: np.random.Generator, estimates: Estimates, member: int = 0) -> Stack:
        loadings, factors = estimates.loadings[member], estimates.factors[member]
        sizes = loadings @ np.einsum("tk->k", factors)
        totals = np.rint(sizes).astype(np.int64) if self.fixes_totals else rng.poisson(sizes)
        return draw_rows(rng, totals, loadings, factors)


@dataclass(frozen=True)
class Multinomial(Poisson):
    """Poisson counts given each row's total. The cell methods are the Poisson's."""

    fixes_totals = True


@dataclass(frozen=True)
class NegativeBinomial(Family):
    """Counts with variance rate + dispersion x rate^2; the dispersion is 1 / size.

    Parameters
    ----------
    by : {"shared", "term", "doc"}
        Estimate one dispersion, or one for each term or document, shrunk towards their mean.
    """

    by: Literal["shared", "term", "doc"] = "shared"

    def __post_init__(self) -> None:
        if self.by not in ("shared", "term", "doc"):
            raise ValueError(f"by must be 'shared', 'term' or 'doc', not {self.by!r}.")

    @property
    def name(self) -> str:
        return "negative_binomial" + ("" if self.by == "shared" else f":{self.by}")

    @property
    def kind(self) -> int:
        return cells.NEGATIVE_BINOMIAL

    def variance(self, rates: np.ndarray, dispersions: np.ndarray) -> np.ndarray:
        return rates * (1 + dispersions * rates)

    def log_prob(self, x: np.ndarray, rates: np.ndarray, dispersions: np.ndarray) -> np.ndarray:
        size, odds = 1 / dispersions, dispersions * rates
        ways = -special.betaln(size, x + 1) - np.log(size + x)
        return ways + special.xlogy(x, odds) - (x + size) * np.log1p(odds)

    def draw(self, rng: np.random.Generator, rates: np.ndarray, dispersions: Any) -> np.ndarray:
        return rng.poisson(rng.gamma(1 / dispersions, dispersions * rates))

    def simulate(self, rng: np.random.Generator, estimates: Estimates, member: int = 0) -> Stack:
        """A negative binomial is a Poisson number of bursts, so sparse counts skip their zeros."""
        one = estimates.take([member])
        if one.sizes.mean() > 0.3 * one.factors.shape[1]:
            return super().simulate(rng, one)
        chances = Poisson().simulate(rng, one)
        counts = []
        for block in chances.nonzero_cells(one.loadings, one.factors):
            odds = block.rates * one.row_dispersions[0, block.rows]
            odds *= one.column_dispersions[0, block.columns]
            bursts = rng.binomial(block.counts.astype(np.int64), np.log1p(odds) / odds)
            cells = np.repeat(np.arange(len(odds)), bursts)
            lengths = rng.logseries((odds / (1 + odds))[cells])
            counts.append(np.bincount(cells, lengths, len(odds)).astype(np.int64))
        values = np.concatenate([np.zeros(0, np.int64), *counts])
        return Stack(chances.indptr, chances.indices, values, chances.shape).keep(values > 0)


@dataclass(frozen=True)
class Tweedie(Family):
    """Real values with variance dispersion x rate^power: the beta-divergence, beta = 2 - power.

    Parameters
    ----------
    power : float
        0 is Gaussian (Frobenius), between 1 and 2 compound Poisson-gamma, and 2 gamma
        (Itakura-Saito).
    """

    power: float

    def __post_init__(self) -> None:
        if not isinstance(self.power, Real) or not (self.power == 0 or 1 < self.power <= 2):
            raise ValueError(
                f"A Tweedie power must be 0, or above 1 and at most 2, not {self.power!r}. "
                'For a power of 1, use family="poisson".'
            )

    @property
    def name(self) -> str:
        return {0.0: "gaussian", 2.0: "gamma"}.get(self.power, f"tweedie:{self.power}")

    @property
    def kind(self) -> int:
        return {0.0: cells.GAUSSIAN, 2.0: cells.GAMMA}.get(self.power, cells.COMPOUND_POISSON)

    @property
    def support(self) -> Support:
        return "real" if self.power == 0 else "positive" if self.power == 2 else "non_negative"

    def variance(self, rates: np.ndarray, dispersions: np.ndarray) -> np.ndarray:
        return dispersions * rates**self.power

    def _as_sum_of_gammas(self, rates: np.ndarray, dispersions: Any) -> tuple[Any, float, Any]:
        """The Poisson mean of the number of terms, and each term's shape and scale."""
        p = self.power
        n_terms = rates ** (2 - p) / (dispersions * (2 - p))
        return n_terms, (2 - p) / (p - 1), dispersions * (p - 1) * rates ** (p - 1)

    def log_prob(self, x: np.ndarray, rates: np.ndarray, dispersions: np.ndarray) -> np.ndarray:
        if self.power == 0:
            return -((x - rates) ** 2 / dispersions + np.log(2 * np.pi * dispersions)) / 2
        rates = np.maximum(rates, 1e-100)
        if self.power == 2:
            shape, scaled = 1 / dispersions, x / (dispersions * rates)
            return shape * np.log(scaled) - scaled - np.log(x) - special.gammaln(shape)
        n_terms, shape, scale = self._as_sum_of_gammas(rates, dispersions)
        positive = np.where(x > 0, x, scale)
        series = special.log_wright_bessel(shape, 0, n_terms * (positive / scale) ** shape)
        return np.where(x > 0, series - positive / scale - np.log(positive), 0) - n_terms

    def draw(self, rng: np.random.Generator, rates: np.ndarray, dispersions: Any) -> np.ndarray:
        if self.power == 0:
            return rng.normal(rates, np.sqrt(dispersions))
        if self.power == 2:
            return np.maximum(rng.gamma(1 / dispersions, dispersions * rates), 1e-30 * rates)
        n_terms, shape, scale = self._as_sum_of_gammas(rates, dispersions)
        return rng.gamma(shape * rng.poisson(n_terms), scale)


_NAMED = {
    family.name: family
    for family in (
        Poisson(),
        Multinomial(),
        *(NegativeBinomial(by) for by in ("shared", "term", "doc")),
        Tweedie(0),
        Tweedie(2),
    )
}


def as_family(family: str | Family) -> Family:
    """The family itself, or the one with that name."""
    if isinstance(family, Family):
        return family
    if isinstance(family, str) and family.startswith("tweedie:"):
        return Tweedie(float(family.removeprefix("tweedie:")))
    if not isinstance(family, str) or family not in _NAMED:
        raise ValueError(f"Unknown family {family!r}. Choose from {[*_NAMED, 'tweedie:1.5']}.")
    return _NAMED[family]
