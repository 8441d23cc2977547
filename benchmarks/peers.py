"""Run fastTopics and scikit-learn, and score any tool's factors with one independent deviance."""

import subprocess
import tempfile
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.decomposition import non_negative_factorization

Factors = tuple[np.ndarray, np.ndarray]

DEFAULT_FITS = Path(__file__).with_name("fasttopics_default_fits.csv")


class Run(NamedTuple):
    seconds: float
    deviance: float
    deviances: np.ndarray  # as the tool reports them, by iteration


def deviance(X: sparse.csr_array, loadings: np.ndarray, factors: np.ndarray) -> float:
    cells = X.tocoo()
    rates = sum(loadings[cells.row, t] * factors[cells.col, t] for t in range(loadings.shape[1]))
    total = loadings.sum(axis=0) @ factors.sum(axis=0)
    return 2 * float(cells.data @ np.log(cells.data / rates) - cells.data.sum() + total)


def default_fits() -> pd.DataFrame:
    """The seconds and deviance of fastTopics 0.7-24 on two threads, by counts and k."""
    return pd.read_csv(DEFAULT_FITS, index_col=["counts", "k"])


def has_fasttopics(rscript: str) -> bool:
    try:
        return not subprocess.run(
            [rscript, "-e", "library(fastTopics)"], capture_output=True
        ).returncode
    except FileNotFoundError:
        return False


def fasttopics(
    rscript: str,
    X: sparse.csr_array,
    k: int,
    start: Factors | None = None,
    iterations: int = 0,
    threads: int = 2,
) -> Run:
    """Extrapolated SCD from a start, or with no start `fit_topic_model`'s default schedule."""
    columns = sparse.csc_array(X)
    arrays = {
        "shape": np.array(X.shape, np.int32),
        "indices": columns.indices.astype(np.int32),
        "indptr": columns.indptr.astype(np.int32),
        "values": columns.data.astype(float),
        **{
            name: a.T.astype(float)
            for name, a in zip(("loadings", "factors"), start or (), strict=False)
        },
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, array in arrays.items():
            array.tofile(Path(folder, name))
        script = Path(__file__).with_name("fasttopics.R")
        subprocess.run([rscript, script, folder, *map(str, (k, threads, iterations))], check=True)
        names = ("seconds", "deviances", "loadings", "factors")
        seconds, trace, loadings, factors = (np.fromfile(Path(folder, name)) for name in names)
    return Run(seconds[0], deviance(X, loadings.reshape(k, -1).T, factors.reshape(k, -1).T), trace)


def sklearn_iteration(X: sparse.csr_array, start: Factors) -> float:
    """The seconds of one multiplicative update, the yardstick where fastTopics is not timed."""
    is_dense = X.nnz > 0.5 * np.prod(X.shape)
    data = X.toarray().astype(float) if is_dense else X.astype(float)

    def seconds(iterations: int) -> float:
        began = time.perf_counter()
        with warnings.catch_warnings(action="ignore"):
            loadings, factors = start[0].astype(float), start[1].T.astype(float)
            non_negative_factorization(
                data, loadings, factors, len(factors), init="custom", solver="mu", beta_loss=1,
                tol=0, max_iter=iterations,
            )  # fmt: skip
        return time.perf_counter() - began

    n = int(np.clip(3e7 / X.nnz, 5, 300))
    return (seconds(n + 1) - seconds(1)) / n
