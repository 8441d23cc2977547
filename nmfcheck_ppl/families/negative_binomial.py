"""Negative binomial noise: a count is Poisson(noise x rate), with noise ~ Gamma(size, size)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..kernels.batch import CountBatch
from ..kernels.bursts import total_lengths
from ..kernels.cell_terms import NEGATIVE_BINOMIAL
from ..kernels.gamma import standard_gammas
from ..parameters.estimates import By, Cells, Estimates, Folds
from .family import Freedom
from .gamma_poisson import GammaPoisson
from .leverage import residual_sums
from .poisson import Poisson
from .shrinkage import Noise

_FEW_CELLS = 50_000  # so few are all visited
_COMMON_FROM = 0.5  # the share of the documents that hold a term


@dataclass(frozen=True)
class NegativeBinomial(GammaPoisson):
    """Counts with variance rate + dispersion x rate^2; the dispersion is 1 / size.

    Parameters
    ----------
    by : {"shared", "term", "doc"}
        Estimate one dispersion, or one for each term or document. Those are shrunk towards the
        dispersions of terms of like frequency, or of documents of like length.

    Examples
    --------
    >>> nc.fit(X, 2, family=nc.NegativeBinomial(by="term")).dispersion.dims
    ('term',)
    """

    by: By = "shared"

    label, choices = "negative_binomial", ("shared", "term", "doc")
    cell_terms, verdict_statistic = NEGATIVE_BINOMIAL, "lower_tail"
    least_dispersion = 1e-6  # a negative binomial this close to Poisson stands in for it

    def odds(self, rates: Any, dispersions: Any) -> Any:
        return dispersions * rates

    def draw_in_bursts(self, rng: np.random.Generator, one: Estimates) -> CountBatch:
        chances = Poisson().simulate(rng, one)
        by_row = np.repeat(one.row_dispersions[0], chances.row_nonzeros[0])
        odds = one.stored_rates(chances) * by_row * one.column_dispersions[0, chances.indices]
        values = total_lengths(rng, chances.values, odds, True)
        return replace(chances, values=values).keep(values > 0)

    def covering_cells(
        self, counts: CountBatch, estimates: Estimates, folds: Folds | None = None
    ) -> Iterator[Cells]:
        """Every cell of the common terms. Of the others, each count also stands for some zeros.

        Their number is the odds of a zero at its rate, so every sum keeps its expected value.
        """
        _, n_docs, n_terms = counts.shape
        if n_docs * n_terms <= _FEW_CELLS:
            yield from super().covering_cells(counts, estimates, folds)
            return
        for member in range(len(counts)):
            own, one = counts[member], estimates.take([member])
            is_common = own.column_nonzeros[0] >= _COMMON_FROM * n_docs
            if len(columns := np.flatnonzero(is_common)):
                masks = folds and (folds[0][[member]], folds[1][[member]][:, columns])
                part = CountBatch.of(own.view()[:, columns]), one.select(slice(None), columns)
                for block in super().covering_cells(*part, masks):
                    yield block._replace(member=member, columns=columns)
            for block in one.nonzero_cells(own.keep(~is_common[own.indices])):
                dispersions, rates = one.dispersions(block), np.maximum(block.rates, 1e-12)
                bursts = np.minimum(np.log1p(dispersions * rates) / dispersions, 100)
                yield block._replace(member=member)
                yield Cells(member, *block[1:3], np.zeros(1), rates, 1 / np.expm1(bursts))

    def own_dispersions(
        self, counts: CountBatch, estimates: Estimates, freedom: Freedom, folds: Folds | None
    ) -> tuple[np.ndarray, Noise]:
        cells, axis = self.covering_cells(counts, estimates, folds), int(self.by != "doc")
        (weights, squares, pearsons), left = residual_sums(_weigh, cells, estimates, freedom, axis)
        weights, present = np.maximum(weights, 1e-100), self.present_dispersions(estimates)
        typical, information = squares / weights, squares * left + 1e-100

        def noise(mean: np.ndarray) -> np.ndarray:
            # 2 + 2 x dispersion at small rates, rising to 2 + 6 x dispersion at large ones.
            at_one_cell = 2 + 2 * mean + 4 * mean * np.minimum(mean * typical, 1)
            return at_one_cell * np.maximum(1 + (mean - present) * typical, 1e-3) ** 2 / information

        return present + (pearsons - weights * left) / information, noise

    def draw_noise(self, rng: np.random.Generator, x: Any, rates: Any, dispersions: Any) -> Any:
        return standard_gammas(rng, 1 / dispersions + x) / (1 / dispersions + rates)


def _weigh(x: np.ndarray, rates: np.ndarray, dispersions: np.ndarray) -> tuple[Any, Any]:
    damping, residuals = 1 / (1 + dispersions * rates), x - rates
    # Taking off the residual, whose mean is 0, removes most of the noise of small counts.
    return rates * damping, (residuals**2 - residuals) * damping**2
