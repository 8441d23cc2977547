"""Run many starts for a while, and give the remaining work to those that lead."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, repeat
from typing import Any

import numpy as np

from ..families.poisson import Poisson
from ..kernels.batch import CountBatch
from ..kernels.cell_terms import GAUSSIAN, needs_near_start
from ..kernels.packing import packed
from ..parameters.estimates import Estimates, Folds
from ..runtime.threads import n_threads, thread_map
from .anchors import anchored_start
from .estimator import Estimator, Solution
from .merging import pooled_start
from .starts import clustered_start

Start = Callable[[np.random.Generator], Estimates]

_RANDOM_HEAT, _NEAR_HEAT = (4, 10), (1, 4)  # EM steps, and iterations
_MAX_PARAMETERS = 4_000_000  # in one batch of starts
_WORTH_THREADS = 50_000  # nonzeros x topics
_ROUGH_STEPS = 2
# The lead seldom changes late, so a round of more iterations is run only if it costs less.
_SURE_ROUND, _COSTLY_ROUND = 32, 2e8  # iterations, and nonzeros x topics x iterations
_WORTH_GAINING = 0.1  # null standard deviations of the KL
_N_ANCHORED, _POOL_FROM = 4, 16  # starts, and topics
_AT_ITS_END = 0.0015  # of the loss: clustered starts that gain less are all that is needed


@dataclass
class Race:
    estimator: Estimator
    counts: CountBatch
    k: int
    folds: Folds | None
    on_iteration: Callable[[], Any]
    adjusted_as: Estimates | None = None  # every start takes its adjustments
    noise: Estimates | None = None  # objectives compare only at one dispersion

    def of_all_kinds(self, random: Start, rngs: Sequence[np.random.Generator]) -> Solution:
        """Clusters suit sparse documents that keep to one topic, and anchors suit the others.

        Random starts take any places that are left.
        """
        self._map(partial(packed, self.counts, dtype=np.float32), (0, 1))  # once for all threads
        n_clustered = -(-len(rngs) // 3) * self.counts.is_sparse
        clusters = repeat(partial(clustered_start, self._unadjusted, self.k))
        runs, rngs = self._heat(clusters, rngs[:n_clustered]), rngs[n_clustered:]
        if runs and np.mean([_recent_gain(run) / _loss(run) for run in runs]) < _AT_ITS_END:
            runs += self._heat(clusters, rngs[:n_clustered])
            rngs = rngs[max(n_clustered, _N_ANCHORED) :]
        if rngs and self.k <= min(self.counts.shape[1:]):
            runs, rngs = self._with_anchored(runs, rngs[:_N_ANCHORED]), rngs[_N_ANCHORED:]
        runs += self._heat(repeat(random), rngs, _RANDOM_HEAT)
        iterations, most = _NEAR_HEAT[1], max(2, len(runs) // 4 * 2)
        longest = max(_SURE_ROUND, _COSTLY_ROUND / (self._work + 1))
        while len(runs := self._contenders(runs)[:most]) > 1 and 2 * iterations <= longest:
            iterations, most = 2 * iterations, max(2, -(-most // 2))
            runs = self._run_on(runs, iterations)
        return runs[0]

    def _with_anchored(
        self, runs: list[Solution], rngs: Sequence[np.random.Generator]
    ) -> list[Solution]:
        """A start from each side, then more from the better one, and at a large k two pools."""
        anchors = [partial(anchored_start, self._unadjusted, self.k, axis) for axis in (0, 1)]
        by_side = self._heat(anchors, rngs[:2])
        better = anchors[np.argmin([run.objective[0] for run in by_side])]
        runs = _best(runs + by_side + self._heat(repeat(better), rngs[2:]))
        if self.k >= _POOL_FROM and rngs[2:]:
            pools = [[run.estimates for run in runs[:n]] for n in (2, 4)]
            runs += self._heat(repeat(partial(pooled_start, self._unadjusted)), pools)
        return runs

    def among(self, start: Start, rngs: Sequence[np.random.Generator]) -> Solution:
        """Each heat drops the worse half, and is twice as long as the one before."""
        runs, iterations = self._heat(repeat(start), rngs, _RANDOM_HEAT), _RANDOM_HEAT[1]
        while len(runs := _best(runs, -(-len(runs) // 2))) > 1:
            iterations *= 2
            runs = self._run_on(runs, iterations)
        return runs[0]

    def _heat[Source](
        self,
        starts: Iterable[Callable[[Source], Estimates]],
        sources: Sequence[Source],
        steps: tuple[int, int] = _NEAR_HEAT,
    ) -> list[Solution]:
        runs = []
        for batch in self._batches(list(zip(starts, sources, strict=False))):
            begun = Estimates.join(self._map(lambda pair: pair[0](pair[1]), batch))
            runs += self._descend(self._prepared(begun), *steps)
        return runs

    def _contenders(self, runs: list[Solution]) -> list[Solution]:
        """The leader, and those whose recent gains could carry them clearly past it."""
        leader, *others = _best(runs)
        goal = leader.objective[0] - _WORTH_GAINING * np.sqrt(len(self.counts.values) / 2)
        return [leader, *(run for run in others if run.objective[0] - _reach(run) < goal)]

    def _map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        return list((thread_map if self._work > _WORTH_THREADS else map)(function, items))

    @cached_property
    def _unadjusted(self) -> CountBatch:
        """The counts over their adjustments, in which starts look for topics."""
        counts, model = self.counts, self.adjusted_as
        if model is None:
            return counts
        groups = np.repeat(model.groups[0], counts.row_nonzeros[0])
        return replace(counts, values=counts.values / model.adjustments[0, groups, counts.indices])

    @property
    def _work(self) -> int:
        is_by_blas = self.estimator.family.cell_terms == GAUSSIAN
        return len(self.counts.values) * self.k // (10 if is_by_blas else 1)

    def _prepared(self, starts: Estimates) -> Estimates:
        family = self.estimator.family
        if (model := self.adjusted_as) is not None:
            starts = starts.adjusted(model.adjustments[0], model.groups[0])
        if needs_near_start(family.cell_terms):
            # Newton steps need a start near the data, and only the Poisson loss has cheap EM.
            rough = replace(self, estimator=replace(self.estimator, family=Poisson()))
            starts = Solution.join(rough._descend(starts, 6, 2)).estimates
        if family.rates_depend_on_dispersion:
            self.noise = self.noise or self.estimator.settled(
                self.counts, starts.take([0]), self.folds, _ROUGH_STEPS
            )
            starts = Estimates(*starts[:2], *self.noise.take([0] * len(starts.loadings))[2:])
        return starts

    def _run_on(self, runs: list[Solution], iterations: int) -> list[Solution]:
        ended = [run for run in runs if run.converged[0]]
        going = [run for run in runs if not run.converged[0]]
        # One age for all, so that a result does not depend on its batch.
        age = min((len(run.traces[0]) - 1 for run in going), default=0)
        for batch in self._batches(going):
            starts = Estimates.join([run.estimates for run in batch])
            later = self._descend(starts, 0, iterations, [run.traces[0] for run in batch], age)
            ended += map(Solution.then, batch, later, strict=True)
        return ended

    def _descend(
        self,
        starts: Estimates,
        em_steps: int,
        iterations: int,
        after: Sequence[np.ndarray] = (),
        age: int = 0,
    ) -> list[Solution]:
        """A share of the runs for each core, which wastes less than sharing out each pass."""
        n_runs = len(starts.loadings)

        def descend(part: np.ndarray) -> list[Solution]:
            runs = self.estimator.descend(
                self.counts, starts.take(part), folds=self.folds, em_steps=em_steps,
                max_iterations=iterations, on_iteration=self.on_iteration,
                after=[after[run] for run in part if after], age=age,
            )  # fmt: skip
            return [runs.run(i) for i in range(len(part))]

        is_shared = self.estimator.backend == "numba" and n_runs * self._work > 2 * _WORTH_THREADS
        shared, rest = np.split(np.arange(n_runs), [(n_runs - n_runs % n_threads()) * is_shared])
        parts = thread_map(descend, np.split(shared, n_threads())) if len(shared) else []
        return [*chain(*parts), *(descend(rest) if len(rest) else [])]

    def _batches(self, runs: Sequence[Any]) -> list[Sequence[Any]]:
        size = max(2, _MAX_PARAMETERS // (sum(self.counts.shape[1:]) * self.k))
        return [runs[first : first + size] for first in range(0, len(runs), size)]


def _best(runs: list[Solution], n: int | None = None) -> list[Solution]:
    return sorted(runs, key=lambda run: run.objective[0])[:n]


def _recent_gain(run: Solution) -> float:
    """In the later half of its iterations."""
    half_deviances = run.traces[0][:, 0] / 2
    return half_deviances[len(half_deviances) // 2] - half_deviances[-1]


def _reach(run: Solution) -> float:
    return 0 if run.converged[0] else 2 * _recent_gain(run)


def _loss(run: Solution) -> float:
    return max(run.traces[0][-1, 0] / 2, 1)
