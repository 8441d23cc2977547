"""`mimno_blei`: within a topic, do its terms depend on the document, or on a group?"""

from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse

from ...data.counts import as_counts
from ...fits.alignment import match_labels
from ...fits.fit import Fit, described_fit
from ...fits.fitted_topics import FittedTopics
from ...kernels.token_tables import MAX_TOKENS
from ...models.factor_posterior import choose_target
from ...models.states import last_topics, read_state, states_of
from ...posterior import gibbs
from ...results.inference_data import InferenceData, groups_of, with_groups
from ...results.netcdf import attributes, storable
from ...runtime.arguments import whole_number
from ...runtime.progress import progress_bar
from ...runtime.seeds import as_seed, stream
from ...runtime.threads import serial_blas, thread_map
from ..groupings import Grouping, read_groupings
from .topic_tables import information, merge_rows, permuted_information, tokens_by_topic

_SHORT_CHAIN = 200  # sweeps from a fit, which is sharper than any posterior state
_LIFT = 1e-3  # of the overall frequencies, so that every token has a topic


def mimno_blei(
    X: Any,
    idata: InferenceData | Fit,
    *,
    group_by: Any = None,
    block: Any = None,
    n_top: int = 50,
    n_replicates: int = 100,
    seed: int | None = None,
    progress: bool = True,
) -> InferenceData:
    """Mimno and Blei's (2011) check of each topic and of its top terms.

    Tokens get topics from one posterior state. Within a topic, the mutual information (MI) of terms
    and documents, and each term's part in it (IMI), are compared with those of permuted tokens.

    Parameters
    ----------
    X : documents x terms matrix
    idata : InferenceData or Fit
        The result of `sample_posterior` on `X`, or any fit of it, such as one from
        `Fit.from_estimator`. A fit starts a short Gibbs chain, and keeps its topics' order. The
        topics of a fit made elsewhere are held still, so the check is of those very topics.
    group_by : metadata column, labels, list of columns, or dict of either, optional
        Also check the terms against these groupings of the documents.
    block : metadata column or labels, optional
        Clusters of documents, such as speeches, for the shuffles: see `compare_groups`.
    n_top : int
        How many of each topic's commonest terms are kept.
    n_replicates : int
    seed : int, optional
    progress : bool

    Returns
    -------
    InferenceData
        With the group ``mimno_blei``: new for a `Fit`, and otherwise a copy of `idata`.

    Examples
    --------
    >>> nc.mimno_blei(X, idata, group_by="era", seed=0)["mimno_blei"]["group_mi_z"].dims
    ('grouping', 'topic')
    """
    counts = as_counts(X)
    if isinstance(idata, Fit):
        topics = FittedTopics.of(counts, idata)
        topics, states, idata = held_still(topics) if idata.deviance is None else topics, None, None
    elif "supplied_fit" in groups_of(idata):
        topics, states = held_still(FittedTopics.of(counts, described_fit(idata))), None
    else:
        states = states_of(counts, idata)
        topics = last_topics(counts, states)
    groups = mimno_blei_groups(
        topics, states, group_by=group_by, block=block, n_top=n_top, n_replicates=n_replicates,
        seed=as_seed(seed), progress=progress,
    )  # fmt: skip
    return with_groups(idata, groups)


def held_still(topics: FittedTopics) -> FittedTopics:
    """The same fit with all its topics fixed, since a free chain would leave them for others."""
    fit, counts = topics.fit, topics.data.counts
    order = match_labels(fit.labels[1], counts.terms, "term", "the counts")
    totals, factors = counts.matrix.sum(axis=0)[order], fit.factors.values
    lifted = factors + _LIFT * np.outer(totals / totals.sum(), factors.sum(axis=0).clip(1e-12))
    return FittedTopics(
        topics.data, replace(fit, factors=fit.factors.copy(data=lifted), n_fixed=fit.k)
    )


