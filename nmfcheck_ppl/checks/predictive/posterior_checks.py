"""Posterior predictive checks: does a statistic of the data look like that of its replicates?"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import xarray as xr

from ...data.counts import as_counts
from ...kernels.batch import CountBatch
from ...models.choice import ModelChoice
from ...models.model import Model
from ...models.states import spread_states, states_of
from ...results.inference_data import Groups, InferenceData, groups_of, with_groups
from ...results.left_out import Lacking, optional_step
from ...results.netcdf import attributes
from ...runtime.arguments import proportion, whole_number
from ...runtime.progress import progress_bar
from ...runtime.seeds import as_seed, stream
from ...runtime.threads import serial_blas, thread_map
from ...statistics.catalogue import Choices, choose_statistics
from ...statistics.dispersion import DISPERSION
from ...statistics.divergence import DEVIANCE
from ...statistics.features import BURSTINESS, LARGEST_COUNT, ZEROS
from ...statistics.statistic import Statistic
from ..bootstrap.pvalues import rank_p_value
from ..bootstrap.spare_topics import SPARE_TOPICS, reduction
from ..decision import USUAL_LEVEL
from .unseen_block import HELD_OUT, held_out_check

_DEFAULTS = DISPERSION, DEVIANCE, ZEROS, LARGEST_COUNT, BURSTINESS
_NOTE = "Posterior predictive p-values are conservative: the posterior has seen the data."


def predictive_checks(
    X: Any,
    idata: InferenceData,
    *,
    model: Any = None,
    model_kwargs: Mapping[str, Any] | None = None,
    site: str = "counts",
    statistics: Choices = None,
    n_replicates: int | None = None,
    held_out: bool = True,
    alpha: float = 0.05,
    seed: int | None = None,
    progress: bool = True,
) -> InferenceData:
    """Compare the counts with replicates from the posterior.

    The default statistics are the dispersion, the deviance, the share of zeros, the largest count
    and the burstiness. Their p-values are conservative, because the posterior has seen the data.
    On sparse counts those of the deviance, the zeros and the burstiness are withheld.

    Parameters
    ----------
    X : documents x terms matrix
    idata : InferenceData
        The result of `sample_posterior` on `X`.
    model, model_kwargs, site : optional
        If the posterior is of your own model: those that it was sampled with.
    statistics : name, function, list of them, or dict of functions, optional
        More statistics, as for `bootstrap`. A function takes a SciPy CSR matrix and a `Fit` that
        holds one posterior draw, and returns a number.
    n_replicates : int, optional
        The default is 199, or 99 for a large matrix.
    held_out : bool
        Also sample a posterior without a block of cells, and check the dispersion on that block.
    alpha : float
        The level of the verdicts.
    seed : int, optional
    progress : bool

    Returns
    -------
    InferenceData
        A copy of `idata` with the groups ``predictive`` and ``held_out``.

    Examples
    --------
    >>> checked = nc.predictive_checks(X, idata, n_replicates=39, seed=0)
    >>> float(checked["predictive"]["p_value"].sel(statistic="dispersion"))
    0.05
    """
    counts = as_counts(X)
    states, groups = states_of(counts, idata), groups_of(idata)
    fitted = ModelChoice(model=model, model_kwargs=model_kwargs, site=site).at_last_state(
        counts, states
    )
    groups = {name: groups[name] for name in ("posterior_states", "left_out") if name in groups}
    options = statistics, alpha, as_seed(seed), progress, n_replicates, held_out
    add_predictive_groups(groups, fitted, *options)
    return with_groups(idata, groups)


def add_predictive_groups(
    groups: Groups,
    model: Model,
    choices: Choices,
    alpha: float,
    seed: int,
    progress: bool,
    n_replicates: int | None = None,
    held_out: bool = True,
) -> None:
    """To the groups of a posterior, add `predictive` and, if a block can be hidden, `held_out`."""
    n = (99 if model.is_slow_to_simulate else 199) if n_replicates is None else n_replicates
    n, alpha = whole_number(n, "n_replicates", 2), proportion(alpha, "alpha")
    states, counts = groups["posterior_states"], model.data.batch
    statistics = choose_statistics(_DEFAULTS, choices, model.replicator.present)
    numbers = spread_states(states, n)

    def measure(i: int) -> list[list[float]]:
        """The data and a replicate, both beside the same posterior draw."""
        draw = model.draw(states, numbers[i])
        both = draw.predict(counts), draw.predict(draw.simulate(stream(seed, "predictive", i)))
        bar.update()
        return [[statistic.value(each)[0] for each in both] for statistic in statistics]

    with progress_bar(progress, "Predictive checks", n, "replicates") as bar, serial_blas():
        pairs = list(np.array(thread_map(measure, range(n))).transpose(1, 2, 0))
    if held_out:
        with optional_step(groups, "held_out"):
            pair, groups["held_out"] = held_out_check(model, states, n, seed, progress)
            statistics, pairs = [*statistics, HELD_OUT], [*pairs, pair]
    attrs = attributes(alpha=alpha, seed=seed, note=_NOTE)
    test = predictive_group(statistics, pairs, counts).assign_attrs(attrs)
    # The prior expects k distinct topics, so beside spare ones the data seem to vary too little.
    is_low = (test["z"] < 0) & (test["p_value"] <= max(alpha, USUAL_LEVEL))
    is_low &= np.array([statistic.falls_with_spare_topics for statistic in statistics])
    with suppress(Lacking):
        if is_low.any() and reduction(model.topics, seed) is not model.topics:
            test["p_value"], test["withheld"] = (
                test["p_value"].where(~is_low),
                test["withheld"].where(~is_low, SPARE_TOPICS),
            )
    groups["predictive"] = test


def predictive_group(
    statistics: list[Statistic], pairs: list[np.ndarray], counts: CountBatch
) -> xr.Dataset:
    """Each pair is (observed or replicated, replicate). A p-value compares them draw by draw."""
    observed, replicated = np.stack(pairs, axis=1)
    excess, dims = observed - replicated, ("statistic", "replicate")
    spread = excess.std(axis=1, ddof=1)
    withheld = np.array([s.withheld_from_predictive(counts) for s in statistics], object)
    p_value = rank_p_value(np.zeros(len(excess)), excess)
    p_value[np.array([s.tail == "upper" for s in statistics]) & (np.median(excess, axis=1) < 0)] = 1
    variables = {
        "observed": (dims, observed),
        "replicated": (dims, replicated),
        "z": ("statistic", excess.mean(axis=1) / np.where(spread > 0, spread, np.nan)),
        "p_value": ("statistic", np.where(withheld == "", p_value, np.nan)),
        "withheld": ("statistic", withheld),
    }
    names = np.array([statistic.name for statistic in statistics], object)
    return xr.Dataset(variables, {"statistic": names, "replicate": np.arange(excess.shape[1])})
