"""Read factors and fits that were made elsewhere."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..data.counts import Counts, as_counts
from ..data.labels import show
from ..families.family import Family, as_family
from ..families.poisson import Multinomial, Poisson
from ..parameters.estimates import Estimates
from ..runtime.spelling import option
from .alignment import is_unlabelled, match_labels

_SUM_TOLERANCE = 0.01  # proportions from a file have been rounded
# These inherit from their library's LDA, but its methods mean something else for them.
_NOT_FACTORISATIONS = {
    ("gensim", "AuthorTopicModel"),
    ("tomotopy", "DTModel"),
    ("tomotopy", "HLDAModel"),
    ("tomotopy", "MGLDAModel"),
    ("tomotopy", "PAModel"),
}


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
    loadings: Any,
    factors: Any,
    family: str | Family | None,
    size_factors: Any,
    dispersion: float | None,
) -> tuple[Estimates, tuple[pd.Index, pd.Index, pd.Index], Family]:
    """Estimates in Poisson form, their labels, and their family."""
    by_doc, by_term = as_table(loadings, "loadings"), as_table(factors, "factors")
    if by_doc.shape[1] != by_term.shape[1]:
        raise ValueError(
            f"The loadings have {by_doc.shape[1]} topics and the factors {by_term.shape[1]}. "
            "Both have topics in columns: documents x topics, and terms x topics."
        )
    if set(by_doc.columns) == set(by_term.columns):
        by_doc = by_doc[by_term.columns]
    left, right = by_doc.to_numpy(copy=True), by_term.to_numpy(copy=True)
    family = _family_of_form(left, right, family)
    if family.fixes_totals:
        left, right = to_simplex(left, 1), to_simplex(right, 0)
        if size_factors is not None:
            sizes = as_table(size_factors, "size_factors")
            order = match_labels(by_doc.index, sizes.index, "document", "the size_factors")
            left *= sizes.to_numpy()[order, :1]
    elif size_factors is not None:
        raise ValueError(
            f"size_factors belong to {option('family', 'multinomial')}; loadings hold them already."
        )
    estimates = Estimates.of(left[None], right[None])
    if dispersion is not None:
        if not family.dispersion_by or not 0 < dispersion < np.inf:
            raise ValueError(f"The {family} family cannot have a dispersion of {dispersion!r}.")
        estimates.row_dispersions[:] = dispersion
    topics = by_doc.columns if is_unlabelled(by_term.columns) else by_term.columns
    return estimates, (by_doc.index, by_term.index, topics), family


def _family_of_form(
    loadings: np.ndarray, factors: np.ndarray, asked: str | Family | None
) -> Family:
    """Proportions must not pass for expected counts, nor expected counts for proportions."""
    are_shares = np.allclose(loadings.sum(axis=1), 1, _SUM_TOLERANCE)
    is_multinomial = are_shares and np.allclose(factors.sum(axis=0), 1, _SUM_TOLERANCE)
    seems_multinomial = is_multinomial or (are_shares and loadings.shape[1] > 1)
    family = as_family(asked or (Multinomial() if seems_multinomial else Poisson()))
    if family.fixes_totals and not is_multinomial:
        raise ValueError(
            "In a multinomial fit each document's loadings, and each topic's factors, sum to 1. "
            "These do not. Divide them by their sums, or if they are a Poisson NMF's, use "
            f"{option('family', 'poisson')}."
        )
    if is_multinomial and not family.fixes_totals and family.support == "counts":
        raise ValueError(
            f"These loadings are proportions, but a {family} fit's are expected counts. Multiply "
            f"each document's by its total count, or use {option('family', 'multinomial')}."
        )
    return family


def read_estimator(estimator: Any, X: Any) -> tuple[pd.DataFrame, pd.DataFrame, str, Any, Counts]:
    """Loadings, factors, the family's name, the size factors, and the counts."""
    lineage = {(c.__module__.partition(".")[0], c.__name__) for c in type(estimator).__mro__}
    libraries = {library.lstrip("_") for library, _ in lineage}
    if lineage & _NOT_FACTORISATIONS:
        raise ValueError(
            f"A {type(estimator).__name__} does not describe each document as one mixture of one "
            "set of topics. If you can form such a mixture, pass it to Fit.from_factors()."
        )
    if ("sklearn", "Pipeline") in lineage:
        X = _counted(estimator[0], X)
    counts = as_counts(X, support="non_negative")
    if "sklearn" in libraries:
        loadings, factors, terms, is_lda = _from_sklearn(estimator, counts)
    elif ("gensim", "LdaModel") in lineage:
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
        counts,
    )


