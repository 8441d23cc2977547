"""Counts beside what a model expects of them: all that a statistic sees."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol, Self

import numpy as np
from scipy import special

from ..families.family import Family
from ..families.negative_binomial import NegativeBinomial
from ..kernels.batch import CountBatch
from ..parameters.estimates import Cells, Estimates

_SCORING_STEPS = 4


class Prediction(Protocol):
    """A batch of count matrices, each beside its own means and variances."""

    @property
    def counts(self) -> CountBatch: ...

    @property
    def deviances(self) -> np.ndarray:
        """Each row's: (member, doc)."""

    def all_cells(self) -> Iterator[Cells]: ...

    def covering_cells(self) -> Iterator[Cells]:
        """Perhaps fewer, with weights that make their sums stand for those of all."""

    def variances(self, block: Cells) -> np.ndarray: ...

    def as_negative_binomial(self) -> Iterator[tuple[Cells, np.ndarray]]:
        """Covering cells, each block with the dispersions of the nearest negative binomial."""

    def select(self, rows: np.ndarray, columns: np.ndarray) -> Self:
        """Some of the first member."""


@dataclass(frozen=True, eq=False)
class FactorPrediction:
    """By topics and a family. Member i of `counts` goes with member i of `estimates`."""

    counts: CountBatch
    estimates: Estimates
    family: Family

    @cached_property
    def deviances(self) -> np.ndarray:
        return self.family.deviances(self.counts, self.estimates)

    def all_cells(self) -> Iterator[Cells]:
        return self.estimates.all_cells(self.counts)

    def covering_cells(self) -> Iterator[Cells]:
        return self.family.covering_cells(self.counts, self.estimates)

    def variances(self, block: Cells) -> np.ndarray:
        return self.family.variance(block.rates, self.estimates.dispersions(block))

    def as_negative_binomial(self) -> Iterator[tuple[Cells, np.ndarray]]:
        return ((block, self.estimates.dispersions(block)) for block in self.covering_cells())

    def select(self, rows: np.ndarray, columns: np.ndarray) -> Self:
        counts = CountBatch.of(self.counts.view()[rows][:, columns])
        return replace(self, counts=counts, estimates=self.estimates.select(rows, columns))

    def log_likelihoods(self) -> np.ndarray:
        return self.family.log_likelihoods(self.counts, self.estimates)


class Moments(NamedTuple):
    """The counts' mean and variance under a user's model, and the values of its sites."""

    sites: dict[str, np.ndarray]
    mean: np.ndarray
    variance: np.ndarray
    lost: np.ndarray  # each cell's chance of an extra zero, in a zero-inflated negative binomial

    @property
    def dispersion(self) -> np.ndarray:
        return (self.variance - self.mean) / np.maximum(self.mean, 1e-100) ** 2

    @property
    def kept(self) -> Moments:
        """Those of a cell that is not lost."""
        mean, square = (m / (1 - self.lost) for m in (self.mean, self.variance + self.mean**2))
        return Moments(self.sites, mean, square - mean**2, 0 * self.lost)


@dataclass(frozen=True, eq=False)
class MomentPrediction:
    """By dense means and variances."""

    counts: CountBatch
    moments: Sequence[Moments]

    @property
    def sites(self) -> list[dict[str, np.ndarray]]:
        return [one.sites for one in self.moments]

    @cached_property
    def dense(self) -> np.ndarray:
        n_members, n_docs, _ = self.counts.shape
        return self.counts.dense_rows(0, n_members * n_docs).reshape(self.counts.shape)

    @cached_property
    def deviances(self) -> np.ndarray:
        """Twice each row's KL divergence from its mean, whatever the model's noise."""
        return 2 * special.kl_div(self.dense, [one.mean for one in self.moments]).sum(axis=2)

    def all_cells(self) -> Iterator[Cells]:
        rows, columns = np.arange(self.dense.shape[1])[:, None], np.arange(self.dense.shape[2])
        for member, one in enumerate(self.moments):
            yield Cells(member, rows, columns, self.dense[member], one.mean)

    covering_cells = all_cells

    def variances(self, block: Cells) -> np.ndarray:
        return self.moments[block.member].variance

    def as_negative_binomial(self) -> Iterator[tuple[Cells, np.ndarray]]:
        """The model's pattern, at the size that the squared residuals show, as our families do.

        A likelihood's own estimate would widen the noise to cover excess zeros, and hide them.
        Where the model has extra zeros, a zero counts only by its chance of being none of them.
        """
        least = NegativeBinomial.least_dispersion
        for block, whole in zip(self.all_cells(), self.moments, strict=True):
            kept, x = whole.kept, block.counts
            rates, values = kept.mean, np.maximum(kept.dispersion, least)
            by_chance = (1 - whole.lost) * np.exp(-np.log1p(values * rates) / values) + 1e-300
            shares = np.where(x > 0, 1, by_chance / (by_chance + whole.lost))
            for _ in range(_SCORING_STEPS):
                weights = shares * (1 + values * rates) ** -2
                surplus = np.vdot(weights, (x - rates) ** 2 - x)
                values = np.maximum(values * surplus / np.vdot(weights, values * rates**2), least)
            yield block._replace(rates=rates, weights=shares), values

    def select(self, rows: np.ndarray, columns: np.ndarray) -> Self:
        (sites, *arrays), part = self.moments[0], np.ix_(rows, columns)
        counts = CountBatch.of(self.counts.view()[rows][:, columns])
        return type(self)(counts, [Moments(sites, *(array[part] for array in arrays))])
