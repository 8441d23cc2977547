"""The starts of a search, on counts whose topics are known."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import nmfcheck_ppl as nc
from nmfcheck_ppl.kernels.batch import CountBatch
from nmfcheck_ppl.parameters.estimates import Estimates
from nmfcheck_ppl.runtime.threads import one_core
from nmfcheck_ppl.solver import merging
from nmfcheck_ppl.solver.anchors import anchored_start
from nmfcheck_ppl.solver.starts import clustered_start

seeded = settings(deadline=None, derandomize=True, max_examples=15)


def separable(k, rng):
    """Each topic has ten terms of its own, and some documents that hold little else."""
    factors = np.kron(np.eye(k), np.full((10, 1), 0.1))
    loadings = 2000 * np.vstack([np.eye(k), rng.dirichlet([0.5] * k, 60)])
    return CountBatch.of(sparse.csr_array(rng.poisson(loadings @ factors.T))), loadings, factors


def own_shares(start, k):
    """For each true topic, the most that any of the start's topics gives to its terms."""
    return start.factors[0].reshape(k, 10, -1).sum(axis=1).max(axis=1)


@seeded
@given(st.integers(2, 8), st.sampled_from([0, 1]), st.integers(0, 999))
def test_anchors_find_every_topic_from_either_side(k, axis, seed):
    rng = np.random.default_rng(seed)
    start = anchored_start(separable(k, rng)[0], k, axis, rng)
    assert (start.loadings > 0).all() and (start.factors > 0).all()
    assert own_shares(start, k).min() > 0.7


@seeded
@given(st.integers(1, 6), st.integers(1, 6), st.integers(0, 999))
def test_merging_copies_of_topics_changes_no_rate(k, n_copies, seed):
    rng = np.random.default_rng(seed)
    loadings, factors = rng.gamma(0.5, 9, (20, k + n_copies)), rng.gamma(0.5, 1, (30, k))
    factors = np.hstack([factors, factors[:, rng.integers(k, size=n_copies)]])
    left, right = merging._merged(merging._tokens(loadings, factors), k)
    assert left.shape[1] == k
    np.testing.assert_allclose(left @ right.T, loadings @ factors.T, rtol=1e-6)


def test_a_pool_has_the_topics_that_each_of_its_fits_lacks():
    counts, loadings, factors = separable(6, np.random.default_rng(0))

    def confusing(a, b):
        own = factors.copy()
        own[:, [a, b]] = own[:, [a, b]].mean(axis=1, keepdims=True)
        return Estimates.of(loadings[None], own[None])

    start = merging.pooled_start(counts, [confusing(0, 1), confusing(2, 3)])
    assert own_shares(start, 6).min() > 0.7


@pytest.mark.parametrize(
    "counts", [nc.datasets.state_of_the_union(100), nc.datasets.breast_cancer()]
)
def test_a_search_ends_at_the_same_fit_on_one_core(counts):
    shared = nc.fit(counts, 16, seed=0)
    with one_core():
        np.testing.assert_array_equal(nc.fit(counts, 16, seed=0).factors, shared.factors)


@given(st.integers(2, 20), st.sampled_from([30, 1e3, 1e12]), st.integers(0, 1000))
@settings(derandomize=True, deadline=None, max_examples=15)
def test_a_clustered_start_is_positive_and_parts_documents_with_no_common_term(k, length, seed):
    rng, sides = np.random.default_rng(seed), np.arange(80) % 2
    X = rng.poisson(length / 20 * (sides[:, None] == np.arange(40) % 2))
    loadings, factors = clustered_start(CountBatch.of(sparse.csr_array(X)), k, rng)[:2]
    assert (loadings > 0).all() and (factors > 0).all()
    np.testing.assert_allclose(factors.sum(axis=1), 1)
    on_one_side = factors[0, ::2].sum(axis=0)
    assert on_one_side.min() < 0.25 and on_one_side.max() > 0.75
