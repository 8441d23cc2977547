"""Each group's multiplier for each term, given the topics, shrunk towards 1.

The multipliers have a Gamma prior of mean 1, whose variance is learned from the counts. The
loadings have no such penalty, so a difference that the topics can explain stays in them.
"""

from typing import NamedTuple

import numpy as np

from ..families.family import Family
from ..families.leverage import leverages, share_left
from ..kernels.batch import CountBatch
from ..kernels.residuals import group_pulls
from ..parameters.empty_cells import all_seen, empty_sums
from ..parameters.estimates import Estimates, Folds

_LEAST_VARIANCE, _MOST_VARIANCE = 1e-8, 4.0
_STEPS = 6
_LARGEST_FALL = 5  # in one scoring step, which could otherwise pass zero


class GroupEvidence(NamedTuple):
    """By (member, group, term), the multiplier that its counts ask for, and their information."""

    own: np.ndarray
    information: np.ndarray
    variance: np.ndarray  # of the prior: (member, 1, 1)

    @property
    def kept(self) -> np.ndarray:
        """The share of its distance from 1 that is not noise."""
        return self.information / (self.information + 1 / self.variance)


def group_evidence(
    family: Family, counts: CountBatch, estimates: Estimates, folds: Folds | None = None
) -> GroupEvidence:
    kind, present, folds = family.cell_terms, estimates.adjustments, folds or all_seen(estimates)
    up, weight = group_pulls(
        kind, *counts.arrays, estimates.stored_rates(counts), *estimates[2:4], estimates.groups,
        present.shape[1],
    )  # fmt: skip
    down = np.zeros(present.shape)
    for group, rows, part in estimates.by_group():
        slopes = empty_sums(kind, 1, part, (folds[0].take(rows, 1), folds[1]), False).slopes
        down[:, group] = np.einsum("btk,btk->bt", slopes, part.factors)
    in_logs = down * np.divide(weight, up, out=np.ones_like(up), where=up > 0) + 1e-100
    step = np.maximum(1 + (up - down) / in_logs, (up > 0) / _LARGEST_FALL)
    own, information = present * step, in_logs / present
    # The loadings have taken in a share of each difference, which must not pass for a small spread.
    k = np.full((len(own), 1), estimates.loadings.shape[2])
    left = share_left(np.zeros(1), leverages(in_logs.sum(axis=1), k))[:, None]
    whole = np.maximum(present + (own - present) / left, 0)
    return GroupEvidence(own, information, _variance(whole, information * left))


class Course(NamedTuple):
    """How each member's adjustments have been moving."""

    last: np.ndarray  # the last step's end, before its momentum
    streak: np.ndarray  # steps since the last overshoot
    to_gain: np.ndarray  # roughly, in log-likelihood


def with_adjustments(
    family: Family, counts: CountBatch, estimates: Estimates, n_fixed: int,
    folds: Folds | None = None, course: Course | None = None,
) -> tuple[Estimates, Course]:  # fmt: skip
    """One step from the present adjustments.

    What a term's groups have in common moves to its factors, and what a group's terms have in
    common to its loadings. Alternating steps would only creep there. They also creep where a topic
    can stand in for a group, so the steps gather momentum (O'Donoghue and Candes 2015).
    """
    evidence, present = group_evidence(family, counts, estimates, folds), estimates.adjustments
    kept, own = evidence.kept + 1e-100, evidence.own + 1e-100
    by_term = np.average(own, axis=1, weights=kept, keepdims=True).clip(min=1e-3)
    by_group = np.average(own / by_term, axis=2, weights=kept, keepdims=True).clip(min=1e-3)
    plain = np.maximum(1 + kept * (own / (by_term * by_group) - 1), 1e-9)
    factors = estimates.factors.copy()
    factors[:, :, n_fixed:] *= by_term.mT
    loadings = estimates.loadings * by_group[:, estimates.groups[0]]

    last, streak = course[:2] if course else (present, np.full(len(present), -1))
    slopes = (evidence.information + 1 / evidence.variance) * (plain - present)
    gain = (slopes * (plain - last) / np.maximum(plain, present)).sum(axis=(1, 2))
    streak = np.where(gain > 0, streak + 1, 0)
    onward = np.clip(plain / last, 1 / 2, 2) ** (streak / (streak + 3))[:, None, None]
    moved = estimates._replace(loadings=loadings, factors=factors, adjustments=plain * onward)
    # The less they are shrunk, the less of what is left a step gains.
    return moved, Course(plain, streak, np.abs(gain) / (1.01 - kept.mean(axis=(1, 2))))


def adjustment_cost(family: Family, counts: CountBatch, estimates: Estimates) -> float:
    """What integrating the multipliers out takes from one fit's log-likelihood, after Laplace."""
    evidence, values = group_evidence(family, counts, estimates), estimates.adjustments
    penalty = (values - 1 - np.log(values)) / evidence.variance
    widths = 1 + evidence.information * evidence.variance
    # What a term's groups have in common is its factors', and costs nothing here.
    refund = np.log(np.average(1 / widths, axis=1, weights=evidence.information))
    return float(penalty.sum() + (np.log(widths).sum() + refund.sum()) / 2)


def _variance(own: np.ndarray, information: np.ndarray) -> np.ndarray:
    """A moment estimate from the spread among each term's groups (DerSimonian and Laird 1986)."""
    variance, axes = np.full((len(own), 1, 1), 0.1), (1, 2)
    for _ in range(_STEPS):
        weights = information / (1 + information * variance)
        shares = weights / weights.sum(axis=1, keepdims=True)
        means = (shares * own).sum(axis=1, keepdims=True).clip(min=1e-3)
        surplus = (weights**2 * (own / means - 1) ** 2 - weights * (1 - shares)).sum(axes)
        step = surplus / ((weights**2 * (1 - shares)).sum(axes) + 1e-100)
        variance = np.clip(variance + step[:, None, None], _LEAST_VARIANCE, _MOST_VARIANCE)
    return variance
