"""The one solver loop: alternating Newton steps with extrapolation, for a batch of runs.

Each iteration updates the loadings, then the factors, and pushes both further along their last
change (Ang and Gillis 2019). When the objective rises the push is switched off and lowered. If it
rises without a push, the run returns to its best point with half the step. Runs do not affect one
another, so a result does not depend on its batch.
"""

import time
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from ..kernels.batch import CountBatch
from ..kernels.newton import FLOOR, Pull
from ..parameters.estimates import Estimates
from .objective import Array, Form, Problem, penalty, pull, topic_scales

_FIRST_PUSH, _PUSH_GROWTH, _PUSH_CUT, _CEILING_GROWTH = 0.4, 1.1, 0.6, 1.02
_RESCALE_EVERY = 16  # often enough to stop extrapolation from drifting in scale
_LONGEST_QUARTER = 64  # iterations: a run that creeps would otherwise hardly ever end


class Pass(Protocol):
    """A pass over the counts, by Numba or by JAX."""

    can_shrink: ClassVar[bool]

    @property
    def dtype(self) -> np.dtype: ...

    def place(
        self, form: Form, problem: Problem, counts: CountBatch, start: Estimates
    ) -> Problem: ...

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]: ...

    def choose(self, keep: Array, new: Sequence[Array], old: Sequence[Array]) -> Sequence[Array]:
        """The new arrays for the runs that keep them, and the old ones for the others."""

    def push(self, new: Array, old: Array, pushes: Array) -> Array: ...

    def update(
        self,
        form: Form,
        problem: Problem,
        axis: int,
        own: Array,
        other: Array,
        pull: Pull,
        step_sizes: Array,
        em: bool,
    ) -> tuple[Array, Array]: ...


class Tolerance(NamedTuple):
    """For each run: absolute + relative x half the deviance."""

    absolute: np.ndarray
    relative: np.ndarray
    head_start: np.ndarray  # iterations of earlier stages, which lengthen the last quarter


class Point(NamedTuple):
    loadings: Array
    factors: Array
    objective: Array
    half_deviance: Array


class Iterate(NamedTuple):
    best: Point
    tried: Array  # the objective after the latest step, even if that was taken back
    objective: Array  # at the latest point, which need not be the best
    factors: Array  # at the latest point
    proposal: Array  # the Newton update of the latest point's loadings
    last_loadings: Array  # before the push
    last_factors: Array
    push: Array
    ceiling: Array
    pushing: Array
    step_size: Array


class Descent(NamedTuple):
    """Each run's best point, and how it got there."""

    best: Point
    converged: np.ndarray
    iterations: np.ndarray
    gain: np.ndarray  # in the objective, after the EM steps
    traces: np.ndarray  # (run, iteration, 2): the best deviance so far, and time.perf_counter()


def minimise(
    passes: Pass,
    form: Form,
    problem: Problem,
    loadings: np.ndarray,
    factors: np.ndarray,
    *,
    tolerance: Tolerance,
    em_steps: int,
    max_iterations: int,
    on_iteration: Callable[[], Any] = lambda: None,
) -> Descent:
    """Iterate until the last quarter of a run's iterations gains less than its tolerance."""
    floor = FLOOR[passes.dtype.itemsize]
    start = (np.maximum(array, floor, dtype=passes.dtype) for array in (loadings, factors))
    state = passes.compile(_begin)(passes, form, em_steps, problem, *start)
    advance = passes.compile(_advance)

    waiting: Sequence[Array] = state.best[:2]
    sides = (np.empty(side.shape, passes.dtype) for side in waiting)
    result = Point(*sides, *map(np.array, state.best[2:]))
    objectives, half_deviances = np.empty((2, max_iterations + 1, len(loadings)))
    objectives[0], half_deviances[0], clock = *result[2:], [time.perf_counter()]
    runs = np.arange(len(loadings))  # those in the batch
    running = np.ones(len(runs), bool)
    converged, iterations = np.zeros(len(runs), bool), np.zeros(len(runs), int)
    for iteration in range(1, max_iterations + 1):
        rescale = form.prior != "none" or not passes.can_shrink or iteration % _RESCALE_EVERY == 0
        is_last = passes.can_shrink and iteration == max_iterations
        state = advance(passes, form, (rescale, is_last), problem, state)
        live = running[runs]
        result.objective[runs[live]] = np.asarray(state.best.objective)[live]
        result.half_deviance[runs[live]] = np.asarray(state.best.half_deviance)[live]
        objectives[iteration], half_deviances[iteration] = result[2:]
        clock.append(time.perf_counter())
        on_iteration()

        quarter = (tolerance.head_start[runs] + iteration) // 4
        first = iteration - np.minimum(np.maximum(quarter, 2), _LONGEST_QUARTER)
        earlier = np.where(first >= 0, objectives[np.maximum(first, 0), runs], np.inf)
        spread = np.maximum(earlier, np.asarray(state.tried)) - result.objective[runs]
        settled = spread <= (tolerance.absolute + tolerance.relative * result.half_deviance)[runs]
        broken = ~np.isfinite(result.objective[runs])
        done = live & (settled | broken | (iteration == max_iterations))
        if done.any():
            finished = runs[done]
            converged[finished], iterations[finished] = (settled & ~broken)[done], iteration
            running[finished] = False
            ends = state.best[:2]
            if passes.can_shrink:
                result.loadings[finished], result.factors[finished] = _take(ends, done)
            else:  # they wait on the device, which is then read once
                waiting = passes.choose(done, ends, waiting)
            if not running.any():
                break
            if passes.can_shrink:
                state, problem, runs = _take((state, problem, runs), ~done)
    if not passes.can_shrink:
        result.loadings[:], result.factors[:] = waiting
    traces = np.stack(np.broadcast_arrays(2 * half_deviances[: len(clock)].T, clock), axis=2)
    return Descent(result, converged, iterations, objectives[0] - result.objective, traces)


