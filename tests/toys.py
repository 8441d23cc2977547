"""Small data sets, drawn with NumPy alone."""

import numpy as np


def rates(n_docs=40, n_terms=30, k=3, length=100, seed=0):
    rng = np.random.default_rng(seed)
    factors = rng.dirichlet(np.full(n_terms, 0.6), k)
    return length * rng.dirichlet(np.full(k, 0.5), n_docs) @ factors


def counts(n_docs=40, n_terms=30, k=3, length=100, seed=0, size=None):
    """Poisson, or negative binomial of that size. No row or column is empty."""
    rng = np.random.default_rng([seed, 1])
    means = rates(n_docs, n_terms, k, length, seed)
    X = rng.poisson(means if size is None else means * rng.gamma(size, 1 / size, means.shape))
    X[0, ~X.any(axis=0)] = 1
    X[~X.any(axis=1), 0] = 1
    return X


def rates_of(fit):
    poisson = fit.to_poisson() if fit.family.fixes_totals else fit
    return poisson.loadings.values @ poisson.factors.values.T
