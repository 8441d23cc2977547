"""A uniform sample of cells, zeros included, for ArviZ's plots and for `loo`."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr

from ..parameters.trimmed import Trimmed
from ..results.netcdf import attributes, storable
from ..runtime.seeds import stream

_MOST_CELLS = 3000


def uniform_cells(docs: np.ndarray, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some crossings of these rows and columns. No seed enters, so results share their cells."""
    n_cells = len(docs) * len(terms)
    picks = np.sort(stream(0, "cells").choice(n_cells, min(n_cells, _MOST_CELLS), replace=False))
    return docs[picks // len(terms)], terms[picks % len(terms)]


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
        docs = np.flatnonzero(data.batch.row_nonzeros[0])
        terms = np.flatnonzero(data.batch.column_nonzeros[0])
        return cls.at(data, *uniform_cells(docs, terms), len(docs) * len(terms))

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
        note = f"A uniform sample of {len(self.rows):,} of the {self.n_cells:,} cells."
        attrs = attributes(
            n_cells=self.n_cells, is_sample=is_sample, note=note if is_sample else None
        )
        encoding = {"zlib": True, "complevel": 1} if values.dtype.kind == "i" else {}
        return xr.Dataset({"counts": (dims, values, {}, encoding)}, coords | self.coords, attrs)
