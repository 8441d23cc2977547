"""The mathematics of Mimno and Blei's (2011) check, on one topic's table of tokens.

A table has a column for each term, and a row for each document or group. Within a topic, the model
says that terms and rows are independent.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse, special

from ...kernels.allocation import split_cells
from ...kernels.information import term_entropies
from ...kernels.token_tables import deal_tokens, is_mostly_heavy, shuffle
from ...parameters.estimates import Estimates

_N_LOG_N = special.xlogy(np.arange(4096), np.arange(4096)) / np.log(2)


def tokens_by_topic(
    matrix: sparse.csr_array, estimates: Estimates, rng: np.random.Generator
) -> list[sparse.csc_array]:
    """Give each token a topic: N(d, w, k), as one documents x terms table for each topic."""
    (n_docs, n_terms), k = matrix.shape, estimates.loadings.shape[2]
    arrays = matrix.indptr.astype(np.int64), matrix.indices, matrix.data
    tokens, docs, columns = split_cells(rng, *arrays, estimates.loadings[0], estimates.factors[0])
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
