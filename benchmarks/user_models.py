"""Models written by hand in NumPyro, beside the built-in families on the same counts."""

from pathlib import Path
from typing import Any

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import nmfcheck_ppl as nc
from nmfcheck_ppl.reporting.verdict import verdict

from . import cases, recipes, study

N_DOCS, N_TERMS, K, LENGTH, SIZE = 40, 30, 3, 1000, 20
FAULTS = {  # a free dispersion hides a missing topic, so the negative binomial has another fault
    "poisson": ("none", "zeros", "bad documents", "missing topic"),
    "negative_binomial": ("none", "zeros", "bad documents", "wild cells"),
}
SIZES = {f"{family}/{fault}": 30 for family, faults in FAULTS.items() for fault in faults}
SIZES["negative_binomial/none"] = 150  # the first 30 are reported as pairs; all measure the level
SIZES |= {f"recipe/{name}": 100 for name in recipes.MODELS}
N_OUTER = {"poisson": 199, "negative_binomial": 79}


def rates() -> Any:
    with numpyro.plate("topics", K):
        with numpyro.plate("samples", N_DOCS):
            loadings = numpyro.sample("loadings", dist.Exponential(K / LENGTH))
        with numpyro.plate("genes", N_TERMS):
            factors = numpyro.sample("factors", dist.Exponential(N_TERMS))
    return loadings @ factors.T


def poisson() -> None:
    numpyro.sample("counts", dist.Poisson(rates()))


def negative_binomial() -> None:
    size = numpyro.sample("size", dist.LogNormal(2.0, 2.0))
    numpyro.sample("counts", dist.NegativeBinomial2(rates(), size))


MODELS = {"poisson": poisson, "negative_binomial": negative_binomial}


def draw(family: str, fault: str, rng: np.random.Generator) -> np.ndarray:
    rank = K + (fault == "missing topic")
    means = LENGTH * rng.dirichlet([0.5] * rank, N_DOCS) @ rng.dirichlet([1] * N_TERMS, rank)
    if fault == "bad documents":
        means[:5] *= 2 * (rng.random((5, N_TERMS)) < 0.5)
    if fault == "wild cells":
        means *= np.where(rng.random(means.shape) < 0.03, 8, 1)
    counts = (
        rng.poisson(means) if family == "poisson" else cases.negative_binomial(means, SIZE, rng)
    )
    return cases.zero_inflated(counts, 0.15 * (fault == "zeros"), rng)


def true_recipe(name: str, index: int) -> dict[str, Any]:
    case = recipes.simulated(name, 30, 24, 2, cases.generator("true recipes", name, index))
    model = {"model": case.model, "model_kwargs": case.kwargs}
    idata = nc.bootstrap(case.counts, n_outer=39, seed=index, progress=False, **model)
    test, rejected = idata["bootstrap"], verdict(idata).rejected
    return {
        "rejected": bool(rejected),
        "no verdict": rejected is None,
        "z": test["z"][0].item(),
        "unconverged": test.attrs["n_unconverged"],
    }


def trial(cell: str, index: int, folder: Path | None) -> dict[str, Any]:
    family, fault = cell.split("/")
    if family == "recipe":
        return true_recipe(fault, index)
    counts, row = draw(family, fault, cases.generator("hand-written models", cell, index)), {}
    for name, model in (("ours", {"k": K, "family": family}), ("user", {"model": MODELS[family]})):
        found = verdict(
            nc.bootstrap(counts, n_outer=N_OUTER[family], seed=index, progress=False, **model)
        )
        row[f"{name} rejected"] = found.rejected
        row[f"{name} cause"] = found.causes[0]["name"] if found.causes else ""
    return row


def main() -> None:
    runs = study.run("user_models", trial, SIZES, study.arguments(__doc__))
    is_recipe = runs["cell"].str.startswith("recipe")
    if is_recipe.any():
        true = runs[is_recipe].groupby("cell", sort=False)
        table = true[["rejected", "no verdict", "unconverged"]].sum()
        study.show("True recipes", table.assign(runs=true.size(), z=true["z"].mean()))
    if not is_recipe.all():
        _show_pairs(runs[~is_recipe].copy())


def _show_pairs(runs: pd.DataFrame) -> None:
    outcomes = runs.astype(str)
    runs["same verdict"] = outcomes["ours rejected"] == outcomes["user rejected"]
    runs["and first cause"] = runs["same verdict"] & (runs["ours cause"] == runs["user cause"])
    shown = ["ours rejected", "user rejected", "same verdict", "and first cause"]
    paired = runs[runs["index"] < 30].groupby("cell", sort=False)
    table = paired[shown].sum().assign(runs=paired.size(), cause=paired["user cause"].agg(_usual))
    study.show("Paired runs", table)
    level = runs.loc[runs["cell"] == "negative_binomial/none", "user rejected"]
    print(f"\nThe user's negative binomial: {level.value_counts(dropna=False).to_dict()}")


def _usual(causes: Any) -> str:
    return causes.mode().iloc[0]


if __name__ == "__main__":
    main()
