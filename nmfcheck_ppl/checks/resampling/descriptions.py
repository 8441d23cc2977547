"""`topics` and `topic_terms`: what the topics are, with intervals from the halves."""

from typing import Literal

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from ...fits.distinctive import by_fold
from ...fits.fit import described_fit
from ...results.inference_data import InferenceData, group
from ...runtime.arguments import one_of, proportion, whole_number
from .sharpening import MOST_BIAS

MADE_BY = "resample() or check()"
RIGHT_SIZE = 0.85, 1.15  # the error ratios that true models give
_N_TERMS, _N_DOCUMENTS = 8, 3


def topics(idata: InferenceData, *, alpha: float = 0.05) -> pd.DataFrame:
    """Describe each topic, and say whether it is found again in independent halves of the data.

    Parameters
    ----------
    idata : InferenceData
        From `resample` or `check`; nothing is refitted.
    alpha : float
        The intervals miss this often.

    Returns
    -------
    pandas.DataFrame
        A row for each topic. ``share`` of the counts, from ``share_lower`` to ``share_upper``.
        ``agreement`` between the halves, which is at most 1. ``replicates`` if that is beyond what
        shuffled tokens give, and the halves can tell it from the other topics. If they cannot,
        ``splits`` names the topic that it is a piece of. ``note`` says why a topic does not
        replicate. The ``coherence`` (NPMI) and ``exclusivity`` of its ten most probable terms.
        Lists of its distinctive ``terms`` and its typical ``documents``.

    Examples
    --------
    >>> list(nc.topics(idata).columns[:5])
    ['share', 'share_lower', 'share_upper', 'agreement', 'replicates']
    """
    found = group(idata, "stability", MADE_BY)
    labels, shares = found.indexes["topic"], found["share"].values
    # The arcsine makes a share's noise about the same at every size.
    angles = np.arcsin(np.sqrt([shares, found["unbiased_share"].values]))
    halves = np.arcsin(np.sqrt(group(idata, "resampled", MADE_BY)["share"].values))
    reach = _multiplier(found, alpha) * halves.std(axis=(0, 1), ddof=1)
    ends = angles.min(axis=0) - reach, angles.max(axis=0) + reach
    lower, upper = np.sin(np.clip(ends, 0, np.pi / 2)) ** 2

    terms = by_fold(shrunken_folds(found), found["probability"].values)[:_N_TERMS]
    columns = {
        "share": shares,
        "share_lower": lower,
        "share_upper": upper,
        **replication_table(found),
        "coherence": found["coherence"].values,
        "exclusivity": found["exclusivity"].values,
        "terms": [found.indexes["term"][own].tolist() for own in terms.T],
        "documents": _typical_documents(idata),
    }
    return pd.DataFrame(columns, labels)


def replication_table(found: xr.Dataset) -> pd.DataFrame:
    """The columns of `topics` that say whether a topic stands."""
    labels = found.indexes["topic"]
    agreement, splits = found["agreement"].values, found["splits"].values
    is_found = agreement > float(found["chance_agreement"])
    notes = np.where(is_found, "", "not found again").astype(object)
    notes[splits >= 0] = [f"splits topic {label}" for label in labels[splits[splits >= 0]]]
    notes[np.isnan(agreement)] = "the only topic"
    notes[: found.attrs["n_fixed"]] = "fixed in advance"
    columns = {
        "agreement": agreement,
        "replicates": is_found & (splits < 0),
        "splits": pd.Series([labels[i] if i >= 0 else None for i in splits], labels, object),
        "note": notes,
    }
    return pd.DataFrame(columns, labels)


def topic_terms(
    idata: InferenceData,
    n: int = 20,
    *,
    rank_by: Literal["fold", "probability"] = "fold",
    alpha: float = 0.05,
) -> pd.DataFrame:
    """List the terms that set each topic apart, or its most probable ones, with intervals.

    Parameters
    ----------
    idata : InferenceData
        From `resample` or `check`; nothing is refitted.
    n : int
        How many terms for each topic.
    rank_by : {"fold", "probability"}
    alpha : float
        The intervals miss this often.

    Returns
    -------
    pandas.DataFrame
        Indexed by (topic, term). The term's ``probability`` in the topic, from ``lower`` to
        ``upper``. ``log2_fold``, from ``fold_lower`` to ``fold_upper``: a value of 3 means eight
        times as probable as in the other topics together. It is shrunk towards 0 for rare terms,
        and for those on which the halves disagree.

    Examples
    --------
    >>> nc.topic_terms(idata, 5).loc[0].shape
    (5, 6)
    """
    one_of(rank_by, "rank_by", ["fold", "probability"])
    found = group(idata, "stability", MADE_BY)
    columns = term_columns(found, alpha)
    first = columns["log2_fold" if rank_by == "fold" else "probability"]
    terms = by_fold(first, columns["probability"])[: whole_number(n, "n", 1)].T
    places = terms.ravel(), np.repeat(np.arange(len(terms)), terms.shape[1])
    labels = [found.indexes["topic"][places[1]], found.indexes["term"][places[0]]]
    rows = {name: values[places] for name, values in columns.items()}
    return pd.DataFrame(rows, pd.MultiIndex.from_arrays(labels))


def term_columns(found: xr.Dataset, alpha: float) -> dict[str, np.ndarray]:
    """The columns of `topic_terms`, as arrays of (term, topic)."""
    multiplier, probabilities = _multiplier(found, alpha), found["probability"].values
    unbiased = (probabilities - MOST_BIAS * probabilities @ found["sharpening"].values).clip(0, 1)
    roots = np.sqrt([probabilities, unbiased])
    reach = multiplier * found["root_probability_error"].values
    folds, raw = shrunken_folds(found), found["log2_fold"].values
    fold_reach = multiplier * found["log2_fold_error"].values
    return {
        "probability": probabilities,
        "lower": np.minimum((roots.min(axis=0) - reach).clip(0) ** 2, probabilities),
        "upper": np.maximum((roots.max(axis=0) + reach).clip(max=1) ** 2, probabilities),
        "log2_fold": folds,
        "fold_lower": np.minimum(raw - fold_reach, folds),
        "fold_upper": np.maximum(raw + fold_reach, folds),
    }


def shrunken_folds(found: xr.Dataset) -> np.ndarray:
    """Posterior means, under a normal prior as wide as the folds of the topics' tokens."""
    folds, errors = found["log2_fold"].values, found["log2_fold_error"].values
    if found.attrs["is_supplied"]:  # its errors hold its distance from the best fit
        return folds
    prior = np.average(folds**2, weights=found["probability"].values) + 1e-12
    return folds * prior / (prior + errors**2)


def _multiplier(found: xr.Dataset, alpha: float) -> float:
    """Student's t: an error is itself uncertain, from the few splits and from few blocks."""
    freedom = 1 / (1 / found.attrs["n_splits"] + 1 / (found.attrs["n_blocks"] - 1))
    return float(stats.t.isf(proportion(alpha, "alpha") / 2, freedom))


def _typical_documents(idata: InferenceData) -> list[list[object]]:
    """Those with the most of the topic, marked down if short: a few tokens are pure by chance."""
    fit = described_fit(idata)
    sizes = fit.size_factors.values[:, None]
    shares = fit.shares.values * sizes / (sizes + np.median(sizes[sizes > 0]) / 4)
    order = np.argsort(-shares, axis=0, kind="stable")[:_N_DOCUMENTS]
    return [fit.labels[0][own].tolist() for own in order.T]
