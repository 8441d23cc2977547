"""The package's own model: loadings times factors, with a family's noise."""

import io
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from ..families.family import Family
from ..families.poisson import Multinomial
from ..fits.fit import Fit
from ..fits.fitted_topics import REFIT_TOL, FittedTopics
from ..fits.fitting import Backend
from ..fits.prediction import FactorPrediction
from ..kernels.allocation import Tokens, allocate
from ..kernels.batch import CountBatch
from ..kernels.token_tables import MAX_TOKENS, deal_tokens
from ..parameters.estimates import Estimates
from ..parameters.trimmed import Frame
from ..posterior import gibbs
from ..posterior.chains import Schedule
from ..posterior.target import Target
from ..runtime.checkpoint import Checkpoint
from ..solver.estimator import Estimator
from ..statistics.catalogue import STATISTICS
from .factor_posterior import factor_posterior, scaled_prior
from .model import Block, Draw, Model, Refit
from .states import read_prior, read_state

_BATCH_WORK = 400_000  # cells and parameters in a batch: enough to hide Python's overhead
_LARGEST_BATCH = 100
_ONE_AT_A_TIME = 20_000_000  # nonzeros from which a replicate for each core takes too much memory
_SLOW_FROM = 500_000  # visited cells
_HELD_OUT_NANOSECONDS, _MOST_SWEEPS = 8_000_000, 4  # cheap sweeps are repeated between draws


@dataclass
class FactorReplicator:
    estimator: Estimator
    estimates: Estimates
    batch_size: int
    is_parallel: bool
    frame: Frame
    fit_labels: tuple[pd.Index, pd.Index, pd.Index]
    fit_family: Family
    fit_groups: xr.DataArray | None

    def estimate(self, n: int) -> Estimates:
        return self.estimates.take([0] * n)

    def simulate(self, rngs: Sequence[np.random.Generator], parameters: Estimates) -> CountBatch:
        return self.estimator.simulate(rngs, parameters)

    def refit(self, counts: CountBatch, start: Estimates) -> Refit:
        found = self.estimator.refit(counts, start)
        prediction = FactorPrediction(counts, found.estimates, self.estimator.family)
        return Refit(found.estimates, prediction, found.converged, found.retried, found.iterations)

    def present(self, prediction: FactorPrediction, member: int) -> tuple[sparse.csr_array, Fit]:
        """A CSR matrix and a `Fit`, at the input's shape."""
        estimates = self.frame.restore_estimates(prediction.estimates, member)
        fit = Fit.from_estimates(
            estimates, self.fit_labels, self.fit_family, groups=self.fit_groups
        )
        return self.frame.restore_matrix(prediction.counts.matrix(member)), fit


