"""The `bootstrap` group: each statistic's two levels, its z, and its p-value if that is sound."""

from collections.abc import Collection

import numpy as np
import xarray as xr

from . import pvalues
from .replicates import Tally

# Past this shift between the levels, in standard deviations, the bias is too large to correct.
MAX_SHIFT = 1.0


def outcome(
    names: list[str],
    observed: np.ndarray,
    tally: Tally,
    method: str,
    absorbed: Collection[str],
    rng: np.random.Generator,
) -> xr.Dataset:
    """`absorbed` names the statistics that the fit itself sets, and that so cannot test it."""
    outer, inner = tally["values"][:, :, 0], tally["values"][:, :, 1:]
    spread = outer.std(axis=1, ddof=1)
    scale = np.where(spread > 1e-12 * np.abs(outer).max(axis=1), spread, np.nan)
    shift = (outer.mean(axis=1) - inner.mean(axis=(1, 2))) / scale
    p_value = pvalues.METHODS[method](observed, outer, inner)
    error = pvalues.monte_carlo_error(pvalues.METHODS[method], observed, outer, inner, rng)
    deviation, reasons = observed - outer.mean(axis=1), [""] * len(names)
    if method == "bias_corrected":
        deviation = pvalues.deviation(observed, outer, inner)
        # The verdict is given up only for a shift beyond doubt, and that could explain its z.
        bounds = np.full(len(names), MAX_SHIFT)
        bounds[0] += max(3 * np.sqrt(2 / len(outer[0])), abs(deviation[0] / scale[0]) / 3 - 2)
        reasons = [
            _reason(*case)
            for case in zip(shift, bounds, np.isin(names, list(absorbed)), strict=True)
        ]
    withheld = np.array(reasons, dtype=object)
    return xr.Dataset(
        {
            "observed": ("statistic", observed),
            "z": ("statistic", deviation / scale),
            "p_value": ("statistic", np.where(withheld == "", p_value, np.nan)),
            "p_value_mcse": ("statistic", np.where(withheld == "", error, np.nan)),
            "shift": ("statistic", shift),
            "withheld": ("statistic", withheld),
            "outer": (("statistic", "outer_draw"), outer),
            "inner": (("statistic", "outer_draw", "inner_draw"), inner),
        },
        coords={
            "statistic": np.array(names, dtype=object),
            "outer_draw": np.arange(inner.shape[1]),
            "inner_draw": np.arange(inner.shape[2]),
        },
    )


def _reason(shift: float, bound: float, is_absorbed: bool) -> str:
    """Why a p-value is withheld, or nothing."""
    if np.isnan(shift):
        return "it has the same value in every replicate"
    if is_absorbed:
        return "the estimated dispersion absorbs it"
    if abs(shift) > bound:
        return f"refitting shifts it by {abs(shift):.1f} sd between the levels, too far to correct"
    return ""
