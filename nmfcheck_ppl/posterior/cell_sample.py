"""A sample of cells, zeros included, for ArviZ's plots and for `loo`."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr
from scipy import sparse

from ..parameters.trimmed import Trimmed
from ..results.netcdf import attributes, storable
from ..runtime.seeds import stream

_MOST_CELLS = 3000
_LOWER_BAR = 0.8  # a bar that too few cells reach is multiplied by this


def uniform_cells(docs: np.ndarray, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some crossings of these rows and columns. No seed enters, so results share their cells."""
    n_cells = len(docs) * len(terms)
    picks = np.sort(stream(0, "cells").choice(n_cells, min(n_cells, _MOST_CELLS), replace=False))
    return docs[picks // len(terms)], terms[picks % len(terms)]


def informative_cells(matrix: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Random cells among those that expect a count of 1, or as near to that as enough cells do.

    A cell that expects almost nothing is a zero under every model. The expectation is from the
    totals of its row and its column without the cell itself, since a choice by its own count would
    favour some models. Neither a model nor a seed enters, so results share their cells.
    """
    by_row, by_column = matrix.sum(axis=1, dtype=float), matrix.sum(axis=0, dtype=float)
    docs, terms = np.flatnonzero(by_row), np.flatnonzero(by_column)
    ranked = terms[np.argsort(-by_column[terms], kind="stable")]
    bar = by_row.sum()
    while bar >= 1 and len(docs) * len(terms) > _MOST_CELLS:
        # Only a row's first few ranked terms can reach the bar, so no other cell is looked at.
        widths = np.searchsorted(-by_column[ranked], -bar / by_row[docs], side="right")
        ends = widths.cumsum()
        picks = stream(0, "cells").choice(ends[-1], min(ends[-1], 4 * _MOST_CELLS), replace=False)
        if len(picks) >= _MOST_CELLS:
            places = np.searchsorted(ends, picks, side="right")
            rows, columns = docs[places], ranked[picks - (ends - widths)[places]]
            own = matrix[rows, columns]
            chosen = np.flatnonzero((by_row[rows] - own) * (by_column[columns] - own) >= bar)
            if len(chosen) >= _MOST_CELLS:
                rows, columns = rows[chosen[:_MOST_CELLS]], columns[chosen[:_MOST_CELLS]]
                order = np.lexsort([columns, rows])
                return rows[order], columns[order]
        bar *= _LOWER_BAR
    return uniform_cells(docs, terms)


@dataclass(frozen=True)
class CellSample:
    """Positions are those of the trimmed matrix; cells of empty rows and columns are left out."""

    rows: np.ndarray
    columns: np.ndarray
    counts: np.ndarray
    coords: dict[str, Any]
    n_cells: int

    @classmethod
    def of(cls, data: Trimmed) -> Self:
        n_cells = np.count_nonzero(data.batch.row_nonzeros) * np.count_nonzero(
            data.batch.column_nonzeros
        )
        return cls.at(data, *informative_cells(data.batch.matrix()), int(n_cells))

    @classmethod
    def at(cls, data: Trimmed, rows: np.ndarray, columns: np.ndarray, n_cells: int) -> Self:
        coords = {
            "cell": np.arange(len(rows)),
            "cell_doc": ("cell", storable(data.labels[0][rows])),
            "cell_term": ("cell", storable(data.labels[1][columns])),
        }
        return cls(rows, columns, data.batch.matrix()[rows, columns], coords, n_cells)

    def groups(self, replicates: np.ndarray, log_likelihood: np.ndarray) -> dict[str, xr.Dataset]:
        return {
            "posterior_predictive": self.group(replicates),
            "log_likelihood": self.group(log_likelihood),
            "observed_data": self.group(self.counts),
        }

    def group(self, values: np.ndarray) -> xr.Dataset:
        """The variable `counts`, from an array of (cell) or of (chain, draw, cell)."""
        dims = ("chain", "draw", "cell")[-values.ndim :]
        coords = {dim: np.arange(size) for dim, size in zip(dims, values.shape, strict=True)}
        is_sample = len(self.rows) < self.n_cells
        note = f"A sample of {len(self.rows):,} of the {self.n_cells:,} cells."
        attrs = attributes(
            n_cells=self.n_cells, is_sample=is_sample, note=note if is_sample else None
        )
        encoding = {"zlib": True, "complevel": 1} if values.dtype.kind == "i" else {}
        return xr.Dataset({"counts": (dims, values, {}, encoding)}, coords | self.coords, attrs)
