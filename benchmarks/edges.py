"""False alarms on random true models, and on truths with fewer topics than are fitted."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, stats

import nmfcheck_ppl as nc

from . import cases, random_truths, study

ALPHA = 0.05
SPARE = {  # documents, terms, true rank, counts a row, k
    "60x96": (60, 96, 2, 300, 10),
    "80x120": (80, 120, 3, 80, 6),
    "20x30": (20, 30, 1, 3000, 3),
}
_POISSON = {"random": 2000, **dict.fromkeys([*SPARE, "shuffled"], 300)}
SIZES = {
    f"{family}/{case}": size // part
    for family, part in (("poisson", 1), ("multinomial", 4))
    for case, size in _POISSON.items()
}
SIZES |= {"multinomial/80x120": 300, "multinomial/20x30": 300}  # 75 leave their rates in doubt
_SHUFFLED_PASSAGES, _SHUFFLED_K = 150, 10


def shuffled(matrix: sparse.csr_array, rng: np.random.Generator) -> sparse.csr_array:
    """The same tokens and the same lengths, dealt out at random."""
    cells = matrix.tocoo()
    rows, columns = (np.repeat(side, cells.data) for side in cells.coords)
    ones = np.ones(len(rows), int)
    return sparse.csr_array((ones, (rows, rng.permutation(columns))), matrix.shape)


def draw(case: str, family: str, rng: np.random.Generator) -> tuple[Any, dict[str, Any]]:
    """Counts from a true model, and its traits."""
    if case == "shuffled":
        corpus = nc.datasets.state_of_the_union().matrix
        passages = corpus[rng.choice(corpus.shape[0], _SHUFFLED_PASSAGES, replace=False)]
        return shuffled(passages, rng), {"rank": 1, "k": _SHUFFLED_K}
    if case in SPARE:
        n_docs, n_terms, rank, length, k = SPARE[case]
        loadings = length * rng.dirichlet([0.5] * rank, n_docs)
        truth = cases.Truth(loadings, rng.dirichlet([0.5] * n_terms, rank).T)
        return cases.true_counts(truth, rng, family), {"rank": rank, "k": k}
    truth, traits = random_truths.draw(rng)
    counts = cases.true_counts(truth, rng, family)
    # As a user would, leave the test some freedom: k is at most half of the smaller side.
    smaller = min(counts.any(axis=axis).sum() for axis in (0, 1))
    return counts, traits | {"k": max(min(traits["k"], smaller // 2), traits["rank"])}


def trial(cell: str, index: int, folder: Path | None, name: str = "edges") -> dict[str, Any]:
    family, case = cell.split("/")
    counts, traits = draw(case, family, cases.generator(name, cell, index))
    try:
        idata = nc.bootstrap(counts, traits["k"], family=family, seed=index, progress=False)
    except ValueError as refusal:  # too few non-empty rows or columns: it counts as no verdict
        return traits | {"p_value": np.nan, "refusal": str(refusal)}
    test = idata["bootstrap"]
    return traits | {
        "p_value": float(test["p_value"][0]),
        "z": float(test["z"][0]),
        "supported": int(test["supported_topics"]),
        "refits": test.attrs["n_refits"],
        "unconverged": test.attrs["n_unconverged"],
    }


def slices(runs: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The random truths by excess k, shape, depth and kind."""
    cuts = {
        "k / rank": pd.cut(runs["k"] / runs["rank"], [0, 1, 2, 5], labels=["1", "to 2", "to 5"]),
        "shape": pd.cut(
            runs["n_docs"] / runs["n_terms"], [0, 1 / 3, 3, np.inf],
            labels=["wide", "square", "tall"],
        ),
        "cells": pd.cut(
            runs["n_docs"] * runs["n_terms"], [0, 2e3, 3e4, np.inf],
            labels=["to 2,000", "to 30,000", "more"],
        ),
        "counts a row": pd.cut(
            runs["depth"], [0, 30, 500, np.inf], labels=["to 30", "to 500", "more"]
        ),
        **{trait: runs[trait] for trait in ("topics", "documents", "lengths", "vocabulary")},
    }  # fmt: skip
    return {
        f"{name}: {value}": part
        for name, cut in cuts.items()
        for value, part in runs.groupby(cut, observed=True)
    }


def table(parts: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """In percent. The limit is the top of the 95% band, Bonferroni-corrected over the rows."""

    def row(part: pd.DataFrame) -> dict[str, Any]:
        p = part["p_value"].dropna()
        limit = stats.binom.interval(1 - 0.05 / len(parts), len(p), ALPHA)[1]
        return {
            "data sets": len(part),
            "no verdict": 100 * part["p_value"].isna().mean(),
            "at 5%": 100 * (p <= ALPHA).mean(),
            "limit": 100 * limit / len(p),
            "at 1%": 100 * (p <= 0.01).mean(),
            "topics right": 100 * (part["supported"] == part["rank"]).mean(),
            "too many": 100 * (part["supported"] > part["rank"]).mean(),
        }

    return pd.DataFrame([row(part) for part in parts.values()], pd.Index(parts, name="case")).round(
        1
    )


def main() -> None:
    runs = study.run("edges", trial, SIZES, study.arguments(__doc__))
    by_cell = dict(iter(runs.groupby("cell", sort=False)))
    study.show("Rejections of true models", table(by_cell))
    for cell in (cell for cell in by_cell if cell.endswith("random")):
        study.show(f"{cell}, by slice", table(slices(by_cell[cell])))
    print(f"\nRefits: {runs['refits'].sum():,.0f}; not converged: {runs['unconverged'].sum():,.0f}")


if __name__ == "__main__":
    main()
