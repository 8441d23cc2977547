"""Halves of the documents: intervals, topics that replicate, and the terms that set them apart."""

from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import nmfcheck_ppl as nc
from benchmarks import conclusions as study
from nmfcheck_ppl.checks.resampling import tally

from . import toys

X = nc.Counts(toys.counts(60, 30), metadata={"shelf": np.arange(60) // 3, "side": ["a", "b"] * 30})


@pytest.fixture(scope="module")
def idata():
    return nc.resample(X, 3, seed=0)


def assert_same(first, second):
    assert all(first[name].equals(second[name]) for name in ("resampled", "stability"))


def test_the_error_of_a_mean_is_the_textbook_one():
    """With topics that share no term, a share is a mean over documents of equal length.

    An estimate from 24 splits is outside these bounds about once in 300.
    """
    first = np.random.default_rng(0).integers(0, 101, 200)
    table = nc.topics(nc.resample(np.c_[first, 100 - first], fixed_factors=np.eye(2), seed=0))
    assert table["share"][0] == pytest.approx(first.mean() / 100, abs=1e-4)
    reach = (table["share_upper"] - table["share_lower"])[0] / 2
    assert 0.55 < reach / (stats.t.isf(0.025, 21) * stats.sem(first / 100)) < 1.5
    assert table["note"].tolist() == ["fixed in advance"] * 2 and not table["replicates"].any()


def test_copies_in_one_block_add_no_certainty(idata):
    copies, block = np.repeat(X.matrix.toarray(), 9, axis=0), np.arange(540) // 9
    blocked, ignored = (nc.resample(copies, 3, block=by, seed=0) for by in (block, None))
    assert (blocked["stability"]["half"].to_pandas().groupby(block).nunique() == 1).all(axis=None)
    plain, blocked, ignored = (
        float(result["resampled"]["share"].std(["chain", "draw"]).mean())
        for result in (idata, blocked, ignored)
    )
    assert blocked == pytest.approx(plain, 0.2) and blocked > 2 * ignored  # 3 is expected


def test_intervals_hold_the_truth_and_measure_the_misfit():
    """Coverage is near 0.96 and a ratio's spread 0.05: this fails under once in 1,000."""
    rng = np.random.default_rng(0)
    true, bursty = (
        pd.DataFrame([study.truth("flat", noise, rng) for _ in range(3)]).mean()
        for noise in ("poisson", "bursty")
    )
    assert min(true["terms"], bursty["terms"]) > 0.85
    assert true["ratio"] == pytest.approx(1, abs=0.12)
    assert bursty["ratio"] == pytest.approx(np.sqrt(2), abs=0.17)  # the variance is doubled


def test_planted_topics_replicate_and_their_pieces_are_named():
    """Each half of this fails in a few runs of 100: see docs/studies/conclusions.md."""
    found = study.planted("five", np.random.default_rng(0))
    assert found["only_five"] and found["of_the_right_topic"] == 1
    assert not study.shuffled("four tokens", np.random.default_rng(0))["any_real"]


def test_terms_are_ranked_by_what_sets_a_topic_apart():
    rng = np.random.default_rng(0)
    topics = np.array([[60, 20, 10, 10, 0], [60, 20, 10, 0, 10]]) / 100
    rates = 500 * rng.dirichlet([0.1, 0.1], 200) @ topics
    counts = nc.Counts(rng.poisson(rates), terms=["the", "of", "and", "cat", "dog"])
    idata = nc.resample(counts, 2, seed=0)
    assert {*nc.topic_terms(idata, 1).index.unique("term")} == {"cat", "dog"}
    assert {terms[0] for terms in nc.topics(idata)["terms"]} == {"cat", "dog"}
    lines = repr(nc.Fit.from_dataset(idata["fit"])).splitlines()[2:]
    assert {line.split()[2] for line in lines} == {"cat,", "dog,"}
    common = nc.topic_terms(idata, 1, rank_by="probability").xs("the", level="term")
    np.testing.assert_allclose(common[["probability", "log2_fold"]], [[0.6, 0]] * 2, atol=0.03)


def test_the_tables_follow_their_definitions(idata):
    table, fit = nc.topics(idata), nc.Fit.from_dataset(idata["fit"])
    present, factors = X.matrix.toarray() > 0, fit.factors.values
    for topic, top in fit.top_terms(10).items():
        pairs = [(present[:, a], present[:, b]) for a, b in combinations(top, 2)]
        both, apart = np.transpose([((a & b).mean(), a.mean() * b.mean()) for a, b in pairs])
        npmi = np.log(both / apart)[both < 1] / -np.log(both[both < 1])
        assert table["coherence"][topic] == pytest.approx(npmi.sum() / 45)
        parts = factors[top, topic] / factors[top].sum(axis=1)
        assert table["exclusivity"][topic] == pytest.approx(parts.mean())
        assert (fit.shares.sel(doc=table["documents"][topic], topic=topic) > 0.8).all()
    wide, narrow = (nc.topic_terms(idata, 30, alpha=alpha) for alpha in (0.01, 0.2))
    assert wide.eval("0 <= lower <= probability < upper <= 1").all()
    assert (wide["upper"] > narrow["upper"]).all() and wide.index.names == ["topic", "term"]


@pytest.mark.integration
def test_coherence_is_gensims():
    pytest.importorskip("gensim")
    from gensim.corpora import Dictionary
    from gensim.models import CoherenceModel

    counts = nc.datasets.state_of_the_union(100)
    idata = nc.resample(counts, 3, seed=0)
    texts = [counts.terms[row > 0].tolist() for row in counts.matrix.toarray()]
    theirs = CoherenceModel(
        topics=nc.Fit.from_dataset(idata["fit"]).top_terms(10).T.to_numpy().tolist(), texts=texts,
        dictionary=Dictionary(texts), coherence="c_npmi", window_size=10_000, processes=1,
    )  # fmt: skip
    np.testing.assert_allclose(nc.topics(idata)["coherence"], theirs.get_coherence_per_topic())


@pytest.mark.parametrize(
    "model",
    [
        *({"family": f} for f in ("multinomial", "bursty", "negative_binomial:doc", "gaussian")),
        {"family": "tweedie:1.5"},
        {"family": "gamma"},
        {"prior": nc.Prior()},
        {"adjust_for": "side", "block": "shelf"},
        {"fixed_factors": np.random.default_rng(0).dirichlet(np.full(30, 0.6), 3).T[:, :1]},
    ],
    ids=lambda model: str(model.get("family", next(iter(model)))),
)
def test_every_model_finds_clear_topics_again(model):
    shift = {"gamma": 1, "gaussian": -2.5}.get(model.get("family"), 0)  # to suit their supports
    counts = nc.Counts(X.matrix.toarray() + shift, metadata=X.metadata, support="real")
    idata = nc.resample(counts, 3, seed=0, **model)
    table = nc.topics(idata)
    assert table["replicates"].sum() == 3 - ("fixed_factors" in model)
    assert table.eval("0.05 < share_lower < share < share_upper < 0.65").all()
    assert np.isfinite(nc.topic_effects(idata, "side").iloc[:, :4]).all(axis=None)


def test_one_topic_and_empty_rows_and_columns():
    counts = np.pad(X.matrix.toarray(), [(2, 0), (1, 0)])
    table = nc.topics(nc.resample(counts, 1, seed=0))
    assert table["note"][0] == "the only topic" and table["share_lower"][0] == pytest.approx(1)
    assert table["terms"][0][0] == counts.sum(axis=0).argmax()
    padded = nc.topics(nc.resample(counts, 3, seed=0))
    assert padded["replicates"].all() and not {0, 1} & {*padded["documents"].sum()}


def test_a_result_is_saved_summarised_and_extended(idata, tmp_path):
    nc.save_result(idata, tmp_path / "result.nc")
    pd.testing.assert_frame_equal(
        nc.topics(nc.load_result(tmp_path / "result.nc")), nc.topics(idata)
    )
    assert len(az.summary(idata, group="resampled")) == 3 + 3 * 15
    tested = nc.bootstrap(X, 3, n_outer=2, seed=0)
    both = nc.resample(X, idata=tested, seed=0)
    assert_same(both, idata)
    assert both["bootstrap"].equals(tested["bootstrap"])
    with pytest.raises(ValueError, match="another model or other counts"):
        nc.resample(nc.Counts(X.matrix * 2), idata=tested)
    with pytest.raises(ValueError, match=r"resample\(\) or check\(\)"):
        nc.topics(tested)


def test_an_executor_or_an_interruption_changes_nothing(idata, tmp_path, monkeypatch):
    with ThreadPoolExecutor(3) as pool:
        assert_same(nc.resample(X, 3, executor=pool, seed=0), idata)
    record, kinds, path = tally._record, [], tmp_path / "run.ckpt"

    def interrupted(sums, kind, *rest):
        kinds.append(kind)
        if kinds == [*kinds[:20], kind]:
            raise KeyboardInterrupt
        record(sums, kind, *rest)

    save = tally.Checkpoint.save
    monkeypatch.setattr(tally.Checkpoint, "save", lambda own, a, force: save(own, a, force=True))
    monkeypatch.setattr(tally, "_record", interrupted)
    with pytest.raises(KeyboardInterrupt):
        nc.resample(X, 3, checkpoint=path, seed=0)
    assert_same(nc.resample(X, 3, checkpoint=path), idata)
    assert len(kinds) <= 48 + 2  # 48 pairs, of which only the broken task's were done again
    blocked = nc.resample(X, 3, block="shelf", checkpoint=path)
    assert_same(blocked, nc.resample(X, 3, block="shelf", seed=0))
    with pytest.raises(ValueError, match="differs in: k"):
        nc.resample(X, 2, checkpoint=path)


def test_large_results_keep_fewer_splits_of_the_documents(monkeypatch):
    monkeypatch.setattr(tally, "_KEPT_SHARES", 100)
    idata = nc.resample(X, 3, seed=0)
    assert idata["stability"].sizes["split"] == 3 and idata["resampled"].sizes["draw"] == 24


def test_bad_input_is_named(idata):
    with pytest.raises(ValueError, match="at least 4 different values of block, not 2"):
        nc.resample(X, 3, block="side")
    with pytest.raises(ValueError, match="no column 'donor'"):
        nc.resample(X, 3, block="donor")
    with pytest.raises(ValueError, match="rank_by must be one of"):
        nc.topic_terms(idata, rank_by="lift")
    with pytest.raises(ValueError, match="alpha must be"):
        nc.topics(idata, alpha=95)
