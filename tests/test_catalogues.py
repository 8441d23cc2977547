"""`assign`, `match`, and the bootstrap of known topics, against brute force and planted truths."""

import itertools

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from scipy import optimize, special, stats

import nmfcheck_ppl as nc
from nmfcheck_ppl.advice.steps import Tested as Advised
from nmfcheck_ppl.cli import main
from nmfcheck_ppl.kernels.batch import CountBatch
from nmfcheck_ppl.results.inference_data import groups_of
from nmfcheck_ppl.solver.assignment import Chooser

QUICK = {"n_outer": 39, "seed": 0, "progress": False}
CHANGES = "C>A", "C>G", "C>T", "T>A", "T>C", "T>G"
CHANNELS = [f"{a}[{change}]{b}" for a in "ACGT" for change in CHANGES for b in "ACGT"]
CATALOGUE = pd.DataFrame(
    np.random.default_rng(0).dirichlet(np.full(96, 0.5), 20).T, CHANNELS
).add_prefix("S")


def cohort(n, seed, noise=0.0):
    """Counts and exposures. Every tumour has S0 and S1, and about half have S2."""
    rng = np.random.default_rng(seed)
    truth = pd.DataFrame(0.0, [f"t{i}" for i in range(n)], CATALOGUE.columns)
    truth.iloc[:, :3] = rng.uniform(300, 1500, (n, 3))
    truth["S2"] *= rng.random(n) < 0.5
    rates = truth @ CATALOGUE.T
    rates *= rng.gamma(noise**-2, noise**2, rates.shape) if noise else 1
    return pd.DataFrame(rng.poisson(rates), rates.index, CHANNELS), truth


def least_loss(x, topics, weights):
    """The weighted Poisson loss at its optimum, by SciPy."""

    def loss(amounts):
        rates = topics @ amounts
        return weights @ special.kl_div(x, rates), (weights * (1 - x / rates)) @ topics

    start = np.full(topics.shape[1], x.sum() / topics.shape[1])
    options = {"bounds": [(1e-9, None)] * len(start), "tol": 1e-13, "jac": True}
    return optimize.minimize(loss, start, **options).fun


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    """Saved and opened again. It has an empty tumour."""
    counts, path = cohort(12, 1)[0], tmp_path_factory.mktemp("catalogues") / "result.nc"
    counts.loc["t3"] = 0
    nc.save_result(nc.bootstrap(counts, fixed_factors=CATALOGUE, **QUICK), path)
    return nc.load_result(path)


@pytest.fixture
def ax():
    return Figure(layout="constrained").subplots()


@pytest.mark.parametrize("seed", range(4))
def test_the_choice_and_its_tests_equal_brute_force(seed):
    rng, topics = np.random.default_rng(seed), CATALOGUE.to_numpy()[:, :5]
    x = rng.poisson(topics @ [900, 400, 25, 10, 0]) + 1  # a zero would have a weight of 1
    counts = CountBatch.of(nc.Counts([x]).matrix)
    chooser = Chooser.learned(counts, topics)
    found = chooser.assign(counts)
    weights = 1 / (1 + found.dispersions[0] * topics @ found.wide[0])
    subsets = [own for n in range(1, 6) for own in itertools.combinations(range(5), n)]
    losses = {own: least_loss(x, topics[:, own], weights) for own in subsets}
    best = min(subsets, key=lambda own: losses[own] + chooser.penalties[0, list(own)].sum())
    assert tuple(np.flatnonzero(found.sparse)) == best
    ratios = np.array([losses[own] for own in subsets[-2:-7:-1]]) - losses[subsets[-1]]
    expected = np.where(ratios > 1e-4, stats.chi2.sf(2 * ratios, 1) / 2, 1)
    np.testing.assert_allclose(chooser.examine(counts, found).p_values[0], expected, atol=5e-3)


def test_assign_finds_the_planted_topics_by_label_and_at_any_scale():
    counts, truth = cohort(30, 0)
    fit = nc.assign(counts, 7 * CATALOGUE[::-1], progress=False)
    amounts = 7 * fit.loadings.to_pandas()
    assert ((amounts > 0) != (truth > 0)).sum().sum() <= 2  # each false topic has odds of 1e-3
    np.testing.assert_allclose(amounts.sum(axis=1), counts.sum(axis=1))
    np.testing.assert_allclose(amounts, truth, atol=200)
    assert "S0" in repr(fit) and "S19" not in repr(fit) + fit._repr_html_()


def test_a_rare_peaked_topic_does_not_pass_for_noise():
    counts, known = cohort(20, 0)[0], CATALOGUE.assign(peak=np.eye(96)[0] + 1e-6)
    counts.iloc[0, 0] += 1000
    amounts = nc.assign(counts, known, progress=False).loadings
    assert float(amounts.sel(doc="t0", topic="peak")) == pytest.approx(1000, rel=0.05)


