"""The default bootstrap of users' models, beside an earlier release's and beside NumPyro's NUTS.

Each side runs in a fresh process. It first runs a tiny model, so that imports are not timed, but
compiling the model itself is. A rival is stopped once it has lost by the margin asked for.
"""

import argparse
import multiprocessing
import resource
import signal
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from numpyro import handlers
from numpyro.infer import MCMC, NUTS

from . import recipes
from .recipes import Case

# The package is imported inside the functions, because a process may need the earlier release's.

_CHECKED_REFITS = 16


def ours(case: Case, n_outer: int | None = None, release: Path | None = None) -> None:
    if release:
        sys.path.insert(0, str(release))
    import nmfcheck_ppl as nc

    model = {"model": case.model, "model_kwargs": case.kwargs}
    nc.bootstrap(case.counts, n_outer=n_outer, seed=0, progress=False, **model)


def nuts(case: Case, draws: int = 1000) -> None:
    kernel = NUTS(handlers.condition(case.model, {"counts": case.counts}))
    mcmc = MCMC(
        kernel, num_warmup=draws, num_samples=draws, num_chains=4, chain_method="sequential",
        progress_bar=False,
    )  # fmt: skip
    mcmc.run(jax.random.key(0), **case.kwargs)
    jax.block_until_ready(mcmc.get_samples())


def _timed(side: Callable[..., None], case: Case, limit: float) -> float:
    side(recipes.simulated("with_offset", 12, 11, 2, np.random.default_rng(0)), 4)
    signal.setitimer(signal.ITIMER_PROF, limit)  # it ends the process
    began = time.process_time()
    side(case)
    return time.process_time() - began


def core_seconds(side: Callable[..., None], case: Case, limit: float = 0) -> float | None:
    """None if it ran out of time."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(_timed, side, case, limit).result()
        except BrokenProcessPool:
            return None


def refit_error(case: Case) -> float:
    """How far far stricter refits move any statistic at most, in null standard deviations."""
    from dataclasses import replace

    from nmfcheck_ppl.models.choice import ModelChoice
    from nmfcheck_ppl.statistics.catalogue import STATISTICS

    fitted = ModelChoice(model=case.model, model_kwargs=case.kwargs).fitted(case.counts, 0, False)
    usual: Any = fitted.replicator
    start = usual.estimate(_CHECKED_REFITS)
    counts = usual.simulate(np.random.default_rng(0).spawn(_CHECKED_REFITS), start)
    refits = [one.refit(counts, start) for one in (usual, replace(usual, tol=usual.tol / 1000))]
    statistics = {fitted.verdict_statistic, STATISTICS["dispersion"], STATISTICS["kl"]}
    found, exact = (np.array([s.value(one.prediction) for s in statistics]) for one in refits)
    return float((np.abs(found - exact).max(axis=1) / exact.std(axis=1)).max())


def real_case(name: str, cells: Any) -> Case:
    """99 cells drawn at random, on their 150 most frequent genes."""
    rows = np.random.default_rng(0).choice(cells.shape[0], 99, replace=False)
    matrix = cells.matrix[rows].toarray()
    matrix = matrix[:, np.argsort(-matrix.sum(axis=0), kind="stable")[:150]]
    kinds = pd.get_dummies(cells.metadata["celltype"].iloc[rows], dtype=float)
    return recipes.case_of(name, matrix, 3, kinds[kinds.sum().nlargest(2).index].to_numpy())


def whole_and_sparse(folder: Path) -> dict[str, float]:
    """A sparse program on all of pbmc_facs, where one dense matrix of floats takes 507 MB."""
    import nmfcheck_ppl as nc

    from . import cases

    def run(counts: Any) -> Any:
        model = {"model": nc.models.poisson_nmf}
        model["model_kwargs"] = {"prior": nc.Prior().scaled_to(counts, 4)}
        return nc.bootstrap(counts, n_outer=2, seed=0, progress=False, **model)["bootstrap"]

    run(nc.datasets.state_of_the_union(30))
    cells = cases.load("pbmc_facs", folder)
    before, began = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    test = run(cells)
    return {
        "core-seconds": time.process_time() - began,
        "added MB": (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1000,
        **{name: test.attrs[name] for name in ("n_refits", "n_unconverged", "mean_iterations")},
    }


def main() -> None:
    from . import cases, study

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder with pbmc_facs/")
    parser.add_argument("--release", type=Path, help="folder with an earlier nmfcheck_ppl/")
    parser.add_argument("--margin", type=float, default=10, help="stop it at this ratio")
    parser.add_argument("--only", default="", help="run only the cases that contain this text")
    args, rows = parser.parse_args(), {}
    if args.only in "sparse":
        print("The whole of pbmc_facs:", whole_and_sparse(args.data), flush=True)
    for name in (name for name in recipes.MODELS if args.only in name):
        if name == "with_offset":
            case = recipes.simulated(name, 30, 20, 3, np.random.default_rng(0))
        else:
            case = real_case(name, cases.load("pbmc_facs", args.data))
        own = core_seconds(ours, case)
        assert own is not None
        rivals: dict[str, Any] = {"NUTS": (nuts, 1)}
        if args.release:
            rivals["release"] = partial(ours, release=args.release), args.margin
        rows[name] = row = {"core-seconds": own, "refit error": refit_error(case)}
        for rival, (side, margin) in rivals.items():
            theirs = core_seconds(side, case, margin * own)
            row[f"{rival} over ours"] = theirs / own if theirs else f"over {margin:g}"
        print(name, row, flush=True)
    if rows:
        study.show("A default bootstrap", pd.DataFrame(rows).T)


if __name__ == "__main__":
    main()
