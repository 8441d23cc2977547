"""The factor model's posterior: its prior, its sampler, and the groups that it gives."""

from dataclasses import replace
from typing import Literal

import numpy as np
import xarray as xr
from scipy.optimize import brentq

from ..families.family import Family
from ..families.poisson import Poisson
from ..fits.fitted_topics import FittedTopics
from ..kernels.allocation import allocate
from ..parameters.priors import Prior, ScaledPrior
from ..posterior import gibbs
from ..posterior.cell_sample import CellSample
from ..posterior.chains import Chain, Schedule, Values, mixing, sample_stats
from ..posterior.target import State, Target
from ..results.left_out import Lacking
from ..runtime.seeds import stream
from ..solver.adjustments import group_evidence
from .recorder import Recorder
from .states import states_group, whole_state

_LARGE_COUNT = 30  # the mean of the nonzero counts from which Gibbs mixes worse than NUTS
_NUTS_CELLS = 6_000  # past these, NUTS would take minutes
_DRAW_NANOSECONDS, _MOST_SWEEPS = 1_500_000, 5  # cheap sweeps are repeated between draws
_ROUNDS, _SWEEPS = 15, 10
_LOWEST, _HIGHEST = 0.1, 2.0


def factor_posterior(
    topics: FittedTopics, schedule: Schedule, seed: int, progress: bool
) -> dict[str, xr.Dataset]:
    target, prior = choose_target(topics, seed)
    recorder = Recorder(topics, CellSample.of(topics.data))
    sampler = choose_sampler(target) if schedule.sampler == "auto" else schedule.sampler
    start = target.start(topics.estimates)
    cost = gibbs.sweep_cost(target) / _DRAW_NANOSECONDS
    thin = int(np.clip(1 / cost, 1, _MOST_SWEEPS))
    divisor = 1 if cost < 4 or sampler != "gibbs" else 2 if cost < 12 else 4
    schedule = Schedule.checked(sampler, schedule.chains, *schedule.asked, divisor)

    def begin(rng: np.random.Generator) -> Chain:
        if sampler == "gibbs":
            return ((state, {}) for state in gibbs.gibbs_chain(target, start, rng, thin))
        from ..posterior.gradient_chains import nuts_chain, svi_chain  # NumPyro is slow to import
        from .programs import program_of

        chain = nuts_chain if sampler == "nuts" else svi_chain
        return chain(program_of(target.family), target, start, schedule.warmup, rng)

    def record(state: State) -> tuple[Values, Values]:
        estimates = recorder.align(target.estimates(state))
        return recorder(estimates), whole_state(topics.fit.family, estimates)

    size = sum(part.size for part in (*start[:2], start.adjustments) if part is not None)
    run = schedule.run(begin, record, size, seed, progress)
    posterior = recorder.parameters(
        run.draws,
        sampler=sampler,
        prior=("Dirichlet " if target.family.fixes_totals else "Gamma ") + repr(prior),
        warmup=schedule.warmup,
        sweeps_per_draw=thin if sampler == "gibbs" else None,
        seed=seed,
    )
    if sampler != "svi":  # its draws are independent, however wrong they are
        posterior.attrs |= mixing(posterior, run)
    replicates = recorder.replicates(run.draws, stream(seed, "cell replicates"))
    return {
        "posterior": posterior,
        "posterior_states": states_group(topics, prior, run),
        **recorder.cells.groups(replicates, recorder.log_likelihood(run.draws)),
        **sample_stats(run),
    }


def choose_sampler(target: Target) -> Literal["gibbs", "nuts"]:
    """Gibbs moves each parameter by about 1 / sqrt(its tokens), which large counts make tiny."""
    n_docs, n_terms = target.matrix.shape
    is_large = target.matrix.data.mean() >= _LARGE_COUNT
    return "nuts" if is_large and n_docs * n_terms <= _NUTS_CELLS else "gibbs"


def require_posterior(family: Family) -> None:
    if family.support != "counts":
        raise Lacking(
            f"The {family} family has no posterior, so no predictive or Mimno-Blei checks. Test it "
            "with bootstrap(), or use a family of counts."
        )


def choose_target(topics: FittedTopics, seed: int) -> tuple[Target, Prior]:
    """The posterior under the fit's own prior, or else under the default one; and that prior.

    With few tokens for each parameter the prior matters: if real topics are sharper than it
    expects, the checks blame a model that is right. So on sparse counts the default's shapes are
    learned by stochastic EM. It is then the Gamma prior for the topic model too, because a
    Dirichlet ties a term's concentration to its frequency, so that no shape suits all the terms.
    """
    fit, counts = topics.fit, topics.data.batch
    require_posterior(fit.family)
    margins, prior = (counts.row_totals[0], counts.column_totals[0]), fit.prior or Prior()
    # With adjustments a Dirichlet is not conjugate, so the topic model takes its Poisson form.
    family = fit.family.cell_by_cell if topics.estimates.is_adjusted else fit.family
    scaled = scaled_prior(topics, prior, *margins)
    target = Target(counts.matrix(), family, scaled, None, fit.family.fixes_totals)
    if fit.prior is not None or fit.n_fixed or fit.k == 1 or not counts.is_sparse:
        return target, prior
    poisson, rng = replace(target, family=Poisson()), stream(seed, "shapes")
    if fit.family.skips_zeros:  # the repeats within a burst say nothing about the topics
        poisson = replace(
            poisson, matrix=fit.family.draw_events(rng, counts, topics.estimates).matrix()
        )
        margins = poisson.batch.row_totals[0], poisson.batch.column_totals[0]
    state = poisson.start(topics.estimates)
    for _ in range(_ROUNDS):
        state = next(gibbs.gibbs_chain(poisson, state, rng, _SWEEPS))
        prior = Prior(*map(_shape, allocate(rng, poisson.tokens, state.loadings, state.factors)))
        poisson = replace(poisson, prior=scaled_prior(topics, prior, *margins))
    scaled = scaled_prior(topics, prior, counts.row_totals[0], counts.column_totals[0])
    return replace(target, family=fit.family.cell_by_cell, prior=scaled), prior


def scaled_prior(
    topics: FittedTopics, prior: Prior, doc_totals: np.ndarray, term_totals: np.ndarray
) -> ScaledPrior:
    """Any adjustments have the prior that the fit has learned."""
    scaled = prior.for_totals(doc_totals, term_totals, topics.fit.k, topics.fixed_factors)
    estimates = topics.estimates
    if not estimates.is_adjusted:
        return scaled
    variance = group_evidence(topics.fit.family, topics.data.batch, estimates).variance.item()
    return scaled.adjusted(estimates.groups[0], estimates.adjustments.shape[1], variance)


def _shape(tokens: np.ndarray) -> float:
    """Match how often two tokens of a row share a topic to a Dirichlet-multinomial's rate."""
    totals, k = tokens.sum(axis=1), tokens.shape[1]
    expected = np.outer(totals, tokens.sum(axis=0) / totals.sum())
    chi_squares = ((tokens - expected) ** 2 / np.maximum(expected, 1e-9)).sum(axis=1)
    correlations = (chi_squares / (k - 1) - 1) / np.maximum(totals - 1, 1)
    weights = (totals - 1) / (totals + k)

    def surplus(shape: float) -> float:
        return weights @ (correlations - 1 / (1 + k * shape))

    if surplus(_LOWEST) * surplus(_HIGHEST) >= 0:
        return _LOWEST if surplus(_LOWEST) > 0 else _HIGHEST
    return round(brentq(surplus, _LOWEST, _HIGHEST), 2)
