"""`sample_posterior` and `sample_prior`: from labelled counts to InferenceData."""

from typing import Any, Literal

import numpy as np
import xarray as xr

from ..fitting.fit import Fit
from ..fitting.subject import Subject, prepare
from ..models.families import Family, as_family
from ..models.priors import Prior
from ..results.data_groups import data_groups
from ..results.inference_data import InferenceData, require_same_model, with_groups
from ..runtime.arguments import one_of
from ..runtime.progress import progress_bar
from ..runtime.seeds import as_seed, stream
from . import gibbs
from .cells import CellSample
from .chains import Chain, Schedule, Values, mixing, sample_stats, stacked
from .prior_draws import draw_from_prior
from .record import Recorder
from .shapes import choose_target
from .states import states_group, whole_state
from .target import State, Target, require_posterior

Sampler = Literal["auto", "gibbs", "nuts", "svi"]
SAMPLERS = ("auto", "gibbs", "nuts", "svi")

_LARGE_COUNT = 30  # the mean of the nonzero counts from which Gibbs mixes worse than NUTS
_NUTS_CELLS = 6_000  # past these, NUTS would take minutes
_DRAW_NANOSECONDS, _MOST_SWEEPS = 1_500_000, 5  # cheap sweeps are repeated between draws


def sample_posterior(
    X: Any,
    k: int | None = None,
    *,
    fit: Fit | None = None,
    family: str | Family | None = None,
    prior: Prior | None = None,
    fixed_factors: Any = None,
    sampler: Sampler = "auto",
    chains: int = 4,
    draws: int | None = None,
    warmup: int | None = None,
    seed: int | None = None,
    progress: bool = True,
) -> InferenceData:
    """Sample the posterior of a topic model, with chains that start at its best fit.

    Parameters
    ----------
    X : documents x terms matrix
    k, family, fixed_factors
        The model, as for `fit`. The family is Poisson, multinomial or negative binomial.
    fit : Fit, optional
        A fit of `X`, in place of `k`. One made elsewhere is polished first.
    prior : Prior, optional
        The default is the fit's prior, or else ``Prior()``, which scales with the data. On
        sparse counts its two shapes are then learned, and it is a Gamma prior for every family.
    sampler : {"auto", "gibbs", "nuts", "svi"}
        "auto" takes NUTS for a small matrix of large counts, and Gibbs otherwise. SVI is a
        mean-field approximation, whose intervals are too narrow.
    chains, draws, warmup : int
        The number of chains, and each one's kept and discarded draws. The defaults are 500 and
        300; for Gibbs on a large matrix, a half or a quarter of that.
    seed : int, optional
    progress : bool

    Returns
    -------
    InferenceData
        ``posterior`` has each topic's share, its top terms and a few documents: no more numbers
        than ArviZ will plot. ``posterior_states`` has every parameter, for a spread of draws,
        in at most 64 MB. ``observed_data``, ``posterior_predictive`` and ``log_likelihood``
        cover up to 3,000 cells. Topics are in the order of the ``fit`` group.
    """
    seed = as_seed(seed)
    Schedule.checked(chains, draws, warmup)  # refuse bad arguments before the fit
    one_of(sampler, "sampler", SAMPLERS)
    subject = _prepare(X, k, fit, family, prior, fixed_factors, seed, progress)
    groups = posterior_groups(
        subject, sampler=sampler, chains=chains, draws=draws, warmup=warmup, seed=seed,
        progress=progress,
    )  # fmt: skip
    groups |= {"fit": subject.fit.to_dataset(), **data_groups(subject.data.counts)}
    return with_groups(None, groups)


