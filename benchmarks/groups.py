"""The direct test of a difference between groups, and the paper's use case on a war topic."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import nmfcheck_ppl as nc

from . import cases, study

SIZES = {
    "planted structure": 50,
    "random labels": 100,
    "random labels, overdispersed": 100,
    "groups differ in topic use": 100,
    "small groups differ in topic use": 100,
    "speech labels, block": 200,
    "speech labels, no block": 20,
}
WAR = [
    "war", "army", "navy", "military", "forces", "troops", "enemy", "peace", "defense", "naval",
    "officers", "men", "soldiers", "battle", "victory", "arms", "allies", "fleet", "attack",
    "weapons",
]  # fmt: skip


@cache
def passages() -> tuple[nc.Counts, nc.Fit]:
    counts = nc.datasets.state_of_the_union(1500)
    return counts, nc.fit(counts, 10, seed=0, progress=False)


def trial(cell: str, index: int, folder: Path | None) -> dict[str, Any]:
    rng, terms = cases.generator("groups", cell, index), np.array([])
    if cell.startswith("speech"):
        counts, fit = passages()
        speeches = pd.factorize(counts.metadata["speech"])[0]
        labels = (rng.permutation(speeches.max() + 1) % 2)[speeches]
        options = {"fit": fit, "block": None if "no block" in cell else "speech"}
    else:
        truth = cases.truth("planted" if cell.startswith("planted") else "100x200", rng)
        counts, labels = rng.poisson(truth.rates), rng.permutation(len(truth.loadings)) % 2
        if cell.startswith("planted"):
            counts, labels, terms = cases.group_structure(truth, rng)
        elif "overdispersed" in cell:
            counts = cases.negative_binomial(truth.rates, 2, rng)
        elif cell.startswith("small"):  # threes with the same topic shares, and extra noise
            labels = np.arange(len(counts)) // 3
            counts = cases.negative_binomial(truth.rates[labels], 2, rng)
        elif "topic use" in cell:
            labels = truth.loadings.argmax(axis=1) == 0
        options = {"k": truth.k}
    result = nc.compare_groups(counts, by=labels, seed=index, progress=False, **options)[
        "group_test"
    ]
    named = result["term"].values[:5]
    return {
        "rejected": bool(result["p_value"] <= 0.05),
        "top five planted": np.isin(named, terms).mean(),
    }


def war_topic(by: str, method: str, n_repeats: int) -> pd.DataFrame:
    """As in the paper, k = 5 on twenty words; a document is a speech."""
    counts = nc.datasets.state_of_the_union().select(terms=WAR)
    speech = counts.metadata["speech"]
    table = pd.DataFrame(counts.matrix.toarray(), counts.docs, counts.terms).groupby(speech).sum()
    speeches = nc.Counts(table, metadata=counts.metadata.groupby(speech).first())
    if by == "party":
        speeches = speeches.select(speeches.metadata["party"].isin(["Democratic", "Republican"]))
    return nc.check_groups(
        speeches, 5, by=by, block="president", method=method, n_repeats=n_repeats, seed=0
    )


def main() -> None:
    runs = study.run("groups", trial, SIZES, study.arguments(__doc__))
    by_cell = runs.groupby("cell", sort=False)
    table = by_cell[["rejected", "top five planted"]].mean().assign(runs=by_cell.size())
    study.show("The direct test at 5%", table)
    for by in ("era", "party"):
        for method, n_repeats in (("seto2017", 10), ("bias_corrected", 3)):
            study.show(f"War words by {by}, {method}", war_topic(by, method, n_repeats))


if __name__ == "__main__":
    main()
