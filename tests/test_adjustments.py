"""`adjust_for`: a multiplier for each group and term, in fits, files, programs and checks."""

import jax
import numpy as np
import pytest
from numpyro import handlers
from scipy import stats

import nmfcheck_ppl as nc
from benchmarks import adjusting, cases
from nmfcheck_ppl.results.inference_data import groups_of

from . import toys

RNG = np.random.default_rng(0)
RATES, GROUPS = cases.batch_effect(toys.rates(90, 40, length=400), 3, 0.5, RNG)
X = nc.Counts(RNG.poisson(RATES), metadata={"batch": np.array(["c", "a", "b"])[GROUPS]})
FAMILIES = ["poisson", "multinomial", "bursty", "negative_binomial"]


def rates_of(fit):
    return toys.rates_of(fit) * fit.adjustments.sel(group=fit.groups).values


@pytest.mark.parametrize("family", FAMILIES)
def test_the_fit_finds_the_rates_and_survives_a_file(family, tmp_path):
    fit = nc.fit(X, 3, family=family, adjust_for="batch", seed=0)
    assert fit.adjustments.dims == ("group", "term") and "adjusted for 'batch'" in repr(fit)
    assert np.median(np.abs(rates_of(fit) / RATES - 1)) < 0.1
    np.testing.assert_allclose(rates_of(fit).sum(axis=1), fit.size_factors)
    fit.save(tmp_path / "fit.nc")
    loaded = nc.Fit.load(tmp_path / "fit.nc")
    assert loaded.log_likelihood(X).equals(fit.log_likelihood(X))
    some = X.select(np.flatnonzero(GROUPS > 0)[::-1])
    np.testing.assert_allclose(
        loaded.project(some).deviances(some), fit.deviances(X)[some.docs], 1e-3
    )


def test_the_likelihood_is_scipy_s_and_the_program_s():
    fit = nc.fit(X, 3, adjust_for="batch", seed=0)
    exact = stats.poisson.logpmf(X.matrix.toarray(), rates_of(fit)).sum()
    assert float(fit.log_likelihood(X).sum()) == pytest.approx(exact)
    sites = {name: getattr(fit, name).values for name in ("loadings", "factors", "adjustments")}
    with jax.enable_x64(True):
        program = handlers.trace(handlers.substitute(nc.models.poisson_nmf, sites))
        site = program.get_trace(nc.Prior().scaled_to(X, 3, adjust_for="batch"), X)["counts"]
        assert float(site["fn"].log_prob(site["value"])) == pytest.approx(exact)


@pytest.mark.parametrize("family", FAMILIES[:3])
@pytest.mark.integration
def test_every_check_knows_the_adjustments(family, tmp_path):
    """The bounds fail by chance about once in 1,000 seeds."""
    options = {"n_outer": 19, "chains": 2, "draws": 60, "warmup": 40, "sampler": "gibbs", "seed": 0}
    idata = nc.check(X, 3, family=family, adjust_for="batch", group_by="batch", **options)
    nc.save_result(idata, tmp_path / "result.nc")
    groups = groups_of(loaded := nc.load_result(tmp_path / "result.nc"))
    assert "left_out" not in groups and "adjusted for 'batch'" in nc.summary(loaded)
    assert abs(groups["bootstrap"]["z"][0]) < 4.5 and groups["group_test"]["z"] < 4
    assert groups["predictive"]["z"].sel(statistic=["dispersion", "held_out_dispersion"]).max() < 4
    again = nc.mimno_blei(X, loaded, group_by="batch", n_replicates=20, seed=0)["mimno_blei"]
    assert again["mi_z"].max() < 4.5 and again["group_mi_z_shuffled"].max() < 4.5


def test_select_k_counts_the_topics_and_not_the_batches():
    options = {"test": False, "seed": 0}
    assert nc.select_k(X, [2, 3, 4, 6], adjust_for="batch", **options)["recommended"].idxmax() == 3
    with pytest.warns(UserWarning, match="too short"):
        nc.select_k(X, [2, 3, 4, 6], **options)


def test_a_real_difference_in_the_use_of_a_topic_is_kept():
    run = adjusting.trial("recovery/poisson", 0, None)
    assert run["cosine"] > 0.98 and run["kept"] == pytest.approx(1, abs=0.2) and not run["warned"]


def test_groups_that_are_topics_get_a_caution():
    groups = np.arange(60) % 2
    counts = np.random.default_rng(0).poisson(toys.rates(2, 40, length=300)[groups])
    with pytest.warns(UserWarning, match="cannot be told apart"):
        idata = nc.bootstrap(counts, 2, adjust_for=groups, n_outer=9, seed=0)
    assert "cannot be told apart" in " ".join(nc.summary(idata).split())


def test_empty_documents_and_terms_keep_their_place():
    counts = np.pad(X.matrix.toarray(), 1)
    fit = nc.fit(counts, 3, adjust_for=["alone", *GROUPS.astype(str), "0"], seed=0)
    assert fit.groups[0] == "alone" and (fit.adjustments[:, [0, -1]] == 1).all()
    assert np.isfinite(fit.log_likelihood(counts)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"adjust_for": "donor"}, "no column 'donor'"),
        ({"adjust_for": np.zeros(90)}, "at least two groups"),
        ({"adjust_for": np.arange(90)}, "two or more documents"),
        ({"adjust_for": [None, *GROUPS[1:]]}, "missing labels"),
        ({"adjust_for": "batch", "family": "gaussian"}, "needs a family of counts"),
    ],
)
def test_bad_groups_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        nc.fit(X, 2, **options)


def test_new_documents_need_a_known_group():
    fit = nc.fit(X, 2, adjust_for="batch", seed=0)
    with pytest.raises(ValueError, match="no adjustments for these groups of 'batch': 'd'"):
        fit.project(nc.Counts(X.matrix, metadata={"batch": ["d"] * 90}))


def test_a_checkpoint_knows_its_groups(tmp_path):
    options = {"n_outer": 4, "seed": 0, "checkpoint": tmp_path / "run"}
    first, second = (nc.bootstrap(X, 3, adjust_for="batch", **options)["bootstrap"] for _ in "12")
    assert first["outer"].equals(second["outer"])
    with pytest.raises(ValueError, match="adjust_for"):
        nc.bootstrap(X, 3, **options)


def test_groups_that_a_topic_follows_are_not_adjusted_for_unasked():
    rng, kinds = np.random.default_rng(1), np.arange(90) % 2
    rates = toys.rates(90, 40, length=400) * rng.lognormal(0, 1.5, (2, 40))[kinds]
    cells = nc.Counts(rng.poisson(rates), metadata={"kind": kinds})
    advice = " ".join(nc.summary(nc.compare_groups(cells, 3, by="kind", seed=0)).split())
    assert "Try:" not in advice and "only if they are not what you study" in advice
    assert "taken it out" in nc.fit(cells, 3, adjust_for="kind", seed=0).record["confounding"]


def test_deep_counts_in_small_groups_reach_the_optimum():
    """Topics can stand in for the groups here, and plain alternation stalls hundreds short."""
    rng = np.random.default_rng(2)
    rates, groups = cases.batch_effect(cases.truth("breast", rng).rates, 3, 0.5, rng)
    fit = nc.fit(rng.poisson(rates), 5, adjust_for=groups, seed=0)
    freedom = (21 - 5 - 2) * (96 - 5)
    assert fit.deviance < freedom + 4 * np.sqrt(2 * freedom)  # fails under once in 10,000
