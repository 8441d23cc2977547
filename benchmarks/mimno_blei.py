"""Mimno and Blei's z on true models, and its ranking of planted topics and terms.

python -m benchmarks.mimno_blei
"""

from pathlib import Path
from typing import Any

import numpy as np

import nmfcheck_ppl as nc

from . import cases, study

SIZES = {  # case/family, or the planted fault
    "10x16/poisson": 30,
    "31x20/poisson": 40,
    "100x200/poisson": 40,
    "short/poisson": 30,
    "300x1000/poisson": 30,
    "300x1000/multinomial": 20,
    "100x200/negative_binomial": 15,
    "sotu1500/poisson": 5,
    "planted/groups": 30,
}


def trial(cell: str, index: int, folder: Path | None) -> dict[str, Any]:
    case, kind = cell.split("/")
    rng = cases.generator("mimno-blei", cell, index)
    truth = cases.truth(case, rng, folder)
    if kind == "groups":
        counts, groups, planted = cases.group_structure(truth, rng)
    else:
        counts, groups = cases.true_counts(truth, rng, kind), np.arange(len(truth.loadings)) % 2
    if kind == "negative_binomial":
        counts = cases.negative_binomial(truth.rates, 2, rng)
    options: dict[str, Any] = {"seed": int(rng.integers(2**32)), "progress": False}
    fit = nc.fit(counts, truth.k, family="poisson" if kind == "groups" else kind, **options)
    result = nc.mimno_blei(counts, fit, group_by=groups, n_replicates=50, **options)["mimno_blei"]
    if kind != "groups":
        names = ("mi_z", "imi_z", "group_mi_z", "group_mi_z_shuffled")
        return {name: float(result[name].mean()) for name in names}
    topic = (np.sqrt(fit.factors.values).T @ np.sqrt(truth.factors[:, 0])).argmax()
    order = np.argsort(-result["group_imi_z_shuffled"].values[0, topic])
    is_planted = np.isin(result["top_term"].values[topic, order], planted)
    return {
        "topic ranks first": bool(result["group_mi_z_shuffled"].values[0].argmax() == topic),
        "its first term is planted": is_planted[0],
        "planted among its first 3": is_planted[:3].mean(),
        "planted among its first 10": is_planted[:10].mean(),
    }


def main() -> None:
    runs = study.run("mimno_blei", trial, SIZES, study.arguments(__doc__)).set_index("cell")
    runs = runs.drop(columns=["index", "seconds"]).astype(float)
    true = runs.filter(like="mi_z").dropna().groupby("cell", sort=False)
    table = true.mean().round(2)
    table.insert(0, "runs", true.size())
    table.insert(2, "its error", true["mi_z"].sem().round(2))
    study.show("Mean z on true models", table)
    planted = 100 * runs.filter(like="first").dropna()
    study.show("Planted group structure, in percent", planted.agg(["mean", "sem"]).T.round())


if __name__ == "__main__":
    main()
