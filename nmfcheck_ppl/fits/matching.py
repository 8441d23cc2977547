"""`match`: which known topics a new one resembles, alone or mixed."""

from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import nnls

from ..data.counts import Counts
from ..results.inference_data import groups_of
from .alignment import match_labels, warn_if_by_position
from .fit import Fit, described_fit
from .foreign import as_table

_MOST_PARTS, _WORTH_A_PART = 5, 0.005  # of the cosine


def match(fit: Any, reference: Any) -> pd.DataFrame:
    """Compare topics with a catalogue, or with another fit's.

    Parameters
    ----------
    fit : Fit, InferenceData, or a table or Series over the terms
        Of a fit that has both fixed and free topics, only the free ones are compared.
    reference : terms x topics table, Counts, Fit or InferenceData
        It is matched to the terms by label.

    Returns
    -------
    pandas.DataFrame
        By topic: the ``nearest`` reference topic and its ``cosine``; the ``second`` and its
        ``second_cosine``; and the best ``mixture`` of up to five, a dict of their shares, with its
        ``mixture_cosine``. A topic joins the mixture only if it adds 0.005 to the cosine.

    Examples
    --------
    >>> fit = nc.fit(X, 2, seed=0)
    >>> nc.match(fit, fit)["nearest"].tolist()
    [0, 1]
    """
    own, known = topic_columns(fit, "topics", only_free=True), topic_columns(reference, "reference")
    order = match_labels(own.index, known.index, "term", "the reference")
    warn_if_by_position(own.index, known.index, "the reference")
    known = known.iloc[order].loc[:, known.any()]
    norms = np.linalg.norm(known, axis=0)
    units, rows = known.to_numpy() / norms, []
    for topic in own.to_numpy().T:
        target = topic / max(np.linalg.norm(topic), 1e-300)
        cosines = target @ units
        first, second = [*np.argsort(-cosines, kind="stable"), None][:2]
        parts, weights, cosine = _mixture(target, units)
        shares = pd.Series(weights * units[:, parts].sum(axis=0), known.columns[parts])
        rows.append(
            {
                "nearest": known.columns[first],
                "cosine": cosines[first],
                "second": None if second is None else known.columns[second],
                "second_cosine": np.nan if second is None else cosines[second],
                "mixture": (shares / shares.sum()).sort_values(ascending=False).round(3).to_dict(),
                "mixture_cosine": cosine,
            }
        )
    return pd.DataFrame(rows, own.columns.rename("topic"))


def topic_columns(source: Any, name: str, *, only_free: bool = False) -> pd.DataFrame:
    """Terms x topics, from anything that holds topics."""
    if isinstance(source, str | PathLike):
        raise ValueError(f"{name} must be a table, not a path. Read it with read_counts(path).")
    if isinstance(source, Counts):  # as a catalogue is read: each topic is a document
        source = pd.DataFrame(source.matrix.toarray().T, source.terms, source.docs)
    if is_result(source):
        source = described_fit(source)
    if isinstance(source, Fit):
        source = source.factors[:, source.n_fixed % source.k if only_free else 0 :]
    return as_table(source, name)


def is_result(source: Any) -> bool:
    return type(source).__name__ in ("DataTree", "InferenceData") and bool(groups_of(source))


def _mixture(target: np.ndarray, units: np.ndarray) -> tuple[list[int], np.ndarray, float]:
    """From the fit with all parts, drop the least useful one while it is worth too little."""

    def fitted(parts: list[int]) -> tuple[np.ndarray, float]:
        weights, distance = nnls(units[:, parts], target)
        return weights, float(np.sqrt(max(1 - distance**2, 0)))

    parts = np.flatnonzero(nnls(units, target)[0]).tolist()
    if not parts:
        return [], np.zeros(0), 0.0
    while len(parts) > 1:
        fewer = max(
            ([p for p in parts if p != out] for out in parts), key=lambda own: fitted(own)[1]
        )
        if len(parts) <= _MOST_PARTS and fitted(parts)[1] - fitted(fewer)[1] >= _WORTH_A_PART:
            break
        parts = fewer
    return parts, *fitted(parts)