def _update(
    passes: Pass, form: Form, problem: Problem, axis: int, own: Array, other: Array, step: Array,
    em: bool = False,
) -> tuple[Array, Array]:  # fmt: skip
    if axis == 1 and form.n_fixed == own.shape[2]:
        return own, None
    prior = pull(form, problem, axis, other)
    return passes.update(form, problem, axis, own, other, prior, step, em)


def _begin(
    passes: Pass, form: Form, em_steps: int, problem: Problem, loadings: Array, factors: Array
) -> Iterate:
    """Take some EM steps, which put every row and column on its scale, and evaluate the start."""
    xp = loadings.__array_namespace__()
    ones = xp.ones(len(loadings))
    for _ in range(em_steps):
        loadings, _ = _update(passes, form, problem, 0, loadings, factors, ones, em=True)
        factors, _ = _update(passes, form, problem, 1, factors, loadings, ones, em=True)
    scales = topic_scales(form, problem, loadings, factors)
    loadings, factors = loadings * scales, factors / scales
    proposal, half_deviance = _update(passes, form, problem, 0, loadings, factors, ones)
    objective = half_deviance + penalty(form, problem, loadings, factors)
    best = Point(loadings, factors, objective, half_deviance)
    return Iterate(
        best=best,
        tried=objective,
        objective=objective,
        factors=factors,
        proposal=proposal,
        last_loadings=loadings,
        last_factors=factors,
        push=_FIRST_PUSH * ones,
        ceiling=ones,
        pushing=ones < 0,
        step_size=ones,
    )


def _advance(
    passes: Pass, form: Form, occasion: tuple[bool, bool], problem: Problem, state: Iterate
) -> Iterate:
    """The last iteration's proposal is never used, so a cheap EM step takes its loss."""
    xp, (rescale, is_last) = state.factors.__array_namespace__(), occasion
    plain_loadings, pushes = state.proposal, state.push * state.pushing
    loadings = passes.push(plain_loadings, state.last_loadings, pushes)
    plain_factors, _ = _update(passes, form, problem, 1, state.factors, loadings, state.step_size)
    factors = passes.push(plain_factors, state.last_factors, pushes)
    if rescale:
        scales = topic_scales(form, problem, loadings, factors)
        loadings, plain_loadings = loadings * scales, plain_loadings * scales
        factors, plain_factors = factors / scales, plain_factors / scales
    proposal, half_deviance = _update(
        passes, form, problem, 0, loadings, factors, state.step_size, em=is_last
    )
    objective = half_deviance + penalty(form, problem, loadings, factors)

    record = objective <= state.best.objective
    best = Point(*passes.choose(record, (loadings, factors, objective, half_deviance), state.best))
    fell = objective <= state.objective
    go_on = fell | (state.pushing & xp.isfinite(objective))
    ceiling = xp.where(fell, xp.minimum(1, state.ceiling * _CEILING_GROWTH), state.push)
    onward = objective, factors, proposal, plain_loadings, plain_factors
    back = best.objective, best.factors, best.loadings, best.loadings, best.factors
    return Iterate(  # type: ignore[misc]
        best,
        objective,
        *passes.choose(go_on, onward, back),
        push=xp.where(fell, xp.minimum(ceiling, state.push * _PUSH_GROWTH), state.push * _PUSH_CUT),
        ceiling=ceiling,
        pushing=fell & (state.step_size == 1),
        step_size=xp.where(go_on, xp.minimum(1, 1.2 * state.step_size), state.step_size / 2),
    )


def _take(tree: Any, keep: np.ndarray) -> Any:
    """Index every array of nested tuples."""
    if not isinstance(tree, tuple):
        return tree[keep]
    parts = [_take(part, keep) for part in tree]
    return tree._make(parts) if hasattr(tree, "_make") else tuple(parts)
