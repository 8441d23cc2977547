"""Time and memory of every public function, command, reader and plot, and at ten times the size."""

import contextlib
import ctypes
import io
import re
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import anndata
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import io as scipy_io
from scipy import sparse

import nmfcheck_ppl as nc
from nmfcheck_ppl import cli

from . import cases, study

SHAPES = {  # documents, terms, k, tokens a document
    "tiny": (20, 30, 2, 30),
    "usual": (500, 1000, 5, 60),
    "10 x documents": (5000, 1000, 5, 60),
    "10 x terms": (500, 10_000, 5, 600),
    "huge counts": (300, 96, 10, 1e7),
}
FILES = {
    "2 MB": (500, 2000, 5, 200),
    "20 MB": (5000, 2000, 5, 200),
    "20 MB, wide": (500, 20_000, 5, 2000),
}
SHORT = {"n_outer": 39}
Steps = Iterator[tuple[str, Callable[[], Any]]]


def labelled(counts: nc.Counts) -> nc.Counts:
    docs, terms = (np.arange(n) for n in counts.shape)
    facts = {"group": np.array(["a", "b"])[docs % 2], "year": 1900 + docs % 100}
    return nc.Counts(
        counts, docs=[f"d{i}" for i in docs], terms=[f"t{i}" for i in terms], metadata=facts
    )


def functions(X: nc.Counts, k: int, folder: Path) -> Steps:
    """Later steps use what earlier ones have made."""
    made: dict[str, Any] = {}

    def step(name: str, *arguments: Any, **options: Any) -> tuple[str, Callable[[], Any]]:
        function = getattr(nc, name.partition(",")[0])

        def call() -> None:
            made[name] = result = function(*arguments, **options)
            if name.startswith("plot"):
                result.figure.savefig(io.BytesIO())
                plt.close("all")

        return name, call

    quiet = study.QUIET
    yield step("fit", X, k, **quiet)
    fit = made["fit"]
    yield step("fit, bursty", X, k, family="bursty", **quiet)
    yield step("fit, negative binomial", X, k, family="negative_binomial", **quiet)
    yield step("fit, adjusted", X, k, adjust_for="group", **quiet)
    yield "Fit.project", lambda: fit.project(X)
    yield "Fit.save and load", lambda: (fit.save(folder / "fit.nc"), nc.Fit.load(folder / "fit.nc"))
    yield step("assign", X, fit, progress=False)
    yield step("match", fit, made["fit, bursty"])
    yield step("select_k, one k", X, [k], test=False, **quiet)
    yield step("compare_groups", X, fit=fit, by="group", **quiet)
    yield step("check_groups, once", X, k, by="group", n_repeats=1, **SHORT, **quiet)
    yield step("compare_families, two", X, k, families=["poisson", "bursty"], **SHORT, **quiet)
    yield step("sample_prior", X, k, seed=0)
    yield step("sample_posterior", X, fit=fit, draws=100, warmup=100, **quiet)
    yield step("predictive_checks", X, made["sample_posterior"], **quiet)
    yield step("mimno_blei", X, made["predictive_checks"], **quiet)
    yield step("bootstrap", X, fit=fit, idata=made["mimno_blei"], **SHORT, **quiet)
    yield step("resample", X, fit=fit, idata=made["bootstrap"], **quiet)
    idata = made["resample"]
    for name in ("summary", "misfit", "topics", "topic_terms", "to_anndata"):
        yield step(name, idata)
    yield step("topic_effects", idata, "group + year")
    yield step("report", idata, folder / "report.html")
    yield step("save_result", idata, folder / "result.nc")
    yield step("load_result", folder / "result.nc")
    special = {
        "plot_topic_effects": (idata, "year"),
        "plot_select_k": (made["select_k, one k"],),
        "plot_pp": (nc.misfit(idata)["p_value"].dropna(),),
        "plot_fit_progress": (fit,),
        "plot_exposures": (made["assign"],),
        "plot_spectrum": (fit, 0),
    }
    for name in (name for name in nc.__all__ if name.startswith("plot")):
        yield step(name, *special.get(name, (idata,)))

    sparse.save_npz(path := folder / "counts.npz", X.matrix)
    model = [str(path), "-k", str(k), "--seed", "0", "--quiet"]
    out = ["--out", str(folder / "checked"), "--force"]
    for command in (
        ["fit", *model],
        ["select-k", *model, "--no-test"],
        ["check", *model, *out, "--n-outer", "39", "--draws", "100", "--warmup", "100"],
        ["report", out[1], "--force"],
    ):
        yield f"nmfcheck {command[0]}", lambda command=command: run_command(command)


def run_command(command: list[str]) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        if cli.main(command):
            raise RuntimeError(f"{command} failed.")


def readers(X: nc.Counts, _: int, folder: Path) -> Steps:
    frame, cells = pd.DataFrame(X.matrix.toarray(), X.docs, X.terms), X.matrix.tocoo()
    long = pd.DataFrame(
        {"document": X.docs[cells.row], "term": X.terms[cells.col], "count": cells.data}
    )
    annotated = anndata.AnnData(X.matrix, pd.DataFrame(index=X.docs), pd.DataFrame(index=X.terms))
    writers = {
        "wide.csv": frame.to_csv,
        "long.csv": lambda path: long.to_csv(path, index=False),
        "wide.parquet": frame.to_parquet,
        "counts.mtx": lambda path: scipy_io.mmwrite(path, X.matrix),
        "counts.npz": lambda path: sparse.save_npz(path, X.matrix),
        "counts.h5ad": annotated.write_h5ad,
    }
    for name, write in writers.items():
        write(folder / name)
        yield name, lambda name=name: nc.read_counts(folder / name)
    yield "Counts of a DataFrame", lambda: nc.Counts(frame)


def megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1000


def measured(call: Callable[[], Any]) -> str:
    """Core-seconds, and how far the process's memory rose, by Linux's own count."""
    ctypes.CDLL(None).malloc_trim(0)  # or freed memory would be used again unseen
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    before, began = megabytes("VmRSS"), time.process_time()
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        call()
    return f"{time.process_time() - began:.2f} s, {megabytes('VmHWM') - before:.0f} MB"


def column(steps: Callable[..., Steps], shape: tuple[Any, ...]) -> dict[str, str]:
    X, found = labelled(cases.simulated(*shape)), {}
    with tempfile.TemporaryDirectory() as folder:
        for name, call in steps(X, shape[2], Path(folder)):
            found[name] = measured(call)
            print(f"{X.shape}, {name}: {found[name]}", file=sys.stderr)
    return {"nonzeros": f"{X.matrix.nnz:,}"} | found


def main() -> None:
    only = study.arguments(__doc__).only
    for steps, shapes in ((functions, SHAPES), (readers, FILES)):
        if shapes := {name: shape for name, shape in shapes.items() if re.search(only, name)}:
            column(steps, (30, 40, 2, 30))  # compile and import
            table = {name: column(steps, shape) for name, shape in shapes.items()}
            study.show(steps.__name__, pd.DataFrame(table))


if __name__ == "__main__":
    main()
