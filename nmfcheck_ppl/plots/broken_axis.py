"""An x axis that skips its empty stretches, for values that lie far from their null."""

from collections.abc import Iterable
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.interpolate import make_interp_spline

from .axes import ink, number

_GAP, _MARGIN = 0.2, 0.12  # on the page, as shares of the widest sample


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
    to_page, to_data = map(partial(make_interp_spline, k=1), (knots, places), (places, knots))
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
