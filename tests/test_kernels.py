"""The SIMD type, the Newton pass and the samplers, against NumPy, SciPy and the JAX pass."""

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, stats

from nmfcheck_ppl.families.family import as_family
from nmfcheck_ppl.fits.prediction import FactorPrediction
from nmfcheck_ppl.kernels import elementary, sampling, simd, token_tables
from nmfcheck_ppl.kernels.batch import CountBatch
from nmfcheck_ppl.kernels.packing import pack
from nmfcheck_ppl.parameters.estimates import Estimates
from nmfcheck_ppl.parameters.priors import Prior
from nmfcheck_ppl.solver.estimator import Estimator
from nmfcheck_ppl.statistics.dispersion import excess_of

from . import toys


@numba.njit
def log_and_exp(values):
    logs, exps = np.empty_like(values), np.empty_like(values)
    for at in range(0, len(values), simd.WIDTH):
        simd.store(logs, at, elementary.log(simd.load(values, at)))
        simd.store(exps, at, elementary.exp(simd.load(logs, at)))
    return logs, exps


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 3e-7), (np.float64, 1e-14)])
def test_log_and_exp_on_lanes(dtype, rtol):
    values = np.concatenate([np.logspace(-30, 30, 4000), 1 + np.linspace(-1e-3, 1e-3, 96)])
    logs, exps = log_and_exp(values.astype(dtype))
    np.testing.assert_allclose(logs, np.log(values.astype(dtype).astype(float)), rtol)
    np.testing.assert_allclose(exps, np.exp(logs.astype(float)), 30 * rtol)


@given(st.integers(1, 20), st.integers(1, 20), st.integers(1, 3), st.integers(0, 1))
@settings(derandomize=True, deadline=None, max_examples=40)
def test_packing_keeps_every_cell(n_rows, n_columns, n_members, axis):
    dense = np.random.default_rng(n_rows).poisson(0.7, (n_members, n_rows, n_columns))
    bands = pack(
        CountBatch.join([CountBatch.of(sparse.csr_array(X)) for X in dense]), axis, np.float32
    )
    expected = dense.mT if axis else dense
    found = np.zeros(np.add(expected.shape, (0, 1, 1)))
    for band, rows in enumerate(bands.rows.reshape(-1, simd.WIDTH)):
        member = band // (bands.rows.shape[1] // simd.WIDTH)
        for at in range(*bands.starts[band : band + 2]):
            found[member, rows[at % simd.WIDTH], bands.indices[at]] += bands.values[at]
    np.testing.assert_array_equal(found[:, :-1, :-1], expected)


@pytest.mark.parametrize(
    ("family", "prior", "n_fixed", "masked"),
    [
        ("poisson", None, 2, True),
        ("multinomial", Prior(), 0, False),
        ("negative_binomial", None, 0, True),
        ("bursty", Prior(), 0, True),
        ("gaussian", None, 0, True),
        ("tweedie:1.3", None, 0, False),
    ],
)
def test_the_two_passes_take_the_same_steps(family, prior, n_fixed, masked):
    """With a prior k is 20, at which the Numba pass solves through the Hessian's root."""
    rng, k = np.random.default_rng(0), 20 if prior else 9
    folds = rng.integers(4, size=(1, 21)), rng.integers(4, size=(1, 45))
    X = toys.counts(21, 45, length=400) * (folds[1] != folds[0].T if masked else 1)
    start = Estimates.of(rng.uniform(20, 60, (1, 21, k)), rng.dirichlet([5] * 45, k).T[None])
    if family in ("bursty", "negative_binomial"):
        start = start.adjusted(rng.uniform(0.5, 2, (3, 45)), np.arange(21) % 3)
    options = {"folds": folds if masked else None, "max_iterations": 3}
    first, second = (
        Estimator(as_family(family), prior, n_fixed, 1e-9, backend).descend(
            CountBatch.of(sparse.csr_array(X)), start, **options
        )
        for backend in ("numba", "jax")
    )
    assert first.traces[0][-1, 0] < first.traces[0][0, 0]
    np.testing.assert_allclose(first.traces[0][:, 0], second.traces[0][:, 0], rtol=1e-3)
    rates = (run.estimates.loadings @ run.estimates.factors.mT for run in (first, second))
    np.testing.assert_allclose(*rates, rtol=0.01, atol=0.01)


@pytest.mark.parametrize("backend", ["numba", "jax"])
@pytest.mark.parametrize("rate", [0.05, 3, 40, 1e7])
def test_poisson_replicates_follow_the_poisson_law(rate, backend):
    """Fails by chance once in 10,000 for each case."""
    rng = np.random.default_rng(1)
    estimates = Estimates.of(rng.random((1, 2000, 3)), 4 / 3 * rate * rng.random((1, 30, 3)))
    estimator = Estimator(as_family("poisson"), None, 0, 0.01, backend)
    X = estimator.simulate([rng], estimates).matrix().toarray()
    law = stats.poisson(estimates.loadings[0] @ estimates.factors[0].T)
    uniforms = law.cdf(X - 1) + rng.random(X.shape) * (law.cdf(X) - law.cdf(X - 1))
    assert stats.kstest(uniforms.ravel(), "uniform").pvalue > 1e-4


