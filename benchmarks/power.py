"""Power of the default test against five faults, and how well `effect` measures their size."""

from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import nmfcheck_ppl as nc

from . import cases, study

FAULTS = {  # the name of each fault's strength, and its values
    "negative_binomial": ("1 / size", [0.025, 0.05, 0.1, 0.2]),
    "zero_inflation": ("share of cells set to 0", [0.025, 0.05, 0.1, 0.2]),
    "too_few_topics": ("weight of the missing topic", [0.1, 0.25, 0.5, 1.0]),
    "bursty": ("chance that a word repeats", [0.01, 0.025, 0.05, 0.1]),
    "binary": ("share of 0/1 documents", [0.1, 0.25, 0.5, 1.0]),
}
TARGETS = ["negative_binomial/0.1", "zero_inflation/0.1", "too_few_topics/1.0"]
SIZES = {
    **{f"{fault}/{value}": 40 for fault, (_, values) in FAULTS.items() for value in values},
    **dict.fromkeys(TARGETS, 200),
    **{f"effect/{value}": 15 for value in (0.05, 0.1, 0.5, 1.0)},
}


def trial(cell: str, index: int, folder: Path | None) -> dict[str, Any]:
    fault, text = cell.split("/")
    strength, rng = float(text), cases.generator("power", cell, index)
    truth = cases.truth("300x1000" if fault == "effect" else "100x200", rng)
    if fault in ("negative_binomial", "effect"):
        counts = cases.negative_binomial(truth.rates, 1 / strength, rng)
    elif fault == "zero_inflation":
        counts = cases.zero_inflated(rng.poisson(truth.rates), strength, rng)
    elif fault == "too_few_topics":
        counts = rng.poisson((truth.loadings * [1, 1, strength]) @ truth.factors.T)
    elif fault == "bursty":
        counts = cases.bursty(truth.rates, strength, rng)
    else:
        counts = cases.binarised(rng.poisson(truth.rates), strength, rng)
    k = truth.k - (fault == "too_few_topics")
    n_outer = 39 if fault == "effect" else None
    result = nc.bootstrap(counts, k, n_outer=n_outer, seed=index, progress=False)["bootstrap"]
    return {
        "rejected": bool(result["p_value"][0] <= 0.05),
        "z": float(result["z"][0]),
        "effect": float(result["effect"]),
        "covered": bool(result["effect_lower"] <= strength <= result["effect_upper"]),
    }


def plot(power: pd.DataFrame, path: Path) -> None:
    figure, axes = plt.subplots(1, 5, figsize=(12, 2.8), sharey=True, layout="constrained")
    for ax, (fault, (label, values)) in zip(axes, FAULTS.items(), strict=True):
        rows = power.reindex([f"{fault}/{value}" for value in values])
        errors = np.sqrt(rows["power"] * (1 - rows["power"]) / rows["data sets"])
        ax.errorbar(values, rows["power"], errors, marker="o")
        ax.axhline(0.05, color="0.6", linestyle=":")
        ax.set(title=fault.replace("_", " "), xlabel=label, xlim=0, ylim=(0, 1.03))
    axes[0].set_ylabel("rejected at 5%")
    figure.savefig(path, dpi=90)


def main() -> None:
    runs = study.run("power", trial, SIZES, study.arguments(__doc__))
    is_effect = runs["cell"].str.startswith("effect")
    by_cell = runs[~is_effect].groupby("cell", sort=False)
    power = by_cell.agg(
        **{"data sets": ("z", "size"), "power": ("rejected", "mean"), "mean z": ("z", "mean")}
    )
    study.show("Power at 5%, 100 x 200", power)
    by_cell = runs[is_effect].groupby("cell", sort=False)
    effect = by_cell.agg(
        n=("z", "size"), mean=("effect", "mean"), sd=("effect", "std"), covered=("covered", "mean")
    )
    study.show("effect against 1 / size, 300 x 1,000", effect)
    plot(power, study.FIGURES / "power.png")


if __name__ == "__main__":
    main()
