"""The default bootstrap of users' models, beside an earlier release's and beside NumPyro's NUTS.

Each side runs in a fresh process. It first runs a tiny model, so that imports are not timed, but
compiling the model itself is. NUTS is stopped once it has taken as long as ours, and the release
once it has taken 10 times as long. The release runs some replicates, whose time is scaled to all.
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

_CHECKED_REFITS, _DEFAULT_OUTER = 16, 199


def ours(case: Case, n_outer: int = _DEFAULT_OUTER, **options: Any) -> None:
    import nmfcheck_ppl as nc

    model = {"model": case.model, "model_kwargs": case.kwargs}
    nc.bootstrap(case.counts, n_outer=n_outer, seed=0, progress=False, **model, **options)


def earlier(folder: Path, case: Case, n_outer: int) -> float:
    """Runs the release in `folder`, and returns the time that the other replicates would take."""
    sys.path.insert(0, str(folder))
    times = []  # a statistic is first taken of the data, and last of the last replicate

    def clock(*_: Any) -> float:
        times.append(time.process_time())
        return len(times) % 7

    ours(case, n_outer, statistics={"clock": clock})
    return (times[-1] - times[0]) * (_DEFAULT_OUTER / n_outer - 1)


def nuts(case: Case, draws: int = 1000) -> None:
    kernel = NUTS(handlers.condition(case.model, {"counts": case.counts}))
    mcmc = MCMC(
        kernel, num_warmup=draws, num_samples=draws, num_chains=4, chain_method="sequential",
        progress_bar=False,
    )  # fmt: skip
    mcmc.run(jax.random.key(0), **case.kwargs)
    jax.block_until_ready(mcmc.get_samples())


def _timed(side: Callable[..., Any], case: Case, limit: float, *size: int) -> float:
    side(recipes.simulated("with_offset", 12, 11, 2, np.random.default_rng(0)), 4)
    signal.setitimer(signal.ITIMER_PROF, limit)  # it ends the process
    began = time.process_time()
    spared = side(case, *size) or 0
    return time.process_time() - began + spared


def core_seconds(
    side: Callable[..., Any], case: Case, limit: float = 0, *size: int
) -> float | None:
    """None if it ran out of time."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(_timed, side, case, limit, *size).result()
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
    parser.add_argument(
        "--replicates", type=int, default=16, help="that it runs of the larger cases"
    )
    names = ["sparse", *recipes.MODELS]
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    args, rows = parser.parse_args(), {}
    if "sparse" in args.only:
        print("The whole of pbmc_facs:", whole_and_sparse(args.data), flush=True)
    for name in (name for name in args.only if name != "sparse"):
        if name == "with_offset":
            case = recipes.simulated(name, 30, 20, 3, np.random.default_rng(0))
        else:
            case = real_case(name, cases.load("pbmc_facs", args.data))
        own = core_seconds(ours, case)
        assert own is not None
        rivals: dict[str, Any] = {"NUTS": (nuts, case, own)}
        if args.release:
            n_outer = _DEFAULT_OUTER if name == "with_offset" else args.replicates
            rivals["release"] = partial(earlier, args.release), case, 10 * own, n_outer
        rows[name] = row = {"core-seconds": own, "refit error": refit_error(case)}
        for rival, run in rivals.items():
            theirs = core_seconds(*run)
            row[f"{rival} over ours"] = theirs / own if theirs else f"over {run[2] / own:.0f}"
        print(name, row, flush=True)
    if rows:
        study.show("A default bootstrap", pd.DataFrame(rows).T)


if __name__ == "__main__":
    main()
