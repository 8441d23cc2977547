"""A fit's topics, how the documents use them, and how k and the fit itself were reached."""

import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ..data.labels import as_column, show, show_some
from ..fits.fit import Fit, described_fit, metadata_beside, topic_table
from ..results.inference_data import InferenceData, group
from ..runtime.arguments import whole_number
from .axes import (
    axes_for,
    ink,
    label_rows,
    legend_above,
    number,
    percent_axis,
    pick,
    plain,
    topic_colors,
)

MOST_TOPICS = 50  # rows that one page has room for
_MOST_COLUMNS = 600  # about one for each pixel
_LEGEND_ROWS, _MOST_IN_LEGEND = 13, 26  # two columns as tall as the plot
_MOST_GROUP_LABELS = 24  # more slanted labels than this overlap
_SELECT_K_COLUMNS = ["difference", "difference_se", "recommended"]


def plot_top_terms(
    fit: Fit | InferenceData, topic: Any = None, *, n: int = 10, ax: Axes | None = None
) -> Axes:
    """Draw each topic's share of the counts beside its top terms, or one topic's terms.

    Parameters
    ----------
    fit : Fit or InferenceData
    topic : label, optional
        Draw the probabilities of this topic's terms. By default, the 50 largest topics are shown.
    n : int
        The most terms for each topic.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> ax = nc.plot_top_terms(idata, n=5)
    """
    fit, n = described_fit(fit), whole_number(n, "n", 1)
    colors = topic_colors(fit.k)
    if topic is not None:
        position = pick(topic, "topic", fit.labels[2])
        weights = fit.factors.isel(topic=position).to_series()
        top = weights.nlargest(n) / weights.sum()
        ax = axes_for(ax, len(top))
        ax.barh(label_rows(ax, top.index), top, color=colors[position])
        percent_axis(ax, "share of the topic")
        ax.set_title(f"Topic {plain(topic)}")
    else:
        table = topic_table(fit, n)
        shown = largest(table["share"].to_numpy(), MOST_TOPICS)
        ax = axes_for(ax, len(shown), widen=1.4)
        rows = label_rows(ax, table.index[shown])
        ax.barh(rows, table["share"].iloc[shown], color=colors[shown])
        for row, (_, terms) in zip(rows, fit.top_terms(n).iloc[:, shown].items(), strict=True):
            ax.annotate(
                one_line(terms), (1.03, row), xycoords=ax.get_yaxis_transform(), va="center",
                size="small",
            )  # fmt: skip
        percent_axis(ax, "share of the counts", n_ticks=3)
        ax.set_title("Topics" if len(shown) == fit.k else f"The {len(shown)} largest topics")
    return ax


