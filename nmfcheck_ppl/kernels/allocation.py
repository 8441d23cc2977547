"""Give every token a topic, in proportion to loading x factor: the costly half of a Gibbs sweep."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from .compile import kernel
from .sampling import _split
from .simd import PART, WIDTH, aligned_zeros, differs, fill, gather, load, maximum, store

MOST_TOKENS = 48  # a larger count is split by binomials, whose cost does not grow with it
_FLOOR = 1e-18  # products stay clear of float32's slow subnormal range


class Tokens(NamedTuple):
    """Small counts as a list of terms for each document, and large counts as cells."""

    starts: np.ndarray
    terms: np.ndarray  # padded, so that whole lanes can be read at the end
    large_docs: np.ndarray
    large_terms: np.ndarray
    large_counts: np.ndarray

    @classmethod
    def of(cls, matrix: sparse.csr_array) -> Tokens:
        large = np.flatnonzero(matrix.data > MOST_TOKENS)
        repeats = np.where(matrix.data > MOST_TOKENS, 0, matrix.data)
        starts = np.concatenate([[0], repeats.cumsum(dtype=np.int64)])[matrix.indptr]
        terms = np.pad(np.repeat(matrix.indices, repeats).astype(np.uint32), (0, WIDTH))
        docs = np.searchsorted(matrix.indptr, large, side="right") - 1
        cells = docs, matrix.indices[large], matrix.data[large]
        return cls(starts, terms, *(part.astype(np.int64) for part in cells))


def allocate(
    rng: np.random.Generator, tokens: Tokens, loadings: np.ndarray, factors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of tokens by (doc, topic) and by (term, topic)."""
    by_doc, by_term = np.zeros(loadings.shape), np.zeros(factors.shape)
    if tokens.starts[-1]:
        uniforms = rng.bit_generator.random_raw(len(tokens.terms) // 2 + 1).view(np.uint32)
        _allocate_tokens(tokens.starts, tokens.terms, uniforms, loadings, factors, by_doc, by_term)
    if len(tokens.large_counts):
        _allocate_cells(rng, *tokens[2:], loadings, factors, by_doc, by_term)
    return by_doc, by_term


@kernel
def _allocate_tokens(
    starts: np.ndarray,
    terms: np.ndarray,
    uniforms: np.ndarray,
    loadings: np.ndarray,
    factors: np.ndarray,
    by_doc: np.ndarray,
    by_term: np.ndarray,
) -> None:
    """One token in each lane, with no branch on the weights."""
    n_terms, k = factors.shape
    n_parts = -(-k // PART)
    table = np.zeros((n_terms, n_parts * PART), np.float32)
    for term in range(n_terms):
        for topic in range(k):
            table[term, topic] = max(factors[term, topic], _FLOOR)
    panel = aligned_zeros(n_parts * PART * WIDTH, np.float32)
    weights = np.empty(k, np.float32)
    picks = np.empty(np.diff(starts).max() + WIDTH, np.float32)
    for doc in range(len(loadings)):
        first, n_tokens = starts[doc], starts[doc + 1] - starts[doc]
        for topic in range(k):
            weights[topic] = max(loadings[doc, topic], _FLOOR)
        for i in range(n_tokens + WIDTH):
            picks[i] = np.float32(np.int32(uniforms[np.uintp(first + i)] >> 8)) * np.float32(2**-24)
        for i in range(0, n_tokens, WIDTH):
            for part in range(n_parts):
                gather(table, terms, first + i, part * PART, panel, part * PART * WIDTH)
            total = fill(panel, 0.0)
            for topic in range(k):
                total += load(panel, topic * WIDTH) * weights[topic]
                store(panel, topic * WIDTH, total)
            target, chosen = total * load(picks, i), fill(panel, k - 1)
            for topic in range(k - 1):
                chosen -= differs(maximum(load(panel, topic * WIDTH), target), target)
            store(picks, i, chosen)
        for i in range(n_tokens):
            pick = np.uintp(np.int32(picks[i]))
            by_doc[doc, pick] += 1
            by_term[terms[np.uintp(first + i)], pick] += 1


@kernel
def _allocate_cells(
    rng: np.random.Generator,
    docs: np.ndarray,
    terms: np.ndarray,
    counts: np.ndarray,
    loadings: np.ndarray,
    factors: np.ndarray,
    by_doc: np.ndarray,
    by_term: np.ndarray,
) -> None:
    k = loadings.shape[1]
    rates, parts = np.empty(k), np.empty(k, np.int64)
    for cell in range(len(counts)):
        doc, term = docs[cell], terms[cell]
        for topic in range(k):
            rates[topic] = max(loadings[doc, topic], _FLOOR) * max(factors[term, topic], _FLOOR)
        _split(rng, counts[cell], rates, parts)
        for topic in range(k):
            by_doc[doc, topic] += parts[topic]
            by_term[term, topic] += parts[topic]


@kernel
def split_cells(
    rng: np.random.Generator,
    indptr: np.ndarray,
    terms: np.ndarray,
    counts: np.ndarray,
    loadings: np.ndarray,
    factors: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each cell's tokens by topic: the nonzero parts, their documents, and their columns.

    The columns are all the terms of the first topic, then those of the second, and so on.
    """
    (n_terms, k), end = factors.shape, 0
    found = np.empty((3, np.minimum(counts, k).sum() + 1), np.int64)
    rates, parts = np.empty(k), np.empty(k, np.int64)
    for doc in range(len(loadings)):
        for cell in range(indptr[doc], indptr[doc + 1]):
            term = terms[cell]
            for topic in range(k):
                rates[topic] = loadings[doc, topic] * factors[term, topic] + 1e-300
            if counts[cell] == 1:  # most cells of sparse counts, for which binomials are slow
                left = rng.random() * rates.sum()
                for topic in range(k):
                    parts[topic] = left >= 0 and (left < rates[topic] or topic == k - 1)
                    left -= rates[topic]
            else:
                _split(rng, counts[cell], rates, parts)
            for topic in range(k):
                found[0, end], found[1, end] = parts[topic], doc
                found[2, end] = topic * n_terms + term
                end += parts[topic] > 0
    return found[0, :end], found[1, :end], found[2, :end]
