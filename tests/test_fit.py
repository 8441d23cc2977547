"""Fits against closed forms, SciPy, scikit-learn and fastTopics.

fasttopics_toy.npz holds figures computed with fastTopics 0.7-24 (Carbonetto et al.): the counts,
fits and per-row values of its vignette's 80 x 100 example.
"""

import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, optimize, sparse, special, stats
from sklearn.decomposition import NMF

import nmfcheck_ppl as nc
from nmfcheck_ppl.solver import estimator

from . import toys

with np.load(Path(__file__).with_name("fasttopics_toy.npz")) as archive:
    TOY = dict(archive)


def test_values_and_conversions_match_fasttopics():
    X, poisson = TOY["X"], nc.Fit.from_factors(TOY["poisson_L"], TOY["poisson_F"])
    topics = poisson.to_multinomial()
    back = nc.Fit.from_factors(
        TOY["multinom_L"], TOY["multinom_F"], family="multinomial", size_factors=TOY["multinom_s"]
    ).to_poisson()
    for ours, theirs in [
        (poisson.log_likelihood(X), "loglik_poisson_nmf"),
        (back.log_likelihood(X), "loglik_poisson_nmf"),
        (topics.log_likelihood(X), "loglik_multinom_topic_model"),
        (poisson.deviances(X), "deviance_poisson_nmf"),
        (topics.loadings, "multinom_L"),
        (topics.factors, "multinom_F"),
        (topics.size_factors, "multinom_s"),
    ]:
        np.testing.assert_allclose(ours, TOY[theirs], rtol=0, atol=1e-8)
    assert poisson.deviance is None and poisson.history is None


@pytest.mark.parametrize("seed", range(5))
def test_default_fit_is_as_good_as_fasttopics(seed):
    fit = nc.fit(TOY["X"], 3, seed=seed)
    assert fit.converged and fit.deviance <= 7710.79
    assert fit.deviance == pytest.approx(2 * special.kl_div(TOY["X"], toys.rates_of(fit)).sum())
    assert fit.history["deviance"].iloc[-1] == pytest.approx(fit.deviance, abs=0.01)
    assert (fit.history["deviance"].diff()[1:] < 0.01).all()
    assert fit.history["seconds"].is_monotonic_increasing


@given(st.integers(1, 12), st.integers(1, 12), st.sampled_from([0.2, 5, 1e6]), st.integers(0, 99))
@settings(derandomize=True, deadline=None, max_examples=40)
def test_one_topic_is_the_table_of_the_margins(n_docs, n_terms, mean, seed):
    X = np.random.default_rng(seed).poisson(mean, (n_docs, n_terms))
    X[0, 0] += 1
    expected = np.outer(X.sum(axis=1), X.sum(axis=0)) / X.sum()
    np.testing.assert_allclose(toys.rates_of(nc.fit(X, 1, seed=0)), expected, rtol=1e-5)


@given(st.integers(0, 99), st.integers(2, 11), st.sampled_from(["poisson", "multinomial"]))
@settings(derandomize=True, deadline=None, max_examples=15)
def test_a_fit_meets_the_kkt_conditions(seed, k, family):
    X = toys.counts(25, 20, seed=seed)
    fit = nc.fit(X, k, family=family, n_starts=1, tol=1e-9, seed=seed).to_poisson()
    loadings, factors = fit.loadings.values, fit.factors.values
    slopes = 1 - X / (loadings @ factors.T)
    for values, gradient in (
        (loadings, slopes @ factors),
        (factors * loadings.sum(axis=0), slopes.T @ loadings / loadings.sum(axis=0)),
    ):
        assert gradient.min() > -2e-3 and np.abs(values * gradient).max() < 0.02


def test_one_seed_gives_one_fit_from_any_container():
    X = toys.counts()
    before, fit = X.copy(), nc.fit(X, 3, seed=1)
    for other in (sparse.coo_array(X), X.astype(np.float32), pd.DataFrame(X)):
        np.testing.assert_array_equal(nc.fit(other, 3, seed=1).factors, fit.factors)
    np.testing.assert_array_equal(X, before)


