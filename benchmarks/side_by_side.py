"""The bootstrap, the predictive checks and Mimno-Blei on the same faults: which finds what.

python -m benchmarks.side_by_side
"""

from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import nmfcheck_ppl as nc

from . import cases, study
from .predictive import ALPHA, N_REPLICATES, short_posterior

FAULTS = ("none", "size 10", "10% zeros", "bursty", "a topic too few", "20 bad documents", "groups")
SIZES = dict.fromkeys(FAULTS, 25)


def faulty_counts(fault: str, truth: cases.Truth, rng: np.random.Generator) -> np.ndarray:
    match fault:
        case "size 10":
            return cases.negative_binomial(truth.rates, 10, rng)
        case "10% zeros":
            return cases.zero_inflated(rng.poisson(truth.rates), 0.1, rng)
        case "bursty":
            return cases.bursty(truth.rates, 0.05, rng)
        case "20 bad documents":
            return cases.bad_items(truth.rates, 0, rng)[0]
    return cases.true_counts(truth, rng)


def largest_z_p_value(observed: xr.DataArray, replicates: xr.DataArray) -> float:
    """One test of all topics: the largest z, against the largest in each replicate."""
    values = np.column_stack([observed.squeeze(), replicates.squeeze()])
    largest = ((values.T - values.mean(axis=1)) / values.std(axis=1)).max(axis=1)
    return float((largest >= largest[0]).mean())


def trial(fault: str, index: int, folder: Path | None) -> dict[str, Any]:
    rng = cases.generator("side by side", fault, index)
    truth = cases.truth("100x200", rng)
    if fault == "groups":
        counts, groups, _ = cases.group_structure(truth, rng)
    else:
        counts, groups = faulty_counts(fault, truth, rng), np.arange(len(truth.loadings)) % 2
    k, seed = truth.k - (fault == "a topic too few"), int(rng.integers(2**32))
    options: dict[str, Any] = {"seed": seed, "progress": False}
    bootstrap = nc.bootstrap(counts, k, n_outer=N_REPLICATES, **options)["bootstrap"]
    options["n_replicates"] = N_REPLICATES
    idata = nc.predictive_checks(counts, short_posterior(counts, k, seed), **options)
    topics = nc.mimno_blei(counts, idata, group_by=groups, **options)["mimno_blei"]
    return {
        "bootstrap": float(bootstrap["p_value"][0]),
        **idata["predictive"]["p_value"].to_series().dropna().to_dict(),
        "MI by document": largest_z_p_value(topics["mi"], topics["mi_replicates"]),
        "MI by group": largest_z_p_value(
            topics["group_mi"], topics["group_mi_replicates_shuffled"]
        ),
    }


def main() -> None:
    runs = study.run("side_by_side", trial, SIZES, study.arguments(__doc__)).set_index("cell")
    rejected = 100 * (runs.drop(columns=["index", "seconds"]) <= ALPHA)
    table = rejected.groupby("cell", sort=False).mean().round()
    study.show("Rejections at the 5% level, in percent", table)


if __name__ == "__main__":
    main()
