"""Statistics against their null distributions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from scipy.stats import kstwo

from ..checks.bootstrap.outcome import nulls_of
from ..checks.bootstrap.pvalues import deviation
from ..results.inference_data import InferenceData, group
from .axes import NEUTRAL, axes_for, ink, label_rows, legend_above, number, pick, plain, skip_gaps

_MADE_BY = {"bootstrap": "bootstrap() or check()", "predictive": "predictive_checks() or check()"}
_N_BINS = 20


def plot_bootstrap(
    idata: InferenceData, statistic: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw both levels of the bootstrap, and the observed value.

    The shift between the levels is the bias that the default test removes. The axis is broken
    where the values lie far apart. If the test also asked a fit of fewer topics, each fit's
    replicates are drawn instead, corrected for bias, and as their distance from the data.

    Parameters
    ----------
    idata : InferenceData
        From `bootstrap` or `check`.
    statistic : str, optional
        The default is the one that the verdict rests on.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> ax = nc.plot_bootstrap(idata, "dispersion")
    """
    test = _one_statistic(idata, "bootstrap", statistic)
    if "reduced_outer" in test:
        return _against_two_nulls(axes_for(ax), test)
    levels = {"replicates": test["outer"], "their replicates": test["inner"]}
    return _against_null(axes_for(ax), "Bootstrap", test, levels)


