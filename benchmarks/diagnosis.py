"""Planted faults: does `misfit` find the bad items, and does `summary` name the cause?"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import nmfcheck_ppl as nc
from nmfcheck_ppl.advice.causes import diagnose
from nmfcheck_ppl.results.inference_data import groups_of

from . import cases, study

CAUSES = {
    "none": "",
    "bad_terms": "a few bad terms",
    "bad_docs": "a few bad documents",
    "one_topic_short": "too few topics",
    "size_2": "general overdispersion",
    "size_10": "general overdispersion",
    "zeros_10%": "excess zeros",
    "groups": "group structure",
}
SIZES = dict.fromkeys(CAUSES, 30) | {"none": 150, "bad_terms": 60}


def trial(cell: str, index: int, folder: Path | None) -> dict[str, Any]:
    rng = cases.generator("diagnosis", cell, index)
    truth = cases.truth("planted", rng)
    counts, labels, bad = rng.poisson(truth.rates), rng.permutation(500) % 2, np.array([])
    if cell.startswith("bad"):
        counts, bad = cases.bad_items(truth.rates, int(cell == "bad_terms"), rng)
    elif cell.startswith("size"):
        counts = cases.negative_binomial(truth.rates, int(cell.removeprefix("size_")), rng)
    elif cell.startswith("zeros"):
        counts = cases.zero_inflated(counts, 0.1, rng)
    elif cell == "groups":
        counts, labels, _ = cases.group_structure(truth, rng)
    fit = nc.fit(counts, truth.k - (cell == "one_topic_short"), seed=index, progress=False)
    options: dict[str, Any] = {"fit": fit, "seed": index, "progress": False}
    direct = nc.compare_groups(counts, by=labels, **options)
    idata = nc.bootstrap(counts, idata=direct, n_outer=99, **options)
    causes = diagnose(groups_of(idata), 0.05)
    result: dict[str, Any] = {"cause": causes[0].name if causes else ""}
    for name, by in (("term", "term"), ("doc", "doc"), ("group", rng.integers(10, size=500))):
        flagged = nc.misfit(idata, by).query("flagged").index
        result |= {f"{name}_flagged": len(flagged), f"{name}_found": int(flagged.isin(bad).sum())}
    return result


def main() -> None:
    runs = study.run("diagnosis", trial, SIZES, study.arguments(__doc__))
    runs["right"] = runs["cause"] == runs["cell"].map(CAUSES)
    by_cell = runs.groupby("cell", sort=False)
    others = runs[~runs["right"]].groupby("cell")["cause"].agg(lambda c: c.value_counts().to_dict())
    table = by_cell.agg(runs=("right", "size"), right=("right", "mean")).assign(otherwise=others)
    study.show("The first cause named", table)
    rows = {}
    for kind in ("term", "doc", "group"):
        planted, true = (runs[runs["cell"] == cell] for cell in (f"bad_{kind}s", "none"))
        found, flagged = planted[f"{kind}_found"], planted[f"{kind}_flagged"]
        rows[kind] = {
            "found of 20": found.mean() / 20,
            "false-discovery rate": ((flagged - found) / flagged.clip(lower=1)).mean(),
            "silent on true models": (true[f"{kind}_flagged"] == 0).mean(),
        }
    study.show("misfit", pd.DataFrame(rows).T.rename_axis("by"))


if __name__ == "__main__":
    main()
