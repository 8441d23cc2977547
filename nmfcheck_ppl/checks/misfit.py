"""`misfit`: where the model fails, as a table."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.stats import false_discovery_control

from ..data.labels import as_column, show, show_some
from ..results.inference_data import Groups, InferenceData, group, groups_of
from ..results.netcdf import metadata_of
from ..runtime.arguments import proportion

_MADE_BY = "bootstrap() or check()"
_COSINES = "cosine", "expected_cosine"
_FEWEST_NEIGHBOURS = 60
_Z_OFFSET, _FAR = 4, 3.5  # the second in robust standard deviations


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
        count; ``z``, a one-sided ``p_value``, a ``q_value``, and ``flagged``. Where the model
        fails everywhere, nearly every item is flagged, and ``stands_out`` marks those that are far
        worse than others of their size. Under `fixed_factors`, a document also has the ``cosine``
        of its reconstruction and the ``expected_cosine``. It is flagged if the first falls 0.05
        short, or if its test rejects and it falls five times as far short as the median document.

    Examples
    --------
    >>> list(nc.misfit(idata, by="term").columns[:3])
    ['share', 'effect', 'total']
    """
    alpha = proportion(alpha, "alpha")
    for name in ("misfit", "documents", "terms"):
        group(idata, name, _MADE_BY)
    return misfit_table(groups_of(idata), by, alpha).drop(columns=["excess", "size"])


def misfit_table(groups: Groups, by: Any, alpha: float) -> pd.DataFrame:
    items, documents = groups["misfit"], groups["documents"]
    if isinstance(by, str) and by in ("doc", "term"):
        columns = ("excess", "size", "z", "p_value", "q_value")
        table = pd.DataFrame({name: items[f"{by}_{name}"].to_series() for name in columns})
        table["total"] = (documents if by == "doc" else groups["terms"])["total"]
    else:
        table = _by_group(items, documents, by)
    surplus = table["excess"].clip(lower=0)
    table["share"] = surplus / max(surplus.sum(), 1e-300)
    table["effect"] = table["excess"] / table["size"].where(table["size"] > 0)
    table["flagged"] = table["q_value"] <= alpha
    shown = ["excess", "size", "share", "effect", "total", "z", "p_value", "q_value", "flagged"]
    table, exposures = table[shown].copy(), groups.get("exposures", xr.Dataset())
    if isinstance(by, str) and by == "doc" and "cosine" in exposures:
        # Real documents are all a little off, and a fitted dispersion hides those that are far off.
        table["flagged"] &= exposures["worse_than_most"].values
        table["flagged"] |= exposures["unexplained"].values
        table = table.assign(**{name: exposures[name].values for name in _COSINES})
    table["stands_out"] = table["flagged"] & _is_far_out(table.dropna()).reindex(
        table.index, fill_value=False
    )
    return table.sort_values("excess", ascending=False, kind="stable")


def _is_far_out(table: pd.DataFrame) -> pd.Series:
    """Whether an item's z and its effect are both far above those of items of like total."""
    table = table.sort_values("total", kind="stable")

    def typical(values: pd.Series, share: float) -> pd.Series:
        width = max(_FEWEST_NEIGHBOURS, len(table) // 10)
        return values.rolling(width, center=True, min_periods=1).quantile(share)

    # Noise adds to a small z, and items differ by factors in a large one.
    level = np.log(_Z_OFFSET + table["z"].clip(lower=-2))
    above = level - typical(level, 0.5)
    spread = (typical(above, 0.75) / 0.6745).clip(lower=1 / _Z_OFFSET / 1.25)
    return (above > _FAR * spread) & (table["effect"] > 2 * typical(table["effect"], 0.5))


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
