"""Each family's test on its own data and on the others', and the family that is recommended."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

import nmfcheck_ppl as nc

from . import cases, study

K, N_OUTER = 3, 39
FAMILIES = ["poisson", "negative_binomial", "gaussian", "tweedie:1.5", "gamma"]
SIZES = {
    **{f"own/{family}": 200 for family in FAMILIES[1:]},
    "own/negative_binomial:term": 100,
    "own/negative_binomial:doc": 100,
    "sparse/negative_binomial": 100,
    "zeros/negative_binomial": 30,
    **{f"compare/{family}": 30 for family in FAMILIES},
}


def draw(family: str, rng: np.random.Generator) -> np.ndarray:
    """A 60 x 40 matrix of rank 3 and mean 20, drawn without the package's own simulation."""
    rates = rng.gamma(2, 1, (60, K)) @ rng.gamma(2, 1, (K, 40))
    rates *= 20 / rates.mean()
    if family.startswith("negative_binomial"):
        shape = {"term": (1, 40), "doc": (60, 1)}.get(family.partition(":")[2])
        size = 5 if shape is None else rng.lognormal(np.log(5), 0.7, shape)
        return stats.nbinom.rvs(size, size / (size + rates), random_state=rng)
    if family == "gaussian":
        return rng.normal(rates, 2)
    if family == "tweedie:1.5":  # a dispersion of 0.5
        return rng.gamma(rng.poisson(4 * np.sqrt(rates)), np.sqrt(rates) / 4)
    return rng.gamma(10, rates / 10) if family == "gamma" else rng.poisson(rates)


def trial(cell: str, index: int, folder: Path | None) -> dict[str, Any]:
    group, family = cell.split("/")
    rng = cases.generator("families", cell, index)
    options: dict[str, Any] = {"n_outer": N_OUTER, "seed": index, "progress": False}
    if group == "compare":
        table = nc.compare_families(draw(family, rng), K, families=FAMILIES, **options)
        tested = table.dropna(subset="p_value")
        return {
            "recommended": "".join(table.index[table["recommended"]]),
            **(~tested["passes"]).astype(int),
        }
    if group == "sparse":
        counts = cases.negative_binomial(cases.truth("100x200", rng).rates, 2, rng)
    elif group == "zeros":
        counts = cases.zero_inflated(draw("poisson", rng), 0.3, rng)
    else:
        counts = draw(family, rng)
    result = nc.bootstrap(counts, K, family=family, **options)
    test = result["bootstrap"].isel(statistic=0)
    return {
        "rejected": bool(test["p_value"] <= 0.05),
        "withheld": bool(test["p_value"].isnull()),
        "z": float(test["z"]),
        "dispersion": float(result["fit"]["dispersion"].median()),
    }


def main() -> None:
    runs = study.run("families", trial, SIZES, study.arguments(__doc__))
    is_comparison = runs["cell"].str.startswith("compare")
    by_cell = runs[~is_comparison].groupby("cell", sort=False)
    table = by_cell[["rejected", "withheld", "z", "dispersion"]].mean().astype(float).round(3)
    study.show("One family's test at 5%", table.assign(runs=by_cell.size()))
    compared = runs[is_comparison].assign(data=runs["cell"].str.removeprefix("compare/"))
    compared["named"] = compared["recommended"] == compared["data"]
    by_data = compared.groupby("data", sort=False)
    table = by_data[[*FAMILIES, "named"]].mean().assign(runs=by_data.size())
    study.show("Share rejected by each family's test; blank if it cannot hold the data", table)


if __name__ == "__main__":
    main()
