"""Conjugate Gibbs sampling (Cemgil 2009). Given each token's topic, every parameter is a Gamma."""

from collections.abc import Iterator

import numpy as np

from ..kernels.allocation import MOST_TOKENS, allocate
from ..kernels.gamma import standard_gammas
from ..kernels.scales import rescale_topics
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
    """Update every parameter once. Under Poisson noise it costs O(nonzeros x k)."""
    prior, family, n_fixed = target.prior, target.family, target.n_fixed
    by_doc, by_term = allocate(rng, target.tokens, state.loadings, state.factors)
    simplex = family.fixes_totals
    by_doc += prior.loadings.shapes
    by_term = by_term[:, n_fixed:]
    by_term += prior.term_concentrations.T if simplex else prior.factors.shapes
    # Gamma(shape, rate) is Gamma(shape, 1) / rate, and a Dirichlet is Gammas over their sum.
    loadings, factors = standard_gammas(rng, by_doc), standard_gammas(rng, by_term)
    dispersion = state.dispersion
    if simplex:
        loadings /= np.einsum("dk->d", loadings)[:, None]
        factors /= np.einsum("tk->k", factors)
    else:
        if family.variance_is_rate:
            loadings /= prior.loadings.rates + _exposures(target, 0, state.factors)
            exposures = _exposures(target, 1, loadings)
        else:
            dispersion = family.next_dispersion(rng, dispersion, target.batch, target.blocks(state))
            exposures = _under_noise(target, state._replace(dispersion=dispersion), loadings, rng)
        factors /= prior.factors.rates + exposures[:, n_fixed:]
        power = prior.loadings.shapes[:, :1].sum() - prior.factors.shapes[:, :1].sum()
        rescale_topics(rng, loadings, factors, prior.loadings.rates, prior.factors.rates, power)
    return State(
        loadings, np.hstack([prior.fixed_factors, factors]) if n_fixed else factors, dispersion
    )


def sweep_cost(target: Target) -> float:
    """Roughly the nanoseconds of a sweep: a function of the data, so that seeds reproduce."""
    (n_docs, n_terms), k = target.matrix.shape, target.prior.loadings.shapes.shape[1]
    is_large = target.matrix.data > MOST_TOKENS
    tokens = target.matrix.data[~is_large].sum(dtype=float) * (3 + k / 4) + is_large.sum() * 70 * k
    cells = 0 if target.family.variance_is_rate else n_docs * n_terms * 50 + 200_000
    return 120_000 + tokens + (n_docs + n_terms) * k * 20 + cells


def _exposures(target: Target, axis: int, other: np.ndarray) -> np.ndarray:
    """For each document (axis 0) or term, the sum of the other side over its seen cells."""
    totals = np.einsum("ik->k", other)[None]
    if target.held_out is None:
        return totals
    own_mask, other_mask = target.held_out[axis], target.held_out[1 - axis]
    return np.where(own_mask[:, None], ~other_mask @ other, totals)


def _under_noise(
    target: Target, state: State, loadings: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Turn Gammas of rate 1 into the loadings, in place, and return each term's exposure to them.

    Given each cell's noise the model is Poisson. It is drawn for each block and never stored.
    """
    exposures = np.zeros_like(state.factors)
    dispersions = np.broadcast_to(state.dispersion, target.matrix.shape)
    for block, seen in target.blocks(state):
        rows = block.rows[:, 0]
        noise = target.family.draw_noise(rng, block.counts, block.rates, dispersions[rows]) * seen
        loadings[rows] /= target.prior.loadings.rates[rows] + noise @ state.factors
        exposures += noise.T @ loadings[rows]
    return exposures
