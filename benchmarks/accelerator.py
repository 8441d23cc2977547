"""The JAX path on its device, beside the Numba path and torchnmf, in one run."""

import time
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
import pandas as pd

import nmfcheck_ppl as nc
from nmfcheck_ppl.checks.bootstrap import procedure
from nmfcheck_ppl.solver import dense_pass, device_batch

from . import cases, peers, study
from .speed import ACCURACY, replicate_loop, scored, timed
from .study import QUIET

CASES = {"breast21_sbs96": 5, "pcawg_sbs96": 10, "rnamix_celseq2": 5, "5,000 x 2,000": 10}
_MOST_UPDATES = 20_000


def load(name: str, folder: Path | None) -> nc.Counts:
    return cases.simulated(5000, 2000, 10, 20_000) if " x " in name else cases.load(name, folder)


def share_outside_xla(counts: nc.Counts, fit: nc.Fit, n_outer: int) -> float:
    """Of the replicate loop. Each compiled call is waited for, so that it is timed whole."""
    inside = []

    def waited(function: Any) -> Any:
        def call(*arguments: Any) -> Any:
            seconds, result = timed(lambda: jax.block_until_ready(function(*arguments)))
            inside.append(seconds)
            return result

        return call

    jit = dense_pass._jit
    compiled = {
        name: waited(getattr(device_batch, name)) for name in ("_draw", "_losses", "_excess")
    }
    with (
        mock.patch.multiple(device_batch, **compiled),
        mock.patch.object(dense_pass, "_jit", lambda function: waited(jit(function))),
        mock.patch.object(procedure, "effect", side_effect=procedure.Lacking("It refits too.")),
    ):
        seconds = replicate_loop(counts, fit, n_outer, "jax")[1]
    return 1 - sum(inside) / seconds


def torchnmf_refit(fit: nc.Fit) -> tuple[float, float]:
    """Its seconds to come near one replicate's optimum from the fit, and how near, in sd.

    It is told the fewest updates that suffice, to a factor of 1.25, and only refits.
    """
    import torch
    from torchnmf.nmf import NMF

    replicate = fit.simulate(seed=0)
    best = scored(replicate, nc.fit(replicate, init=fit, tol=1e-4, progress=False))
    device, sd = "cuda" if torch.cuda.is_available() else "cpu", np.sqrt(2 * replicate.matrix.nnz)
    X, loadings, factors = (
        torch.tensor(array, dtype=torch.float32, device=device)
        for array in (replicate.matrix.toarray(), fit.loadings.values, fit.factors.values)
    )
    updates, gap = 4, np.inf
    while gap > ACCURACY and updates < _MOST_UPDATES:
        updates = min(int(1.25 * updates), _MOST_UPDATES)
        model = NMF(W=factors.clone(), H=loadings.clone()).to(device)
        began = time.perf_counter()
        model.fit(X, beta=1, tol=-np.inf, max_iter=updates)
        sides = [side.detach().cpu().numpy().astype(float) for side in (model.H, model.W)]
        seconds = time.perf_counter() - began
        gap = (peers.deviance(replicate.matrix, *sides) - best) / sd
    return seconds, gap


def one_case(counts: nc.Counts, k: int, n_outer: int) -> dict[str, float]:
    row = {}
    for backend in ("numba", "jax"):
        for call in ("first call", "again"):
            row[f"fit, {backend}, {call}, s"], fit = timed(
                nc.fit, counts, k, backend=backend, **QUIET
            )
        for call in ("first call", "again"):
            whole, loop = replicate_loop(counts, fit, n_outer, backend)
            row[f"bootstrap, {backend}, {call}, s"] = whole
        row[f"refits a second, {backend}"] = 2 * n_outer / loop
    row["share outside XLA"] = share_outside_xla(counts, fit, n_outer)
    if jax.default_backend() == "gpu":
        seconds, row["torchnmf's gap, sd"] = torchnmf_refit(fit)
        row["refits a second, torchnmf"] = 1 / seconds
        row["JAX over torchnmf"] = row["refits a second, jax"] * seconds
    return row


def main() -> None:
    args = study.arguments(__doc__)
    nc.bootstrap(nc.datasets.breast_cancer(), 2, n_outer=39, tol=1e-6, **QUIET)  # compile
    for name, k in CASES.items():
        if args.only in name:
            row = one_case(load(name, args.data), k, round(199 * args.share))
            study.show(f"{jax.devices()[0].device_kind}, k = {k}", pd.DataFrame({name: row}))


if __name__ == "__main__":
    main()
