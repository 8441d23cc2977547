"""After a rejection: where the misfit is, its cause, and which model to try."""

import re
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import nmfcheck_ppl as nc
from benchmarks import cases, families
from nmfcheck_ppl.advice.causes import diagnose
from nmfcheck_ppl.checks.selection import cross_validation
from nmfcheck_ppl.results.inference_data import groups_of

from . import toys

RATES = toys.rates(150, 80, length=500)


def faulty(fault):
    rng = np.random.default_rng(0)
    noise = rng.standard_exponential(RATES.shape)
    if fault == "a few bad terms":
        noise[:, np.argsort(RATES.sum(axis=0))[:-4]] = 1
    elif fault == "a few bad documents":
        noise[5:] = 1
    elif fault != "general overdispersion":
        noise = rng.random(RATES.shape) > 0.15 if fault == "excess zeros" else 1
    return rng.poisson(RATES * noise)


@pytest.mark.parametrize(
    "fault",
    [
        "a few bad terms",
        "a few bad documents",
        "general overdispersion",
        "excess zeros",
        "too few topics",
    ],
)
def test_a_strong_fault_is_named(fault):
    idata = nc.bootstrap(faulty(fault), 2 if fault == "too few topics" else 3, n_outer=79, seed=0)
    assert diagnose(groups_of(idata), 0.05)[0].name == fault
    assert f"Likely cause: {fault}." in nc.summary(idata) and "Try: " in nc.summary(idata)


def test_presence_and_absence_is_underdispersed():
    idata = nc.bootstrap(toys.counts(100, 80, length=60) > 0, 3, n_outer=39, seed=0)
    assert (
        "vary less" in nc.summary(idata)
        and diagnose(groups_of(idata), 0.05)[0].name == "underdispersion"
    )


