"""A user's own NumPyro model."""

import pickle
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import xarray as xr
from scipy import optimize, stats

import nmfcheck_ppl as nc
from benchmarks import cases
from benchmarks.plugin_level import DEPTH, KWARGS, true_rates, with_offset
from nmfcheck_ppl.checks import predictive
from nmfcheck_ppl.reporting.bayesian_findings import bayesian_findings
from nmfcheck_ppl.results.inference_data import groups_of, with_groups

RATES = true_rates(np.random.default_rng(0))
X = np.random.default_rng(1).poisson(RATES)
OFFSET = {"model": with_offset, "model_kwargs": KWARGS, "seed": 0}
FIT = {"tol": 0.01, "seed": 0, "progress": False}
SMALL = np.random.default_rng(2).poisson([2, 5, 20], (12, 3))


def by_term(law=dist.Poisson, rate=0.1):
    def model():
        rates = numpyro.sample("rates", dist.Gamma(2.0, rate).expand([3]).to_event(1))
        with numpyro.plate("docs", 12):
            numpyro.sample("counts", law(rates).to_event(1 - law(rates).event_dim))

    return model


BY_TERM = by_term()


def test_the_mode_is_the_closed_form_one():
    mode = nc.bootstrap(SMALL, model=BY_TERM, n_outer=4, seed=0)["mode"]
    np.testing.assert_allclose(mode["rates"], (2 + SMALL.sum(axis=0)) / 12.1, 1e-3)
    assert not jax.config.jax_enable_x64


def test_the_mode_is_as_good_as_scipys():
    def potential(logs):
        loadings, factors = np.exp(logs[:90]).reshape(30, 3), np.exp(logs[90:]).reshape(20, 3)
        likelihood = stats.poisson.logpmf(X, DEPTH[:, None] * (loadings @ factors.T)).sum()
        return np.exp(logs).sum() - logs.sum() - likelihood

    vector = fit_own_model(X, with_offset, KWARGS, **FIT).vector
    assert potential(vector) - optimize.minimize(potential, vector, method="L-BFGS-B").fun < 0.01


def test_a_true_model_passes_and_an_overdispersed_one_fails():
    """Fails by chance about once in 5,000 seeds."""
    noisy = cases.negative_binomial(RATES, 5, np.random.default_rng(3))
    true, false = (nc.bootstrap(c, n_outer=39, **OFFSET)["bootstrap"] for c in (X, noisy))
    assert abs(true["z"][0]) < 4 and false["p_value"][0] == 0.05 and false["z"][0] > 5
    assert true.attrs["n_unconverged"] == 0


def test_it_compiles_once_and_notices_changed_arguments():
    calls, depth = [], DEPTH.copy()

    def counted():
        calls.append(1)
        numpyro.sample(
            "y",
            dist.Poisson(depth[:, None] * jnp.ones(20) * numpyro.sample("a", dist.Exponential())),
        )

    def scale(n_outer):
        return nc.bootstrap(X, model=counted, site="y", n_outer=n_outer, seed=0)["mode"]["a"].item()

    first, n_calls = scale(5), len(calls)
    scale(11)
    assert len(calls) == n_calls + 1  # only the check of the model
    depth *= 2
    assert scale(5) == pytest.approx(first / 2, rel=0.01)


def test_a_result_does_not_depend_on_the_batches_and_the_model_can_travel():
    few, many = (nc.bootstrap(X, n_outer=n, **OFFSET)["bootstrap"]["outer"] for n in (3, 10))
    np.testing.assert_allclose(few, many[:, :3], atol=1e-6)
    own = fit_own_model(X, with_offset, KWARGS, **FIT)
    assert pickle.loads(pickle.dumps(own)).program == own.program


def test_init_statistics_and_a_users_idata(tmp_path):
    theirs = xr.Dataset({"mu": (("chain", "draw"), np.ones((2, 3)))}, attrs={"by": "me"})
    idata = with_groups(None, {"posterior": theirs})
    result = nc.bootstrap(
        X, n_outer=4, init={"loadings": 1.0}, idata=idata,
        statistics={"top": lambda counts, sites: sites["factors"].max()}, **OFFSET,
    )  # fmt: skip
    nc.save_result(result, tmp_path / "result.nc")
    groups = groups_of(nc.load_result(tmp_path / "result.nc"))
    xr.testing.assert_identical(groups["posterior"], theirs)
    assert groups["bootstrap"]["observed"].sel(statistic="top") == groups["mode"]["factors"].max()
    assert list(groups_of(idata)) == ["posterior"]


