"""A uniform sample of cells, zeros included, for ArviZ's plots and for `loo`."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr

from ..fitting.trimmed import Trimmed
from ..results.netcdf import attributes, storable
from ..runtime.seeds import stream

MAX_CELLS = 3000


def uniform_cells(docs: np.ndarray, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some crossings of these rows and columns. No seed enters, so results share their cells."""
    n_cells = len(docs) * len(terms)
    picks = np.sort(stream(0, "cells").choice(n_cells, min(n_cells, MAX_CELLS), replace=False))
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
        docs = np.flatnonzero(data.stack.row_nonzeros[0])
        terms = np.flatnonzero(data.stack.column_nonzeros[0])
        rows, columns = uniform_cells(docs, terms)
        coords = {
            "cell": np.arange(len(rows)),
            "cell_doc": ("cell", storable(data.counts.docs[data.frame.docs][rows])),
            "cell_term": ("cell", storable(data.counts.terms[data.frame.terms][columns])),
        }
        counts = data.stack.matrix()[rows, columns]
        return cls(rows, columns, counts, coords, len(docs) * len(terms))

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
