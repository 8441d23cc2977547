"""Signs in the residuals that tell the causes of a misfit apart: the `symptoms` group."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from scipy import optimize

from ..families.negative_binomial import NegativeBinomial
from ..fits.fitted_topics import FittedTopics
from ..fits.prediction import FactorPrediction, Prediction
from ..models.model import Model
from ..parameters.estimates import Estimates
from ..results.netcdf import attributes
from ..runtime.seeds import stream
from ..solver.estimator import Estimator
from ..solver.search import converge

_MOST_DOCS, _MOST_TERMS = 2000, 500  # the dense corner that is examined
_MOST_CELLS = 30_000
_N_BINS = 20
_N_SPLITS = 4
_TOL = 0.1
CLEAR_Z = 4  # these z are rough, so a sign counts only when it is plain


def symptoms(model: Model, topics: FittedTopics | None, seed: int, *, diagnose: bool) -> xr.Dataset:
    """Mean against variance; with `diagnose`, also missing structure and excess zeros."""
    whole, rng = (topics or model).prediction, stream(seed, "symptoms")
    # Random documents by the most frequent terms, where the information is.
    rows = np.sort(rng.permutation(whole.counts.shape[1])[:_MOST_DOCS])
    columns = np.argsort(-whole.counts.column_totals[0], kind="stable")[:_MOST_TERMS]
    corner: Any = whole.select(rows, columns)
    variables: dict[str, object] = dict(_mean_variance(*_dense(corner)))
    if not diagnose:
        return xr.Dataset(variables, attrs=attributes())
    if topics:
        # A Poisson fit bends towards outliers, which leaves false patterns in the other cells.
        family = corner.family if corner.family.dispersion_by else NegativeBinomial()
        estimator = Estimator(family, None, topics.fit.n_fixed, _TOL, "numba")
        refit = partial(converge, estimator, corner.counts)
        corner = FactorPrediction(corner.counts, refit(corner.estimates).estimates, family)
    counts, rates, variances = _dense(corner)
    residuals = (counts - rates) / np.sqrt(variances + 0.01 * np.median(variances))
    variables["structure_z"] = structure_z = _structure(residuals, rng)
    if topics and structure_z > CLEAR_Z:
        left = refit(_one_more_topic(corner.estimates, rng)).estimates.mean_dispersions
        variables["next_topic_share"] = 1 - (left / corner.estimates.mean_dispersions).item()
    if model.data.counts.support == "counts" and not model.explains_zeros:
        variables["zero_inflation"], variables["zero_inflation_z"] = _zeros(counts, rates, rng)
    return xr.Dataset(variables, attrs=attributes())


def _dense(corner: Prediction) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The counts, rates and variances."""
    blocks = [(b.counts, b.rates, corner.variances(b)) for b in corner.all_cells()]
    counts, rates, variances = (np.vstack(parts) for parts in zip(*blocks, strict=True))
    return counts, np.maximum(rates, 1e-100), np.maximum(variances, 1e-200)


def _one_more_topic(estimates: Estimates, rng: np.random.Generator) -> Estimates:
    def widened(values: np.ndarray) -> np.ndarray:
        means = values.mean(axis=2, keepdims=True)
        return np.dstack([values + 0.1 * means, means * rng.standard_exponential(means.shape)])

    return estimates._replace(
        loadings=widened(estimates.loadings), factors=widened(estimates.factors)
    )


def _mean_variance(
    counts: np.ndarray, rates: np.ndarray, variances: np.ndarray
) -> dict[str, tuple[str, np.ndarray]]:
    """Means over bins of the log rate. Bins that expect too little to measure are left out."""
    logs = np.log(np.maximum(rates, 1e-2 * np.mean(np.minimum(rates, rates.mean()))))
    bins = ((logs - logs.min()) / (np.ptp(logs) + 1e-9) * _N_BINS).astype(int).ravel()
    n_cells = np.bincount(bins)
    kept = (n_cells >= 5) & (np.bincount(bins, counts.ravel() != 0) >= 5)
    parts = {
        "bin_rate": rates,
        "bin_variance": (counts - rates) ** 2,
        "bin_model_variance": variances,
    }
    means = {name: np.bincount(bins, v.ravel())[kept] / n_cells[kept] for name, v in parts.items()}
    return {
        name: ("bin", values) for name, values in (means | {"bin_cells": n_cells[kept]}).items()
    }


def _structure(residuals: np.ndarray, rng: np.random.Generator) -> float:
    """z for a pattern that the residuals share across documents, as a missing topic leaves.

    Half of the documents suggest a direction among the terms. In the other half, a document's
    scores on two halves of the terms are uncorrelated if the cells' noise is independent,
    however large it is.
    """
    if min(residuals.shape) < 4:
        return 0.0
    # Taming the largest residuals keeps a few wild cells from choosing the direction.
    scale = 3 * np.sqrt(np.mean(residuals**2)) + 1e-300
    tame = np.arcsinh(residuals / scale)
    tame -= tame.mean(axis=0)
    tame = (tame / (np.sqrt(np.mean(tame**2, axis=0)) + 1e-12)).astype(np.float32)
    tame /= np.sqrt(np.mean(tame**2, axis=1, keepdims=True)) + 1e-12
    scores = []
    for _ in range(_N_SPLITS // 2):
        halves = np.array_split(rng.permutation(len(tame)), 2)
        for train, test in (halves, halves[::-1]):
            direction = _leading_direction(tame[train], rng)
            order = np.argsort(-np.abs(direction))
            left, right = (
                tame[test][:, half] @ direction[half] for half in (order[::2], order[1::2])
            )
            scores.append((left @ right) / (np.linalg.norm(left * right) + 1e-12))
    return float(np.mean(scores) * np.sqrt(2))


def _leading_direction(matrix: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    direction: np.ndarray = rng.standard_normal(matrix.shape[1:], np.float32)
    for _ in range(30):
        direction = (matrix @ direction) @ matrix
        direction /= np.linalg.norm(direction) + 1e-30
    return direction


def _zeros(counts: np.ndarray, rates: np.ndarray, rng: np.random.Generator) -> tuple[float, float]:
    """The share of cells lost to zero that overdispersion cannot explain, and its z.

    A likelihood ratio of the zero-inflated negative binomial to the plain one, at the fitted means.
    """
    cells = np.flatnonzero(rates >= 1)
    cells = rng.permutation(cells)[:_MOST_CELLS]
    x, means = counts.ravel()[cells], rates.ravel()[cells]
    if not (x == 0).any():
        return 0.0, 0.0

    def loss(point: np.ndarray) -> float:
        log_dispersion, lost = point
        kept = NegativeBinomial().log_prob(x, means / (1 - lost), np.exp(log_dispersion))
        kept += np.log1p(-lost)
        return -float(np.where(x == 0, np.logaddexp(kept, np.log(lost + 1e-300)), kept).mean())

    bounds = [(-10, 4), (0, 0.95)]
    plain = optimize.minimize_scalar(lambda value: loss(np.array([value, 0])), bounds=bounds[0])
    inflated = optimize.minimize(
        loss,
        [max(plain.x - 1, -9), 0.05],
        method="Nelder-Mead",
        bounds=bounds,
        options={"xatol": 0.01},
    )
    return float(inflated.x[1]), float(np.sqrt(2 * len(x) * max(plain.fun - inflated.fun, 0)))
