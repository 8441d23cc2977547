"""What the plots share: their Axes, colours, plain-text labels, and an axis that skips gaps."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.font_manager import FontProperties
from matplotlib.ticker import MaxNLocator
from scipy.interpolate import make_interp_spline

from ..runtime.arguments import one_of

NEUTRAL = "0.6"
_SHADES = (0.0, 0.5, -0.4, 0.25, -0.2)  # towards white, or if negative towards black
_GAP, _MARGIN = 0.2, 0.12  # on the page, as shares of the widest sample


def axes_for(ax: Axes | None, n_rows: int = 0, *, widen: float = 1) -> Axes:
    """`ax`, or a new one that is tall enough for `n_rows` labelled rows."""
    if ax is not None:
        return ax
    from matplotlib import pyplot  # it picks a backend, which the report does without

    width, height = mpl.rcParams["figure.figsize"]
    size = widen * width, max(height, height_for(n_rows))
    return pyplot.subplots(figsize=size, layout="constrained")[1]


def height_for(n_rows: int) -> float:
    """A figure's height in inches: the rows, and room for a title, an axis and a legend."""
    points = FontProperties(size=mpl.rcParams["ytick.labelsize"]).get_size_in_points()
    return (n_rows + 6) * 1.45 * points / 72


def ink() -> Any:
    """The colour of observed values: the style's own for text, so it shows on any background."""
    return mpl.rcParams["text.color"]


def topic_colors(k: int) -> np.ndarray:
    """The style's colour cycle, and then lighter and darker rounds of it."""
    cycle = np.array([to_rgb(c) for c in mpl.rcParams["axes.prop_cycle"].by_key()["color"]])
    rounds = [cycle * (1 - abs(shade)) + max(shade, 0) for shade in _SHADES]
    return np.resize(np.vstack(rounds), (k, 3))


def plain(label: Any, width: int = 28) -> str:
    """A user's label on one short line, which matplotlib will not read as mathematics."""
    text = "".join(c if c.isprintable() else " " for c in str(label))
    if len(text) > width:  # ids often differ only in their ends
        tail = width // 3
        text = f"{text[: width - tail - 1]}…{text[-tail:]}"
    return text.replace("$", r"\$")


def number(value: float, _tick: float = 0) -> str:
    """Four digits, or all of a whole part that is longer. It also serves as a tick formatter."""
    text = f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.4g}"
    return text.replace("-", "\N{MINUS SIGN}")


def percent_axis(ax: Axes, label: str, n_ticks: int = 4) -> None:
    ax.xaxis.set_major_formatter(lambda value, _: f"{100 * value:.3g}%")
    ax.locator_params(axis="x", nbins=n_ticks)
    ax.set(xlim=(0, None), xlabel=label)


def label_rows(ax: Axes, labels: Iterable[Any]) -> np.ndarray:
    """Give each label a row, the first at the top, and return the rows' positions."""
    texts = [plain(label) for label in labels]
    rows = np.arange(len(texts))
    ax.set_yticks(rows, texts)
    ax.set_ylim(len(texts) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.grid(visible=False, axis="y")
    return rows


def legend_above(ax: Axes, title: str) -> None:
    """A title, and under it a legend of one row, where it cannot hide any data."""
    legend = ax.legend(
        loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, frameon=False, fontsize="small",
        borderaxespad=0, columnspacing=1.2, handlelength=1.4, handletextpad=0.5,
    )  # fmt: skip
    ax.set_title(title, pad=2.4 * legend.prop.get_size_in_points())


def pick(value: Any, name: str, choices: Iterable[Any]) -> int:
    """The position of `value` among `choices`."""
    labels = np.asarray(choices).tolist()
    one_of(value, name, labels)
    return labels.index(value)


def skip_gaps(ax: Axes, samples: Iterable[np.ndarray]) -> None:
    """Shrink each gap that is wider than any sample, and mark it. Data keep their own units."""
    ranges = sorted((float(sample.min()), float(sample.max())) for sample in samples)
    widest = max(high - low for low, high in ranges)
    stretches = [list(ranges[0])]
    for low, high in ranges[1:]:
        if low - stretches[-1][1] > widest:
            stretches.append([low, high])
        else:
            stretches[-1][1] = max(high, stretches[-1][1])
    if len(stretches) == 1 or widest <= 1e-9 * np.abs(ranges).max():
        return

    knots = (np.array(stretches) + np.array([-1, 1]) * _MARGIN * widest).ravel()
    lengths = np.diff(knots)
    lengths[1::2] = _GAP * widest
    places = np.append(0, lengths.cumsum())
    to_page, to_data = map(
        partial(make_interp_spline, k=1), (knots, places), (places, knots), strict=True
    )
    ax.set_xscale("function", functions=(to_page, to_data))
    ax.set_xlim(knots[0], knots[-1])

    ticks, texts = [], []
    for (low, high), length in zip(stretches, lengths[::2], strict=True):
        n_labels = 6 if max(-low, high) < 1000 else 4  # that the whole axis has room for
        values = _ticks(low, high, n_labels * length / places[-1])
        ticks += values
        # Narrow stretches of large numbers need more than four digits.
        texts += [f"{v:,.10g}" if len(values) > 1 else number(v) for v in values]
    ax.set_xticks(ticks, [text.replace("-", "\N{MINUS SIGN}") for text in texts])
    ax.set_xticks([], minor=True)
    for middle in knots[1:-1].reshape(-1, 2).mean(axis=1):
        ax.axvline(middle, color=ink(), linestyle=":", linewidth=0.8, alpha=0.5)
        ax.text(
            middle, 0, "//", transform=ax.get_xaxis_transform(), ha="center", va="center",
            size="large", bbox={"facecolor": ax.figure.get_facecolor(), "linewidth": 0, "pad": 1},
        )  # fmt: skip


def _ticks(low: float, high: float, room: float) -> list[float]:
    """About `room` round values within the stretch, or else its middle."""
    if high == low or room < 1.5:
        return [(low + high) / 2]
    values = MaxNLocator(round(room) + 1, steps=[1, 2, 5, 10], min_n_ticks=2).tick_values(low, high)
    return [value for value in values if low <= value <= high]
