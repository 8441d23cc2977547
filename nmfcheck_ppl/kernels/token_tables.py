"""Random tables of tokens with given margins."""

import numpy as np
from scipy import sparse

from .batch import CountBatch
from .compile import kernel

_TOKENS_PER_CELL = 20  # a row with more is heavy: faster to draw cell by cell than token by token
MAX_TOKENS = 10**9  # NumPy's limit for hypergeometric draws


def deal_tokens(rng: np.random.Generator, by_doc: np.ndarray, by_term: np.ndarray) -> CountBatch:
    """Counts in which each topic's terms are dealt out afresh to its documents.

    A heavy document or term is drawn cell by cell, so the time does not grow with its count.
    """
    by_doc, by_term = by_doc.astype(np.int64), by_term.astype(np.int64)
    blocks = []
    for docs, terms in zip(by_doc.T, by_term.T, strict=True):
        if is_mostly_heavy(docs, terms):
            blocks += [_take_heavy_rows(rng, docs, terms), _take_heavy_rows(rng, terms, docs).T]
    indptr, indices, values = _deal(rng, by_doc, by_term)
    light = CountBatch(indptr, indices, values, (1, len(by_doc), len(by_term)))
    return CountBatch.of(sum(blocks, light.view())) if blocks else light


def is_mostly_heavy(by_row: np.ndarray, by_column: np.ndarray) -> bool:
    """Whether most of a table's tokens lie in heavy rows, or in heavy columns."""
    return any(
        own[_heavy(own, other)].sum() > own.sum() / 2
        for own, other in ((by_row, by_column), (by_column, by_row))
    )


def _heavy(by_row: np.ndarray, by_column: np.ndarray) -> np.ndarray:
    return np.flatnonzero(by_row > _TOKENS_PER_CELL * np.count_nonzero(by_column))


def _take_heavy_rows(
    rng: np.random.Generator, by_row: np.ndarray, by_column: np.ndarray
) -> sparse.coo_array:
    """The heavy rows of a random table. Their tokens are taken out of both margins, in place."""
    rows = _heavy(by_row, by_column)
    taken = rng.multivariate_hypergeometric(by_column, by_row[rows].sum())
    columns = np.flatnonzero(taken)
    block = _dense_table(rng, by_row[rows], taken[columns])
    by_row[rows] = 0
    by_column -= taken
    i, j = block.nonzero()
    return sparse.coo_array((block[i, j], (rows[i], columns[j])), (len(by_row), len(by_column)))


def _dense_table(rng: np.random.Generator, by_row: np.ndarray, by_column: np.ndarray) -> np.ndarray:
    """A table with these margins, as if the columns' labels were permuted among the tokens."""
    if len(by_row) > len(by_column):
        return _dense_table(rng, by_column, by_row).T
    table, left = np.zeros((len(by_row), len(by_column)), np.int64), by_column.copy()
    for row, total in zip(table, by_row, strict=True):
        row += rng.multivariate_hypergeometric(left, total)
        left -= row
    return table


@kernel
def shuffle(rng: np.random.Generator, values: np.ndarray) -> None:
    """Fisher and Yates's shuffle, in place. Unlike NumPy's, it releases the GIL."""
    for i in range(len(values) - 1, 0, -1):
        j = np.uintp(rng.random() * (i + 1))
        values[i], values[j] = values[j], values[i]


@kernel
def _deal(
    rng: np.random.Generator, by_doc: np.ndarray, by_term: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    (n_docs, k), n_terms = by_doc.shape, len(by_term)
    deck, tops, end = np.empty(by_term.sum(), np.int32), np.empty(k, np.int64), 0
    for topic in range(k):
        tops[topic] = end
        for term in range(n_terms):
            for _ in range(by_term[term, topic]):
                deck[end] = term
                end += 1
        shuffle(rng, deck[tops[topic] : end])
    room = min(end, n_docs * n_terms) + 1
    indptr, indices = np.zeros(n_docs + 1, np.int64), np.empty(room, np.int32)
    values, hand, end = np.empty(room, np.int32), np.zeros(n_terms, np.int32), 0
    for doc in range(n_docs):
        for topic in range(k):
            for at in range(tops[topic], tops[topic] + by_doc[doc, topic]):
                indices[end] = deck[at]
                end += hand[deck[at]] == 0
                hand[deck[at]] += 1
            tops[topic] += by_doc[doc, topic]
        indptr[doc + 1] = end
        for at in range(indptr[doc], end):
            values[at], hand[indices[at]] = hand[indices[at]], 0
    return indptr, indices[:end], values[:end]
