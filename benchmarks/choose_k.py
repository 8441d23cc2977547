"""Does `select_k` find the true number of topics, also when the counts are overdispersed?"""

from pathlib import Path
from typing import Any

import nmfcheck_ppl as nc

from . import cases, study

SIZES = {"poisson": 50, "negative binomial of size 2": 50}


def trial(cell: str, index: int, folder: Path | None) -> dict[str, Any]:
    rng = cases.generator("choose k", cell, index)
    truth = cases.truth("planted", rng)
    is_poisson = cell == "poisson"
    counts = (
        rng.poisson(truth.rates) if is_poisson else cases.negative_binomial(truth.rates, 2, rng)
    )
    table = nc.select_k(counts, range(3, 8), test=False, seed=index, progress=False)
    return {"k": int(table["recommended"].idxmax())}


def main() -> None:
    runs = study.run("choose_k", trial, SIZES, study.arguments(__doc__))
    study.show(
        "Runs by recommended k; the truth is 5",
        runs.value_counts(["cell", "k"]).unstack(fill_value=0),
    )


if __name__ == "__main__":
    main()
