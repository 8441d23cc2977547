"""How many cells hold each count, beside what each family expects."""

from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from ..families.family import as_family
from ..results.inference_data import InferenceData, group
from .axes import NEUTRAL, axes_for, number

_MARKERS = "os^vDPX"


def plot_rootogram(idata: InferenceData, *, ax: Axes | None = None) -> Axes:
    """Draw how many held-out cells hold each count, and how many each family of counts expects.

    The scale is the square root, on which chance moves every bar about equally. The zeros are left
    out where they would dwarf the rest. The tested family has a line.

    Parameters
    ----------
    idata : InferenceData
        From `bootstrap` or `check`, with a family of counts.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> ax = nc.plot_rootogram(idata)
    """
    trials = group(
        idata, "trials", "bootstrap() or check(), on topics and on enough documents to hold out"
    )
    if "observed" not in trials:
        raise ValueError("A rootogram needs a family of counts.")
    trials, edges = trials.isel(trial=trials["k"] == trials["k"].min()), trials["count"].values
    labels = [f"{a}" if b == a + 1 else f"{a}-{b - 1}" for a, b in pairwise(edges)]
    first = int(trials["observed"][0] > trials["observed"][1:].sum())
    ax, places = axes_for(ax), np.arange(first, len(edges))
    ax.bar(places, trials["observed"][first:], color=NEUTRAL, alpha=0.45, label="observed")
    shifts = np.linspace(-0.28, 0.28, trials.sizes["trial"])
    for i, shift in enumerate(shifts):
        trial = trials.isel(trial=i)
        name = as_family(trial["family"].item()).noise.replace(" noise", "")
        name += " (your model)" * (not trial["gain"])
        ax.plot(
            places + shift, trial["expected"][first:], color=f"C{i}", marker=_MARKERS[i % 7],
            markersize=4, linewidth=1, linestyle="" if trial["gain"] else "-", label=name,
        )  # fmt: skip
    ax.set_yscale("function", functions=(lambda n: np.sqrt(np.maximum(n, 0)), np.square))
    ax.set_ylim(0, None)
    ticks = np.linspace(0, np.sqrt(ax.get_ylim()[1]), 6)[:-1] ** 2
    ax.set_yticks([float(f"{tick:.1g}") for tick in ticks])
    ax.yaxis.set(major_formatter=number, minor_locator=NullLocator())
    slant = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if len(places) > 6 else {}
    ax.set_xticks(places, [*labels, f"{edges[-1]}+"][first:], **slant)  # type: ignore[arg-type]
    ax.set(xlabel="count", ylabel="held-out cells (square-root scale)", title="Rootogram")
    ax.legend(frameon=False, fontsize="x-small")
    return ax
