"""Validated, labelled counts: the one form in which data enters the package."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from ..runtime.spelling import option
from .convert import to_csr
from .labels import (
    as_column,
    as_labels,
    as_metadata,
    make_unique,
    positions,
    refuse_nul,
    show,
    show_some,
)
from .limits import check_size
from .support import Support, check_support, storage_type

DOCS_IN_ROWS = "rows are documents, columns are terms"


class Counts:
    """A documents x terms matrix, validated and labelled.

    Parameters
    ----------
    X : array_like, sparse matrix, DataFrame, DataArray, AnnData or Counts
        Documents in rows. It is copied, and sparse input stays sparse. A DataArray whose
        dimensions are named ``("term", "doc")`` is transposed.
    docs, terms : sequence, optional
        Labels, which replace those of `X`. Repeats get the suffixes -1, -2, with a warning.
    metadata : DataFrame, Series or dict of columns, optional
        Facts about the documents, joined by label: through the index, or else through a
        column of ids. Arrays in a dict go by position. Defaults to an AnnData's ``.obs``.
    layer : str, optional
        The layer of an AnnData to read in place of ``.X``; ``"raw"`` reads ``.raw``.
    support : {"counts", "non_negative", "positive", "real"}
        The values allowed. Counts are whole and non-negative, in any dtype.

    Attributes
    ----------
    matrix : scipy.sparse.csr_array
        Sorted, with int32 indices and no duplicates or stored zeros. Counts are int32, or
        int64 when they need it; other supports are float64.
    docs, terms : pandas.Index
        Unique labels; the positions when the input has none.
    metadata : pandas.DataFrame
        Indexed by `docs`, possibly with no columns.
    orientation : str
        Which way the input was read.
    support : str
        The support that the values were checked against.

    Raises
    ------
    ValueError
        If the matrix is empty, all zero or too large, or has a cell outside the support.

    Examples
    --------
    >>> counts = nc.Counts([[2, 0, 1], [0, 0, 4]], terms=["war", "tax", "peace"])
    >>> counts.select(min_docs=2).terms.tolist()
    ['peace']
    """

    def __init__(
        self,
        X: Any,
        *,
        docs: Any = None,
        terms: Any = None,
        metadata: Any = None,
        layer: str | None = None,
        support: Support = "counts",
    ) -> None:
        values, own_docs, own_terms, own_metadata, orientation = unpack(X, layer)
        check_size(values.shape)
        docs = as_labels(own_docs if docs is None else docs, values.shape[0], "document")
        terms = as_labels(own_terms if terms is None else terms, values.shape[1], "term")
        if metadata is None and own_metadata is not None:
            metadata = own_metadata.set_axis(docs)

        matrix = to_csr(values, docs, terms)
        check_support(matrix, support, docs, terms)
        matrix.data = matrix.data.astype(storage_type(matrix.data, support), copy=False)

        self.matrix: sparse.csr_array = matrix
        self.docs: pd.Index = make_unique(docs, "document")
        self.terms: pd.Index = make_unique(terms, "term")
        self.metadata: pd.DataFrame = as_metadata(metadata, docs).set_axis(self.docs)
        self.orientation: str = orientation
        self.support: Support = support

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of documents and of terms."""
        return len(self.docs), len(self.terms)

    def select(self, docs: Any = None, terms: Any = None, *, min_docs: int = 0) -> Counts:
        """Keep some documents and terms, in the order asked for.

        Parameters
        ----------
        docs, terms : boolean mask, slice, positions or labels, optional
            Integers are positions. To pick by integer labels, pass a ``pandas.Index``.
        min_docs : int
            Keep only the terms found in at least this many of the kept documents.

        Returns
        -------
        Counts
        """
        rows = positions(self.docs, docs, "document")
        columns = positions(self.terms, terms, "term")
        matrix = self.matrix if docs is None else self.matrix[rows]
        if min_docs > 0:
            n_docs = np.bincount(matrix.indices, minlength=len(self.terms))
            columns = columns[n_docs[columns] >= min_docs]
            if not columns.size:
                raise ValueError(f"No term is found in {min_docs} or more of these documents.")
        selected = Counts(
            matrix[:, columns],
            docs=self.docs[rows],
            terms=self.terms[columns],
            metadata=self.metadata.iloc[rows].set_axis(self.docs[rows]),
            support=self.support,
        )
        selected.orientation = self.orientation
        return selected

    def grouping(self, by: Any) -> pd.Series:
        """Give each document its group.

        Parameters
        ----------
        by : str, Series or array_like
            A column of `metadata`, a Series joined by label, or one label for each document.

        Returns
        -------
        pandas.Series
            Indexed by `docs`, and named "group" unless `by` has a name.
        """
        if np.isscalar(by):
            if by not in self.metadata:
                names = ", ".join(map(show, self.metadata)) or "none"
                raise ValueError(f"The metadata has no column {show(by)}. Its columns: {names}.")
            by = self.metadata[by]
        groups = as_column(by, self.docs, "grouping")
        groups.name = "group" if groups.name is None else str(groups.name)
        refuse_nul(groups, "group")
        refuse_nul(pd.Index([groups.name]), "grouping")
        if groups.hasnans:
            raise ValueError(
                f"The grouping {groups.name!r} has missing labels, for the documents "
                f"{show_some(self.docs[groups.isna()])}. Label them, or drop them with select()."
            )
        if isinstance(groups.dtype, pd.CategoricalDtype):
            groups = groups.cat.remove_unused_categories()
        return groups

    def __repr__(self) -> str:
        n_docs, n_terms = self.shape
        total = self.matrix.data.sum(dtype=np.float64)
        lines = [
            f"Counts: {n_docs:,} documents x {n_terms:,} terms, {self.matrix.nnz:,} nonzeros "
            f"({self.matrix.nnz / (n_docs * n_terms):.1%}), total {total:,.15g}",
            f"  read as:  {self.orientation}",
            f"  docs:     {show_some(self.docs)}",
            f"  terms:    {show_some(self.terms)}",
        ]
        if self.metadata.columns.size:
            lines.append(f"  metadata: {', '.join(map(str, self.metadata))}")
        return "\n".join(lines)