def test_jax_finds_the_same_optimum():
    X = toys.counts()
    expected = nc.fit(X, 3, seed=0).deviance
    assert nc.fit(
        X, 3, n_starts=1, init=nc.fit(X, 3, n_starts=1, tol=0.9, seed=0), backend="jax"
    ).deviance == pytest.approx(expected, abs=1)


def test_empty_rows_and_columns_keep_their_place():
    X = toys.counts(12, 9)
    padded = np.insert(np.insert(X, [0, 3, 3, 3, 7, 12], 0, axis=0), 4, 0, axis=1)
    fit = nc.fit(padded, 2, family="multinomial", seed=0)
    assert fit.loadings.shape == (18, 2) and fit.factors.shape == (10, 2)
    assert fit.deviance == nc.fit(X, 2, family="multinomial", seed=0).deviance
    np.testing.assert_allclose(fit.size_factors, padded.sum(axis=1))
    assert np.isfinite(fit.log_likelihood(padded)).all()


def test_projection():
    table = pd.DataFrame(toys.counts(13, 12), columns=list("abcdefghijkl"))
    table.loc[:4, "l"], table.loc[5, "l"] = 0, 2
    fit = nc.fit(table[:5], 2, tol=1e-8, seed=0)
    with pytest.warns(UserWarning, match="never seen"):
        new = fit.project(table[5:].assign(novel=1).iloc[:, ::-1])
    assert new.loadings.shape == (8, 2) and set(new.unseen_terms) >= {"l", "novel"}
    assert new.factors.identical(fit.factors)
    seen = ~table.columns.isin(new.unseen_terms)
    expected = stats.poisson.logpmf(table[5:].values, toys.rates_of(new))[:, seen].sum(axis=1)
    np.testing.assert_allclose(new.log_likelihood(table[5:].assign(novel=1)), expected)


@pytest.mark.parametrize("prior", [None, nc.Prior()])
@pytest.mark.parametrize("family", ["poisson", "multinomial", "negative_binomial"])
def test_projecting_the_training_rows_returns_their_loadings(family, prior):
    X = toys.counts(size=5)
    fit = nc.fit(X, 3, family=family, prior=prior, tol=1e-7, seed=0)
    scale = float(fit.loadings.max())
    np.testing.assert_allclose(fit.project(X).loadings, fit.loadings, atol=3e-3 * scale)


def test_exact_zeros_in_a_start_can_move():
    X = toys.counts()
    best = nc.fit(X, 3, seed=0)
    loadings, factors = best.loadings.values.copy(), best.factors.values.copy()
    loadings[::2, 0] = loadings[5] = factors[:4] = 0
    fit = nc.fit(X, init=nc.Fit.from_factors(loadings, factors))
    assert fit.deviance == pytest.approx(best.deviance, abs=2)


def test_fixed_factors_are_aligned_by_label_and_exposures_minimise_kl():
    rng, channels = np.random.default_rng(0), [f"c{i}" for i in range(20)]
    signatures = pd.DataFrame(7 * rng.dirichlet([1] * 20, 3).T, channels, ["S1", "S2", "S3"])
    tumour = pd.DataFrame(rng.poisson([signatures @ [30, 0, 9]]), columns=channels)
    fit = nc.fit(tumour, fixed_factors=signatures[::-1], tol=1e-8)
    np.testing.assert_array_equal(fit.factors, signatures)
    assert list(fit.labels[2]) == ["S1", "S2", "S3"]
    best = optimize.minimize(
        lambda w: special.kl_div(tumour.values[0], signatures.values @ w).sum(),
        np.ones(3),
        bounds=[(1e-9, None)] * 3,
    )
    np.testing.assert_allclose(fit.loadings[0], best.x, atol=0.01)
    with pytest.raises(ValueError, match="missing from the fixed_factors: 'c0'"):
        nc.fit(tumour, fixed_factors=signatures[1:])
    with pytest.raises(ValueError, match="missing from the counts: 'c19'"):
        nc.fit(tumour.iloc[:, :-1], fixed_factors=signatures)


def test_some_topics_fixed():
    X = toys.counts()
    best = nc.fit(X, 3, seed=0)
    fit = nc.fit(X, 3, fixed_factors=best.factors[:, :2], seed=1)
    np.testing.assert_array_equal(fit.factors[:, :2], best.factors[:, :2])
    assert fit.deviance == pytest.approx(best.deviance, abs=0.5)


