"""The Bayesian groups of a result as plain tables and numbers, for `summary` and the report."""

from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd
import xarray as xr

MAX_R_HAT, MIN_ESS = 1.05, 100  # past these, the ends of a 95% interval are mostly noise


class Mixing(NamedTuple):
    """The worst diagnostics among the variables of `posterior`. They are NaN where undefined."""

    sampler: str
    max_r_hat: float
    max_r_hat_of: str
    min_ess: float
    min_ess_of: str
    n_divergent: int

    @property
    def is_poor(self) -> bool:
        return self.max_r_hat > MAX_R_HAT or self.min_ess < MIN_ESS or self.n_divergent > 0


class Findings(NamedTuple):
    """Each part is None if the result lacks its group."""

    predictive: pd.DataFrame | None  # by statistic: observed, replicate_mean, z, p_value, withheld
    mixing: Mixing | None
    topics: pd.DataFrame | None  # by, topic, mi, z; highest z first
    terms: pd.DataFrame | None  # by, topic, term, imi, z; highest z first


def bayesian_findings(groups: Mapping[str, xr.Dataset], n_worst: int = 5) -> Findings:
    """`topics` and `terms` hold the `n_worst` by document, and as many for each grouping.

    For a grouping, z is that against shuffled labels.
    """
    predictive = mixing = topics = terms = None
    if "predictive" in groups:
        checks = groups["predictive"]
        table = checks[["z", "p_value", "withheld"]].to_dataframe()
        predictive = pd.DataFrame(
            {
                "observed": checks["observed"].mean("replicate").to_series(),
                "replicate_mean": checks["replicated"].mean("replicate").to_series(),
            }
        ).join(table)
    if "posterior" in groups and "max_r_hat" in (attrs := groups["posterior"].attrs):
        mixing = Mixing(*(kind(attrs[name]) for name, kind in Mixing.__annotations__.items()))
    if "mimno_blei" in groups:
        topics, terms = (_worst(groups["mimno_blei"], name, n_worst) for name in ("mi", "imi"))
    return Findings(predictive, mixing, topics, terms)


def _worst(result: xr.Dataset, name: str, n: int) -> pd.DataFrame:
    views = {"doc": (result[name], result[f"{name}_z"])}
    for by in result.indexes.get("grouping", ()):
        one = result.sel(grouping=by, drop=True)
        views[by] = one[f"group_{name}"], one[f"group_{name}_z_shuffled"]
    labels = {"term": result["top_term"]} if name == "imi" else {}
    tables = [
        xr.Dataset({**labels, name: value, "z": z}).to_dataframe().dropna().nlargest(n, "z")
        for value, z in views.values()
    ]
    table = pd.concat(tables, keys=list(views), names=["by"]).reset_index()
    return table[["by", "topic", *labels, name, "z"]]