class FactorModel(Model):
    def __init__(
        self, topics: FittedTopics, tol: float = REFIT_TOL, backend: Backend = "auto"
    ) -> None:
        self.topics, self.data, self.family = topics, topics.data, topics.fit.family
        self._options = tol, backend
        self.verdict_statistic = STATISTICS[self.family.verdict_statistic]
        counts = self.data.batch
        cells = len(counts.values) if self.family.skips_zeros else math.prod(counts.shape)
        self.is_slow_to_simulate = cells >= _SLOW_FROM
        self.replicator = replicator = self._replicator(cells)
        self.prediction = replace(topics.prediction, family=replicator.estimator.family)
        self.estimator = replicator.estimator if self.family.variance_is_rate else None

    def _replicator(self, cells: int) -> FactorReplicator:
        fit, (_, n_docs, n_terms) = self.topics.fit, self.data.batch.shape
        estimator = self.topics.estimator(*self._options)
        if fit.n_fixed == fit.k and self.family.variance_is_rate and fit.prior is None:
            # A row's total says nothing about fixed topics, and would swamp a short row's test.
            estimator = replace(estimator, family=Multinomial())
        size = min(_BATCH_WORK // (cells + (n_docs + n_terms) * fit.k), _LARGEST_BATCH)
        is_parallel = len(self.data.batch.values) < _ONE_AT_A_TIME and estimator.backend != "jax"
        if estimator.backend == "jax":
            from ..solver.device_batch import batch_size

            size = batch_size(n_docs * n_terms + (n_docs + n_terms) * fit.k**2 // 4)
        shown = self.data.frame, fit.labels, self.family, fit.groups
        return FactorReplicator(estimator, self.topics.estimates, max(1, size), is_parallel, *shown)

    def groups(self) -> dict[str, xr.Dataset]:
        fits = {"fit": self.topics.fit, "supplied_fit": self.topics.given}
        return {name: fit.to_dataset() for name, fit in fits.items() if fit is not None}

    def resumed(self, checkpoint: Checkpoint) -> FactorModel:
        if checkpoint.path is None:
            return self
        topics, fresh, part = self.topics, self.groups()["fit"], checkpoint.part("fit")
        checkpoint.claim(model=repr(topics.estimator(*self._options)), **topics.request)
        # A call with k may take over the fit that is held, but a call with another fit may not.
        if topics.supplied or not part.arrays:
            checkpoint.claim(supplied_fit=topics.supplied)
        if part.arrays:
            held = xr.load_dataset(io.BytesIO(part.arrays["netcdf"].tobytes()), engine="h5netcdf")
            topics = replace(topics, fit=Fit.from_dataset(held.assign_coords(fresh.coords)))
        else:
            part.arrays = {"netcdf": np.frombuffer(fresh.to_netcdf(engine="h5netcdf"), np.uint8)}
        checkpoint.claim(fit=topics.estimates.fingerprint)
        return self.with_topics(topics)

    def with_topics(self, fewer: FittedTopics) -> FactorModel:
        return FactorModel(fewer, *self._options)

    def posterior(self, schedule: Schedule, seed: int, progress: bool) -> dict[str, xr.Dataset]:
        return factor_posterior(self.topics, schedule, seed, progress)

    @cached_property
    def _tokens(self) -> Tokens | None:
        """The data's, if replicates keep its numbers of tokens by (doc, topic) and (term, topic).

        The prior is scaled to the margins, so free replicates would add noise to margins that
        already hold their own. On sparse counts that alone shifts the deviance by several standard
        deviations. Given those numbers, a replicate is an exact draw: each topic's terms are
        permuted among its tokens. That needs Poisson noise and no adjustments, and would not test
        fixed topics.
        """
        can_keep = self.family.variance_is_rate and not self.topics.fit.n_fixed
        can_keep &= not self.topics.estimates.is_adjusted
        can_count = self.data.batch.row_totals.sum() < MAX_TOKENS
        return Tokens.of(self.data.batch.matrix()) if can_keep and can_count else None

    def draw(self, states: xr.Dataset, number: int) -> Draw:
        estimates, tokens = self.data.frame.trim(read_state(states, number)), self._tokens
        free, sides = _free_draw(estimates, self.family), [side[0] for side in estimates[:2]]
        if tokens is None:
            return free
        return free._replace(simulate=lambda rng: deal_tokens(rng, *allocate(rng, tokens, *sides)))

    def chain_without(
        self, hidden: Block, seen: sparse.csr_array, shown: Block, states: xr.Dataset
    ) -> Callable[[int, int, np.random.Generator], Iterator[Draw]]:
        """Gibbs serves large counts too: it is slow only where the rates do not change."""
        # The prior scales with the margins, so the block's part of them is guessed from the rest.
        by_doc, by_term = seen.sum(axis=1, dtype=float), seen.sum(axis=0, dtype=float)
        rows, columns = by_doc[hidden[0]].sum(), by_term[hidden[1]].sum()
        rest = max(by_doc.sum() - rows - columns, 1)
        totals = by_doc * (1 + hidden[0] * columns / rest), by_term * (1 + hidden[1] * rows / rest)
        prior = scaled_prior(self.topics, read_prior(states), *totals)
        target = Target(seen, self.family.cell_by_cell, prior, hidden)
        thin = int(np.clip(_HELD_OUT_NANOSECONDS / gibbs.sweep_cost(target), 1, _MOST_SWEEPS))

        def chain(number: int, warmup: int, rng: np.random.Generator) -> Iterator[Draw]:
            start = target.start(self.data.frame.trim(read_state(states, number)))
            for state in gibbs.gibbs_chain(target, start, rng, thin):
                yield _free_draw(target.estimates(state).select(*shown), target.family)

        return chain


def _free_draw(estimates: Estimates, family: Family) -> Draw:
    predict = partial(FactorPrediction, estimates=estimates, family=family)
    return Draw(predict, partial(family.simulate, one=estimates))
