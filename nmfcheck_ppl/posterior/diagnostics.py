"""Have the chains mixed? R-hat and the bulk effective sample size (ESS), as ArviZ gives them."""

import json
import warnings
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr

MAX_R_HAT, MIN_ESS = 1.05, 200  # past these, the ends of a 95% interval are mostly noise


class Mixing(NamedTuple):
    """A row for each number of a draw: its variable, topic, R-hat and ESS. A constant's are NaN."""

    table: pd.DataFrame

    @classmethod
    def of(cls, posterior: xr.Dataset) -> Self:
        import arviz as az  # slow to import

        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of constants
            ess = az.ess(posterior)
            r_hat = az.rhat(posterior) if posterior.sizes["chain"] > 1 else None

        def rows(name: str) -> pd.DataFrame:
            one = posterior[name].isel(chain=0, draw=0)
            topics = one.coords.get("topic", one.coords.get("top_term_topic"))
            return pd.DataFrame(
                {
                    "variable": name,
                    "topic": topics if topics is None else _as_objects(topics.broadcast_like(one)),
                    "r_hat": np.nan if r_hat is None else r_hat[name].values.ravel(),
                    "ess": ess[name].values.ravel(),
                }
            )

        return cls(pd.concat([rows(str(name)) for name in posterior], ignore_index=True))

    @property
    def ess(self) -> float:
        return float(self.table["ess"].min())

    @property
    def r_hat(self) -> float:
        return float(self.table["r_hat"].max())

    def facts(self) -> dict[str, Any]:
        """The extremes with the variables that have them, and the topics with too high an R-hat."""
        table = self.table
        disagreeing = table["topic"][table["r_hat"] > MAX_R_HAT].dropna().unique()
        return {
            "max_r_hat": self.r_hat,
            "max_r_hat_of": next(iter(table["variable"][table["r_hat"] == self.r_hat]), ""),
            "min_ess": self.ess,
            "min_ess_of": next(iter(table["variable"][table["ess"] == self.ess]), ""),
            "disagreeing_topics": json.dumps(sorted(disagreeing), default=str),
        }


def _as_objects(labels: xr.DataArray) -> np.ndarray:
    return labels.values.ravel().astype(object)


def falls_short(r_hat: float, ess: float) -> bool:
    return bool(r_hat > MAX_R_HAT or ess < MIN_ESS)