@pytest.mark.parametrize(
    "law",
    [
        lambda rates: dist.NegativeBinomial2(rates, 3.0),
        lambda rates: dist.ZeroInflatedPoisson(0.3, rates),
        lambda rates: dist.HurdleNegativeBinomial2(0.3, rates, 3.0),
        lambda rates: dist.Multinomial(30, rates / rates.sum()),
    ],
    ids=["negative binomial", "zero-inflated", "hurdle", "multinomial"],
)
def test_replicates_have_the_sites_mean_and_variance(law):
    """Fails by chance about once in 2,000 seeds."""
    counts = np.random.default_rng(4).multinomial(30, [0.1, 0.3, 0.6], 12)
    own = fit_own_model(counts, by_term(law), **FIT)
    draws = own.simulate(np.random.default_rng(0).spawn(300), own.estimate(300)).reshape(-1, 3)
    expected = law(own.to_dataset()["rates"].values)
    assert (abs(draws.mean(axis=0) - expected.mean) < 4 * np.sqrt(expected.variance / 3600)).all()
    np.testing.assert_allclose(draws.var(axis=0), expected.variance, 0.17)


@pytest.mark.parametrize(
    "law",
    [
        lambda totals, rates: dist.Multinomial(totals, rates / rates.sum()),
        lambda totals, rates: dist.DirichletMultinomial(rates, totals),
    ],
    ids=["multinomial", "Dirichlet-multinomial"],
)
def test_a_law_with_totals_runs_on_a_second_data_set(law):
    for counts in (SMALL, SMALL[::-1] + 1):
        totals = counts.sum(axis=1)
        own = fit_own_model(counts, by_term(partial(law, totals)), **FIT)
        replicates = own.simulate(np.random.default_rng(0).spawn(2), own.estimate(2))
        assert (replicates.sum(axis=2) == totals).all()


def test_a_failing_predictive_check_leaves_the_bootstrap_and_the_posterior(monkeypatch):
    monkeypatch.setattr(predictive, "measure_pairs", lambda *_: 1 / 0)
    with pytest.warns(UserWarning, match="'predictive' could not run.*ZeroDivisionError"):
        idata = nc.check(SMALL, model=BY_TERM, n_outer=4, chains=1, draws=4, warmup=150, seed=0)
    assert {"bootstrap", "posterior", "left_out"} <= groups_of(idata).keys()


def test_posterior_and_predictive_checks():
    """The posterior is a known Gamma. Fails by chance about once in 2,000 seeds."""
    own = fit_own_model(SMALL, BY_TERM, **FIT)
    run = {"seed": 0, "progress": False}
    groups, vectors = own_posterior_groups(own, chains=2, draws=300, warmup=150, **run)
    groups |= own_predictive_groups(own, vectors, None, 0.05, **run)
    exact, rates = stats.gamma(2 + SMALL.sum(axis=0), scale=1 / 12.1), groups["posterior"]["rates"]
    assert (abs(rates.mean(("chain", "draw")) - exact.mean()) < 0.25 * exact.std()).all()
    expected = stats.poisson.logpmf(SMALL, rates.values[1, 7]).ravel()
    np.testing.assert_allclose(groups["log_likelihood"]["counts"][1, 7], expected)
    findings = bayesian_findings(groups)
    assert not findings.mixing.is_poor and (findings.predictive["z"].abs().dropna() < 4).all()


def observe(rate, law=dist.Poisson):
    numpyro.sample("counts", law(rate * jnp.ones(SMALL.shape)))


def positive():
    return numpyro.sample("rate", dist.Exponential())


def funnel():
    scale = numpyro.sample("scale", dist.HalfNormal(1.0))
    effects = numpyro.sample("effects", dist.Normal(0, scale).expand([12, 1]).to_event(2))
    observe(jnp.exp(effects) * SMALL.mean(axis=0))


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (BY_TERM, {"site": "y"}, "no sample site 'y'"),
        (BY_TERM, {"k": 2}, "model= replaces k"),
        (BY_TERM, {"init": {"mu": 1}}, "init must be a dict"),
        (BY_TERM, {"init": {"rates": -1}}, "strictly inside"),
        (BY_TERM, {"init": {"rates": [1, 2]}}, r"is \(2,\), not \(3,\)"),
        (None, {"k": 2, "init": {}}, "belong to model="),
        ("poisson", {}, "must be a NumPyro model function"),
        (with_offset, {}, "does not run with model_kwargs"),
        (with_offset, {"model_kwargs": KWARGS}, r"\(12, 3\)"),
        (lambda: observe(1.0), {}, "no latent site"),
        (lambda: observe(numpyro.param("rate", 1.0)), {}, "numpyro.param"),
        (lambda: observe(numpyro.sample("n", dist.Poisson(3.0))), {}, "discrete"),
        (lambda: observe(positive(), dist.Normal), {}, "not a distribution of counts"),
        (lambda: observe(positive(), lambda r: dist.Poisson(r).mask(SMALL > 0)), {}, "masked"),
        (lambda: observe(0 * positive()), {}, "not finite at any start"),
        (
            lambda: observe(numpyro.sample("r", dist.Exponential(np.ones((12, 3))))),
            {},
            "nothing to",
        ),
        (funnel, {}, "degenerate"),
    ],
)
def test_unsuitable_models_are_refused(model, options, message):
    with pytest.raises(ValueError, match=message):
        nc.bootstrap(SMALL, model=model, n_outer=4, seed=0, **options)
