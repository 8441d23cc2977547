"""Planted batch effects: does `adjust_for` recover the topics, and does its test hold its level?"""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import nmfcheck_ppl as nc

from . import cases, study

FAMILIES = ["poisson", "multinomial", "bursty", "negative_binomial"]
SIZES = {
    **{f"recovery/{family}": 10 for family in FAMILIES},
    "confounded/poisson": 10,
    "level/poisson/100x200": 150,
    "level/poisson/breast": 100,
    "level/multinomial/31x20": 50,
    "level/bursty/100x200": 50,
    "level/negative_binomial/breast": 50,
}


def trial(cell: str, index: int, folder: Path | None, stream: str = "groups") -> dict[str, Any]:
    """Two to four batches differ by about 50%, and the first uses topic 0 three times as much."""
    (kind, family, *case), rng = cell.split("/"), cases.generator(stream, cell, index)
    truth, n_groups = cases.truth(case[0] if case else "planted", rng, folder), 2 + index % 3
    multipliers, groups = cases.batch_effect(np.ones(truth.rates.shape), n_groups, 0.5, rng)
    loadings, is_first = truth.loadings.copy(), groups == 0
    loadings[is_first, 0] *= 3
    if kind == "confounded":
        loadings[is_first, 0] = loadings[is_first].sum(axis=1)
        loadings[is_first, 1:] = loadings[~is_first, 0] = 0
    rates = loadings @ truth.factors.T * multipliers
    if family == "multinomial":
        counts = cases.true_counts(cases.Truth(rates, np.eye(rates.shape[1])), rng, family)
    else:
        counts = cases.draw_family(family, rates, rng)
    options: dict[str, Any] = {"family": family, "seed": index, "progress": False}
    with warnings.catch_warnings(record=True, action="always") as cautions:
        fit = nc.fit(counts, truth.k, adjust_for=groups, **options)
    if kind == "level":
        test = nc.bootstrap(counts, fit=fit, n_outer=39, **options)["bootstrap"].isel(statistic=0)
        p_value = float(test["p_value"])
        return {"rejected": p_value <= 0.05, "withheld": np.isnan(p_value), "z": float(test["z"])}

    def matched(fit: nc.Fit) -> tuple[float, int]:
        cosines = 1 - cdist(truth.factors.T, fit.factors.values.T, "cosine")
        rows, columns = linear_sum_assignment(cosines, maximize=True)
        return cosines[rows, columns].min(), columns[0]

    def difference(loadings: np.ndarray, topic: int) -> float:
        shares = loadings[:, topic] / loadings.sum(axis=1)
        return shares[is_first].mean() - shares[~is_first].mean()

    cosine, topic = matched(fit)
    clean = cases.draw_family(family.replace("multinomial", "poisson"), rates / multipliers, rng)
    return {
        "cosine": cosine,
        "unadjusted": matched(nc.fit(counts, truth.k, **options))[0],
        "without batches": matched(nc.fit(clean, truth.k, **options))[0],
        "kept": difference(fit.loadings.values, topic) / difference(loadings, 0),
        "warned": bool(cautions),
    }


def main() -> None:
    runs = study.run("adjusting", trial, SIZES, study.arguments(__doc__))
    is_level = runs["cell"].str.startswith("level")
    by_cell = runs[~is_level].groupby("cell", sort=False)
    table = (
        by_cell[["unadjusted", "cosine", "without batches", "kept", "warned"]].mean().astype(float)
    )
    study.show("The worst topic", table.assign(least=by_cell["cosine"].min(), runs=by_cell.size()))
    by_cell = runs[is_level].groupby("cell", sort=False)
    table = by_cell[["rejected", "withheld", "z"]].mean().astype(float)
    study.show("The test at 5%", table.assign(sd=by_cell["z"].std(), runs=by_cell.size()))


if __name__ == "__main__":
    main()
