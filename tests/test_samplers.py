"""Gibbs and HMC draw from the right distribution."""

from dataclasses import replace

import arviz as az
import jax
import numpy as np
import pytest
from numpyro.infer import MCMC
from scipy import sparse, stats

import nmfcheck_ppl as nc
from nmfcheck_ppl.checks.mimno_blei.topic_tables import tokens_by_topic
from nmfcheck_ppl.families.family import as_family
from nmfcheck_ppl.kernels.allocation import Tokens, allocate
from nmfcheck_ppl.kernels.dense_loss import dense_gradient, dense_loss
from nmfcheck_ppl.kernels.gamma import standard_gammas
from nmfcheck_ppl.kernels.shears import shear_topics
from nmfcheck_ppl.parameters.estimates import Estimates
from nmfcheck_ppl.posterior.gibbs import sweep
from nmfcheck_ppl.posterior.hmc import transition
from nmfcheck_ppl.posterior.hmc_layout import Layout
from nmfcheck_ppl.posterior.hmc_tuning import Tuning
from nmfcheck_ppl.posterior.target import Target


@pytest.mark.parametrize("shape", [0.05, 0.5, 0.9, 1.0, 1.5, 40.0])
def test_gamma_variates(shape):
    """Each fails by chance once in 10,000 seeds."""
    draws = standard_gammas(np.random.default_rng(0), np.full((500, 100), shape))
    assert stats.kstest(draws.ravel(), stats.gamma(shape).cdf).pvalue > 1e-4


@pytest.mark.parametrize("k", [1, 3, 8, 19])
def test_allocation_keeps_the_margins_and_has_the_right_means(k):
    """Fails by chance about once in 5,000 seeds."""
    rng = np.random.default_rng(k)
    counts = np.array([[1, 0, 7, 300], [0, 0, 0, 0], [48, 49, 2, 0]])
    loadings, factors = rng.uniform(0.2, 1, (3, k)), rng.uniform(0.2, 1, (4, k))
    tokens = Tokens.of(sparse.csr_array(counts))
    by_doc, by_term = map(
        np.array, zip(*(allocate(rng, tokens, loadings, factors) for _ in range(2000)), strict=True)
    )
    assert (by_doc.sum(axis=2) == counts.sum(axis=1)).all()
    assert (by_term.sum(axis=2) == counts.sum(axis=0)).all()
    expected = (counts / (loadings @ factors.T))[:, :, None] * loadings[:, None] * factors
    for found, mean in ((by_doc, expected.sum(axis=1)), (by_term, expected.sum(axis=0))):
        assert (np.abs(found.mean(axis=0) - mean) <= 4.7 * np.sqrt(mean / 2000)).all()


@pytest.mark.parametrize("k", [1, 4])
def test_each_cells_tokens_are_split_by_the_topics_rates(k):
    """Fails by chance about once in 10,000 seeds."""
    rng, counts, n = np.random.default_rng(k), np.array([[1, 0, 7], [300, 2, 1]]), 4000
    loadings, factors = rng.uniform(0.2, 1, (2, k)), rng.uniform(0.2, 1, (3, k))
    estimates = Estimates.of(np.tile(loadings, (n, 1))[None], factors[None])
    tables = tokens_by_topic(sparse.csr_array(np.tile(counts, (n, 1))), estimates, rng)
    parts = np.stack([table.toarray() for table in tables], axis=2).reshape(n, 2, 3, k)
    assert (parts.sum(axis=3) == counts).all()
    expected = (counts / (loadings @ factors.T))[:, :, None] * loadings[:, None] * factors
    assert (np.abs(parts.mean(axis=0) - expected) <= 4.6 * np.sqrt(expected / n) + 1e-9).all()


