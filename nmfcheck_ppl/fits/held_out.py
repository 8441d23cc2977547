"""Try a model on a sample of the counts: hide a fifth of its cells, and predict them."""

from collections import ChainMap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from ..families.bursty import Bursty
from ..families.family import Family
from ..families.gamma_poisson import negative_binomial_log_prob
from ..families.negative_binomial import NegativeBinomial
from ..families.poisson import Poisson
from ..kernels.batch import CountBatch
from ..parameters.estimates import Estimates, Folds
from ..parameters.priors import Prior
from ..results.left_out import Lacking
from ..runtime.seeds import stream
from ..runtime.threads import serial_blas, thread_map
from ..solver.estimator import Estimator

N_FOLDS = 5
COUNT_FAMILIES: tuple[Family, ...] = (  # the simplest first
    Poisson(),
    NegativeBinomial(),
    Bursty("shared"),
    NegativeBinomial("doc"),
    NegativeBinomial("term"),
    Bursty(),
)

_MOST_NONZEROS, _MOST_CELLS = 150_000, 8_000_000
_ENOUGH_DOCS = 1000  # a sample keeps so many before it leaves out terms
_ENOUGH_HIDDEN = 2500  # nonzeros; a small matrix hides several fifths in turn to reach them
_TOL = 0.05
# Log-likelihoods. A true model loses the first under once in a thousand times.
_CONVINCING, _WORTHWHILE_A_NONZERO = 7, 0.005
_WILD, _MOST_LEVERAGE = 1e-3, 0.8
_FIRST_DISPERSION = 0.3


