"""Do groups of documents use the topics differently? A direct test that needs no refit.

A document's score for (term, topic) is the slope of its log-likelihood in that factor's log. Under
one set of topics for all, the scores have mean zero in every group, however much of each topic
the group uses. Their standardised sums by group are compared with those under shuffled labels.
"""

from contextlib import suppress
from itertools import batched, chain

import numpy as np
import xarray as xr
from scipy import sparse

from ...fits.fit import Fit
from ...fits.fitted_topics import FittedTopics
from ...fits.prediction import FactorPrediction
from ...results.left_out import Lacking
from ...results.netcdf import attributes, storable
from ...runtime.seeds import stream
from ...runtime.threads import serial_blas, thread_map
from ..groupings import Grouping
from ..trials import adjustment_trial

N_SHUFFLES = 199
_MOST_PAIRS, _MOST_SCORES = 2000, 20_000_000
_N_REPORTED = 50
_GROUPS_AT_ONCE, _FEW_GROUPS = 100, 20  # few groups are summed faster by a dense product
_MOST_ADJUSTED = 50  # groups; the trial of more would outlast the test


def group_test(fitted: FittedTopics, grouping: Grouping, seed: int) -> xr.Dataset:
    """The `group_test` group."""
    test, codes = _shuffle_test(fitted, grouping, seed), grouping.labels[grouping.units]
    if _can_adjust(fitted.fit, len(grouping.groups), len(codes)):
        with suppress(Lacking):
            test = test.assign(adjustment_trial(fitted, codes, seed))
    # The next call may need the labels, which may be in no column of the metadata.
    return test.assign({name: ("document", storable(v)) for name, v in grouping.columns.items()})


