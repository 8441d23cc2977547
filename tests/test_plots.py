import io

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib import pyplot
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

import nmfcheck_ppl as nc
from nmfcheck_ppl.results.inference_data import groups_of, with_groups

AWKWARD = ["$x_$", "<b>", "_hidden", "very long " * 30]
QUICK = {"n_outer": 39, "seed": 0, "progress": False}
RESULT_PLOTS = [
    "bootstrap", "predictive", "bootstrap_vs_predictive", "mimno_blei", "misfit", "mean_variance",
    "structure", "top_terms", "fit_progress",
]  # fmt: skip


@pytest.fixture(scope="module")
def counts():
    """Overdispersed, with awkward labels, an empty document and an empty term."""
    rng = np.random.default_rng(0)
    rates = rng.gamma(1, 3, (24, 2)) @ rng.gamma(1, 2, (2, 12))
    matrix = rng.poisson(rates * rng.gamma(2, 0.5, rates.shape))
    matrix[5] = matrix[:, 7] = 0
    return nc.Counts(matrix, terms=[*AWKWARD, *"abcdefgh"], metadata={"$kind_$": AWKWARD * 6})


@pytest.fixture(scope="module")
def result(counts, tmp_path_factory):
    path = tmp_path_factory.mktemp("plots") / "result.nc"
    idata = nc.check(counts, 2, group_by="$kind_$", chains=2, draws=20, warmup=20, **QUICK)
    nc.save_result(idata, path)
    return nc.load_result(path)


@pytest.fixture
def ax():
    return Figure(layout="constrained").subplots()


def drawn(ax):
    """The figure as SVG with its text as text. Bad mathematics raises only when it is drawn."""
    page = io.StringIO()
    with mpl.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(page, format="svg")
    return page.getvalue()


def row_labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def across(ax, values):
    """Where values lie on the x axis, from 0 at its left to 1 at its right."""
    points = np.column_stack([values, np.zeros(len(values))])
    return (ax.transData - ax.transAxes).transform(points)[:, 0]


def bootstrap_of(observed, outer, inner):
    variables = {
        "observed": ("statistic", [observed]),
        "z": ("statistic", [1.0]),
        "p_value": ("statistic", [0.5]),
        "outer": (("statistic", "outer_draw"), [outer]),
        "inner": (("statistic", "outer_draw", "inner_draw"), [inner[:, None]]),
    }
    return with_groups(None, {"bootstrap": xr.Dataset(variables, {"statistic": ["t"]})})


@pytest.mark.parametrize("name", RESULT_PLOTS)
def test_each_plot_draws_a_reloaded_result_on_the_given_axes(name, result, ax):
    figures = pyplot.get_fignums()
    assert getattr(nc, f"plot_{name}")(result, ax=ax) is ax
    assert ax.has_data() and ax.get_xlabel() in drawn(ax)
    assert pyplot.get_fignums() == figures


@pytest.mark.parametrize("name", RESULT_PLOTS)
def test_a_missing_group_is_named(name, result):
    with pytest.raises(ValueError, match=r"no '\w+' group. It comes from .*check\(\)"):
        getattr(nc, f"plot_{name}")(with_groups(None, {"terms": groups_of(result)["terms"]}))


@pytest.mark.parametrize(("observed", "shift"), [(0.5, 0), (500, 0), (-1e6, 0), (300, -40)])
def test_both_levels_and_the_data_stay_visible_however_far_apart(observed, shift, ax):
    outer, inner = np.random.default_rng(0).normal([[0], [shift]], size=(2, 199))
    nc.plot_bootstrap(bootstrap_of(observed, outer, inner), ax=ax)
    places = [across(ax, values) for values in (outer, inner, [observed])]
    assert all(place.min() > 0 and place.max() < 1 for place in places)
    assert min(np.ptp(places[0]), np.ptp(places[1])) > 0.2
    assert [line.get_xdata()[0] for line in ax.lines if line.get_label() == "data"] == [observed]
    assert (">//<" in drawn(ax)) == (abs(observed) > 1)


@pytest.mark.parametrize("observed", [0.0, 3.0])
def test_a_statistic_that_never_varies_is_drawn(observed, ax):
    nc.plot_bootstrap(bootstrap_of(observed, np.zeros(39), np.zeros(39)), ax=ax)
    assert len(ax.lines) == 3 and "replicates" in drawn(ax)


def test_misfit_bars_are_the_tables_shares(result, ax):
    nc.plot_misfit(result, "doc", n=100, ax=ax)
    table = nc.misfit(result, "doc").drop(5)
    bars = sorted(ax.patches, key=lambda bar: bar.get_y())
    assert row_labels(ax) == list(map(str, table.index))
    np.testing.assert_allclose([bar.get_width() for bar in bars], table["share"])


def test_mimno_blei_shows_the_worst_topic_and_a_groupings_own_values(result, ax):
    nc.plot_mimno_blei(result, by="$kind_$", n=4, ax=ax)
    check = groups_of(result)["mimno_blei"].isel(grouping=0)
    worst = check.isel(topic=check["group_mi_z_shuffled"].values.argmax())
    np.testing.assert_allclose(ax.lines[0].get_xdata(), worst["group_imi"][:4])
    assert "$kind_$" in drawn(ax)


