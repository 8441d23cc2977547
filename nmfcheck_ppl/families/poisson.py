"""Poisson noise, and the multinomial: Poisson noise given each row's total.

Their fits, likelihoods and replicates never visit the zeros.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from ..kernels.batch import CountBatch
from ..kernels.cell_terms import POISSON
from ..kernels.sampling import draw_rows
from ..parameters.estimates import Estimates
from .family import Family, special_functions


@dataclass(frozen=True)
class Poisson(Family):
    """Independent Poisson counts; the fit minimises the Kullback-Leibler divergence."""

    cell_terms, variance_is_rate, title, noise = POISSON, True, "Poisson NMF", "Poisson noise"

    def __init_subclass__(cls) -> None:
        if vars(cls).keys() & {"variance", "log_prob", "draw"}:
            raise TypeError("Poisson's shortcuts would ignore another law. Subclass Family.")
        super().__init_subclass__()

    def variance(self, rates: Any, dispersions: Any) -> Any:
        return rates

    def log_prob(self, x: Any, rates: Any, dispersions: Any) -> Any:
        xp, special = special_functions(rates)
        # Where x is 0, a rate of 0 would make the gradient NaN.
        return special.xlogy(x, xp.where(x > 0, rates, 1)) - rates - special.gammaln(x + 1.0)

    def draw(self, rng: np.random.Generator, rates: np.ndarray, dispersions: Any) -> np.ndarray:
        return rng.poisson(rates)

    def log_likelihoods(self, counts: CountBatch, estimates: Estimates) -> np.ndarray:
        blocks = estimates.nonzero_cells(counts)
        sums = estimates.sum_by_row(blocks, lambda x, rates, _: self.log_prob(x, rates, 1) + rates)
        return self.row_log_probs(sums, counts.row_totals, estimates.sizes)

    def simulate(self, rng: np.random.Generator, one: Estimates) -> CountBatch:
        parts, places = [], []
        for _, rows, part in one.by_group():
            parts.append(draw_rows(rng, part.loadings[0], part.factors[0], self.fixes_totals))
            places.append(rows)
        if not one.is_adjusted:
            return parts[0]
        stacked = sparse.vstack([part.view() for part in parts], format="csr")
        return CountBatch.of(stacked[np.argsort(np.concatenate(places))])


@dataclass(frozen=True)
class Multinomial(Poisson):
    """The topic model. The methods on cells, and the deviance, are those of its Poisson form."""

    fixes_totals, cell_by_cell, title = True, Poisson(), "Multinomial topic model"

    def likelihood_scale(self, has_zeros: bool) -> str:
        return "probability given totals"

    def row_log_probs(self, sums: Any, totals: Any, sizes: Any) -> Any:
        xp, special = special_functions(sizes)
        return sums + special.gammaln(totals + 1.0) - totals * xp.log(xp.where(sizes > 0, sizes, 1))