def test_assign_refuses_what_it_cannot_explain():
    with pytest.raises(ValueError, match="missing from the catalogue"):
        nc.assign(cohort(2, 0)[0], CATALOGUE[1:])
    with pytest.raises(ValueError, match="rate of 0"):
        nc.assign([[3, 1, 4]], np.eye(3)[:, :2])
    with pytest.raises(ValueError, match="needs a catalogue"):
        nc.assign([[3, 1, 4]], None)


@pytest.mark.parametrize("n", [1, 8])
@pytest.mark.integration
def test_a_whole_catalogue_holds_the_level(n):
    """A true rate of 5% fails once in 3,000."""
    results = (
        nc.bootstrap(cohort(n, seed)[0], fixed_factors=CATALOGUE, **QUICK | {"seed": seed})
        for seed in range(20)
    )
    assert sum(not idata["bootstrap"]["p_value"][0] > 0.05 for idata in results) <= 5


def test_intervals_and_presence_hold_under_extra_noise():
    """At the nominal rates, the bounds together fail less than once in 1,000."""
    counts, truth = cohort(60, 2, noise=0.1)
    found = nc.bootstrap(counts, fixed_factors=CATALOGUE, **QUICK)["exposures"]
    is_held = (found["lower"].values <= truth.values) & (truth.values <= found["upper"].values)
    is_found, is_active = found["p_value"].values <= 0.05, truth.values > 0
    assert is_held[is_active].mean() > 0.87
    assert is_found[is_active].all() and is_found[~is_active].mean() < 0.08


def test_the_cosines_are_those_of_the_counts_and_of_replicates(result):
    own = result["exposures"].sel(doc="t0")
    rates = CATALOGUE.to_numpy() @ own["exposure"].values
    draws = np.vstack([own["observed"], np.random.default_rng(0).poisson(rates, (2000, 96))])
    cosines = draws @ rates / np.linalg.norm(draws, axis=1) / np.linalg.norm(rates)
    assert float(own["cosine"]) == pytest.approx(cosines[0])
    assert 1 - float(own["expected_cosine"]) == pytest.approx(1 - cosines[1:].mean(), rel=0.05)


def test_an_empty_document_has_nothing(result):
    own = result["exposures"].sel(doc="t3")
    assert not own["upper"].any() and (own["p_value"] == 1).all() and np.isnan(own["cosine"])
    assert not nc.misfit(result, "doc").loc["t3", "flagged"]


def test_twins_are_named_as_rivals():
    known = CATALOGUE.assign(twin=0.99 * CATALOGUE["S0"] + 0.01 * CATALOGUE["S9"])
    idata = nc.bootstrap(cohort(1, 0)[0], fixed_factors=known, **QUICK)
    assert "cannot be told apart: S0 and twin" in " ".join(nc.summary(idata).split())
    assert idata["exposures"]["rival"].sel(topic="S1") == ""


@pytest.mark.parametrize(
    "family",
    ["poisson", "multinomial", "negative_binomial", "negative_binomial:doc", "bursty", "auto"],
)
def test_a_missing_topic_is_named_under_every_family(family):
    counts, truth = cohort(12, 3)
    counts += np.outer(truth["S2"] > 0, (2000 * CATALOGUE["S2"]).astype(int))
    idata = nc.bootstrap(counts, fixed_factors=CATALOGUE[["S0", "S1"]], family=family, **QUICK)
    assert "a missing signature" in nc.summary(idata)
    flagged = nc.misfit(idata, "doc")["flagged"]
    assert set(flagged.index[flagged]) == set(truth.index[truth["S2"] > 0])
    assert nc.match(idata["exposures"]["residual"], CATALOGUE)["nearest"].tolist() == ["S2"]


@pytest.mark.parametrize("total", [10, 100])
def test_short_documents_do_not_pass_for_a_missing_topic(total):
    """A false failure needs a deviance five standard deviations above its mean."""
    counts = np.random.default_rng(0).multinomial(total, CATALOGUE.iloc[:, :3].mean(axis=1), 100)
    idata = nc.bootstrap(counts, fixed_factors=CATALOGUE.to_numpy()[:, :5], **QUICK)
    assert not idata["exposures"]["unexplained"].any()


def test_short_documents_that_use_every_topic_are_tested_without_the_choice():
    topics = CATALOGUE.to_numpy()[:, :3]
    counts = np.random.default_rng(0).multinomial(10, topics.mean(axis=1), 100)
    idata = nc.bootstrap(counts, fixed_factors=topics, **QUICK)
    assert (idata["fit"]["loadings"] > 0.5).sum() > idata["exposures"]["present"].sum()


@pytest.mark.parametrize("options", [{}, {"adjust_for": np.arange(30) % 2}])
def test_exposures_remain_beside_a_free_topic(options, ax):
    counts, truth = cohort(30, 4)
    idata = nc.bootstrap(counts, 3, fixed_factors=CATALOGUE[["S0", "S1"]], **options, **QUICK)
    found = idata["exposures"]
    assert (found["lower"] <= found["exposure"]).all() and (
        found["exposure"] <= found["upper"]
    ).all()
    assert np.corrcoef(found["exposure"][:, 2], truth["S2"])[0, 1] > 0.95
    assert nc.match(idata, CATALOGUE)["nearest"].tolist() == ["S2"]
    assert "t0: cosine 0.9" in nc.plot_spectrum(idata, doc="t0", ax=ax).get_title()


