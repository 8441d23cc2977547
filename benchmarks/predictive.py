"""False alarms and power of the posterior predictive checks.

python -m benchmarks.predictive
"""

from pathlib import Path
from typing import Any

import numpy as np

import nmfcheck_ppl as nc

from . import cases, study

ALPHA = 0.05
N_REPLICATES = 79
SIZES = {  # case/family fitted/fault
    "10x16/poisson/none": 150,
    "31x20/poisson/none": 150,
    "100x200/poisson/none": 150,
    "short/poisson/none": 150,
    "300x1000/poisson/none": 100,
    "100x200/multinomial/none": 100,
    "31x20/negative_binomial/size 2": 100,
    "sotu1500/poisson/none": 40,
    "pbmc400/poisson/none": 20,
    "100x200/poisson/size 2": 40,
}


def short_posterior(counts: Any, k: int, seed: int, family: str = "poisson") -> Any:
    """Shorter than the default, so that a study can afford hundreds."""
    return nc.sample_posterior(
        counts, k, family=family, sampler="gibbs", chains=1, draws=N_REPLICATES, warmup=100,
        seed=seed, progress=False,
    )  # fmt: skip


def trial(cell: str, index: int, folder: Path | None) -> dict[str, Any]:
    case, family, fault = cell.split("/")
    rng = cases.generator("predictive", cell, index)
    truth = cases.truth(case, rng, folder)
    if fault == "none":
        counts = cases.true_counts(truth, rng, family)
    else:
        counts = cases.negative_binomial(truth.rates, 2, rng)
    seed = int(rng.integers(2**32))
    idata = short_posterior(counts, truth.k, seed, family)
    checks = nc.predictive_checks(
        counts, idata, n_replicates=N_REPLICATES, seed=seed, progress=False
    )["predictive"]
    return {
        f"{column} {statistic}": float(checks[column].sel(statistic=statistic))
        for column in ("p_value", "z")
        for statistic in checks["statistic"].values
    }


def main() -> None:
    runs = study.run("predictive", trial, SIZES, study.arguments(__doc__)).set_index("cell")
    p_values, z = (
        runs.filter(regex=f"^{column} ").rename(columns=lambda name: name.split()[1])
        for column in ("p_value", "z")
    )
    rejected = (100 * (p_values <= ALPHA)).where(p_values.notna()).groupby("cell", sort=False)
    table = rejected.mean().round(1)
    table.insert(0, "runs", rejected.size())
    table.insert(1, "error at 5%", (100 * np.sqrt(ALPHA * (1 - ALPHA) / table["runs"])).round(1))
    study.show("Rejections at the 5% level, in percent; blank where withheld", table)
    study.show("Mean z", z.groupby("cell", sort=False).mean().round(2))


if __name__ == "__main__":
    main()
