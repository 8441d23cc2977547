"""Table 1 and the P-P plots of Seto et al. (2017), and the false alarms of five other tests."""

from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats

import nmfcheck_ppl as nc
from nmfcheck_ppl.checks.bootstrap.pvalues import rank_p_value

from . import cases, study
from .level import SMALL

PUBLISHED_KS = {"10x16": 0.3685, "23x23": 0.1902, "92x23": 0.3687}
PUBLISHED = {  # the mean p-value and the mean l
    "poisson": (0.4416, 2.0277),
    "gamma": (0.0, 859.9227),
    "normal": (0.0, 442.5251),
    "zero_inflated": (0.0, 471.7884),
}
SIZES = {
    **{f"seto2017/{case}": 100 for case in SMALL},
    **{f"others/{case}": 100 for case in SMALL},
    **{f"noise/{noise}": 25 for noise in PUBLISHED},
}
N_OTHERS = 39  # replicates of each level, the fewest that give a two-sided 5% test


def trial(cell: str, index: int, folder: Path | None) -> dict[str, Any]:
    group, case = cell.split("/")
    rng = cases.generator("paper", cell, index)
    truth = cases.truth("10x16" if group == "noise" else case, rng, folder)
    counts = noisy(truth.rates, case if group == "noise" else "poisson", rng)
    fit = nc.fit(counts, truth.k, seed=index, progress=False)
    options: dict[str, Any] = {"fit": fit, "seed": index, "progress": False}
    if group != "others":
        result = nc.bootstrap(counts, method="seto2017", **options)["bootstrap"]
        return {"seto2017": float(result["p_value"][0]), "l": float(result["observed"][0])}
    result = nc.bootstrap(counts, method="prepivot", n_outer=N_OTHERS, n_inner=N_OTHERS, **options)[
        "bootstrap"
    ]
    single = rank_p_value(result["observed"].values, result["outer"].values)
    n_docs, n_terms = counts.any(axis=1).sum(), counts.any(axis=0).sum()
    return {
        "prepivot, dispersion": float(result["p_value"][0]),
        "prepivot, kl": float(result["p_value"][1]),
        "single, dispersion": single[0],
        "single, kl": single[1],
        "chi-square": stats.chi2.sf(fit.deviance, (n_docs - fit.k) * (n_terms - fit.k)),
        "residual": residual_bootstrap(counts, fit, rng),
    }


def noisy(rates: np.ndarray, noise: str, rng: np.random.Generator) -> np.ndarray:
    """The paper sets every parameter of a law to the rate. Continuous values are rounded."""
    if noise == "gamma":
        return rng.gamma(rates, rates).round()
    if noise == "normal":
        return rng.normal(rates, rates).clip(0).round()
    return cases.zero_inflated(rng.poisson(rates), 0.5 * (noise == "zero_inflated"), rng)


def residual_bootstrap(counts: np.ndarray, fit: nc.Fit, rng: np.random.Generator) -> float:
    """Add resampled residuals to the rates, whatever the variance of their own cells."""
    rates = fit.loadings.values @ fit.factors.values.T
    residuals = (counts - rates).ravel()
    replicates = (
        (rates + rng.choice(residuals, rates.shape)).clip(0).round() for _ in range(N_OTHERS)
    )
    null = [
        nc.fit(replicate, init=fit, tol=0.01, progress=False).deviance for replicate in replicates
    ]
    return float(rank_p_value(np.array(fit.deviance), np.array(null)))


def pp_plots(p_values: dict[str, dict[str, pd.Series]], path: Path) -> None:
    """A panel for each outer key, and in it the distribution of each series of p-values."""
    n_rows = -(-len(p_values) // 3)
    figure, axes = plt.subplots(
        n_rows, 3, figsize=(9, 3 * n_rows), sharex=True, sharey=True, layout="constrained"
    )
    for ax, (title, curves) in zip(axes.flat, p_values.items(), strict=False):
        grid = np.linspace(0, 1, 201)
        margin = stats.kstwo.ppf(0.95, max(map(len, curves.values())))
        ax.fill_between(grid, grid - margin, grid + margin, color="0.88", label="95% band")
        for label, values in curves.items():
            ax.step(grid, [(values <= p + 1e-9).mean() for p in grid], where="post", label=label)
        ax.set(title=title, xlim=(0, 1), ylim=(0, 1))
    axes.flat[0].legend(frameon=False)
    figure.supxlabel("level")
    figure.supylabel("share of true models rejected")
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=90)


def main() -> None:
    runs = study.run("paper", trial, SIZES, study.arguments(__doc__))
    runs[["group", "case"]] = runs["cell"].str.split("/", expand=True)
    null = runs[runs["group"] != "noise"]
    p_values = {case: part["seto2017"].dropna() for case, part in null.groupby("case", sort=False)}

    rng = cases.generator("paper", "uniforms")
    left = {
        case: {
            "published": published,
            "as in the paper": np.mean(
                [stats.ks_2samp(p_values[case], rng.random(100)).pvalue for _ in range(20)]
            ),
            "against the exact uniform": stats.kstest(p_values[case], "uniform").pvalue,
        }
        for case, published in PUBLISHED_KS.items()
    }
    study.show(
        "Table 1, left: Kolmogorov-Smirnov p-values", pd.DataFrame(left).T.rename_axis("size")
    )
    right = runs[runs["group"] == "noise"].groupby("case", sort=False)[["seto2017", "l"]].mean()
    right[["published p", "published l"]] = [PUBLISHED[case] for case in right.index]
    study.show("Table 1, right: mean p-value and l", right.rename(columns={"seto2017": "p"}))

    tests = null.drop(columns=["cell", "index", "l", "seconds", "group"]).set_index("case")
    rejected = 100 * (tests <= 0.05).astype(float).where(tests.notna())
    study.show("False alarms at 5%, in percent", rejected.groupby("case", sort=False).mean())
    pp_plots({case: {"seto2017": p} for case, p in p_values.items()}, study.FIGURES / "paper.png")


if __name__ == "__main__":
    main()
