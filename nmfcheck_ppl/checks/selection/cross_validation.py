"""Score a number of topics on cells that the fit has not seen."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment, minimize_scalar
from scipy.spatial.distance import cdist

from ...families.family import Family
from ...families.negative_binomial import NegativeBinomial
from ...families.poisson import Poisson
from ...fits.fitted_topics import FittedTopics
from ...fits.held_out import N_FOLDS, deal
from ...fits.prediction import FactorPrediction
from ...kernels.batch import CountBatch
from ...parameters.estimates import Estimates, Folds
from ...parameters.priors import Prior
from ...runtime.seeds import stream
from ...runtime.threads import serial_blas, thread_map
from ...solver.search import search
from ...statistics.dispersion import excess_of

_N_STARTS, _TOL = 3, 0.03
_TUNING_CELLS, _TUNING_NONZEROS = 100_000, 50_000
_ENOUGH_HIDDEN = 1_000_000  # nonzeros: a large matrix hides only some of its fifths
_SHRINKAGES = (0, 0.15, 0.3, 0.5, 0.75)  # of the loadings, towards the overall shares
_SMOOTHING = 0.01  # the share of each rate that is taken from independence


class HeldOut(NamedTuple):
    log_likelihoods: np.ndarray  # of each document's cells, each scored when it was held out
    stability: float


class _Block(NamedTuple):
    docs: np.ndarray  # a mask
    counts: CountBatch
    estimates: Estimates
    usual: np.ndarray  # the loadings, if every document had the overall shares of the topics

    def scores(self, family: Family, log_factor: float, shrinkage: float) -> np.ndarray:
        """For every document, with the dispersion multiplied and the loadings shrunk."""
        estimates = self.estimates._replace(
            loadings=(1 - shrinkage) * self.estimates.loadings + shrinkage * self.usual,
            row_dispersions=np.exp(log_factor) * self.estimates.row_dispersions,
        )
        scores = np.zeros(len(self.docs))
        scores[self.docs] = family.log_likelihoods(self.counts, estimates)[0]
        return scores


def cross_validate(topics: FittedTopics, seed: int) -> HeldOut:
    """Rows and columns are dealt into folds, and a cell is masked where the two folds agree.

    Turning the rows' folds masks no cell twice. Thinning the counts instead would leak
    overdispersion into the training part, and favour too many topics.
    """
    batch, k = topics.data.batch, topics.fit.k
    if min(batch.shape[1:]) < 2:
        raise ValueError("Choosing k needs at least two documents and two terms that have counts.")
    estimator, scorer = topics.estimator(_TOL), topics.fit.family
    weighted, weights = batch, np.ones(batch.shape[2])
    if scorer.variance_is_rate:
        # The few wildest cells of overdispersed counts would rule a Poisson fit, and its score.
        estimator, scorer = replace(estimator, family=Poisson()), NegativeBinomial()
        weights = _term_weights(topics.prediction)
        weighted = replace(batch, values=batch.values * weights[batch.indices])
    if scorer.support == "counts":
        estimator = replace(estimator, prior=Prior())  # minimum KL would rule out unseen pairs
    rng = stream(seed, "folds")
    rows, columns = (deal(totals[0], rng) for totals in (batch.row_totals, batch.column_totals))

    def one_fold(turn: int) -> tuple[Folds, Estimates]:
        folds = (rows + turn) % N_FOLDS, columns
        is_seen = np.repeat(folds[0], batch.row_nonzeros[0]) != columns[batch.indices]
        if not is_seen.any():
            raise ValueError("There are too few counts to hold some out and fit the rest.")
        training = weighted.keep(is_seen)
        fixed, starts = np.empty((len(columns), 0)), stream(seed, "held-out starts", k, turn)
        masks = folds[0][None], folds[1][None]
        options: Any = {"folds": masks, "adjusted_as": topics.estimates, "shake": False}
        found = search(estimator, training, k, fixed, _N_STARTS, starts, **options)
        return folds, found.estimates._replace(factors=found.estimates.factors / weights[:, None])

    def blocks(docs: np.ndarray) -> list[_Block]:
        """The chosen documents' masked cells form one block for each fold of each turn."""
        found, matrix = [], batch.view()
        for (own, _), estimates, usual in fits:
            for fold in range(N_FOLDS):
                part = docs & (own == fold), columns == fold
                if part[0].any() and part[1].any():
                    counts = CountBatch.of(matrix[part[0]][:, part[1]])
                    found.append(
                        _Block(part[0], counts, estimates.select(*part), usual[:, part[0]])
                    )
        return found

    n_turns = int(np.clip(-(-N_FOLDS * _ENOUGH_HIDDEN // len(batch.values)), 2, N_FOLDS))
    with serial_blas():
        turns = thread_map(one_fold, range(n_turns))
        fits = [(folds, one := _smoothed(e), _usual_loadings(one)) for folds, e in turns]
        # Predictions err by more than fitted values, so the score has a dispersion of its own.
        places = rng.random(len(rows))
        sample = blocks(places < max(_TUNING_CELLS / np.prod(batch.shape), 30 / len(rows)))
        wider = minimize_scalar(
            lambda x: -_total(sample, scorer, x, 0), bounds=(-12, 8), options={"xatol": 0.1}
        ).x
        # On sparse counts a fit makes documents look purer than they are, which hides real topics.
        sample = blocks(places < max(_TUNING_NONZEROS / len(batch.values), 30 / len(rows)))
        shrinkage = max(_SHRINKAGES, key=partial(_total, sample, scorer, wider))
        parts = thread_map(lambda block: block.scores(scorer, wider, shrinkage), blocks(rows >= 0))
    log_likelihoods = np.sum(parts, axis=0) * N_FOLDS / n_turns
    whole = topics.estimates.factors[0]
    return HeldOut(
        log_likelihoods, np.mean([_least_similar(whole, e.factors[0]) for _, e in turns])
    )


def _term_weights(fitted: FactorPrediction) -> np.ndarray:
    """Poisson's variance over the counts', at each term's typical rate.

    Scaling a term's counts by it gives nearly a negative binomial's fit at a Poisson fit's cost.
    """
    loadings, factors = fitted.estimates.loadings[0], fitted.estimates.factors[0]
    squares = np.einsum("tk,tk->t", factors @ (loadings.T @ loadings), factors)
    dispersion = max(excess_of(fitted)[0].total().effect[0], 0)
    return 1 / (1 + dispersion * squares / np.maximum(factors @ loadings.sum(axis=0), 1e-100))


def _total(blocks: list[_Block], family: Family, log_factor: float, shrinkage: float) -> float:
    return sum(block.scores(family, log_factor, shrinkage).sum() for block in blocks)


def _usual_loadings(one: Estimates) -> np.ndarray:
    masses = one.loadings @ one.factors.sum(axis=1)[:, :, None]
    return masses / masses.sum() * one.loadings.sum(axis=1, keepdims=True)


def _smoothed(estimates: Estimates) -> Estimates:
    """Add a faint topic, so that every cell has a rate."""
    sizes = estimates.sizes
    shares = np.einsum("btk,bdk->bt", estimates.factors, estimates.loadings, optimize=True)
    shares = (shares + shares.mean()) / (2 * shares.sum())
    loadings = np.dstack(
        [(1 - _SMOOTHING) * estimates.loadings, _SMOOTHING * (sizes + sizes.mean()) / 2]
    )
    return Estimates(loadings, np.dstack([estimates.factors, shares]), *estimates[2:])


def _least_similar(whole: np.ndarray, part: np.ndarray) -> float:
    """The cosine of the worst-matched topic, on square roots so that every term counts."""
    similarities = 1 - cdist(np.sqrt(whole.T), np.sqrt(part.T), "cosine")
    return float(similarities[linear_sum_assignment(similarities, maximize=True)].min())
