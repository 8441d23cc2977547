"""Each document's and term's part in the misfit, from the bootstrap's own refits."""

from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
import xarray as xr
from scipy.stats import false_discovery_control

from ...fits.prediction import Prediction
from ...parameters.trimmed import Trimmed
from ...results.netcdf import attributes, storable
from ...statistics.dispersion import Excess, excess_of
from ...statistics.statistic import Measure
from .pvalues import correction_noise, without_bias
from .replicates import Tally

_MOST_BINS, _ITEMS_A_BIN = 5, 50
_KEPT_VALUES = 2_000_000  # of the documents' null, which a result keeps to test any grouping


def _scores(axis: int, prediction: Prediction) -> np.ndarray:
    return excess_of(prediction)[axis].score


def _totals(prediction: Prediction) -> np.ndarray:
    return np.column_stack(excess_of(prediction)[0].total())


TOTALS: dict[str, Measure] = {"total": _totals}
MEASURES: dict[str, Measure] = {"doc": partial(_scores, 0), "term": partial(_scores, 1)} | TOTALS
# Under fixed factors each row is a problem of its own, often with too few counts to repeat a term.
# Its deviance also notices single counts where the topics expect none.
FIXED_MEASURES: dict[str, Measure] = MEASURES | {"row_deviance": attrgetter("deviances")}


def null_moments(tally: Tally, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The outer replicates' mean and standard deviation, and the inner replicates' mean."""
    n = len(tally["refits"])
    outer, squares, inner = tally[f"{name}_sums"] / n
    return outer, np.sqrt(np.maximum(squares - outer**2, 0) * n / (n - 1)), inner


def item_group(observed: Prediction, tally: Tally, data: Trimmed) -> xr.Dataset:
    """The `misfit` group. Empty documents and terms have NaN."""
    totals = observed.counts.row_totals[0], observed.counts.column_totals[0]
    variables: dict[str, Any] = {}
    for axis, name in enumerate(("doc", "term")):
        own = excess_of(observed)[axis]
        outer, _, inner = null_moments(tally, name)
        scale = np.sqrt(own.variance[0])
        tested = "row_deviance" if axis == 0 and "row_deviance_pool" in tally else name
        z, null = _standardise(FIXED_MEASURES[tested](observed)[0], tally, tested)
        p_value = _pooled_p_values(z, null, totals[axis])
        weights = _weights(own) if tested == name else 1
        columns = {
            "excess": (own.score[0] - without_bias(outer, inner)) * scale,
            "size": own.size[0],
            "z": z,
            "p_value": p_value,
            "q_value": false_discovery_control(np.minimum(p_value / weights, 1)),
        }
        for column, values in columns.items():
            variables[f"{name}_{column}"] = name, data.frame.restore(values, axis, np.nan)
        if axis == 0:
            kept = tally["doc_pool"][: max(2, _KEPT_VALUES // len(z))]
            null_excess = data.frame.restore(((kept - outer) * scale).T.astype(np.float32), 0)
            variables["doc_null_excess"] = ("doc", "null_draw"), null_excess
    coords = {"doc": storable(data.counts.docs), "term": storable(data.counts.terms)}
    noise = correction_noise(len(tally["refits"]), 1)
    return xr.Dataset(variables, coords, attributes(correction_noise=noise))


def _standardise(values: np.ndarray, tally: Tally, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Bias-corrected z, and the pool's z, each replicate's by the moments of the others."""
    n = len(tally["refits"])
    outer, spread, inner = null_moments(tally, name)
    floor = 0.1 * np.median(spread) + 1e-9  # an item that the fit reproduces says nothing
    z = (values - without_bias(outer, inner)) / correction_noise(n, 1) / np.maximum(spread, floor)
    centred = tally[f"{name}_pool"] - outer
    others = (spread**2 * (n - 1) - centred**2 * n / (n - 1)) / max(n - 2, 1)
    return z, centred * (n / (n - 1)) / np.sqrt(np.maximum(others, floor**2))


def _weights(own: Excess) -> np.ndarray:
    """Spend the false discoveries on items that have the counts to show a misfit. The mean is 1."""
    z_of_unit_effect = own.size[0] / np.sqrt(np.maximum(own.variance[0], 1e-12))
    weights = np.clip(z_of_unit_effect / 4, 0.25, 1) ** 2
    return weights / weights.mean()


def _pooled_p_values(z: np.ndarray, null: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """One-sided. Items of like frequency share a null, fine enough for false-discovery control."""
    p_values = np.empty(len(z))
    n_bins = int(np.clip(len(z) // _ITEMS_A_BIN, 1, _MOST_BINS))
    for members in np.array_split(np.argsort(totals, kind="stable"), n_bins):
        pool = np.sort(null[:, members], axis=None)
        at_least = len(pool) - np.searchsorted(pool, z[members] - 1e-6)
        p_values[members] = (1 + at_least) / (1 + len(pool))
    return p_values
