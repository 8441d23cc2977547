"""The usual scores of a topic's top terms. They say how it reads, not whether it is real."""

import numpy as np
from scipy import sparse

from ...fits.distinctive import Profiles
from ...fits.foreign import to_simplex

_N_TERMS = 10
_EPSILON = 1e-12  # as in gensim, for terms that never meet


def coherence(matrix: sparse.csr_array, profiles: Profiles) -> np.ndarray:
    """The mean normalised pointwise mutual information of pairs of top terms, by document."""
    top = profiles.top_terms(_N_TERMS)
    pairs, scores = np.triu_indices(len(top), 1), []
    terms, places = np.unique(top, return_inverse=True)
    present = (matrix[:, terms] != 0).astype(float).tocsc()
    for own in places.reshape(top.shape).T:
        joint = (present[:, own].T @ present[:, own]).toarray() / matrix.shape[0]
        both, apart = joint[pairs] + _EPSILON, np.outer(*[joint.diagonal()] * 2)[pairs]
        npmi = np.log(both / apart.clip(_EPSILON)) / -np.log(both)
        # Two terms that are in every document say nothing about each other.
        scores.append(np.where(both < 1, npmi, 0).mean() if len(npmi) else np.nan)
    return np.array(scores)


def exclusivity(profiles: Profiles) -> np.ndarray:
    """The topic's part of a top term's probabilities over all the topics, averaged."""
    parts = to_simplex(profiles.probabilities, 1)
    return np.take_along_axis(parts, profiles.top_terms(_N_TERMS), axis=0).mean(axis=0)
