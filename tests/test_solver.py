"""The solver's loop: when it stops, and the Hessians that it keeps between iterations."""

import numpy as np
import pytest
from scipy import sparse

import nmfcheck_ppl as nc
from nmfcheck_ppl.families.family import as_family
from nmfcheck_ppl.kernels.batch import CountBatch
from nmfcheck_ppl.parameters.estimates import Estimates
from nmfcheck_ppl.parameters.priors import Prior
from nmfcheck_ppl.runtime.threads import one_core
from nmfcheck_ppl.solver import kept_hessians, sparse_pass
from nmfcheck_ppl.solver.estimator import Estimator

from . import toys


def long_rows(k, seed=0):
    """Counts whose rows and columns are long enough to keep their Hessians, and their truth."""
    rng = np.random.default_rng(seed)
    loadings, factors = 3000 * rng.dirichlet([0.3] * k, 70), rng.dirichlet([0.3] * 90, k).T
    counts = CountBatch.of(sparse.csr_array(rng.poisson(loadings @ factors.T).astype(float)))
    return counts, Estimates.of(loadings[None], factors[None])


def solver(family="poisson", prior=None, tol=1e-4):
    return Estimator(as_family(family), prior, 0, tol, "numba")


@pytest.mark.parametrize(
    ("k", "family", "prior", "most_entries"),
    [
        (9, "poisson", None, 10**6),
        (14, "poisson", None, 2000),  # room for only some of the rows
        (11, "multinomial", Prior(), 10**6),
        (8, "bursty", None, 10**6),
    ],
)
def test_old_hessians_lead_to_the_same_optimum_about_as_soon(
    k, family, prior, most_entries, monkeypatch
):
    counts, truth = long_rows(k)
    monkeypatch.setattr(kept_hessians, "_MOST_ENTRIES", most_entries)
    reused = solver(family, prior).descend(counts, truth)
    monkeypatch.setattr(kept_hessians, "_LONGEST_USE", 1)
    exact = solver(family, prior).descend(counts, truth)
    assert not np.array_equal(reused.estimates.factors, exact.estimates.factors)
    assert reused.converged[0]
    assert reused.objective == pytest.approx(exact.objective, abs=0.1)
    assert reused.iterations < 2 * exact.iterations


def test_each_run_keeps_its_own_hessians_when_others_leave_the_batch(monkeypatch):
    cases = [long_rows(10, seed) for seed in range(4)]
    alone = [solver().descend(*case) for case in cases]
    assert len({run.iterations[0] for run in alone}) > 1
    monkeypatch.setattr(sparse_pass, "WORTH_THREADS", 0)
    counts, starts = zip(*cases, strict=True)
    together = solver().descend(CountBatch.join(counts), Estimates.join(starts))
    for i, run in enumerate(alone):
        np.testing.assert_array_equal(together.estimates.factors[i], run.estimates.factors[0])


@pytest.mark.parametrize("seed", range(3))
def test_a_race_of_starts_of_different_ages_does_not_depend_on_the_cores(seed):
    """Random starts have had more iterations than the others, and may share a batch with them."""
    X = long_rows(8)[0].view()
    with one_core():
        alone = nc.fit(X, 12, n_starts=16, seed=seed)
    np.testing.assert_array_equal(nc.fit(X, 12, n_starts=16, seed=seed).factors, alone.factors)


def test_steps_that_fail_are_not_taken_for_convergence(monkeypatch):
    counts, truth = long_rows(3)
    best = solver(tol=0.01).descend(counts, truth).objective
    update, failures = sparse_pass.SparsePass.update, iter([True] * 3)

    def overshooting(self, form, problem, axis, own, other, pull, step_sizes, em):
        values, losses = update(self, form, problem, axis, own, other, pull, step_sizes, em)
        return values * (3 if axis and not em and next(failures, False) else 1), losses

    monkeypatch.setattr(sparse_pass.SparsePass, "update", overshooting)
    assert solver(tol=0.01).descend(counts, truth).objective == pytest.approx(best, abs=2)


@pytest.mark.parametrize(
    ("gain", "earlier", "iterations"), [(0, 60, 2), (100, 60, 19), (100, 600, 64)]
)
def test_the_last_quarter_of_the_iterations_reaches_back_into_earlier_stages(
    gain, earlier, iterations
):
    """Nothing is gained at the optimum. After 60 that gained, 19 are a quarter of all."""
    counts = nc.Counts(toys.counts())
    fit = nc.fit(counts, 2, tol=1e-6, seed=0)
    trace = fit.deviance + gain * np.arange(earlier, -1.0, -1)[:, None]
    run = solver(tol=0.01).descend(CountBatch.of(counts.matrix), fit.estimates(), after=[trace])
    assert run.iterations[0] == iterations
