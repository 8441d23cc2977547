"""The NumPyro programs: their densities, their use with NumPyro, and that `fit` maximises them."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO
from numpyro.infer.autoguide import AutoDelta
from numpyro.infer.util import log_density, potential_energy, unconstrain_fn
from numpyro.optim import Adam
from scipy import sparse, stats

import nmfcheck_ppl as nc
from nmfcheck_ppl.models import negative_binomial_nmf, poisson_nmf, topic_model

K = 2
RNG = np.random.default_rng(0)
LOADINGS, FACTORS = RNG.gamma(1, 4, (25, K)), RNG.dirichlet(np.full(40, 0.5), K).T
X = RNG.poisson(LOADINGS @ FACTORS.T)
X = X[X.any(axis=1)][:, X.any(axis=0)]
SPARSE = sparse.csr_array(X)
PRIOR = nc.Prior().scaled_to(X, K)
PROGRAMS = {"poisson": poisson_nmf, "multinomial": topic_model}


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def likelihood(model, sites, counts=SPARSE, **kwargs):
    site = handlers.trace(handlers.substitute(model, sites)).get_trace(PRIOR, counts, **kwargs)
    return site["counts"]["fn"].log_prob(site["counts"]["value"])


def sites_of(fit):
    factors = fit.factors.values
    return {
        "loadings": fit.loadings.values,
        "factors": factors.T if str(fit.family) == "multinomial" else factors,
    }


@pytest.mark.parametrize("counts", [X, SPARSE], ids=["dense", "sparse"])
def test_densities_match_scipy(counts):
    assert SPARSE.nnz < X.size / 4  # so that the sparse path is taken
    rng = np.random.default_rng(1)
    shares, topics = rng.dirichlet([1] * K, len(X)), rng.dirichlet([1] * X.shape[1], K)
    loadings, totals = 5 * shares, X.sum(axis=1)
    rates, sites = loadings @ topics, {"loadings": loadings, "factors": topics.T}
    joint = (
        stats.poisson.logpmf(X, rates).sum()
        + stats.gamma.logpdf(loadings, 0.5, scale=2 * totals[:, None] / K).sum()
        + stats.gamma.logpdf(topics, 0.5, scale=2 * X.sum(axis=0) / X.sum()).sum()
    )
    assert log_density(poisson_nmf, (PRIOR, counts), {}, sites)[0] == pytest.approx(joint)
    assert likelihood(
        topic_model, {"loadings": shares, "factors": topics}, counts
    ) == pytest.approx(stats.multinomial.logpmf(X, totals, shares @ topics).sum())
    for by, shape in {"shared": (1, 1), "doc": (len(X), 1), "term": (1, X.shape[1])}.items():
        size = rng.uniform(1, 5, shape)
        sites |= {"dispersion": 1 / size, "dispersion_level": 1.0}
        assert likelihood(negative_binomial_nmf, sites, counts, by=by) == pytest.approx(
            stats.nbinom.logpmf(X, size, size / (size + rates)).sum()
        )


@pytest.mark.parametrize("family", PROGRAMS)
def test_minimum_kl_fit_meets_the_kkt_conditions(family):
    sites = sites_of(nc.fit(X, K, family=family, tol=1e-9, seed=0))
    gradients = jax.jit(jax.grad(lambda s: likelihood(PROGRAMS[family], s)))(sites)
    # The multinomial density ignores scale, so the simplex's Lagrange multipliers are 0.
    for name, gradient in gradients.items():
        assert np.abs(gradient * sites[name]).max() < 1e-3
        assert gradient.max() < 1e-2


@pytest.mark.parametrize("family", PROGRAMS)
def test_map_fit_has_stationary_potential_energy(family):
    model, args = PROGRAMS[family], (PRIOR, SPARSE)
    slope = jax.jit(jax.grad(lambda z: potential_energy(model, args, {}, z)))

    def steepest(prior):
        fit = nc.fit(X, K, family=family, prior=prior, tol=1e-9, seed=0)
        gradients = slope(unconstrain_fn(model, args, {}, sites_of(fit)))
        return max(np.abs(gradient).max() for gradient in gradients.values())

    assert steepest(nc.Prior()) < 1e-3
    assert steepest(nc.Prior(1.0, 1.0)) > 0.1


@pytest.mark.parametrize("model", [poisson_nmf, topic_model])
def test_sparse_likelihood_builds_no_dense_matrix(model):
    counts = sparse.eye_array(3000, 2000, dtype=int, format="csr")
    prior = nc.Prior().scaled_to(counts, K)
    factors = np.ones((2000, K)) / 2000
    sites = {"loadings": np.ones((3000, K)) / K, "factors": factors}
    sites["factors"] = factors.T if model is topic_model else factors
    program = jax.make_jaxpr(jax.grad(lambda s: log_density(model, (prior, counts), {}, s)[0]))
    assert "3000,2000" not in str(program(sites))


def test_zero_rate_with_zero_count_has_a_finite_gradient():
    sites = {"loadings": jnp.eye(2), "factors": jnp.eye(2)}
    counts, prior = np.eye(2, dtype=int), nc.Prior().scaled_to(np.eye(2), 2)

    def total(sites):
        trace = handlers.trace(handlers.substitute(poisson_nmf, sites)).get_trace(prior, counts)
        return trace["counts"]["fn"].log_prob(counts)

    value, gradients = jax.value_and_grad(total)(sites)
    assert value == pytest.approx(-2) and np.isfinite(gradients["loadings"]).all()


@pytest.mark.parametrize("model", [poisson_nmf, topic_model, negative_binomial_nmf])
def test_predictive_simulates_the_counts(model):
    """Fails by chance about once in 10,000 seeds."""
    draws = jax.jit(Predictive(model, num_samples=200))(jax.random.key(0), PRIOR)
    assert draws["counts"].shape == (200, *X.shape)
    totals = np.asarray(draws["counts"]).sum(axis=2)
    if model is topic_model:
        assert (totals == X.sum(axis=1)).all()
    else:
        expected = np.einsum("sdk,stk->s", draws["loadings"], draws["factors"])
        assert abs(stats.ttest_1samp(totals.sum(axis=1) - expected, 0).statistic) < 4


@pytest.mark.integration
def test_svi_runs_on_sparse_counts():
    svi = SVI(topic_model, AutoDelta(topic_model), Adam(0.1), Trace_ELBO())
    run = jax.jit(lambda key: svi.run(key, 100, PRIOR, SPARSE, progress_bar=False).losses)
    losses = run(jax.random.key(0))
    assert losses[-1] < losses[0] - 50


def test_nuts_runs_on_sparse_counts():
    kernel = NUTS(poisson_nmf, max_tree_depth=4)
    mcmc = MCMC(kernel, num_warmup=20, num_samples=5, progress_bar=False)
    mcmc.run(jax.random.key(0), PRIOR, SPARSE)
    assert np.isfinite(mcmc.get_samples()["loadings"]).all()


def test_counts_of_another_shape_are_refused():
    with pytest.raises(ValueError, match="but the prior is"):
        likelihood(poisson_nmf, sites_of(nc.fit(X, K, seed=0)), X[1:])


def test_fit_and_bootstrap_import_neither_numpyro_nor_arviz():
    code = (
        "import sys, nmfcheck_ppl as nc\n"
        "nc.bootstrap([[5, 1, 2], [1, 4, 2], [3, 3, 1]], 1, n_outer=4, seed=0)\n"
        "assert 'numpyro' not in sys.modules and 'arviz' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
