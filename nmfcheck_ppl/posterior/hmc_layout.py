"""A posterior and its states as the arrays that the kernels of HMC take.

The topic model's proportions become Gammas, by sums that are drawn afresh each time. Its likelihood
is then Poisson's. Moving each topic's sum from its factors to its loadings adds a power of that
sum to the prior.
"""

import numpy as np

from ..kernels.dense_loss import Likelihood
from ..kernels.leapfrog import LOWEST, Priors
from ..kernels.simd import WIDTH, aligned_zeros
from ..parameters.priors import Gammas
from . import gibbs
from .target import State, Target

_MOST_CELLS = 250_000_000  # a gigabyte of dense counts
_TILE = 256


class Layout:
    """Parameters are (topic, row), where the rows are the documents and then the terms."""

    def __init__(self, target: Target) -> None:
        n_docs, n_terms = target.matrix.shape
        if n_docs * n_terms > _MOST_CELLS:
            raise ValueError(
                f"HMC visits every cell, and {n_docs:,} x {n_terms:,} are more than its limit of "
                f"{_MOST_CELLS:,}. Use Gibbs, which skips the zeros."
            )
        n_tiles = -(-n_terms // _TILE)
        width, first = _whole_lanes(-(-n_terms // n_tiles)), _whole_lanes(n_docs)
        self.target, self.docs, self.terms = target, slice(n_docs), slice(first, first + n_terms)
        self.shape = target.prior.loadings.shapes.shape[1], first + n_tiles * width
        cells = target.matrix.tocoo()
        self._counts = aligned_zeros(n_tiles * first * width, np.float32).reshape(-1, first, width)
        self._counts[cells.col // width, cells.row, cells.col % width] = cells.data
        self.priors = self._priors()

    def values(self, state: State, rng: np.random.Generator) -> np.ndarray:
        loadings, factors, target = state.loadings, state.factors, self.target
        if target.family.fixes_totals:
            totals = target.batch.row_totals[0] + target.prior.loadings.shapes.sum(axis=1)
            shapes = target.prior.term_concentrations.sum(axis=1)
            masses = np.append(np.ones(target.n_fixed), rng.standard_gamma(shapes) / shapes)
            scales = rng.standard_gamma(totals) / loadings.sum(axis=1)
            loadings, factors = loadings * scales[:, None] / masses, factors * masses
        return np.maximum(self._laid_out(loadings, factors), np.exp(LOWEST) * self.priors.is_free)

    def state(self, state: State, values: np.ndarray, rng: np.random.Generator) -> State:
        """With these loadings and factors, at a fresh scale."""
        loadings, factors = values[:, self.docs].T.copy(), values[:, self.terms].T.copy()
        if self.target.family.fixes_totals:
            masses = factors.sum(axis=0)
            loadings, factors = loadings * masses, factors / masses
            loadings /= loadings.sum(axis=1, keepdims=True)
        else:
            free = np.ascontiguousarray(factors[:, self.target.n_fixed :])
            gibbs.rescale(self.target, loadings, free, rng)
            factors[:, self.target.n_fixed :] = free
        return state._replace(loadings=loadings, factors=factors)

    def likelihood(self, state: State) -> Likelihood:
        estimates, n_docs = self.target.rates(state), self.terms.start
        n_terms = self.shape[1] - n_docs
        by_doc, by_term = np.ones(n_docs), np.ones(n_terms)
        n_groups, terms = estimates.adjustments.shape[1], slice(len(state.factors))
        multipliers, groups = np.zeros((n_groups + 1, n_terms)), np.full(n_docs, n_groups)
        by_doc[self.docs], by_term[terms] = (side[0] for side in estimates[2:4])
        multipliers[:-1, terms], groups[self.docs] = estimates.adjustments[0], estimates.groups[0]
        kind = self.target.family.cell_terms
        return Likelihood(self._counts, kind, by_doc, by_term, multipliers, groups)

    def one_token(self, values: np.ndarray) -> np.ndarray:
        """How much of each parameter stands for one token."""
        exposures = np.ones(self.shape)
        exposures[:, self.docs] = values[:, self.terms].sum(axis=1, keepdims=True)
        exposures[:, self.terms] = values[:, self.docs].sum(axis=1, keepdims=True)
        return 1 / (self.priors.rates + exposures)

    def _priors(self) -> Priors:
        prior = self.target.prior
        (shapes, rates), factors, mass_power = prior.loadings, prior.factors, 0.0
        if self.target.family.fixes_totals:
            concentrations = prior.term_concentrations.T
            factors = Gammas(concentrations, concentrations.sum(axis=0, keepdims=True))
            rates, mass_power = 0 * rates, float(shapes[:, 0].sum())
        free = self._laid_out(shapes > 0, factors.shapes > 0)
        sides = self._laid_out(shapes, factors.shapes), self._laid_out(rates, factors.rates)
        return Priors(*sides, free, mass_power)

    def _laid_out(self, loadings: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """`factors` may be the free topics' alone."""
        values = np.zeros(self.shape)
        values[:, self.docs] = loadings.T
        values[self.shape[0] - factors.shape[1] :, self.terms] = factors.T
        return values


def _whole_lanes(n: int) -> int:
    return -(-n // WIDTH) * WIDTH
