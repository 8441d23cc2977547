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
from numpyro.infer.util import log_density
from scipy import optimize, sparse, special, stats

import nmfcheck_ppl as nc
from benchmarks import cases, user_models
from nmfcheck_ppl import workflow
from nmfcheck_ppl.fits.prediction import MomentPrediction, Moments
from nmfcheck_ppl.kernels.batch import CountBatch
from nmfcheck_ppl.models.choice import ModelChoice
from nmfcheck_ppl.results.inference_data import groups_of, with_groups
from nmfcheck_ppl.statistics.shape import LOWER_TAIL

from . import toys

DEPTH, RNG = np.linspace(0.5, 4, 30), np.random.default_rng(0)
KWARGS = {"depth": DEPTH, "n_terms": 20, "k": 3}


def with_offset(depth, n_terms, k):
    loadings = numpyro.sample("loadings", dist.Gamma(1.0, 1.0).expand([len(depth), k]).to_event(2))
    factors = numpyro.sample("factors", dist.Gamma(1.0, 1.0).expand([n_terms, k]).to_event(2))
    numpyro.sample("counts", dist.Poisson(depth[:, None] * (loadings @ factors.T)))


def fitted(counts, model, kwargs=None):
    return ModelChoice(model=model, model_kwargs=kwargs).fitted(counts, 0, False)


RATES = DEPTH[:, None] * (RNG.gamma(1, 1, (30, 3)) @ RNG.gamma(1, 1, (3, 20)))
X = np.random.default_rng(1).poisson(RATES)
OFFSET = {"model": with_offset, "model_kwargs": KWARGS, "seed": 0}
QUICK = {"n_outer": 39, "chains": 1, "draws": 20, "warmup": 100, "seed": 0}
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

    vector = fitted(X, with_offset, KWARGS).replicator.vector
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
    own = fitted(X, with_offset, KWARGS).replicator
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
    assert groups["mode"]["factors"].dims == ("term", "topic")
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
    own = fitted(counts, by_term(law)).replicator
    draws = own.simulate(np.random.default_rng(0).spawn(300), own.estimate(300)).dense_rows(0, 3600)
    expected = law(own.program.sites(own.vector)["rates"])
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
        own = fitted(counts, by_term(partial(law, totals))).replicator
        replicates = own.simulate(np.random.default_rng(0).spawn(2), own.estimate(2))
        assert (replicates.row_totals == totals).all()


def test_a_failing_predictive_check_leaves_the_bootstrap_and_the_posterior(monkeypatch):
    monkeypatch.setattr(workflow, "add_predictive_groups", lambda *_: 1 / 0)
    with pytest.warns(UserWarning, match="'predictive' could not run.*ZeroDivisionError"):
        idata = nc.check(SMALL, model=BY_TERM, n_outer=4, chains=1, draws=4, warmup=150, seed=0)
    assert {"bootstrap", "posterior", "left_out"} <= groups_of(idata).keys()


def test_posterior_and_predictive_checks():
    """The posterior is a known Gamma. Fails by chance about once in 2,000 seeds."""
    idata = nc.sample_posterior(SMALL, model=BY_TERM, chains=2, draws=300, warmup=150, seed=0)
    with pytest.raises(ValueError, match="Pass the model="):
        nc.predictive_checks(SMALL, idata)
    with pytest.raises(ValueError, match="needs sites named 'loadings' and 'factors'"):
        nc.mimno_blei(SMALL, idata)
    groups = groups_of(nc.predictive_checks(SMALL, idata, model=BY_TERM, seed=0))
    assert "held_out_dispersion" in groups["predictive"].indexes["statistic"]
    exact, rates = stats.gamma(2 + SMALL.sum(axis=0), scale=1 / 12.1), groups["posterior"]["rates"]
    assert (abs(rates.mean(("chain", "draw")) - exact.mean()) < 0.25 * exact.std()).all()
    expected = stats.poisson.logpmf(SMALL, rates.values[1, 7]).ravel()
    np.testing.assert_allclose(groups["log_likelihood"]["counts"][1, 7], expected)
    assert (
        groups["posterior"].attrs["max_r_hat"] < 1.05 and abs(groups["predictive"]["z"]).max() < 4
    )


@pytest.mark.integration
def test_a_model_with_topics_gets_every_check_and_the_counts_labels(tmp_path):
    matrix = user_models.draw("poisson", "missing topic", np.random.default_rng(0))
    counts = nc.Counts(
        matrix, docs=[f"d{i}" for i in range(40)], metadata={"half": np.arange(40) % 2}
    )
    idata = nc.check(counts, model=user_models.poisson, group_by="half", **QUICK)
    nc.save_result(idata, tmp_path / "result.nc")
    loaded = nc.load_result(tmp_path / "result.nc")
    groups = groups_of(loaded)
    assert groups.keys() >= {"fit", "misfit", "group_test", "held_out", "mimno_blei"}
    assert "left_out" not in groups
    assert groups["posterior"]["loadings"].dims == ("chain", "draw", "samples", "topics")
    assert groups["mode"].indexes["samples"].equals(counts.docs)
    assert groups["predictive"]["z"].sel(statistic="held_out_dispersion") > 3
    text = nc.summary(loaded)
    assert (
        "All 3 topics" in text and "too few topics" in text and "give your model 4 topics" in text
    )
    assert nc.mimno_blei(counts, loaded, seed=0)["mimno_blei"]["mi"].equals(
        groups["mimno_blei"]["mi"]
    )
    nc.report(loaded, tmp_path / "report.html")


