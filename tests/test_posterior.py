"""`sample_posterior` and `sample_prior`, as a user meets them."""

from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import nmfcheck_ppl as nc
from benchmarks import cases
from nmfcheck_ppl.fits.fitted_topics import prepare
from nmfcheck_ppl.models.factor_posterior import choose_sampler, choose_target
from nmfcheck_ppl.models.recorder import Recorder
from nmfcheck_ppl.posterior import chains
from nmfcheck_ppl.posterior.cell_sample import CellSample
from nmfcheck_ppl.results.inference_data import groups_of

SHORT = {"chains": 2, "draws": 30, "warmup": 20, "seed": 0, "progress": False}
RNG = np.random.default_rng(0)
TOPICS = RNG.dirichlet(np.full(12, 0.4), 2).T
X = RNG.poisson(RNG.gamma(0.7, 60, (15, 2)) @ TOPICS.T + 0.05)


def subject_of(counts, k):
    return prepare(counts, k, seed=0, progress=False)


def test_one_seed_gives_one_result_on_any_number_of_threads(monkeypatch):
    serial = groups_of(nc.sample_posterior(X, 2, **SHORT))
    with ThreadPoolExecutor(2) as pool:
        monkeypatch.setattr(chains, "thread_map", lambda f, items: list(pool.map(f, items)))
        threaded = groups_of(nc.sample_posterior(X, 2, **SHORT))
    for name in ("posterior", "posterior_states", "posterior_predictive", "log_likelihood"):
        xr.testing.assert_identical(serial[name], threaded[name])
    assert not np.array_equal(*serial["posterior"]["topic_share"].values)


def test_empty_rows_and_columns_keep_their_place_and_change_nothing():
    padded = pd.DataFrame(np.pad(X, ((1, 0), (0, 2)))).rename(
        index="d{}".format, columns="t{}".format
    )
    plain, result = (nc.sample_posterior(counts, 2, **SHORT) for counts in (X, padded))
    states = result["posterior_states"]
    assert states["doc"].values.tolist() == padded.index.tolist()
    assert not states["loadings"].sel(doc="d0").any() and not states["factors"][:, :, -2:].any()
    np.testing.assert_allclose(
        states["loadings"][:, :, 1:], plain["posterior_states"]["loadings"], 1e-3
    )
    cells = result["observed_data"]
    labels = zip(cells["cell_doc"].values, cells["cell_term"].values, strict=True)
    assert [padded.at[pair] for pair in labels] == cells["counts"].values.tolist()


def test_topics_are_aligned_and_their_scale_is_fixed():
    topics = subject_of(X, 2)
    loadings, factors, *rest = estimates = topics.estimates
    swapped = type(estimates)(loadings[:, :, ::-1], factors[:, :, ::-1], *rest)
    aligned = Recorder(topics, CellSample.of(topics.data)).align(swapped)
    np.testing.assert_array_equal(aligned.loadings, loadings)
    states = nc.sample_posterior(X, 2, **SHORT)["posterior_states"]
    np.testing.assert_allclose(states["factors"].sum("term"), 1, 1e-5)


def test_default_sampler_follows_the_size_of_the_counts():
    choices = {"hmc": nc.datasets.breast_cancer(), "gibbs": nc.datasets.state_of_the_union(200)}
    for sampler, counts in choices.items():
        assert choose_sampler(choose_target(subject_of(counts, 2), 0)[0]) == sampler


def test_shapes_are_learned_from_sparse_counts():
    """The truth has 0.4 and 0.5; the bounds are over four standard deviations away."""
    truth = cases.truth("300x1000", rng := np.random.default_rng(0))
    _, prior = choose_target(subject_of(cases.true_counts(truth, rng), truth.k), 0)
    assert 0.28 < prior.loadings_shape < 0.48 and 0.35 < prior.factors_shape < 0.7


def test_svi_finds_the_same_topics_and_leaves_jax_alone():
    svi = nc.sample_posterior(X, 2, sampler="svi", chains=1, draws=50, seed=0)
    gibbs = nc.sample_posterior(X, 2, **SHORT)
    means = (r["posterior_states"]["factors"].mean(("chain", "draw")) for r in (svi, gibbs))
    np.testing.assert_allclose(*means, atol=0.04)
    assert "max_r_hat" not in svi["posterior"].attrs and not jax.config.jax_enable_x64


@pytest.mark.parametrize("sampler", ["gibbs", "hmc", "nuts"])
def test_one_sample_under_fixed_factors(sampler):
    counts = np.random.default_rng(1).poisson([[3000, 1000] @ TOPICS.T])
    result = nc.sample_posterior(
        counts, fixed_factors=TOPICS, sampler=sampler, **SHORT | {"warmup": 100}
    )
    np.testing.assert_allclose(result["posterior_states"]["factors"][1, -1], TOPICS, 1e-5)
    assert result["posterior"]["topic_share"].sel(topic=0).mean() == pytest.approx(0.75, abs=0.05)


def test_negative_binomial_recovers_its_dispersion():
    """The posterior's standard deviation is about 0.04."""
    rng = np.random.default_rng(2)
    counts = cases.negative_binomial(rng.gamma(2, 1, (40, 2)) @ rng.gamma(2, 1, (2, 30)), 2, rng)
    result = nc.sample_posterior(counts, 2, family="negative_binomial", **SHORT)
    assert result["posterior"]["dispersion"].mean() == pytest.approx(0.5, abs=0.15)


def test_prior_predictive_has_the_scale_of_the_data():
    """Fails by chance less than once in 10,000 seeds."""
    result = nc.sample_prior(X, 2, idata=nc.sample_posterior(X, 2, **SHORT), seed=0)
    totals = result["prior_predictive"]["counts"].sum("cell")
    assert abs(totals.mean() - X.sum()) < 4 * totals.std() / np.sqrt(totals.size)
    assert set(result["prior"].data_vars) == set(result["posterior"].data_vars)
    tight = nc.sample_prior(X, 2, prior=nc.Prior(50, 50), seed=0)["prior_predictive"]["counts"]
    assert tight.sum("cell").std() < totals.std() / 3


def test_few_whole_states_are_kept_past_the_budget(monkeypatch):
    monkeypatch.setattr(chains, "_STATE_VALUES", 6 * sum(X.shape) * 2)
    result = nc.sample_posterior(X, 2, **SHORT)
    assert result["posterior_states"]["draw"].values.tolist() == [9, 19, 29]
    assert result["posterior"].sizes["draw"] == 30


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "gaussian"}, "gaussian family has no posterior"),
        ({"family": nc.Tweedie(1.5)}, "has no posterior"),
        ({"sampler": "mala"}, "sampler must be one of"),
        ({"chains": 0}, "chains must be"),
        ({"draws": 2.5}, "draws must be"),
        ({"warmup": -1}, "warmup must be"),
        ({"prior": 0.5}, "prior must be a Prior"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        nc.sample_posterior(X, 2, **options)
