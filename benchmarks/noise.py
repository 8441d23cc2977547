"""The bursty family's level and power, and the family that `family="auto"` picks."""

from pathlib import Path
from typing import Any

import numpy as np

import nmfcheck_ppl as nc
from nmfcheck_ppl.fits.held_out import COUNT_FAMILIES

from . import cases, study

SPARSE, DENSE = ["100x200", "short", "300x1000", "newswire"], ["breast", "92x23", "mixtures"]
REAL = ["speeches", "tumours", "cells", "mixtures", "newswire"]
SIZES = {
    **{f"level/{case}": n for case, n in zip(SPARSE, (150, 40, 20, 40), strict=True)},
    **{f"level/{case}": n for case, n in zip(DENSE, (120, 90, 40), strict=True)},
    "power/zero inflation": 20,
    "power/a missing topic": 20,
    **{f"auto/{family}": 40 for family in COUNT_FAMILIES},
}


def trial(cell: str, index: int, folder: Path | None, stream: str = "bursts") -> dict[str, Any]:
    """A quarter of the level's runs have a shared dispersion, and one in five a spare topic."""
    (kind, name), rng = cell.split("/"), cases.generator(stream, cell, index)
    case = name if kind == "level" else REAL[index % len(REAL)]
    truth = cases.truth(case, rng, folder)
    family = "bursty:shared" if kind == "level" and index % 4 == 3 else "bursty"
    counts = cases.draw_family(name if kind == "auto" else family, truth.rates, rng)
    counts = cases.zero_inflated(counts, 0.2, rng) if name == "zero inflation" else counts
    k = truth.k - (name == "a missing topic") + (kind == "level" and index % 5 == 4)
    family = "auto" if kind == "auto" else family
    idata = nc.bootstrap(counts, k, family=family, n_outer=39, seed=index, progress=False)
    test = idata["bootstrap"].isel(statistic=0)
    return {
        "truth": case,
        "rejected": bool(test["p_value"] <= 0.05),
        "withheld": bool(np.isnan(test["p_value"])),
        "z": float(test["z"]),
        "picked": idata["fit"].attrs["family"] == name,
    }


def main() -> None:
    runs = study.run("noise", trial, SIZES, study.arguments(__doc__))
    by_cell, kinds = runs.groupby("cell", sort=False), runs["cell"].str.split("/").str[0]
    table = by_cell[["picked", "rejected", "withheld", "z"]].mean()
    study.show("At 5%", table.assign(sd=by_cell["z"].std(), runs=by_cell.size()))
    study.show("In all", runs.groupby(kinds)[["picked", "rejected", "withheld"]].mean())
    study.show("Power", runs[kinds == "power"].pivot_table("rejected", "truth", "cell"))


if __name__ == "__main__":
    main()
