"""Read factors and fits that were made elsewhere."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..data.counts import Counts, as_counts
from ..data.labels import show
from ..models.estimates import Estimates
from ..models.families import Family
from .alignment import is_unlabelled, match


def to_simplex(values: np.ndarray, axis: int) -> np.ndarray:
    """Divide by the sums along an axis; where there is nothing to divide, share equally."""
    sums = values.sum(axis=axis, keepdims=True)
    return np.divide(
        values, sums, out=np.full(values.shape, 1 / values.shape[axis]), where=sums > 0
    )


def as_table(values: Any, name: str) -> pd.DataFrame:
    """A finite, non-negative table with topics in columns."""
    if isinstance(values, xr.DataArray):
        values = (values.transpose(..., "topic") if "topic" in values.dims else values).to_pandas()
    try:
        table = pd.DataFrame(values).astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The {name} must be a table of numbers: {error}.") from error
    bad = np.argwhere(~(np.isfinite(table) & (table >= 0)))
    if len(bad):
        row, column = bad[0]
        raise ValueError(
            f"The {name} must be finite and non-negative, but row {show(table.index[row])}, "
            f"topic {show(table.columns[column])} is {table.iat[row, column]}."
        )
    if not table.to_numpy().any():
        raise ValueError(f"The {name} are empty or all zero.")
    return table


def read_factors(
    loadings: Any, factors: Any, family: Family, size_factors: Any, dispersion: float | None
) -> tuple[Estimates, tuple[pd.Index, pd.Index, pd.Index]]:
    """Estimates in Poisson form, and their labels."""
    by_doc, by_term = as_table(loadings, "loadings"), as_table(factors, "factors")
    if by_doc.shape[1] != by_term.shape[1]:
        raise ValueError(
            f"The loadings have {by_doc.shape[1]} topics and the factors {by_term.shape[1]}. "
            "Both have topics in columns: documents x topics, and terms x topics."
        )
    if set(by_doc.columns) == set(by_term.columns):
        by_doc = by_doc[by_term.columns]
    left, right = by_doc.to_numpy(copy=True), by_term.to_numpy(copy=True)
    if family.fixes_totals:
        if not (np.allclose(left.sum(axis=1), 1, 0.01) and np.allclose(right.sum(axis=0), 1, 0.01)):
            raise ValueError(
                "In a multinomial fit each document's loadings, and each topic's factors, sum to "
                '1. These do not; if they are a Poisson NMF\'s, use family="poisson".'
            )
        left, right = to_simplex(left, 1), to_simplex(right, 0)
        if size_factors is not None:
            sizes = as_table(size_factors, "size_factors")
            order = match(by_doc.index, sizes.index, "document", "the size_factors")
            left *= sizes.to_numpy()[order, :1]
    elif size_factors is not None:
        raise ValueError('size_factors belong to family="multinomial"; loadings hold them already.')
    estimates = Estimates.of(left[None], right[None])
    if dispersion is not None:
        if not family.has_dispersion or not 0 < dispersion < np.inf:
            raise ValueError(f"The {family} family cannot have a dispersion of {dispersion!r}.")
        estimates.row_dispersions[:] = dispersion
    topics = by_doc.columns if is_unlabelled(by_term.columns) else by_term.columns
    return estimates, (by_doc.index, by_term.index, topics)


def read_estimator(estimator: Any, X: Any) -> tuple[pd.DataFrame, pd.DataFrame, str, Any]:
    """Loadings, factors, the family's name and the size factors."""
    counts = as_counts(X, support="non_negative")
    libraries = {cls.__module__.partition(".")[0].lstrip("_") for cls in type(estimator).__mro__}
    if "sklearn" in libraries:
        loadings, factors, terms, is_lda = _from_sklearn(estimator, counts)
    elif "gensim" in libraries and hasattr(estimator, "inference"):
        loadings, factors, terms, is_lda = _from_gensim(estimator, counts)
    elif any(name.startswith("tomotopy") for name in libraries):
        loadings, factors, terms, is_lda = _from_tomotopy(estimator, counts)
    else:
        raise ValueError(
            f"Cannot read a {type(estimator).__name__}. Use scikit-learn's NMF or LDA, gensim's or "
            "tomotopy's LDA, or pass the matrices to Fit.from_factors()."
        )
    loadings, factors = np.asarray(loadings, float), np.asarray(factors, float)
    totals = None
    if is_lda:
        loadings, factors = to_simplex(loadings, 1), to_simplex(factors, 0)
        totals = counts.matrix.sum(axis=1)
    return (
        pd.DataFrame(loadings, index=counts.docs),
        pd.DataFrame(factors[terms], index=counts.terms),
        "multinomial" if is_lda else "poisson",
        totals,
    )


_Parts = tuple[np.ndarray, np.ndarray, np.ndarray, bool]  # loadings, factors, X's terms' rows, LDA?


def _from_sklearn(estimator: Any, counts: Counts) -> _Parts:
    if not hasattr(estimator, "components_"):
        raise ValueError(f"This {type(estimator).__name__} is not a fitted NMF or LDA.")
    factors = estimator.components_.T
    names = getattr(estimator, "feature_names_in_", None)
    known = pd.RangeIndex(len(factors)) if names is None else pd.Index(names)
    terms = match(counts.terms, known, "term", "the estimator")
    matrix = counts.matrix[:, np.argsort(terms)].astype(factors.dtype)
    if names is not None:
        matrix = pd.DataFrame.sparse.from_spmatrix(matrix, columns=names).fillna(0)
    return estimator.transform(matrix), factors, terms, hasattr(estimator, "doc_topic_prior_")


def _from_gensim(model: Any, counts: Counts) -> _Parts:
    factors = model.get_topics().T
    words = pd.Index([model.id2word[i] for i in range(len(factors))])
    known = words if counts.terms.isin(words).any() else pd.RangeIndex(len(words))
    terms = match(counts.terms, known, "term", "the model")
    ends = counts.matrix.indptr[1:-1]
    rows = np.split(terms[counts.matrix.indices], ends), np.split(counts.matrix.data, ends)
    corpus = [
        list(zip(ids.tolist(), n.tolist(), strict=True)) for ids, n in zip(*rows, strict=True)
    ]
    # Inference draws from the model's generator, which the caller may rely on.
    state = model.random_state.get_state()
    loadings = model.inference(corpus)[0]
    model.random_state.set_state(state)
    return loadings, factors, terms, True


def _from_tomotopy(model: Any, counts: Counts) -> _Parts:
    """tomotopy skips empty documents, and never hears of a term that does not occur."""
    filled = np.diff(counts.matrix.indptr) > 0
    if len(model.docs) != filled.sum():
        raise ValueError(
            f"The model has {len(model.docs):,} documents and the counts {filled.sum():,} that "
            "are not empty. Pass the matrix that it was trained on."
        )
    loadings = np.ones((len(filled), model.k))
    loadings[filled] = [doc.get_topic_dist() for doc in model.docs]
    factors = np.array([model.get_topic_word_dist(topic) for topic in range(model.k)]).T
    used = np.bincount(counts.matrix.indices, minlength=len(counts.terms)) > 0
    terms = np.full(len(used), len(factors))
    terms[used] = match(
        counts.terms[used].astype(str), pd.Index(list(model.used_vocabs)), "term", "the model"
    )
    return loadings, np.vstack([factors, np.zeros(model.k)]), terms, True
