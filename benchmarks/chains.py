"""From Poisson on real counts, follow the first `Try:` line until there is none."""

import re
import time
from pathlib import Path
from typing import Any

import pandas as pd

import nmfcheck_ppl as nc

from . import cases, study

KS = {
    "breast21_sbs96": 4,
    "inaugural_passages": 10,
    "reuters": 10,
    "sotu_speeches": 10,
    "pcawg_sbs96": 10,
    "sotu_passages": 10,
    "rnamix_celseq2": 3,
    "pbmc_facs": 6,
    "newsgroups": 10,
}
_MOST_STEPS = 6


def follow(X: nc.Counts, line: str, seed: int) -> list[dict[str, Any]]:
    """Each line runs as it is printed, apart from a seed and silence."""
    steps, names = [], {"nc": nc, "X": X}
    while line and len(steps) <= _MOST_STEPS:
        call, _, estimate = line.partition("  # about ")
        began = time.process_time()
        names["idata"] = idata = eval(f"{call[:-1]}, seed={seed}, progress=False)", names)
        seconds, text = time.process_time() - began, nc.summary(idata)
        z = float(idata["bootstrap"]["z"][0])
        steps.append(
            {"call": call, "estimate": estimate, "core-seconds": seconds, "z": z, "text": text}
        )
        line = next(iter(re.findall(r"Try: (.*)", text)), "")
    return steps


def trial(cell: str, index: int, folder: Path | None) -> dict[str, Any]:
    first = f"nc.bootstrap(X, {KS[cell]}, n_outer=39)"
    return {"steps": follow(cases.load(cell, folder), first, index)}


def main() -> None:
    runs = study.run("chains", trial, dict.fromkeys(KS, 1), study.arguments(__doc__))
    rows = [{"counts": run.cell, **step} for run in runs.itertuples() for step in run.steps]
    study.show("Chains", pd.DataFrame(rows).drop(columns="text").set_index("counts"))
    for run in runs.itertuples():
        print(f"\n{run.cell}\n{run.steps[-1]['text']}")


if __name__ == "__main__":
    main()