def as_counts(X: Any, *, support: Support = "counts") -> Counts:
    """`X` itself if it is a `Counts` within the support, or else a validated copy.

    Whole counts stay integers, whatever the support.
    """
    if not isinstance(X, Counts) or (support == "counts" and X.support != "counts"):
        return Counts(X, support=support)
    if support != X.support:
        check_support(X.matrix, support, X.docs, X.terms)
    return X


def unpack(X: Any, layer: str | None) -> tuple[Any, Any, Any, pd.DataFrame | None, str]:
    """A container's values, document labels, term labels, metadata and orientation."""
    if hasattr(X, "obs_names") and hasattr(X, "layers"):
        values, terms = _anndata_layer(X, layer)
        return values, X.obs_names, terms, X.obs, "observations are documents, variables are terms"
    if layer is not None:
        raise ValueError(
            f"{option('layer', layer)} applies only to AnnData, not to {type(X).__name__}."
        )
    if isinstance(X, Counts):
        return X.matrix, X.docs, X.terms, X.metadata, X.orientation
    if isinstance(X, pd.Series):
        X = X.to_frame().T  # one document, labelled by the Series' name
    if isinstance(X, pd.DataFrame):
        return X, X.index, X.columns, None, DOCS_IN_ROWS
    if isinstance(X, xr.DataArray) and X.ndim == 2:
        X = X.T if X.dims[0] == "term" or X.dims[1] == "doc" else X
        doc, term = X.dims
        facts = {n: c.values for n, c in X.coords.items() if c.dims == (doc,) and n != doc}
        metadata = pd.DataFrame(facts) if facts else None
        orientation = f"dimension {doc!r} is documents, {term!r} is terms"
        return X.values, X.indexes.get(doc), X.indexes.get(term), metadata, orientation
    return _as_array(X), None, None, None, DOCS_IN_ROWS


def _anndata_layer(adata: Any, layer: str | None) -> tuple[Any, pd.Index]:
    names = [name for name in adata.layers if name is not None]
    has_raw = getattr(adata, "raw", None) is not None
    if layer in names:
        values, terms = adata.layers[layer], adata.var_names
    elif layer == "raw" and has_raw:
        values, terms = adata.raw.X, adata.raw.var_names
    elif layer is None and adata.X is not None:
        values, terms = adata.X, adata.var_names
    else:
        lacks = ".X" if layer is None else f"layer {layer!r}"
        choices = names + ["raw"] * has_raw
        raise ValueError(
            f"The AnnData has no {lacks}. The choices for {option('layer')} are {choices}."
        )
    # A backed AnnData leaves its sparse matrix on disk.
    return _as_array(values.to_memory() if hasattr(values, "to_memory") else values), terms


def _as_array(X: Any) -> Any:
    if sparse.issparse(X) or np.ma.isMaskedArray(X):
        return X
    if isinstance(X, str) or hasattr(X, "__fspath__"):
        raise ValueError(f"Expected a matrix, got {X!r}. To read a file, use read_counts().")
    try:
        array = np.asarray(X)
    except ValueError as error:
        raise ValueError("The rows of the matrix differ in length.") from error
    # One word in a list turns every number into text, which would hide the bad cell.
    return np.asarray(X, dtype=object) if array.dtype.kind == "U" else array