@pytest.mark.parametrize("family", ["poisson", "negative_binomial:doc", "bursty"])
def test_hmc_has_scipys_likelihood_and_shears_keep_it(family):
    """The terms fill two tiles, and neither side fills whole lanes."""
    rng, family, groups = np.random.default_rng(0), as_family(family), np.arange(19) % 3
    counts = rng.poisson(rng.gamma(1, 20, (19, 301)))
    prior = nc.Prior(3, 3).scaled_to(counts, 3, adjust_for=groups if family.dispersion_by else None)
    layout = Layout(target := Target(sparse.csr_array(counts), family, prior))
    state = target.draw_from_prior(rng)
    likelihood, values = layout.likelihood(state), layout.values(state, rng)

    def scipys_loss(values):
        rates = values[:, layout.docs].T @ values[:, layout.terms]
        if not family.dispersion_by:
            return -stats.poisson.logpmf(counts, rates).sum()
        rates *= state.adjustments[groups]
        odds = state.dispersion * (1 if family.skips_zeros else rates)
        return -stats.nbinom.logpmf(counts, rates / odds, 1 / (1 + odds)).sum()

    way = values * rng.uniform(0, 1e-5, values.shape)
    change = scipys_loss(values + way) - scipys_loss(values - way)
    ends = dense_loss(likelihood, values + way), dense_loss(likelihood, values - way)
    assert ends[0] - ends[1] == pytest.approx(change, rel=1e-3)
    assert 2 * np.sum(dense_gradient(likelihood, values) * way) == pytest.approx(change, rel=1e-3)
    sheared = values.copy()
    shear_topics(rng, sheared, layout.priors, layout.terms.start)
    assert np.abs(sheared - values).max() > 1e-3 and sheared.min() >= 0
    assert scipys_loss(sheared) == pytest.approx(scipys_loss(values), rel=1e-12)


def by_gibbs(target, state, rng):
    for _ in range(3):
        state = sweep(target, state, rng)
    return state


def by_hmc(target, state, rng):
    """Its tuning may depend on the counts but not on the state, and has every part in use."""
    layout, other = Layout(target), sweep(target, target.draw_from_prior(rng), rng)
    tuning = Tuning.first(layout, layout.values(other, rng), 0)
    blocks = tuning.metric.blocks.copy()
    blocks[0, 1] = -0.3 * blocks[0, 0]
    metric = tuning.metric._replace(blocks=blocks, speeds=np.full((2, 2), 0.1))
    return transition(layout, state, tuning._replace(metric=metric), rng)[0]


@pytest.mark.parametrize(
    ("advance", "family", "n_fixed", "hides", "adjusts"),
    [
        (by_gibbs, "poisson", 0, False, False),
        (by_gibbs, "poisson", 1, True, False),
        (by_gibbs, "poisson", 0, False, True),
        (by_gibbs, "multinomial", 0, False, False),
        (by_gibbs, "negative_binomial", 0, True, True),
        (by_gibbs, "negative_binomial:term", 0, False, False),
        (by_gibbs, "negative_binomial:doc", 1, False, False),
        (by_gibbs, "bursty", 0, False, False),
        (by_gibbs, "bursty:shared", 1, True, True),
        (by_hmc, "poisson", 0, False, False),
        (by_hmc, "multinomial", 0, False, False),
        (by_hmc, "multinomial", 1, False, False),
        (by_hmc, "negative_binomial", 1, False, True),
        (by_hmc, "bursty", 0, False, False),
    ],
)
def test_geweke(advance, family, n_fixed, hides, adjusts):
    """Parameters from the prior, counts from them, then a sampler: the joint law must be unchanged.

    Each compares 6 statistics at 4 standard errors, and fails by chance once in 2,500 seeds.
    """
    rng, family = np.random.default_rng(0), as_family(family)
    totals = np.array([6.0, 15, 120]), np.array([2.0, 5, 9, 20])
    prior = nc.Prior(0.5, 1.3).for_totals(*totals, 2, np.full((4, n_fixed), 0.25))
    prior = prior.adjusted(np.array([0, 1, 0]), 2, 0.5) if adjusts else prior
    masks = np.array([True, False, False]), np.array([False, True, True, False])
    blank = Target(sparse.csr_array((3, 4)), family, prior, masks if hides else None)

    def rates_of(state):
        return state.loadings @ state.factors.T * (state.adjustments[[0, 1, 0]] if adjusts else 1)

    def describe(state, counts):
        rates = rates_of(state)
        logs = np.log([state.loadings[0, 1], state.factors[1, 1], state.dispersion[0, 0]])
        misfit = np.sqrt(counts) - np.sqrt(rates * (totals[0][:, None] ** family.fixes_totals))
        return [
            *logs,
            np.log(state.adjustments[1, 1]) if adjusts else logs[2] ** 2,
            np.log(rates[2, 3]),
            np.abs(misfit).sum(),
        ]

    changes = []
    for _ in range(700):
        state = blank.draw_from_prior(rng)
        rates = rates_of(state)
        if family.fixes_totals:
            counts = rng.multinomial(totals[0].astype(int), rates)
        elif family.dispersion_by:
            odds = state.dispersion * (1 if family.skips_zeros else rates)
            counts = rng.poisson(rng.gamma(rates / odds, odds))
        else:
            counts = rng.poisson(rates)
        before = describe(state, counts)
        target = replace(blank, matrix=sparse.csr_array(counts * ~(np.outer(*masks) & hides)))
        changes.append(np.subtract(describe(advance(target, state, rng), counts), before))
    changes = np.array(changes)[:, : 5 if hides else 6]  # the last looks at the hidden counts
    assert (np.abs(changes.mean(axis=0)) <= 4 * changes.std(axis=0) / np.sqrt(len(changes))).all()
    assert changes[:, :2].std(axis=0).min() > 0.3


