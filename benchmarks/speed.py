"""Every speed ratio, with the peers timed in the same run. Run it on a quiet machine."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.decomposition import NMF

import nmfcheck_ppl as nc
from nmfcheck_ppl.checks.bootstrap import procedure

from . import cases, matrices, peers, study

# k, and the seconds of a warm refit by fastTopics 0.7-24 on two threads, for when it is not at
# hand. They are of the machine whose yardstick is in targets.csv.
REFITS = {
    "92x23": (10, 0.031),
    "breast21_sbs96": (5, 0.021),
    "inaugural_passages": (5, 0.099),
    "sotu_passages": (10, np.nan),
}
ACCURACY = 0.05  # null standard deviations of the KL
SMALL_JOB = (
    "import numpy as np, nmfcheck_ppl as nc; X = np.random.default_rng(0).poisson(3, (30, 40)); "
    "print(nc.summary(nc.bootstrap(X, 3, seed=0, progress=False)))"
)
TIMED_BOOTSTRAP = (
    "import time, nmfcheck_ppl as nc; X = nc.datasets.state_of_the_union(600); "
    "fit = nc.fit(X, 5, seed=0, progress=False); "
    "nc.bootstrap(X, fit=fit, n_outer=39, progress=False); "
    "began = time.perf_counter(); nc.bootstrap(X, fit=fit, seed=0, progress=False); "
    "print(time.perf_counter() - began)"
)
MANY_TOPICS = """
import time, scipy.sparse, nmfcheck_ppl as nc
X, quiet = scipy.sparse.load_npz({path!r}), dict(seed=0, progress=False)
for small in (X[:30], nc.datasets.breast_cancer()):  # compile
    nc.bootstrap(small, 2, n_outer=39, **quiet)
began = time.perf_counter()
fit = nc.fit(X, 100, **quiet)
fitted = time.perf_counter()
nc.bootstrap(X, fit=fit, n_outer=39, **quiet)
print(fitted - began, time.perf_counter() - fitted, fit.deviance)
"""
LOSSES = {"gaussian": 2, "tweedie:1.5": 0.5, "gamma": 0}  # scikit-learn's beta
_SAME_LOSS = 1.00001


def timed(function: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[float, Any]:
    began = time.perf_counter()
    result = function(*args, **kwargs)
    return time.perf_counter() - began, result


def replicate_loop(
    counts: nc.Counts, fit: nc.Fit, n_outer: int, backend: str = "auto"
) -> tuple[float, ...]:
    """A bootstrap's seconds, and those of its replicates: simulation, refits and statistics."""
    run, loop = procedure.run_replicates, []

    def timed_run(*arguments: Any) -> Any:
        seconds, tally = timed(run, *arguments)
        loop.append(seconds)
        return tally

    with mock.patch.object(procedure, "run_replicates", timed_run):
        whole = timed(
            nc.bootstrap, counts, fit=fit, n_outer=n_outer, backend=backend, **study.QUIET
        )[0]
    return whole, loop[0]


def python(code: str, **environment: str) -> str:
    command = [sys.executable, "-P", "-c", code]
    return subprocess.run(
        command, env=os.environ | environment, check=True, capture_output=True, text=True
    ).stdout


def scored(counts: nc.Counts, fit: nc.Fit) -> float:
    return peers.deviance(counts.matrix, fit.loadings.values, fit.factors.values)


def beta_divergence(X: np.ndarray, rates: np.ndarray, beta: float) -> float:
    if beta == 0:
        return float(np.sum(X / rates - np.log(X / rates) - 1))
    terms = X**beta + (beta - 1) * rates**beta - beta * X * rates ** (beta - 1)
    return float(terms.sum() / (beta * (beta - 1)))


def beside_scikit_learn(X: np.ndarray, k: int, family: str) -> dict[str, Any]:
    """Each tool's default fit, with all of our starts; and ours less its further iterations."""
    beta = LOSSES[family]
    peer = NMF(k, beta_loss=beta, solver="cd" if beta == 2 else "mu", random_state=0)
    with warnings.catch_warnings(action="ignore"):  # it may stop at its limit of iterations
        theirs, loadings = timed(peer.fit_transform, X)
    ours, fit = timed(nc.fit, X, k, family=family, **study.QUIET)
    rates = fit.loadings.values @ fit.factors.values.T, loadings @ peer.components_
    our_loss, their_loss = (beta_divergence(X, each, beta) for each in rates)
    clock = fit.history["seconds"]
    as_low = clock[fit.history["deviance"] <= 2 * max(our_loss, their_loss) * _SAME_LOSS]
    return {
        "speed": theirs / ours,
        "loss": f"{our_loss / their_loss:.4f}",
        "speed to its loss": theirs / (ours - clock.iloc[-1] + as_low.iloc[0]),
    }


