"""Mimno and Blei's check."""

import tracemalloc
from itertools import islice

import numpy as np
import pytest
import xarray as xr
from scipy import sparse, stats
from sklearn.decomposition import NMF, LatentDirichletAllocation

import nmfcheck_ppl as nc
from benchmarks import cases
from nmfcheck_ppl.checks.mimno_blei.topic_tables import information, permuted_information
from nmfcheck_ppl.posterior import gibbs
from nmfcheck_ppl.reporting.bayesian import mimno_blei_findings
from nmfcheck_ppl.results.inference_data import groups_of, with_groups

RNG = np.random.default_rng(0)
TRUTH = cases.truth("100x200", RNG)
X = cases.true_counts(TRUTH, RNG)


def test_check_value():
    values = information(sparse.csc_array([[5, 1], [1, 1]]))
    np.testing.assert_allclose(values, [0.161256, -0.188722, 0.073761], atol=1e-6)


@pytest.mark.parametrize("scale", [1, 3000], ids=["tokens", "cells"])
def test_replicates_match_scipys_random_tables(scale):
    """Each fails by chance once in 10,000 seeds."""
    table = np.random.default_rng(0).poisson(scale * 2, (5, 7))
    rng = np.random.default_rng(1)
    ours = [v[-1] for v in islice(permuted_information(sparse.csc_array(table), rng), 500)]
    others = stats.random_table(table.sum(axis=1), table.sum(axis=0)).rvs(500, random_state=rng)
    tests = (stats.chi2_contingency(t, lambda_="log-likelihood").statistic for t in others)
    assert stats.ks_2samp(ours, [g / (2 * table.sum() * np.log(2)) for g in tests]).pvalue > 1e-4


def test_one_huge_count_is_not_spelt_out_token_by_token():
    table = sparse.csc_array(sparse.diags_array([10**7] + [1] * 999, dtype=np.int64))
    replicates = permuted_information(table, np.random.default_rng(0))
    next(permuted_information(table[:2, :2], np.random.default_rng(0)))  # compiles
    tracemalloc.start()
    replicate = next(replicates)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 10**7 and replicate[-1] < information(table)[-1] / 100


def test_a_topic_past_the_limit_is_refused_before_the_work(monkeypatch):
    monkeypatch.setattr(gibbs, "gibbs_chain", lambda *_: pytest.fail("the work began"))
    with pytest.raises(ValueError, match="tokens; the limit is 1,000,000,000"):
        nc.mimno_blei(X * 10**6, nc.Fit.from_factors(TRUTH.loadings, TRUTH.factors))


def test_with_one_topic_it_is_the_information_of_the_counts():
    groups = np.arange(len(X)) % 3
    result = nc.mimno_blei(X, nc.fit(X, 1), group_by={"third": groups}, seed=0)["mimno_blei"]
    merged = np.array([X[groups == group].sum(axis=0) for group in range(3)])
    for found, table in ((result["mi"], X), (result["group_mi"], merged)):
        entropies = [stats.entropy(p, base=2) for p in (table.sum(0), table.sum(1), table.ravel())]
        assert found.item() == pytest.approx(entropies[0] + entropies[1] - entropies[2])
    assert result["top_term"][0, 0] == X.sum(axis=0).argmax() and result["mi_z"] > 10


@pytest.mark.parametrize("source", ["posterior", "nmf"])
def test_a_true_model_passes(source):
    """Fails by chance about once in 2,000 seeds."""
    if source == "posterior":
        given = nc.sample_posterior(X, 3, chains=1, draws=10, seed=0)
    else:
        nmf = NMF(3, beta_loss=1, solver="mu", init="nndsvda", max_iter=500)
        given = nc.Fit.from_estimator(nmf.fit(X), X)
    assert np.abs(nc.mimno_blei(X, given, seed=0)["mimno_blei"]["mi_z"]).max() < 4


def test_a_poor_fit_of_a_true_model_is_checked_as_it_is():
    """Ten iterations leave two true topics mixed in one. A free chain would part them."""
    given = nc.Fit.from_estimator(LatentDirichletAllocation(3, random_state=0).fit(X), X)
    assert given.deviances(X).sum() > nc.fit(X, 3, seed=0).deviance + 1000
    result = nc.mimno_blei(X, given, seed=0)["mimno_blei"]
    assert result["mi_z"].max() > 5
    for topic, own in given.top_terms(10).iloc[:, :2].items():  # the third has too few tokens
        assert np.isin(result["top_term"][topic, :3], own).all()


def test_it_checks_the_topics_that_are_shown_wherever_the_chains_went():
    sampled = nc.sample_posterior(X, 3, chains=1, draws=4, warmup=0, seed=0)
    states, fit = groups_of(sampled)["posterior_states"], nc.Fit.from_dataset(sampled["fit"])
    strayed = with_groups(sampled, {"posterior_states": states.roll(topic=1)})
    result = nc.mimno_blei(X, strayed, n_replicates=2, seed=0)["mimno_blei"]
    np.testing.assert_allclose(
        result["tokens"], fit.loadings.sum("doc") * fit.factors.sum("term"), 0.15
    )
    for topic, own in fit.top_terms(10).items():
        assert np.isin(result["top_term"].sel(topic=topic)[:3], own).all()


