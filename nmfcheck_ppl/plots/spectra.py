"""A signature or a tumour over its channels, and a cohort's exposures."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ..fits.fit import Fit, described_fit
from ..fits.matching import is_result, topic_columns
from ..results.inference_data import InferenceData, group, groups_of
from .axes import (
    NEUTRAL,
    axes_for,
    ink,
    label_rows,
    legend_above,
    number,
    percent_axis,
    pick,
    plain,
)
from .channels import channels_of

_MOST_BARS, _MOST_TICKS = 200, 100
_MOST_TOPICS = 30
_MADE_BY = "bootstrap() or check() with fixed_factors"


def plot_spectrum(
    source: Any, topic: Any = None, *, doc: Any = None, ax: Axes | None = None
) -> Axes:
    """Draw a topic over its terms, or a document with its reconstruction and its residual.

    SBS96, DBS78 and ID83 channels are known by their labels, and get their usual order and colours.
    Other terms get plain bars, for at most the 200 largest.

    Parameters
    ----------
    source : Fit, InferenceData, or a table or Series over the terms
    topic : label, optional
        It is needed if there are several.
    doc : label, optional
        In place of a topic, this document of a result that has ``exposures``.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> ax = nc.plot_spectrum(nc.fit(nc.datasets.breast_cancer(), 3, seed=0), 0)
    """
    if doc is not None:
        if topic is not None:
            raise ValueError("Give a topic or a doc, not both.")
        return _plot_document(source, doc, ax)
    table = topic_columns(source, "topics")
    is_only = topic is None and table.shape[1] == 1
    values = table.iloc[:, 0 if is_only else pick(topic, "topic", table.columns)]
    ax, _ = _bars(values / values.sum(), ax)
    ax.yaxis.set_major_formatter(lambda value, _: f"{100 * value:.3g}%")
    is_named = isinstance(values.name, str)
    ax.set(ylabel="share", title=plain(values.name) if is_named else f"Topic {values.name}")
    return ax


def plot_exposures(source: Fit | InferenceData, doc: Any = None, *, ax: Axes | None = None) -> Axes:
    """Draw the topics that some document uses, the commonest first.

    Each dot is one document's share of a topic, for at most 30 topics. For one document, each bar
    is a topic's count, with its interval if there is one.

    Parameters
    ----------
    source : Fit or InferenceData
        From `assign`, or from `bootstrap` or `check` with `fixed_factors`.
    doc : label, optional
        Draw this document alone.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> ax = nc.plot_exposures(nc.assign(X, nc.fit(X, 3, seed=0)))
    """
    found = None if isinstance(source, Fit) else group(source, "exposures", _MADE_BY)
    if found is None:
        amounts = source.shares.fillna(0).to_pandas().mul(source.size_factors.values, axis=0)
    else:
        amounts = found["exposure"].to_pandas()
    if doc is None and len(amounts) > 1:
        return _plot_cohort(amounts[amounts.any(axis=1)], ax)
    row = 0 if doc is None else pick(doc, "doc", amounts.index)
    own = amounts.iloc[row].reset_index(drop=True)
    own = own[own > 0].nlargest(_MOST_TOPICS)
    ax = axes_for(ax, len(own))
    rows = label_rows(ax, amounts.columns[own.index])
    ax.barh(rows, own, 0.6, color="C0")
    interval = ""
    if found is not None:
        lower, upper = (found[end].values[row, own.index] for end in ("lower", "upper"))
        ax.hlines(rows, lower, upper, ink())
        interval = f", with {1 - found.attrs['alpha']:.0%} intervals"
    ax.xaxis.set_major_formatter(number)
    ax.set(xlabel=f"count{interval}", title=f"Exposures of {plain(amounts.index[row])}")
    return ax


def _plot_cohort(amounts: pd.DataFrame, ax: Axes | None) -> Axes:
    shares, n_users = amounts.div(amounts.sum(axis=1), axis=0), (amounts > 0).sum().to_numpy()
    used = np.lexsort([-shares.sum(), -n_users])[: np.count_nonzero(n_users)]
    shown = used[:_MOST_TOPICS]
    ax = axes_for(ax, len(shown))
    rows = label_rows(ax, (f"{plain(amounts.columns[i], 18)} ({n_users[i]:,})" for i in shown))
    for row, topic in zip(rows, shown, strict=True):
        own = np.sort(shares.iloc[:, topic].to_numpy())[-n_users[topic] :]
        heights = row + (np.linspace(0.3, -0.3, len(own)) if len(own) > 1 else np.zeros(1))
        ax.plot(own, heights, ".", color=f"C{row % 2}", markersize=4, rasterized=len(own) > 200)
    percent_axis(ax, "share of a document (in brackets, the documents that have it)")
    cut = f", the {len(shown)} commonest" * (len(shown) < len(used))
    ax.set_title(f"Exposures: {len(used)} of {amounts.shape[1]} topics in use{cut}")
    return ax


def _plot_document(idata: InferenceData, doc: Any, ax: Axes | None) -> Axes:
    if not is_result(idata) or "observed" not in groups_of(idata).get("exposures", ()):
        raise ValueError(f"doc needs a result of {_MADE_BY}, on at most 2 million cells.")
    found, fit = groups_of(idata)["exposures"], described_fit(idata)
    own = found.isel(doc=pick(doc, "doc", found["doc"]))
    topics = fit.factors
    if fit.adjustments is not None and fit.groups is not None:
        topics = topics * fit.adjustments.sel(group=fit.groups.sel(doc=own["doc"]))
    rates = (topics / topics.sum("term") * own["exposure"]).sum("topic").to_series()
    ax, order = _bars(own["observed"].to_series(), ax, rates.max())
    places, residuals = (
        np.arange(len(order)),
        own["observed"].values[order] - rates.to_numpy()[order],
    )
    ax.plot(places, rates.iloc[order], "_", color=ink(), markersize=6, label="reconstruction")
    # The residual has a band of its own below the bars, on the same scale.
    top = ax.get_ylim()[1]
    level = -max(residuals.max(), 0) - 0.05 * top
    ax.bar(places, residuals, 0.7, level, color=NEUTRAL, label="residual")
    ax.axhline(level, color=NEUTRAL, linewidth=0.5)
    ax.set_yticks([tick for tick in ax.get_yticks() if 0 <= tick < top])
    ax.set(ylim=(level + min(residuals.min(), 0) - 0.03 * top, top), ylabel="count")
    ax.yaxis.set_major_formatter(number)
    cosines = f"cosine {float(own['cosine']):.3f}, expected {float(own['expected_cosine']):.3f}"
    legend_above(ax, f"{plain(doc)}: {cosines}")
    return ax


def _bars(values: pd.Series, ax: Axes | None, highest: float = 0) -> tuple[Axes, np.ndarray]:
    """The Axes, and the terms' positions from left to right."""
    ax, channels = axes_for(ax, widen=1.8), channels_of(values.index)
    if channels is None:
        order = np.sort(np.argsort(-values.to_numpy(), kind="stable")[:_MOST_BARS])
        colors, ticks = "C0", [plain(term, 12) for term in values.index[order]]
    else:
        order = values.index.get_indexer(channels.index)
        colors, ticks = channels["color"], list(channels["tick"])
    places, top = np.arange(len(order)), 1.25 * max(values.max(), highest, 1e-300)
    ax.bar(places, values.iloc[order], 0.7, color=colors)
    room = min(ax.figure.bbox.width / ax.figure.dpi * 9, _MOST_TICKS)
    step = int(-(-len(order) // room))
    size = "xx-small" if len(order) > room / 2 else "small"
    ax.set_xticks(places[::step], ticks[::step], rotation=90, size=size, family="monospace")
    ax.tick_params(axis="x", length=0)
    ax.set(xlim=(-1, len(order)), ylim=(0, top))
    ax.grid(visible=False, axis="x")
    if channels is not None:
        for band, own in channels.assign(at=places).groupby("band", sort=False):
            ends = own["at"].min() - 0.3, own["at"].max() + 0.3
            ax.plot(
                ends,
                [0.86 * top] * 2,
                color=own["color"].iloc[0],
                linewidth=5,
                solid_capstyle="butt",
            )
            ax.text(np.mean(ends), 0.9 * top, str(band), ha="center", size="small")
    return ax, order
