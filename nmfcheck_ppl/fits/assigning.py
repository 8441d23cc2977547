"""`assign`: which of a catalogue's topics each document needs."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..data.counts import Counts, as_counts
from ..families.family import Family
from ..families.poisson import Poisson
from ..kernels.batch import CountBatch
from ..parameters.estimates import Estimates
from ..parameters.trimmed import Trimmed
from ..runtime.progress import progress_bar
from ..solver.assignment import Assignment, Chooser
from ..solver.estimator import Estimator
from .fit import Fit
from .fitting import check_explained, check_k, fixed_table

_DISPERSION_STEPS = 4


class Choice(NamedTuple):
    """On the trimmed counts."""

    chooser: Chooser
    found: Assignment


def assign(X: Any, catalogue: Any, *, progress: bool = True) -> Fit:
    """Find which of many known topics, such as mutational signatures, each document needs.

    A topic is kept if it raises the document's likelihood by more than a penalty, which is the
    lower the more of the other documents need it. Each document's own extra noise is allowed for.
    Nothing is random. For intervals and tests, pass the catalogue to `bootstrap` as
    `fixed_factors`.

    Parameters
    ----------
    X : documents x terms matrix, or one document as a Series
    catalogue : terms x topics table, Counts or Fit
        It is matched to the terms by label.
    progress : bool

    Returns
    -------
    Fit
        Its `loadings` are exactly 0 for the topics that a document does not need.

    Examples
    --------
    >>> catalogue = [[0.5, 0.0, 0.3], [0.5, 0.1, 0.3], [0.0, 0.9, 0.4]]
    >>> nc.assign([[50, 50, 0], [0, 9, 91]], catalogue).loadings.values.round()
    array([[100.,   0.,   0.],
           [  0., 100.,   0.]])
    """
    counts = as_counts(X)
    if catalogue is None:
        raise ValueError("assign() needs a catalogue: a table of terms x topics.")
    return assigned(counts, fixed_table(catalogue, counts, "catalogue"), Poisson(), progress)[0]


def assigned(
    counts: Counts, table: pd.DataFrame, family: Family, progress: bool
) -> tuple[Fit, Choice]:
    """The choice is the same under every family, which only adds its dispersions."""
    k = check_k(None, counts, family, None, table.shape[1])
    scales = table.sum(axis=0).to_numpy()
    unit = table.to_numpy() / scales
    data = Trimmed.of(counts, unit)
    check_explained(data, unit)
    with progress_bar(progress, "Assigning", None, "rounds") as bar:
        chooser = Chooser.learned(data.batch, unit[data.frame.terms], bar.update)
        found = chooser.assign(data.batch)
    wide = with_noise(family, data.batch, found.wide[None], chooser.catalogue)
    estimates = wide._replace(loadings=found.sparse[None])
    deviance = float(family.deviances(data.batch, estimates).sum())
    as_given = data.frame.restore_estimates(
        estimates._replace(loadings=estimates.loadings / scales)
    )
    fit = Fit.from_estimates(
        as_given._replace(factors=table.to_numpy()[None]),
        (counts.docs, counts.terms, table.columns),
        family,
        n_fixed=k,
        deviance=deviance,
        converged=True,
        record={"assigned": 1, "data": data.fingerprint},
        metadata=counts.metadata.copy(),
    )
    return fit, Choice(chooser, found)


def with_noise(
    family: Family, counts: CountBatch, loadings: np.ndarray, catalogue: np.ndarray
) -> Estimates:
    """These mixtures of each member, with the family's dispersions and sizes."""
    estimator = Estimator(family, None, catalogue.shape[1], 1, "numba")
    estimates = Estimates.of(
        loadings, np.broadcast_to(catalogue, (len(loadings), *catalogue.shape))
    )
    for _ in range(_DISPERSION_STEPS):
        estimates = estimator.with_dispersions(counts, estimates)
        if not family.skips_zeros:  # its variance grows faster than the rate
            estimates = _rescaled(family, counts, estimates)
    return estimates


def _rescaled(family: Family, counts: CountBatch, estimates: Estimates) -> Estimates:
    """Fit each row's size under the family, or a missing topic would blow up the dispersion."""

    def weighted(x: np.ndarray, rates: np.ndarray, dispersions: np.ndarray) -> np.ndarray:
        return x * rates / np.maximum(family.variance(rates, dispersions), 1e-300)

    observed = estimates.sum_by_row(estimates.nonzero_cells(counts), weighted)
    cells = estimates.all_cells(counts)
    expected = estimates.sum_by_row(cells, lambda _, rates, own: weighted(rates, rates, own))
    scales = observed / np.maximum(expected, 1e-300)
    return estimates._replace(loadings=estimates.loadings * scales[..., None])
