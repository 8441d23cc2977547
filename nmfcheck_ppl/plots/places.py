"""Where a model misfits: in which terms, documents and groups, and at which rates."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ..checks.misfit import misfit
from ..results.inference_data import InferenceData, group
from ..runtime.arguments import whole_number
from .axes import NEUTRAL, axes_for, ink, label_rows, legend_above, percent_axis, pick, plain


def plot_misfit(
    idata: InferenceData,
    by: Any = "term",
    *,
    n: int = 20,
    alpha: float = 0.05,
    ax: Axes | None = None,
) -> Axes:
    """Draw the terms, documents or groups with the largest shares of the excess variance.

    Parameters
    ----------
    idata, by, alpha
        As for `misfit`.
    n : int
        How many are shown.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> ax = nc.plot_misfit(idata, by="era")
    """
    table = misfit(idata, by, alpha=alpha).dropna(subset="share")
    worst = table.head(whole_number(n, "n", 1))
    ax = axes_for(ax, len(worst))
    rows = label_rows(ax, worst.index)
    for chosen, color, label in (
        (worst["stands_out"], "C3", f"stands out ({table['stands_out'].sum():,})"),
        (
            worst["flagged"] & ~worst["stands_out"],
            "C0",
            f"flagged ({table['flagged'].sum():,} of {len(table):,})",
        ),
        (~worst["flagged"], NEUTRAL, "not flagged"),
    ):
        if chosen.any():
            ax.barh(rows[chosen], worst["share"][chosen], color=color, label=label)
    percent_axis(ax, "share of the excess variance")
    kind = "document" if table.index.name == "doc" else plain(table.index.name)
    legend_above(ax, f"Misfit by {kind}")
    return ax


def plot_mean_variance(idata: InferenceData, *, ax: Axes | None = None) -> Axes:
    """Draw the counts' variance against their fitted mean, beside what the family allows.

    Each point is a bin of cells, from at most 2,000 documents and the 500 commonest terms. The fit
    absorbs some noise, so under a true model the points lie on the line or a little below it.

    Parameters
    ----------
    idata : InferenceData
        From `bootstrap` or `check`.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> ax = nc.plot_mean_variance(idata)
    """
    bins = group(idata, "symptoms", "bootstrap() or check()")
    if not bins.sizes["bin"]:
        raise ValueError("The matrix has too few nonzero cells to measure a variance at any mean.")
    ax = axes_for(ax)
    ax.loglog(bins["bin_rate"], bins["bin_model_variance"], color="C0", label="model")
    ax.loglog(bins["bin_rate"], bins["bin_variance"], "o", color=ink(), label="data")
    ax.set(xlabel="fitted mean", ylabel="variance around the fit")
    legend_above(ax, "Mean against variance")
    return ax


def plot_mimno_blei(
    idata: InferenceData,
    topic: Any = None,
    *,
    by: str = "doc",
    n: int = 20,
    ax: Axes | None = None,
) -> Axes:
    """Draw the IMI of a topic's top terms against that of their replicates.

    A term to the right of its band is bunched in some documents or groups.

    Parameters
    ----------
    idata : InferenceData
        From `mimno_blei` or `check`.
    topic : label, optional
        The default is the topic with the largest z.
    by : str
        "doc", or a grouping that the check was given, whose replicates have shuffled labels.
    n : int
        How many terms are shown, the commonest first.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> ax = nc.plot_mimno_blei(idata, topic=0, n=10)
    """
    result = group(idata, "mimno_blei", "mimno_blei() or check()")
    observed = null = "{}"
    if pick(by, "by", ["doc", *result.indexes.get("grouping", ())]):
        result, observed, null = result.sel(grouping=by), "group_{}", "group_{}_shuffled"
    z = result[null.format("mi_z")].values
    worst = int(np.nan_to_num(z, nan=-np.inf).argmax())
    position = worst if topic is None else pick(topic, "topic", result["topic"])
    terms = result.isel(topic=position, rank=slice(whole_number(n, "n", 1)))
    name = plain(terms["topic"].item(), 16)
    terms = terms.isel(rank=terms["top_term_tokens"].values > 0)
    if not terms.sizes["rank"]:
        raise ValueError(f"No token belongs to topic {name}, so it has no terms to draw.")
    mean, spread = (terms[null.format(part)] for part in ("imi_mean", "imi_sd"))
    ax = axes_for(ax, terms.sizes["rank"])
    rows = label_rows(ax, terms["top_term"].values)
    bands = ax.barh(rows, 4 * spread, 0.6, mean - 2 * spread, color="C0", alpha=0.55)
    bands.set_label("replicates, ±2 sd")
    ax.plot(terms[observed.format("imi")], rows, "o", color=ink(), markersize=5, label="data")
    ax.use_sticky_edges = False
    ax.locator_params(axis="x", nbins=5)
    ax.set_xlabel(f"IMI with the {'document' if by == 'doc' else plain(by)}, in bits")
    legend_above(ax, f"Mimno-Blei, topic {name}: z = {z[position]:+.1f}")
    return ax
