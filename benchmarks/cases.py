"""The simulated truths and the planted faults that every study draws from."""

import zlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

import nmfcheck_ppl as nc

PAPER = {"10x16": (10, 16, 5), "23x23": (23, 23, 10), "92x23": (92, 23, 10)}
ZIPF = {  # documents, terms, k, length
    "31x20": (31, 20, 5, 60),
    "100x200": (100, 200, 3, 40),
    "300x1000": (300, 1000, 5, 80),
    "short": (500, 300, 3, 10),
    "planted": (500, 1000, 5, 300),
}
FITTED = {  # data set, rows (None for all), k
    "breast": ("breast21_sbs96", None, 5),
    "inaugural150": ("inaugural_passages", 150, 5),
    "pcawg200": ("pcawg_sbs96", 200, 10),
    "sotu1500": ("sotu_passages", 1500, 10),
    "pbmc400": ("pbmc_facs", 400, 6),
    "sotu": ("sotu_passages", None, 10),
}
COMMON_TERMS = {  # data set, rows, k: with their 300 commonest terms, every fault can be told
    "speeches": ("sotu_speeches", 150, 4),
    "tumours": ("pcawg_sbs96", 200, 5),
    "cells": ("pbmc_facs", 200, 4),
    "mixtures": ("rnamix_celseq2", 120, 3),
    "newswire": ("reuters", 395, 4),
}
BUNDLED = {"breast21_sbs96": "breast_cancer", "sotu_passages": "state_of_the_union"}


@dataclass(frozen=True)
class Truth:
    loadings: np.ndarray
    factors: np.ndarray

    @property
    def k(self) -> int:
        return self.loadings.shape[1]

    @property
    def rates(self) -> np.ndarray:
        return self.loadings @ self.factors.T


def generator(*key: object) -> np.random.Generator:
    """A stream fixed by its name, such as (study, case, index): no seed is ever chosen."""
    return np.random.default_rng([zlib.crc32(str(part).encode()) for part in key])


def load(name: str, folder: Path | None) -> nc.Counts:
    """A data set from `folder`/name/ (counts.npz, terms.txt, rows.csv), or else a bundled one."""
    if name == "reuters":
        from lda import datasets  # the package `lda` carries it

        return nc.Counts(datasets.load_reuters(), terms=datasets.load_reuters_vocab())
    if folder is None:
        if name not in BUNDLED:
            raise FileNotFoundError(f"{name} is not bundled; name a data folder with --data.")
        return getattr(nc.datasets, BUNDLED[name])()
    return nc.Counts(
        sparse.load_npz(folder / name / "counts.npz"),
        terms=(folder / name / "terms.txt").read_text().splitlines(),
        metadata=pd.read_csv(folder / name / "rows.csv"),
    )


def truth(case: str, rng: np.random.Generator, folder: Path | None = None) -> Truth:
    """A fresh draw of a simulated truth, or the one truth fitted to real counts."""
    if case in PAPER:
        n_docs, n_terms, k = PAPER[case]
        return Truth(rng.gamma(10, 0.1, (n_docs, k)), rng.gamma(1, 100, (n_terms, k)))
    if case in ZIPF:
        n_docs, n_terms, k, length = ZIPF[case]
        factors = rng.gamma(0.5, 1, (n_terms, k)) / np.arange(1, n_terms + 1)[:, None] ** 0.9
        lengths = length * rng.lognormal(0, 0.3, (n_docs, 1))
        return Truth(rng.dirichlet([0.4] * k, n_docs) * lengths, factors / factors.sum(axis=0))
    return _fitted_truth(case, folder)


@cache
def _fitted_truth(case: str, folder: Path | None) -> Truth:
    name, n_rows, k = (FITTED | COMMON_TERMS)[case]
    counts = load(name, folder)
    rows = generator("rows", case).permutation(counts.shape[0])[:n_rows]
    counts = counts.select(np.sort(rows), min_docs=3)
    if case in COMMON_TERMS:
        counts = counts.select(terms=np.argsort(-counts.matrix.sum(axis=0), kind="stable")[:300])
    fit = nc.fit(counts, k, seed=0, progress=False)
    loadings, factors = fit.loadings.values, fit.factors.values
    # A fit has exact zeros, which no real topic has.
    return Truth(
        loadings + 0.05 * loadings.mean(axis=1, keepdims=True),
        factors + 0.1 * factors.mean(axis=1, keepdims=True),
    )


