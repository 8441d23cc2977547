"""Draw sparse rows of counts from a factorisation, in time linear in the total count."""

import numpy as np

from .batch import CountBatch
from .compile import kernel

_TOKENS_PER_CELL = 4  # past this many tokens a cell, one draw for each cell is faster


def draw_rows(
    rng: np.random.Generator, loadings: np.ndarray, factors: np.ndarray, fixes_totals: bool
) -> CountBatch:
    """Poisson cells, or multinomial rows whose totals are those of their rates."""
    n_rows, n_columns = len(loadings), len(factors)
    sizes = loadings @ np.einsum("tk->k", factors)
    totals = np.rint(sizes).astype(np.int64) if fixes_totals else rng.poisson(sizes)
    is_deep = sizes > _TOKENS_PER_CELL * n_columns
    room = np.where(is_deep, n_columns, np.minimum(totals, n_columns)).sum() + 1
    indptr, indices = np.zeros(n_rows + 1, np.int64), np.empty(room, np.int32)
    values = np.empty(room, np.int32 if totals.max() < 2**30 else np.int64)
    _draw(rng, totals, is_deep, fixes_totals, loadings, factors, indptr, indices, values)
    return CountBatch(indptr, indices[: indptr[-1]], values[: indptr[-1]], (1, n_rows, n_columns))


@kernel
def _draw(
    rng: np.random.Generator,
    totals: np.ndarray,
    is_deep: np.ndarray,
    fixes_totals: bool,
    loadings: np.ndarray,
    factors: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
) -> None:
    n_columns, k = factors.shape
    thresholds, aliases, masses = _alias_tables(factors[:, : 0 if is_deep.all() else k].T.copy())
    topic_rates, by_topic = np.empty(k), np.empty(k, np.int64)
    cell_rates, by_cell = np.empty(n_columns), np.zeros(n_columns, np.int64)
    end = 0
    for row in range(len(loadings)):
        if is_deep[row]:
            for column in range(n_columns):
                rate = 0.0
                for topic in range(k):
                    rate += loadings[row, topic] * factors[column, topic]
                cell_rates[column], by_cell[column] = rate, 0 if fixes_totals else rng.poisson(rate)
            if fixes_totals:
                _split(rng, totals[row], cell_rates, by_cell)
            for column in range(n_columns):
                indices[end] = column
                end += by_cell[column] > 0
        else:
            for topic in range(k):
                topic_rates[topic] = loadings[row, topic] * masses[topic]
            _split(rng, totals[row], topic_rates, by_topic)
            for topic in range(k):
                for _ in range(by_topic[topic]):
                    place = rng.random() * n_columns
                    slot = np.uint32(place)
                    keeps = place < thresholds[topic, slot]  # too random for a branch
                    found = np.uint32(keeps * slot + (1 - keeps) * aliases[topic, slot])
                    indices[np.uintp(end)] = found
                    end += by_cell[found] == 0
                    by_cell[found] += 1
        indptr[row + 1] = end
        for at in range(np.uintp(indptr[row]), np.uintp(end)):
            found = np.uint32(indices[at])
            values[at], by_cell[found] = by_cell[found], 0


@kernel
def _alias_tables(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Walker's tables for each row, in its place, and the rows' sums.

    A uniform point of [slot, slot + 1) picks that slot below its threshold, and else its alias.
    """
    n, masses = weights.shape[1], weights.sum(axis=1)
    aliases, order = np.zeros(weights.shape, np.uint32), np.empty(n + 1, np.uint32)
    for row in np.flatnonzero(masses):
        shares, scale, n_short = weights[row], n / masses[row], 0
        for slot in range(n):  # the short slots come first in `order`, and the others last
            shares[slot] *= scale
            order[np.uintp(n_short)] = order[np.uintp(n - 1 - slot + n_short)] = slot
            n_short += shares[slot] < 1
        giver = min(n_short, n - 1)
        for at in range(n):
            if at == giver:  # rounding has left it short, or all slots are full
                giver = min(giver + 1, n - 1)
            short, full = order[at], order[np.uintp(giver)]
            aliases[row, short] = full
            shares[full] -= (1 - shares[short]) * (short != full)
            shares[short] += short
            giver += shares[full] < 1 and giver < n - 1
    return weights, aliases, masses


@kernel
def _split(rng: np.random.Generator, total: int, rates: np.ndarray, out: np.ndarray) -> None:
    """One multinomial draw, by conditional binomials. `rates` is overwritten."""
    mass = 0.0
    for i in range(len(rates)):
        mass += rates[i]
        rates[i] = rates[i] / mass if mass > 0 else 0.0
    for i in range(len(rates) - 1, -1, -1):
        if rates[i] >= 1 or total == 0:
            out[i] = total
        else:
            out[i] = rng.binomial(total, rates[i]) if rates[i] > 0 else 0
        total -= out[i]
