"""Parameter values as bare arrays."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np


class Estimates(NamedTuple):
    """Parameters in Poisson form, rates = loadings @ factors.T, for each member of a batch.

    A multinomial's rates add up to each row's total. A cell's dispersion is its row's times its
    column's; a family that has none ignores them.
    """

    loadings: np.ndarray  # (member, doc, topic), float64
    factors: np.ndarray  # (member, term, topic), float64
    row_dispersions: np.ndarray  # (member, doc)
    column_dispersions: np.ndarray  # (member, term)

    @classmethod
    def of(cls, loadings: np.ndarray, factors: np.ndarray) -> Self:
        """A batch with dispersions of 1."""
        loadings, factors = (np.ascontiguousarray(a, float) for a in (loadings, factors))
        return cls(loadings, factors, np.ones(loadings.shape[:2]), np.ones(factors.shape[:2]))

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*batches, strict=True)))

    def take(self, members: Any) -> "Estimates":
        """The batch of the listed members."""
        return Estimates(*(array[members] for array in self))

    def select(self, rows: np.ndarray, columns: np.ndarray) -> "Estimates":
        """Some documents and terms, by position or by mask."""
        picks = (rows, columns) * 2
        return Estimates(*(np.ascontiguousarray(a[:, i]) for a, i in zip(self, picks, strict=True)))

    @property
    def sizes(self) -> np.ndarray:
        """The sum of each row's rates: (member, doc)."""
        return np.einsum("bdk,bk->bd", self.loadings, np.einsum("btk->bk", self.factors))
