"""`topic_terms` beside fastTopics' de_analysis, on one fit of pbmc_facs: agreement and time."""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import io

import nmfcheck_ppl as nc

from . import cases, study

K, N_TOP = 6, 20


def de_analysis(
    counts: nc.Counts, fit: nc.Fit, genes: np.ndarray, rscript: str, samples: str
) -> tuple[np.ndarray, np.ndarray, float]:
    """Its log2 folds, their local false sign rates, and its CPU seconds."""
    fit = fit.to_multinomial()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        io.mmwrite(folder / "counts.mtx", counts.matrix[:, genes])
        np.savetxt(folder / "shares.txt", fit.loadings)
        np.savetxt(folder / "topics.txt", fit.factors[genes])
        np.savetxt(folder / "totals.txt", counts.matrix.sum(axis=1))
        script = Path(__file__).with_suffix(".R")
        seconds = float(subprocess.check_output([rscript, script, name, samples]).split()[-1])
        return np.genfromtxt(folder / "folds.txt"), np.genfromtxt(folder / "lfsr.txt"), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--rscript", default="Rscript", help="one whose R has fastTopics")
    parser.add_argument("--share", type=float, default=1, help="of the genes, for de_analysis")
    parser.add_argument("--samples", default="1000", help="its default; its vignette takes 10000")
    args = parser.parse_args()
    counts = cases.load("pbmc_facs", args.data)
    n_genes, symbols = counts.shape[1], pd.read_csv(args.data / "pbmc_facs/genes.csv")["symbol"]
    fit = nc.fit(counts, K, seed=0)
    began = time.process_time()
    idata = nc.resample(counts, fit=fit, seed=0)
    resampled = time.process_time()
    table = nc.topic_terms(idata, n_genes)
    ended = time.process_time()
    ours, lower = (
        table[name].unstack("topic").loc[counts.terms].to_numpy()
        for name in ("log2_fold", "fold_lower")
    )

    genes = np.sort(cases.generator("genes").permutation(n_genes)[: round(args.share * n_genes)])
    theirs, false_signs, seconds = de_analysis(counts, fit, genes, args.rscript, args.samples)
    rows = []
    for topic in range(K):
        own, other = ours[genes, topic], np.nan_to_num(theirs[:, topic])
        is_up = (false_signs[:, topic] < 0.01) & (other > 0)
        tops = (set(np.argsort(-folds)[:N_TOP]) for folds in (own, other))
        rows.append({
            "our first genes": ", ".join(symbols[np.argsort(-ours[:, topic])[:5]]),
            "genes that it calls up": is_up.sum(),
            "our fold above 0": np.mean(own[is_up] > 0),
            "our interval above 0": np.mean(lower[genes, topic][is_up] > 0),
            "correlation on them": np.corrcoef(own[is_up], other[is_up])[0, 1],
            f"shared of the top {N_TOP}": len(set.intersection(*tops)),
        })  # fmt: skip
    study.show(f"On {len(genes):,} genes", pd.DataFrame(rows).rename_axis("topic"))
    scaled = seconds * n_genes / len(genes)
    print(f"\nde_analysis: {seconds:.0f} s, or {scaled:.0f} s for all {n_genes:,} genes.")
    for name, own in {"topic_terms": ended - resampled, "with resample": ended - began}.items():
        print(f"{name}: {own:.2f} s, {scaled / own:,.0f} times less.")


if __name__ == "__main__":
    main()