def true_counts(model: Truth, rng: np.random.Generator, family: str = "poisson") -> np.ndarray:
    """Drawn with NumPy alone, independently of the package's own simulation."""
    rates = model.rates
    if family == "multinomial":
        sizes = rates.sum(axis=1)
        return rng.multinomial(np.maximum(sizes.round(), 1).astype(int), rates / sizes[:, None])
    return rng.poisson(rates)


def negative_binomial(rates: np.ndarray, size: float, rng: np.random.Generator) -> np.ndarray:
    return rng.poisson(rates * rng.gamma(size, 1 / size, rates.shape))


def draw_family(family: str, rates: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Counts of one of the package's families, with noise that is plain at these rates."""
    name, _, by = family.partition(":")
    if name == "poisson":
        return rng.poisson(rates)
    by = by or ("term" if name == "bursty" else "shared")
    shape = {"shared": (), "term": (1, rates.shape[1]), "doc": (len(rates), 1)}[by]
    spread = rng.lognormal(0, 1, shape) if shape else 1
    typical = np.median(rates)
    odds = max(0.1, 0.2 / max(typical, 0.2)) * rates if name != "bursty" else max(1, 0.1 * typical)
    return rng.poisson(rng.gamma(rates / (odds * spread), odds * spread))


def batch_effect(
    rates: np.ndarray, n_groups: int, spread: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each random group has log-normal multipliers of mean 1. Returns the rates and the groups."""
    groups, multipliers = (
        rng.permutation(len(rates)) % n_groups,
        rng.lognormal(0, spread, (n_groups, rates.shape[1])),
    )
    return rates * (multipliers / multipliers.mean(axis=0))[groups], groups


def zero_inflated(counts: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    return counts * (rng.random(counts.shape) >= share)


def bursty(rates: np.ndarray, repeat: float, rng: np.random.Generator) -> np.ndarray:
    """The same means, but each use of a word is followed by another with probability `repeat`."""
    first_uses = rng.poisson(rates * (1 - repeat))
    repeats = rng.negative_binomial(np.maximum(first_uses, 1), 1 - repeat)
    return first_uses + repeats * (first_uses > 0)


def binarised(counts: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """Underdispersion: that share of the documents records only whether a term occurs."""
    return np.where(rng.random((len(counts), 1)) < share, counts > 0, counts)


def bad_items(
    rates: np.ndarray, axis: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Size-1 noise in 20 rows, or in 20 columns that expect 100 counts; and their positions."""
    candidates = np.flatnonzero(rates.sum(axis=0) >= 100) if axis else np.arange(len(rates))
    bad = rng.choice(candidates, 20, replace=False)
    noisy = rates.copy()
    where = (slice(None), bad) if axis else (bad, slice(None))
    noisy[where] *= rng.standard_exponential(noisy[where].shape)
    return rng.poisson(noisy), bad


def group_structure(
    model: Truth, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """In a random half of the documents, 10 of topic 0's top 50 terms have twice their rate.

    Returns the counts, each document's group, and those terms.
    """
    groups = rng.permutation(len(model.loadings)) % 2
    terms = rng.choice(np.argsort(-model.factors[:, 0])[:50], 10, replace=False)
    rates = model.rates
    rates[:, terms] += np.outer(model.loadings[:, 0] * groups, model.factors[terms, 0])
    return rng.poisson(rates), groups, terms


def simulated(n_docs: int, n_terms: int, k: int, length: float) -> nc.Counts:
    rng = generator("wide", n_docs, n_terms)
    factors = rng.gamma(0.5, 1, (n_terms, k)) / np.arange(1, n_terms + 1)[:, None] ** 0.5
    loadings = length * rng.dirichlet([0.4] * k, n_docs)
    return nc.Fit.from_factors(loadings, factors / factors.sum(axis=0)).simulate(seed=0)
