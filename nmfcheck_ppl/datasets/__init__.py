"""Real count matrices that ship with the package. Their credits are in ``files/CREDITS.md``."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from ..data.counts import Counts

__all__ = ["breast_cancer", "state_of_the_union"]

_FILES = Path(__file__).parent / "files"
_ERA_STARTS = {"Early republic": 1790, "Industrial age": 1861, "World wars": 1914, "Postwar": 1946}
_MIN_PASSAGES_WITH_TERM = 3  # a rarer term says nothing about topics
_MIN_PASSAGES = 10  # fewer share too few terms to leave each of them a word


def state_of_the_union(n_passages: int | None = None) -> Counts:
    """Word counts of passages from the State of the Union addresses, 1790 to 2026.

    A passage is a run of whole paragraphs of 150 words or more. The texts are in the public
    domain; cite Peters and Woolley's American Presidency Project, which transcribed them.

    Parameters
    ----------
    n_passages : int, optional
        Take this many passages, evenly spread through the corpus, and the terms found in three
        or more of them. By default, take the whole corpus.

    Returns
    -------
    Counts
        Passages in order of date, with the metadata ``speech``, ``year``, ``president``,
        ``party`` and ``era``. The eras begin in 1790, 1861, 1914 and 1946.

    Examples
    --------
    >>> nc.datasets.state_of_the_union(n_passages=600).metadata.columns.tolist()
    ['speech', 'year', 'president', 'party', 'era']
    """
    metadata = _passage_metadata()
    corpus = Counts(
        sparse.load_npz(_FILES / "sotu_counts.npz"),
        docs=metadata.index,
        terms=(_FILES / "sotu_terms.txt").read_text(encoding="utf-8").split(),
        metadata=metadata,
    )
    corpus.orientation = "rows are passages (documents), columns are words (terms)"
    if n_passages is None:
        return corpus
    total = corpus.shape[0]
    if not isinstance(n_passages, int | np.integer) or not _MIN_PASSAGES <= n_passages <= total:
        raise ValueError(
            f"n_passages must be a whole number from {_MIN_PASSAGES} to {total}, not {n_passages}."
        )
    spread = np.linspace(0, total - 1, n_passages).round().astype(int)
    return corpus.select(spread, min_docs=_MIN_PASSAGES_WITH_TERM)


def breast_cancer() -> Counts:
    """Single-base substitutions in the 21 breast cancer genomes of Nik-Zainal et al. (2012).

    This is SigProfilerExtractor's example catalogue (BSD 2-Clause).

    Returns
    -------
    Counts
        21 genomes x 96 channels, which have labels such as ``A[C>A]A``.

    Examples
    --------
    >>> nc.datasets.breast_cancer().shape
    (21, 96)
    """
    catalogue = pd.read_csv(_FILES / "breast_cancer.tsv", sep="\t", index_col=0)
    genomes = Counts(catalogue.rename_axis(None).T)
    genomes.orientation = "rows are genomes (documents), columns are mutation channels (terms)"
    return genomes


def _passage_metadata() -> pd.DataFrame:
    speeches = pd.read_csv(_FILES / "sotu_speeches.csv")
    edges = [*_ERA_STARTS.values(), np.inf]
    speeches["era"] = pd.cut(speeches.year, edges, right=False, labels=list(_ERA_STARTS))
    passages = speeches.loc[speeches.index.repeat(speeches.pop("n_passages"))]
    numbers = passages.groupby("speech").cumcount() + 1
    return passages.set_axis(passages.speech.to_numpy() + ":" + numbers.astype(str).to_numpy())
