from pathlib import Path

import numpy as np
import pytest

from nmfcheck_ppl import datasets


def test_state_of_the_union():
    counts = datasets.state_of_the_union()
    assert (counts.shape, counts.matrix.sum()) == ((8996, 7746), 835_165)
    first = ["1790-Washington-1", 1790, "George Washington", "Nonpartisan", "Early republic"]
    assert counts.metadata.iloc[0].tolist() == first
    assert counts.metadata.groupby("era", observed=True).year.min().tolist() == [
        1790,
        1861,
        1914,
        1946,
    ]
    mentions = counts.select(terms="soviet").matrix.toarray().ravel() > 0
    assert counts.metadata.year[mentions].min() > 1917


@pytest.mark.parametrize("n_passages", [10, 600])
def test_slice_spans_the_corpus_with_no_rare_terms_or_empty_rows(n_passages):
    counts = datasets.state_of_the_union(n_passages=n_passages)
    assert counts.shape[0] == n_passages
    assert counts.metadata.year.iloc[[0, -1]].tolist() == [1790, 2026]
    assert np.bincount(counts.matrix.indices).min() == 3
    assert counts.matrix.sum(axis=1).min() > 0


@pytest.mark.parametrize("n_passages", [0, 10**6, 100.5])
def test_impossible_slice(n_passages):
    with pytest.raises(ValueError, match="from 10 to 8996"):
        datasets.state_of_the_union(n_passages=n_passages)


def test_breast_cancer():
    counts = datasets.breast_cancer()
    assert (counts.shape, counts.matrix.sum()) == ((21, 96), 183_916)
    assert counts.select("PD4199a", "A[C>A]A").matrix.sum() == 58


def test_files_are_small_and_credited():
    files = {f.name: f.stat().st_size for f in Path(datasets.__file__).parent.glob("files/*")}
    assert sum(files.values()) < 3e6
    assert {"CREDITS.md", "LICENSE.SigProfilerExtractor"} <= set(files)
