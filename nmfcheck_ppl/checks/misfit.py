"""`misfit`: where the model fails, as a table."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.stats import false_discovery_control

from ..data.labels import as_column, show, show_some
from ..results.inference_data import InferenceData, group
from ..results.netcdf import metadata_of
from ..runtime.arguments import proportion

_MADE_BY = "bootstrap() or check()"


def misfit(idata: InferenceData, by: Any = "term", *, alpha: float = 0.05) -> pd.DataFrame:
    """Rank terms, documents or groups of documents by their share of the misfit.

    Parameters
    ----------
    idata : InferenceData
        From `bootstrap` or `check`; nothing is refitted.
    by : "term", "doc", or a grouping
        A grouping is a column of the documents' metadata, a Series, or one label a document.
    alpha : float
        The false-discovery rate of `flagged`.

    Returns
    -------
    pandas.DataFrame
        ``share`` of the excess variance; ``effect``, the squared coefficient of variation of the
        item's unexplained noise, which does not grow with its length or frequency; its ``total``
        count; ``z``, a one-sided ``p_value``, a ``q_value``, and ``flagged``. Under
        `fixed_factors`, a document's test asks whether those topics explain it.

    Examples
    --------
    >>> list(nc.misfit(idata, by="term").columns[:3])
    ['share', 'effect', 'total']
    """
    alpha = proportion(alpha, "alpha")
    items, documents = group(idata, "misfit", _MADE_BY), group(idata, "documents", _MADE_BY)
    if isinstance(by, str) and by in ("doc", "term"):
        columns = ("excess", "size", "z", "p_value", "q_value")
        table = pd.DataFrame({name: items[f"{by}_{name}"].to_series() for name in columns})
        table["total"] = (documents if by == "doc" else group(idata, "terms", _MADE_BY))["total"]
    else:
        table = _by_group(items, documents, by)
    surplus = table["excess"].clip(lower=0)
    table["share"] = surplus / max(surplus.sum(), 1e-300)
    table["effect"] = table["excess"] / table["size"].where(table["size"] > 0)
    table["flagged"] = table["q_value"] <= alpha
    shown = ["share", "effect", "total", "z", "p_value", "q_value", "flagged"]
    return table.sort_values("excess", ascending=False, kind="stable")[shown]


def _by_group(items: xr.Dataset, documents: xr.Dataset, by: Any) -> pd.DataFrame:
    """A group's excess is its documents', and so is its null."""
    metadata = metadata_of(documents)
    if np.isscalar(by):
        if str(by) not in metadata:
            raise ValueError(f"by must be one of {['term', 'doc', *metadata]}, not {show(by)}.")
        by = metadata[str(by)]
    labels = as_column(by, metadata.index, "grouping")
    if labels.hasnans:
        raise ValueError(
            f"These documents have no group: {show_some(labels.index[labels.isna()])}."
        )
    parts = {"excess": items["doc_excess"], "size": items["doc_size"], "total": documents["total"]}
    table = pd.DataFrame({name: part.to_series() for name, part in parts.items()})
    table = table.groupby(labels, observed=True).sum().rename_axis(labels.name or "group")
    by_document = pd.DataFrame(items["doc_null_excess"].values, labels.index)
    null = by_document.groupby(labels, observed=True).sum().to_numpy()
    spread = np.maximum(null.std(axis=1, ddof=1), 1e-12)
    z = table["excess"].to_numpy() / items.attrs["correction_noise"] / spread
    pool = np.sort(null / spread[:, None], axis=None)
    p_value = (1 + len(pool) - np.searchsorted(pool, z)) / (1 + len(pool))
    return table.assign(z=z, p_value=p_value, q_value=false_discovery_control(p_value))
