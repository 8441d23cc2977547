"""Default chains run until they have mixed, and a result says so if they have not."""

import json
from dataclasses import replace
from functools import partial

import arviz as az
import numpy as np
import pytest
import xarray as xr

import nmfcheck_ppl as nc
from nmfcheck_ppl.fits.fitted_topics import prepare
from nmfcheck_ppl.models.factor_posterior import factor_posterior
from nmfcheck_ppl.models.recorder import Recorder
from nmfcheck_ppl.posterior.cell_sample import CellSample
from nmfcheck_ppl.posterior.chains import Goal, Schedule
from nmfcheck_ppl.posterior.diagnostics import Mixing
from nmfcheck_ppl.reporting.bayesian import chain_cautions
from nmfcheck_ppl.results.inference_data import groups_of, with_groups

QUIET = {"seed": 0, "progress": False}
RNG = np.random.default_rng(0)
X = RNG.poisson(RNG.gamma(0.7, 3000, (15, 3)) @ RNG.dirichlet(np.full(12, 0.4), 3))


def autoregression(correlation, rng):
    """Its ESS is (1 - correlation) / (1 + correlation) of its length."""
    value, number = rng.standard_normal(), 0
    while True:
        value = correlation * value + np.sqrt(1 - correlation**2) * rng.standard_normal()
        number += 1
        yield {"value": value, "number": number}, {}


def run(correlation, nanoseconds, draws=None):
    goal = Goal(lambda kept: xr.Dataset({"x": (("chain", "draw"), kept["value"])}), nanoseconds)
    schedule, begin = Schedule.checked("auto", 4, draws, 0), partial(autoregression, correlation)
    return schedule.run(begin, lambda state: (state, state), 100_000, 0, False, goal)


def test_slow_chains_go_on_until_they_have_mixed_and_are_thinned_evenly():
    """An ESS of 200 takes about 5,000 steps. The bounds fail once in 10,000 seeds or less."""
    found = run(0.98, 1)
    values, numbers = found.draws["value"], found.draws["number"]
    assert az.ess(values) >= 200 and az.rhat(values) <= 1.05
    assert 2000 <= numbers.max() <= 16_000 and values.shape[1] <= 500
    assert (numbers == found.thin * np.arange(1, values.shape[1] + 1)).all()
    np.testing.assert_array_equal(found.states["number"], numbers[:, found.kept])


@pytest.mark.parametrize(
    ("correlation", "nanoseconds", "draws", "lengths"),
    [(0, 1, None, [500]), (0.98, 1, 70, [70]), (0.9999, 5e6, None, range(500, 3001))],
    ids=["mixed at once", "draws given", "out of budget"],
)
def test_chains_stop(correlation, nanoseconds, draws, lengths):
    assert run(correlation, nanoseconds, draws).draws["number"].max() in lengths


@pytest.fixture(scope="module")
def result():
    return nc.sample_posterior(X, 3, seed=0)


def test_large_counts_mix_by_default_where_gibbs_does_not(result):
    table = az.summary(result, round_to="none")
    assert table["r_hat"].max() <= 1.05 and table["ess_bulk"].min() >= 200
    assert result["posterior"].attrs["sampler"] == "hmc" and "Note" not in nc.summary(result)
    assert 0.5 < result["sample_stats"]["acceptance_rate"].mean() < 0.95
    gibbs = nc.sample_posterior(X, 3, sampler="gibbs", draws=40, warmup=10, seed=0)
    assert "mixed poorly" in nc.summary(gibbs)


def test_the_posterior_has_the_numbers_of_the_fit(result):
    fit = nc.Fit.from_dataset(result["fit"])
    topics = result["posterior_states"]["factors"].mean(("chain", "draw"))
    np.testing.assert_allclose(topics, fit.factors / fit.factors.sum("term"), atol=0.05)
    assert json.loads(result["posterior"].attrs["moved_topics"]) == []


@pytest.mark.parametrize(
    ("variable", "where"),
    [("topic_share", [1]), ("doc_share", [1, 2]), ("top_term_probability", [5])],
)
def test_a_topic_whose_chains_disagree_is_named(result, variable, where, tmp_path):
    posterior, fitted = groups_of(result)["posterior"].copy(deep=True), prepare(X, 3, **QUIET)
    posterior[variable].values[0, :, *where] += 1
    labelled = Recorder(fitted, CellSample.of(fitted.data)).with_topics_of_terms(posterior)
    posterior.attrs |= Mixing.of(labelled).facts()
    nc.save_result(with_groups(result, {"posterior": posterior}), tmp_path / "result.nc")
    text = " ".join(nc.summary(nc.load_result(tmp_path / "result.nc")).split())
    assert f"for {variable}" in text and "They disagree on topic 1," in text


def test_topics_that_leave_the_fit_are_named():
    """This prior makes the topics alike, and the chains start from a fit that ignores it."""
    counts = np.random.default_rng(0).poisson(np.kron(np.diag([1.0, 0.1]), np.ones((10, 8))))
    fitted = prepare(counts, 2, **QUIET)
    fitted = replace(fitted, fit=replace(fitted.fit, prior=nc.Prior(200, 200)))
    groups = factor_posterior(fitted, Schedule.checked("gibbs", 1, 20, 20), 0, False)
    assert json.loads(groups["posterior"].attrs["moved_topics"]) == [0, 1]
    assert "topics 0 and 1 have quite other terms" in chain_cautions(groups)[-1]
