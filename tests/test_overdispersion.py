"""Bursty and negative binomial noise on sparse counts: their law, their fits and their cost."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpyro import handlers
from scipy import sparse, special, stats

import nmfcheck_ppl as nc
from benchmarks import cases
from nmfcheck_ppl.families.family import as_family
from nmfcheck_ppl.fits.fitted_topics import FittedTopics
from nmfcheck_ppl.kernels.bursts import count_bursts
from nmfcheck_ppl.kernels.cell_terms import BURSTY, cell
from nmfcheck_ppl.parameters.estimates import Estimates
from nmfcheck_ppl.results.inference_data import groups_of
from nmfcheck_ppl.solver import rare_terms

from . import toys


@given(st.integers(0, 10**5), st.floats(-8, 5), st.floats(-3, 3))
@settings(derandomize=True, deadline=None)
def test_the_bursty_cell_has_scipy_s_slope(x, log_rate, log_odds):
    rate, odds = np.array([10.0**log_rate]), np.array([10.0**log_odds])
    exact = (special.digamma(rate / odds + x) - special.digamma(rate / odds)) / odds
    assert -cell(BURSTY, np.array([float(x)]), rate, odds)[1] == pytest.approx(exact, rel=1e-3)


@pytest.mark.parametrize("family", ["bursty", "negative_binomial:term"])
def test_the_likelihood_is_scipy_s(family):
    X = toys.counts(length=30, size=1)
    fit = nc.fit(X, 2, family=family, seed=0)
    rates = toys.rates_of(fit)
    odds = fit.dispersion.values * (1 if family == "bursty" else rates)
    exact = stats.nbinom.logpmf(X, rates / odds, 1 / (1 + odds)).sum(axis=1)
    np.testing.assert_allclose(fit.log_likelihood(X), exact, rtol=1e-4)


@pytest.mark.parametrize(("count", "size"), [(5, 0.7), (3000, 2), (3000, 1e5)])
def test_numbers_of_bursts_have_their_mean_and_variance(count, size):
    """Each fails by chance once in 10,000 seeds."""
    chances = size / (size + np.arange(count))
    bursts = count_bursts(np.random.default_rng(0), np.full(4000, count), np.full(4000, size * 1.0))
    variance = chances @ (1 - chances)
    assert bursts.mean() == pytest.approx(chances.sum(), abs=4 * np.sqrt(variance / 4000))
    assert bursts.var() == pytest.approx(variance, rel=0.12)


@pytest.mark.integration
def test_nothing_bursty_forms_every_cell(monkeypatch):
    """Dense blocks are read only from corners of a bounded size."""
    rng = np.random.default_rng(0)
    X = sparse.random_array((2500, 3000), density=0.004, rng=rng).ceil()
    blocks, widths = Estimates.rate_blocks, []
    monkeypatch.setattr(
        Estimates, "rate_blocks", lambda e, i: widths.append(e.factors.shape[1]) or blocks(e, i)
    )
    idata = nc.check(X, 2, family="bursty", n_outer=2, chains=1, draws=4, warmup=0, seed=0)
    assert "left_out" not in groups_of(idata) and max(widths) <= 500
    prior = nc.Prior().scaled_to(X, 2)
    density = handlers.trace(handlers.seed(nc.models.bursty_nmf, 0)).get_trace(prior, X)["counts"]
    assert "2500,3000" not in str(
        jax.make_jaxpr(lambda: density["fn"].log_prob(density["value"]))()
    )


@pytest.mark.parametrize("family", ["bursty", "negative_binomial:term"])
def test_dispersions_by_term_recover_a_planted_spread_whatever_the_seed(family):
    rng = np.random.default_rng(0)
    rates, planted = toys.rates(600, 200, length=400), rng.lognormal(-1, 1, 200)
    odds = planted * (1 if family == "bursty" else rates)
    X = rng.poisson(rng.gamma(rates / odds, odds))
    first, second = (np.log(nc.fit(X, 3, family=family, seed=s).dispersion.values) for s in (0, 1))
    assert np.corrcoef(first, np.log(planted))[0, 1] > 0.9
    assert first.std() == pytest.approx(1, abs=0.2) and first.mean() == pytest.approx(-1, abs=0.2)
    np.testing.assert_allclose(first, second, atol=0.1)


@pytest.mark.parametrize("groups", [None, np.arange(600) % 3])
def test_skipping_the_rare_terms_zeros_ends_at_the_exact_optimum(groups, monkeypatch):
    X = nc.datasets.state_of_the_union(600)
    fit = nc.fit(X, 3, family="negative_binomial", adjust_for=groups, tol=1e-3, seed=0)
    topics = FittedTopics.of(X, fit)
    monkeypatch.setattr(rare_terms, "_FEWEST_CELLS", np.inf)
    null_sd = np.sqrt(2 * X.matrix.nnz)
    exact = topics.estimator(1e-3).descend(topics.data.batch, topics.estimates)
    assert 2 * exact.objective[0] == pytest.approx(topics.fit.deviance, abs=0.05 * null_sd)


def test_the_covering_cells_stand_for_all():
    """Fails by chance under once in 1,000 seeds."""
    rng, family = np.random.default_rng(0), as_family("negative_binomial")
    truth = cases.truth("300x1000", rng)
    estimates = Estimates.of(truth.loadings[None], truth.factors[None], 2)
    blocks = list(family.covering_cells(family.simulate(rng, estimates), estimates))
    assert sum(block.rates.size for block in blocks) < 0.15 * truth.rates.size
    for power in (1, 2):
        total = sum(np.sum(block.weights * block.rates**power) for block in blocks)
        assert total == pytest.approx(np.sum(truth.rates**power), rel=0.03)


@pytest.mark.parametrize("fault", ["none", "zeros", "topic"])
def test_the_bursty_verdict(fault):
    """The true model fails by chance once in 1,000 seeds."""
    rng = np.random.default_rng(0)
    X = cases.draw_family("bursty", toys.rates(150, 80, length=400), rng)
    X = cases.zero_inflated(X, 0.2, rng) if fault == "zeros" else X
    z = nc.bootstrap(X, 3 - (fault == "topic"), family="bursty", n_outer=39, seed=0)["bootstrap"][
        "z"
    ]
    assert abs(z[0]) < 3.5 if fault == "none" else z[0] > 5


def test_common_terms_of_low_dispersion_end_at_the_exact_optimum(monkeypatch):
    """As among genes: the rare ones are dispersed a thousand times more than the common ones."""
    rng, sizes = np.random.default_rng(0), np.r_[np.full(30, 10), np.full(1500, 0.05)]
    rates = rng.gamma(1, 1, (300, 4)) @ rng.gamma(1, 0.25, (4, len(sizes))) * sizes
    dispersions = np.where(sizes > 1, 0.005, 5)
    X = rng.poisson(rates * rng.gamma(1 / dispersions, dispersions, rates.shape))
    fit = nc.fit(X, 3, family="negative_binomial:term", n_starts=1, seed=0)
    topics = FittedTopics.of(nc.Counts(X), fit)
    monkeypatch.setattr(rare_terms, "_FEWEST_CELLS", np.inf)
    trace = topics.estimator(1e-3).descend(topics.data.batch, topics.estimates).traces[0][:, 0]
    assert trace[0] - trace[-1] < 2
