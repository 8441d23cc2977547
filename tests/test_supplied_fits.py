"""A fit made elsewhere is described as it is, and measured against the best one."""

import numpy as np
import pytest

import nmfcheck_ppl as nc
from nmfcheck_ppl.fits.fit import topic_table
from nmfcheck_ppl.results.inference_data import groups_of

from . import toys

X = toys.counts(60, 40, k=4, length=200)
BEST = nc.fit(X, 4, family="multinomial", seed=0)
NAMES = ["d", "c", "b", "a"]


def supplied(n_spoilt):
    """The best fit's topics backwards, under other names, with the first few made random."""
    loadings, factors = (s.to_pandas().iloc[:, ::-1].copy() for s in (BEST.loadings, BEST.factors))
    noise = X.sum(axis=0)[:, None] * np.random.default_rng(0).exponential(size=(40, n_spoilt))
    factors.iloc[:, :n_spoilt] = noise / noise.sum(axis=0)
    return nc.Fit.from_factors(*(side.set_axis(NAMES, axis=1) for side in (loadings, factors)))


def opening(idata):
    return " ".join(nc.summary(idata).split("\n\n")[0].split())


def test_the_users_topics_are_described_under_their_labels(tmp_path):
    given = supplied(1)
    nc.save_result(nc.check(X, fit=given, n_outer=2, chains=1, draws=5, seed=0), tmp_path / "r.nc")
    idata = nc.load_result(tmp_path / "r.nc")
    gap = float(given.deviances(X).sum()) - BEST.deviance
    assert idata["supplied_fit"].attrs["deviance"] - BEST.deviance == pytest.approx(gap)
    assert opening(idata).startswith("Your fit is not at the optimum: its deviance is")
    assert "its topics c, b and a survive, and topic d does not" in opening(idata)
    assert nc.topics(idata)["replicates"].to_dict() == dict(zip(NAMES, [0, 1, 1, 1], strict=True))
    listed = nc.topic_terms(idata, 40)["probability"].unstack("topic")[NAMES]
    np.testing.assert_allclose(listed, given.factors, atol=1e-12)
    printed = topic_table(nc.Fit.from_dataset(idata["supplied_fit"]))["top terms"]
    assert [", ".join(map(str, own)) for own in nc.topics(idata)["terms"]] == printed.tolist()
    np.testing.assert_allclose(nc.to_anndata(idata).obsm["X_topics"], given.loadings, atol=1e-12)
    # The best fit takes the user's labels, so that every group means the same topic by one.
    np.testing.assert_allclose(idata["fit"]["factors"], BEST.factors[:, ::-1], atol=0.01)
    for result in (idata, nc.mimno_blei(X, idata, seed=0)):
        top = result["mimno_blei"]["top_term"].sel(topic="d")[:8]
        assert np.isin(given.top_terms(3)["d"], top).all()  # the best fit's topic lacks two


def test_a_good_fit_and_random_factors_differ():
    good, random = (nc.resample(X, fit=supplied(n), seed=0) for n in (0, 4))
    assert "is at the optimum" in opening(good) and "all its topics survive" in opening(good)
    assert "worse than no topics at all" in opening(random)
    tested = nc.bootstrap(X, fit=supplied(4), n_outer=2, seed=0)
    assert "In the best fit, none of its topics survives" in opening(tested)
    assert nc.topics(good)["replicates"].all() and nc.topics(random)["replicates"].sum() <= 1
    assert nc.resample(X, idata=random, seed=0)["stability"].equals(random["stability"])


def test_a_new_fit_drops_what_described_the_old_one():
    idata = nc.bootstrap(X, fit=BEST, idata=nc.resample(X, fit=supplied(1), seed=0), n_outer=2)
    assert not groups_of(idata).keys() & {"supplied_fit", "resampled", "stability"}


def test_our_own_fit_of_another_model_is_only_a_start():
    assert "supplied_fit" not in groups_of(nc.bootstrap(X, fit=BEST, family="bursty", n_outer=2))
