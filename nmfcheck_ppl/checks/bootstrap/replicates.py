"""The double parametric bootstrap itself: simulate, refit and measure, on two levels.

It knows nothing of families or solvers, so a user's own model runs through it unchanged.
"""

from contextlib import closing
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ...models.model import Replicator
from ...runtime.progress import progress_bar
from ...runtime.seeds import stream
from ...runtime.tasks import n_workers, results_in_order
from ...runtime.threads import serial_blas
from ...statistics.statistic import Measure, Statistic
from .settings import Settings

_POOL_VALUES = 8_000_000  # what each kind of item may keep of the outer replicates

Tally = dict[str, np.ndarray]


@dataclass(frozen=True)
class Plan:
    """All that a worker needs. `items` give many values a replicate, such as one for each term."""

    model: Replicator
    statistics: list[Statistic]
    items: dict[str, Measure]
    n_inner: int
    seed: int


class Measured(NamedTuple):
    """One level of one batch; the first axis is the replicate."""

    statistics: np.ndarray
    items: dict[str, np.ndarray]
    refits: np.ndarray  # converged, retried, iterations


def both_levels(plan: Plan, replicates: range) -> list[Measured]:
    """For outer replicates i: X*_i from the data's fit, then each X**_ij from the fit of X*_i."""

    def level(parameters: Any, j: int) -> tuple[Any, Measured]:
        rngs = [stream(plan.seed, "bootstrap", i, j) for i in replicates]
        refit = plan.model.refit(plan.model.simulate(rngs, parameters), parameters)
        return refit.parameters, Measured(
            np.column_stack([statistic.value(refit.prediction) for statistic in plan.statistics]),
            {name: measure(refit.prediction) for name, measure in plan.items.items() if j < 2},
            np.column_stack([refit.converged, refit.retried, refit.iterations]),
        )

    refitted, outer = level(plan.model.estimate(len(replicates)), 0)
    return [outer, *(level(refitted, j)[1] for j in range(1, plan.n_inner + 1))]


def run_replicates(plan: Plan, settings: Settings) -> Tally:
    """Run every replicate that the checkpoint lacks.

    The tally has `values` (statistic, outer, 1 + inner) and `refits` (outer, 1 + inner, 3). Each
    kind of item has running sums, of both levels, and a pool of the first outer replicates.
    """
    n_outer, executor, checkpoint = settings.n_outer, settings.executor, settings.checkpoint
    tally = checkpoint.arrays or {
        "done": np.array(0),
        "values": np.zeros((len(plan.statistics), n_outer, 1 + plan.n_inner)),
        "refits": np.zeros((n_outer, 1 + plan.n_inner, 3), np.int32),
    }
    checkpoint.save(tally, force=True)  # a bad path should fail before the work
    done = int(tally["done"])
    batches = _batches(done, n_outer, plan.model.batch_size, n_workers(executor))
    if executor is None and not plan.model.is_parallel:
        results = (both_levels(plan, batch) for batch in batches)
    else:
        results = results_in_order(both_levels, plan, batches, executor)
    bar = progress_bar(settings.progress, "Bootstrap", n_outer, "replicates", done)
    with bar, serial_blas(), closing(results):
        for batch, levels in zip(batches, results, strict=True):
            _record(tally, batch, levels)
            checkpoint.save(tally, force=batch.stop == n_outer)
            bar.update(len(batch))
    return tally


def _batches(first: int, stop: int, largest: int, width: int) -> list[range]:
    """Batches of near-equal size, and the same number for each worker."""
    n_batches = min(stop - first, -(-(stop - first) // (largest * width)) * width)
    edges = np.linspace(first, stop, n_batches + 1).round().astype(int)
    return [range(a, b) for a, b in pairwise(edges)]


def _record(tally: Tally, batch: range, levels: list[Measured]) -> None:
    for j, level in enumerate(levels):
        if not np.isfinite(level.statistics).all():
            raise FloatingPointError(f"A statistic is not finite in replicates {list(batch)}.")
        tally["values"][:, batch, j] = level.statistics.T
        tally["refits"][batch, j] = level.refits
    for name, outer in levels[0].items.items():
        if f"{name}_sums" not in tally:
            room = np.clip(_POOL_VALUES // outer[0].size, 2, len(tally["refits"]))
            tally[f"{name}_sums"] = np.zeros((3, *outer.shape[1:]))
            tally[f"{name}_pool"] = np.zeros((room, *outer.shape[1:]), np.float32)
        pool = tally[f"{name}_pool"]
        # One replicate at a time, so that rounding does not depend on the batches.
        for i, own, inner in zip(batch, outer, levels[1].items[name], strict=True):
            tally[f"{name}_sums"] += own, own**2, inner
            pool[i : i + 1] = own
    tally["done"] = np.array(batch.stop)
