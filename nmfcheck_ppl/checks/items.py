"""Each document's and term's part in the dispersion, and the size of the whole misfit."""

from statistics import NormalDist
from typing import Any

import numpy as np
import xarray as xr

from ..fitting.fitted import Evidence
from ..fitting.trimmed import Trimmed
from ..results.netcdf import attributes
from .excess import excess_of
from .replicates import Tally
from .statistics import Statistic


def _doc_scores(fitted: Evidence) -> np.ndarray:
    return excess_of(fitted)[0].score


def _term_scores(fitted: Evidence) -> np.ndarray:
    return excess_of(fitted)[1].score


def _totals(fitted: Evidence) -> np.ndarray:
    return np.column_stack(excess_of(fitted)[0].total())


MEASURES: dict[str, Statistic] = {"doc": _doc_scores, "term": _term_scores, "total": _totals}


def null_moments(tally: Tally, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The outer replicates' mean and standard deviation, and the inner replicates' mean."""
    n = len(tally["refits"])
    outer, squares, inner = tally[f"{name}_sums"] / n
    return outer, np.sqrt(np.maximum(squares - outer**2, 0) * n / (n - 1)), inner


def effect(observed: Evidence, tally: Tally, alpha: float) -> dict[str, Any]:
    """The squared coefficient of variation of the unexplained noise in the rates."""
    rows = excess_of(observed)[0]
    outer, spread, inner = null_moments(tally, "total")
    excess, size, _ = _totals(observed)[0]
    # Fitted rates are sharper than true ones, which inflates the size by a like factor each time.
    size *= size / max(outer[1], 1e-12)
    value = (excess - 2 * outer[0] + inner[0]) / size
    # Under a misfit the excess varies more than the null allows; the rows show by how much.
    scatter = np.linalg.norm(rows.excess - rows.total().effect * rows.size)
    margin = NormalDist().inv_cdf(1 - alpha / 2) * max(spread[0], scatter) / size
    return {"effect": value, "effect_lower": value - margin, "effect_upper": value + margin}


def item_group(observed: Evidence, tally: Tally, data: Trimmed) -> xr.Dataset:
    return xr.Dataset(attrs=attributes())
