"""Planted faults on truths that were fitted to real counts: is the first cause the right one?"""

from pathlib import Path
from typing import Any

import numpy as np

import nmfcheck_ppl as nc
from nmfcheck_ppl.advice.causes import diagnose
from nmfcheck_ppl.results.inference_data import groups_of

from . import cases, study

CAUSES = {
    "none": "",
    "bursty words": "bursty terms",
    "dispersions by term": "dispersion by term",
    "a batch effect": "group structure",
    "a missing topic": "too few topics",
    "zero inflation": "excess zeros",
    "duplicates": "duplicated documents",
    "bad documents": "a few bad documents",
}
TRUTHS = list(cases.COMMON_TERMS)
SIZES = {f"{fault}/{under}": 20 for fault in CAUSES for under in ("Poisson", "a dispersion")}
_OWN_NOISE = {"bursty words": "bursty", "dispersions by term": "negative_binomial:term"}


def trial(cell: str, index: int, folder: Path | None, stream: str = "causes") -> dict[str, Any]:
    """Under a dispersion, the fault lies on top of that family's noise, or takes its place."""
    (fault, under), rng = cell.split("/"), cases.generator(stream, cell, index)
    case = TRUTHS[index % len(TRUTHS)]
    truth = cases.truth(case, rng, folder)
    family = "poisson" if under == "Poisson" else ("negative_binomial", "bursty")[index % 2]
    family = "negative_binomial" if family == _OWN_NOISE.get(fault) else family
    rates, labels = cases.batch_effect(truth.rates, 3, 0.4 * (fault == "a batch effect"), rng)
    chosen = rng.permutation(len(rates))
    if fault == "bad documents":
        bad = chosen[: len(rates) // 30]
        rates[bad] *= rng.gamma(0.25, 4, rates[bad].shape)
    counts = cases.draw_family(_OWN_NOISE.get(fault, family), rates, rng)
    if fault == "zero inflation":
        counts = cases.zero_inflated(counts, 0.2, rng)
    elif fault == "duplicates":
        counts[chosen[: len(rates) // 10]] = counts[chosen[-(len(rates) // 10) :]]
    idata = nc.bootstrap(
        counts, truth.k - (fault == "a missing topic"), family=family, n_outer=39, seed=index,
        progress=False,
    )  # fmt: skip
    fit = nc.Fit.from_dataset(idata["fit"])
    direct = nc.compare_groups(counts, fit=fit, by=labels, seed=index, progress=False)
    causes = diagnose(groups_of(direct) | groups_of(idata), 0.05)
    return {"truth": case, "family": family, "causes": [cause.name for cause in causes]}


def main() -> None:
    runs = study.run("causes", trial, SIZES, study.arguments(__doc__))
    runs[["fault", "under"]] = runs["cell"].str.split("/", expand=True)
    runs["first"] = runs["causes"].map(lambda names: [*names, ""][0])
    runs["right"] = runs["first"] == runs["fault"].map(CAUSES)
    study.show("Right", runs.pivot_table("right", "fault", "under", sort=False))
    planted = runs[runs["fault"] != "none"]
    study.show("By truth", planted.groupby("truth")["right"].agg(["size", "mean"]))
    misses = runs[~runs["right"]].groupby(["fault", "truth", "family", "first"]).size()
    study.show("The misses", misses.to_frame("runs"))
    others = runs[runs["fault"] != "zero inflation"]["causes"]
    blamed = np.sum(["excess zeros" in names for names in others])
    print(f"\nRight in {planted['right'].mean():.1%} of {len(planted)} runs with a fault.")
    print(f"Excess zeros named in {blamed} of {len(others)} runs without any.")


if __name__ == "__main__":
    main()