def test_replicates_on_the_device_are_measured_there_as_on_the_host():
    rng, family = np.random.default_rng(0), as_family("poisson")
    estimates = Estimates.of(rng.random((2, 20, 3)), rng.random((2, 30, 3)))
    estimator = Estimator(family, None, 0, 0.01, "jax")
    counts = estimator.simulate(rng.spawn(2), estimates)
    refitted = estimator.refit(counts, estimates).estimates

    def measured(batch):
        prediction = FactorPrediction(batch, refitted, family)
        return np.hstack(
            [prediction.deviances, *excess_of(prediction)[0], *excess_of(prediction)[1]]
        )

    on_device = measured(counts)
    assert "_on_host" not in vars(counts)
    np.testing.assert_allclose(on_device, measured(CountBatch(*counts.arrays, counts.shape)), 1e-9)


@pytest.mark.parametrize("rate", [0.2, 1.5, 5])
@pytest.mark.parametrize("family", ["negative_binomial", "bursty"])
def test_overdispersed_replicates_follow_their_law(family, rate):
    """Both the sparse and the dense sampler. Fails by chance once in 10,000 for each."""
    rng = np.random.default_rng(2)
    estimates = Estimates.of(rng.random((1, 3000, 2)), 2 * rate * rng.random((1, 40, 2)))
    estimates.row_dispersions[:] = 4
    estimates.factors[0, 1:] /= 2
    estimates.factors[0, 0] *= 20  # one column with many bursts a cell
    multipliers, groups = rng.uniform(0.5, 1.5, (2, 40)), np.arange(3000) % 2
    X = as_family(family).simulate(rng, estimates.adjusted(multipliers, groups)).matrix().toarray()
    rates = estimates.loadings[0] @ estimates.factors[0].T * multipliers[groups]
    odds = 4 if family == "bursty" else 4 * rates
    law = stats.nbinom(rates / odds, 1 / (1 + odds))
    uniforms = law.cdf(X - 1) + rng.random(X.shape) * law.pmf(X)
    assert stats.kstest(uniforms.ravel(), "uniform").pvalue > 1e-4


@pytest.mark.parametrize(
    ("by_doc", "by_term"),
    [
        ([3, 9000, 0, 12, 5], [8990, 20, 1, 9]),
        ([9000, 11, 9], [50] * 180 + [20]),
        ([50] * 180 + [20], [9000, 11, 9]),
    ],
    ids=["cell", "document", "term"],
)
def test_heavy_tokens_are_dealt_exactly_but_not_one_by_one(by_doc, by_term, monkeypatch):
    """Each fails by chance less than once in 2,000 seeds."""
    deal, dealt, rng, n = token_tables._deal, [], np.random.default_rng(0), 600
    monkeypatch.setattr(token_tables, "_deal", lambda *a: dealt.append(a[1].sum()) or deal(*a))
    margins = np.array(by_doc)[:, None], np.array(by_term)[:, None]
    draws = np.array([token_tables.deal_tokens(rng, *margins).matrix().toarray() for _ in range(n)])
    assert (draws.sum(axis=2) == by_doc).all() and (draws.sum(axis=1) == by_term).all()
    assert max(dealt) <= 20
    means = np.outer(by_doc, by_term) / 9020
    variances = means * np.outer(9020 - margins[0], 9020 - margins[1]) / (9020 * 9019)
    low, high = stats.poisson.interval(1 - 1e-7, n * means)  # wider than the hypergeometric
    assert ((low <= draws.sum(axis=0)) & (draws.sum(axis=0) <= high)).all()
    assert draws.var(axis=0).sum() == pytest.approx(variances.sum(), rel=0.6)


@given(st.lists(st.sampled_from([0, 1e-12, 0.1, 1, 1, 2, 7.3, 1e6]), min_size=1, max_size=30))
@settings(deadline=None, derandomize=True)
def test_alias_tables_give_each_term_its_probability(weights):
    weights = np.array([[*weights, 1.0]])
    n, wanted = weights.shape[1], weights[0] / weights.sum()
    thresholds, aliases, _ = sampling._alias_tables(weights.copy())
    own = np.clip(thresholds[0] - np.arange(n), 0, 1)
    found = (own + np.bincount(aliases[0], 1 - own, n)) / n
    np.testing.assert_allclose(found, wanted, atol=1e-13)
    assert not found[wanted == 0].any()
