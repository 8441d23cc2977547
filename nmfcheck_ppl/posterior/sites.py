"""Between a sampler's `State` and the sites of the NumPyro programs."""

from typing import Any

import numpy as np

from .overdispersion import draw_log_level
from .target import State, Target


def to_sites(target: Target, state: State, rng: np.random.Generator) -> dict[str, np.ndarray]:
    free = np.maximum(state.factors[:, target.n_fixed :], 1e-30)  # float32 must not round to 0
    sites = {
        "loadings": np.maximum(state.loadings, 1e-30),
        "factors": free.T if target.family.fixes_totals else free,
    }
    if target.family.has_dispersion:
        sites["dispersion"] = state.dispersion
    if getattr(target.family, "by", "shared") != "shared":
        sites["dispersion_level"] = np.exp(draw_log_level(np.log(state.dispersion), rng))
    return sites


def from_sites(target: Target, sites: dict[str, Any]) -> State:
    free = np.asarray(sites["factors"], float)
    return State(
        np.array(sites["loadings"], float),
        np.hstack([target.prior.fixed_factors, free.T if target.family.fixes_totals else free]),
        np.array(sites.get("dispersion", [[1]]), float),
    )
