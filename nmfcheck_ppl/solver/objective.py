"""What the solver minimises, for a batch of runs: half the deviance, plus the prior's penalty.

The code here runs on NumPy arrays and, traced, on JAX arrays.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from ..kernels.newton import Pull, Side

Array = Any  # NumPy or JAX; the first axis is the run


class Form(NamedTuple):
    """What all runs of a batch share. JAX compiles once for each form and shape."""

    kind: int
    prior: Literal["none", "gamma", "dirichlet"]
    n_fixed: int  # the first topics' factors are held fixed


class Problem(NamedTuple):
    """Each pair holds the documents' part, then the terms'."""

    counts: Array  # whatever the pass needs to find each run's counts
    sides: tuple[Side, Side]
    rates: tuple[Array, Array]
    pseudo_counts: tuple[Array, Array]
    adjustments: Array  # (run, group, term)
    groups: Array  # (run, doc)


def pull(form: Form, problem: Problem, axis: int, other: Array) -> Pull:
    """The prior's terms for one side, given the other."""
    xp = other.__array_namespace__()
    topic_rates = xp.zeros((len(other), other.shape[2]))
    if form.prior == "dirichlet" and axis == 1:
        # Lagrange multipliers for topics that sum to 1, less the part that the pass adds itself.
        documents, terms = (xp.sum(counts, axis=1)[:, None] for counts in problem.pseudo_counts)
        tokens = _weighted_totals(1 + problem.rates[0], other) - documents
        topic_rates = xp.maximum(tokens, 0) + terms - xp.sum(other, axis=1, dtype=float)
    return Pull(problem.rates[axis], topic_rates, problem.pseudo_counts[axis])


def penalty(form: Form, problem: Problem, loadings: Array, factors: Array) -> Array:
    """Minus the log prior in log or softmax coordinates, up to a constant."""
    if form.prior == "none":
        return 0.0
    xp = loadings.__array_namespace__()
    total = 0.0
    for axis, values in enumerate((loadings, factors[:, :, form.n_fixed :])):
        values = xp.astype(values, float)
        total += xp.sum(_weighted_totals(problem.rates[axis], values), axis=1)
        total -= xp.sum(_weighted_totals(problem.pseudo_counts[axis], xp.log(values)), axis=1)
    return total


def topic_scales(form: Form, problem: Problem, loadings: Array, factors: Array) -> Array:
    """What to multiply each topic's loadings by, and divide its factors by.

    That leaves the rates unchanged. A Gamma prior has one best scale, which alternating steps
    would only creep towards; otherwise each topic is made to sum to 1.
    """
    xp = loadings.__array_namespace__()
    if form.prior == "gamma":
        up, down = map(_weighted_totals, problem.rates, (loadings, factors), strict=True)
        documents, terms = (xp.sum(counts, axis=1)[:, None] for counts in problem.pseudo_counts)
        # The positive root of up s^2 - (documents - terms) s - down = 0, without cancellation.
        root = xp.abs(documents - terms) + xp.sqrt((documents - terms) ** 2 + 4 * up * down)
        scales = xp.where(documents > terms, root / (2 * up), 2 * down / root)
    else:
        scales = xp.sum(factors, axis=1, dtype=float)
    scales = xp.where(xp.arange(loadings.shape[2]) < form.n_fixed, 1, scales)
    return xp.astype(scales[:, None, :], loadings.dtype)


def by_run(keep: Array, new: Sequence[Array], old: Sequence[Array]) -> list[Array]:
    xp, pairs = new[0].__array_namespace__(), zip(new, old, strict=True)
    return [xp.where(keep.reshape(-1, *[1] * (a.ndim - 1)), a, b) for a, b in pairs]


def _weighted_totals(weights: Array, values: Array) -> Array:
    return (weights[:, None, :] @ values)[:, 0, :]
