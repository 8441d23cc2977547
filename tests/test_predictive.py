"""Posterior predictive checks, in sample and held out."""

import numpy as np
import pytest
import xarray as xr
from scipy import sparse, stats

import nmfcheck_ppl as nc
from benchmarks import cases
from nmfcheck_ppl.checks.predictive.posterior_checks import predictive_group
from nmfcheck_ppl.checks.predictive.unseen_block import HELD_OUT
from nmfcheck_ppl.kernels.batch import CountBatch
from nmfcheck_ppl.kernels.token_tables import deal_tokens
from nmfcheck_ppl.posterior import gibbs
from nmfcheck_ppl.results.inference_data import groups_of
from nmfcheck_ppl.statistics.dispersion import DISPERSION

from . import toys

RNG = np.random.default_rng(0)
TRUTH = cases.truth("100x200", RNG)
X = cases.true_counts(TRUTH, RNG)


def posterior(counts, k=TRUTH.k, **options):
    return nc.sample_posterior(counts, k, chains=1, draws=60, warmup=60, seed=0, **options)


def table(result):
    return groups_of(result)["predictive"][["z", "p_value", "withheld"]].to_pandas()


@pytest.fixture(scope="module")
def sampled():
    return posterior(X)


@pytest.mark.parametrize("family", ["poisson", "multinomial"])
def test_a_true_model_passes(family):
    """Fails by chance about once in 1,000 seeds."""
    counts = cases.true_counts(TRUTH, np.random.default_rng(1), family)
    result = nc.predictive_checks(counts, posterior(counts, family=family), seed=0)
    checks = table(result)
    assert (checks["z"].abs() < 4).all()
    assert checks.index[checks["p_value"].isna()].tolist() == ["deviance", "zeros", "burstiness"]
    assert "sparse" in checks.at["deviance", "withheld"]
    assert stats.kstest(result["held_out"]["pit"], "uniform").pvalue > 1e-4


def test_overdispersion_is_found_and_the_negative_binomial_explains_it():
    """The Poisson z is about 17 +- 3. The other bound fails by chance once in 10,000 seeds."""
    counts = cases.negative_binomial(TRUTH.rates, 2, np.random.default_rng(2))
    poisson, other = (
        table(
            nc.predictive_checks(counts, posterior(counts, family=family), n_replicates=39, seed=0)
        )
        for family in ("poisson", "negative_binomial")
    )
    assert (poisson.loc[["dispersion", "held_out_dispersion"], "p_value"] == 0.05).all()
    assert (other.loc[["dispersion", "zeros", "held_out_dispersion"], "z"].abs() < 4).all()


def test_wrong_fixed_factors_are_found_in_one_sample():
    topics = np.random.default_rng(3).dirichlet(np.ones(30), 3).T
    counts = np.random.default_rng(4).poisson([[500, 500, 300] @ topics.T])
    result = nc.predictive_checks(
        counts, posterior(counts, None, fixed_factors=topics[:, :2]), seed=0
    )
    assert table(result).at["dispersion", "p_value"] == 0.01
    assert "held_out" not in groups_of(result)


def test_observed_statistics_match_their_definitions(sampled):
    observed = nc.predictive_checks(X, sampled, held_out=False, seed=0)["predictive"]["observed"]
    observed = observed.mean("replicate").to_series()
    seen = X[X.any(axis=1)][:, X.any(axis=0)]
    assert observed["zeros"] == pytest.approx((seen == 0).mean())
    assert observed["largest_count"] == X.max()
    repeats = seen.sum(axis=0) / (seen > 0).sum(axis=0)
    assert observed["burstiness"] == pytest.approx(np.log(repeats).mean())


def test_one_function_serves_both_kinds_of_check(sampled):
    def largest_residual(counts, fit):
        assert counts.shape == X.shape
        return np.abs(counts.toarray() - fit.loadings.values @ fit.factors.values.T).max()

    options = {"statistics": largest_residual, "seed": 0}
    result = nc.predictive_checks(X, sampled, n_replicates=60, held_out=False, **options)
    result = nc.bootstrap(X, TRUTH.k, n_outer=9, idata=result, **options)
    assert "largest_residual" in result["bootstrap"]["statistic"]
    states = sampled["posterior_states"]
    rates = np.einsum("sdk,stk->sdt", states["loadings"][0], states["factors"][0])
    found = result["predictive"]["observed"].sel(statistic="largest_residual")
    np.testing.assert_allclose(found, np.abs(X - rates).max(axis=(1, 2)), 1e-4)