class Tried(NamedTuple):
    """A model's fit to each turn's seen cells, and its law and score at the hidden ones."""

    family: Family
    estimates: Estimates
    rates: np.ndarray
    odds: np.ndarray  # the variance over the mean, less 1
    wider_odds: np.ndarray  # with the rates' own errors
    scores: np.ndarray
    places: tuple[np.ndarray, np.ndarray]  # each hidden cell's row and column
    least_gain: float  # a smaller one is not worth a step, whatever its error

    def gain_over(self, other: Tried) -> tuple[float, float]:
        """In log-likelihood, with its standard error. A row's or a column's cells err together."""
        gains = self.scores - other.scores
        errors = (np.linalg.norm(np.bincount(at, gains - gains.mean())) for at in self.places)
        return float(gains.sum()), float(max(errors))


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows and columns are dealt into folds, and a cell is hidden where the two agree."""

    counts: CountBatch
    start: Estimates  # the whole matrix's fit, on the sample
    family: Family  # of that fit
    n_fixed: int
    folds: Folds  # for each turn
    docs: np.ndarray  # their places in the whole matrix

    @classmethod
    def of(
        cls,
        counts: CountBatch,
        estimates: Estimates,
        family: Family,
        n_fixed: int,
        seed: int,
        *,
        is_whole: bool = False,
    ) -> Self:
        """A document's exact copies are left out, because they would give its hidden cells away."""
        rng, matrix = stream(seed, "sample"), counts.view()
        docs = np.flatnonzero(~is_copy(counts))
        docs = docs if len(docs) >= 4 * N_FOLDS else np.arange(counts.shape[1])
        share = 1 if is_whole else min(_MOST_NONZEROS / matrix.nnz, 1)
        docs = np.sort(rng.permutation(docs)[: max(_ENOUGH_DOCS, int(share * len(docs)))])
        holders = CountBatch.of(matrix := matrix[docs]).column_nonzeros[0]
        terms = np.argsort(-holders, kind="stable")[: max(np.count_nonzero(holders > 1), 1)]
        # Every so-many-th by frequency, but all of the topics' terms if those are fixed.
        surplus = max(matrix.nnz / _MOST_NONZEROS, len(docs) * len(terms) / _MOST_CELLS, 1)
        step = 1 if is_whole or n_fixed else surplus
        terms = np.sort(terms[np.arange(0, len(terms) - 0.5, step).astype(int)])
        terms = np.arange(counts.shape[2]) if n_fixed else terms
        part = CountBatch.of(matrix[:, terms])
        rows, columns = (deal(totals[0], rng) for totals in (part.row_totals, part.column_totals))
        n_turns = min(-(-N_FOLDS * _ENOUGH_HIDDEN // max(len(part.values), 1)), N_FOLDS)
        turns = np.arange(n_turns, dtype=np.int8)[:, None]
        folds = (rows + turns) % N_FOLDS, np.tile(columns, (n_turns, 1))
        start = estimates.select(docs, terms)
        masses = np.maximum(start.factors.sum(axis=1, keepdims=True), 1e-100)  # the prior expects 1
        start = start._replace(loadings=start.loadings * masses, factors=start.factors / masses)
        sample = cls(part, start, family.cell_by_cell, n_fixed, folds, docs)
        if (
            min(part.shape[1:]) < 2
            or not sample.seen.row_totals.any(axis=1).all()
            or not sample.hidden.any()
        ):
            raise Lacking("There are too few counts to hide some and fit the rest.")
        return sample

    @property
    def k(self) -> int:
        return self.start.loadings.shape[2]

    @cached_property
    def seen(self) -> CountBatch:
        counts, (rows, columns) = self.counts, self.folds
        cell_folds = np.repeat(rows, counts.row_nonzeros[0], axis=1)
        return CountBatch.join(
            [counts.keep(own != columns[0, counts.indices]) for own in cell_folds]
        )

    @cached_property
    def blocks(self) -> list[tuple[int, np.ndarray, np.ndarray]]:
        """Each turn's hidden rows and columns, without those of which nothing is seen."""
        has_rows = self.seen.row_nonzeros > 0
        has_columns = (self.seen.column_nonzeros > 0) | self.start.factors[..., : self.n_fixed].any(
            2
        )
        return [
            (turn, np.flatnonzero(rows & (own == fold)), np.flatnonzero(columns & (others == fold)))
            for turn, (own, others, rows, columns) in enumerate(
                zip(*self.folds, has_rows, has_columns, strict=True)
            )
            for fold in range(N_FOLDS)
        ]

    @cached_property
    def hidden(self) -> np.ndarray:
        """The hidden cells' counts."""
        matrix: sparse.csr_array = self.counts.view()
        parts = [matrix[rows][:, columns].toarray().ravel() for _, rows, columns in self.blocks]
        return np.concatenate(parts).astype(float)

    @cached_property
    def places(self) -> tuple[np.ndarray, np.ndarray]:
        grids = [np.meshgrid(rows, columns, indexing="ij") for _, rows, columns in self.blocks]
        rows, columns = (np.concatenate(side, axis=None) for side in zip(*grids, strict=True))
        return rows, columns

    @cached_property
    def least_gain(self) -> float:
        return max(_CONVINCING, _WORTHWHILE_A_NONZERO * np.count_nonzero(self.hidden))

    @cached_property
    def base(self) -> Tried:
        """The model that the sample came with."""
        start = self._fresh_noise(self.family, self.start.take([0] * len(self.seen)))
        # Its rivals go on from here, so it must have nothing left to gain from going on.
        estimator = self.estimator(self.family)
        found = estimator.descend(self.seen, start, folds=self.folds, em_steps=4)
        return self.tried(self.family, found.estimates)

    def estimator(self, family: Family) -> Estimator:
        """The prior keeps a fit from ruling out a pair that it has not seen."""
        prior = Prior() if family.support == "counts" else None
        return Estimator(family, prior, self.n_fixed, _TOL, "numba")

    def under(self, families: Iterable[Family]) -> dict[Family, Tried]:
        """The same topics under each of these families.

        One with many dispersions starts from its relative with one, which has undone the most of
        any bend that outliers gave the topics.
        """

        def relatives(kind: int) -> dict[Family, Tried]:
            found, shared = {}, None
            for family in (family for family in families if family.cell_terms == kind):
                own = family.cell_by_cell
                if own == self.family:
                    found[family] = base
                else:
                    found[family] = self.tried(
                        own, shared or self._fresh_noise(own, base.estimates)
                    )
                shared = found[family].estimates if own.dispersion_by == "shared" else shared
            return found

        families = list(families)
        with serial_blas():
            base = self.base
            found = ChainMap(*thread_map(relatives, {family.cell_terms for family in families}))
        return {family: found[family] for family in families}

    def _fresh_noise(self, family: Family, start: Estimates) -> Estimates:
        """The dispersions begin afresh, because the start's have seen the hidden cells."""
        start = start.with_dispersion(_FIRST_DISPERSION if family.dispersion_by else 1)
        for _ in range(2):
            start = self.estimator(family).with_dispersions(self.seen, start, self.folds)
        return start

    def tried(self, family: Family, start: Estimates) -> Tried:
        """Refit each turn from a start that is near, and score its hidden cells."""
        estimates = self.estimator(family).refit(self.seen, start, self.folds).estimates
        by_row, by_column = (
            n_free / np.maximum(totals, 1)
            for n_free, totals in zip(
                self.k - np.array([0, self.n_fixed]),
                (self.seen.row_totals, self.seen.column_totals),
                strict=True,
            )
        )
        parts = []
        for turn, rows, columns in self.blocks:
            one = estimates.take([turn]).select(rows, columns)
            rates = one.loadings[0] @ one.factors[0].T * one.adjustments[0, one.groups[0]]
            dispersions = np.outer(one.row_dispersions, one.column_dispersions)
            leverages = rates * np.add.outer(by_row[turn, rows], by_column[turn, columns])
            parts.append(np.reshape([rates, dispersions, leverages], (3, -1)))
        rates, dispersions, leverages = np.hstack(parts)
        rates = np.maximum(rates, 1e-9)
        if family.support != "counts":
            scores = family.log_prob(self.hidden, rates, dispersions)
            return Tried(
                family,
                estimates,
                rates,
                dispersions,
                dispersions,
                scores,
                self.places,
                self.least_gain,
            )
        # A predicted rate has an error of its own, which would otherwise count for wider noise.
        ratios = family.variance(rates, dispersions) / rates
        wider = ratios / (1 - np.minimum(leverages, _MOST_LEVERAGE)) - 1
        # A few wild predictions must not decide, so every law has a faint geometric tail.
        tail = np.log(_WILD) + self.hidden * np.log(rates) - (self.hidden + 1) * np.log1p(rates)
        scores = np.logaddexp(negative_binomial_log_prob(self.hidden, rates, wider) - _WILD, tail)
        return Tried(
            family, estimates, rates, ratios - 1, wider, scores, self.places, self.least_gain
        )


def simplest_of_the_best(tried: Mapping[Family, Tried]) -> Family:
    """The first whose score is within one standard error of the best, or all but equals it."""
    best = max(tried.values(), key=lambda one: one.scores.sum())
    gaps = ((family, *best.gain_over(one)) for family, one in tried.items())
    return next(family for family, gap, error in gaps if gap <= max(error, best.least_gain))


def deal(totals: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Folds at random, but evenly among items of like size."""
    rounds = np.tile(np.arange(N_FOLDS, dtype=np.int8), (-(-len(totals) // N_FOLDS), 1))
    folds = np.empty(len(totals), np.int8)
    folds[np.argsort(-totals, kind="stable")] = rng.permuted(rounds, axis=1).ravel()[: len(totals)]
    return folds


def is_copy(counts: CountBatch) -> np.ndarray:
    """Whether each row has counts, and the same ones as an earlier row."""
    keys = stream(0, "copies").integers(2**63, size=counts.shape[2], dtype=np.uint64)
    values = counts.values.astype(float).view(np.uint64)
    mixed = (values ^ (values >> np.uint64(32))) * keys[counts.indices]  # these wrap around
    hashes = np.diff(np.concatenate([np.zeros(1, np.uint64), mixed.cumsum()])[counts.indptr])
    copies = counts.row_nonzeros[0] > 0
    copies[np.unique(hashes, return_index=True)[1]] = False
    return copies
