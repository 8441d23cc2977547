"""False alarms on named cases: the paper's cases, and truths that were fitted to real counts."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

import nmfcheck_ppl as nc

from . import cases, study

SMALL = ["10x16", "23x23", "92x23", "31x20", "100x200", "breast"]
MIDDLE = ["short", "filtered", "inaugural150", "pcawg200", "map"]
SIZES = {
    **{f"poisson/{case}": 200 for case in SMALL},
    **{f"middle/{case}": 60 for case in MIDDLE},
    "large/sotu1500": 15,
    "large/pbmc400": 15,
}
_BASE_CASE = {"filtered": "300x1000", "map": "100x200"}


def trial(cell: str, index: int, folder: Path | None) -> dict[str, Any]:
    group, case = cell.split("/")
    family = "multinomial" if group == "multinomial" else "poisson"
    rng = cases.generator("false alarms", cell, index)
    truth = cases.truth(_BASE_CASE.get(case, case), rng, folder)
    counts = nc.Counts(cases.true_counts(truth, rng, family))
    result = nc.bootstrap(
        counts.select(min_docs=5) if case == "filtered" else counts,
        truth.k,
        family=family,
        prior=nc.Prior() if case == "map" else None,
        n_outer=19 if group == "large" else None,
        seed=index,
        progress=False,
    )["bootstrap"]
    return {
        f"{statistic}_{name}": float(result[name].sel(statistic=statistic))
        for statistic in ("dispersion", "kl")
        for name in ("p_value", "z", "shift")
    } | {"unconverged": result.attrs["n_unconverged"]}


def table(runs: pd.DataFrame, statistic: str) -> pd.DataFrame:
    """Rates in percent of the p-values shown, with the Bonferroni band of six cases at 5%."""

    def row(part: pd.DataFrame) -> dict[str, Any]:
        p, z = part[f"{statistic}_p_value"].dropna(), part[f"{statistic}_z"]
        band = 100 * np.array(stats.binom.interval(1 - 0.05 / 6, len(p), 0.05)) / max(len(p), 1)
        shown = len(p) and not part["cell"].str.startswith("large").any()
        return {
            "data sets": len(part),
            "withheld": len(part) - len(p),
            "at 5%": 100 * (p <= 0.05).mean() if shown else np.nan,
            "band": f"{band[0]:.1f} to {band[1]:.1f}" if shown else "",
            "at 1%": 100 * (p <= 0.01).mean() if shown else np.nan,
            "mean z": round(z.mean(), 2),
            "sd z": round(z.std(), 2),
            "shift": round(part[f"{statistic}_shift"].mean(), 2),
        }

    rows = {cell: row(part) for cell, part in runs.groupby("cell", sort=False)}
    return pd.DataFrame(rows).T.rename_axis("case")


def main() -> None:
    runs = study.run("level", trial, SIZES, study.arguments(__doc__))
    for statistic in ("dispersion", "kl"):
        study.show(statistic, table(runs, statistic))
    print(f"\nRefits that did not converge: {runs['unconverged'].sum()}")


if __name__ == "__main__":
    main()