@pytest.mark.parametrize(
    "plot",
    [
        lambda result, ax: nc.plot_misfit(result, ax=ax),
        lambda result, ax: nc.plot_misfit(result, "$kind_$", ax=ax),
        lambda result, ax: nc.plot_structure(result, "$kind_$", ax=ax),
        lambda result, ax: nc.plot_top_terms(result, 0, n=12, ax=ax),
        lambda result, ax: nc.plot_pp(dict.fromkeys(AWKWARD, (0.2, 0.7)), ax=ax),
    ],
)
def test_labels_stay_text(plot, result, ax):
    page = drawn(plot(result, ax))
    assert all(text in page for text in (">$x_$<", ">&lt;b&gt;<", ">_hidden<", "…"))
    assert ax.get_position().width > 0.4


def test_plots_follow_the_style(result):
    style = {"axes.prop_cycle": mpl.cycler(color=["teal", "gold"]), "text.color": "white"}
    with mpl.rc_context(style):
        ax = nc.plot_bootstrap(result, ax=Figure().subplots())
        bars = nc.plot_top_terms(result, ax=Figure().subplots()).patches
    for patches in (ax.patches, bars):
        assert [patch.get_facecolor()[:3] for patch in patches] == [to_rgb("teal"), to_rgb("gold")]
    assert ax.lines[0].get_color() == "white"


def test_structure_stacks_each_groups_proportions(ax):
    fit = nc.Fit.from_factors([[1, 3], [0, 0], [2, 0], [0, 5]], np.eye(2))
    nc.plot_structure(fit, [2001, 2001, 1999, 2001], ax=ax)
    first_topic = ax.collections[0].get_paths()[0]
    inside = first_topic.contains_points([(0.5, 0.99), (1.5, 0.01), (2.5, 0.24), (2.5, 0.26)])
    assert inside.tolist() == [True, False, True, False]
    assert [label.get_text() for label in ax.get_xticklabels()] == ["1999", "2001"]


def test_many_documents_topics_and_groups_stay_readable():
    rng = np.random.default_rng(0)
    fit = nc.Fit.from_factors(rng.gamma(0.1, size=(10_000, 50)), rng.gamma(0.1, size=(60, 50)))
    structure = nc.plot_structure(fit, rng.integers(200, size=10_000))
    terms = nc.plot_top_terms(fit)
    assert len({tuple(layer.get_facecolor()[0]) for layer in structure.collections}) == 50
    assert len(structure.get_xticks()) <= 25
    terms.figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in terms.get_yticklabels()]
    assert len(boxes) == 50 and not any(
        map(type(boxes[0]).overlaps, boxes, boxes[1:], strict=False)
    )
    pyplot.close("all")


def test_a_projected_fit_has_topics_and_structure(counts, result, ax):
    projected = nc.Fit.from_dataset(result["fit"]).project(counts.select(slice(8)))
    assert nc.plot_structure(projected, ax=ax).get_xlabel() == "7 documents"
    assert len(nc.plot_top_terms(projected, ax=Figure().subplots()).patches) == 2


@pytest.mark.parametrize("family", ["multinomial", "negative_binomial", "gaussian"])
def test_other_families(family, counts):
    result = nc.bootstrap(counts, 2, family=family, **QUICK | {"n_outer": 5})
    for name in ("bootstrap", "mean_variance", "structure", "fit_progress"):
        assert getattr(nc, f"plot_{name}")(result, ax=Figure().subplots()).has_data()


def test_select_k_marks_the_recommendation(counts, ax):
    table = nc.select_k(counts, [1, 2, 3], test=False, seed=0, progress=False)
    nc.plot_select_k(table, ax=ax)
    np.testing.assert_allclose(ax.lines[0].get_ydata().astype(float), table["difference"])
    assert f"recommended: k = {table['recommended'].idxmax()}" in drawn(ax)


def test_pp_is_the_empirical_distribution(ax):
    nc.plot_pp(pd.Series([0.9, np.nan, 0.1]), ax=ax)
    assert ax.lines[-1].get_xydata()[-2:].tolist() == [[0.1, 0.5], [0.9, 1]]


@pytest.mark.parametrize(
    ("plot", "message"),
    [
        (lambda r: nc.plot_bootstrap(r, "nope"), r"one of \['dispersion', 'kl'\]"),
        (lambda r: nc.plot_mimno_blei(r, 7), r"topic must be one of \[0, 1\]"),
        (lambda r: nc.plot_mimno_blei(r, by="era"), r"by must be one of \['doc', '\$kind"),
        (lambda r: nc.plot_structure(r, "era"), r"by must be one of \['\$kind"),
        (lambda r: nc.plot_structure(r, [None] * 24), "have no group"),
        (lambda r: nc.plot_structure(nc.Fit.from_factors([[2]], [[3]]), "era"), "Pass the labels"),
        (lambda r: nc.plot_fit_progress(nc.Fit.from_factors([[1]], [[1]])), "no history"),
        (lambda r: nc.plot_select_k(r), "table of select_k"),
        (lambda r: nc.plot_pp([0.5, 2]), "between 0 and 1"),
        (lambda r: nc.plot_pp([np.nan]), "at least one"),
    ],
)
def test_errors_say_what_is_wanted(plot, message, result):
    with pytest.raises(ValueError, match=message):
        plot(result)
