"""Bursty noise: a word that occurs once tends to occur again, however rare it is.

A count is NegativeBinomial(size = rate / b, odds = b), the "NB1" law (for factor models, Zhou
2018). That is a Poisson number of bursts, with a mean of rate x log(1 + b) / b, so a zero's loss is
linear in its rate and nothing visits the zeros.
"""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from ..kernels.batch import CountBatch
from ..kernels.bursts import count_bursts, total_lengths
from ..kernels.cell_terms import BURSTY, POISSON
from ..kernels.residuals import burst_scores
from ..parameters.empty_cells import empty_sums
from ..parameters.estimates import Estimates, Folds
from .family import Freedom
from .gamma_poisson import GammaPoisson
from .leverage import leverages, share_left
from .poisson import Poisson
from .shrinkage import Noise


@dataclass(frozen=True)
class Bursty(GammaPoisson):
    """Counts with variance rate x (1 + dispersion), which suits words and is as sparse as Poisson.

    Parameters
    ----------
    by : {"term", "shared"}
        Estimate a dispersion for each term, shrunk towards those of terms of like frequency, or
        one for all.

    Examples
    --------
    >>> nc.fit(X, 2, family=nc.Bursty(by="shared")).dispersion.dims
    ()
    """

    by: Literal["term", "shared"] = "term"

    label, choices = "bursty", ("term", "shared")
    cell_terms, verdict_statistic = BURSTY, "leftover"
    least_dispersion = 1e-4

    def odds(self, rates: Any, dispersions: Any) -> Any:
        return dispersions

    def draw_in_bursts(self, rng: np.random.Generator, one: Estimates) -> CountBatch:
        odds = self.present_dispersions(one)
        fewer = one.factors * (np.log1p(odds) / odds)[:, :, None]
        bursts = Poisson().simulate(rng, one._replace(factors=fewer))
        return replace(
            bursts, values=total_lengths(rng, bursts.values, odds[0, bursts.indices], False)
        )

    def own_dispersions(
        self, counts: CountBatch, estimates: Estimates, freedom: Freedom, folds: Folds | None
    ) -> tuple[np.ndarray, Noise]:
        odds, nonzeros = self.present_dispersions(estimates), counts.column_nonzeros
        sums = burst_scores(*counts.arrays, estimates.stored_rates(counts), odds)
        score, information, typical = sums[0], sums[1] + 1e-100, sums[2] / (sums[1] + 1e-100)
        of_a_zero = (np.log1p(odds) / odds - 1 / (1 + odds)) / odds  # at a rate of 1
        sizes = empty_sums(POISSON, 1, estimates, folds).losses
        score += of_a_zero * sizes
        # A cell's information is 1 / (2 (1 + b) (b + u)), where u rises from 0 to 1 with its rate.
        u = np.clip(nonzeros / (2 * (1 + odds) * information) - odds, 1e-9, 1)
        # A fit hides noise only in cells whose rate is large beside their odds.
        hidden = typical / (typical + odds) / (2 * (1 + odds) ** 2 * information)
        crossing = np.average(freedom[0], axis=1, weights=counts.row_totals + 1e-9, keepdims=True)
        of_rows = counts.shape[1] * leverages(sizes / (1 + odds) + 1e-100, crossing)
        left = share_left(hidden * freedom[1], hidden * of_rows)

        def noise(mean: np.ndarray) -> np.ndarray:
            return (1 + mean) * (mean + u) / ((1 + odds) * (odds + u) * information * left)

        return odds + (score / information + (1 - left) * (1 + odds)) / left, noise

    def draw_events(
        self, rng: np.random.Generator, counts: CountBatch, estimates: Estimates
    ) -> CountBatch:
        odds = self.present_dispersions(estimates)[0, counts.indices]
        sizes = estimates.stored_rates(counts) / odds
        return replace(counts, values=count_bursts(rng, counts.values, sizes))