def plot_structure(fit: Fit | InferenceData, by: Any = None, *, ax: Axes | None = None) -> Axes:
    """Draw each document's topic proportions as a stacked bar, group by group.

    Documents are ordered by their main topic, and empty ones are left out. Past 600 documents,
    neighbours are averaged; up to 24 are named, unless they are grouped.

    Parameters
    ----------
    fit : Fit or InferenceData
    by : str, Series or array_like, optional
        Each document's group, or the name of a metadata column.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> ax = nc.plot_structure(idata, by="era")
    """
    source, fit = fit, described_fit(fit)
    shares = fit.shares.values
    kept = ~np.isnan(shares[:, 0])
    shares, labels = shares[kept], _labels(metadata_beside(source), by, fit.labels[0])[kept]
    # Text keeps the documents' order, in which eras and stages usually come.
    codes, names = pd.factorize(labels, sort=not pd.api.types.is_string_dtype(labels.to_numpy()))
    order = np.lexsort([-shares.max(axis=1), shares.argmax(axis=1), codes])
    bounds = np.append(0, np.bincount(codes).cumsum())
    edges = np.union1d(bounds, np.linspace(0, len(order), _MOST_COLUMNS + 1).astype(int))
    columns = np.add.reduceat(shares[order], edges[:-1]) / np.diff(edges)[:, None]

    ax = axes_for(ax, widen=1.6)
    layers = ax.stackplot(
        edges, np.vstack([columns, columns[-1]]).T, step="post", colors=topic_colors(fit.k),
        linewidth=0, antialiased=False, rasterized=True,
    )  # fmt: skip
    named = largest(shares.sum(axis=0), _MOST_IN_LEGEND)
    ax.legend(
        [layers[i] for i in named], [plain(topic, 14) for topic in fit.labels[2][named]],
        title="topic" if len(named) == fit.k else "largest topics", loc="upper left",
        bbox_to_anchor=(1, 1), ncols=-(-len(named) // _LEGEND_ROWS), frameon=False,
        fontsize="small", handlelength=1, columnspacing=1, labelspacing=0.25,
    )  # fmt: skip
    ax.set(xlim=(0, len(order)), ylim=(0, 1), xticks=[], ylabel="topic proportion")
    ax.set_xlabel(f"{len(order):,} documents")
    ax.set_title("Structure" if by is None else f"Structure by {plain(labels.name or 'group')}")
    ax.grid(visible=False)
    if by is not None:
        _mark_groups(ax, names, bounds)
    elif len(order) <= _MOST_GROUP_LABELS:
        _mark_groups(ax, labels.index[order], edges)
    return ax


def plot_select_k(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw how far each k falls short of the best held-out log-likelihood.

    Parameters
    ----------
    table : pandas.DataFrame
        From `select_k`.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> ax = nc.plot_select_k(nc.select_k(X, range(1, 7), test=False, seed=0))
    """
    if not isinstance(table, pd.DataFrame) or not set(_SELECT_K_COLUMNS) <= set(table):
        raise ValueError(f"Expected the table of select_k(), with the columns {_SELECT_K_COLUMNS}.")
    table = table.set_index("k") if "k" in table else table  # as when read back from a CSV file
    ax = axes_for(ax)
    ax.errorbar(
        table.index, table["difference"], table["difference_se"], marker="o", color="C0",
        label="±1 standard error",
    )  # fmt: skip
    for k, difference in table.loc[table["recommended"], "difference"].items():
        ax.plot(
            k, difference, "o", color=ink(), markersize=13, markerfacecolor="none",
            markeredgewidth=1.5, label=f"recommended: k = {k}",
        )  # fmt: skip
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.yaxis.set_major_formatter(number)
    ax.set(xlabel="number of topics, k", ylabel="difference from the best")
    legend_above(ax, "Held-out log-likelihood")
    return ax


def plot_fit_progress(fit: Fit | InferenceData, *, ax: Axes | None = None) -> Axes:
    """Draw how the winning start's deviance approached its last value.

    Parameters
    ----------
    fit : Fit or InferenceData
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> ax = nc.plot_fit_progress(nc.fit(X, 2, seed=0))
    """
    if not isinstance(fit, Fit):
        fit = Fit.from_dataset(group(fit, "fit", "check()"))
    if fit.history is None or fit.history.empty:
        raise ValueError("This fit has no history: it was made elsewhere, not by fit().")
    deviance = fit.history["deviance"].to_numpy()
    gaps = deviance - deviance[-1]
    ax = axes_for(ax)
    # Linear near zero, since the last gap is zero and a MAP fit's may be negative.
    largest = np.abs(gaps[np.isfinite(gaps)]).max(initial=0) or 1
    ax.set_yscale("symlog", linthresh=10 ** (np.ceil(np.log10(largest)) - 5))
    ax.plot(gaps, ".-", color="C0")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.yaxis.set_major_formatter(number)
    status = "Converged" if fit.converged else "Not converged"
    ax.set(xlabel="iteration", ylabel="deviance above the last")
    ax.set_title(f"{status} at a deviance of {number(deviance[-1])}")
    return ax


def largest(sizes: np.ndarray, n: int) -> np.ndarray:
    """The positions of the `n` largest, in their own order."""
    return np.sort(np.argsort(-sizes, kind="stable")[:n])


def one_line(terms: Iterable[Any], prefix: str = "", width: int = 72) -> str:
    text = prefix + ", ".join(plain(term, 20) for term in terms)
    return textwrap.shorten(text, width, placeholder=" …")


def _labels(metadata: pd.DataFrame | None, by: Any, docs: pd.Index) -> pd.Series:
    if by is None:
        return pd.Series(0, docs)
    if np.isscalar(by):
        if metadata is None:
            raise ValueError(
                f"No metadata is kept here. Pass the labels: by=counts.metadata[{show(by)}]."
            )
        by = metadata.iloc[:, pick(by, "by", metadata.columns)]
    labels = as_column(by, docs, "grouping")
    if labels.hasnans:
        raise ValueError(f"These documents have no group: {show_some(docs[labels.isna()])}.")
    return labels


def _mark_groups(ax: Axes, names: pd.Index, bounds: np.ndarray) -> None:
    """Rule the groups off, and name as many as have room, the largest first."""
    middles = (bounds[:-1] + bounds[1:]) / 2
    named: list[int] = []
    for i in np.argsort(-np.diff(bounds), kind="stable"):
        if (np.abs(middles[named] - middles[i]) >= bounds[-1] / _MOST_GROUP_LABELS).all():
            named.append(i)
    named.sort()
    texts = [plain(name, 18) for name in names[named]]
    ax.set_xticks(
        middles[named], texts, rotation=40, ha="right", rotation_mode="anchor", size="small"
    )
    if len(names) <= _MOST_GROUP_LABELS:
        ax.vlines(bounds[1:-1], 0, 1, color=ax.get_facecolor(), linewidth=3)