def mimno_blei_groups(
    topics: FittedTopics,
    states: xr.Dataset | None,
    *,
    group_by: Any = None,
    block: Any = None,
    n_top: int = 50,
    n_replicates: int = 100,
    seed: int,
    progress: bool,
) -> dict[str, xr.Dataset]:
    """The group `mimno_blei`, from the last of `states`, or from a short chain if there is none."""
    data, fit = topics.data, topics.fit
    n_top = min(whole_number(n_top, "n_top", 1), data.batch.shape[2])
    n = whole_number(n_replicates, "n_replicates", 2)
    groupings = read_groupings(data.counts, group_by, block, data.frame.docs)
    _check_topic_sizes(topics)
    rng = stream(seed, "mimno-blei")
    if states is None:
        target, _ = choose_target(topics, seed)
        chain = gibbs.gibbs_chain(target, target.start(topics.estimates), rng, _SHORT_CHAIN)
        estimates = target.estimates(next(chain))
    else:
        estimates = data.frame.trim(read_state(states, -1))
    tables = tokens_by_topic(data.batch.matrix(), estimates, rng)
    tokens = np.array([table.sum(axis=0) for table in tables])
    top = np.argsort(-tokens, axis=1, kind="stable")[:, :n_top]

    kept = np.column_stack([top, np.full(fit.k, -1)])

    def examine(topic: int) -> np.ndarray:
        rng = stream(seed, "mimno-blei", topic)
        values = _comparisons(tables[topic], groupings.values(), kept[topic], n, rng)
        bar.update()
        return values

    def simulated_excess(i: int) -> np.ndarray:
        rng = stream(seed, "mimno-blei noise", i)
        own = tokens_by_topic(fit.family.simulate(rng, estimates).matrix(), estimates, rng)
        parts = zip(own, kept, strict=True)
        pairs = np.stack([_comparisons(t, groupings.values(), k, 1, rng) for t, k in parts], axis=1)
        bar.update()
        return np.nan_to_num(pairs[:, :, 0] - pairs[:, :, 1])

    expects_more = estimates.is_adjusted or not fit.family.variance_is_rate
    n_steps = fit.k + n * expects_more
    with progress_bar(progress, "Mimno-Blei", n_steps, "steps") as bar, serial_blas():
        values = np.stack(thread_map(examine, range(fit.k)), axis=1)
        if expects_more:
            # This model expects some dependence: add what its own data have beyond permuted ones.
            excess = np.stack(thread_map(simulated_excess, range(n)), axis=2)
            permuted = [0, *range(1, len(values), 1 if estimates.is_adjusted else 2)]
            centres = values[permuted, :, 1:].mean(axis=2, keepdims=True)
            values[permuted, :, 1:] = centres + excess[permuted]
    terms = storable(data.labels[1])
    result = xr.Dataset(
        {
            "top_term": (("topic", "rank"), terms[top]),
            "top_term_tokens": (("topic", "rank"), np.take_along_axis(tokens, top, axis=1)),
            "tokens": ("topic", tokens.sum(axis=1)),
            **_variables(values[0], (), "", ""),
        },
        {
            "topic": storable(fit.labels[2]),
            "rank": np.arange(1, n_top + 1),
            "replicate": np.arange(n),
        },
        attributes(seed=seed, unit="bits", block=block if isinstance(block, str) else None),
    )
    if groupings:
        result = result.assign_coords(grouping=np.array(list(groupings), object))
        result = result.assign(_variables(values[1::2], ("grouping",), "group_", ""))
        result = result.assign(_variables(values[2::2], ("grouping",), "group_", "_shuffled"))
    return {"mimno_blei": result}


def _check_topic_sizes(topics: FittedTopics) -> None:
    sizes = topics.estimates.topic_sizes
    largest = topics.data.batch.row_totals.sum() * sizes.max() / sizes.sum()
    if largest >= MAX_TOKENS:
        raise ValueError(f"A topic has about {largest:,.0f} tokens; the limit is {MAX_TOKENS:,}.")


def _comparisons(
    table: sparse.csc_array,
    groupings: Iterable[Grouping],
    kept: np.ndarray,
    n: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """An array of (comparison, the data then its replicates, top terms then the MI).

    The comparisons are by document; then, for each grouping, against permuted terms and against
    shuffled labels, which bursty documents cannot pass for a group effect.
    """

    def beside(observed: np.ndarray, replicates: Iterable[np.ndarray]) -> list[np.ndarray]:
        return [observed[kept], *(replicate[kept] for replicate in islice(replicates, n))]

    found = [beside(information(table), permuted_information(table, rng))]
    for grouping in groupings:
        by_unit = merge_rows(table, grouping.units)
        merged = merge_rows(by_unit, grouping.labels)
        observed = information(merged)
        shuffled = (information(by_unit, grouping.shuffled(rng)) for _ in range(n))
        found += [beside(observed, permuted_information(merged, rng)), beside(observed, shuffled)]
    return np.array(found)


def _variables(
    values: np.ndarray, dims: tuple[str, ...], prefix: str, suffix: str
) -> dict[str, Any]:
    observed, replicates = values[..., 0, :], values[..., 1:, :]
    mean, spread = replicates.mean(axis=-2), replicates.std(axis=-2, ddof=1)
    z = (observed - mean) / np.where(spread > 1e-12, spread, np.nan)
    by_topic, by_term = (*dims, "topic"), (*dims, "topic", "rank")
    return {
        f"{prefix}mi": (by_topic, observed[..., -1]),
        f"{prefix}mi_z{suffix}": (by_topic, z[..., -1]),
        f"{prefix}mi_replicates{suffix}": ((*by_topic, "replicate"), replicates[..., -1]),
        f"{prefix}imi": (by_term, observed[..., :-1]),
        f"{prefix}imi_z{suffix}": (by_term, z[..., :-1]),
        f"{prefix}imi_mean{suffix}": (by_term, mean[..., :-1]),
        f"{prefix}imi_sd{suffix}": (by_term, spread[..., :-1]),
    }
