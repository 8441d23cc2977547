"""Conjugate Gibbs sampling (Cemgil 2009). Given each token's topic, every parameter is a Gamma."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from ..kernels.allocation import MOST_TOKENS, Tokens, allocate
from ..kernels.batch import CountBatch
from ..kernels.gamma import standard_gammas
from ..kernels.scales import rescale_topics
from ..parameters.empty_cells import empty_sums
from ..runtime.threads import stop_if_abandoned
from .target import State, Target


def gibbs_chain(
    target: Target, state: State, rng: np.random.Generator, thin: int = 1
) -> Iterator[State]:
    """The state after every `thin` sweeps, without end."""
    while True:
        for _ in range(thin):
            stop_if_abandoned()
            state = sweep(target, state, rng)
        yield state


def sweep(target: Target, state: State, rng: np.random.Generator) -> State:
    """Update every parameter once. It costs O(nonzeros x k) if the family skips the zeros."""
    prior, family, n_fixed = target.prior, target.family, target.n_fixed
    events = target.batch
    if not family.variance_is_rate:
        state = with_next_dispersion(target, state, rng)
        events = family.draw_events(rng, events, target.rates(state))
    tokens = target.tokens if events is target.batch else Tokens.of(events.view())
    by_doc, by_term = allocate(rng, tokens, state.loadings, state.factors)
    simplex = family.fixes_totals
    by_doc += prior.loadings.shapes
    by_term = by_term[:, n_fixed:]
    by_term += prior.term_concentrations.T if simplex else prior.factors.shapes
    # Gamma(shape, rate) is Gamma(shape, 1) / rate, and a Dirichlet is Gammas over their sum.
    loadings, factors = standard_gammas(rng, by_doc), standard_gammas(rng, by_term)
    if simplex:
        loadings /= np.einsum("dk->d", loadings)[:, None]
        factors /= np.einsum("tk->k", factors)
        return state._replace(loadings=loadings, factors=_with_fixed(target, factors))
    finish = _in_closed_form if family.skips_zeros else _under_noise
    exposures, adjustments = finish(target, state, loadings, rng), state.adjustments
    summed = (
        exposures[0] if adjustments is None else np.einsum("gt,gtk->tk", adjustments, exposures)
    )
    factors /= prior.factors.rates + summed[:, n_fixed:]
    if adjustments is not None:
        adjustments = _next_adjustments(target, events, exposures, factors, rng)
    rescale(target, loadings, factors, rng)
    return State(loadings, _with_fixed(target, factors), state.dispersion, adjustments)


def with_next_dispersion(target: Target, state: State, rng: np.random.Generator) -> State:
    family, estimates = target.family, target.rates(state)
    return state._replace(
        dispersion=family.next_dispersion(rng, target.batch, estimates, target.folds)
    )


def rescale(
    target: Target, loadings: np.ndarray, free_factors: np.ndarray, rng: np.random.Generator
) -> None:
    """Trade each free topic's scale between its loadings and its factors, in place."""
    prior = target.prior
    power = prior.loadings.shapes[:, :1].sum() - prior.factors.shapes[:, :1].sum()
    rescale_topics(rng, loadings, free_factors, prior.loadings.rates, prior.factors.rates, power)


def sweep_cost(target: Target) -> float:
    """Roughly the nanoseconds of a sweep: a function of the data, so that seeds reproduce."""
    (n_docs, n_terms), k = target.matrix.shape, target.prior.loadings.shapes.shape[1]
    is_large = target.matrix.data > MOST_TOKENS
    tokens = target.matrix.data[~is_large].sum(dtype=float) * (3 + k / 4) + is_large.sum() * 70 * k
    cells = 0 if target.family.skips_zeros else n_docs * n_terms * 30
    cells += 0 if target.family.variance_is_rate else target.matrix.nnz * 60 + 200_000
    return 120_000 + tokens + (n_docs + n_terms) * k * 20 + cells


def _with_fixed(target: Target, free: np.ndarray) -> np.ndarray:
    return np.hstack([target.prior.fixed_factors, free]) if target.n_fixed else free


def _in_closed_form(
    target: Target, state: State, loadings: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Turn Gammas of rate 1 into the loadings, in place, and return the terms' exposure to them.

    That is an array of (group, term, topic), before any adjustment.
    """
    kind, folds, estimates = target.family.cell_terms, target.folds, target.rates(state)
    loadings /= target.prior.loadings.rates + empty_sums(kind, 0, estimates, folds).slopes[0]
    exposures = np.zeros((estimates.adjustments.shape[1], *state.factors.shape))
    for group, rows, part in estimates._replace(loadings=loadings[None]).by_group():
        own_folds = np.ascontiguousarray(folds[0][:, rows]), folds[1]
        exposures[group] = empty_sums(kind, 1, part, own_folds).slopes[0]
    return exposures


def _under_noise(
    target: Target, state: State, loadings: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The same, given each cell's noise. That is drawn for each block and never stored."""
    estimates, (row_folds, column_folds) = target.rates(state), target.folds
    exposures = np.zeros((estimates.adjustments.shape[1], *state.factors.shape))
    for group, members, part in estimates.by_group():
        docs = np.arange(len(loadings))[members]
        counts = CountBatch.of(target.matrix[docs]) if estimates.is_adjusted else target.batch
        for block in part.all_cells(counts):
            rows = docs[block.rows[:, 0]]
            noise = target.family.draw_noise(
                rng, block.counts, block.rates, part.dispersions(block)
            )
            noise *= row_folds[0, rows, None] != column_folds
            loadings[rows] /= target.prior.loadings.rates[rows] + noise @ part.factors[0]
            exposures[group] += noise.T @ loadings[rows]
    return exposures


def _next_adjustments(
    target: Target,
    events: CountBatch,
    exposures: np.ndarray,
    factors: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """They are conjugate too. Then each term's trade scale with its free `factors`, in place."""
    prior: Any = target.prior
    gammas, docs = prior.adjustments, np.arange(len(prior.groups))
    members = sparse.csr_array(
        (np.ones(len(docs)), (prior.groups, docs)), (len(exposures), len(docs))
    )
    values = standard_gammas(rng, gammas.shapes + (members @ events.view()).toarray())
    values /= gammas.rates + np.einsum("gtk,tk->gt", exposures, _with_fixed(target, factors))
    if not target.n_fixed:
        power = gammas.shapes[:, 0].sum() - prior.factors.shapes[0].sum()
        rescale_topics(rng, values, factors.T, gammas.rates, prior.factors.rates.T, power)
    return values
