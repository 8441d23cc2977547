"""Known topics meet counts: by label where both have labels, and otherwise with a warning."""

import warnings

import numpy as np
import pandas as pd
import pytest

import nmfcheck_ppl as nc

TERMS = [f"c{i}" for i in range(12)]
RNG = np.random.default_rng(0)
SIGNATURES = pd.DataFrame(RNG.dirichlet(np.ones(12), 2).T, TERMS, ["A", "B"])
TUMOURS = pd.DataFrame(RNG.poisson(RNG.gamma(2, 200, (3, 2)) @ SIGNATURES.T), list("xyz"), TERMS)
KNOWN = nc.Fit.from_factors(np.ones((1, 2)), SIGNATURES)


@pytest.fixture(scope="module")
def expected():
    return nc.fit(TUMOURS, fixed_factors=SIGNATURES, seed=0)


@pytest.mark.parametrize(
    ("counts", "topics", "message"),
    [
        (TUMOURS.to_numpy(), SIGNATURES, "in the fixed_factors but not in the counts"),
        (TUMOURS, SIGNATURES.to_numpy(), "in the counts but not in the fixed_factors"),
    ],
)
def test_labels_on_one_side_warn(counts, topics, message, expected):
    with pytest.warns(UserWarning, match=f"{message}, so they are matched by position"):
        fit = nc.fit(counts, fixed_factors=topics, seed=0)
    np.testing.assert_allclose(fit.loadings, expected.loadings)


def test_new_documents_without_labels_warn():
    with pytest.warns(UserWarning, match="in the fit but not in the counts"):
        assert KNOWN.project(TUMOURS.to_numpy()).loadings.shape == (3, 2)


def test_labels_on_both_sides_or_neither_are_quiet(expected):
    with warnings.catch_warnings(action="error"):
        bare = nc.fit(TUMOURS.to_numpy(), fixed_factors=SIGNATURES.to_numpy(), seed=0)
        projected = KNOWN.project(TUMOURS.iloc[:, ::-1])
    for fit in (bare, projected):
        np.testing.assert_allclose(fit.loadings, expected.loadings, 0.01)


@pytest.mark.parametrize("table", [SIGNATURES[::-1], SIGNATURES[::-1].T])
def test_counts_as_fixed_factors(table, expected):
    fit = nc.fit(TUMOURS, fixed_factors=nc.Counts(table, support="non_negative"), seed=0)
    assert fit.factors.equals(expected.factors)
    np.testing.assert_allclose(fit.loadings, expected.loadings)


def test_one_tumour_as_a_series():
    series, frame = (
        nc.bootstrap(X, fixed_factors=SIGNATURES, n_outer=9, seed=0)["exposures"]
        for X in (TUMOURS.loc["y"], TUMOURS.loc[["y"]])
    )
    assert series["doc"].values.tolist() == ["y"] and series["exposure"].equals(frame["exposure"])
