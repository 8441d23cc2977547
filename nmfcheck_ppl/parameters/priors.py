"""Priors that scale with the data."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..data.counts import as_counts
from ..runtime.arguments import whole_number

_EMPTY_TOTAL = 0.5  # a sampler needs a proper prior for an empty document or term too
_ADJUSTMENT_VARIANCE = 0.1


class Gammas(NamedTuple):
    """A shape and a rate for each document or term, shared by its topics; 0 where it is empty."""

    shapes: np.ndarray
    rates: np.ndarray


class ScaledPrior(NamedTuple):
    """A `Prior` written out for one matrix: the first argument of the NumPyro programs."""

    loadings: Gammas  # (doc, topic)
    factors: Gammas  # (term, free topic)
    term_concentrations: np.ndarray  # (free topic, term): the topic model's Dirichlet
    fixed_factors: np.ndarray  # (term, fixed topic); they come before the free ones
    doc_totals: np.ndarray
    groups: np.ndarray | None = None  # (doc,): with `adjust_for`, each one's row of adjustments
    adjustments: Gammas | None = None  # (group, term)

    def adjusted(self, groups: np.ndarray, n_groups: int, variance: float) -> ScaledPrior:
        """With a multiplier of mean 1 for each group and term."""
        shapes = np.full((n_groups, len(self.fixed_factors)), 1 / variance)
        return self._replace(groups=groups, adjustments=Gammas(shapes, shapes))


@dataclass(frozen=True)
class Prior:
    """Gamma priors for Poisson NMF, and their Dirichlet counterparts for the topic model.

    Parameters
    ----------
    loadings_shape : float
        The loadings' Gamma shape; in the topic model, each topic's Dirichlet concentration.
    factors_shape : float
        The factors' Gamma shape. In the topic model it is the mean concentration of a term,
        and each term's is proportional to its share of the counts.
    loadings_mean : float, optional
        One mean for all loadings. The default is each document's total divided by k.
        The topic model has no use for it.
    factors_mean : float, optional
        One mean for all factors, which makes the topic model's Dirichlet symmetric. The default
        is each term's share of all counts; one mean for all causes false alarms on text.

    Examples
    --------
    >>> nc.fit(X, 2, prior=nc.Prior(loadings_shape=1.0)).prior.loadings_shape
    1.0
    """

    loadings_shape: float = 0.5
    factors_shape: float = 0.5
    loadings_mean: float | None = None
    factors_mean: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is None and name.endswith("mean"):
                continue
            if not isinstance(value, Real) or not 0 < float(value) < np.inf:
                raise ValueError(f"The prior's {name} must be a positive number, not {value!r}.")

    def on_loadings(self, doc_totals: np.ndarray, k: int, *, simplex: bool) -> Gammas:
        """The loadings' prior. With `simplex`, the shapes are the Dirichlet's concentrations."""
        own_mean = self.loadings_mean is not None and not simplex
        return _gammas(
            self.loadings_shape, self.loadings_mean if own_mean else doc_totals / k, doc_totals
        )

    def on_factors(self, term_totals: np.ndarray, *, simplex: bool) -> Gammas:
        """The factors' prior. With `simplex`, the shapes are the Dirichlet's concentrations."""
        shares = term_totals / np.maximum(term_totals.sum(axis=-1, keepdims=True), 1)
        if not simplex:
            return _gammas(self.factors_shape, self.factors_mean or shares, term_totals)
        seen = term_totals > 0
        weights = seen if self.factors_mean else shares * seen.sum(axis=-1, keepdims=True)
        return Gammas(self.factors_shape * weights, np.zeros(term_totals.shape))

    def scaled_to(self, X: Any, k: int, *, adjust_for: Any = None) -> ScaledPrior:
        """This prior for `k` topics of the counts `X`, of which it uses only the margins.

        With `adjust_for`, the programs have the site ``adjustments`` (group, term), with the groups
        in sorted order. Its prior is Gamma(10, 10), which allows differences of about 30%.
        """
        counts = as_counts(X)
        matrix = counts.matrix
        totals = matrix.sum(axis=1, dtype=float), matrix.sum(axis=0, dtype=float)
        prior = self.for_totals(*totals, whole_number(k, "k", 1), np.empty((matrix.shape[1], 0)))
        if adjust_for is None:
            return prior
        codes, names = pd.factorize(np.asarray(counts.grouping(adjust_for)), sort=True)
        return prior.adjusted(codes, len(names), _ADJUSTMENT_VARIANCE)

    def for_totals(
        self, doc_totals: np.ndarray, term_totals: np.ndarray, k: int, fixed_factors: np.ndarray
    ) -> ScaledPrior:
        """Like `scaled_to`, from the margins, and with fixed topics that each sum to 1."""
        docs, terms = np.maximum(doc_totals, _EMPTY_TOTAL), np.maximum(term_totals, _EMPTY_TOTAL)
        n_free = k - fixed_factors.shape[1]
        return ScaledPrior(
            _for_each_topic(self.on_loadings(docs, k, simplex=False), k),
            _for_each_topic(self.on_factors(terms, simplex=False), n_free),
            _for_each_topic(self.on_factors(terms, simplex=True), n_free).shapes.T,
            fixed_factors,
            doc_totals,
        )


def _gammas(shape: float, means: np.ndarray | float | None, totals: np.ndarray) -> Gammas:
    shapes = np.where(totals > 0, float(shape), 0.0)
    return Gammas(shapes, shapes / np.where(totals > 0, np.asarray(means), 1))


def _for_each_topic(gammas: Gammas, k: int) -> Gammas:
    return Gammas(*(np.repeat(part[:, None], k, axis=1) for part in gammas))
