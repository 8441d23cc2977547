"""The negative binomial's part of a Gibbs sweep. It visits every cell, in blocks.

A count is Poisson(noise x rate) with noise ~ Gamma(size, size). Given the noise, the loadings and
factors are conjugate again. It is drawn afresh for each block and never stored.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import gammaln

from ..kernels.gamma import standard_gammas
from ..kernels.stack import Cells
from ..models.priors import LOG_DISPERSION_MEAN, LOG_DISPERSION_SD, LOG_DISPERSION_SPREAD
from .target import State, Target


def update_loadings(
    target: Target, state: State, gammas: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """New loadings from their draws at rate 1, and each term's exposure to them."""
    loadings, exposures = np.empty_like(gammas), np.zeros_like(state.factors)
    sizes = np.broadcast_to(1 / state.dispersion, target.matrix.shape)
    for block, seen in _blocks(target, state):
        rows = block.rows[:, 0]
        noise = standard_gammas(rng, sizes[rows] + block.counts) / (sizes[rows] + block.rates)
        noise *= seen
        loadings[rows] = gammas[rows] / (target.prior.loadings.rates[rows] + noise @ state.factors)
        exposures += noise.T @ loadings[rows]
    return loadings, exposures


def update_dispersion(target: Target, state: State, rng: np.random.Generator) -> np.ndarray:
    """A Metropolis step on each log dispersion, with the noise integrated out."""
    present = np.log(state.dispersion)
    mean, sd = LOG_DISPERSION_MEAN, LOG_DISPERSION_SD
    if getattr(target.family, "by", "shared") != "shared":
        mean, sd = draw_log_level(present, rng), LOG_DISPERSION_SPREAD
    # A large count tells half a unit of information, and small ones far less: so steps range
    # from the narrowest posterior that the nonzeros allow to ten times that.
    nonzeros = target.stack.column_nonzeros if present.shape[1] > 1 else target.stack.row_nonzeros.T
    nonzeros = nonzeros if present.size > 1 else nonzeros.sum()
    steps = 2 / np.sqrt(nonzeros / 2 + sd**-2) * 10 ** rng.random(present.shape)
    proposal = present + steps * rng.standard_normal(present.shape)
    logs = np.stack([np.clip(proposal, -30, 30), present])
    new, old = _log_likelihoods(target, state, np.exp(logs)) - ((logs - mean) / sd) ** 2 / 2
    return np.exp(np.where(rng.standard_exponential(present.shape) > old - new, *logs))


def draw_log_level(log_dispersions: np.ndarray, rng: np.random.Generator) -> float:
    """The log of the level around which the dispersions vary, given them."""
    precision = LOG_DISPERSION_SD**-2 + log_dispersions.size * LOG_DISPERSION_SPREAD**-2
    total = LOG_DISPERSION_MEAN / LOG_DISPERSION_SD**2
    total += log_dispersions.sum() / LOG_DISPERSION_SPREAD**2
    return rng.normal(total / precision, precision**-0.5)


def _log_likelihoods(target: Target, state: State, candidates: np.ndarray) -> np.ndarray:
    """For each candidate and each of its entries, the terms that depend on the dispersion."""
    shape = candidates.shape[1:]
    shared_axes = tuple(axis for axis in (0, 1) if shape[axis] == 1)
    totals = np.zeros(candidates.shape)
    for block, seen in _blocks(target, state):
        rows = block.rows[:, 0] if shape[0] > 1 else slice(None)
        where = np.nonzero(block.counts)
        x, rates = block.counts[where], block.rates * seen
        for total, dispersion in zip(totals, candidates[:, rows], strict=True):
            size = np.broadcast_to(1 / dispersion, rates.shape)
            terms = -(block.counts + size) * np.log1p(dispersion * rates)
            size = size[where]
            terms[where] += gammaln(x + size) - gammaln(size) - x * np.log(size)
            total[rows] += terms.sum(axis=shared_axes, keepdims=True)
    return totals


def _blocks(target: Target, state: State) -> Iterator[tuple[Cells, np.ndarray | float]]:
    """Every cell, and whether it was seen."""
    for block in target.stack.all_cells(state.loadings[None], state.factors[None]):
        masks = target.held_out
        yield block, 1.0 if masks is None else ~(masks[0][block.rows] & masks[1])
