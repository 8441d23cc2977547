"""The quick densities of users' models, beside NumPyro's and SciPy's."""

import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.infer.util import potential_energy
from scipy import sparse, special

import nmfcheck_ppl as nc
from benchmarks import recipes
from nmfcheck_ppl.checks.bootstrap import procedure
from nmfcheck_ppl.kernels.batch import CountBatch
from nmfcheck_ppl.models.user_checks import checked_program
from nmfcheck_ppl.models.user_laws import as_arrays, log_rising
from nmfcheck_ppl.models.user_program import compiler_options
from nmfcheck_ppl.posterior.nuts import in_float64

X = np.random.default_rng(0).poisson([0.3, 1, 4, 0.5, 30, 0.2, 2], (9, 7))


def once(function, *args):
    return in_float64(function, **compiler_options(often=False))(*args)


def test_the_rising_factorial_is_exact_from_tiny_to_huge_sizes():
    sizes, x = np.logspace(-8, 14, 23), np.array([0, 1, 2, 7, 900])
    terms, taken = sizes[:, None, None] + np.arange(900), np.arange(900) < x[:, None]
    values, slopes = once(
        lambda a: jax.jvp(lambda a: log_rising(a, 1.0 * x), [a], [jnp.ones_like(a)]), sizes[:, None]
    )
    np.testing.assert_allclose(values, (np.log(terms) * taken).sum(axis=2), 1e-9, 1e-9)
    np.testing.assert_allclose(slopes, (taken / terms).sum(axis=2), 1e-7)


LAWS = {
    "Poisson": dist.Poisson,
    "negative binomial": lambda rates: dist.NegativeBinomial2(rates, 3.0),
    "by logits": lambda rates: dist.NegativeBinomialLogits(2.5, jnp.log(rates)),
    "by probabilities": lambda rates: dist.NegativeBinomialProbs(2.5, rates / (1 + rates)),
    "multinomial": lambda rates: dist.Multinomial(X.sum(axis=1), logits=jnp.log(rates)),
    "Dirichlet-multinomial": lambda rates: dist.DirichletMultinomial(rates, X.sum(axis=1)),
    "zero-inflated": lambda rates: dist.ZeroInflatedNegativeBinomial2(rates, 3.0, gate=0.2),
    "gate by logits": lambda rates: dist.ZeroInflatedDistribution(
        dist.Poisson(rates), gate_logits=-1.0
    ),
}


@pytest.mark.parametrize("law", LAWS.values(), ids=LAWS)
def test_a_quick_law_scores_as_numpyro_does_and_draws_its_moments(law):
    """Fails by chance about once in 2,000 seeds."""

    def both(rates):
        theirs = law(rates)
        ours = as_arrays(theirs)
        return ours, ours.log_weight(1.0 * X), theirs.log_prob(X), theirs.mean, theirs.variance

    rng = np.random.default_rng(1)
    ours, weights, expected, mean, variance = once(both, rng.uniform(1, 6, X.shape))
    constants = special.gammaln(X + 1).reshape(*weights.shape, -1).sum(axis=-1)
    np.testing.assert_allclose(weights - constants, expected, atol=1e-6)
    scores = (np.array([ours.draw(rng, X.shape) for _ in range(300)]) - mean) / np.sqrt(variance)
    assert np.abs(scores.mean(axis=0)).max() < 5 / np.sqrt(300)
    assert scores.var() == pytest.approx(1, abs=0.08)


def test_a_subclass_keeps_its_own_density():
    class Tempered(dist.Poisson):
        def log_prob(self, value):
            return super().log_prob(value) / 2

    assert as_arrays(Tempered(1.0)) is None


PRIOR = {"prior": nc.Prior().scaled_to(X, 2)}
ADJUSTED = {"prior": nc.Prior().scaled_to(X, 2, adjust_for=np.arange(9) % 2)}


@pytest.mark.parametrize(
    ("model", "kwargs"),
    [
        recipes.case_of("with_covariates", X, 2, np.linspace(-1, 1, 9)[:, None])[1:],
        (nc.models.bursty_nmf, ADJUSTED),
        pytest.param(nc.models.topic_model, PRIOR, marks=pytest.mark.integration),
    ],
    ids=["plated", "sparse and bursty", "sparse and multinomial"],
)
def test_the_objective_is_numpyros_potential_but_for_a_constant(model, kwargs):
    program = checked_program(model, kwargs, "counts", X.shape)
    vectors = np.random.default_rng(2).uniform(-1, 1, (2, program.size))
    objective = program.potentials(CountBatch.of(sparse.csr_array(X)))
    values, gradients = objective(np.zeros(2, int), vectors)

    def potential(vector):
        conditioned = handlers.condition(model, {"counts": X})
        return potential_energy(conditioned, (), kwargs, program.unflatten(vector))

    expected, slopes = once(jax.vmap(jax.value_and_grad(potential)), vectors)
    # The solver's bursty term is within 0.001 a cell.
    np.testing.assert_allclose(np.diff(values), np.diff(expected), atol=0.03)
    np.testing.assert_allclose(gradients, slopes, 0.002, 0.02)


@pytest.mark.integration
def test_a_sparse_program_is_never_made_dense(monkeypatch):
    """A dense matrix would take 800 MB, and is five times what other models may have."""
    rng, n = np.random.default_rng(0), 10_000
    places = np.repeat(np.arange(n), 8), rng.integers(n, size=8 * n)
    counts = sparse.csr_array((np.ones(8 * n, int), places), shape=(n, n))
    model = {"model": nc.models.poisson_nmf}
    model["model_kwargs"] = {"prior": nc.Prior().scaled_to(counts, 1)}
    monkeypatch.setattr(procedure, "_add_explanations", lambda *_: None)  # built-in families' fits
    tracemalloc.start()
    try:
        idata = nc.bootstrap(counts, n_outer=2, seed=0, **model)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 100e6 and "left_out" not in idata.children
    assert idata["bootstrap"].attrs["n_unconverged"] == 0
    sizes = idata["fit"]["loadings"].values @ idata["fit"]["factors"].values.sum(axis=0)
    np.testing.assert_allclose(sizes, 8, 0.1)
