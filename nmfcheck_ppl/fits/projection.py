"""Place new documents under known topics."""

import time
import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ..data.counts import Counts
from ..data.labels import show_some
from ..families.family import Family
from ..kernels.batch import CountBatch
from ..parameters.estimates import Estimates
from ..parameters.priors import Prior
from ..parameters.trimmed import Trimmed
from ..solver.estimator import Estimator
from .alignment import locate, warn_if_by_position

_TOL = 1e-8  # the rows' problems are convex, so a tight optimum is cheap
_ROUNDS = 3


def known_part(counts: Counts, terms: pd.Index, unseen: tuple[Any, ...]) -> Counts:
    """The counts on a fit's terms, in its order, without the unseen ones."""
    places = locate(counts.terms, terms, "term", "the fit")
    kept = np.flatnonzero((places >= 0) & ~counts.terms.isin(unseen))
    matrix = counts.matrix[:, kept]
    if not matrix.nnz:
        raise ValueError(f"The fit has seen none of these terms: {show_some(counts.terms)}.")
    arrays = matrix.data, places[kept][matrix.indices], matrix.indptr
    matrix = sparse.csr_array(arrays, shape=(len(counts.docs), len(terms)))
    return Counts(matrix, docs=counts.docs, terms=terms, support=counts.support)


def project_rows(
    counts: Counts, terms: pd.Index, trained: Estimates, family: Family, prior: Prior | None
) -> tuple[Estimates, dict[str, Any]]:
    """The new rows' estimates, and the other fields of their `Fit`."""
    began = time.perf_counter()
    factors = trained.factors[0]
    places = locate(counts.terms, terms, "term", "the fit")
    warn_if_by_position(counts.terms, terms, "the fit")
    in_use = CountBatch.of(counts.matrix).column_nonzeros[0] > 0
    unseen = counts.terms[in_use & ((places < 0) | ~factors.any(axis=1)[places])]
    data = Trimmed.of(known_part(counts, terms, tuple(unseen)), factors)
    if len(unseen):
        warnings.warn(
            f"{len(unseen):,} terms were never seen in fitting and are left out: "
            f"{show_some(unseen)}. The result's unseen_terms lists them.",
            stacklevel=3,
        )
    k = factors.shape[1]
    totals = np.abs(data.batch.row_totals)[:, :, None]
    start = Estimates(
        np.repeat(totals / factors.sum(), k, axis=2),
        trained.factors[:, data.frame.terms],
        np.full(totals.shape[:2], np.median(trained.row_dispersions)),
        trained.column_dispersions[:, data.frame.terms],
        np.ascontiguousarray(trained.adjustments[:, :, data.frame.terms]),
        np.resize(trained.groups, (1, len(counts.docs)))[:, data.frame.docs].copy(),
    )
    estimator = Estimator(family, prior, k, _TOL, "numba")
    # A dispersion carries over from the training documents, unless each document has its own.
    solution = estimator.descend(data.batch, start)
    for _ in range(_ROUNDS * (family.dispersion_by == "doc")):
        start = estimator.settled(data.batch, solution.estimates)
        solution = solution.then(estimator.descend(data.batch, start))
    return data.frame.restore_estimates(solution.estimates), {
        "n_fixed": k,
        "deviance": float(family.deviances(data.batch, solution.estimates).sum()),
        "converged": bool(solution.converged[0]),
        "history": solution.history(began),
        "unseen_terms": tuple(unseen),
        "record": {"projected": 1},
    }
