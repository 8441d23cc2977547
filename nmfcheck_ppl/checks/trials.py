"""The `trials` group: what other noise, more topics or an adjustment gain on hidden counts.

Advice is read from it, so that nothing is advised that did not help.
"""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ..fits.adjusting import between_groups
from ..fits.fitted_topics import FittedTopics
from ..fits.held_out import COUNT_FAMILIES, Sample, Tried, simplest_of_the_best
from ..fits.prediction import FactorPrediction
from ..parameters.estimates import Estimates
from ..results.netcdf import attributes
from ..runtime.seeds import stream
from ..runtime.threads import serial_blas
from ..solver.search import even_margins, search
from .rootogram import count_bins, coverage, expected_cells

MORE_TOPICS = 1, 2, 4  # added in turn, for as long as they help
# Wider noise takes in most of a missing topic or a batch effect, but they take in little of it. So
# in a ranking its gain counts for this share.
NOISE_DISCOUNT = 0.75

_LONE_DOCS = 2  # a topic that serves no more is a sign of bad documents
_STEADY, _ONE_CELL = 2.5, 5  # z, with no cell's gain or loss counted above this log-likelihood


class Trials(NamedTuple):
    group: xr.Dataset
    best: FactorPrediction  # the sample, under the model that predicted it best


def sample_of(topics: FittedTopics, seed: int) -> Sample:
    """Without the topics of a catalogue that no document needs."""
    estimates, fit = topics.estimates, topics.fit
    if topics.choice:
        estimates = estimates.reordered(np.flatnonzero(estimates.loadings[0].any(axis=0)))
    n_fixed = min(fit.n_fixed, estimates.loadings.shape[2])
    return Sample.of(topics.data.batch, estimates, fit.family, n_fixed, seed)


def run_trials(topics: FittedTopics, seed: int) -> Trials:
    """Each trial changes one thing. Topics are added only while they are the best change."""
    sample, fit = sample_of(topics, seed), topics.fit
    are_counts, own = fit.family.support == "counts", sample.family
    by_family = sample.under(dict.fromkeys([*COUNT_FAMILIES * are_counts, own]))
    base, chosen = sample.base, by_family[simplest_of_the_best(by_family)]
    to_beat = NOISE_DISCOUNT * chosen.gain_over(base)[0] * helps(chosen, base)
    rows = [(one, one is chosen and helps(one, base)) for one in by_family.values()]
    last, rng = base, stream(seed, "more topics")
    for more in MORE_TOPICS:
        if fit.k + more - fit.n_fixed > min(sample.counts.shape[1:]) // 2:
            break
        with serial_blas():
            larger = sample.tried(own, _with_more_topics(last.estimates, sample.k + more, rng))
        rows.append((larger, helps(larger, last, _LONE_DOCS)))
        if not rows[-1][1] or larger.gain_over(base)[0] < to_beat:
            break
        last = larger
    best = max((one for one, _ in rows), key=_score)
    prediction = FactorPrediction(sample.counts, best.estimates.take([0]), best.family)
    return Trials(_group(sample, rows, fit.k), prediction)


def adjustment_trial(topics: FittedTopics, groups: np.ndarray, seed: int) -> dict[str, Any]:
    """Variables for the `group_test` group: what adjusting for these groups gains."""
    sample = sample_of(topics, seed)
    estimator, codes = sample.estimator(sample.family), groups[sample.docs]
    ones = np.ones((groups.max() + 1, sample.counts.shape[2]))
    fixed, rng = sample.start.factors[0, :, : sample.n_fixed], stream(seed, "adjusted starts")
    with serial_blas():
        # The fit may have spent a topic on the groups, so a fresh start is tried too.
        even = even_margins(sample.counts, codes, len(ones))
        fresh = search(
            estimator, sample.counts, sample.k, fixed, 1, rng, adjusted_as=even
        ).estimates
        starts = sample.base.estimates.adjusted(ones, codes), fresh.take([0] * len(sample.seen))
        both = [sample.tried(sample.family, start) for start in starts]
        best = max(both, key=_score)
        # A luckier search is no merit of the adjustments.
        plain = best.estimates.adjusted(ones[:1], np.zeros_like(codes))
        base = max(sample.base, sample.tried(sample.family, plain), key=_score)
    gain, error = np.array(best.gain_over(base)) / _unit(sample)
    found = {"gain": gain, "gain_se": error, "helps": np.int8(helps(best, base))}
    return found | {"between_groups": between_groups(topics.estimates, groups)[0]}


def helps(new: Tried, old: Tried, n_lone: int = 0) -> bool:
    """The `n_lone` documents that gain most are not counted."""
    gains = new.scores - old.scores
    lone = np.argsort(-np.bincount(new.places[0], gains))[:n_lone]
    gains[np.isin(new.places[0], lone)] = 0
    steady = np.clip(gains, -_ONE_CELL, _ONE_CELL)
    return bool(gains.sum() > new.least_gain and steady.sum() > _STEADY * np.linalg.norm(steady))


def _score(one: Tried) -> float:
    return one.scores.sum()


def _unit(sample: Sample) -> float:
    """Gains are in bits a token, or for real values in bits a cell."""
    are_counts = sample.family.support == "counts"
    return np.log(2) * (sample.hidden.sum() if are_counts else len(sample.hidden))


def _with_more_topics(estimates: Estimates, k: int, rng: np.random.Generator) -> Estimates:
    def widened(values: np.ndarray) -> np.ndarray:
        means = values.mean(axis=2, keepdims=True)
        new = rng.standard_exponential((*values.shape[:2], k - values.shape[2]))
        return np.dstack([values, means * new])

    return estimates._replace(
        loadings=widened(estimates.loadings), factors=widened(estimates.factors)
    )


def _group(sample: Sample, rows: list[tuple[Tried, bool]], k: int) -> xr.Dataset:
    models, base = [one for one, _ in rows], sample.base
    gains, errors = np.transpose([one.gain_over(base) for one in models]) / _unit(sample)
    variables: dict[str, Any] = {
        "family": ("trial", np.array([one.family.name for one in models], object)),
        "k": ("trial", [k + one.estimates.loadings.shape[2] - sample.k for one in models]),
        "gain": ("trial", gains),
        "gain_se": ("trial", errors),
        "helps": ("trial", np.array([helped for _, helped in rows], np.int8)),
    }
    coords = {"trial": np.arange(len(rows))}
    if sample.family.support == "counts":
        coords["count"] = edges = count_bins(sample.hidden)
        variables["observed"] = "count", np.histogram(sample.hidden, [*edges, np.inf])[0]
        expected = [expected_cells(one.rates, one.odds, edges) for one in models]
        variables["expected"] = ("trial", "count"), expected
        variables["coverage"] = coverage(sample.hidden, base.rates, base.wider_odds)
    attrs = attributes(
        n_docs=sample.counts.shape[1],
        n_terms=sample.counts.shape[2],
        hidden_nonzeros=np.count_nonzero(sample.hidden),
        hidden_size=_unit(sample) / np.log(2),
    )
    return xr.Dataset(variables, coords, attrs)
