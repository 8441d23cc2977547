"""Posterior predictive checks: does a statistic of the data look like that of its replicates?"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from ..fitting.fitted import Evidence, Fitted
from ..fitting.subject import Subject
from ..kernels.allocation import Tokens, allocate
from ..kernels.stack import Stack
from ..kernels.tables import MAX_TOKENS, deal_tokens
from ..posterior.states import read_posterior, read_state, spread_states
from ..posterior.target import is_sparse
from ..results.inference_data import InferenceData, with_groups
from ..results.netcdf import attributes
from ..runtime.arguments import proportion, whole_number
from ..runtime.progress import progress_bar
from ..runtime.seeds import as_seed, stream
from ..runtime.threads import serial_blas, thread_map
from .factor_model import Presenter
from .predictive_held_out import held_out_check
from .pvalues import rank_p_value
from .statistics import BUILT_IN, Choices, Statistic, choose_statistics

DEFAULTS = {
    name: BUILT_IN[name]
    for name in ("dispersion", "deviance", "zeros", "largest_count", "burstiness")
}
HELD_OUT = "held_out_dispersion"
NOTE = "Posterior predictive p-values are conservative: the posterior has seen the data."

Pairs = dict[str, np.ndarray]  # for each statistic: (observed or replicated, replicate)

_LARGE = 500_000  # visited cells from which the default number of replicates is halved
# Real topics are sharper than any Gamma prior, and on sparse counts these statistics notice.
_MOVED_BY_THE_PRIOR = [BUILT_IN[name] for name in ("deviance", "kl", "zeros", "burstiness")]


def predictive_checks(
    X: Any,
    idata: InferenceData,
    *,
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
    """
    subject, states = read_posterior(X, idata)
    groups = predictive_groups(
        subject, states, statistics=statistics, n_replicates=n_replicates, held_out=held_out,
        alpha=alpha, seed=as_seed(seed), progress=progress,
    )  # fmt: skip
    return with_groups(idata, groups)


def predictive_groups(
    subject: Subject,
    states: xr.Dataset,
    *,
    statistics: Choices = None,
    n_replicates: int | None = None,
    held_out: bool = True,
    alpha: float = 0.05,
    seed: int,
    progress: bool,
) -> dict[str, xr.Dataset]:
    """The groups `predictive` and, if a block can be held out, `held_out`."""
    data, family = subject.data, subject.fit.family
    visited = np.prod(data.stack.shape) if family.has_dispersion else len(data.stack.values)
    n = (199 if visited < _LARGE else 99) if n_replicates is None else n_replicates
    n, alpha = whole_number(n, "n_replicates", 2), proportion(alpha, "alpha")
    numbers = spread_states(states, n)
    tokens = Tokens.of(data.stack.matrix()) if keeps_margins(subject) else None

    def pair(i: int, rng: np.random.Generator) -> tuple[Evidence, Evidence]:
        estimates = data.frame.trim(read_state(states, numbers[i]))
        if tokens is None:
            replicate = family.simulate(rng, estimates)
        else:
            by_topic = allocate(rng, tokens, estimates.loadings[0], estimates.factors[0])
            replicate = deal_tokens(rng, *by_topic)
        return Fitted(data.stack, estimates, family), Fitted(replicate, estimates, family)

    chosen = choose_statistics(DEFAULTS, statistics, Presenter.of(subject))
    pairs = measure_pairs(pair, chosen, n, seed, progress)
    unseen = held_out_check(subject, states, n, seed, progress) if held_out else None
    groups = {}
    if unseen is not None:
        pairs[HELD_OUT], groups["held_out"] = unseen
    return {"predictive": outcome(pairs, chosen, data.stack, alpha, seed), **groups}


def keeps_margins(subject: Subject) -> bool:
    """Whether replicates keep the data's numbers of tokens by (doc, topic) and by (term, topic).

    The prior is scaled to the margins, so free replicates would add noise to margins that already
    hold their own. On sparse counts that alone shifts the deviance by several standard deviations.
    Given those numbers, a replicate is an exact draw: each topic's terms are permuted among its
    tokens. That fails for the negative binomial, and would throw away the test of fixed topics.
    """
    fit, n_tokens = subject.fit, subject.data.stack.row_totals.sum()
    return not fit.family.has_dispersion and not fit.n_fixed and n_tokens < MAX_TOKENS


def measure_pairs(
    pair: Callable[[int, np.random.Generator], tuple[Evidence, Evidence]],
    statistics: Mapping[str, Statistic],
    n: int,
    seed: int,
    progress: bool,
) -> Pairs:
    """`pair` gives the data and a replicate, both beside the same posterior draw."""

    def measure(i: int) -> list[list[float]]:
        both = pair(i, stream(seed, "predictive", i))
        values = [[statistic(each)[0] for each in both] for statistic in statistics.values()]
        bar.update()
        return values

    with progress_bar(progress, "Predictive checks", n, "replicates") as bar, serial_blas():
        values = np.array(thread_map(measure, range(n)))
    return dict(zip(statistics, values.transpose(1, 2, 0), strict=True))


def outcome(
    pairs: Pairs, statistics: Mapping[str, Statistic], counts: Stack, alpha: float, seed: int
) -> xr.Dataset:
    """The `predictive` group. Each p-value is two-sided, and compares the values draw by draw."""
    observed, replicated = np.stack(list(pairs.values()), axis=1)
    excess = observed - replicated
    spread = excess.std(axis=1, ddof=1)
    withheld = np.array([_reason(statistics.get(name), counts) for name in pairs], object)
    p_value = rank_p_value(np.zeros(len(excess)), excess)
    # The held-out chains start where the block was seen, so only too high a value is evidence.
    is_too_low = np.isin(list(pairs), HELD_OUT) & (np.median(excess, axis=1) < 0)
    p_value = np.where(withheld == "", np.where(is_too_low, 1, p_value), np.nan)
    dims = ("statistic", "replicate")
    return xr.Dataset(
        {
            "observed": (dims, observed),
            "replicated": (dims, replicated),
            "z": ("statistic", excess.mean(axis=1) / np.where(spread > 0, spread, np.nan)),
            "p_value": ("statistic", p_value),
            "withheld": ("statistic", withheld),
        },
        {"statistic": np.array(list(pairs), object), "replicate": np.arange(observed.shape[1])},
        attributes(alpha=alpha, seed=seed, note=NOTE),
    )


def _reason(statistic: Statistic | None, counts: Stack) -> str:
    """Why a p-value is withheld, or nothing."""
    if statistic in _MOVED_BY_THE_PRIOR and is_sparse(counts):
        return "on sparse counts it tests the prior's shape more than the model"
    return ""
