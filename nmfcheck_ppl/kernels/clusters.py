"""Softly cluster the documents by their terms, which gives the solver a start.

A fit is often stuck because a document and its rare terms hold each other in one topic. Here a
document is scored against the clusters without its own counts, so it is free to move, as in the
sequential information bottleneck (Slonim, Friedman and Tishby 2002). The choices begin soft and
harden (Rose 1998). One cluster is in each lane.
"""

import math
from typing import NamedTuple

import numpy as np

from .compile import kernel
from .elementary import exp, log
from .simd import WIDTH as W
from .simd import fill, load, maximum, rough_log, store

_OWN_PART = 1 / math.e  # n log n grows by x (1 + log(n + x / e)) with x: exactly so from n = 0


class Clusters(NamedTuple):
    """The last axis is the cluster, padded to whole lanes."""

    shares: np.ndarray  # (doc, cluster)
    tokens: np.ndarray  # (term, cluster)
    sizes: np.ndarray


@kernel
def deal(counts: tuple, lengths: np.ndarray, picks: np.ndarray, clusters: Clusters) -> None:
    """Put each document in the cluster that it picks."""
    shares = np.zeros_like(clusters.sizes)
    for doc in range(len(lengths)):
        shares[picks[doc]] = 1
        _move(counts, doc, lengths[doc], shares, clusters)
        shares[picks[doc]] = 0


@kernel
def sweep(
    counts: tuple, lengths: np.ndarray, k: int, sharpness: float, clusters: Clusters
) -> float:
    """Share out each document by the softmax of sharpness x score; at sharpness 0, only score.

    A score is a log-likelihood a token. The result is their spread within documents.
    """
    (indptr, terms, values), padded = counts, len(clusters.sizes)
    scores, squares = np.zeros_like(clusters.sizes), 0.0
    for doc in range(len(lengths)):
        length = lengths[doc]
        if not length:
            continue
        for part in range(0, padded, W):
            own, total = load(clusters.shares, doc * padded + part), fill(scores, 0)
            for at in range(np.uintp(indptr[doc]), np.uintp(indptr[doc + 1])):
                x, tokens = values[at], load(clusters.tokens, terms[at] * padded + part)
                total += x * rough_log(maximum(tokens - x * own, 0) + fill(own, x) * _OWN_PART)
            size = maximum(load(clusters.sizes, part) - length * own, 0) + _OWN_PART * length
            store(scores, part, total * (1 / length) - log(size))
        best, mean = scores[0], 0.0
        for cluster in range(k):
            best, mean = max(best, scores[cluster]), mean + scores[cluster] / k
        for cluster in range(k):
            squares += length / k * (scores[cluster] - mean) ** 2
        if sharpness:
            for part in range(0, padded, W):
                store(scores, part, exp(maximum((load(scores, part) - best) * sharpness, -20)))
            scores[k:] = 0
            scale = 1 / scores.sum()
            for part in range(0, padded, W):
                store(scores, part, load(scores, part) * scale)
            _move(counts, doc, length, scores, clusters)
    return math.sqrt(squares / lengths.sum())


@kernel
def _move(counts: tuple, doc: int, length: float, shares: np.ndarray, clusters: Clusters) -> None:
    (indptr, terms, values), padded = counts, len(clusters.sizes)
    for part in range(0, padded, W):
        change = load(shares, part) - load(clusters.shares, doc * padded + part)
        store(clusters.shares, doc * padded + part, load(shares, part))
        store(clusters.sizes, part, load(clusters.sizes, part) + change * length)
        for at in range(np.uintp(indptr[doc]), np.uintp(indptr[doc + 1])):
            place = terms[at] * padded + part
            store(clusters.tokens, place, load(clusters.tokens, place) + change * values[at])
