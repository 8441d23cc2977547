"""Do groups of documents use the topics differently? A direct test that needs no refit.

A document's score for (term, topic) is the slope of its log-likelihood in that factor's log. Under
one set of topics for all, the scores have mean zero in every group, however much of each topic
the group uses. Their standardised sums by group are compared with those under shuffled labels.
"""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from ..data.counts import Counts
from ..data.labels import show_some
from ..fitting.fitted import Fitted
from ..fitting.subject import Subject
from ..kernels.stack import Stack
from ..results.netcdf import attributes, storable
from ..runtime.seeds import stream
from ..runtime.threads import thread_map

N_SHUFFLES = 199
_MOST_PAIRS, _MOST_SCORES = 2000, 20_000_000
_N_REPORTED = 50


def labels_and_blocks(counts: Counts, by: Any, block: Any) -> tuple[pd.Series, pd.Series]:
    """Each document's group, and the unit that is shuffled: its block, or else itself."""
    labels = counts.grouping(by)
    if labels.nunique() < 2:
        raise ValueError(f"The grouping {labels.name!r} has only one group.")
    if block is None:
        return labels, pd.Series(np.arange(len(labels)), labels.index)
    blocks = counts.grouping(block)
    spans = labels.groupby(blocks, observed=True).nunique()
    if 0 < (spans > 1).mean() < 0.5:
        raise ValueError(
            f"Most blocks lie within one group of {labels.name!r}, but these span several: "
            f"{show_some(spans.index[spans > 1])}. Split them by group."
        )
    return labels, blocks


def group_test(subject: Subject, by: Any, block: Any, seed: int) -> xr.Dataset:
    """The `group_test` group."""
    labels, blocks = labels_and_blocks(subject.data.counts, by, block)
    kept = subject.data.frame.docs
    codes, names = pd.factorize(labels[kept], sort=True)
    block_codes = pd.factorize(blocks[kept])[0]
    # A unit is a block's documents in one group: the whole block, unless blocks span groups.
    units, unit_codes = np.unique([block_codes, codes], axis=1, return_inverse=True)
    strata = units[0] if len(set(units[0])) < units.shape[1] else np.zeros(units.shape[1])
    terms, topics, expected, scores, variances = _scores(subject.fitted, unit_codes)

    def group_sums(unit_labels: np.ndarray, *parts: np.ndarray) -> list[np.ndarray]:
        ones, shape = np.ones(len(unit_labels), np.float32), (len(names), len(unit_labels))
        members = sparse.csr_array((ones, (unit_labels, np.arange(shape[1]))), shape=shape)
        return [members @ part for part in parts]

    def chi_squares(shuffle: int) -> np.ndarray:
        order = np.arange(len(strata))
        if shuffle:
            order = np.lexsort([stream(seed, "shuffles", shuffle).random(len(strata)), strata])
        sums, spreads = group_sums(units[1][order], scores, variances)
        return (sums**2 / (spreads + 1e-30)).sum(axis=0, dtype=float)

    chi = np.array(thread_map(chi_squares, range(N_SHUFFLES + 1)))  # the real labels come first
    z = (chi - len(names) + 1) / np.sqrt(2 * max(len(names) - 1, 1))
    statistic = (np.maximum(z, 0) ** 2).sum(axis=1)  # squares favour a few strong differences
    top = np.argsort(-z[0], kind="stable")[:_N_REPORTED]
    sums, spreads, wanted = group_sums(
        units[1], scores[:, top], variances[:, top], expected[:, top]
    )
    highest = (sums / np.sqrt(spreads + 1e-30)).argmax(axis=0), np.arange(len(top))
    all_terms, all_topics = (
        subject.data.counts.terms[subject.data.frame.terms],
        subject.fit.labels[2],
    )
    return xr.Dataset(
        {
            "p_value": np.mean(statistic >= statistic[0] * (1 - 1e-6)),
            "z": (statistic[0] - statistic[1:].mean()) / max(statistic[1:].std(ddof=1), 1e-12),
            "term": ("rank", storable(all_terms[terms[top]])),
            "topic": ("rank", storable(all_topics[topics[top]])),
            "most_used_by": ("rank", storable(names[highest[0]])),
            "ratio": ("rank", 1 + sums[highest] / np.maximum(wanted[highest], 1e-30)),
            "term_z": ("rank", z[0, top]),
            # Against each shuffle's largest, so it allows for having looked at every term.
            "term_p_value": ("rank", (z.max(axis=1)[:, None] >= z[0, top] - 1e-6).mean(axis=0)),
        },
        coords={"rank": np.arange(1, len(top) + 1)},
        attrs=attributes(
            grouping=labels.name,
            block=None if block is None else blocks.name,
            n_shuffles=N_SHUFFLES,
            seed=seed,
        ),
    )


def _scores(fitted: Fitted, units: np.ndarray) -> tuple[np.ndarray, ...]:
    """The most used (term, topic) pairs; and by unit their expectations, scores and variances."""
    stack, estimates, n_units = fitted.counts, fitted.estimates, units.max() + 1
    loadings, factors = estimates.loadings[0], estimates.factors[0]
    uses = factors * loadings.sum(axis=0)
    n_pairs = min(
        int(np.clip(_MOST_SCORES // n_units, 100, _MOST_PAIRS)), (uses > 1e-6 * uses.max()).sum()
    )
    terms, topics = np.unravel_index(np.argsort(-uses, axis=None)[:n_pairs], uses.shape)
    columns, places = np.unique(terms, return_inverse=True)
    narrow = estimates.select(np.arange(len(loadings)), columns)
    part = Fitted(Stack.of(stack.view()[:, columns]), narrow, fitted.family)
    sums = np.zeros((3, n_units, n_pairs), np.float32)
    for cells in part.all_cells():
        rows = cells.rows[:, 0]
        shares = loadings[rows][:, topics] * factors[terms, topics]
        weights = shares / np.maximum(part.variances(cells), 1e-100)[:, places]
        present, local = np.unique(units[rows], return_inverse=True)
        members = sparse.csr_array((np.ones(len(rows)), (local, np.arange(len(rows)))))
        for total, factor in zip(sums, (cells.rates, cells.counts - cells.rates), strict=False):
            total[present] += members @ (weights * factor[:, places])
        sums[2, present] += members @ (weights * shares)
    # The model's variance steadies small groups; the squares allow for overdispersion.
    return terms, topics, sums[0], sums[1], (sums[2] + sums[1] ** 2) / 2
