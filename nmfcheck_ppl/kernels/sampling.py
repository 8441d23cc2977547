"""Draw sparse multinomial rows from a factorisation, in time linear in the total count."""

import numpy as np

from .batch import CountBatch
from .compile import kernel

_TOKENS_PER_CELL = 4  # past this many tokens a cell, one binomial a cell is faster


def draw_rows(
    rng: np.random.Generator, totals: np.ndarray, loadings: np.ndarray, factors: np.ndarray
) -> CountBatch:
    """Row d is Multinomial(totals[d]) with probabilities proportional to its rates."""
    n_rows, n_columns = len(loadings), len(factors)
    room = np.minimum(totals, n_columns).sum() + 1
    indptr, indices = np.zeros(n_rows + 1, np.int64), np.empty(room, np.int32)
    values = np.empty(room, np.int32 if totals.max() < 2**31 else np.int64)
    _draw(rng, totals, loadings, factors, indptr, indices, values)
    return CountBatch(indptr, indices[: indptr[-1]], values[: indptr[-1]], (1, n_rows, n_columns))


@kernel
def _draw(
    rng: np.random.Generator,
    totals: np.ndarray,
    loadings: np.ndarray,
    factors: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
) -> None:
    n_columns, k = factors.shape
    cumulative, guides, masses = _guide_tables(factors)
    topic_rates, by_topic = np.empty(k), np.empty(k, np.int64)
    cell_rates, by_cell = np.empty(n_columns), np.zeros(n_columns, np.int64)
    end = 0
    for row in range(len(loadings)):
        if totals[row] > _TOKENS_PER_CELL * n_columns:
            for column in range(n_columns):
                cell_rates[column] = 0
                for topic in range(k):
                    cell_rates[column] += loadings[row, topic] * factors[column, topic]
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
                    uniform = rng.random()
                    found = np.uint32(guides[topic, np.uint32(uniform * guides.shape[1])])
                    while cumulative[topic, found] <= uniform:
                        found = np.uint32(found + 1)
                    indices[np.uintp(end)] = found
                    end += by_cell[found] == 0
                    by_cell[found] += 1
        indptr[row + 1] = end
        for at in range(indptr[row], end):
            values[at] = by_cell[indices[at]]
            by_cell[indices[at]] = 0


@kernel
def _guide_tables(factors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each topic's distribution function, where to begin searching it, and its total mass."""
    n_columns, k = factors.shape
    cumulative, masses = np.empty((k, n_columns)), np.zeros(k)
    guides = np.zeros((k, n_columns), np.int32)
    for topic in range(k):
        for column in range(n_columns):
            masses[topic] += factors[column, topic]
            cumulative[topic, column] = masses[topic]
        if masses[topic] == 0:
            continue
        for column in range(n_columns):
            cumulative[topic, column] /= masses[topic]
            # Slot s begins at the number of columns that end below s / n_columns.
            slot = int(cumulative[topic, column] * n_columns) + 1
            if slot < n_columns:
                guides[topic, slot] = column + 1
        for slot in range(1, n_columns):
            guides[topic, slot] = max(guides[topic, slot], guides[topic, slot - 1])
    return cumulative, guides, masses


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
