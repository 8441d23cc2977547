"""A fit's reduction: the same model with only as many topics as can be told from noise.

A model of k topics contains those of fewer. If the truth is one of them, the spare topics fit
noise, and the fit's replicates are unlike the data. So the test also asks the reduction.
"""

import numpy as np

from ..fitting.api import Backend
from ..fitting.subject import Subject, prepare
from .support import supported_topics


def reduction(subject: Subject, backend: Backend, seed: int) -> Subject:
    """The subject itself, if all its topics are supported."""
    fit = subject.fit
    fixed = fit.factors[:, : fit.n_fixed] if fit.n_fixed else None
    explained = subject.estimates.factors[0, :, : fit.n_fixed].any(axis=1)
    fewest = fit.n_fixed + (not np.all(explained))

    def supported(by: Subject) -> Subject:
        k = max(supported_topics(by.fitted, fit.k, fit.n_fixed, seed), fewest)
        if k in (by.fit.k, fit.k):
            return by if k == by.fit.k else subject
        return prepare(
            subject.data.counts, k, family=fit.family, prior=fit.prior, fixed_factors=fixed,
            backend=backend, seed=seed, progress=False,
        )  # fmt: skip

    # Spare topics distort the noise that a fit implies, so count again under the first reduction.
    first = supported(subject)
    return subject if first is subject else supported(first)
