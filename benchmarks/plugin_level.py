"""False alarms and power of the bootstrap on a NumPyro model that the package knows nothing of.

python -m benchmarks.plugin_level
"""

from pathlib import Path
from typing import Any

import numpy as np
import numpyro
import numpyro.distributions as dist

import nmfcheck_ppl as nc

from . import cases, study

ALPHA = 0.05
SIZES = {"true": 250, "size 20": 20}
DEPTH, N_TERMS, K = np.linspace(0.5, 4, 30), 20, 3
KWARGS = {"depth": DEPTH, "n_terms": N_TERMS, "k": K}


def with_offset(depth: np.ndarray, n_terms: int, k: int, counts: Any = None) -> None:
    loadings = numpyro.sample("loadings", dist.Gamma(1.0, 1.0).expand([len(depth), k]).to_event(2))
    factors = numpyro.sample("factors", dist.Gamma(1.0, 1.0).expand([n_terms, k]).to_event(2))
    numpyro.sample("counts", dist.Poisson(depth[:, None] * (loadings @ factors.T)), obs=counts)


def true_rates(rng: np.random.Generator) -> np.ndarray:
    return DEPTH[:, None] * (rng.gamma(1, 1, (len(DEPTH), K)) @ rng.gamma(1, 1, (K, N_TERMS)))


def trial(cell: str, index: int, folder: Path | None) -> dict[str, Any]:
    rng = cases.generator("plugin level", cell, index)
    rates = true_rates(rng)
    counts = rng.poisson(rates) if cell == "true" else cases.negative_binomial(rates, 20, rng)
    result = nc.bootstrap(
        counts, model=with_offset, model_kwargs=KWARGS, n_outer=79,
        seed=int(rng.integers(2**32)), progress=False,
    )["bootstrap"]  # fmt: skip
    return {
        "p_value": float(result["p_value"][0]),
        "z": float(result["z"][0]),
        "unconverged": result.attrs["n_unconverged"],
    }


def main() -> None:
    runs = study.run("plugin_level", trial, SIZES, study.arguments(__doc__))
    table = runs.assign(rejected=100 * (runs["p_value"] <= ALPHA)).groupby("cell", sort=False)
    study.show(
        "The dispersion test at the 5% level",
        table.agg(
            runs=("z", "size"),
            percent_rejected=("rejected", "mean"),
            error=("rejected", "sem"),
            withheld=("p_value", lambda values: values.isna().sum()),
            mean_z=("z", "mean"),
            unconverged_refits=("unconverged", "sum"),
        ),
    )


if __name__ == "__main__":
    main()
