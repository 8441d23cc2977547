"""What sets a topic apart. Its most probable terms do not: they are common in every topic."""

from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import linear_sum_assignment

from ..families.family import Family
from ..parameters.estimates import Estimates
from .foreign import to_simplex

_PSEUDO_COUNT = 10  # tokens of a topic, so that a term needs many before its fold can be large


class Profiles(NamedTuple):
    """A fit's topics as proportions."""

    probabilities: np.ndarray  # (term, topic)
    shares: np.ndarray  # (topic,), of the expected counts

    @classmethod
    def of(cls, estimates: Estimates) -> Self:
        return cls(to_simplex(estimates.factors[0], 0), to_simplex(estimates.topic_sizes, 0))

    @property
    def overall(self) -> np.ndarray:
        """Each term's frequency."""
        return self.probabilities @ self.shares

    def top_terms(self, n: int) -> np.ndarray:
        """The positions of each topic's most probable terms: (rank, topic)."""
        return np.argsort(-self.probabilities, axis=0, kind="stable")[:n]

    def log2_folds(self, tokens: np.ndarray) -> np.ndarray:
        """Each probability over that in the other topics together, both with a pseudo-count."""
        others = to_simplex(self.shares[:, None] * (1 - np.eye(len(self.shares))), 0)
        pseudo = _PSEUDO_COUNT / tokens
        return np.log2((self.probabilities + pseudo) / (self.probabilities @ others + pseudo))

    def contrasts(self, variances: np.ndarray) -> np.ndarray:
        """How each topic differs from the overall frequencies, in units of their noise."""
        scales = np.sqrt(np.where(variances > 0, variances, np.inf))
        return (self.probabilities - self.overall[:, None]) / scales[:, None]


def topic_tokens(estimates: Estimates, family: Family) -> np.ndarray:
    """How many counts each topic rests on. Real values have no unit, so their cells are counted."""
    cells = estimates.loadings.shape[1] * estimates.factors.shape[1]
    total = estimates.topic_sizes.sum() if family.support == "counts" else cells
    return np.maximum(total * to_simplex(estimates.topic_sizes, 0), 1)


def term_variances(frequencies: np.ndarray, family: Family) -> np.ndarray:
    """How noisy each term is, up to a constant."""
    return frequencies if family.support == "counts" else family.variance(frequencies, 1.0)


def by_fold(folds: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """The terms' positions, most distinctive first. A lone topic's go by their probability."""
    return np.lexsort([-probabilities, -folds], axis=0)


def cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Between each column of the first and each of the second; 0 for a column of zeros."""
    lengths = np.outer(np.linalg.norm(first, axis=0), np.linalg.norm(second, axis=0))
    return first.T @ second / np.maximum(lengths, 1e-12)


def matching(topics: Profiles, others: Profiles, family: Family, n_fixed: int) -> np.ndarray:
    """The order that puts the others in the places of the topics that they are most like."""
    variances = term_variances(topics.overall, family)
    free = (profiles.contrasts(variances)[:, n_fixed:] for profiles in (topics, others))
    order = linear_sum_assignment(cosines(*free), maximize=True)[1]
    return np.concatenate([np.arange(n_fixed), n_fixed + order])
