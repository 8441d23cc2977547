"""Noise on real values whose variance is a power of the rate: Gaussian, compound Poisson, gamma."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from scipy import special

from ..data.support import Support
from ..kernels.batch import CountBatch
from ..kernels.cell_terms import COMPOUND_POISSON, GAMMA, GAUSSIAN
from ..parameters.estimates import Estimates, Folds
from ..runtime.spelling import option
from .family import Family, Freedom
from .leverage import residual_sums


@dataclass(frozen=True)
class Tweedie(Family):
    """Real values with variance dispersion x rate^power: the beta-divergence, beta = 2 - power.

    Parameters
    ----------
    power : float
        0 is Gaussian (Frobenius), between 1 and 2 compound Poisson-gamma, and 2 gamma
        (Itakura-Saito).

    Examples
    --------
    >>> print(nc.fit(X, 2, family=nc.Tweedie(1.5)).family)
    tweedie:1.5
    """

    power: float

    verdict_statistic, dispersion_by = "variance_trend", "shared"

    def __post_init__(self) -> None:
        if not isinstance(self.power, Real) or not (self.power == 0 or 1 < self.power <= 2):
            raise ValueError(
                f"A Tweedie power must be 0, or above 1 and at most 2, not {self.power!r}. "
                f"For a power of 1, use {option('family', 'poisson')}."
            )

    @property
    def name(self) -> str:
        return {0.0: "gaussian", 2.0: "gamma"}.get(self.power, f"tweedie:{self.power}")

    @classmethod
    def variants(cls, asked: str) -> dict[str, Family]:
        if asked.startswith("tweedie:"):
            return {asked: cls(float(asked.removeprefix("tweedie:")))}
        return {cls(power).name: cls(power) for power in (0, 1.5, 2)}

    @property
    def support(self) -> Support:
        return "real" if self.power == 0 else "positive" if self.power == 2 else "non_negative"

    @property
    def estimates_dispersion_in_steps(self) -> bool:
        return 1 < self.power < 2

    def likelihood_scale(self, has_zeros: bool) -> str:
        return "density, with mass at 0" if has_zeros and self.power else "density"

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

    @property
    def cell_terms(self) -> int:
        return {0.0: GAUSSIAN, 2.0: GAMMA}.get(self.power, COMPOUND_POISSON)

    def with_shapes(self, estimates: Estimates) -> Estimates:
        return estimates.with_dispersion(self.power)

    def deviances(self, counts: CountBatch, estimates: Estimates) -> np.ndarray:
        if self.power:
            return super().deviances(counts, estimates)
        # Residuals keep the digits that the cell terms' two parts would cancel.
        return estimates.sum_by_row(estimates.all_cells(counts), lambda x, r, _: (x - r) ** 2)

    def tolerances(self, tol: float, nonzeros: np.ndarray, squares: np.ndarray) -> tuple[Any, Any]:
        # The deviance has the dispersion's unit; an exact fit is left with rounding error alone.
        size = nonzeros * (squares / nonzeros) ** (1 - self.power / 2)
        return 1e-13 * size, tol * np.sqrt(2 / nonzeros)

    def estimate_dispersions(
        self, counts: CountBatch, estimates: Estimates, freedom: Freedom, folds: Folds | None
    ) -> Estimates:
        cells = self.covering_cells(counts, estimates, folds)
        (weights, _, pearsons), left = residual_sums(self._weigh, cells, estimates, freedom, 0)
        ratios = pearsons.sum(axis=1) / (weights * left).sum(axis=1)
        shared = np.maximum(estimates.mean_dispersions * ratios, 1e-300)
        return estimates._replace(row_dispersions=np.repeat(shared[:, None], counts.shape[1], 1))

    def _weigh(self, x: np.ndarray, rates: np.ndarray, dispersions: np.ndarray) -> tuple[Any, Any]:
        n_terms = rates ** (2 - self.power) / dispersions
        weights = n_terms / (1 + n_terms) if 1 < self.power < 2 else np.ones_like(rates)
        return weights, weights * (x - rates) ** 2 * n_terms / rates**2
