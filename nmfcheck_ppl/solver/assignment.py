"""Choose each document's topics from a catalogue, by likelihood, with the others' help.

A topic costs a document the more, the fewer of the others need it. So the choice is made in rounds.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from ..kernels.batch import CountBatch
from ..kernels.subsets import assign_rows, examine_rows
from ..runtime.threads import serial_blas, stop_if_abandoned, thread_map

_ROUNDS = 3
_USUAL_TOPICS, _PRIOR_DOCS = 5, 1.0  # what is assumed of a document, and how firmly
_OCCAM, _LEAST_PENALTY = 2.0, 1.0  # log-likelihood: a topic's amount is a parameter to pay for
_LIKELY_FROM = 0.03  # prevalence
_ROWS_A_CALL = 32


class Assignment(NamedTuple):
    """Expected counts by (row, topic), and each row's extra noise."""

    sparse: np.ndarray
    wide: np.ndarray  # with every likely topic too, so that no weak one is missing
    dispersions: np.ndarray


class Examination(NamedTuple):
    """By (row, topic)."""

    p_values: np.ndarray  # of the topic's absence
    rivals: np.ndarray  # the topic that would best take a chosen one's place
    margins: np.ndarray  # the penalised log-likelihood that this would lose


class Chooser(NamedTuple):
    catalogue: np.ndarray  # (term, topic), each of sum 1
    penalties: np.ndarray  # (doc, topic), in log-likelihood
    is_likely: np.ndarray  # (doc, topic)

    @classmethod
    def learned(
        cls, counts: CountBatch, catalogue: np.ndarray, on_round: Callable[[], Any] = lambda: None
    ) -> Chooser:
        """A document's penalties come from the other documents alone."""
        n_docs, k = counts.shape[1], catalogue.shape[1]
        usual, catalogue = min(_USUAL_TOPICS / k, 0.5), np.ascontiguousarray(catalogue)
        chooser = cls.at(catalogue, np.full((n_docs, k), usual), usual)
        has_counts = counts.row_nonzeros[0, :, None] > 0
        for _ in range(_ROUNDS * (n_docs > 1)):
            used = chooser.assign(counts).sparse > 0
            others = used.sum(axis=0) - used, has_counts.sum() - has_counts
            prevalence = (others[0] + _PRIOR_DOCS * usual) / (others[1] + _PRIOR_DOCS)
            chooser = cls.at(catalogue, prevalence, usual)
            on_round()
        return chooser

    @classmethod
    def at(cls, catalogue: np.ndarray, prevalence: np.ndarray, usual: float) -> Chooser:
        penalties = np.maximum(_OCCAM - special.logit(prevalence), _LEAST_PENALTY)
        return cls(catalogue, penalties, prevalence >= min(_LIKELY_FROM, usual / 2))

    def of_docs(self, docs: np.ndarray) -> Chooser:
        return self._replace(penalties=self.penalties[docs], is_likely=self.is_likely[docs])

    def assign(self, counts: CountBatch) -> Assignment:
        """Each member's rows, one below the other. A row's amounts add up to its total."""
        n_rows, k = len(counts.indptr) - 1, self.catalogue.shape[1]
        found = Assignment(np.zeros((n_rows, k)), np.zeros((n_rows, k)), np.zeros(n_rows))
        self._by_rows(assign_rows, counts, *found)
        # Where the catalogue explains next to nothing, no topic may be worth its penalty.
        np.copyto(found.sparse, found.wide, where=~found.sparse.any(axis=1, keepdims=True))
        for amounts in found[:2]:
            np.abs(amounts, out=amounts)  # a dropped topic can be left at -0
            amounts *= counts.row_totals.reshape(-1, 1) / (
                amounts.sum(axis=1, keepdims=True) + 1e-300
            )
        return found

    def examine(self, counts: CountBatch, found: Assignment) -> Examination:
        """An amount cannot be negative, so half of the ratio's null law lies at 0."""
        shape = found.sparse.shape
        ratios, rivals, margins = np.zeros(shape), np.zeros(shape, np.intp), np.full(shape, np.inf)
        self._by_rows(examine_rows, counts, *found, ratios, rivals, margins)
        p_values = np.where(ratios > 0, special.ndtr(-np.sqrt(2 * ratios)), 1)
        return Examination(p_values, rivals, margins)

    def _by_rows(self, run: Callable[..., Any], counts: CountBatch, *arrays: np.ndarray) -> None:
        def some(first: int) -> None:
            stop_if_abandoned()
            rows = slice(first, first + _ROWS_A_CALL)
            own = self.of_docs(np.arange(len(arrays[0]))[rows] % len(self.penalties))
            starts = counts.indptr[first : first + _ROWS_A_CALL + 1]
            run(starts, counts.indices, values, *own, *(array[rows] for array in arrays))

        values = counts.values.astype(np.int64, copy=False)
        with serial_blas():
            thread_map(some, range(0, len(arrays[0]), _ROWS_A_CALL))