def sample_prior(
    X: Any,
    k: int | None = None,
    *,
    fit: Fit | None = None,
    family: str | Family | None = None,
    prior: Prior | None = None,
    fixed_factors: Any = None,
    draws: int = 500,
    idata: InferenceData | None = None,
    seed: int | None = None,
    progress: bool = True,
) -> InferenceData:
    """Draw from the prior and the prior predictive distribution.

    Parameters
    ----------
    X, k, fit, family, prior, fixed_factors
        As for `sample_posterior`. The fit only chooses which terms are shown.
    draws : int
    idata : InferenceData, optional
        Return a copy of this with the new groups added.
    seed : int, optional
    progress : bool

    Returns
    -------
    InferenceData
        With ``prior``, ``prior_predictive`` and ``observed_data``, laid out like the posterior's.
    """
    schedule, seed = Schedule.checked(1, draws, 0), as_seed(seed)
    subject = _prepare(X, k, fit, family, prior, fixed_factors, seed, progress)
    require_same_model(idata, subject.fit.to_dataset())
    target, prior = choose_target(subject, seed)
    recorder = Recorder(subject, CellSample.of(subject.data))
    rng, recorded = stream(seed, "prior"), []
    with progress_bar(progress, "Prior", schedule.draws, "draws") as bar:
        for _ in range(schedule.draws):
            recorded.append(recorder(target.estimates(draw_from_prior(target, rng))))
            bar.update()
    values = stacked([stacked(recorded)])
    groups = {
        "prior": recorder.parameters(values, seed=seed),
        "prior_predictive": recorder.replicates(values, rng),
        "observed_data": recorder.cells.group(recorder.cells.counts),
    }
    return with_groups(idata, groups)


def posterior_groups(
    subject: Subject,
    *,
    sampler: Sampler = "auto",
    chains: int = 4,
    draws: int | None = None,
    warmup: int | None = None,
    seed: int,
    progress: bool,
) -> dict[str, xr.Dataset]:
    """ArviZ's groups, and `posterior_states`."""
    one_of(sampler, "sampler", SAMPLERS)
    target, prior = choose_target(subject, seed)
    recorder = Recorder(subject, CellSample.of(subject.data))
    sampler = choose_sampler(target) if sampler == "auto" else sampler
    start = target.start(subject.estimates)
    cost = gibbs.sweep_cost(target) / _DRAW_NANOSECONDS
    thin = int(np.clip(1 / cost, 1, _MOST_SWEEPS))
    divisor = 1 if cost < 4 or sampler != "gibbs" else 2 if cost < 12 else 4
    schedule = Schedule.checked(chains, draws, warmup, divisor)

    def begin(rng: np.random.Generator) -> Chain:
        if sampler == "gibbs":
            return ((state, {}) for state in gibbs.chain(target, start, rng, thin))
        from .gradient_chains import nuts_chain, svi_chain  # NumPyro is slow to import

        return (nuts_chain if sampler == "nuts" else svi_chain)(target, start, schedule.warmup, rng)

    def record(state: State) -> tuple[Values, Values]:
        estimates = recorder.align(target.estimates(state))
        return recorder(estimates), whole_state(subject, estimates)

    run = schedule.run(begin, record, start.loadings.size + start.factors.size, seed, progress)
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
    return {
        "posterior": posterior,
        "posterior_states": states_group(subject, prior, run),
        "posterior_predictive": recorder.replicates(run.draws, stream(seed, "cell replicates")),
        "log_likelihood": recorder.log_likelihood(run.draws),
        "observed_data": recorder.cells.group(recorder.cells.counts),
        **sample_stats(run),
    }


def choose_sampler(target: Target) -> Literal["gibbs", "nuts"]:
    """Gibbs moves each parameter by about 1 / sqrt(its tokens), which large counts make tiny."""
    n_docs, n_terms = target.matrix.shape
    is_large = target.matrix.data.mean() >= _LARGE_COUNT
    return "nuts" if is_large and n_docs * n_terms <= _NUTS_CELLS else "gibbs"


def _prepare(
    X: Any,
    k: int | None,
    fit: Fit | None,
    family: str | Family | None,
    prior: Prior | None,
    fixed_factors: Any,
    seed: int,
    progress: bool,
) -> Subject:
    require_posterior(as_family(family or getattr(fit, "family", "poisson")))
    return prepare(
        X, k, fit=fit, family=family, prior=prior, fixed_factors=fixed_factors, seed=seed,
        progress=progress,
    )  # fmt: skip
