"""`mimno_blei`: within a topic, do its terms depend on the document, or on a group?"""

from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse

from ...data.counts import as_counts
from ...fits.fit import Fit, described_fit
from ...fits.fitted_topics import FittedTopics
from ...kernels.batch import CountBatch
from ...kernels.token_tables import MAX_TOKENS
from ...models.states import states_of
from ...parameters.estimates import Estimates
from ...results.inference_data import InferenceData, groups_of, with_groups
from ...results.netcdf import attributes, storable
from ...runtime.arguments import whole_number
from ...runtime.progress import progress_bar
from ...runtime.seeds import as_seed, stream
from ...runtime.threads import serial_blas, thread_map
from ..groupings import Grouping, read_groupings
from .held_topics import HeldTopics
from .topic_tables import information, merge_rows, permuted_information, tokens_by_topic

_PERMUTATIONS = 2  # of each refitted replicate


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

    The topics are held still, so they are the very ones that the tables and plots show, and each
    token is given one of them. Within a topic, the mutual information (MI) of terms and documents,
    and each term's part in it (IMI), are compared with those of permuted tokens.

    Parameters
    ----------
    X : documents x terms matrix
    idata : InferenceData or Fit
        Any fit of `X`, such as one from `Fit.from_estimator`, or a result that holds one.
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
    if not isinstance(idata, Fit) and "posterior_states" in groups_of(idata):
        states_of(counts, idata)  # refuses other counts
    groups = mimno_blei_groups(
        FittedTopics.of(counts, described_fit(idata)), group_by=group_by, block=block, n_top=n_top,
        n_replicates=n_replicates, seed=as_seed(seed), progress=progress,
    )  # fmt: skip
    return with_groups(None if isinstance(idata, Fit) else idata, groups)


def mimno_blei_groups(
    topics: FittedTopics,
    *,
    group_by: Any = None,
    block: Any = None,
    n_top: int = 50,
    n_replicates: int = 100,
    seed: int,
    progress: bool,
) -> dict[str, xr.Dataset]:
    """The group `mimno_blei`."""
    data, fit = topics.data, topics.fit
    n_top = min(whole_number(n_top, "n_top", 1), data.batch.shape[2])
    n = whole_number(n_replicates, "n_replicates", 2)
    groupings = read_groupings(data.counts, group_by, block, data.frame.docs)
    _check_topic_sizes(topics)
    held, rng = HeldTopics(topics), stream(seed, "mimno-blei")
    estimates = held.state(data.batch, topics.estimates, rng)
    tables = tokens_by_topic(data.batch.matrix(), estimates, rng)
    tokens = np.array([table.sum(axis=0) for table in tables])
    top = np.argsort(-tokens, axis=1, kind="stable")[:, :n_top]

    kept = np.column_stack([top, np.full(fit.k, -1)])

    def examine(topic: int) -> np.ndarray:
        rng = stream(seed, "mimno-blei", topic)
        values = _comparisons(tables[topic], groupings.values(), kept[topic], n, rng)
        bar.update()
        return values

    def excess(counts: CountBatch, state: Estimates, n: int, rng: np.random.Generator) -> Any:
        """What a true model's own counts have beyond n permutations of them."""
        parts = zip(tokens_by_topic(counts.matrix(), state, rng), kept, strict=True)
        own = np.stack([_comparisons(t, groupings.values(), k, n, rng) for t, k in parts], axis=1)
        bar.update()
        return np.nan_to_num(own[:, :, 0] - own[:, :, 1:].mean(axis=2))

    def of_noise(i: int) -> np.ndarray:
        rng = stream(seed, "mimno-blei noise", i)
        return excess(fit.family.simulate(rng, estimates), estimates, 1, rng)

    def of_refit(i: int) -> np.ndarray:
        rng = stream(seed, "mimno-blei refit", i)
        return excess(*held.refitted_replicate(rng), _PERMUTATIONS, rng)

    expects_more = estimates.is_adjusted or not fit.family.variance_is_rate
    n_steps = fit.k + n * expects_more + held.n_refits
    with progress_bar(progress, "Mimno-Blei", n_steps, "steps") as bar, serial_blas():
        values = np.stack(thread_map(examine, range(fit.k)), axis=1)
        permuted = [0, *range(1, len(values), 1 if estimates.is_adjusted else 2)]
        nulls = values[permuted, :, 1:]
        centres = nulls.mean(axis=2, keepdims=True)
        if expects_more:  # this model expects some dependence, so that much is added
            nulls = centres + np.stack(thread_map(of_noise, range(n)), axis=2)[permuted]
        if held.n_refits:
            # Topics that were fitted to the counts have taken in some of their dependence. Refits
            # show how much, and the replicates widen by the error of that estimate.
            shift = np.mean(thread_map(of_refit, range(held.n_refits)), axis=0)[permuted, :, None]
            widening = np.sqrt(1 + (1 + 1 / _PERMUTATIONS) / held.n_refits)
            nulls = centres + shift + widening * (nulls - nulls.mean(axis=2, keepdims=True))
        values[permuted, :, 1:] = nulls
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
