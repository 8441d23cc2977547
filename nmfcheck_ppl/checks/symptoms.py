"""Signs in the residuals that tell the causes of a misfit apart: the `symptoms` group."""

from typing import Any

import numpy as np
import xarray as xr
from scipy import optimize

from ..families.gamma_poisson import negative_binomial_log_prob
from ..fits.fitted_topics import FittedTopics
from ..fits.held_out import is_copy
from ..fits.prediction import Prediction
from ..models.model import Model
from ..results.netcdf import attributes
from ..runtime.seeds import stream

_MOST_DOCS, _MOST_TERMS = 2000, 500  # the dense corner that is examined
_MOST_CELLS = 8000
_N_BINS = 20
_N_SPLITS = 4
CLEAR_Z = 4  # these z are rough, so a sign counts only when it is plain


def symptoms(
    model: Model, topics: FittedTopics | None, best: Prediction | None, seed: int, *, diagnose: bool
) -> xr.Dataset:
    """Mean against variance, and copied documents; with `diagnose`, also patterns and zeros.

    Those two are what is left under the `best` model that was tried, if any was.
    """
    rng = stream(seed, "symptoms")
    own = _dense((topics or model).prediction, rng)
    variables: dict[str, Any] = dict(_mean_variance(*own))
    variables["copies"] = n_copies = int(is_copy(model.data.batch).sum())
    if n_copies:  # short documents may be alike by chance
        replicator = model.replicator
        replicate = replicator.refit(
            replicator.simulate([rng], start := replicator.estimate(1)), start
        )
        variables["chance_copies"] = int(is_copy(replicate.prediction.counts).sum())
    if diagnose:
        counts, rates, variances = _dense(best, rng) if best else own
        residuals = (counts - rates) / np.sqrt(variances + 0.01 * np.median(variances))
        variables["structure_z"] = _structure(residuals, rng)
    if diagnose and model.data.counts.support == "counts" and not model.explains_zeros:
        variables |= _zeros(counts, rates, variances, rng)
    return xr.Dataset(variables, attrs=attributes())


def _dense(whole: Prediction, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """The counts, rates and variances of random documents by the commonest terms."""
    rows = np.sort(rng.permutation(whole.counts.shape[1])[:_MOST_DOCS])
    columns = np.argsort(-whole.counts.column_totals[0], kind="stable")[:_MOST_TERMS]
    corner = whole.select(rows, columns)
    blocks = [(b.counts, b.rates, corner.variances(b)) for b in corner.all_cells()]
    counts, rates, variances = (np.vstack(parts) for parts in zip(*blocks, strict=True))
    return counts, np.maximum(rates, 1e-100), np.maximum(variances, 1e-200)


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


def _zeros(
    counts: np.ndarray, rates: np.ndarray, variances: np.ndarray, rng: np.random.Generator
) -> dict[str, float]:
    """The share of cells lost to zero that wider noise cannot explain, its z, and its gain a cell.

    A likelihood ratio of zero-inflated noise to plain noise, each as wide as suits it best.
    """
    lowest = max(1, np.quantile(rates, max(1 - 4 * _MOST_CELLS / rates.size, 0)))
    cells = rng.permutation(np.flatnonzero(rates >= lowest))[:_MOST_CELLS]
    x, means, variances = (values.ravel()[cells] for values in (counts, rates, variances))
    if not (x == 0).any():
        return {}
    odds = np.maximum(variances / means - 1, 0.01 * means)

    def loss(point: np.ndarray) -> float:
        log_width, lost = point
        kept = negative_binomial_log_prob(x, means / (1 - lost), odds * np.exp(log_width))
        kept += np.log1p(-lost)
        return -float(np.where(x == 0, np.logaddexp(kept, np.log(lost + 1e-300)), kept).mean())

    bounds = [(-8, 7), (0, 0.95)]
    plain = optimize.minimize_scalar(
        lambda value: loss(np.array([value, 0])), bounds=bounds[0], options={"xatol": 0.02}
    )
    simplex = np.clip([[plain.x, 0], [plain.x - 1, 0.05], [plain.x - 0.5, 0.2]], -8, None)
    options = {"xatol": 0.03, "fatol": 1e-3, "initial_simplex": simplex}
    inflated = optimize.minimize(
        loss, simplex[0], method="Nelder-Mead", bounds=bounds, options=options
    )
    gain = max(plain.fun - inflated.fun, 0)
    return {
        "zero_inflation": inflated.x[1],
        "zero_inflation_z": np.sqrt(2 * len(x) * gain),
        "zero_inflation_gain": gain,
    }
