"""The posterior to be sampled, and one state of it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..families.family import Family
from ..kernels.allocation import Tokens
from ..kernels.batch import CountBatch
from ..parameters.estimates import Estimates, Folds
from ..parameters.priors import Gammas, ScaledPrior

_LOWEST_START = 1e-3  # of the dispersion; a fit may put it at the Poisson boundary


class State(NamedTuple):
    """Parameters on the prior's own scale. In the topic model the loadings are proportions."""

    loadings: np.ndarray  # (doc, topic)
    factors: np.ndarray  # (term, topic), the fixed ones included
    dispersion: np.ndarray  # (1, 1), (doc, 1) or (1, term); 1 in a family without one
    adjustments: np.ndarray | None = None  # (group, term)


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

    @cached_property
    def tokens(self) -> Tokens:
        return Tokens.of(self.matrix)

    @cached_property
    def batch(self) -> CountBatch:
        return CountBatch.of(self.matrix)

    @property
    def n_fixed(self) -> int:
        return self.prior.fixed_factors.shape[1]

    @property
    def n_parameters(self) -> int:
        """The free loadings and factors."""
        return self.prior.loadings.shapes.size + self.prior.factors.shapes.size

    def holding(self, factors: np.ndarray) -> Target:
        """With all the topics fixed at these, which each sum to 1."""
        prior = self.prior._replace(
            factors=Gammas(*(np.empty((len(factors), 0)) for _ in range(2))),
            term_concentrations=np.empty((0, len(factors))),
            fixed_factors=factors,
        )
        return replace(self, prior=prior)

    def start(self, estimates: Estimates) -> State:
        """A state at a fit. Its zeros are lifted a little, so that every token has a topic."""
        loadings, factors = estimates.loadings[0], estimates.factors[0]
        masses = np.maximum(factors.sum(axis=0), 1e-300)
        loadings, factors = loadings * masses, factors / masses
        loadings = loadings + 1e-3 * loadings.mean(axis=1, keepdims=True)
        factors[:, self.n_fixed :] += 1e-3 * factors.mean(axis=1, keepdims=True)
        dispersion = estimates.dispersion(self.family.dispersion_by)
        adjustments = estimates.adjustments[0] if estimates.is_adjusted else None
        return State(loadings, factors, np.maximum(dispersion, _LOWEST_START), adjustments)

    def estimates(self, state: State) -> Estimates:
        """A state in Poisson form with topics that sum to 1, which fixes their scale."""
        masses = np.einsum("tk->k", state.factors)
        estimates = self.rates(
            state._replace(loadings=state.loadings * masses, factors=state.factors / masses)
        )
        if self.keeps_totals:
            estimates.loadings[:] *= (self.prior.doc_totals / estimates.sizes)[:, :, None]
        return estimates

    def rates(self, state: State) -> Estimates:
        """A state as it is."""
        sides = state.loadings[None], state.factors[None]
        plain = Estimates.of(*sides, state.dispersion, self.family.dispersion_by)
        is_adjusted = state.adjustments is not None
        return plain.adjusted(state.adjustments, self.prior.groups) if is_adjusted else plain

    @cached_property
    def folds(self) -> Folds:
        """They agree on the block that is held out."""
        docs, terms = self.held_out or (np.zeros(size, bool) for size in self.matrix.shape)
        return docs.astype(np.int8)[None], (2 - terms.astype(np.int8))[None]

    def draw_from_prior(self, rng: np.random.Generator) -> State:
        """As the NumPyro program would, without the cost of compiling it."""
        prior, by = self.prior, self.family.dispersion_by
        if self.family.fixes_totals:
            loadings = rng.dirichlet(prior.loadings.shapes[0], len(prior.doc_totals))
            factors = [rng.dirichlet(row)[:, None] for row in prior.term_concentrations]
        else:
            loadings = rng.standard_gamma(prior.loadings.shapes) / prior.loadings.rates
            factors = [rng.standard_gamma(prior.factors.shapes) / prior.factors.rates]
        shape = tuple(np.where([by == "doc", by == "term"], self.matrix.shape, 1))
        dispersion = self.family.prior_dispersion(rng, shape)
        gammas = prior.adjustments
        adjustments = None if gammas is None else rng.standard_gamma(gammas.shapes) / gammas.rates
        return State(loadings, np.hstack([prior.fixed_factors, *factors]), dispersion, adjustments)

    def to_sites(self, state: State, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """The values of the NumPyro program's sites."""
        free = np.maximum(state.factors[:, self.n_fixed :], 1e-30)  # float32 must not round to 0
        return {
            "loadings": np.maximum(state.loadings, 1e-30),
            "factors": free.T if self.family.fixes_totals else free,
            **self.family.dispersion_sites(rng, state.dispersion),
            **({} if state.adjustments is None else {"adjustments": state.adjustments}),
        }

    def from_sites(self, sites: dict[str, Any]) -> State:
        free = np.asarray(sites["factors"], float)
        return State(
            np.array(sites["loadings"], float),
            np.hstack([self.prior.fixed_factors, free.T if self.family.fixes_totals else free]),
            np.array(sites.get("dispersion", [[1]]), float),
            np.array(sites["adjustments"], float) if "adjustments" in sites else None,
        )
