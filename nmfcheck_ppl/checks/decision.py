"""The one rule that turns a p-value into a verdict, for every function and table."""

from enum import StrEnum

import xarray as xr

# Causes are looked for wherever this level rejects, so a result can be read at it later.
USUAL_LEVEL = 0.05


class Decision(StrEnum):
    PASSES = "passes"
    REJECTED = "rejected"
    NO_VERDICT = "no verdict"


def decide(p_value: float, floor: float, alpha: float) -> Decision:
    """A test whose p-value is withheld, or cannot fall below `floor` > alpha, shows nothing."""
    if floor <= alpha and p_value <= alpha:
        return Decision.REJECTED
    return Decision.PASSES if floor <= alpha < p_value else Decision.NO_VERDICT


def smallest_p_value(method: str, n_outer: int) -> float:
    return {"bias_corrected": 2, "prepivot": 1, "seto2017": 0}[method] / (n_outer + 1)


def floor_of(test: xr.Dataset) -> float:
    """The smallest p-value that a `bootstrap`, `predictive` or `group_test` group allows."""
    if "smallest_p_value" in test:
        return float(test["smallest_p_value"])
    if "replicate" in test.sizes:
        return 2 / (test.sizes["replicate"] + 1)
    return smallest_p_value(test.attrs["method"], test.sizes["outer_draw"])


def decision_of(test: xr.Dataset, alpha: float) -> Decision:
    """The verdict of a result's group, which rests on its first p-value."""
    return decide(test["p_value"].values.flat[0], floor_of(test), alpha)