def _shuffle_test(fitted: FittedTopics, grouping: Grouping, seed: int) -> xr.Dataset:
    names = grouping.groups
    terms, topics, expected, scores, variances = _scores(fitted.prediction, grouping.units)
    squares = scores**2
    fourth_powers = squares**2
    all_squares = squares.sum(axis=0) + 1e-30
    # The model's variance steadies small groups; the squares allow for overdispersion.
    variances += squares
    variances /= 2

    def group_sums(labellings: list[np.ndarray], *parts: np.ndarray) -> list[np.ndarray]:
        """Each part's, as (labelling, group, pair)."""
        rows = np.array(labellings) + len(names) * np.arange(len(labellings))[:, None]
        cells = rows.ravel(), np.tile(np.arange(len(scores)), len(rows))
        shape = len(rows) * len(names), len(scores)
        members = sparse.csr_array((np.ones(rows.size, np.float32), cells), shape=shape)
        members = members.toarray() if len(names) <= _FEW_GROUPS else members
        return [(members @ part).reshape(len(rows), len(names), -1) for part in parts]

    def measure(shuffles: tuple[int, ...]) -> list[tuple[np.ndarray, float, bool]]:
        labellings = [  # the real one comes first
            grouping.shuffled(stream(seed, "shuffles", i)) if i else grouping.labels
            for i in shuffles
        ]
        parts = group_sums(labellings, scores, squares, fourth_powers, variances)
        return [
            (
                (sums**2 / (spreads + 1e-30)).sum(axis=0, dtype=float),
                _agreement(sums, own, own_squared, all_squares),
                grouping.is_restored_by(labels),
            )
            for labels, sums, own, own_squared, spreads in zip(labellings, *parts, strict=True)
        ]

    batches = batched(range(N_SHUFFLES + 1), max(1, _GROUPS_AT_ONCE // len(names)), strict=False)
    with serial_blas():
        measured = chain.from_iterable(thread_map(measure, batches))
    chi, agreement, restored = map(np.array, zip(*measured, strict=True))
    z = (chi - len(names) + 1) / np.sqrt(2 * max(len(names) - 1, 1))
    # The first finds a few strong differences between large groups, and the second many slight
    # ones, or small groups. Each labelling is judged by the one that stands out more.
    both = np.stack([(np.maximum(z, 0) ** 2).sum(axis=1), agreement])
    # In small groups the first hardly varies, so it is given at least its spread under normal z.
    least_spreads = np.array([[np.sqrt(1.25 * len(terms))], [1]])
    statistic = _standardised(both, both, least_spreads).max(axis=0)
    top = np.argsort(-z[0], kind="stable")[:_N_REPORTED]
    (sums,), (spreads,), (wanted,) = group_sums(
        [grouping.labels], scores[:, top], variances[:, top], expected[:, top]
    )
    highest = (sums / np.sqrt(spreads + 1e-30)).argmax(axis=0), np.arange(len(top))
    all_terms = fitted.data.labels[1]
    return xr.Dataset(
        {
            "p_value": np.mean(statistic >= statistic[0] - 1e-4),
            "smallest_p_value": restored.mean(),  # high when there are few blocks to shuffle
            "z": _standardised(both[:, :1], both[:, 1:], least_spreads).max(),
            "term": ("rank", storable(all_terms[terms[top]])),
            "topic": ("rank", storable(fitted.fit.labels[2][topics[top]])),
            "most_used_by": ("rank", storable(names[highest[0]])),
            "ratio": ("rank", 1 + sums[highest] / np.maximum(wanted[highest], 1e-30)),
            "term_z": ("rank", z[0, top]),
            # Against each shuffle's largest, so it allows for having looked at every term.
            "term_p_value": ("rank", (z.max(axis=1)[:, None] >= z[0, top] - 1e-6).mean(axis=0)),
        },
        coords={"rank": np.arange(1, len(top) + 1)},
        attrs=attributes(
            grouping=grouping.name,
            block=grouping.block,
            n_shuffles=N_SHUFFLES,
            seed=seed,
        ),
    )


def _can_adjust(fit: Fit, n_groups: int, n_docs: int) -> bool:
    is_within_limits = n_groups <= min(n_docs / 2, _MOST_ADJUSTED)
    return is_within_limits and fit.groups is None and fit.family.support == "counts"


def _agreement(
    sums: np.ndarray, squares: np.ndarray, fourth_powers: np.ndarray, all_squares: np.ndarray
) -> float:
    """A z for the products of the scores of two units in one group. Arrays are (group, pair).

    Its mean is 0 and its variance 1 however small the groups are, and whichever topics they use.
    """
    squared_products = np.maximum(squares**2 - fourth_powers, 0)
    # The fit makes a pair's scores sum to 0, which makes every product a little negative.
    products = (sums**2 - squares + squared_products / all_squares).sum(dtype=float)
    return float(products / np.sqrt(2 * squared_products.sum(dtype=float) + 1e-12))


def _standardised(values: np.ndarray, among: np.ndarray, least_spreads: np.ndarray) -> np.ndarray:
    spread = among.std(axis=1, ddof=1, keepdims=True)
    return (values - among.mean(axis=1, keepdims=True)) / np.maximum(spread, least_spreads)


def _scores(fitted: FactorPrediction, units: np.ndarray) -> tuple[np.ndarray, ...]:
    """The most used (term, topic) pairs; and by unit their expectations, scores and variances."""
    estimates, n_units = fitted.estimates, units.max() + 1
    loadings, factors = estimates.loadings[0], estimates.factors[0]
    uses = factors * loadings.sum(axis=0)
    n_pairs = min(
        int(np.clip(_MOST_SCORES // n_units, 100, _MOST_PAIRS)), (uses > 1e-6 * uses.max()).sum()
    )
    terms, topics = np.unravel_index(np.argsort(-uses, axis=None)[:n_pairs], uses.shape)
    columns, places = np.unique(terms, return_inverse=True)
    part = fitted.select(np.arange(len(loadings)), columns)
    sums = np.zeros((3, n_units, n_pairs), np.float32)
    for cells in part.all_cells():
        rows = cells.rows[:, 0]
        shares = loadings[rows][:, topics] * factors[terms, topics]
        if estimates.is_adjusted:
            shares *= estimates.adjustments[0, estimates.groups[0, rows, None], terms]
        weights = shares / np.maximum(part.variances(cells), 1e-100)[:, places]
        present, local = np.unique(units[rows], return_inverse=True)
        members = sparse.csr_array((np.ones(len(rows)), (local, np.arange(len(rows)))))
        for total, factor in zip(sums, (cells.rates, cells.counts - cells.rates), strict=False):
            total[present] += members @ (weights * factor[:, places])
        sums[2, present] += members @ (weights * shares)
    scale = np.sqrt(sums[2].mean(axis=0) + (sums[1] ** 2).mean(axis=0)) + 1e-15
    sums /= np.array([scale, scale, scale**2])[:, None]  # so that pairs weigh alike
    return terms, topics, *sums
