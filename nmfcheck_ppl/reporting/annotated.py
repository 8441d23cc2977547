"""`to_anndata`: a fit or a result, where scanpy looks for it."""

from typing import Any

import numpy as np
import pandas as pd

from ..checks.decision import USUAL_LEVEL
from ..checks.misfit import misfit
from ..checks.resampling.descriptions import term_columns, topics
from ..data.labels import show_some
from ..fits.alignment import is_unlabelled
from ..fits.distinctive import Profiles
from ..fits.fit import Fit, described_fit, metadata_beside
from ..results.inference_data import InferenceData, groups_of
from .exports import joined_lists

_MISFIT_COLUMNS = ["effect", "z", "q_value", "flagged"]


def to_anndata(result_or_fit: InferenceData | Fit, adata: Any = None) -> Any:
    """Put the topics, and any misfit, into an AnnData.

    Parameters
    ----------
    result_or_fit : InferenceData or Fit
    adata : anndata.AnnData, optional
        Add to a copy of this, matching by label. It may have more cells and genes than were
        fitted, and those get NaN. By default, a new AnnData is made, which holds no counts.

    Returns
    -------
    anndata.AnnData
        The documents' shares are in ``obsm["X_topics"]``, and also in ``obs`` as ``topic_0`` and
        so on, beside their ``main_topic``. The topics are in ``varm["topics"]``. A result adds
        ``misfit_effect``, ``misfit_z``, ``misfit_q_value`` and ``misfit_flagged`` to ``obs`` and
        ``var``; ``varm["topics_log2_fold"]``; and the table of `topics` as ``uns["topics"]``.

    Examples
    --------
    >>> nc.to_anndata(idata).obsm["X_topics"].shape
    (60, 2)
    """
    fit = described_fit(result_or_fit)
    groups = {} if isinstance(result_or_fit, Fit) else groups_of(result_or_fit)
    docs, terms, labels = fit.labels
    if adata is None:
        adata = _blank(docs, terms, metadata_beside(result_or_fit))
        rows, columns = np.arange(len(docs)), np.arange(len(terms))
    elif not hasattr(adata, "obs_names"):
        raise ValueError(f"adata must be an AnnData, not a {type(adata).__name__}.")
    else:
        rows = _places(docs, adata.obs_names, "document")
        columns = _places(terms, adata.var_names, "term")
        adata = adata.to_memory() if adata.isbacked else adata.copy()
        _forget_earlier(adata)

    def spread(values: Any, axis: int) -> np.ndarray:
        full = np.full((adata.shape[axis], *np.shape(values)[1:]), np.nan)
        full[columns if axis else rows] = values
        return full

    shares = spread(fit.shares.values, 0)
    names = [_key(f"topic_{label}") for label in labels]
    main = np.where(np.isnan(shares[:, 0]), -1, shares.argmax(axis=1))
    adata.obsm["X_topics"], adata.uns["topic_columns"] = shares, np.array(names, object)
    adata.obs[names] = shares
    adata.obs["main_topic"] = pd.Categorical.from_codes(main, _text(labels))
    adata.varm["topics"] = spread(Profiles.of(fit.estimates()).probabilities, 1)
    for axis, (by, own) in enumerate((("doc", docs), ("term", terms)) * ("misfit" in groups)):
        table, frame = misfit(result_or_fit, by).reindex(own), adata.var if axis else adata.obs
        for name in _MISFIT_COLUMNS:
            frame[f"misfit_{name}"] = spread(table[name], axis)
        frame["misfit_flagged"] = frame["misfit_flagged"] == 1
    if "stability" in groups:
        folds = term_columns(groups["stability"], USUAL_LEVEL)["log2_fold"]
        adata.varm["topics_log2_fold"] = spread(folds, 1)
        table = joined_lists(topics(result_or_fit)).drop(columns="splits")
        texts = dict.fromkeys(table.select_dtypes(exclude=["number", "bool"]), object)
        adata.uns["topics"] = table.astype(texts).set_axis(_text(labels))
    return adata


def _blank(docs: pd.Index, terms: pd.Index, metadata: pd.DataFrame | None) -> Any:
    try:
        from anndata import AnnData
    except ImportError as error:
        raise ImportError("to_anndata needs: pip install 'nmfcheck_ppl[formats]'.") from error
    obs = pd.DataFrame(index=docs) if metadata is None else metadata.rename(columns=_key)
    obs = obs.assign(**{n: _categories(c) for n, c in obs.items() if c.dtype.kind not in "biuf"})
    return AnnData(obs=obs.set_axis(_text(docs)), var=pd.DataFrame(index=_text(terms)))


def _key(name: Any) -> str:
    return str(name).replace("/", "_")  # HDF5 would read it as a path


def _text(labels: Any) -> pd.Index:
    return pd.Index([str(label) for label in labels], dtype=object)


def _categories(column: pd.Series) -> pd.Categorical:
    """An .h5ad file holds neither dates nor text with gaps, but it holds them as categories."""
    codes, values = pd.factorize(column.map(str, na_action="ignore"), sort=True)
    return pd.Categorical.from_codes(codes, _text(values))


def _places(labels: pd.Index, names: pd.Index, what: str) -> np.ndarray:
    """Where the fit's labels are in the AnnData, which may have been reordered since."""
    wanted = _text(labels)
    if len(repeated := wanted.intersection(names[names.duplicated()])):
        side = "obs" if what == "document" else "var"
        raise ValueError(
            f"The AnnData repeats these {what}s, so they cannot be matched: {show_some(repeated)}. "
            f"Call its {side}_names_make_unique() while it is in the order in which it was fitted."
        )
    if (is_missing := ~wanted.isin(names)).any():
        raise ValueError(
            f"The fit's {what}s have no labels to match. Fit Counts(adata, layer=...) in place of "
            "a bare matrix."
            if is_unlabelled(labels)
            else f"These {what}s of the fit are missing from the AnnData: "
            f"{show_some(labels[is_missing])}. Pass the one that was fitted, and select afterwards."
        )
    return names.get_indexer_for(wanted)


def _forget_earlier(adata: Any) -> None:
    """What another fit left there would pass for this one's."""
    if "topic_columns" not in adata.uns:
        return
    stale = [*adata.uns["topic_columns"], *(f"misfit_{name}" for name in _MISFIT_COLUMNS)]
    adata.obs = adata.obs.drop(columns=stale, errors="ignore")
    adata.var = adata.var.drop(columns=stale, errors="ignore")
    adata.varm.pop("topics_log2_fold", None)
    for key in ("topics", "main_topic_colors"):
        adata.uns.pop(key, None)
