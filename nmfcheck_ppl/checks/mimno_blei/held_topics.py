"""A state in which the topics are those that the user sees, and all else is drawn given them.

A free chain would leave those topics for others. Mimno and Blei need only each token's topic.
"""

from dataclasses import replace

import numpy as np

from ...fits.fitted_topics import FittedTopics
from ...kernels.batch import CountBatch
from ...models.factor_posterior import plain_target
from ...parameters.estimates import Estimates
from ...posterior import gibbs

_LIFT = 1e-3  # of the overall frequencies, so that every token has a topic
_SWEEPS = 200
_FEW_SWEEPS = 10  # where refitted replicates get as few, which cancels what is left of the start
_REFITS, _REFITS_NANOSECONDS = (4, 20), 500_000_000


class HeldTopics:
    """`n_refits` is 0 unless the topics were fitted to these very counts, to the optimum."""

    def __init__(self, topics: FittedTopics) -> None:
        fit, self._target, self._topics = topics.fit, plain_target(topics), topics
        is_optimal = fit.record.get("is_at_optimum", fit.deviance is not None)
        self.n_refits, self._sweeps = 0, _SWEEPS
        if is_optimal and fit.n_fixed < fit.k:
            affordable = _REFITS_NANOSECONDS / (_FEW_SWEEPS * gibbs.sweep_cost(self._target))
            self.n_refits, self._sweeps = int(np.clip(affordable, *_REFITS)), _FEW_SWEEPS

    def state(self, counts: CountBatch, fitted: Estimates, rng: np.random.Generator) -> Estimates:
        masses, totals = fitted.factors[0].sum(axis=0).clip(1e-12), counts.column_totals[0] + 0.5
        factors = fitted.factors[0] / masses + _LIFT * (totals / totals.sum())[:, None]
        factors /= factors.sum(axis=0)
        target = replace(self._target, matrix=counts.matrix()).holding(factors)
        start = fitted._replace(loadings=fitted.loadings * masses, factors=factors[None])
        chain = gibbs.gibbs_chain(target, target.start(start), rng, self._sweeps)
        return target.estimates(next(chain))

    def refitted_replicate(self, rng: np.random.Generator) -> tuple[CountBatch, Estimates]:
        """Counts from the fit, and a state that holds the topics which were fitted to them."""
        estimator, fitted = self._topics.estimator(backend="numba"), self._topics.estimates
        counts = estimator.simulate([rng], fitted)
        return counts, self.state(counts, estimator.refit(counts, fitted).estimates, rng)
