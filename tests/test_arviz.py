"""ArviZ's own functions work, as they are, on a default result."""

import arviz as az
import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from scipy import sparse, stats

import nmfcheck_ppl as nc
from benchmarks import cases
from nmfcheck_ppl.posterior import cell_sample
from nmfcheck_ppl.posterior.cell_sample import informative_cells
from nmfcheck_ppl.results.inference_data import groups_of

matplotlib.use("agg")
COUNTS = nc.datasets.state_of_the_union(40)

PLOTS = {
    "rootogram": az.plot_ppc_rootogram,
    "tstat": az.plot_ppc_tstat,
    "tstat_std": lambda result: az.plot_ppc_tstat(result, t_stat="std"),
    "pit": lambda result: az.plot_ecdf_pit(
        result, group="held_out", var_names="pit", sample_dims="cell"
    ),
    "trace": az.plot_trace,
    "rank": az.plot_rank,
    "forest": az.plot_forest,
}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    sampled = nc.sample_posterior(COUNTS, 3, chains=2, draws=100, seed=0)
    made = nc.mimno_blei(COUNTS, nc.predictive_checks(COUNTS, sampled, seed=0), seed=0)
    nc.save_result(made, path := tmp_path_factory.mktemp("arviz") / "result.nc")
    loaded = nc.load_result(path)
    for name, dataset in groups_of(made).items():
        xr.testing.assert_equal(groups_of(loaded)[name], dataset)
    return loaded


def test_summary_has_the_right_labels_and_the_recorded_diagnostics(result):
    table, posterior = az.summary(result, round_to="none"), result["posterior"]
    assert len(table) <= 40
    doc = posterior["doc"].values[1]
    mean = posterior["doc_share"].sel(topic=2, doc=doc).mean()
    assert float(table.at[f"doc_share[2, {doc}]", "mean"]) == pytest.approx(float(mean))
    assert table["r_hat"].max() == pytest.approx(posterior.attrs["max_r_hat"])
    assert table["ess_bulk"].min() == pytest.approx(posterior.attrs["min_ess"])


@pytest.mark.parametrize("name", PLOTS)
# ArviZ warns of its own future, and that the median of sparse counts is always 0.
@pytest.mark.filterwarnings(
    "ignore:Dataset.to_array is deprecated",
    "ignore:Your data appears to",
    "ignore:In future versions",
)
def test_plot(result, name, tmp_path):
    PLOTS[name](result)
    assert any(axes.has_data() for axes in plt.gcf().axes)
    plt.savefig(tmp_path / f"{name}.png", dpi=50)
    plt.close("all")


def test_cells_are_chosen_blind_to_their_own_counts():
    """Here the totals say nothing, so the chosen counts must be like any others.

    Totals that include the cell raise their mean by over 10 standard errors. Fails by chance once
    in 10,000 seeds.
    """
    matrix = sparse.csr_array(np.random.default_rng(0).poisson(0.05, (300, 300)))
    rows, columns = informative_cells(matrix)
    assert len(set(zip(rows, columns, strict=True))) == 3000
    assert matrix[rows, columns].mean() == pytest.approx(0.05, abs=4 * np.sqrt(0.05 / 3000))


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
def test_compare_tells_families_apart_on_sparse_counts(monkeypatch):
    """The lead is about 8 standard errors, so this fails about once in 1,000 seeds."""
    monkeypatch.setattr(cell_sample, "_MOST_CELLS", 500)  # LOO is slow
    rng = np.random.default_rng(0)
    counts = cases.bursty(cases.truth("300x1000", rng).rates, 0.4, rng)
    options = {"chains": 1, "draws": 100, "warmup": 30, "prior": nc.Prior(), "seed": 0}
    families = "poisson", "bursty:shared"
    table = az.compare({f: nc.sample_posterior(counts, 1, family=f, **options) for f in families})
    assert abs(table.at["poisson", "elpd_diff"]) > 4 * table.at["poisson", "dse"] > 0


def test_cells_are_an_informative_sample_that_says_so(result):
    matrix = nc.datasets.state_of_the_union(600).matrix
    assert (matrix[informative_cells(matrix)] > 0).mean() > 10 * matrix.nnz / np.prod(matrix.shape)
    assert (
        result["log_likelihood"].attrs["is_sample"]
        and "sample" in result["log_likelihood"].attrs["note"]
    )


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
def test_loo_prefers_the_true_number_of_topics():
    rng = np.random.default_rng(0)
    X = rng.poisson(rng.gamma(1, 2, (20, 2)) @ rng.gamma(1, 2, (2, 15)))
    results = {f"k={k}": nc.sample_posterior(X, k, chains=2, draws=100, seed=k) for k in (1, 2)}
    states = results["k=2"]["posterior_states"].isel(chain=1, draw=5)
    expected = stats.poisson.logpmf(X, states["loadings"].values @ states["factors"].values.T)
    np.testing.assert_allclose(
        results["k=2"]["log_likelihood"]["counts"][1, 5], expected.ravel(), 1e-3
    )
    assert az.loo(results["k=2"]).n_data_points == X.size
    assert az.compare(results).index[0] == "k=2"