@pytest.mark.parametrize("scale", [1, 200], ids=["tokens", "cells"])
def test_dealt_tokens_are_hypergeometric(scale):
    """Fails by chance about once in 5,000 seeds."""
    rng = np.random.default_rng(0)
    by_doc, by_term = np.array([[6, 1], [2, 3]]) * scale, np.array([[5, 2], [3, 0], [0, 2]]) * scale
    tables = np.array([deal_tokens(rng, by_doc, by_term).matrix().toarray() for _ in range(1500)])
    assert (tables.sum(axis=2) == by_doc.sum(axis=1)).all()
    assert (tables.sum(axis=1) == by_term.sum(axis=1)).all()
    exact = stats.hypergeom(8 * scale, 3 * scale, 6 * scale)
    assert abs(tables[:, 0, 1].mean() - exact.mean()) < 4 * exact.std() / np.sqrt(1500)
    assert tables[:, 0, 1].std() == pytest.approx(exact.std(), rel=0.08)


def test_the_held_out_posterior_does_not_see_its_block(monkeypatch):
    counts, targets = np.random.default_rng(0).poisson(5, (9, 12)), []
    cost = gibbs.sweep_cost

    def held_out_target(counts):
        idata = nc.sample_posterior(counts, 2, sampler="gibbs", chains=1, draws=4, seed=0)
        nc.predictive_checks(counts, idata, n_replicates=2, seed=0)
        return targets[-1]

    monkeypatch.setattr(gibbs, "sweep_cost", lambda target: targets.append(target) or cost(target))
    target = held_out_target(counts)
    other = held_out_target(counts + 100 * np.outer(*target.held_out))
    assert (target.matrix != other.matrix).nnz == 0
    np.testing.assert_array_equal(target.prior.loadings, other.prior.loadings)
    np.testing.assert_array_equal(target.prior.factors, other.prior.factors)


def test_checks_of_a_reloaded_result_are_the_same_and_change_no_argument(sampled, tmp_path):
    nc.save_result(sampled, tmp_path / "result.nc")
    options = {"n_replicates": 9, "seed": 0}
    result = nc.predictive_checks(sparse.csr_array(X), sampled, **options)
    again = nc.predictive_checks(X, nc.load_result(tmp_path / "result.nc"), **options)
    xr.testing.assert_identical(groups_of(result)["predictive"], groups_of(again)["predictive"])
    assert "predictive" not in groups_of(sampled)


def test_bad_input_is_named(sampled):
    with pytest.raises(ValueError, match="not the counts that the posterior"):
        nc.predictive_checks(X[::-1], sampled)
    with pytest.raises(ValueError, match="no 'posterior_states' group"):
        nc.predictive_checks(X, nc.sample_prior(X, 2, draws=4))
    with pytest.raises(ValueError, match="Unknown statistic"):
        nc.predictive_checks(X, sampled, statistics="kurtosis")
    with pytest.raises(ValueError, match="n_replicates must be"):
        nc.predictive_checks(X, sampled, n_replicates=1)


@pytest.mark.parametrize(
    ("statistic", "z", "p_value"),
    [
        (DISPERSION, 3, 0.01),
        (DISPERSION, -1, 2 * stats.norm.sf(1)),
        (HELD_OUT, -6, 1),
        (HELD_OUT, 1, 2 * stats.norm.sf(1)),
    ],
)
def test_a_p_value_is_the_data_s_rank_among_the_replicates(statistic, z, p_value):
    counts = CountBatch.of(sparse.csr_array(6000 * np.eye(100)))
    normal = stats.norm.ppf((np.arange(199) + 0.5) / 199)
    result = predictive_group([statistic], [np.array([np.full(199, z), normal])], counts)
    assert result["p_value"].item() == pytest.approx(p_value, abs=0.015)


def test_a_statistic_is_withheld_under_any_name():
    counts = toys.counts(60, 150, length=20)
    idata = nc.sample_posterior(counts, 2, chains=1, draws=20, warmup=20, seed=0)
    idata = nc.predictive_checks(
        counts, idata, statistics={"dev": "deviance"}, n_replicates=9, held_out=False, seed=0
    )
    p_values = idata["predictive"]["p_value"].to_series()
    assert set(p_values.index[p_values.isna()]) == {"dev", "deviance", "zeros", "burstiness"}
    test = nc.bootstrap(
        counts, 2, family="negative_binomial", statistics={"dev": "deviance"}, n_outer=5, seed=0
    )["bootstrap"]
    assert "absorbs" in test["withheld"].sel(statistic="dev").item()
    with pytest.raises(ValueError, match="Two statistics are named 'dispersion'"):
        nc.bootstrap(counts, 2, statistics={"dispersion": "zeros"})
