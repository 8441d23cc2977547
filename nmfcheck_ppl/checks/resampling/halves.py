"""Split the documents into two random halves, and fit each half on its own.

A half has twice the variance of the whole, and the whole is their mean. So halves spread about
the whole as the whole does about the truth, and no document is repeated, as in a bootstrap.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...kernels.batch import CountBatch
from ...kernels.token_tables import MAX_TOKENS, deal_tokens
from ...parameters.estimates import Estimates
from ...runtime.seeds import stream
from ...solver.estimator import Estimator
from ...solver.search import search


class Half(NamedTuple):
    """Some documents' counts, and a fit of them."""

    rows: np.ndarray
    counts: CountBatch
    estimates: Estimates


@dataclass(frozen=True)
class Splitter:
    """All that a worker needs. A unit is a block of documents, or one document."""

    estimator: Estimator
    counts: CountBatch
    estimates: Estimates
    units: np.ndarray  # of each document, numbered from 0
    seed: int

    @property
    def has_nothing_shared(self) -> bool:
        """Under fixed topics a document's fit, sparse or not, is the same in any half."""
        is_fixed = self.estimator.n_fixed == self.estimates.factors.shape[2]
        return is_fixed and not self.estimates.is_adjusted

    def sides(self, split: int) -> np.ndarray:
        """For each document, 0 or 1. A unit stays whole."""
        return stream(self.seed, "halves", split).permutation(self.units.max() + 1)[self.units] % 2

    def halves(self, split: int, counts: CountBatch | None = None) -> list[Half]:
        """Of the data or of other counts, each with its part of the whole's fit."""
        matrix, sides = (counts or self.counts).view(), self.sides(split)
        return [
            Half(rows, CountBatch.of(matrix[rows]), self.estimates.select(rows, slice(None)))
            for rows in (np.flatnonzero(sides == side) for side in (0, 1))
        ]

    def token_halves(self, split: int) -> list[Half]:
        """Every document twice, each time with a random half of its tokens."""
        values, rows = self.counts.values, np.arange(self.counts.shape[1])
        some = stream(self.seed, "token halves", split).binomial(values, 0.5).astype(values.dtype)
        start = self.estimates._replace(loadings=self.estimates.loadings / 2)
        return [
            Half(rows, replace(self.counts, values=own).keep(own > 0), start)
            for own in (some, values - some)
        ]

    def replicate(self, split: int) -> CountBatch:
        """Counts for which the model is true."""
        return self.estimator.simulate([stream(self.seed, "true halves", split)], self.estimates)

    def without_topics(self, split: int) -> CountBatch:
        """The tokens shuffled among each group's documents, or noise where there are no tokens."""
        rng, family = stream(self.seed, "shuffled tokens", split), self.estimator.family
        totals, groups = self.counts.row_totals[0], self.estimates.groups[0]
        if family.support != "counts" or totals.sum() >= MAX_TOKENS:
            loadings, factors = self.estimates[:2]
            mixes = loadings.sum(axis=1, keepdims=True) / loadings.sum()
            sizes = loadings.sum(axis=2, keepdims=True)
            one_topic = self.estimates._replace(loadings=sizes, factors=factors @ mixes.mT)
            return family.simulate(rng, one_topic)
        matrix, members = self.counts.view(), [groups == group for group in np.unique(groups)]
        dealt = [
            deal_tokens(rng, totals[rows, None], matrix[rows].sum(axis=0)[:, None])
            for rows in members
        ]
        stacked = replace(CountBatch.join(dealt), shape=self.counts.shape)
        return CountBatch.of(stacked.view()[np.argsort(np.argsort(groups, kind="stable"))])

    def refitted(self, halves: list[Half]) -> list[Half]:
        """From the whole's topics. Its dispersions stay, since their error does not move a mean."""
        if self.has_nothing_shared:
            return halves
        refit = self.estimator.refit if self.estimates.is_adjusted else self.estimator.descend
        batches, found = defaultdict(list), list(halves)
        for i, half in enumerate(halves):  # a batch shares its shape and its groups
            batches[half.estimates.groups.tobytes()].append(i)
        for members in batches.values():
            counts = CountBatch.join([halves[i].counts for i in members])
            solution = refit(counts, Estimates.join([halves[i].estimates for i in members]))
            for place, i in enumerate(members):
                found[i] = halves[i]._replace(estimates=solution.estimates.take([place]))
        return found

    def searched(self, half: Half, n_starts: int, tol: float, rng: np.random.Generator) -> Half:
        """From fresh starts, which know nothing of the whole's free topics."""
        if self.has_nothing_shared:
            return half
        estimator, factors = replace(self.estimator, tol=tol), half.estimates.factors[0]
        found = search(
            estimator, half.counts, factors.shape[1], factors[:, : estimator.n_fixed],
            n_starts, rng, shake=False,
            adjusted_as=half.estimates if half.estimates.is_adjusted else None,
        )  # fmt: skip
        return half._replace(estimates=found.estimates)
