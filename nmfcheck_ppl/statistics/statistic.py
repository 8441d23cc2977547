"""What a statistic is: its value, its tail, its wording, and when it is withheld."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ..kernels.batch import CountBatch

Measure = Callable[[Any], np.ndarray]  # of a Prediction; the first axis is its member


@dataclass(frozen=True)
class Statistic:
    """`too_low` and `too_high` end the sentence "The model is rejected: ..."."""

    name: str
    value: Measure
    too_low: str = ""
    too_high: str = ""
    tail: Literal["both", "upper"] = "both"
    tests_shape: bool = False  # of the noise, and not its size
    follows_dispersion: bool = False  # a fitted dispersion sets it, so it cannot test that fit
    follows_prior: bool = False  # real topics are sharper than any Gamma prior, and it notices
    falls_with_spare_topics: bool = False  # they take in noise, so they never raise it

    def withheld_from_bootstrap(self, fits_dispersion: bool) -> str:
        """Why its p-value is not shown, or nothing."""
        is_absorbed = fits_dispersion and self.follows_dispersion
        return "the estimated dispersion absorbs it" if is_absorbed else ""

    def withheld_from_predictive(self, counts: CountBatch) -> str:
        is_misled = self.follows_prior and counts.is_sparse
        return "on sparse counts it tests the prior more than the model" if is_misled else ""
