"""Priors that scale with the data."""

from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np


class Gammas(NamedTuple):
    """A shape and a rate for each document or term, shared by its topics; 0 where it is empty."""

    shapes: np.ndarray
    rates: np.ndarray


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


def _gammas(shape: float, means: np.ndarray | float | None, totals: np.ndarray) -> Gammas:
    shapes = np.where(totals > 0, float(shape), 0.0)
    return Gammas(shapes, shapes / np.where(totals > 0, np.asarray(means), 1))