@pytest.mark.parametrize(
    ("z", "bits", "text"),
    [
        ([1, 2, 0], [1, 1, 1], "no topic stands out (largest z = 2.0)"),
        ([4, 9, 0], [1, 2, 0], "topic 1 stands out (z = 9.0), most in its terms 'e', 'f', 'd'"),
        ([8, 9, 7], [1, 2, 1], "every topic fails (z = 7.0 to 9.0), and none stands apart"),
        ([4, 9, 0], [2, 1, 0], "2 of 3 topics fail (z = 4.0 to 9.0), and none stands apart"),
        ([2.5, 3.5, 0], [1, 2, 0], "no topic stands apart from the others (z = 3.5, then 2.5)"),
    ],
)
def test_a_topic_is_named_only_if_it_stands_apart_and_with_its_own_terms(z, bits, text):
    variables = {
        "mi_z": ("topic", z),
        "mi": ("topic", bits),
        "mi_replicates": (("topic", "replicate"), np.zeros((3, 2))),
        "top_term": (("topic", "rank"), np.reshape(list("abcdefghi"), (3, 3))),
        "imi_z": (("topic", "rank"), [[50, 0, 0], [1, 3, 2], [0, 0, 0]]),
    }
    groups = {"mimno_blei": xr.Dataset(variables, {"topic": range(3)})}
    assert mimno_blei_findings(groups) == [f"Mimno-Blei, by document: {text}."]


def test_the_summary_says_when_groups_use_a_topic_too_unevenly_to_be_compared():
    """Each group keeps to one topic. z is -13 with an sd of 1.2, so it never fails by chance."""
    rng, sides = np.random.default_rng(0), np.arange(200) % 4
    counts = rng.poisson(40 * np.eye(4)[sides] @ rng.dirichlet([0.3] * 400, 4))
    result = nc.mimno_blei(counts, nc.fit(counts, 4, seed=0), group_by=sides, seed=0)
    assert "cannot judge topics 0, 1, 2 and 3" in " ".join(nc.summary(result).split())


def test_the_negative_binomial_is_allowed_its_own_burstiness():
    """Fails by chance less than once in 2,000 seeds."""
    counts = cases.negative_binomial(TRUTH.rates, 1, np.random.default_rng(1))
    poisson, own = (
        nc.mimno_blei(counts, nc.fit(counts, 3, family=family, seed=0), n_replicates=40, seed=0)
        for family in ("poisson", "negative_binomial")
    )
    assert poisson["mimno_blei"]["mi_z"].mean() > 4 > np.abs(own["mimno_blei"]["mi_z"]).max()


def test_planted_terms_rank_first(tmp_path):
    truth = cases.truth("planted", rng := np.random.default_rng(1))
    matrix, groups, terms = cases.group_structure(truth, rng)
    counts = nc.Counts(matrix, metadata={"planted": groups, "idle": rng.permutation(groups)})
    fit = nc.Fit.from_factors(truth.loadings, truth.factors)
    result = nc.mimno_blei(counts, fit, group_by=["planted", "idle"], n_replicates=40, seed=0)
    nc.save_result(result, tmp_path / "result.nc")
    loaded = nc.load_result(tmp_path / "result.nc")
    assert "by planted: topic 0 stands out" in nc.summary(loaded)
    planted, idle = (groups_of(loaded)["mimno_blei"].sel(grouping=by) for by in counts.metadata)
    worst = np.argsort(-planted["group_imi_z_shuffled"].values, axis=None)[:5]
    is_planted = np.isin(planted["top_term"].values.ravel()[worst], terms)
    # Doubling some terms lowers the others' shares, which shows in the commonest of them.
    assert is_planted[0] and is_planted.sum() >= 3
    assert idle["group_mi_z_shuffled"].max() < 4


def test_blocks_keep_clusters_from_passing_for_groups():
    """Labels are random, but speeches have words of their own. Fails once in 10,000 seeds."""
    rng = np.random.default_rng(2)
    speech = np.repeat(np.arange(20), 10)
    matrix = rng.poisson(rng.gamma(2, 0.25, (20, 60))[speech])
    counts = nc.Counts(matrix, metadata={"speech": speech, "side": speech % 2})
    loose, blocked = (
        nc.mimno_blei(counts, nc.fit(counts, 1), group_by="side", block=block, seed=0)["mimno_blei"]
        for block in (None, "speech")
    )
    assert loose["group_mi_z_shuffled"] > 6 and blocked["group_mi_z"] > 6
    assert abs(blocked["group_mi_z_shuffled"]) < 4.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group_by": "party"}, "no column"),
        ({"group_by": np.zeros(len(X))}, "only one group"),
        ({"block": np.arange(len(X))}, "needs group_by"),
        ({"n_top": 0}, "n_top must be"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        nc.mimno_blei(X, nc.Fit.from_factors(TRUTH.loadings, TRUTH.factors), **options)
