"""The `documents` and `terms` groups: what a result keeps of the counts themselves."""

import numpy as np
import pandas as pd
import xarray as xr

from ..data.counts import Counts
from ..kernels.batch import CountBatch
from .netcdf import attributes, storable


def data_groups(counts: Counts) -> dict[str, xr.Dataset]:
    """Metadata columns are numbered, because netCDF cannot hold every name."""
    batch = CountBatch.of(counts.matrix)
    columns = {
        f"metadata_{i}": ("doc", _stored_column(values), {"name": str(name)})
        for i, (name, values) in enumerate(counts.metadata.items())
    }
    documents = xr.Dataset(
        {"total": ("doc", batch.row_totals[0]), **columns},
        coords={"doc": storable(counts.docs)},
        attrs=attributes(orientation=counts.orientation, nonzeros=counts.matrix.nnz),
    )
    terms = xr.Dataset(
        {
            "total": ("term", batch.column_totals[0]),
            "n_docs": ("term", batch.column_nonzeros[0].astype(np.int64)),
        },
        coords={"term": storable(counts.terms)},
        attrs=attributes(),
    )
    return {"documents": documents, "terms": terms}


def _stored_column(column: pd.Series) -> np.ndarray:
    """Missing text is stored as empty text."""
    values = storable(column)
    return np.where(column.isna(), "", values) if values.dtype == object else values


def metadata_of(documents: xr.Dataset) -> pd.DataFrame:
    """The documents' metadata, as the counts had it."""
    columns = {v.attrs["name"]: v.values for v in documents.values() if "name" in v.attrs}
    metadata = pd.DataFrame(columns, index=documents.indexes["doc"])
    return metadata.mask(metadata.isin([""]))