def test_offsets_are_folded_into_the_topics():
    groups = groups_of(nc.bootstrap(X, n_outer=4, **OFFSET))
    mode, fit = groups["mode"], groups["fit"]
    expected = DEPTH[:, None] * mode["loadings"].values @ mode["factors"].values.T
    np.testing.assert_allclose(fit["loadings"].values @ fit["factors"].values.T, expected)


def test_a_negative_binomial_with_excess_zeros_is_told_so():
    counts = user_models.draw("negative_binomial", "zeros", np.random.default_rng(0))
    idata = nc.bootstrap(counts, model=user_models.negative_binomial, n_outer=39, seed=0)
    assert idata["bootstrap"]["statistic"].values[0] == "lower_tail"
    ours = nc.fit(counts, 3, family="negative_binomial", seed=0).dispersion
    assert float(idata["fit"]["dispersion"]) == pytest.approx(float(ours), rel=0.25)
    text = nc.summary(idata)
    assert "Likely cause: excess zeros" in text and "docs/recipes.md" in text


def test_a_true_zero_inflated_model_has_a_centred_statistic():
    """Its null mean is what lets refits be unbiased. Fails by chance once in 10,000 seeds."""
    rng, rates, lost = np.random.default_rng(0), toys.rates(length=300), np.full((40, 30), 0.2)
    mean, square = (1 - lost) * rates, (1 - lost) * (rates + 1.1 * rates**2)
    dense = rng.negative_binomial(10, 10 / (10 + rates), (100, 40, 30))
    dense *= rng.random(dense.shape) > lost
    counts = CountBatch.join([CountBatch.of(sparse.csr_array(X)) for X in dense])
    prediction = MomentPrediction(counts, [Moments({}, mean, square - mean**2, lost)] * 100)
    values = LOWER_TAIL.value(prediction)
    assert abs(values.mean()) < 0.4 * values.std()


def with_size(prior):
    return lambda rates: dist.NegativeBinomial2(rates, numpyro.sample("size", prior))


@pytest.mark.parametrize(
    ("law", "statistic"),
    [
        (with_size(dist.LogNormal(2.0, 2.0)), "lower_tail"),
        (with_size(dist.LogNormal(4.0, 0.01)), "dispersion"),
        (lambda rates: dist.NegativeBinomial2(rates, 3.0), "dispersion"),
        (
            lambda r: dist.ZeroInflatedPoisson(numpyro.sample("gate", dist.Beta(1, 9)), r),
            "dispersion",
        ),
    ],
    ids=["a fitted size", "a tight prior", "a given size", "a gate for zeros"],
)
def test_the_verdict_s_statistic_suits_the_noise(law, statistic):
    def model():
        rates = numpyro.sample("rates", dist.Gamma(2.0, 0.1).expand([3]).to_event(1))
        numpyro.sample("counts", law(rates * jnp.ones((60, 1))))

    counts = cases.negative_binomial(np.tile([10.0, 20, 50], (60, 1)), 10, np.random.default_rng(0))
    assert fitted(counts, model).verdict_statistic.name == statistic


def test_a_fitted_precision_of_shares_counts_as_the_size_of_the_noise():
    def model():
        precision = numpyro.sample("precision", dist.LogNormal(5.0, 2.0))
        numpyro.sample("counts", dist.DirichletMultinomial(precision * np.ones((30, 20)), 400))

    rng = np.random.default_rng(0)
    counts = rng.multinomial(400, rng.dirichlet(np.full(20, 30), 30))
    assert fitted(counts, model).verdict_statistic.name == "lower_tail"


def test_a_check_that_cannot_run_says_what_it_lacked():
    model = by_term(lambda rates: dist.Multinomial(SMALL.sum(axis=1), rates / rates.sum()))
    idata = nc.check(SMALL, model=model, group_by=np.arange(12) % 2, **QUICK)
    reasons = groups_of(idata)["left_out"]["reason"].to_series()
    assert set(reasons.index) == {"topics", "group_test", "held_out", "mimno_blei"}
    assert "`loadings`" in reasons["mimno_blei"] and "MultinomialProbs ties" in reasons["held_out"]
    assert "could not run" in nc.summary(idata)


def test_a_model_without_topics_gets_a_cause():
    def independence():
        rows = numpyro.sample("rows", dist.Exponential(0.01).expand([40, 1]).to_event(2))
        columns = numpyro.sample("columns", dist.Exponential().expand([30]).to_event(1))
        numpyro.sample("counts", dist.Poisson(rows * columns))

    counts = user_models.draw("poisson", "none", np.random.default_rng(0))
    text = nc.summary(nc.bootstrap(counts, model=independence, n_outer=39, seed=0))
    assert "Likely cause: missing structure" in text


def test_hidden_cells_do_not_reach_the_density():
    program, seen = fitted(SMALL, BY_TERM).program, np.random.default_rng(0).random((12, 3)) < 0.7
    rates = np.array([2.0, 5.0, 20.0])
    with jax.enable_x64(True):
        density = log_density(program, (SMALL + 99 * ~seen, seen), {}, {"rates": rates})[0]
    prior = stats.gamma.logpdf(rates, 2, scale=10).sum()
    weights = stats.poisson.logpmf(SMALL, rates) + special.gammaln(SMALL + 1)
    assert density == pytest.approx(weights[seen].sum() + prior)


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
