"""The posterior to be sampled, and one state of it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from ..fitting.subject import Subject
from ..kernels.allocation import Tokens
from ..kernels.stack import Stack
from ..models.estimates import Estimates
from ..models.families import Family, NegativeBinomial, Tweedie
from ..models.priors import Prior, ScaledPrior

_LOWEST_START = 1e-3  # of the dispersion; a fit may put it at the Poisson boundary


class State(NamedTuple):
    """Parameters on the prior's own scale. In the topic model the loadings are proportions."""

    loadings: np.ndarray  # (doc, topic)
    factors: np.ndarray  # (term, topic), the fixed ones included
    dispersion: np.ndarray  # (1, 1), (doc, 1) or (1, term); 1 in a family without one


@dataclass(frozen=True, eq=False)
class Target:
    """The counts and a model of them.

    `held_out` masks some documents and some terms: their block of `matrix` is unseen and 0. With
    `keeps_totals`, states are reported as a topic model, even if `family` is its Poisson form.
    """

    matrix: sparse.csr_array
    family: Family
    prior: ScaledPrior
    held_out: tuple[np.ndarray, np.ndarray] | None = None
    keeps_totals: bool = False

    @classmethod
    def of(cls, subject: Subject, prior: Prior) -> Self:
        fit, stack = subject.fit, subject.data.stack
        require_posterior(fit.family)
        fixed = subject.estimates.factors[0, :, : fit.n_fixed]
        totals = stack.row_totals[0], stack.column_totals[0]
        scaled = prior.for_totals(*totals, fit.k, fixed)
        return cls(stack.matrix(), fit.family, scaled, keeps_totals=fit.family.fixes_totals)

    @cached_property
    def tokens(self) -> Tokens:
        return Tokens.of(self.matrix)

    @cached_property
    def stack(self) -> Stack:
        return Stack.of(self.matrix)

    @property
    def n_fixed(self) -> int:
        return self.prior.fixed_factors.shape[1]

    @property
    def dispersion_shape(self) -> tuple[int, int]:
        by = self.family.by if isinstance(self.family, NegativeBinomial) else "shared"
        n_docs, n_terms = self.matrix.shape
        return n_docs if by == "doc" else 1, n_terms if by == "term" else 1

    def start(self, estimates: Estimates) -> State:
        """A state at a fit. Its zeros are lifted a little, so that every token has a topic."""
        loadings, factors, by_row, by_column = (array[0] for array in estimates)
        masses = np.maximum(factors.sum(axis=0), 1e-300)
        loadings, factors = loadings * masses, factors / masses
        loadings = loadings + 1e-3 * loadings.mean(axis=1, keepdims=True)
        factors[:, self.n_fixed :] += 1e-3 * factors.mean(axis=1, keepdims=True)
        n_rows, n_columns = self.dispersion_shape
        dispersion = np.outer(by_row[:n_rows], by_column[:n_columns])
        return State(loadings, factors, np.maximum(dispersion, _LOWEST_START))

    def estimates(self, state: State) -> Estimates:
        """A state in Poisson form with topics that sum to 1, which fixes their scale."""
        masses = np.einsum("tk->k", state.factors)
        loadings = state.loadings * masses
        if self.keeps_totals:
            loadings *= (self.prior.doc_totals / np.einsum("dk->d", loadings))[:, None]
        estimates = Estimates.of(loadings[None], (state.factors / masses)[None])
        estimates[3 if state.dispersion.shape[1] > 1 else 2][0] = state.dispersion.ravel()
        return estimates


def is_sparse(counts: Stack) -> bool:
    """Whether most cells are zero."""
    return 2 * len(counts.values) < counts.shape[1] * counts.shape[2]


def require_posterior(family: Family) -> None:
    if isinstance(family, Tweedie):
        raise ValueError(
            f"The {family} family has no posterior, so no predictive or Mimno-Blei checks. Test it "
            'with bootstrap(), or use "poisson", "multinomial" or "negative_binomial".'
        )
