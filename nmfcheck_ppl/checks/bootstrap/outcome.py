"""The `bootstrap` group: each statistic's two levels, its z, and its p-value if that is sound."""

from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ...runtime.seeds import stream
from ...statistics.statistic import Statistic
from . import pvalues
from .replicates import Tally

# Past this shift between the levels, in standard deviations, the bias is too large to correct.
MAX_SHIFT = 1.0
# In an n x m matrix, a topic that fits noise takes in (sqrt(n) + sqrt(m))^2 of the chi-square,
# and a real one n + m. The chi-square's standard deviation is sqrt(2 n m).
_MOST_BIAS_A_TOPIC = np.sqrt(2)


class Null(NamedTuple):
    """Each statistic of the data under one fit, beside that fit's replicates."""

    observed: np.ndarray  # (statistic,)
    outer: np.ndarray  # (statistic, outer)
    inner: np.ndarray  # (statistic, outer, inner)

    @classmethod
    def of(cls, observed: np.ndarray, tally: Tally) -> Null:
        return cls(observed, tally["values"][:, :, 0], tally["values"][:, :, 1:])

    @property
    def scale(self) -> np.ndarray:
        """The replicates' standard deviation; NaN if they are all alike."""
        spread = self.outer.std(axis=1, ddof=1)
        return np.where(spread > 1e-12 * np.abs(self.outer).max(axis=1), spread, np.nan)

    @property
    def shift(self) -> np.ndarray:
        return (self.outer.mean(axis=1) - self.inner.mean(axis=(1, 2))) / self.scale

    @property
    def mean(self) -> np.ndarray:
        return pvalues.corrected_mean(self.outer, self.inner)

    @property
    def z(self) -> np.ndarray:
        return pvalues.deviation(*self) / self.scale

    def may_be_due_to(self, n_spare: int, statistic: Statistic) -> bool:
        """Whether so many topics that only fit noise could be the reason for where the data lie."""
        z, edge = self.z[0], NormalDist().inv_cdf(1 - 1 / (self.outer.shape[1] + 1))
        is_ruled_out = statistic.falls_with_spare_topics and z > 0
        return n_spare > 0 and not is_ruled_out and not abs(z) - _MOST_BIAS_A_TOPIC * n_spare > edge

    def variables(self, prefix: str = "") -> dict[str, Any]:
        return {
            f"{prefix}observed": ("statistic", self.observed),
            f"{prefix}shift": ("statistic", self.shift),
            f"{prefix}outer": (("statistic", "outer_draw"), self.outer),
            f"{prefix}inner": (("statistic", "outer_draw", "inner_draw"), self.inner),
        }


def outcome(
    statistics: list[Statistic], nulls: list[Null], known: list[str], method: str, seed: int
) -> xr.Dataset:
    """`nulls` are the fit's and perhaps its reduction's. `known` are reasons to withhold."""
    names = [statistic.name for statistic in statistics]
    full, last = nulls[0], nulls[-1]
    variables = full.variables()
    p_value_of, levels = pvalues.METHODS[method], full
    z, reasons = (full.observed - full.outer.mean(axis=1)) / full.scale, [""] * len(names)
    if method == "bias_corrected":
        # How far the data lie outside the span of the two nulls, which may be one and the same.
        z = np.median([full.z, last.z, np.zeros(len(names))], axis=0)
        shifts = np.maximum(np.abs(full.shift), np.abs(last.shift))
        # A topic that fits noise widens the fit's own shift, and the reduction answers for that.
        shifts[0] = abs(last.shift[0])
        # The verdict is given up only for a shift beyond doubt, and that could explain its z.
        bounds = np.full(len(names), MAX_SHIFT)
        bounds[0] += max(3 * np.sqrt(2 / full.outer.shape[1]), abs(z[0]) / 3 - 2)
        reasons = [_reason(*case) for case in zip(shifts, bounds, known, strict=True)]
    if len(nulls) > 1:
        p_value_of, levels = pvalues.of_two_nulls, Null(*map(np.stack, zip(*nulls, strict=True)))
        variables |= last.variables("reduced_")
    withheld = np.array(reasons, dtype=object)
    error = pvalues.monte_carlo_error(p_value_of, *levels, stream(seed, "monte carlo error"))
    return xr.Dataset(
        {
            "z": ("statistic", z),
            "p_value": ("statistic", np.where(withheld == "", p_value_of(*levels), np.nan)),
            "p_value_mcse": ("statistic", np.where(withheld == "", error, np.nan)),
            "withheld": ("statistic", withheld),
            **variables,
        },
        coords={
            "statistic": np.array(names, dtype=object),
            "outer_draw": np.arange(full.inner.shape[1]),
            "inner_draw": np.arange(full.inner.shape[2]),
        },
    )


def nulls_of(test: xr.Dataset) -> list[Null]:
    """The nulls that a `bootstrap` group holds: the fit's, and its reduction's if that was run."""
    prefixes = ["", "reduced_"] if "reduced_outer" in test else [""]
    return [Null(*(test[prefix + name].values for name in Null._fields)) for prefix in prefixes]


def _reason(shift: float, bound: float, known: str) -> str:
    """Why a p-value is withheld, or nothing."""
    if np.isnan(shift):
        return "it has the same value in every replicate"
    if shift > bound and not known:
        return f"refitting biases it by {shift:.1f} standard deviations, too much to correct"
    return known
