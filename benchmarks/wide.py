"""Seconds of the public functions across shapes and sizes, and of fits beside scikit-learn's."""

import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.decomposition import NMF

import nmfcheck_ppl as nc

from . import cases, study
from .speed import timed

SHAPES = {  # documents, terms, k, tokens a document
    "tiny": (20, 30, 2, 30),
    "tall": (20_000, 60, 5, 40),
    "wide": (60, 20_000, 5, 10_000),
    "very sparse": (2_000, 5_000, 5, 5),
    "many topics": (300, 400, 100, 300),
    "huge counts": (300, 96, 10, 1e7),
}
LOSSES = {"gaussian": 2, "tweedie:1.5": 0.5, "gamma": 0}  # scikit-learn's beta
QUIET: dict[str, Any] = {"seed": 0, "progress": False}


def simulated(n_docs: int, n_terms: int, k: int, length: float) -> nc.Counts:
    rng = cases.generator("wide", n_docs, n_terms)
    factors = rng.gamma(0.5, 1, (n_terms, k)) / np.arange(1, n_terms + 1)[:, None] ** 0.5
    loadings = length * rng.dirichlet([0.4] * k, n_docs)
    return nc.Fit.from_factors(loadings, factors / factors.sum(axis=0)).simulate(seed=0)


def one_shape(counts: nc.Counts, k: int, folder: Path) -> dict[str, Any]:
    row: dict[str, Any] = {"nonzeros": f"{counts.matrix.nnz:,}"}

    def run(name: str, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
        row[name], result = timed(function, *args, **options)
        print(f"{counts.shape}, {name}: {row[name]:.2f} s", file=sys.stderr)
        return result

    fit = run("fit", nc.fit, counts, k, **QUIET)
    run("project", fit.project, counts)
    run("compare_groups", nc.compare_groups, counts, fit=fit, by=counts.docs % 2, **QUIET)
    idata = run("sample_posterior", nc.sample_posterior, counts, fit=fit, **QUIET)
    idata = run("predictive_checks", nc.predictive_checks, counts, idata, **QUIET)
    idata = run("mimno_blei", nc.mimno_blei, counts, idata, **QUIET)
    idata = run("bootstrap, 39", nc.bootstrap, counts, fit=fit, n_outer=39, idata=idata, **QUIET)
    run("misfit", nc.misfit, idata)
    run("report", nc.report, idata, folder / "report.html")
    run("save_result", nc.save_result, idata, folder / "result.nc")
    row["result, MB"] = (folder / "result.nc").stat().st_size / 1e6
    run("select_k, one k", nc.select_k, counts, [k], test=False, **QUIET)
    run("fit, negative binomial", nc.fit, counts, k, family="negative_binomial", **QUIET)
    return row


def beta_divergence(X: np.ndarray, rates: np.ndarray, beta: float) -> float:
    if beta == 0:
        return float(np.sum(X / rates - np.log(X / rates) - 1))
    terms = X**beta + (beta - 1) * rates**beta - beta * X * rates ** (beta - 1)
    return float(terms.sum() / (beta * (beta - 1)))


def beside_scikit_learn(n_docs: int, n_terms: int, k: int, family: str) -> dict[str, float]:
    """Its default fit against ours, all starts included; then our time from one start."""
    rng, beta = cases.generator("wide", family, n_docs), LOSSES[family]
    X = rng.gamma(10, rng.gamma(0.5, 1, (n_docs, k)) @ rng.gamma(0.5, 1, (k, n_terms)) / 10)
    peer = NMF(k, beta_loss=beta, solver="cd" if beta == 2 else "mu", random_state=0)
    with warnings.catch_warnings(action="ignore"):  # it may stop at its limit of iterations
        theirs, loadings = timed(peer.fit_transform, X)
    row = {"scikit-learn, s": theirs}
    their_loss = beta_divergence(X, loadings @ peer.components_, beta)
    for name, n_starts in (("default", None), ("one start", 1)):
        seconds, fit = timed(nc.fit, X, k, family=family, n_starts=n_starts, **QUIET)
        loss = beta_divergence(X, fit.loadings.values @ fit.factors.values.T, beta)
        row |= {f"{name}: speed": theirs / seconds, f"{name}: loss": f"{loss / their_loss:.4f}"}
    return row


def main() -> None:
    only = study.arguments(__doc__).only
    with tempfile.TemporaryDirectory() as folder:
        measure = partial(one_shape, folder=Path(folder))
        measure(simulated(30, 40, 2, 30), 2)  # compile
        rows = {
            name: measure(simulated(*shape), shape[2])
            for name, shape in SHAPES.items()
            if only in name
        }
    study.show("Seconds", pd.DataFrame(rows))
    beside_scikit_learn(30, 40, 2, "gaussian")
    rows = {
        f"{family}, {n_docs:,} x {n_terms:,}": beside_scikit_learn(n_docs, n_terms, k, family)
        for family in LOSSES
        for n_docs, n_terms, k in ((200, 100, 5), (2000, 1000, 10))
        if only in "scikit-learn"
    }
    study.show("Our speed and loss over scikit-learn's", pd.DataFrame(rows).T)


if __name__ == "__main__":
    main()