def test_a_rate_of_zero():
    fit = nc.Fit.from_factors([[1.0], [2.0]], [[0.0], [1.0]])
    np.testing.assert_array_equal(fit.log_likelihood([[0, 1], [1, 1]]), [-1, -np.inf])


@pytest.mark.parametrize(
    ("shape", "nonzeros", "k"), [((10_000, 10_000), 1e4, 3), ((400, 500), 1e5, 200)]
)
@pytest.mark.integration
def test_no_array_of_all_cells_or_of_nonzeros_by_topics(shape, nonzeros, k):
    X = sparse.random_array(shape, density=nonzeros / np.prod(shape), rng=0).ceil()
    nc.fit(toys.counts(), 2, n_starts=1)  # compiling takes memory too
    tracemalloc.start()
    nc.fit(X, k, n_starts=1, tol=0.9, seed=0).simulate(seed=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6


def test_multinomial_replicates_keep_their_totals():
    factors = np.random.default_rng(0).dirichlet([1] * 50, 2).T
    totals = [10, 1_000_000, 10**12]
    fit = nc.Fit.from_factors(
        np.full((3, 2), 0.5), factors, family="multinomial", size_factors=totals
    )
    assert fit.simulate(seed=0).matrix.sum(axis=1).tolist() == totals


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give k"),
        ({"k": 0}, "k must be a whole number"),
        ({"k": 2.5}, "k must be a whole number"),
        ({"k": 31}, "at most 30 topics"),
        ({"k": 501}, "the limit is 500"),
        ({"k": 2, "family": "normal"}, "Unknown family"),
        ({"k": 2, "seed": -1}, "seed must be"),
        ({"k": 2, "tol": 0}, "tol must be"),
        ({"k": 2, "init": np.ones((40, 2))}, "Expected a Fit"),
        ({"k": 2, "family": "gaussian", "prior": nc.Prior()}, "prior must be"),
        ({"fixed_factors": np.eye(30)[:, :2]}, "rate of 0"),
        ({"fixed_factors": -np.ones((30, 2))}, "non-negative, but row 0"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        nc.fit(toys.counts(), **options)


@pytest.mark.parametrize("bad", [-1, np.nan, np.inf, 0.5])
def test_bad_cells_are_named(bad):
    table = pd.DataFrame([[1.0, 2], [3, bad]], ["a", "b"], ["x", "y"])
    with pytest.raises(ValueError, match=r"'b'.*'y'"):
        nc.check(table, 1)


def test_running_out_of_iterations_is_reported(monkeypatch):
    monkeypatch.setattr(estimator, "_MOST_ITERATIONS", 2)
    fit = nc.fit(toys.counts(), 3, n_starts=1, tol=1e-9, seed=0)
    assert not fit.converged and "NOT converged" in repr(fit)


@pytest.mark.parametrize("family", ["multinomial", nc.NegativeBinomial("term"), nc.Tweedie(1.5)])
def test_save_and_load(family, tmp_path):
    X = nc.Counts(toys.counts(size=3), terms=[f"<b>{i}/é" for i in range(30)])
    prior = None if isinstance(family, nc.Tweedie) else nc.Prior(0.7)
    fit = nc.fit(X, 3, family=family, prior=prior, seed=0)
    fit.save(tmp_path / "fit.nc")
    loaded = nc.Fit.load(tmp_path / "fit.nc")
    assert loaded.to_dataset().identical(fit.to_dataset())
    assert (loaded.family, loaded.prior, loaded.record) == (fit.family, prior, fit.record)
    assert repr(loaded) == repr(fit) and "<b>" not in loaded._repr_html_()
    assert loaded.top_terms(2).iloc[0, 0] == X.terms[int(fit.factors[:, 0].argmax("term"))]


def test_a_newer_format_is_refused(tmp_path):
    dataset = nc.fit(toys.counts(), 1).to_dataset().assign_attrs(nmfcheck_format=99)
    dataset.to_netcdf(tmp_path / "fit.nc", engine="h5netcdf")
    with pytest.raises(ValueError, match="newer"):
        nc.Fit.load(tmp_path / "fit.nc")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("power", [0, 1.5, 2])
@pytest.mark.parametrize("scale", [1e-3, 1e4])
def test_beta_divergence_fits_are_as_good_as_scikit_learns(power, scale):
    from sklearn.metrics import mean_tweedie_deviance

    X = scale * np.random.default_rng(0).gamma(10, toys.rates() / 10 + 0.01)
    theirs = NMF(3, solver="mu", beta_loss=2 - power, init="nndsvda", max_iter=1000, tol=1e-7)
    fit = nc.fit(X, 3, family=nc.Tweedie(power), seed=0)
    ours, peer = (
        X.size * mean_tweedie_deviance(X.ravel(), rates.ravel(), power=power)
        for rates in (toys.rates_of(fit), theirs.fit_transform(X) @ theirs.components_)
    )
    assert fit.deviance == pytest.approx(ours) and ours <= peer * (1 + 1e-4)


def test_log_likelihoods_of_the_families_match_scipy():
    X, fit = toys.counts(size=4) + 1, nc.fit(toys.counts(size=4) + 1, 3, seed=0)
    rates = toys.rates_of(fit)
    for family, law in {
        "negative_binomial": stats.nbinom(4, 4 / (4 + rates)).logpmf,
        "gaussian": stats.norm(rates, 0.5).logpdf,
        "gamma": stats.gamma(4, scale=rates / 4).logpdf,
    }.items():
        other = nc.Fit.from_factors(fit.loadings, fit.factors, family=family, dispersion=0.25)
        np.testing.assert_allclose(other.log_likelihood(X), law(X).sum(axis=1))


def test_the_compound_poisson_law_has_its_mass_mean_and_variance():
    def density(x):
        return np.exp(nc.Tweedie(1.4).log_prob(np.array(x), np.array(2.0), np.array(0.8)))

    moments = [integrate.quad(lambda x, n=n: x**n * density(x), 0, 80)[0] for n in range(3)]
    np.testing.assert_allclose(moments, [1 - density(0.0), 2, 4 + 0.8 * 2**1.4], rtol=1e-6)


@pytest.mark.parametrize("by", ["shared", "term", "doc"])
def test_the_dispersion_is_recovered(by):
    """The bounds are over four standard errors wide."""
    rng = np.random.default_rng(0)
    truth = {
        "shared": 0.3,
        "term": np.tile([0.1, 0.6], 50),
        "doc": np.tile([[0.1], [0.6]], (50, 1)),
    }
    X = rng.poisson(rng.gamma(1 / truth[by], truth[by] * toys.rates(100, 100, length=3000)))
    found = nc.fit(X, 3, family=nc.NegativeBinomial(by), seed=0).dispersion.values.ravel()
    if by == "shared":
        assert found[0] == pytest.approx(0.3, rel=0.12)
    else:
        assert found[::2].mean() < 0.2 and 0.42 < found[1::2].mean() < 0.75


def test_the_search_beats_fasttopics_on_real_text():
    """fastTopics 0.7-24's default fit of these passages at k = 20 ends at that deviance."""
    counts = nc.datasets.state_of_the_union(300)
    assert max(nc.fit(counts, 20, seed=seed).deviance for seed in range(3)) < 92_102


@pytest.mark.parametrize("density", [0.05, 1])
def test_least_squares_is_stationary_on_sparse_and_on_large_dense_values(density):
    rng = np.random.default_rng(0)
    X = rng.random((600, 2)) @ rng.random((2, 500)) * (rng.random((600, 500)) < density)
    X += 0.1 * rng.normal(size=X.shape) * (X != 0)
    fit = nc.fit(X, 2, family="gaussian", tol=1e-6, seed=0)
    assert fit.history["deviance"].iloc[-1] == pytest.approx(np.sum((X - toys.rates_of(fit)) ** 2))
    exact = [optimize.nnls(fit.factors.values, row)[0] for row in X[:20]]
    np.testing.assert_allclose(fit.loadings[:20], exact, atol=0.01 * np.max(exact))


def test_one_huge_document_takes_one_topic():
    """It can have a topic to itself, which leaves the others' deviance under the other topics."""
    X = nc.datasets.state_of_the_union(100).matrix.toarray()
    X[0] *= 1000
    assert nc.fit(X, 10, seed=0).deviance < 1.02 * nc.fit(X[1:], 9, seed=0).deviance