def plot_predictive(
    idata: InferenceData, statistic: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw a statistic of the data and of its replicates, over the posterior draws.

    Parameters
    ----------
    idata : InferenceData
        From `predictive_checks` or `check`.
    statistic : str, optional
        The default is the first, the dispersion.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> ax = nc.plot_predictive(idata)
    """
    test = _one_statistic(idata, "predictive", statistic)
    replicates = {"replicates": test["replicated"]}
    return _against_null(axes_for(ax), "Posterior predictive", test, replicates)


def plot_bootstrap_vs_predictive(idata: InferenceData, *, ax: Axes | None = None) -> Axes:
    """Draw each statistic's z under the bootstrap and under the posterior predictive check.

    A hollow marker is a statistic whose p-value is withheld. The axis is logarithmic beyond 2.

    Parameters
    ----------
    idata : InferenceData
        From `check`.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> ax = nc.plot_bootstrap_vs_predictive(idata)
    """
    tests = {name: group(idata, name, made_by) for name, made_by in _MADE_BY.items()}
    first, second = (test.indexes["statistic"] for test in tests.values())
    names = first.union(second, sort=False)
    ax = axes_for(ax, len(names))
    label_rows(ax, names)
    ax.axvspan(-2, 2, color=NEUTRAL, alpha=0.25, linewidth=0)
    for i, (name, test) in enumerate(tests.items()):
        z, is_withheld = test["z"].values, test["p_value"].isnull().values
        rows = names.get_indexer(test.indexes["statistic"]) + 0.3 * (i - 0.5)
        style: dict[str, Any] = {"marker": "oD"[i], "color": f"C{i}", "linestyle": ""}
        ax.hlines(rows, 0, z, color=f"C{i}", linewidth=1)
        ax.plot(z[~is_withheld], rows[~is_withheld], label=name, **style)
        ax.plot(z[is_withheld], rows[is_withheld], markerfacecolor=ax.get_facecolor(), **style)
    if any(test["p_value"].isnull().any() for test in tests.values()):
        ax.plot([], [], "o", color=NEUTRAL, markerfacecolor="none", label="p withheld")
    ax.set_xscale("symlog", linthresh=2)
    low, high = ax.dataLim.intervalx
    marks = np.array([2, *10 ** np.arange(1, np.log10(max(-low, high, 1) * 1.5))])
    ax.set_xticks([*-marks, 0, *marks])
    ax.set_xlim(1.5 * low, 1.5 * high)
    ax.xaxis.set_major_formatter(number)
    ax.set_xlabel("z (the band is ±2)")
    legend_above(ax, "Distance from the null")
    return ax


def plot_pp(p_values: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the distribution of p-values against the uniform, which a true model gives.

    Above the diagonal, small p-values are too common. Independent uniform values stay wholly
    inside the band 95% of the time; with several sets, it is that of the smallest.

    Parameters
    ----------
    p_values : array_like, or a dict or DataFrame of them
        P-values or PIT values, such as ``idata["held_out"]["pit"]``. NaN is left out.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> ax = nc.plot_pp([0.02, 0.31, 0.48, 0.77, 0.93])
    """
    is_named = isinstance(p_values, Mapping | pd.DataFrame)
    named = p_values if is_named else {"observed": p_values}
    sets = {name: np.asarray(values, float).ravel() for name, values in named.items()}
    sets = {name: values[~np.isnan(values)] for name, values in sets.items()}
    if not sets or not all(len(v) and v.min() >= 0 and v.max() <= 1 for v in sets.values()):
        raise ValueError("p_values must hold at least one number, and all between 0 and 1.")
    ax = axes_for(ax)
    ends, reach = np.array([0, 1]), kstwo.ppf(0.95, min(map(len, sets.values())))
    band = ax.fill_between(ends, ends - reach, ends + reach, color=NEUTRAL, alpha=0.25, linewidth=0)
    ax.plot(ends, ends, color=NEUTRAL, linewidth=1)
    curves = [ax.ecdf(values, color=f"C{i}") for i, values in enumerate(sets.values())]
    ax.legend([*curves, band], [*map(plain, sets), "uniform, 95% band"], loc="lower right")
    ax.set(xlim=(0, 1), ylim=(0, 1), xlabel="nominal level", ylabel="share at or below it")
    ax.set_title("P-P plot")
    return ax


def _one_statistic(idata: InferenceData, name: str, statistic: str | None) -> xr.Dataset:
    test = group(idata, name, _MADE_BY[name])
    position = 0 if statistic is None else pick(statistic, "statistic", test["statistic"])
    return test.isel(statistic=position)


def _against_two_nulls(ax: Axes, test: xr.Dataset) -> Axes:
    """The data have a value under each fit, so both are put at 0."""
    ks = test.attrs["k"], int(test["supported_topics"])
    distances = {
        f"k = {k}": xr.DataArray(null.outer - null.outer.mean() - deviation(*null))
        for k, null in zip(ks, nulls_of(test), strict=True)
    }
    _against_null(ax, "Bootstrap", test.assign(observed=0.0), distances)
    ax.set_xlabel(f"{ax.get_xlabel()}, relative to the data's (between the two fits is a pass)")
    return ax


def _against_null(ax: Axes, check: str, test: xr.Dataset, nulls: dict[str, xr.DataArray]) -> Axes:
    name, z = plain(test["statistic"].item()), float(test["z"])
    samples = {label: v.values.ravel() for label, v in (nulls | {"data": test["observed"]}).items()}
    samples = {label: v[np.isfinite(v)] for label, v in samples.items() if np.isfinite(v).any()}
    width = max(map(np.ptp, samples.values()), default=0) / _N_BINS
    for i, (label, values) in enumerate(samples.items()):
        color = ink() if label == "data" else f"C{i}"
        if np.ptp(values) <= max(width / 2, 1e-9 * abs(values[0])):
            ax.axvline(values.mean(), color=color, linewidth=2, label=label)
            continue
        is_whole = (values == values.round()).all()
        step = max(round(width), 1) if is_whole else width
        edges = step * np.arange(values.min() // step, values.max() // step + 2) - is_whole / 2
        density = np.histogram(values, edges, density=True)[0]
        ax.stairs(density, edges, fill=True, color=color, alpha=0.55, label=label)
    skip_gaps(ax, samples.values())
    ax.set(xlabel=name, ylabel="density", yticks=[])
    evidence = "p-value withheld" if test["p_value"].isnull() else f"z = {z:+.1f}"
    legend_above(ax, f"{check}: {evidence}")
    return ax
