"""The report's plots: those that a result has the groups for, as images inside the page."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import matplotlib.style
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from ..checks.resampling.descriptions import topics
from ..plots.axes import height_for
from ..plots.conclusions import plot_topics
from ..plots.noise_plot import plot_rootogram
from ..plots.nulls import plot_bootstrap, plot_bootstrap_vs_predictive, plot_pp, plot_predictive
from ..plots.places import plot_mean_variance, plot_mimno_blei, plot_misfit
from ..plots.spectra import plot_exposures, plot_spectrum
from ..plots.topic_plots import plot_fit_progress, plot_structure
from ..results.inference_data import InferenceData, groups_of

_SIZE = 5.2, 3.6  # inches: narrow enough to read on a phone
_STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "svg.fonttype": "none",  # the browser sets the text, so labels in any script show
    "svg.hashsalt": "nmfcheck",  # one result, one page
}
_N_ROWS, _MOST_TOPICS = 15, 6

Plots = Iterator[tuple[Callable[..., Any], str]]  # each with its caption


class Image(NamedTuple):
    title: str
    caption: str
    uri: str


def images(plots: Plots) -> list[Image]:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        return [_image(*plot) for plot in plots]


def topic_plots(idata: InferenceData, groupings: list[pd.Series], alpha: float) -> Plots:
    groups = groups_of(idata)
    if "cosine" in groups.get("exposures", ()):
        yield from _exposure_plots(idata, groups["exposures"])
        if groups["fit"].attrs["n_fixed"] == groups["fit"].sizes["topic"]:
            return
    if "stability" in groups:
        yield (
            partial(plot_topics, idata, n=3, alpha=alpha),
            "Each topic's share, and whether halves of the documents find it again.",
        )
    if "fit" in groups:
        yield (
            partial(plot_structure, idata, groupings[0] if groupings else None),
            "How much of each topic the documents use.",
        )
    if "stability" in groups:
        for topic in topics(idata).query("replicates")["share"].nlargest(_MOST_TOPICS).index:
            yield (
                partial(plot_topics, idata, topic, alpha=alpha),
                "A term whose interval lies to the right of 0 sets this topic apart.",
            )


def _exposure_plots(idata: InferenceData, exposures: xr.Dataset) -> Plots:
    yield partial(plot_exposures, idata), "How much of each topic the documents need."
    shortfalls = (exposures["expected_cosine"] - exposures["cosine"]).to_series()
    if "observed" in exposures:
        yield (
            partial(plot_spectrum, idata, doc=shortfalls.idxmax()),
            "The document whose reconstruction falls furthest short of the expected cosine.",
        )
    if exposures["unexplained"].any():
        yield (
            partial(plot_spectrum, exposures["residual"]),
            "What the unexplained documents hold beyond their reconstruction.",
        )


def check_plots(idata: InferenceData, alpha: float) -> Plots:
    groups = groups_of(idata)
    if "bootstrap" in groups:
        yield (
            partial(plot_bootstrap, idata),
            "Under a true model, the data lie among one fit's replicates, or between the two fits'."
            if "reduced_outer" in groups["bootstrap"]
            else "Under a true model, the data lie among the replicates. The gap between the two "
            "sets is the bias that comes from refitting.",
        )
    if "symptoms" in groups and groups["symptoms"].sizes["bin"]:
        yield (
            partial(plot_mean_variance, idata),
            "Points above the line are cells that vary more than the family allows.",
        )
    if "observed" in groups.get("trials", ()):
        yield (
            partial(plot_rootogram, idata),
            "How many held-out cells hold each count. A family that fits is at the bars' tops.",
        )
    for by, kind in (("term", "terms"), ("doc", "documents")) if "misfit" in groups else ():
        yield (
            partial(plot_misfit, idata, by, n=_N_ROWS, alpha=alpha),
            f"The {kind} with the largest shares of the excess variance.",
        )
    if "predictive" in groups:
        yield (
            partial(plot_predictive, idata),
            "The data and their replicates, each measured against the same posterior draws. "
            "This check is conservative, because the posterior has seen the data.",
        )
    if groups.keys() >= {"bootstrap", "predictive"}:
        yield (
            partial(plot_bootstrap_vs_predictive, idata),
            "Every statistic, in standard deviations from its null. z is evidence, not size.",
        )
    if "mimno_blei" in groups:
        for by in ("doc", *groups["mimno_blei"].indexes.get("grouping", ())):
            yield (
                partial(plot_mimno_blei, idata, by=by, n=_N_ROWS),
                "The topic with the largest z. A term to the right of its band is bunched in "
                f"some {'documents' if by == 'doc' else 'groups'}.",
            )
    if "held_out" in groups:
        yield (
            partial(plot_pp, {"held-out cells": groups["held_out"]["pit"]}),
            "Where counts that the posterior has not seen fall in their predictive "
            "distributions. A true model follows the diagonal; on sparse counts, so do others.",
        )
    if "history_deviance" in groups.get("fit", ()):
        yield partial(plot_fit_progress, idata), "The progress of the best start."


def _image(plot: Callable[..., Any], caption: str) -> Image:
    figure = Figure(_SIZE, layout="constrained")
    ax = plot(ax=figure.subplots())
    figure.set_figheight(max(_SIZE[1], height_for(len(ax.get_yticks()))))
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", dpi=200, metadata={"Date": None})
    uri = f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
    return Image(ax.get_title().replace(r"\$", "$"), caption, uri)