def test_check_keeps_the_choice_and_a_checkpoint_resumes(tmp_path):
    counts, options = cohort(12, 5)[0], {"checkpoint": tmp_path / "run.ckpt", **QUICK}
    fit = nc.assign(counts, CATALOGUE, progress=False)
    first = nc.check(counts, fixed_factors=CATALOGUE, posterior=False, **options)
    again = nc.bootstrap(counts, fit=fit, **options)
    assert first["fit"]["loadings"].equals(fit.loadings) and "left_out" not in first
    assert first["exposures"]["upper"].equals(again["exposures"]["upper"])
    assert ((nc.topics(first)["share"] > 0) == fit.loadings.values.any(axis=0)).all()


def test_match_finds_a_mixture():
    blend = CATALOGUE[["S4", "S7"]] @ [0.7, 0.3]
    row = nc.match(blend[::-1], 3 * CATALOGUE).iloc[0]
    assert (row["nearest"], row["second"], row["mixture"]) == ("S4", "S7", {"S4": 0.7, "S7": 0.3})
    norms = np.linalg.norm(blend) * np.linalg.norm(CATALOGUE["S4"])
    assert row["cosine"] == pytest.approx(blend @ CATALOGUE["S4"] / norms)
    assert row["mixture_cosine"] == pytest.approx(1)


def test_a_spectrum_has_the_fields_order_and_six_colours(ax):
    bars = nc.plot_spectrum(CATALOGUE, "S1", ax=ax).patches
    in_order = sorted(CHANNELS, key=lambda label: (label[2:5], label))
    np.testing.assert_allclose([bar.get_height() for bar in bars], CATALOGUE["S1"][in_order])
    colours = np.reshape([to_hex(bar.get_facecolor()) for bar in bars], (6, 16))
    assert (colours == colours[:, :1]).all() and len(set(colours[:, 0])) == 6


@pytest.mark.parametrize(
    ("terms", "bands"),
    [
        (["TT>AA", "AC>CA"], ["AC", "TT"]),
        (["5:Del:M:1", "1:Del:C:0"], ["del C", "homology"]),
        (["$x_$", "AC>CA"], []),
    ],
)
def test_other_channels_and_plain_terms(terms, bands, ax):
    nc.plot_spectrum(pd.Series([1.0, 3.0], terms), ax=ax).figure.draw_without_rendering()
    assert [text.get_text() for text in ax.texts] == bands


def test_only_the_topics_in_use_are_drawn(result, ax):
    used = result["exposures"]["present"].any("doc").sum()
    assert len(nc.plot_exposures(result, ax=ax).get_yticklabels()) == used < 6
    assert "95% intervals" in nc.plot_exposures(result, "t0", ax=Figure().subplots()).get_xlabel()
    with pytest.raises(ValueError, match="not both"):
        nc.plot_spectrum(result, "S0", doc="t0")


def test_the_command_writes_the_exposures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, table in {"tumours.txt": cohort(6, 6)[0].T, "known.txt": CATALOGUE}.items():
        table.to_csv(name, sep="\t", index_label="MutationType")
    line = "check tumours.txt --fixed-factors known.txt --no-posterior --n-outer 39 --seed 0"
    assert main([*line.split(), "--out", "out"]) == 0
    table, found = pd.read_csv("out/exposures.csv"), nc.load_result("out/result.nc")["exposures"]
    assert table["present"].sum() == found["present"].sum()
    assert table["exposure"].sum() == pytest.approx(float(found["exposure"].sum()), rel=1e-3)
    assert "<h2>Exposures</h2>" in (tmp_path / "out" / "report.html").read_text("utf-8")


def test_the_call_for_another_topic_fixes_only_those_in_use():
    rng = np.random.default_rng(5)
    topics = rng.dirichlet(np.full(60, 0.2), 13).T
    X = rng.poisson(rng.gamma(2, 500, (20, 3)) @ topics[:, [0, 1, 12]].T)
    idata = nc.bootstrap(X, fixed_factors=topics[:, :12], n_outer=2, seed=0)
    np.testing.assert_allclose(idata["exposures"]["exposure"].sum("topic"), X.sum(axis=1))
    call = Advised(groups_of(idata), 0.05).changed(k=13)[0]
    fixed = eval(call.options["fixed_factors"], {"idata": idata})
    assert call.k - 1 == fixed.shape[1] == int(idata["exposures"]["present"].any("doc").sum()) < 12


def test_a_fit_or_a_path_in_the_wrong_place_is_named():
    with pytest.raises(ValueError, match="got Fit"):
        nc.summary(nc.fit([[2, 4], [1, 2]], 1))
    with pytest.raises(ValueError, match="read_counts"):
        nc.assign([[2, 4]], "COSMIC.txt")
