"""The size of the misfit: the squared coefficient of variation of the rates' extra noise."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from ...families.negative_binomial import NegativeBinomial
from ...fits.prediction import FactorPrediction
from ...kernels.batch import CountBatch
from ...models.model import Model
from ...runtime.seeds import stream
from ...runtime.threads import thread_map
from ...solver.estimator import Estimator
from ...statistics.dispersion import excess_of
from .items import null_moments
from .pvalues import without_bias
from .replicates import Tally

_CALIBRATION_CELLS = 300_000  # nonzeros in all, over at most 20 replicates
_CLEAR = 2  # null standard deviations: a smaller excess is too unsure to serve as a dose


class Effect(NamedTuple):
    effect: float
    effect_lower: float
    effect_upper: float

    def joined(self, other: Effect) -> Effect:
        """The least effect between two fits' estimates, and an interval that holds both."""
        return Effect(
            float(np.median([self.effect, other.effect, 0])),
            min(self.effect_lower, other.effect_lower),
            max(self.effect_upper, other.effect_upper),
        )


def effect(model: Model, tally: Tally, alpha: float, seed: int) -> Effect:
    """The bias-corrected excess over its size, with an interval.

    If the model has an estimator, a clear effect is also corrected for what fitting hides.
    """
    rows = excess_of(model.prediction)[0]
    total = rows.total()
    outer, spread, inner = null_moments(tally, "total")
    excess = total.excess[0] - without_bias(outer[0], inner[0])
    scatter = float(np.linalg.norm(rows.excess - total.effect * rows.size))
    lower, upper = _interval(excess, spread[0], scatter, alpha)
    # Fitted rates are sharper than true ones, which inflates the size by a like factor each time.
    size = max(total.size[0] ** 2 / max(outer[1], 1e-12), 1e-12)
    if model.estimator is not None and excess > _CLEAR * spread[0]:
        dose = float(excess / size)
        noisy_excess, noisy_size = _response(model.topics.prediction, model.estimator, dose, seed)
        slope = (noisy_excess - outer[0]) / dose * total.size[0] / noisy_size
        size = float(np.clip(slope, size / 10, size))
    return Effect(excess / size, lower / size, upper / size)


def _interval(excess: float, spread: float, scatter: float, alpha: float) -> tuple[float, float]:
    """A score interval, like Wilson's, so that a clear excess never has 0 inside it.

    The variance grows with the true excess: from the null's `spread` at 0, to what the rows'
    `scatter` shows at the observed one.
    """
    z, scatter = NormalDist().inv_cdf(1 - alpha / 2), max(spread, scatter)
    growth = (scatter**2 - spread**2) / excess if excess > _CLEAR * spread else 0
    centre, margin = excess + z**2 * growth / 2, z * np.hypot(scatter, z * growth / 2)
    return centre - margin, centre + margin


def _response(
    observed: FactorPrediction, estimator: Estimator, dose: float, seed: int
) -> np.ndarray:
    """The mean excess and size of refitted replicates whose rates have noise of a known size."""
    n = int(np.clip(_CALIBRATION_CELLS // len(observed.counts.values), 1, 20))
    start = observed.estimates.take([0] * n)
    noisy = observed.estimates.with_dispersion(dose)

    def simulate(i: int) -> CountBatch:
        return NegativeBinomial().simulate(stream(seed, "effect", i), noisy)

    counts = CountBatch.join(thread_map(simulate, range(n)))
    refitted = FactorPrediction(counts, estimator.refit(counts, start).estimates, estimator.family)
    return np.mean(excess_of(refitted)[0].total()[:2], axis=1)
