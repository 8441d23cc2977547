"""The topics' shares against metadata."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats

import nmfcheck_ppl as nc
from benchmarks import conclusions as study

RNG = np.random.default_rng(0)
N = 120
ABOUT = pd.DataFrame({"year": RNG.random(N), "shelf": np.sort(RNG.integers(0, 24, N))})
ABOUT["side"] = np.where(ABOUT["shelf"] % 2, "left", "right")
ABOUT["stage"] = pd.Categorical.from_codes(np.arange(N) % 3, ["seed", "plant", "fruit"])
ABOUT["with gaps"] = pd.array([None] * 5 + [*range(N - 5)], "Int64")
ABOUT["date"] = pd.Timestamp("2001") + pd.to_timedelta(365.2425 * ABOUT["year"], "D")
FIRST = RNG.binomial(50, 0.2 + 0.4 * ABOUT["year"] + 0.2 * RNG.random(24)[ABOUT["shelf"]])
X = nc.Counts(np.c_[FIRST, 50 - FIRST], metadata=ABOUT)


@pytest.fixture(scope="module")
def known():
    """Each term is a fixed topic, so the shares are observed and the regression is ordinary."""
    return {b: nc.resample(X, fixed_factors=np.eye(2), block=b, seed=0) for b in (None, "shelf")}


@pytest.mark.parametrize("block", [None, "shelf"])
def test_with_known_topics_it_is_least_squares_with_robust_errors(known, block):
    design, shares = np.c_[np.ones(N), ABOUT["side"] == "right", ABOUT["year"]], FIRST / 50
    solver = np.linalg.pinv(design)
    annihilator, variance = np.eye(N) - design @ solver, 0
    for rows in ABOUT.groupby(block or ABOUT.index).indices.values():
        root = linalg.fractional_matrix_power(annihilator[np.ix_(rows, rows)], -0.5).real
        variance += (solver[:, rows] @ root @ (annihilator @ shares)[rows]) ** 2
    table = nc.topic_effects(known[block], "side + year").loc[0]
    np.testing.assert_allclose(table["estimate"], solver @ shares, atol=1e-6)
    multipliers = (table["upper"] - table["estimate"]) / np.sqrt(variance)
    most = stats.t.isf(0.025, 6 if block else 30)
    assert multipliers.between(stats.t.isf(0.025, 23 if block else N), most).all()
    assert ((table["p_value"] < 0.05) == (table["lower"] * table["upper"] > 0)).all()


def test_two_tokens_a_document_do_not_flatten_a_trend():
    """The estimate's standard error is 0.02, so this fails about once in 1,000."""
    rng, topics = np.random.default_rng(0), np.array([[6, 3, 1], [1, 3, 6]]) / 10
    time = rng.integers(0, 2, 8000)
    counts = rng.multinomial(2, np.c_[0.1 + 0.8 * time, 0.9 - 0.8 * time] @ topics)
    idata = nc.resample(nc.Counts(counts, metadata={"t": time}), fixed_factors=topics.T, seed=0)
    assert nc.topic_effects(idata, "t").loc[(0, "t"), "estimate"] == pytest.approx(0.8, abs=0.06)
    naive = nc.Fit.from_dataset(idata["fit"]).shares.values[:, 0]
    assert np.polyfit(time, naive, 1)[0] < 0.6


def test_a_planted_trend_is_found_with_estimated_topics():
    """Each run covers about 95 times in 100, so this fails about once in 500."""
    runs = pd.DataFrame([study.slope("short", np.random.default_rng(i)) for i in range(6)])
    assert runs["found"].all() and runs["covered"].sum() >= 4


def test_factors_keep_their_order_and_gaps_are_left_out(known):
    table = nc.topic_effects(known[None], "~ stage + bs(year, df=4)")
    assert table.loc[0].index[1:3].tolist() == ["stage[T.plant]", "stage[T.fruit]"]
    tested = table.drop("Intercept", level="coefficient")
    np.testing.assert_allclose(tested["q_value"], stats.false_discovery_control(tested["p_value"]))
    with pytest.warns(UserWarning, match="5 documents lack a value"):
        slope = nc.topic_effects(known[None], "`with gaps`")["estimate"].iloc[1]
    assert slope == pytest.approx(np.polyfit(range(N - 5), FIRST[5:] / 50, 1)[0], rel=1e-4)


def test_dates_are_counted_in_years(known):
    by_date, by_year = (nc.topic_effects(known[None], name).iloc[1] for name in ("date", "year"))
    np.testing.assert_allclose(by_date, by_year, rtol=1e-4)


def test_an_effect_of_one_block_gets_no_interval(known):
    with pytest.warns(UserWarning, match="rest on a single block"):
        table = nc.topic_effects(known["shelf"], "year + I(1 * (shelf == 3))").loc[0]
    assert table["p_value"].isna().tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("party", "The metadata's columns: 'year', 'shelf'"),
        ("share ~ year", "no left-hand side"),
        ("year +", "Cannot use the formula"),
        ("year + I(2 * year)", "cannot be told apart"),
        ("C(year)", "120 columns for 120 documents"),
    ],
)
def test_a_bad_formula_is_explained(known, formula, message):
    with pytest.raises(ValueError, match=message):
        nc.topic_effects(known[None], formula)


def test_the_plots_draw_the_tables(known):
    idata = known["shelf"]
    time, share = nc.plot_topic_effects(idata, "year + side", topic=0).lines[0].get_data()
    slope = nc.topic_effects(idata, "year + side").loc[(0, "year"), "estimate"]
    assert np.polyfit(time, share, 1)[0] == pytest.approx(slope)
    assert np.interp(ABOUT["year"], time, share).mean() == pytest.approx(FIRST.mean() / 50)
    ax = nc.plot_topic_effects(idata, "stage")
    means = pd.Series(FIRST / 50).groupby(ABOUT["stage"], observed=True).mean()
    np.testing.assert_allclose(ax.lines[0].get_ydata().astype(float), means, rtol=1e-5)
    assert [text.get_text() for text in ax.get_xticklabels()] == ["seed", "plant", "fruit"]
    bars = nc.plot_topics(idata).collections[0].get_segments()
    ends = nc.topics(idata)[["share_lower", "share_upper"]]
    np.testing.assert_allclose(np.array(bars)[:, :, 0], ends)
    assert nc.plot_topics(idata, 1).get_title() == "Topic 1 (fixed in advance)"
    plt.close("all")


def test_long_documents_keep_their_shares_under_a_wrong_model():
    """A small group has less of its own terms, which the weights of all documents overrate."""
    rng, is_rare = np.random.default_rng(1), np.arange(200) < 10
    factors = rng.dirichlet(np.full(60, 0.3), 2)
    rates = 2000 * factors[is_rare.astype(int)]
    rates[:10, np.argsort(factors[0] / factors[1])[:15]] *= 0.3
    counts = nc.Counts(rng.poisson(rates), metadata={"kind": np.where(is_rare, "rare", "usual")})
    idata = nc.resample(counts, fixed_factors=factors.T, seed=0)
    own = nc.Fit.from_dataset(idata["fit"]).shares.values[is_rare, 1].mean()
    estimate = nc.topic_effects(idata, "0 + kind").loc[(1, "kind[rare]"), "estimate"]
    assert estimate == pytest.approx(own, abs=0.1)  # those weights give 0.64
