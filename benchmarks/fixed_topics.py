"""Fixed signatures: the level and power of each row's test, and the exposures' intervals."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import nmfcheck_ppl as nc

from . import cases, study

TOTALS = [10, 100, 1000, 10_000, 100_000]
SIZES = {
    **{f"alone/{total}": 200 for total in (10, 10_000)},
    **{f"cohort/{total}": 40 if total == 10 else 10 for total in TOTALS},
    **{f"missing/{total}": 2 for total in TOTALS},
    **{f"free/{total}": 4 for total in (1000, 10_000)},
}


@cache
def signatures() -> np.ndarray:
    factors = cases.truth("breast", cases.generator()).factors
    return factors / factors.sum(axis=0)


def trial(cell: str, index: int, folder: Path | None) -> dict[str, Any]:
    """One tumour alone, or 100; with "missing", a fifth of the counts are a lost topic's.

    With "free", the last topic is learned from the counts.
    """
    kind, total = cell.split("/")
    rng, factors = cases.generator("fixed", cell, index), signatures()
    shares = rng.dirichlet(np.ones(5), 1 if kind == "alone" else 100)
    if kind == "missing":
        shares = np.column_stack([0.8 * rng.dirichlet(np.ones(4), 100), np.full(100, 0.2)])
    counts = rng.multinomial(int(total), shares @ factors.T)
    known = factors[:, :4] if kind in ("missing", "free") else factors
    k = 4 if kind == "missing" else 5
    idata = nc.bootstrap(counts, k, fixed_factors=known, seed=index, progress=False)
    lower, upper = (idata["exposures"][end].values / int(total) for end in ("lower", "upper"))
    return {
        "rows": len(counts),
        "row rejected": (nc.misfit(idata, "doc")["p_value"] <= 0.05).mean(),
        "whole rejected": float(idata["bootstrap"]["p_value"][0] <= 0.05),
        "row flagged": nc.misfit(idata, "doc")["flagged"].mean(),
        "exposure covered": np.nan
        if kind == "missing"
        else ((lower <= shares) & (shares <= upper)).mean(),
    }


def main() -> None:
    runs = study.run("fixed_topics", trial, SIZES, study.arguments(__doc__))
    by_cell = runs.groupby("cell", sort=False)
    table = by_cell[["row rejected", "row flagged", "whole rejected", "exposure covered"]].mean()
    study.show("At 5%, and 95% intervals", table.assign(rows=by_cell["rows"].sum()))


if __name__ == "__main__":
    main()
