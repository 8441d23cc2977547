"""A whole catalogue: the level, the intervals, the test of presence, and wrong catalogues."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import nmfcheck_ppl as nc

from . import cases, study, tumours

TUMOURS = {"alone": 1, "cohort": 15, "large": 100}
FLAT = "SBS3", "SBS5", "SBS40a"
BREAST = [f"SBS{name}" for names in tumours.TYPES["breast"] for name in names.split()]
REAL = {  # a cancer type of pcawg_sbs96, and the signatures that it is given
    "Lung-AdenoCA": ["SBS1", "SBS5"],
    "Skin-Melanoma": BREAST,
    "Breast-AdenoCA": BREAST,
}
FAMILIES = "poisson", "negative_binomial", "negative_binomial:doc", "bursty"
SIZES = {
    # By the relative noise in the rates, and the family that is tested.
    "cohort/0/poisson": 150,
    "alone/0/poisson": 150,
    "large/0/poisson": 20,
    "cohort/0.1/negative_binomial": 60,
    "alone/0.1/negative_binomial": 100,
    "cohort/0.1/negative_binomial:term": 30,
    **{f"real/{kind}/{family}": 1 for kind in REAL for family in FAMILIES},
}


def trial(cell: str, index: int, folder: Path | None) -> dict[str, Any]:
    """The cancer types take turns."""
    if folder is None:
        raise FileNotFoundError(f"Name a folder that holds {tumours.CATALOGUE} with --data.")
    design, *rest = cell.split("/")
    if design == "real":
        return real(*rest, folder)
    signatures, kind = tumours.catalogue(folder), tumours.HELD_BACK[index % len(tumours.HELD_BACK)]
    n, rng = TUMOURS[design], cases.generator("catalogues", cell, index)
    counts, truth = tumours.cohort(kind, n, float(rest[0]), signatures, rng)
    idata = nc.bootstrap(
        counts, fixed_factors=signatures, family=rest[1], n_outer=39, seed=index, progress=False
    )
    lower, upper, p = (idata["exposures"][v].to_pandas() for v in ("lower", "upper", "p_value"))
    is_held, is_active = (lower <= truth) & (truth <= upper), truth > 0
    verdict, has_sbs3 = float(idata["bootstrap"]["p_value"][0]), is_active["SBS3"]
    outcomes = {
        "rejected": [verdict <= 0.05],
        "no verdict": [np.isnan(verdict)],
        "exposures held": is_held.values[is_active.values],
        **{f"{name} held": is_held[name][is_active[name]] for name in FLAT},
        "absent SBS3 found": p["SBS3"][~has_sbs3] <= 0.05,
        "present SBS3 found": p["SBS3"][has_sbs3] <= 0.05,
    }
    return {name: [np.sum(own), len(own)] for name, own in outcomes.items()}


def real(kind: str, family: str, folder: Path) -> dict[str, Any]:
    genomes = cases.load("pcawg_sbs96", folder)
    counts = genomes.select((genomes.metadata["cancer_type"] == kind).to_numpy())
    known = tumours.catalogue(folder)[REAL[kind]]
    idata = nc.bootstrap(
        counts, fixed_factors=known, family=family, n_outer=39, seed=0, progress=False
    )
    table = nc.misfit(idata, "doc")
    return {
        "flagged": f"{table['flagged'].sum()} of {len(table)}",
        "median cosine": table["cosine"].median(),
        "cause named": "a missing signature" in nc.summary(idata),
        "residual": nc.match(idata["exposures"]["residual"], tumours.catalogue(folder)).iloc[0, 0],
    }


def main() -> None:
    def pooled(pairs: pd.Series) -> str:
        hits, n = np.sum(list(pairs), axis=0)
        return f"{hits / max(n, 1):.1%} of {n:,}"

    runs = study.run("catalogues", trial, SIZES, study.arguments(__doc__))
    runs = runs.drop(columns=["index", "seconds"]).set_index("cell")
    is_real = runs.index.str.startswith("real")
    if not is_real.all():
        table = runs[~is_real].dropna(axis=1).groupby("cell", sort=False).agg(pooled)
        study.show("At 5%, and 95% intervals", table.T)
    study.show("Real tumours", runs[is_real].dropna(axis=1))


if __name__ == "__main__":
    main()
