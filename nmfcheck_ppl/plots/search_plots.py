"""How a fit was reached: the choice of k, and the solver's progress."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ..fits.fit import Fit
from ..results.inference_data import InferenceData
from .axes import axes_for, ink, legend_above, number, plain_numbers
from .topic_plots import as_fit

_COLUMNS = ["difference", "difference_se", "recommended"]


def plot_select_k(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw how far each k falls short of the best held-out log-likelihood.

    Parameters
    ----------
    table : pandas.DataFrame
        From `select_k`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> ax = nc.plot_select_k(nc.select_k(X, range(1, 7), test=False, seed=0))
    """
    if not isinstance(table, pd.DataFrame) or not set(_COLUMNS) <= set(table):
        raise ValueError(f"Expected the table of select_k(), with the columns {_COLUMNS}.")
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
    ax.yaxis.set_major_formatter(plain_numbers())
    ax.set(xlabel="number of topics, k", ylabel="difference from the best")
    legend_above(ax, "Held-out log-likelihood")
    return ax


def plot_fit_progress(fit: Fit | InferenceData, *, ax: Axes | None = None) -> Axes:
    """Draw how the winning start's deviance approached its last value.

    Parameters
    ----------
    fit : Fit or InferenceData
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> ax = nc.plot_fit_progress(nc.fit(X, 2, seed=0))
    """
    fit = as_fit(fit)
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
    ax.yaxis.set_major_formatter(plain_numbers())
    status = "Converged" if fit.converged else "Not converged"
    ax.set(xlabel="iteration", ylabel="deviance above the last")
    ax.set_title(f"{status} at a deviance of {number(deviance[-1])}")
    return ax
