"""The factor model's posterior: its prior, its sampler, and the groups that it gives."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np
import xarray as xr
from scipy.optimize import brentq

from ..families.family import Family
from ..families.poisson import Poisson
from ..fits.distinctive import Profiles, cosines, term_variances
from ..fits.fitted_topics import FittedTopics
from ..kernels.allocation import allocate
from ..parameters.priors import Prior, ScaledPrior
from ..posterior import gibbs, hmc
from ..posterior.cell_sample import CellSample
from ..posterior.chains import Chain, Goal, Run, Schedule, Values, mixing, sample_stats
from ..posterior.hmc_layout import Layout
from ..posterior.target import State, Target
from ..results.left_out import Lacking
from ..results.netcdf import storable
from ..runtime.seeds import stream
from ..solver.adjustments import group_evidence
from .recorder import Recorder
from .states import states_group, whole_state

_HMC_WORTH = 3  # Gibbs sweeps that an HMC iteration is worth, for each token that a parameter has
_HMC_NANOSECONDS = 200_000_000  # past these for an iteration, HMC would take minutes
_SAME_TOPIC = 0.7  # a cosine between contrasts: the two share half of what sets them apart
_SAME_SHARE = 1.5  # a ratio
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
    cost, sweeps = (hmc.transition_cost if sampler == "hmc" else gibbs.sweep_cost)(target), 1
    if sampler == "gibbs":
        sweeps = int(np.clip(_DRAW_NANOSECONDS / cost, 1, _MOST_SWEEPS))
    goal = Goal(recorder.parameters, sweeps * cost) if sampler in ("gibbs", "hmc") else None
    divisors = _divisors(sampler, cost) if goal else (1, 1)
    schedule = Schedule.checked(sampler, schedule.chains, *schedule.asked, divisors)
    begin = _chains(sampler, target, start, schedule.warmup, sweeps)

    def record(state: State) -> tuple[Values, Values]:
        estimates = recorder.align(target.estimates(state))
        return recorder(estimates), whole_state(topics.fit.family, estimates)

    size = sum(part.size for part in (*start[:2], start.adjustments) if part is not None)
    run = schedule.run(begin, record, size, seed, progress, goal)
    posterior = recorder.parameters(
        run.draws,
        sampler=sampler,
        prior=("Dirichlet " if target.family.fixes_totals else "Gamma ") + repr(prior),
        warmup=schedule.warmup,
        sweeps_per_draw=sweeps * run.thin if sampler == "gibbs" else None,
        moved_topics=json.dumps(_moved_topics(topics, run), default=str),
        seed=seed,
    )
    if sampler != "svi":  # its draws are independent, however wrong they are
        posterior.attrs |= mixing(recorder.with_topics_of_terms(posterior), run)
    replicates = recorder.replicates(run.draws, stream(seed, "cell replicates"))
    return {
        "posterior": posterior,
        "posterior_states": states_group(topics, prior, run),
        **recorder.cells.groups(replicates, recorder.log_likelihood(run.draws)),
        **sample_stats(run),
    }


def choose_sampler(target: Target) -> Literal["gibbs", "hmc"]:
    """Gibbs needs as many sweeps to mix as a parameter has tokens, but HMC visits the zeros."""
    depth = target.batch.row_totals.sum() / target.n_parameters
    worth = _HMC_WORTH * depth * gibbs.sweep_cost(target)
    return "hmc" if hmc.transition_cost(target) < min(worth, _HMC_NANOSECONDS) else "gibbs"


def _divisors(sampler: str, nanoseconds: float) -> tuple[int, int]:
    """Of the first draws and the warm-up of costly chains. Such Gibbs chains seldom ever mix."""
    if nanoseconds < 4 * _DRAW_NANOSECONDS:
        return 1, 1
    if nanoseconds < 12 * _DRAW_NANOSECONDS:
        return 4 if sampler == "gibbs" else 2, 2
    return 4, 4


def _chains(
    sampler: str, target: Target, start: State, warmup: int, sweeps: int
) -> Callable[[np.random.Generator], Chain]:
    if sampler == "gibbs":
        return lambda rng: ((state, {}) for state in gibbs.gibbs_chain(target, start, rng, sweeps))
    if sampler == "hmc":
        return partial(hmc.hmc_chain, Layout(target), start, warmup)
    from ..posterior.gradient_chains import nuts_chain, svi_chain  # NumPyro is slow to import
    from .programs import program_of

    chain = nuts_chain if sampler == "nuts" else svi_chain
    return partial(chain, program_of(target.family), target, start, warmup)


def _moved_topics(topics: FittedTopics, run: Run) -> list[object]:
    """Those whose terms or share in the posterior are far from what the fit shows."""
    fit, fitted = topics.fit, Profiles.of(topics.estimates)
    sampled = fitted._replace(probabilities=run.states["factors"].mean(axis=(0, 1)))
    variances = term_variances(fitted.overall, fit.family)
    alike = cosines(fitted.contrasts(variances), sampled.contrasts(variances)).diagonal()
    shares = run.draws["topic_share"].reshape(-1, fit.k)
    ratios = shares.mean(axis=0) / fitted.shares.clip(1e-9)
    is_resized = (ratios > _SAME_SHARE) | (ratios < 1 / _SAME_SHARE)
    is_resized &= (fitted.shares < shares.min(axis=0)) | (fitted.shares > shares.max(axis=0))
    is_free = (np.arange(fit.k) >= fit.n_fixed) & (fit.k > 1)
    return storable(fit.labels[2][is_free & ((alike < _SAME_TOPIC) | is_resized)]).tolist()


def require_posterior(family: Family) -> None:
    if family.support != "counts":
        raise Lacking(
            f"The {family} family has no posterior, so no predictive or Mimno-Blei checks. Test it "
            "with bootstrap(), or use a family of counts."
        )


def plain_target(topics: FittedTopics) -> Target:
    """The posterior under the fit's own prior, or else under ``Prior()``."""
    fit, counts = topics.fit, topics.data.batch
    require_posterior(fit.family)
    # With adjustments a Dirichlet is not conjugate, so the topic model takes its Poisson form.
    family = fit.family.cell_by_cell if topics.estimates.is_adjusted else fit.family
    prior = scaled_prior(
        topics, fit.prior or Prior(), counts.row_totals[0], counts.column_totals[0]
    )
    return Target(counts.matrix(), family, prior, None, fit.family.fixes_totals)


def choose_target(topics: FittedTopics, seed: int) -> tuple[Target, Prior]:
    """The posterior under the fit's own prior, or else under the default one; and that prior.

    With few tokens for each parameter the prior matters: if real topics are sharper than it
    expects, the checks blame a model that is right. So on sparse counts the default's shapes are
    learned by stochastic EM. It is then the Gamma prior for the topic model too, because a
    Dirichlet ties a term's concentration to its frequency, so that no shape suits all the terms.
    """
    fit, counts = topics.fit, topics.data.batch
    margins, prior = (counts.row_totals[0], counts.column_totals[0]), fit.prior or Prior()
    target = plain_target(topics)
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
