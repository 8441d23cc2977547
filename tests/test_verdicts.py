"""Spare topics, the count of supported ones, and the one rule that gives a verdict."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nmfcheck_ppl as nc
from benchmarks import cases, edges, user_models
from nmfcheck_ppl.advice.causes import diagnose
from nmfcheck_ppl.checks.bootstrap import pvalues, spare_topics
from nmfcheck_ppl.fits.fitted_topics import prepare
from nmfcheck_ppl.results.inference_data import groups_of, with_groups

from . import toys

OVERDISPERSED = toys.counts(60, 40, length=500, size=2)


@pytest.fixture(scope="module")
def spare():
    return nc.bootstrap(toys.counts(60, 96, k=2, length=300), 10, seed=0)


def test_spare_topics_do_not_reject_a_true_model(spare):
    """The fit's own null rejects it. The reduction's does too for one matrix in 100."""
    test = spare["bootstrap"].isel(statistic=0)
    assert pvalues.bias_corrected(*(test[n].values for n in ("observed", "outer", "inner"))) < 0.05
    assert test["p_value"] > 0.01 and test["supported_topics"] == 2
    assert test["effect_lower"] < 0 < test["effect_upper"]
    text = nc.summary(spare, alpha=0.01)
    assert "The model passes" in text and "Only 2 of the 10 topics" in text
    assert "with k = 10" in text and "with k = 2" in text


def test_spare_topics_do_not_fail_the_predictive_checks():
    X = toys.counts(60, 96, k=2, length=300)
    idata = nc.sample_posterior(X, 12, chains=1, draws=39, warmup=100, seed=0)
    test = nc.predictive_checks(X, idata, n_replicates=39, held_out=False, seed=0)["predictive"]
    test = test.sel(statistic="dispersion")
    assert test["z"] < -2 and test["p_value"].isnull() and "fit noise" in test["withheld"].item()


def test_the_shown_p_value_follows_from_the_shown_replicates(spare, tmp_path):
    nc.save_result(spare, tmp_path / "result.nc")
    test = nc.load_result(tmp_path / "result.nc")["bootstrap"].isel(statistic=0)
    below = 0
    for prefix in ("", "reduced_"):
        observed, outer, inner = (test[prefix + n].values for n in ("observed", "outer", "inner"))
        deviation = (observed - 2 * outer.mean() + inner.mean()) * np.sqrt(200 / 204)
        below += (outer <= outer.mean() + deviation).sum()
    assert test["p_value"] == (1 + min(below, 398 - below)) / 200
    labels = [text.get_text() for text in nc.plot_bootstrap(spare).get_legend().get_texts()]
    assert labels == ["k = 10", "k = 2", "data"]


@pytest.mark.parametrize("gap", [0, 1, 5])
@pytest.mark.parametrize("truth", [0, 1])
def test_two_nulls_hold_the_level_under_either(gap, truth):
    """Each case fails by chance once in 10,000."""
    rng, n = np.random.default_rng([gap, truth]), 10_000
    means = np.array([gap, 0])[:, None]
    observed = np.tile(rng.normal(means[truth], 1, n), (2, 1))
    outer, inner = (rng.normal(means[:, :, None], 1, (2, n, 199)) for _ in range(2))
    rate = (pvalues.of_two_nulls(observed, outer, inner[..., None]) <= 0.05).mean()
    assert rate == pytest.approx(0.05, abs=0.0085)


@pytest.mark.parametrize("binary", [False, True])
def test_a_clear_rejection_needs_no_second_null(binary):
    X = toys.counts(100, 80, length=60) > 0 if binary else toys.counts(60, 96, 2, 300, size=20)
    test = nc.bootstrap(X, 6, n_outer=39, seed=0)["bootstrap"]
    assert test["p_value"][0] == 0.05 and test["supported_topics"] < 6
    assert test.attrs["n_refits"] == 2 * 39


def test_shuffled_tokens_are_no_topic_model(tmp_path):
    """Noise passes for a topic, or is rejected at this level, for under 2 seeds in 100."""
    counts = nc.datasets.state_of_the_union(100)
    X = edges.shuffled(counts.matrix, np.random.default_rng(0))
    text = nc.summary(idata := nc.bootstrap(X, 4, alpha=0.01, seed=0))
    nc.report(idata, tmp_path / "page.html")
    assert '<header class="">' in (tmp_path / "page.html").read_text("utf-8")  # it is not green
    assert "The counts show no topics" in text and "Only 1 of the 4 topics" in text
    assert "All 4 topics" in nc.summary(nc.bootstrap(counts, 4, n_outer=9, seed=0))


@pytest.mark.parametrize("n_true", [2, 3])
def test_free_topics_are_counted_beside_fixed_ones(n_true):
    """Fails by chance once in 100."""
    rng = np.random.default_rng(0)
    topics = rng.dirichlet([1] * 50, 3).T
    X = rng.poisson(500 * rng.dirichlet([1] * n_true, 60) @ topics[:, :n_true].T)
    idata = nc.bootstrap(X, 5, fixed_factors=topics[:, :2], n_outer=19, seed=0)
    assert idata["bootstrap"]["supported_topics"] == n_true
    assert f"{'None' if n_true == 2 else 'Only 1'} of the 3 free topics" in nc.summary(idata)


@given(st.integers(0, 999), st.booleans())
@settings(derandomize=True, deadline=None, max_examples=5)
def test_the_iterative_singular_values_equal_a_dense_decomposition(seed, is_noise):
    fitted = prepare(toys.counts(150, 160, seed=seed), 2, seed=0, progress=False).prediction
    loadings, factors = fitted.estimates.loadings[0], fitted.estimates.factors[0]
    by_row, by_column = spare_topics._scales(*spare_topics._unadjusted(fitted.counts, fitted))
    dense = fitted.counts.view().toarray() - is_noise * loadings @ factors.T
    dense, given = by_row[:, None] * dense * by_column, by_column * factors[:, 0]
    dense -= np.outer(dense @ given, given) / (given @ given)
    found = spare_topics._singular_values(
        fitted.counts, fitted, factors[:, :1], 3, is_noise=is_noise
    )
    np.testing.assert_allclose(found, np.linalg.svd(dense, compute_uv=False)[:3], rtol=0.01)


@pytest.mark.parametrize("options", [{"n_outer": 19}, {"n_outer": 39, "alpha": 0.005}])
def test_too_few_replicates_give_no_verdict_anywhere(options):
    X, options = OVERDISPERSED, options | {"seed": 0}
    text = nc.summary(nc.check(X, 3, chains=1, draws=20, warmup=20, **options))
    assert "No verdict" in text and "rejected" not in text
    families = nc.compare_families(X, 3, families=["poisson"], **options)
    assert families["z"].item() > 50 and not families[["passes", "recommended"]].any(axis=None)
    groups = nc.check_groups(X, 3, by=np.arange(60) % 2, n_repeats=1, **options)
    assert groups["rejections"].isna().all()
    for table in (families, groups, nc.select_k(X, [1, 3, 4], **options)):
        assert set(table["verdict"]) == {"no verdict"}


@pytest.mark.parametrize("seed", range(3))
def test_select_k_keeps_one_topic_for_a_product(seed):
    table = nc.select_k(np.outer(range(1, 13), range(1, 11)), [1, 2, 5], test=False, seed=seed)
    assert table["recommended"].idxmax() == 1 and "note" not in table


@pytest.mark.parametrize(("ks", "end"), [([1, 2], "largest"), ([4, 6], "smallest")])
def test_select_k_says_when_its_grid_is_too_short(ks, end):
    with pytest.warns(UserWarning, match=f"grid is too short.*{end}"):
        table = nc.select_k(toys.counts(length=500), ks, test=False, seed=0)
    assert "too short" in table["note"][table["recommended"]].item()


@pytest.mark.parametrize("X", [[[5]], [[1, 2, 3]], [[1, 0], [2, 0]]])
def test_select_k_needs_something_to_hold_out(X):
    with pytest.raises(ValueError, match="at least two documents and two terms"):
        nc.select_k(X, [1])


def test_options_that_would_be_ignored_are_refused():
    X = toys.counts()
    with pytest.raises(TypeError, match="no option 'n_outre'"):
        nc.select_k(X, [1, 2], test=False, n_outre=9)
    with pytest.raises(ValueError, match="n_outer must be"):
        nc.select_k(X, [1, 2], test=False, n_outer=0)
    for function in (nc.bootstrap, nc.check):
        with pytest.raises(ValueError, match="site and init belong to model="):
            function(X, 2, site="y")
        with pytest.raises(ValueError, match="backend must be one of"):
            function(X, model=print, backend="gpu")


def test_a_topic_that_removes_nothing_is_not_the_cause():
    idata = nc.bootstrap(toys.counts(100, 60, 1, 300, size=50), 1, n_outer=39, seed=0)
    signs = groups_of(idata)["symptoms"].copy()
    signs["structure_z"], signs["next_topic_share"] = 5.0, 0.001
    for result in (idata, with_groups(idata, {"symptoms": signs})):
        assert [cause.name for cause in diagnose(groups_of(result), 0.05)] == [
            "general overdispersion"
        ]


def test_wild_cells_everywhere_are_not_blamed_on_a_few_documents():
    counts = user_models.draw("negative_binomial", "wild cells", np.random.default_rng(0))
    idata = nc.bootstrap(counts, 3, family="negative_binomial", n_outer=39, seed=0)
    assert "is rejected" in nc.summary(idata) and "a few bad" not in nc.summary(idata)


def test_dispersions_by_term_are_advised_where_they_are_the_truth():
    counts = nc.datasets.state_of_the_union(300).select(min_docs=5)
    X = nc.fit(counts, 3, family="negative_binomial:term", seed=0).simulate(seed=0)
    idata = nc.bootstrap(X, 3, family="negative_binomial", n_outer=39, seed=0)
    step, _ = diagnose(groups_of(idata), 0.05)[0].next_step
    assert step.options["family"] == "negative_binomial:term"


def test_many_small_groups_are_tested_with_power():
    counts = nc.datasets.state_of_the_union(600)
    test = nc.compare_groups(counts, 5, by="year", seed=0)["group_test"]
    assert test["p_value"] == 0.005 and test["z"] > 4


def test_small_groups_may_differ_in_their_use_of_topics():
    """At a true rate of 5%, this fails once in 1,000."""
    groups, p_values = np.arange(150) // 3, []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        rates = toys.rates(50, 300, length=80, seed=seed)[groups]
        result = nc.compare_groups(cases.negative_binomial(rates, 2, rng), 3, by=groups, seed=0)
        p_values.append(result["group_test"]["p_value"].item())
    assert sum(p <= 0.05 for p in p_values) <= 3


def test_each_term_has_its_own_dispersion_on_sparse_counts():
    rng = np.random.default_rng(0)
    truth = cases.truth("300x1000", rng)
    planted = 0.5 * rng.lognormal(0, 1, 1000)
    X = cases.negative_binomial(truth.rates, 1 / planted, rng)
    fits = [nc.fit(X, 5, family=nc.NegativeBinomial(by="term"), seed=seed) for seed in (0, 1)]
    logs = np.log(pd.DataFrame({0: fits[0].dispersion, 1: fits[1].dispersion, "truth": planted}))
    common, rare = logs[X.sum(axis=0) > 100], logs[X.sum(axis=0) == 1]
    assert common.corr()[0]["truth"] > 0.6 and common.corr()[0][1] > 0.95
    assert rare[0].std() < common[0].std() / 10
