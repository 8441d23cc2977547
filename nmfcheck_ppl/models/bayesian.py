"""`sample_posterior` and `sample_prior`: from labelled counts to InferenceData."""

from collections.abc import Mapping
from typing import Any

from ..families.family import Family
from ..fits.fit import Fit
from ..fits.fitting import family_of
from ..parameters.priors import Prior
from ..posterior.cell_sample import CellSample
from ..posterior.chains import Sampler, Schedule, stacked
from ..results.inference_data import InferenceData, require_same_model, with_groups
from ..results.netcdf import data_groups
from ..runtime.progress import counted, progress_bar
from ..runtime.seeds import as_seed, stream
from .choice import ModelChoice
from .factor_posterior import choose_target, require_posterior
from .recorder import Recorder


def sample_posterior(
    X: Any,
    k: int | None = None,
    *,
    fit: Fit | None = None,
    family: str | Family | None = None,
    prior: Prior | None = None,
    fixed_factors: Any = None,
    adjust_for: Any = None,
    model: Any = None,
    model_kwargs: Mapping[str, Any] | None = None,
    site: str = "counts",
    init: Mapping[str, Any] | None = None,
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
    k, family, fixed_factors, adjust_for
        The model, as for `fit`. The family is one of counts.
    fit : Fit, optional
        A fit of `X`, in place of `k`. One made elsewhere is polished first.
    prior : Prior, optional
        The default is the fit's prior, or else ``Prior()``, which scales with the data. On
        sparse counts its two shapes are then learned, and it is a Gamma prior for every family.
    model, model_kwargs, site, init : optional
        Or your own NumPyro model, as for `bootstrap`. It is sampled by NUTS.
    sampler : {"auto", "gibbs", "hmc", "nuts", "svi"}
        "auto" takes HMC for large counts and small matrices, and Gibbs otherwise. SVI is a
        mean-field approximation, whose intervals are too narrow.
    chains, draws, warmup : int
        The number of chains, and each one's kept and discarded draws. Without `draws`, the chains
        run until R-hat is at most 1.05 and the effective sample size at least 200, or until their
        budget of work ends, and keep up to 500 draws. The warm-up is 300. On a large matrix both
        are a half or a quarter of that.
    seed : int, optional
    progress : bool

    Returns
    -------
    InferenceData
        ``posterior`` has each topic's share, its top terms and a few documents: no more numbers
        than ArviZ will plot. ``posterior_states`` has every parameter, for a spread of draws,
        in at most 64 MB. ``observed_data``, ``posterior_predictive`` and ``log_likelihood``
        cover up to 3,000 cells. Topics have the numbers of the ``fit`` group. The attributes
        ``disagreeing_topics`` and ``moved_topics`` of ``posterior`` name those not to quote.

    Examples
    --------
    >>> nc.sample_posterior(X, 2, draws=50, warmup=50)["posterior"]["topic_share"].shape
    (4, 50, 2)
    """
    seed, schedule = as_seed(seed), Schedule.checked(sampler, chains, draws, warmup)
    choice = ModelChoice(
        k, fit, family, prior, fixed_factors, model, model_kwargs, site, init, adjust_for=adjust_for
    )
    choice.require_sampler(sampler)
    require_posterior(family_of(family, fit))
    fitted = choice.fitted(X, seed, progress)
    groups = fitted.groups() | data_groups(fitted.data.counts)
    return with_groups(None, fitted.posterior(schedule, seed, progress) | groups)


def sample_prior(
    X: Any,
    k: int | None = None,
    *,
    fit: Fit | None = None,
    family: str | Family | None = None,
    prior: Prior | None = None,
    fixed_factors: Any = None,
    adjust_for: Any = None,
    draws: int = 500,
    idata: InferenceData | None = None,
    seed: int | None = None,
    progress: bool = True,
) -> InferenceData:
    """Draw from the prior and the prior predictive distribution.

    Parameters
    ----------
    X, k, fit, family, prior, fixed_factors, adjust_for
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

    Examples
    --------
    >>> nc.sample_prior(X, 2, draws=50)["prior"]["topic_share"].shape
    (1, 50, 2)
    """
    schedule, seed = Schedule.checked("auto", 1, draws, 0), as_seed(seed)
    require_posterior(family_of(family, fit))
    choice = ModelChoice(k, fit, family, prior, fixed_factors, adjust_for=adjust_for)
    topics = choice.fitted(X, seed, progress).topics
    require_same_model(idata, topics.fit.to_dataset())
    target, prior = choose_target(topics, seed)
    recorder = Recorder(topics, CellSample.of(topics.data))
    rng = stream(seed, "prior")
    with progress_bar(progress, "Prior", schedule.draws, "draws") as bar:
        states = (target.draw_from_prior(rng) for _ in counted(range(schedule.draws), bar))
        values = stacked([stacked([recorder(target.estimates(state)) for state in states])])
    groups = {
        "prior": recorder.parameters(values, seed=seed),
        "prior_predictive": recorder.cells.group(recorder.replicates(values, rng)),
        "observed_data": recorder.cells.group(recorder.cells.counts),
    }
    return with_groups(idata, groups)
