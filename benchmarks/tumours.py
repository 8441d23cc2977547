"""Simulated cohorts of tumours, from a catalogue of COSMIC signatures that the user supplies."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

CATALOGUE = "COSMIC_v3.4_SBS_GRCh37.txt"
# By cancer type: each signature, or each set that acts together, with the share of the tumours that
# have it and its typical weight. They follow the broad picture of Alexandrov et al. (2020).
TYPES = {
    "breast": {
        "1": (1, 1), "5": (1, 4), "2 13": (0.7, 1), "3": (0.3, 6), "8": (0.15, 2), "18": (0.2, 1),
        "17a 17b": (0.08, 0.7), "40a": (0.15, 3),
    },
    "liver": {
        "1": (0.9, 0.4), "5": (1, 6), "12": (0.4, 3), "16": (0.2, 2), "4": (0.25, 2),
        "22a": (0.08, 3), "24": (0.05, 3), "29": (0.15, 1.5), "40a": (0.15, 3),
    },
    "lung": {
        "1": (0.9, 0.4), "5": (1, 3), "4": (0.8, 8), "2 13": (0.6, 1), "40a": (0.2, 3),
        "18": (0.08, 1), "3": (0.05, 4),
    },
    "melanoma": {
        "1": (0.6, 0.3), "5": (0.9, 1.5), "7a 7b": (0.9, 6), "7c 7d": (0.7, 0.7), "38": (0.2, 1),
        "40a": (0.1, 2), "17a 17b": (0.05, 0.5),
    },
    "colorectal": {
        "1": (1, 2.5), "5": (1, 4), "18": (0.5, 2), "40a": (0.4, 3), "10a 10b 28": (0.1, 6),
        "44": (0.1, 8), "15": (0.08, 4), "17a 17b": (0.15, 0.7), "88": (0.12, 1.5),
    },
    "oesophagus": {
        "1": (1, 1.2), "5": (1, 3), "17a 17b": (0.9, 2), "18": (0.4, 1.5), "40a": (0.5, 3),
        "2 13": (0.25, 0.6), "3": (0.08, 4),
    },
    "ovary": {
        "1": (1, 0.8), "5": (0.95, 3), "3": (0.65, 6), "40a": (0.45, 3), "2 13": (0.3, 0.5),
        "8": (0.08, 2), "18": (0.08, 1),
    },
}  # fmt: skip
TUNED_ON = "breast", "liver"
HELD_BACK = [kind for kind in TYPES if kind not in TUNED_ON]


@cache
def catalogue(folder: Path) -> pd.DataFrame:
    table = pd.read_csv(folder / CATALOGUE, sep="\t", index_col=0)
    return table / table.sum()


def cohort(
    kind: str, n: int, noise: float, signatures: pd.DataFrame, rng: np.random.Generator
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The counts and the true exposures. Burdens are log-uniform from 200 to 50,000.

    `noise` is the relative standard deviation of each cell's rate.
    """
    weights = pd.DataFrame(0.0, [f"t{i}" for i in range(n)], signatures.columns)
    for names, (prevalence, weight) in TYPES[kind].items():
        level = weight * (rng.random(n) < prevalence) * rng.lognormal(0, 0.6, n)
        for name in names.split():
            weights[f"SBS{name}"] = level * rng.lognormal(0, 0.25, n)
    weights.loc[weights.sum(axis=1) == 0, "SBS5"] = 1
    exposures = weights.mul(200 * 250 ** rng.random(n) / weights.sum(axis=1), axis=0)
    rates = exposures @ signatures.T
    rates *= rng.gamma(noise**-2, noise**2, rates.shape) if noise else 1
    return pd.DataFrame(rng.poisson(rates), rates.index, rates.columns), exposures


def scores(found: pd.DataFrame, truth: pd.DataFrame) -> dict[str, float]:
    """F1 for presence, and the mean share of a tumour's mutations on a wrong signature."""
    found = found.reindex(index=truth.index, columns=truth.columns, fill_value=0)
    shares = [
        table.to_numpy() / table.to_numpy().sum(axis=1, keepdims=True) for table in (found, truth)
    ]
    present = [table > 0 for table in shares]
    return {
        "F1": 2 * np.sum(present[0] & present[1]) / np.sum(present),
        "misassigned": np.abs(shares[0] - shares[1]).sum(axis=1).mean() / 2,
    }
