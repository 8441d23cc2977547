"""Run many starts for a while, and give the remaining work to those that lead."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..families.poisson import Poisson
from ..kernels.batch import CountBatch
from ..kernels.cell_terms import needs_near_start
from ..parameters.estimates import Estimates, Folds
from ..runtime.threads import thread_map
from .estimator import Estimator, Solution
from .starts import clustered_start

Start = Callable[[np.random.Generator], Estimates]

_RANDOM_HEAT, _CLUSTERED_HEAT = (4, 10), (1, 6)  # EM steps, and iterations
_MAX_PARAMETERS = 4_000_000  # in one batch of starts
_WORTH_THREADS = 50_000  # nonzeros x topics
_ROUGH_STEPS = 2


@dataclass
class Race:
    estimator: Estimator
    counts: CountBatch
    k: int
    folds: Folds | None
    on_iteration: Callable[[], Any]
    noise: Estimates | None = None  # objectives compare only at one dispersion

    def of_both_kinds(self, random: Start, rngs: Sequence[np.random.Generator]) -> Solution:
        """Clusters mostly win on sparse counts, and random starts on deep ones."""
        fewer = len(rngs) // 4
        n_random = fewer if self.counts.is_sparse else len(rngs) - fewer
        cluster = partial(clustered_start, self.counts, self.k)
        clustered = self.among(cluster, rngs[n_random:], heat=_CLUSTERED_HEAT)
        chasing = self.among(random, rngs[:n_random])
        while clustered and chasing and _may_catch_up(chasing[0], clustered[0]):
            chasing = self._run_on(chasing, max(_RANDOM_HEAT[1], chasing[0].iterations[0] // 2))
        return _best(clustered + chasing, 1)[0]

    def among(
        self,
        start: Start,
        rngs: Sequence[np.random.Generator],
        n_winners: int = 1,
        heat: tuple[int, int] = _RANDOM_HEAT,
    ) -> list[Solution]:
        """Each heat drops the worse half, and is twice as long as the one before."""
        (em_steps, iterations), n_left = heat, max(-(-len(rngs) // 2), n_winners)
        each = thread_map if len(self.counts.values) * self.k > _WORTH_THREADS else map
        leaders: list[Solution] = []
        for batch in self._batches(rngs):
            starts = self._prepared(Estimates.join(list(each(start, batch))))
            leaders = _best(leaders + self._descend(starts, em_steps, iterations), n_left)
        while len(leaders) > n_winners:
            iterations, n_left = 2 * iterations, max(-(-n_left // 2), n_winners)
            leaders = _best(self._run_on(leaders, iterations), n_left)
        return leaders

    def _prepared(self, starts: Estimates) -> Estimates:
        family = self.estimator.family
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
        for batch in self._batches([run for run in runs if not run.converged[0]]):
            starts = Estimates.join([run.estimates for run in batch])
            ended += map(Solution.then, batch, self._descend(starts, 0, iterations), strict=True)
        return ended

    def _descend(self, starts: Estimates, em_steps: int, iterations: int) -> list[Solution]:
        runs = self.estimator.descend(
            self.counts, starts, folds=self.folds, em_steps=em_steps, max_iterations=iterations,
            on_iteration=self.on_iteration,
        )  # fmt: skip
        return [runs.run(i) for i in range(len(starts.loadings))]

    def _batches(self, runs: Sequence[Any]) -> list[Sequence[Any]]:
        size = max(1, _MAX_PARAMETERS // (sum(self.counts.shape[1:]) * self.k))
        return [runs[first : first + size] for first in range(0, len(runs), size)]


def _best(runs: list[Solution], n: int) -> list[Solution]:
    return sorted(runs, key=lambda run: run.objective[0])[:n]


def _may_catch_up(run: Solution, leader: Solution) -> bool:
    """Whether it lags by less than twice what it gained in the later half of its iterations."""
    half_deviances = run.traces[0][:, 0] / 2
    gain = half_deviances[len(half_deviances) // 2] - half_deviances[-1]
    return not run.converged[0] and 0 < run.objective[0] - leader.objective[0] < 2 * gain
