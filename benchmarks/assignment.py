"""`assign` beside SigProfilerAssignment, on the cancer types that it was not tuned on."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

import nmfcheck_ppl as nc

from . import cases, study, tumours

# It prints its processor seconds, with those of its workers and without its import.
PEER = """
import os
from SigProfilerAssignment import Analyzer
began = sum(os.times()[:4])
Analyzer.cosmic_fit(
    "samples.txt", "out", cosmic_version=3.4, make_plots=False, export_probabilities=False, cpu=1
)
print("\\n", sum(os.times()[:4]) - began)
"""
NOISES = 0, 0.1
ACTIVITIES = "out/Assignment_Solution/Activities/Assignment_Solution_Activities.txt"


def peer(counts: pd.DataFrame, python: str) -> tuple[pd.DataFrame, float]:
    """It fits each tumour alone, so one call serves every cohort."""
    with tempfile.TemporaryDirectory() as folder:
        samples = counts.T.rename_axis("MutationType")
        samples.to_csv(Path(folder, "samples.txt"), sep="\t")
        env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        said = subprocess.check_output([python, "-c", PEER], cwd=folder, env=env, text=True)
        return pd.read_csv(Path(folder, ACTIVITIES), sep="\t", index_col=0), float(said.split()[-1])


def ours(parts: list[pd.DataFrame], signatures: pd.DataFrame) -> tuple[pd.DataFrame, float]:
    began = time.process_time()
    fits = [nc.assign(counts, signatures, progress=False) for counts in parts]
    return pd.concat(fit.loadings.to_pandas() for fit in fits), time.process_time() - began


def told(counts: pd.DataFrame, truth: pd.DataFrame, signatures: pd.DataFrame) -> pd.DataFrame:
    """Each tumour fitted with its true signatures: the error that a perfect choice leaves."""
    fits = (
        nc.fit(counts.loc[[name]], fixed_factors=signatures.loc[:, own > 0], seed=0, progress=False)
        for name, own in truth.iterrows()
    )
    return pd.concat(fit.loadings.to_pandas() for fit in fits).fillna(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help=f"has {tumours.CATALOGUE}")
    parser.add_argument("--python", default=sys.executable, help="has SigProfilerAssignment")
    parser.add_argument("--tumours", type=int, default=40, help="in each cohort")
    args = parser.parse_args()
    signatures, cohorts, truths = tumours.catalogue(args.data), [], {}
    for noise in NOISES:
        for kind in tumours.HELD_BACK:
            rng = cases.generator("assignment", kind, noise)
            tables = tumours.cohort(kind, args.tumours, noise, signatures, rng)
            counts, truths[noise, kind] = (t.add_prefix(f"{kind}{noise}", axis=0) for t in tables)
            cohorts.append(counts)
        truths[noise, "all"] = pd.concat(truths[noise, kind] for kind in tumours.HELD_BACK)
    everyone = pd.concat(cohorts)
    ours(cohorts[:1], signatures)  # compiles
    found = {
        "assign": ours(cohorts, signatures),
        "alone": ours([everyone[i : i + 1] for i in range(len(everyone))], signatures),
        "peer": peer(everyone, args.python),
    }
    exposures = {name: own for name, (own, _) in found.items()}
    exposures["told"] = told(everyone, pd.concat(truths[n, "all"] for n in NOISES), signatures)
    table = {
        case: {
            f"{score}, {name}": value
            for name, own in exposures.items()
            for score, value in tumours.scores(own, truth).items()
        }
        for case, truth in truths.items()
    }
    study.show("By noise and type", pd.DataFrame(table).sort_index().T)
    seconds = pd.Series({name: own for name, (_, own) in found.items()}, name="processor seconds")
    study.show(f"{len(everyone)} tumours", seconds.to_frame())
    if (args.data / "pcawg_sbs96").exists():
        genomes, began = cases.load("pcawg_sbs96", args.data), time.perf_counter()
        seconds = ours([genomes], signatures)[1]
        print(f"\npcawg_sbs96: {time.perf_counter() - began:.0f} s, {seconds:.0f} s of processor")


if __name__ == "__main__":
    main()
