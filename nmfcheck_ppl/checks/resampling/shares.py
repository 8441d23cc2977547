"""Each document's shares of the topics, estimated so that they are right on average.

A fit keeps its shares between 0 and 1. In a short document that pulls them towards the middle,
which flattens every trend. These are linear in the counts, so their noise averages out instead.
Where the model is wrong the weights matter, so a long document has those of documents like it.
"""

import numpy as np

from ...families.family import Family
from ...fits.distinctive import term_variances
from ...fits.foreign import to_simplex
from ...kernels.batch import CountBatch
from ...parameters.estimates import Estimates

_COLLINEAR = 1e-10
_LONG = 300  # tokens, from which chance hardly decides a document's main topic
_OVERALL = 0.1  # the part of all documents' frequencies in those of a main topic's


def unmixing(topics: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """From counts to topics, by weighted least squares."""
    weighted = topics / np.where(variances > 0, variances, np.inf)[:, None]
    return weighted @ np.linalg.pinv(topics.T @ weighted, _COLLINEAR, hermitian=True)


def unbiased_shares(counts: CountBatch, estimates: Estimates, family: Family) -> np.ndarray:
    """An array of (doc, topic), whose values may lie outside 0 to 1."""
    matrix, masses = counts.view(), estimates.factors[0].sum(axis=0)
    lengths = (counts.row_totals if family.support == "counts" else estimates.sizes)[0]
    shares = np.empty(estimates.loadings.shape[1:])
    for _, rows, group in estimates.by_group():
        topics, usage = group.factors[0] / masses.clip(1e-300), group.loadings[0].sum(0) * masses
        frequencies = topics @ usage / usage.sum()
        sizes = lengths[rows, None] / frequencies.sum()  # as they would be with no adjustments
        own, places = group.loadings[0] * masses, np.arange(len(shares))[rows]
        is_long = (lengths[rows] >= _LONG) & (family.support == "counts")
        kinds = np.where(is_long, own.argmax(axis=1), -1)
        for kind in np.unique(kinds):
            members, usual = kinds == kind, frequencies
            if kind >= 0:
                usual = topics @ to_simplex(own[members].sum(axis=0), 0)
                usual += _OVERALL * (frequencies - usual)
            to_topics = unmixing(topics, term_variances(usual, family))
            found = matrix[places[members]] @ to_topics
            shares[places[members]] = found / sizes[members].clip(1e-300)
    return shares
