"""Advice that has been tried: held-out scores, the chosen family, and chains that end."""

import re

import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, stats

import nmfcheck_ppl as nc
from benchmarks import cases, chains
from nmfcheck_ppl.advice.causes import diagnose
from nmfcheck_ppl.checks import rootogram
from nmfcheck_ppl.fits.held_out import COUNT_FAMILIES, is_copy
from nmfcheck_ppl.kernels.batch import CountBatch
from nmfcheck_ppl.results.inference_data import groups_of

from . import toys

RATES = toys.rates(150, 80, length=500)


def counts_of(family, rates=RATES):
    return cases.draw_family(family, rates, np.random.default_rng(0))


def causes(idata):
    return [cause.name for cause in diagnose(groups_of(idata), 0.05)]


@pytest.mark.parametrize("family", [family.name for family in COUNT_FAMILIES])
def test_auto_picks_the_true_family(family):
    """Each fails by chance in a few seeds of 100 (docs/studies/advice.md)."""
    assert nc.fit(counts_of(family), 3, family="auto", seed=0).family.name == family


def test_auto_works_wherever_a_family_does():
    X, options = counts_of("bursty"), {"family": "auto", "seed": 0}
    fit = nc.fit(X, 3, seed=0)
    assert nc.bootstrap(X, fit=fit, n_outer=2, **options)["fit"].attrs["family"] == "bursty"
    assert nc.select_k(X, [2, 3, 4], test=False, **options)["recommended"].idxmax() == 3
    assert nc.fit([[1, 2]], 1, **options).family.name == "poisson"


@given(st.integers(1, 30), st.integers(1, 4), st.integers(0, 100))
@settings(derandomize=True, deadline=None, max_examples=50)
def test_copies_are_the_repeated_rows(n_rows, n_columns, seed):
    X = np.random.default_rng(seed).poisson(0.7, (n_rows, n_columns))
    expected = [row.any() and (X[:i] == row).all(axis=1).any() for i, row in enumerate(X)]
    assert is_copy(CountBatch.of(sparse.csr_array(X))).tolist() == expected


def test_expected_cells_and_coverage_are_scipy_s():
    """The coverage fails by chance once in 10,000 seeds."""
    rng = np.random.default_rng(0)
    rates, odds = rng.lognormal(1, 1.5, 5000), rng.lognormal(0, 1, 5000)
    law = stats.nbinom(rates / odds, 1 / (1 + odds))
    edges = rootogram.count_bins(x := law.rvs(random_state=rng))
    assert edges[:6].tolist() == [0, 1, 2, 3, 5, 9]
    exact = np.diff([law.cdf(edge - 1).sum() for edge in [*edges, np.inf]])
    np.testing.assert_allclose(rootogram.expected_cells(rates, odds, edges), exact, rtol=0.01)
    assert rootogram.coverage(x, rates, odds) == pytest.approx(0.9, abs=0.02)


def test_a_true_model_is_advised_nothing_and_gets_a_conclusion():
    """Fails by chance in one seed of 20."""
    text = " ".join(nc.summary(nc.bootstrap(counts_of("poisson"), 3, n_outer=39, seed=0)).split())
    assert "Try:" not in text and "This is the best model found" in text and "It passes" in text


def test_the_advice_ends_on_real_text():
    steps = chains.follow(nc.datasets.state_of_the_union(150), "nc.bootstrap(X, 3, n_outer=39)", 0)
    assert (
        re.search(r"bits\s+a\s+token\s+better", steps[0]["text"]) and "bursty" in steps[1]["call"]
    )
    assert len(steps) <= 4 and "Conclusion: " in steps[-1]["text"]
    assert not any("excess zeros" in step["text"] for step in steps)


def test_the_next_call_keeps_the_prior_the_level_and_unnamed_labels():
    rates, groups = cases.batch_effect(RATES, 2, 0.3, np.random.default_rng(1))
    X, prior = counts_of("bursty", rates), nc.Prior(1.0)
    options = {"posterior": False, "n_outer": 19, "alpha": 0.1, "seed": 0}
    idata = nc.check(X, 3, prior=prior, group_by=groups, **options)
    for _ in range(2):
        line = re.findall(r"Try: (.*)\)  # about \d+ s", nc.summary(idata))[0]
        idata = eval(f"{line}, n_outer=19, seed=0)", {"nc": nc, "X": X, "idata": idata})
    fit = nc.Fit.from_dataset(idata["fit"])
    assert (fit.family.name, fit.prior, idata["bootstrap"].attrs["alpha"]) == ("bursty", prior, 0.1)
    assert (fit.groups == groups).all()


def test_copied_documents_are_named_but_not_short_ones_that_are_alike():
    X = counts_of("poisson")
    X[:15] = X[-15:]
    assert causes(nc.bootstrap(X, 3, n_outer=39, seed=0))[0] == "duplicated documents"
    short = nc.bootstrap(counts_of("poisson", toys.rates(300, 8, length=3)), 2, n_outer=9, seed=0)
    assert short["symptoms"]["copies"] > 50 and "duplicated documents" not in causes(short)


def test_the_worst_stand_out_where_all_are_overdispersed():
    rng, rates = np.random.default_rng(0), RATES.copy()
    rates[:4] *= rng.gamma(0.2, 5, (4, 80))
    idata = nc.bootstrap(cases.negative_binomial(rates, 5, rng), 3, n_outer=39, seed=0)
    table = nc.misfit(idata, "doc")
    worst = set(table.index[table["stands_out"]])
    assert table["flagged"].mean() > 0.7 and len(worst & {0, 1, 2, 3}) >= 3 and len(worst) <= 6
    assert "stand out from the rest" in " ".join(nc.summary(idata).split())


def test_the_best_family_is_recommended_when_all_are_rejected():
    names = ["poisson", "negative_binomial", "bursty"]
    table = nc.compare_families(counts_of("bursty"), 1, families=names, n_outer=39, seed=0)
    assert table["held_out"].iloc[0] == 0 and not table["passes"][["poisson", "bursty"]].any()
    table = nc.compare_families(counts_of("bursty"), 3, families=names[:2], n_outer=39, seed=0)
    assert not table["passes"].any() and table["recommended"].tolist() == [False, True]


def test_the_rootogram_has_the_held_out_cells_and_each_family():
    idata = nc.bootstrap(counts_of("bursty"), 3, n_outer=2, seed=0)
    ax = nc.plot_rootogram(idata)
    assert [bar.get_height() for bar in ax.patches] == idata["trials"]["observed"].values.tolist()
    assert len(ax.lines) == len(COUNT_FAMILIES)
    plt.close("all")


@pytest.mark.parametrize("block", ["speech", np.arange(150) // 5])
def test_the_next_call_keeps_the_blocks(block):
    X = nc.datasets.state_of_the_union(150)
    idata = nc.check(X, 2, block=block, posterior=False, n_outer=39, seed=0)
    line = re.search(r"Try: (.*)\)", nc.summary(idata))[1]
    after = eval(f"{line}, n_outer=2, seed=0)", {"nc": nc, "X": X, "idata": idata})
    assert after["stability"].attrs["n_blocks"] == idata["stability"].attrs["n_blocks"] < 150
