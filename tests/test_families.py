"""Each family's compiled loss, likelihood, NumPyro program and replicates describe one law."""

import re
from pathlib import Path

import jax
import numpy as np
import pytest
from numpyro import handlers
from scipy import stats

import nmfcheck_ppl as nc
from nmfcheck_ppl.families.family import as_family
from nmfcheck_ppl.families.poisson import Poisson
from nmfcheck_ppl.models.programs import program_of
from nmfcheck_ppl.parameters.estimates import Estimates
from nmfcheck_ppl.posterior.target import State, Target
from nmfcheck_ppl.results.inference_data import groups_of
from nmfcheck_ppl.solver.estimator import Estimator

PAGE = Path(__file__).parent.parent / "docs" / "adding-a-family.md"
DEFINITION, USE = re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.S)
exec(DEFINITION, EXAMPLE := {"__name__": __name__})

COUNT_FAMILIES = [
    "poisson",
    "multinomial",
    "geometric",
    "bursty",
    "bursty:shared",
    *(f"negative_binomial{by}" for by in ("", ":term", ":doc")),
]
FAMILIES = [*COUNT_FAMILIES, "gaussian", "tweedie:1.5", "gamma"]


def problem(name):
    """Counts, and two sets of parameters with the same dispersions and the counts' row totals."""
    family, rng = as_family(name), np.random.default_rng(0)
    by = family.dispersion_by
    dispersion = rng.uniform(0.2, 0.6, {"doc": 12, "term": 9}.get(by, 1)) if by else 1
    sides = [[rng.gamma(2, 1, (1, n, 2)) for n in (12, 9)] for _ in range(2)]
    both = [Estimates.of(left, right / right.sum(1), dispersion, by) for left, right in sides]
    counts = family.simulate(rng, both[0]._replace(loadings=20 * both[0].loadings))
    for estimates in both:
        estimates.loadings[:] *= (counts.row_totals / estimates.sizes)[:, :, None]
    return family, counts, both


@pytest.mark.parametrize("name", FAMILIES)
def test_the_solver_s_loss_is_the_likelihood(name):
    """The loss is half the deviance, so it differs from it by a constant and the dispersion."""
    family, counts, both = problem(name)
    estimator = Estimator(family, None, 0, 0.01, "numba")
    compiled = [
        estimator.descend(counts, e, em_steps=0, max_iterations=1).traces[0][0, 0] for e in both
    ]
    np.testing.assert_allclose(compiled, [family.deviances(counts, e).sum() for e in both], 1e-4)
    unit = 1 if family.support == "counts" else both[0].mean_dispersions[0]
    likelihoods = [family.log_likelihoods(counts, e).sum() for e in both]
    assert np.diff(compiled) / (-2 * unit) == pytest.approx(np.diff(likelihoods), rel=1e-3)


@pytest.mark.parametrize("name", COUNT_FAMILIES)
def test_the_numpyro_program_has_that_likelihood(name):
    family, counts, (estimates, _) = problem(name)
    prior = nc.Prior().scaled_to(counts.matrix(), 2)
    loadings = estimates.loadings[0] / (counts.row_totals.T if family.fixes_totals else 1)
    state = State(loadings, estimates.factors[0], estimates.dispersion(family.dispersion_by))
    sites = Target(counts.matrix(), family, prior).to_sites(state, np.random.default_rng(0))
    with jax.enable_x64(True):
        program = handlers.substitute(program_of(family), sites)
        site = handlers.trace(program).get_trace(prior, counts.matrix())["counts"]
        density = float(site["fn"].log_prob(site["value"]))
    assert density == pytest.approx(family.log_likelihoods(counts, estimates).sum())


@pytest.mark.parametrize("name", [name for name in FAMILIES if name != "multinomial"])
def test_replicates_have_the_family_s_variance(name):
    """Each fails by chance less than once in 10,000."""
    family, dispersion = as_family(name), 0.3 if as_family(name).dispersion_by else 1
    estimates = Estimates.of(np.full((1, 400, 1), 2), np.full((1, 100, 1), 2), dispersion)
    x = family.simulate(np.random.default_rng(0), estimates).matrix().toarray()
    variance = family.variance(4, dispersion)
    assert x.mean() == pytest.approx(4, abs=4.5 * np.sqrt(variance / x.size))
    assert x.var() == pytest.approx(variance, rel=0.07)


def test_the_contributor_s_example_runs(tmp_path, monkeypatch):
    """The bounds on z fail by chance about once in 5,000."""
    monkeypatch.chdir(tmp_path)
    exec(USE, names := dict(EXAMPLE))
    X, fit, loaded = names["X"], names["fit"], names["loaded"]
    groups = groups_of(nc.load_result("result.nc"))
    assert {"posterior", "held_out", "mimno_blei"} <= groups.keys() and "left_out" not in groups
    assert abs(groups["bootstrap"]["z"][0]) < 4 and abs(groups["predictive"]["z"][0]) < 4
    assert loaded.family == fit.family and loaded.factors.equals(fit.factors)
    rates = fit.loadings.values @ fit.factors.values.T
    expected = stats.geom.logpmf(X + 1, 1 / (1 + rates)).sum()
    assert float(loaded.log_likelihood(X).sum()) == pytest.approx(expected)
    assert nc.bootstrap(X, 2, n_outer=9, seed=0)["bootstrap"]["z"][0] > 10


def test_a_subclass_cannot_get_poisson_s_shortcuts_for_another_law():
    with pytest.raises(TypeError, match="Subclass Family"):
        type("Other", (Poisson,), {"log_prob": lambda *_: 0})


def test_nothing_outside_families_asks_which_family_it_has():
    names = "Poisson|Multinomial|NegativeBinomial|Bursty|Tweedie"
    asks = re.compile(rf"isinstance\([^)]*\b({names})\b|family(\.name)? (==|!=|in) \(?({names}|\")")
    package = Path(nc.__file__).parent
    sources = [path for path in package.rglob("*.py") if path.parent.name != "families"]
    assert [path.name for path in sources if asks.search(path.read_text("utf-8"))] == []
