"""The topics that stand, their terms, and how they vary with the metadata, all with intervals."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from ..checks.resampling.descriptions import topic_terms, topics
from ..checks.resampling.regression import Regression
from ..results.inference_data import InferenceData
from ..runtime.arguments import whole_number
from .axes import (
    NEUTRAL,
    axes_for,
    ink,
    label_rows,
    legend_above,
    percent_axis,
    pick,
    plain,
    topic_colors,
)
from .topic_plots import MOST_TOPICS, largest, one_line

_MOST_CURVES, _MOST_LEVELS, _N_POINTS = 6, 30, 60


def plot_topics(
    idata: InferenceData,
    topic: Any = None,
    *,
    n: int = 10,
    alpha: float = 0.05,
    ax: Axes | None = None,
) -> Axes:
    """Draw each topic's share and whether it replicates, or the terms that set one topic apart.

    Parameters
    ----------
    idata : InferenceData
        From `resample` or `check`.
    topic : label, optional
        Draw this topic's terms. By default, the 50 largest topics are shown.
    n : int
        The most terms for each topic.
    alpha : float
        The intervals miss this often.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> ax = nc.plot_topics(idata)
    """
    table, terms = topics(idata, alpha=alpha), topic_terms(idata, n, alpha=alpha)
    if topic is not None:
        position = pick(topic, "topic", table.index)
        own, note = terms.loc[table.index[position]], table["note"].iloc[position]
        ax = axes_for(ax, len(own))
        ends, color = own[["log2_fold", "fold_lower", "fold_upper"]], topic_colors(len(table))
        _dots(ax, label_rows(ax, own.index), ends, color=color[position])
        ax.axvline(0, color=ink(), linewidth=0.8)
        ax.set_xlabel("log2 fold against the other topics")
        ax.set_title(f"Topic {plain(topic)}{f' ({plain(note)})' if note else ''}")
        return ax

    shown = table.iloc[largest(table["share"].to_numpy(), MOST_TOPICS)]
    ax = axes_for(ax, len(shown), widen=1.4)
    rows, ends = label_rows(ax, shown.index), shown[["share", "share_lower", "share_upper"]]
    is_judged = shown["agreement"].notna()
    kinds: list[tuple[Any, dict[str, Any]]] = [
        (shown["replicates"], {"color": "C0", "label": "replicates"}),
        (is_judged & ~shown["replicates"], {"color": NEUTRAL, "mfc": "none", "label": "does not"}),
        (~is_judged, {"color": NEUTRAL, "label": "not tested"}),
    ]
    for members, style in kinds:
        if members.any():
            _dots(ax, rows[members], ends[members], **style)
    for row, label, whole in zip(rows, shown.index, shown["splits"], strict=True):
        prefix = "" if whole is None else f"(splits {plain(whole, 12)}) "
        ax.annotate(
            one_line(terms.loc[label].index, prefix, 48), (1.03, row), va="center", size="small",
            xycoords=ax.get_yaxis_transform(),
        )  # fmt: skip
    percent_axis(ax, "share of the counts")
    legend_above(ax, "Topics" if len(shown) == len(table) else f"The {len(shown)} largest topics")
    return ax


def plot_topic_effects(
    idata: InferenceData,
    formula: str,
    by: str | None = None,
    *,
    topic: Any = None,
    alpha: float = 0.05,
    ax: Axes | None = None,
) -> Axes:
    """Draw the topics' expected shares against one column of the metadata, with intervals.

    Each point is the mean of what the regression of `topic_effects` predicts, if every document
    had that value and kept its other columns. That can be far from any real document, as for a
    party in years when it did not exist. A hollow point has no interval.

    Parameters
    ----------
    idata : InferenceData
        From `resample` or `check`.
    formula : str
        As for `topic_effects`.
    by : str, optional
        The column for the horizontal axis. The default is the formula's first.
    topic : label or list of labels, optional
        The default is the six largest topics, with those that replicate first.
    alpha : float
        The intervals miss this often.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> ax = nc.plot_topic_effects(idata, "bs(year, df=4)")
    """
    regression, table = Regression.of(idata, formula), topics(idata)
    names = regression.columns
    if not names:
        raise ValueError(f"The formula {formula!r} names no column of the metadata to draw.")
    by = names[0 if by is None else pick(by, "by", names)]
    if topic is None:
        chosen = np.sort(np.lexsort([-table["share"], ~table["replicates"]])[:_MOST_CURVES])
    else:
        wanted = topic if pd.api.types.is_list_like(topic) else [topic]
        chosen = np.array([pick(label, "topic", table.index) for label in wanted])
    is_curve, values = not regression.is_factor(by), pd.Index(regression.metadata[by].unique())
    values = values.sort_values()
    if is_curve and len(values) > _N_POINTS:
        values = pd.Index(np.linspace(values[0], values[-1], _N_POINTS))
    if not is_curve:
        whole_number(len(values), f"The number of groups in {by!r}", 1, _MOST_LEVELS)
    expected = regression.combinations(regression.mean_rows(by, values), values, alpha)

    ax, colors = axes_for(ax, widen=1.3), topic_colors(len(table))
    for i, position in enumerate(chosen):
        label, color = table.index[position], colors[position]
        middle, lower, upper = expected.loc[label].to_numpy().T[:3]
        name = one_line(table["terms"].iloc[position][:2], f"{plain(label, 12)}: ", 34)
        if table["agreement"].notna().iloc[position] and not table["replicates"].iloc[position]:
            name += " (does not replicate)"
        if is_curve:
            ax.plot(values, middle, color=color, label=name)
            ax.fill_between(values, lower, upper, color=color, alpha=0.18, linewidth=0)
        else:
            places = np.arange(len(values)) + 0.6 * ((i + 0.5) / len(chosen) - 0.5)
            reach = middle - lower, upper - middle
            ax.errorbar(places, middle, reach, fmt="o", color=color, markersize=4, label=name)
            is_unknown = np.isnan(lower)  # hollow, or they would look the most precise
            ax.plot(places[is_unknown], middle[is_unknown], "o", color=color, mfc="white", zorder=3)
    if not is_curve:
        texts = [plain(value, 18) for value in values]
        ax.set_xticks(range(len(values)), texts, rotation=30, ha="right", rotation_mode="anchor")
    ax.axhline(0, color=ink(), linewidth=0.8)
    drawn = expected["estimate"].loc[table.index[chosen]]  # a regression can pass 0 and 1
    ax.set_ylim(*np.clip(ax.get_ylim(), min(drawn.min(), 0) - 0.1, max(drawn.max(), 1) + 0.05))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    others = ", ".join(plain(name) for name in names if name != by)
    title = f"Topics by {plain(by)}" + f", at the same {others}" * bool(others)
    ax.set(xlabel=plain(by), ylabel="expected share of a document", title=title)
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
    return ax


def _dots(ax: Axes, rows: np.ndarray, ends: pd.DataFrame, **style: Any) -> None:
    middle, lower, upper = ends.to_numpy().T
    ax.errorbar(middle, rows, xerr=np.abs([middle - lower, upper - middle]), fmt="o", **style)
