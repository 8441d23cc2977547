"""The mathematics of Mimno and Blei's (2011) check, on one topic's table of tokens.

A table has a column for each term, and a row for each document or group. Within a topic, the model
says that terms and rows are independent.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse, special

from ...kernels.information import term_entropies
from ...kernels.token_tables import deal_tokens, is_mostly_heavy, shuffle
from ...parameters.estimates import BLOCK_CELLS, Estimates

_N_LOG_N = special.xlogy(np.arange(4096), np.arange(4096)) / np.log(2)


def tokens_by_topic(
    matrix: sparse.csr_array, estimates: Estimates, rng: np.random.Generator
) -> list[sparse.csc_array]:
    """Give each token a topic: N(d, w, k), as one documents x terms table for each topic."""
    loadings, factors = estimates.loadings[0], estimates.factors[0]
    cells, k = matrix.tocoo(), loadings.shape[1]
    found = []
    step = max(1, 8 * BLOCK_CELLS // k)
    for first in range(0, cells.nnz, step):
        docs, terms, counts = (a[first : first + step] for a in (*cells.coords, cells.data))
        rates = loadings[docs] * factors[terms] + 1e-300
        parts = rng.multinomial(counts, rates / rates.sum(axis=1, keepdims=True))
        at, topics = parts.nonzero()
        found.append((parts[at, topics], docs[at], topics * matrix.shape[1] + terms[at]))
    tokens, docs, columns = map(np.concatenate, zip(*found, strict=True))
    n_docs, n_terms = matrix.shape
    side_by_side = sparse.csc_array((tokens, (docs, columns)), shape=(n_docs, k * n_terms))
    return [side_by_side[:, topic * n_terms : (topic + 1) * n_terms] for topic in range(k)]


def information(table: sparse.csc_array, groups: np.ndarray | None = None) -> np.ndarray:
    """Each term's IMI, H(rows) - H(rows | term), then the MI. `groups` first merges rows."""
    places = table.indices if groups is None else groups[table.indices]
    places, weights = places.astype(np.int32, copy=False), table.data.astype(np.int64, copy=False)
    n_rows, starts = table.shape[0], table.indptr.astype(np.int64)
    overall = term_entropies(starts[[0, -1]], places, weights, _N_LOG_N, n_rows)
    totals = np.diff(np.concatenate([[0], weights.cumsum()])[starts])
    return _with_mean(overall - term_entropies(starts, places, weights, _N_LOG_N, n_rows), totals)


def permuted_information(table: sparse.csc_array, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """`information` with the terms permuted among the tokens, which keeps both margins.

    Redrawing the terms from their frequencies would lose rare ones, and raise false alarms.
    """
    by_row, by_term = table.sum(axis=1), table.sum(axis=0)
    while is_mostly_heavy(by_row, by_term):
        yield information(deal_tokens(rng, by_row[:, None], by_term[:, None]).view().tocsc())
    places = np.repeat(np.arange(len(by_row), dtype=np.int32), by_row)
    starts, ones = np.concatenate([[0], by_term.cumsum()]), np.ones(len(places), np.int64)
    overall = term_entropies(starts[[0, -1]], places, ones, _N_LOG_N, len(by_row))
    while True:
        shuffle(rng, places)
        entropies = term_entropies(starts, places, ones, _N_LOG_N, len(by_row))
        yield _with_mean(overall - entropies, by_term)


def merge_rows(table: sparse.csc_array, groups: np.ndarray) -> sparse.csc_array:
    cells = table.tocoo()
    shape = groups.max() + 1, table.shape[1]
    return sparse.csc_array((cells.data, (groups[cells.coords[0]], cells.coords[1])), shape=shape)


def _with_mean(imi: np.ndarray, totals: np.ndarray) -> np.ndarray:
    return np.append(np.where(totals > 0, imi, np.nan), imi @ totals / max(totals.sum(), 1))