_Parts = tuple[np.ndarray, np.ndarray, np.ndarray, bool]  # loadings, factors, X's terms' rows, LDA?


def _counted(first_step: Any, X: Any) -> Any:
    """The counts of the texts that a pipeline was trained on. A matrix stays as it is."""
    are_texts = isinstance(X, list | tuple) or getattr(X, "ndim", 2) == 1
    if not (hasattr(first_step, "vocabulary_") and are_texts and isinstance(next(iter(X)), str)):
        return X
    from sklearn.feature_extraction.text import CountVectorizer

    matrix = CountVectorizer.transform(first_step, X)  # not its own, which may weigh the counts
    return Counts(matrix, terms=first_step.get_feature_names_out())


def _from_sklearn(model: Any, counts: Counts) -> _Parts:
    """A pipeline's last step holds the topics, and its earlier steps name the terms."""
    estimator = model[-1] if hasattr(model, "steps") else model
    if not hasattr(estimator, "components_"):
        raise ValueError(f"This {type(estimator).__name__} is not a fitted NMF or LDA.")
    factors = estimator.components_.T
    names = getattr(estimator, "feature_names_in_", None)
    known = pd.RangeIndex(len(factors)) if names is None else pd.Index(names)
    first = None if estimator is model else model[0]
    if names is None and (hasattr(first, "vocabulary_") or hasattr(first, "feature_names_in_")):
        known = pd.Index(model[:-1].get_feature_names_out())
    terms = match_labels(counts.terms, known, "term", "the estimator")
    matrix = counts.matrix[:, np.argsort(terms)].astype(factors.dtype)
    if names is not None:
        matrix = pd.DataFrame.sparse.from_spmatrix(matrix, columns=names).fillna(0)
    return estimator.transform(matrix), factors, terms, hasattr(estimator, "doc_topic_prior_")


def _from_gensim(model: Any, counts: Counts) -> _Parts:
    factors = model.get_topics().T
    words = pd.Index([model.id2word[i] for i in range(len(factors))])
    if not counts.terms.isin(words).any() and words.astype(str).str.isdecimal().all():
        words = words.astype(int)  # with no dictionary, gensim's words are the columns' numbers
    terms = match_labels(counts.terms, words, "term", "the model")
    matrix = counts.matrix
    cells = list(zip(terms[matrix.indices].tolist(), matrix.data.tolist(), strict=True))
    corpus = [cells[start:end] for start, end in pairwise(matrix.indptr)]
    # Inference draws from the model's generator, which the caller may rely on.
    state = model.random_state.get_state()
    loadings = model.inference(corpus)[0]
    model.random_state.set_state(state)
    return loadings, factors, terms, True


def _from_tomotopy(model: Any, counts: Counts) -> _Parts:
    """tomotopy skips empty documents, and never hears of a term that does not occur.

    Options such as min_cf keep some words out of its topics. The counts may have those or not;
    if they do, every topic gives them their share of the corpus.
    """
    words, terms = pd.Index(list(model.vocabs)), counts.terms.astype(str)
    modelled = pd.Index(list(model.used_vocabs))
    by_doc, by_term = counts.matrix.sum(axis=1), counts.matrix.sum(axis=0)
    is_counted = words.isin(terms) | words.isin(modelled)
    match_labels(terms[by_term > 0], words[is_counted], "term", "the model")
    lengths = np.array([is_counted[np.array(doc.words, int)].sum() for doc in model.docs])
    if not np.array_equal(lengths[lengths > 0], by_doc[by_doc > 0]):
        raise ValueError(
            "The model's documents differ from those of the counts in number or in length. Pass "
            "the matrix that it was trained on, in the same order."
        )
    loadings = np.ones((len(by_doc), model.k))
    loadings[by_doc > 0] = np.array([doc.get_topic_dist() for doc in model.docs])[lengths > 0]
    topics = np.array([model.get_topic_word_dist(topic) for topic in range(model.k)]).T
    factors = np.outer(by_term / by_term.sum(), np.ones(model.k))
    places = terms.get_indexer(modelled)
    factors[places] = topics * factors[places].sum(axis=0)
    return loadings, factors, np.arange(len(terms)), True