@pytest.mark.parametrize(
    ("family", "groups"),
    [
        ("poisson", None),
        ("multinomial", None),
        ("negative_binomial:term", None),
        ("bursty", [0, 0, 1, 1] * 2),
    ],
)
@pytest.mark.integration
def test_both_agree_with_nuts(family, groups):
    """Means within 4.5 Monte Carlo errors: fails by chance about once in 1,000 seeds."""
    rng = np.random.default_rng(1)
    topics = np.array([[8, 6, 4, 1, 0.2, 0.2], [0.2, 0.2, 1, 4, 6, 8]])
    X = rng.poisson(np.vstack([np.eye(2), np.eye(2), rng.dirichlet([1, 1], 4)]) @ topics * 1.5)
    fit = nc.fit(X, 2, family=family, adjust_for=groups, seed=0)
    lengths = {"gibbs": (500, 50), "hmc": (300, 100), "nuts": (350, 300)}
    *ours, nuts = (
        nc.sample_posterior(X, fit=fit, sampler=name, chains=2, draws=n, warmup=warmup, seed=0)
        for name, (n, warmup) in lengths.items()
    )
    assert nuts["sample_stats"]["diverging"].mean() < 0.1
    *tables, reference = (az.summary(result, round_to="none") for result in (*ours, nuts))
    for table in tables:
        errors = np.hypot(table["mcse_mean"], reference["mcse_mean"])
        assert (abs(table["mean"] - reference["mean"]) < 4.5 * errors).all()
        assert 0.8 < (table["sd"] / reference["sd"]).median() < 1.25


@pytest.mark.parametrize("kernel", [nc.Gibbs, nc.HMC])
def test_kernel_runs_under_numpyro_mcmc(kernel):
    """With one topic the Dirichlet posterior is exact. Fails by chance once in 10,000 seeds."""
    X = np.array([[9, 1, 0], [4, 2, 3]])
    prior = nc.Prior().scaled_to(X, 1)
    thinning = 3 if kernel is nc.HMC else 1  # the test takes the draws to be independent
    lengths = {"num_warmup": 100, "num_samples": 400 * thinning, "thinning": thinning}
    mcmc = MCMC(kernel(nc.models.topic_model), **lengths, progress_bar=False)
    for counts in (X, X[:, ::-1]):
        mcmc.run(jax.random.key(0), prior, counts)
        shapes = prior.term_concentrations[0] + counts.sum(axis=0)
        exact = stats.beta(shapes[0], shapes[1:].sum())
        assert stats.kstest(mcmc.get_samples()["factors"][:, 0, 0], exact.cdf).pvalue > 5e-5
    assert az.from_numpyro(mcmc)["posterior"]["factors"].shape == (1, 400, 1, 3)
    with pytest.raises(ValueError, match="only the programs"):
        kernel(print)
