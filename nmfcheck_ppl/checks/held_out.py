"""Score a number of topics on cells that the fit has not seen."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from ..fitting.fitted import Fitted
from ..fitting.search import search, settle_dispersions
from ..fitting.subject import Subject
from ..kernels.stack import Stack
from ..models.estimates import Estimates
from ..models.families import Family, NegativeBinomial, Poisson
from ..models.priors import Prior
from ..runtime.seeds import stream
from ..runtime.threads import serial_blas, thread_map

N_FOLDS = 5
_N_STARTS, _TOL = 3, 0.03
_SMOOTHING = 0.01  # the share of each rate that is taken from independence


class HeldOut(NamedTuple):
    log_likelihoods: np.ndarray  # of each document's cells, each scored when it was held out
    stability: float


def held_out(subject: Subject, seed: int) -> HeldOut:
    """Rows and columns are dealt into folds, and a cell is masked where the two folds agree.

    Turning the rows' folds masks every cell once. Thinning the counts instead would leak
    overdispersion into the training part, and favour too many topics.
    """
    stack, k = subject.data.stack, subject.fit.k
    estimator, scorer, dispersions = subject.estimator(_TOL), subject.fit.family, subject.estimates
    if isinstance(scorer, Poisson):
        # A Poisson score would be ruled by the few wildest cells of overdispersed counts.
        scorer = NegativeBinomial()
        dispersions = settle_dispersions(replace(estimator, family=scorer), stack, dispersions)
        estimator = replace(estimator, family=Poisson())
    if scorer.support == "counts":
        estimator = replace(estimator, prior=Prior())  # minimum KL would rule out unseen pairs
    rng = stream(seed, "folds")
    rows, columns = (_deal(totals[0], rng) for totals in (stack.row_totals, stack.column_totals))

    def one_fold(turn: int) -> tuple[np.ndarray, np.ndarray]:
        folds = (rows + turn) % N_FOLDS, columns
        training = stack.keep(np.repeat(folds[0], stack.row_nonzeros[0]) != columns[stack.indices])
        fixed, starts = np.empty((len(columns), 0)), stream(seed, "held-out starts", k, turn)
        batch = folds[0][None], folds[1][None]
        found = search(estimator, training, k, fixed, _N_STARTS, starts, folds=batch, shake=False)
        estimates = _smoothed(Estimates(*found.estimates[:2], *dispersions[2:]))
        return _score(stack, estimates, scorer, folds), found.estimates.factors[0]

    with serial_blas():
        scores, factors = zip(*thread_map(one_fold, range(N_FOLDS)), strict=True)
    whole = subject.estimates.factors[0]
    return HeldOut(np.sum(scores, axis=0), np.mean([_least_similar(whole, f) for f in factors]))


def _deal(totals: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Folds at random, but evenly among items of like size."""
    rounds = np.tile(np.arange(N_FOLDS, dtype=np.int8), (-(-len(totals) // N_FOLDS), 1))
    folds = np.empty(len(totals), np.int8)
    folds[np.argsort(-totals, kind="stable")] = rng.permuted(rounds, axis=1).ravel()[: len(totals)]
    return folds


def _smoothed(estimates: Estimates) -> Estimates:
    """Add a faint topic, so that a row or column with no training counts has a rate."""
    sizes = estimates.sizes
    shares = np.einsum("btk,bdk->bt", estimates.factors, estimates.loadings, optimize=True)
    shares = (shares + shares.mean()) / (2 * shares.sum())
    loadings = np.dstack(
        [(1 - _SMOOTHING) * estimates.loadings, _SMOOTHING * (sizes + sizes.mean()) / 2]
    )
    return estimates._replace(loadings=loadings, factors=np.dstack([estimates.factors, shares]))


def _score(
    stack: Stack, estimates: Estimates, family: Family, folds: tuple[np.ndarray, np.ndarray]
) -> np.ndarray:
    """The masked cells form one block for each fold."""
    scores, matrix = np.zeros(stack.shape[1]), stack.view()
    for fold in range(N_FOLDS):
        rows, columns = folds[0] == fold, folds[1] == fold
        if rows.any() and columns.any():
            block, part = Stack.of(matrix[rows][:, columns]), estimates.select(rows, columns)
            scores[rows] = Fitted(block, part, family).log_likelihoods()[0]
    return scores


def _least_similar(whole: np.ndarray, part: np.ndarray) -> float:
    """The cosine of the worst-matched topic, on square roots so that every term counts."""
    similarities = 1 - cdist(np.sqrt(whole.T), np.sqrt(part.T), "cosine")
    return float(similarities[linear_sum_assignment(similarities, maximize=True)].min())