@dataclass
class Bench:
    data: Path
    starts: Path
    rscript: str | None
    longest: float
    released: Path | None
    slowness: dict[str, float] = field(default_factory=dict)  # this machine's, by the yardstick

    def from_starts(self) -> pd.DataFrame:
        rows = {}
        for name, row in pd.read_csv(self.starts / "targets.csv", index_col=0).iterrows():
            counts, saved = cases.load(name, self.data), np.load(self.starts / f"{name}_start.npz")
            start, target = (saved["loadings"], saved["factors"]), row["target_deviance"]
            yardstick = peers.sklearn_iteration(counts.matrix, start)
            self.slowness[name] = yardstick / row["sklearn_seconds_per_iteration"]
            theirs, source = yardstick * row["fasttopics_in_sklearn_iterations"], "yardstick"
            if self.rscript and row["fasttopics_seconds"] <= self.longest:
                run = peers.fasttopics(
                    self.rscript,
                    counts.matrix,
                    int(row["k"]),
                    start,
                    int(row["fasttopics_iterations"]),
                )
                theirs, source = run.seconds, f"timed, {run.deviance - target:+.0f} from the target"
            init, ours = nc.Fit.from_factors(*start), np.inf
            for _ in range(3):
                seconds, fit = timed(nc.fit, counts, init=init, tol=0.01, progress=False)
                clock = fit.history["seconds"][fit.history["deviance"] <= target]
                if (
                    scored(counts, fit) <= target
                ):  # the whole call, less the iterations past the target
                    ours = min(ours, seconds - (clock.iloc[-1] - clock.iloc[0]))
            rows[name] = {
                "ours, s": ours,
                "fastTopics, s": theirs,
                "ratio": theirs / ours,
                "fastTopics": source,
                "scikit-learn, s an iteration": yardstick,
            }
        return pd.DataFrame(rows).T

    def bootstraps(self) -> pd.DataFrame:
        rows = {}
        for name, (k, reference) in REFITS.items():
            rng = cases.generator("speed")
            counts = (
                nc.Counts(rng.poisson(cases.truth(name, rng).rates))
                if name in cases.PAPER
                else cases.load(name, self.data)
            )
            fit = nc.fit(counts, k, seed=0, progress=False)
            n_outer = 39 if counts.matrix.nnz > 500_000 else 199
            nc.bootstrap(counts, fit=fit, n_outer=2, progress=False)
            runs = [replicate_loop(counts, fit, n_outer) for _ in range(3 if n_outer > 39 else 1)]
            seconds, loop = np.median(runs, axis=0)
            gaps, theirs = zip(*(self._refit(fit, seed) for seed in range(3)), strict=True)
            refit = (
                np.median(theirs)
                if self.rscript
                else reference * np.median(list(self.slowness.values()))
            )
            rows[name] = {
                "ours, refits/s": 2 * n_outer / seconds,
                "fastTopics, refits/s": 1 / refit,
                "ratio": 2 * n_outer / seconds * refit,
                "ratio, replicates alone": 2 * n_outer / loop * refit,
                "our gap, sd": np.median(gaps),
            }
        return pd.DataFrame(rows).T

    def _refit(self, fit: nc.Fit, seed: int) -> tuple[float, float]:
        """Our refit's distance from the optimum, and fastTopics' seconds to come within ACCURACY.

        fastTopics is told the fewest iterations that suffice, and neither simulates nor measures.
        """
        replicate = fit.simulate(seed=seed)
        replicate = replicate.select(replicate.matrix.sum(axis=1) > 0, min_docs=1)
        start = fit.loadings.loc[replicate.docs].values, fit.factors.loc[replicate.terms].values
        init, sd = nc.Fit.from_factors(*start), np.sqrt(2 * replicate.matrix.nnz)
        ours, best = (
            scored(replicate, nc.fit(replicate, init=init, tol=tol, progress=False))
            for tol in (0.01, 1e-4)
        )
        if not self.rscript:
            return (ours - best) / sd, np.nan
        most = int(np.clip(1e7 / replicate.matrix.nnz, 20, 300))
        trace = peers.fasttopics(self.rscript, replicate.matrix, fit.k, start, most).deviances
        best = min(best, trace.min())
        needed = min(most, 1 + int((np.minimum.accumulate(trace) > best + ACCURACY * sd).sum()))
        threads = (2,) if replicate.matrix.nnz > 10_000 else (1, 2)
        runs = [
            peers.fasttopics(self.rscript, replicate.matrix, fit.k, start, needed, n)
            for n in threads
        ]
        return (ours - best) / sd, min(run.seconds for run in runs)

    def many_topics(self) -> pd.DataFrame:
        """k = 100 on 300 x 400: a fit, and 39 outer replicates."""
        checkouts = {"now": Path(nc.__file__).parents[1], "0.1.0": self.released}
        with tempfile.TemporaryDirectory() as folder:
            sparse.save_npz(path := f"{folder}/X.npz", cases.simulated(300, 400, 100, 300).matrix)
            rows = {
                name: python(MANY_TOPICS.format(path=path), PYTHONPATH=str(checkout)).split()
                for name, checkout in checkouts.items()
                if checkout
            }
        return pd.DataFrame(rows, ["fit, s", "bootstrap, s", "deviance"]).T

    def select_k(self) -> pd.DataFrame:
        counts, ks, rows = cases.load("pbmc_facs", self.data), range(2, 13, 2), {}
        for seed in range(3):
            quiet: Any = {"seed": seed, "progress": False}
            one_fit = np.mean([timed(nc.fit, counts, k, **quiet)[0] for k in ks])
            seconds, table = timed(nc.select_k, counts, ks, test=False, **quiet)
            rows[seed] = seconds, seconds / one_fit, table["recommended"].idxmax()
        return pd.DataFrame(rows, ["seconds", "in default fits", "k"]).T

    def scikit_learn(self) -> pd.DataFrame:
        rows = {}
        for n, m, k in ((30, 40, 2), (200, 100, 5), (2000, 1000, 10)):  # the first compiles
            rng = cases.generator("real values", n)
            X = rng.gamma(10, rng.gamma(0.5, 1, (n, k)) @ rng.gamma(0.5, 1, (k, m)) / 10)
            rows |= {f"{name}, {n} x {m}": beside_scikit_learn(X, k, name) for name in LOSSES}
        for name in ("digits", "rnamix_celseq2"):
            X = np.log1p(matrices.load(name, self.data).matrix.toarray())
            rows[f"gaussian, log {name}"] = beside_scikit_learn(X, 10, "gaussian")
        return pd.DataFrame(rows).T[len(LOSSES) :]

    def gibbs(self) -> pd.DataFrame:
        from .gibbs_speed import compare  # needs tomotopy

        return compare(self.data)

    def whole_check(self) -> pd.DataFrame:
        nc.check(
            nc.datasets.state_of_the_union(50), 2, n_outer=2, draws=5, warmup=5, progress=False
        )
        ours, idata = timed(nc.check, nc.datasets.state_of_the_union(), 10, seed=0, progress=False)
        with tempfile.TemporaryDirectory() as folder:
            nc.save_result(idata, path := Path(folder, "result.nc"))
            size = path.stat().st_size / 1e6
        theirs = peers.default_fits().loc[("sotu_passages", 10), "seconds"]
        return pd.DataFrame(
            {"ours, s": ours, "in fastTopics fits": ours / theirs, "result, MB": size}, ["sotu"]
        )

    def processes(self) -> pd.DataFrame:
        one, two = (
            min(float(python(TIMED_BOOTSTRAP, NUMBA_NUM_THREADS=n)) for _ in range(2)) for n in "12"
        )
        with tempfile.TemporaryDirectory() as cache:
            first, second = (timed(python, SMALL_JOB, NUMBA_CACHE_DIR=cache)[0] for _ in range(2))
        imports = min(timed(python, "import jax, numpyro, arviz")[0] for _ in range(2))
        rows = {
            "one core over two": (one, two, one / two),
            "second process over the imports": (second, imports, second / imports),
            "first process, which compiles, over the second": (first, second, first / second),
        }
        return pd.DataFrame(rows, ["seconds", "over seconds", "ratio"]).T


def main() -> None:
    parts = ["from_starts", "bootstraps", "many_topics", "select_k", "scikit_learn", "gibbs"]
    parts += ["whole_check", "processes"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--starts", type=Path, required=True, help="targets.csv and NAME_start.npz")
    parser.add_argument("--rscript", default="Rscript")
    parser.add_argument(
        "--longest",
        type=float,
        default=np.inf,
        help="use the yardstick for fastTopics runs of more seconds",
    )
    parser.add_argument("--released", type=Path, help="a checkout of release 0.1.0")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    args = parser.parse_args()
    rscript = args.rscript if peers.has_fasttopics(args.rscript) else None
    bench = Bench(args.data, args.starts, rscript, args.longest, args.released)
    # Compile. It takes 39 replicates to reject, and so to reach the kernels that name the cause.
    nc.bootstrap(nc.datasets.breast_cancer(), 2, n_outer=39, tol=1e-6, progress=False)
    for part in args.parts:
        study.show(part.replace("_", " "), getattr(bench, part)())
        sys.stdout.flush()


if __name__ == "__main__":
    main()