def test_misfit_ranks_documents_and_their_groups():
    counts = nc.Counts(faulty("a few bad documents"), metadata={"batch": np.arange(150) // 5})
    idata = nc.bootstrap(counts, 3, n_outer=79, seed=0)
    documents, batches = nc.misfit(idata, "doc"), nc.misfit(idata, "batch")
    assert set(documents.index[:5]) == set(range(5)) and documents["flagged"][:5].all()
    assert documents["share"].sum() == pytest.approx(1)
    assert (
        0.4 < documents["effect"][:5].median() < 1.6
        and abs(documents["effect"][5:].median()) < 0.03
    )
    assert batches.index[0] == 0 and batches["flagged"].iloc[0]
    assert batches.equals(nc.misfit(idata, counts.metadata["batch"][::-1]))
    with pytest.raises(ValueError, match="batch"):
        nc.misfit(idata, "year")


def test_item_p_values_are_uniform_on_a_true_model():
    """The mean of 230 uniforms misses these bounds once in 10,000."""
    idata = nc.bootstrap(faulty("none"), 3, seed=0)
    p_values = pd.concat([nc.misfit(idata, by)["p_value"] for by in ("doc", "term")])
    assert p_values.mean() == pytest.approx(0.5, abs=0.08)


def test_fixed_signatures_test_each_tumour():
    rng = np.random.default_rng(0)
    signatures = rng.dirichlet([0.5] * 40, 4).T
    shares = np.vstack([np.tile([0.5, 0.3, 0.2, 0], (19, 1)), [0.4, 0.2, 0.2, 0.2]])
    idata = nc.bootstrap(
        rng.multinomial(2000, shares @ signatures.T), fixed_factors=signatures[:, :3], seed=0
    )
    table, exposures = nc.misfit(idata, "doc"), idata["exposures"]
    assert table.loc[19, "flagged"] and table["flagged"].sum() <= 2
    inside = (exposures["lower"] <= 2000 * shares[:, :3]) & (
        2000 * shares[:, :3] <= exposures["upper"]
    )
    assert inside[:19].mean() > 0.8 and (exposures["upper"] - exposures["lower"])[:19].max() < 350
    assert "fail to explain" in nc.summary(idata)


@pytest.mark.parametrize("size", [None, 2])
def test_select_k(size):
    table = nc.select_k(
        toys.counts(100, 60, length=300, size=size), range(1, 6), n_outer=39, seed=0
    )
    assert table.index[table["recommended"]].tolist() == [3]
    assert table["stability"][3] > 0.95 > table["stability"][5]
    assert table["z"][2] > 10 and table["difference"].max() == 0


def test_select_k_does_not_punish_spare_topics_for_the_bursts_that_they_fit():
    """With no shrinkage, eight topics would lose over twice as much to one on these counts."""
    rng = np.random.default_rng(0)
    rates = np.outer(rng.lognormal(4, 1, 150), rng.dirichlet([1] * 400))
    X = rng.negative_binomial(rates / 3, 1 / 4)
    with mock.patch.object(cross_validation, "_SHRINKAGES", (0,)):
        plain = nc.select_k(X, [1, 8], test=False, seed=0)["difference"]
    shrunk = nc.select_k(X, [1, 8], test=False, seed=0)["difference"]
    assert plain[8] / 2 < shrunk[8] < shrunk[1] == 0


def test_compare_families_skips_what_cannot_hold_the_data():
    X = families.draw("gamma", cases.generator("test"))
    table = nc.compare_families(X, 3, n_outer=39, seed=0)
    assert table["note"].str.startswith("skipped").tolist() == [True] * 4 + [False] * 3
    assert table["z"]["gaussian"] > table["z"]["tweedie:1.5"] > 4 > abs(table["z"]["gamma"])
    assert table.index[table["recommended"]].tolist() == ["gamma"]
    assert table["dispersion"]["gamma"] == pytest.approx(0.1, rel=0.15)


def test_compare_families_recommends_the_simplest_that_passes():
    """Fails by chance in 2 seeds of 100."""
    X, names = families.draw("poisson", cases.generator("test")), ["poisson", "negative_binomial"]
    table = nc.compare_families(X, 3, families=names, alpha=0.01, seed=0)
    assert table["passes"].all() and table["recommended"].tolist() == [True, False]


def test_check_groups():
    rng, labels = np.random.default_rng(0), np.array(["a", "b"] * 74 + ["tiny"] * 2)
    rates, term = RATES.copy(), RATES.sum(axis=0).argmax()
    rates[labels == "b", term] *= 2
    table = nc.check_groups(rng.poisson(rates), 3, by=labels, n_repeats=2, n_outer=39, seed=0)
    assert table.index.tolist() == ["(all)", "a", "b", "tiny"]
    assert table["n_docs"].tolist() == [150, 74, 74, 2] and "too small" in table["note"]["tiny"]
    assert table["rejections"]["(all)"] == 2 and table["difference_p_value"]["(all)"] == 0.005
    assert table["z"]["(all)"] > 4 > table["z"][["a", "b"]].abs().max()
    assert table["terms"]["b"].split(", ")[0] == str(term)


def test_blocks_keep_clusters_from_passing_for_groups():
    """With blocks, the test fails by chance once in 100."""
    rng, speeches = np.random.default_rng(0), np.arange(150) // 5
    X = rng.poisson(RATES * rng.gamma(5, 0.2, (30, 80))[speeches])
    naive, blocked = (
        nc.compare_groups(X, 3, by=speeches % 2, block=block, seed=0)["group_test"]
        for block in (None, speeches)
    )
    assert naive["p_value"] == 0.005 and blocked["p_value"] > 0.01


def test_labels_are_shuffled_within_blocks_that_span_groups():
    rng, donors, treated = np.random.default_rng(0), np.arange(150) // 10, np.arange(150) % 2
    rates = RATES * rng.gamma(5, 0.2, (15, 80))[donors]
    rates[treated == 1, :8] *= 1.5
    result = nc.compare_groups(rng.poisson(rates), 3, by=treated, block=donors, seed=0)[
        "group_test"
    ]
    assert result["p_value"] == 0.005 and result["term"][0] < 8 and result["most_used_by"][0] == 1


def test_the_effect_s_interval_agrees_with_a_clear_rejection():
    """One hypermutated tumour has a topic to itself, and makes the rows' scatter huge."""
    idata = nc.bootstrap(nc.datasets.breast_cancer(), 4, n_outer=39, seed=0, progress=False)
    test = idata["bootstrap"]
    assert test["z"][0] > 10
    assert 0 < test["effect_lower"] < test["effect"] < test["effect_upper"]


def test_a_wrong_variance_function_is_not_blamed_on_a_few_documents():
    rng = np.random.default_rng(0)
    X = rng.poisson(rng.gamma(1, 1, (30, 2)) @ rng.gamma(1, 1, (2, 20)))
    text = nc.summary(nc.bootstrap(X, 2, family="gaussian", n_outer=39, seed=0, progress=False))
    assert "Likely cause: wrong variance function" in text and "a few bad" not in text


def test_the_next_step_keeps_the_fixed_topics():
    counts = nc.datasets.breast_cancer()
    known = nc.fit(counts, 5, seed=0, progress=False).factors
    idata = nc.bootstrap(counts, fixed_factors=known, n_outer=39, seed=0, progress=False)
    (line,) = re.findall("Try: (.*)", nc.summary(idata))
    again = eval(line, {"nc": nc, "X": counts, "idata": idata})["fit"]
    assert again.attrs["n_fixed"] == 5 and again["factors"].equals(known)


def test_too_few_blocks_give_no_verdict():
    X = toys.counts(60)
    options = {"by": np.arange(60) // 30, "seed": 0, "progress": False}
    assert "No verdict on" in nc.summary(
        nc.compare_groups(X, 2, block=np.arange(60) // 15, **options)
    )
    assert "No verdict on" not in nc.summary(nc.compare_groups(X, 2, **options))


def test_a_large_matrix_hides_two_fifths_and_is_scored_on_the_same_scale(monkeypatch):
    X, options = toys.counts(200, 100), {"test": False, "seed": 0}
    whole = nc.select_k(X, [1, 3, 6], **options)
    monkeypatch.setattr("nmfcheck_ppl.checks.selection.cross_validation._ENOUGH_HIDDEN", 1)
    part = nc.select_k(X, [1, 3, 6], **options)
    assert part["recommended"].idxmax() == 3 and (part["held_out"] != whole["held_out"]).all()
    np.testing.assert_allclose(part["held_out"], whole["held_out"], rtol=0.05)
