"""The bootstrap against brute force and the printed algorithm, and its repeatability."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import nmfcheck_ppl as nc
from nmfcheck_ppl.checks.bootstrap import pvalues
from nmfcheck_ppl.kernels.newton import update_rows
from nmfcheck_ppl.models import factor_model
from nmfcheck_ppl.results.inference_data import groups_of
from nmfcheck_ppl.solver.sparse_pass import SparsePass

from . import toys

X = toys.counts()


def brute_force_dispersion(counts, fit):
    x, mu = counts.toarray(), toys.rates_of(fit)
    kept = np.ix_(x.any(axis=1), x.any(axis=0))
    x, mu = x[kept], mu[kept]
    rows, columns = x.sum(axis=1, keepdims=True), x.sum(axis=0)
    w = 1 / ((1 + rows / rows.mean()) * (1 + columns / len(x)))
    excess = (x - mu) ** 2 - x + (mu**2 / rows if str(fit.family) == "multinomial" else 0)
    return (w * excess).sum() / np.sqrt(2 * ((w * mu) ** 2).sum())


def brute_force_kl(counts, fit):
    return special.kl_div(counts.toarray(), toys.rates_of(fit)).sum() / np.sqrt(
        np.prod(counts.shape)
    )


@pytest.mark.parametrize("family", ["poisson", "multinomial"])
def test_statistics_equal_their_formulas_in_every_replicate(family):
    functions = [brute_force_dispersion, brute_force_kl]
    sparse_counts = toys.counts(30, 60, length=12)
    result = nc.bootstrap(
        sparse_counts, 2, family=family, n_outer=5, n_inner=3, statistics=functions, seed=0
    )["bootstrap"]
    assert result["inner"].dims == ("statistic", "outer_draw", "inner_draw")
    assert result["inner"].shape == (4, 5, 3)
    for name in ("observed", "outer", "inner"):
        np.testing.assert_allclose(result[name][:2], result[name][2:], atol=1e-6)


def algorithm_1(observed, outer, inner):
    def equal_tailed(value, null):
        return 2 * min(sum(v <= value for v in null), sum(v > value for v in null)) / len(null)

    first = equal_tailed(observed, outer)
    second = [equal_tailed(*pair) for pair in zip(outer, inner, strict=True)]
    folded = 2 * min(sum(first <= p for p in second), sum(first > p for p in second)) / len(outer)
    return folded, (1 + sum(p <= first for p in second)) / (len(outer) + 1)


@given(st.integers(0, 999), st.integers(2, 9), st.integers(1, 9))
@settings(derandomize=True, deadline=None)
def test_published_and_prepivoted_p_values_equal_a_loop(seed, n_outer, n_inner):
    rng = np.random.default_rng(seed)
    values = [rng.integers(6, size=shape) for shape in ((), n_outer, (n_outer, n_inner))]
    found = pvalues.seto2017(*map(np.array, values)), pvalues.prepivot(*map(np.array, values))
    assert found == pytest.approx(algorithm_1(*values))


def test_the_correction_holds_the_level_under_a_shift():
    """Each level adds a bias of 2 sd. Fails by chance once in 10,000."""
    rng, n = np.random.default_rng(0), 20_000
    levels = rng.normal(4, 1, n), rng.normal(2, 1, (n, 199)), rng.normal(0, 1, (n, 199, 1))
    assert (pvalues.bias_corrected(*levels) <= 0.05).mean() == pytest.approx(0.05, abs=0.0065)


def test_methods_order_their_statistics():
    for method, first in (
        ("bias_corrected", "dispersion"),
        ("prepivot", "dispersion"),
        ("seto2017", "kl"),
    ):
        result = nc.bootstrap(X, 3, method=method, n_outer=4, n_inner=3, seed=0)["bootstrap"]
        assert result["statistic"].values[0] == first and result.attrs["n_refits"] == 16
        levels = (result[name].values for name in ("observed", "outer", "inner"))
        assert result["p_value"][0] == pvalues.METHODS[method](*levels)[0]


def test_results_do_not_depend_on_batches_or_threads(monkeypatch):
    expected = groups_of(nc.bootstrap(X, 3, n_outer=11, n_inner=2, seed=5))
    for threads, batch in ((1, 100), (2, 1), (1, 3)):
        monkeypatch.setattr("numba.config.NUMBA_NUM_THREADS", threads)
        monkeypatch.setattr(factor_model, "_LARGEST_BATCH", batch)
        found = groups_of(nc.bootstrap(X, 3, n_outer=11, n_inner=2, seed=5))
        for name in ("bootstrap", "misfit"):
            assert found[name].identical(expected[name])
        monkeypatch.undo()
    assert not nc.bootstrap(X, 3, n_outer=11, seed=6)["bootstrap"]["outer"].equals(
        expected["bootstrap"]["outer"]
    )


def test_an_unseeded_result_records_its_seed():
    first = nc.bootstrap(X, 2, n_outer=3)["bootstrap"]
    assert nc.bootstrap(X, 2, n_outer=3, seed=first.attrs["seed"])["bootstrap"]["inner"].equals(
        first["inner"]
    )


def test_replicates_cause_no_recompilation():
    nc.bootstrap(X, 2, n_outer=2, seed=0)
    before = len(update_rows.signatures)
    nc.bootstrap(toys.counts(33, 71, length=15), 4, n_outer=7, seed=0)
    assert len(update_rows.signatures) == before


def test_the_jax_path_gives_the_same_null_and_compiles_once(caplog):
    """The means differ by under four standard errors, but for one seed in 10,000."""
    import jax

    fit = nc.fit(X, 3, seed=0)
    numba_null = nc.bootstrap(X, fit=fit, seed=0)["bootstrap"]["outer"]
    nc.bootstrap(X, fit=fit, n_outer=60, backend="jax", seed=0)
    with jax.log_compiles():
        jax_null = nc.bootstrap(X, fit=fit, n_outer=60, backend="jax", seed=1)["bootstrap"]["outer"]
    assert "Compiling" not in caplog.text and not jax.config.jax_enable_x64
    gap = (jax_null.mean("outer_draw") - numba_null.mean("outer_draw")) / numba_null.std(
        "outer_draw"
    )
    assert np.abs(gap).max() < 4 * np.sqrt(1 / 60 + 1 / 199)


def test_empty_rows_and_columns_do_not_change_the_verdict():
    padded = np.insert(np.insert(X, [0, 3, 3, 3, 7, 40], 0, axis=0), 4, 0, axis=1)
    result = nc.bootstrap(padded, 3, n_outer=9, seed=0)
    assert result["bootstrap"]["z"].equals(nc.bootstrap(X, 3, n_outer=9, seed=0)["bootstrap"]["z"])
    assert len(nc.misfit(result, "doc")) == 46 and nc.misfit(result, "term")["z"].isna().sum() == 1


@pytest.mark.parametrize("k", [1, 2, 3])
def test_tiny_matrices(k):
    tiny = [[1, 0, 0, 0, 1], [0, 1, 0, 1, 0], [1, 1, 0, 0, 0], [0, 0, 0, 2, 0]]
    assert 0 < nc.bootstrap(tiny, k, seed=0)["bootstrap"]["p_value"][0] <= 1


def test_no_residual_freedom():
    assert nc.fit(X[:4], 4, seed=0).deviance < 0.1
    with pytest.raises(ValueError, match="no residual freedom"):
        nc.bootstrap(X[:4], 4)


def test_kl_is_withheld_on_sparse_counts():
    idata = nc.bootstrap(toys.counts(150, 300, length=30), 3, n_outer=39, seed=0)
    assert np.isnan(idata["bootstrap"]["p_value"]).values.tolist() == [False, True]
    assert "The bootstrap p-value of kl is withheld" in nc.summary(idata)


def test_a_stricter_tolerance_leaves_the_null_unmoved():
    counts = nc.datasets.breast_cancer()
    fit = nc.fit(counts, 5, seed=0)
    default, strict = (
        nc.bootstrap(counts, fit=fit, n_outer=39, tol=tol, seed=0)["bootstrap"]["outer"][0]
        for tol in (0.01, 1e-4)
    )
    assert abs((default - strict).mean()) < 0.1 * strict.std()
    assert float(default.std() / strict.std()) == pytest.approx(1, abs=0.05)


def poison(monkeypatch, dtypes):
    """Make the first run of every batch NaN at these precisions."""
    update = SparsePass.update

    def failing(self, *args):
        updated, losses = update(self, *args)
        if self.dtype in dtypes:
            losses[args[1].counts[0] == 0] = np.nan
        return updated, losses

    monkeypatch.setattr(SparsePass, "update", failing)


def test_a_refit_that_turns_nan_is_retried_and_counted(monkeypatch):
    fit = nc.fit(X, 3, seed=0)
    clean = nc.bootstrap(X, fit=fit, n_outer=6, seed=0)["bootstrap"]
    poison(monkeypatch, [np.float32])
    idata = nc.bootstrap(X, fit=fit, n_outer=6, seed=0)
    assert idata["bootstrap"].attrs["n_retried"] >= 2 and "were retried" in nc.summary(idata)
    np.testing.assert_allclose(idata["bootstrap"]["outer"], clean["outer"], atol=0.05)
    poison(monkeypatch, [np.float64])
    with pytest.raises(FloatingPointError, match="NaN"):
        nc.bootstrap(X, fit=fit, n_outer=6, seed=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_outer": 1}, "n_outer must be"),
        ({"n_inner": 0}, "n_inner must be"),
        ({"n_outer": 10**8}, "the limit is"),
        ({"method": "wild"}, "method must be one of"),
        ({"alpha": 5}, "alpha must be"),
        ({"statistics": "pearson"}, "Unknown statistic"),
        ({"statistics": lambda counts, fit: np.nan}, "one finite number"),
        ({"executor": 4}, "executor must be"),
        ({"idata": {}}, "Expected an ArviZ"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        nc.bootstrap(X, 2, **options)
