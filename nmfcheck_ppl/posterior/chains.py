"""Run the chains of any sampler side by side, until they have mixed or their budget ends."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import xarray as xr

from ..results.netcdf import attributes
from ..runtime.arguments import one_of, whole_number
from ..runtime.progress import counted, progress_bar
from ..runtime.seeds import stream
from ..runtime.threads import serial_blas, thread_map
from .diagnostics import MIN_ESS, Mixing, falls_short

Sampler = Literal["auto", "gibbs", "hmc", "nuts", "svi"]
Values = dict[str, Any]
Chain = Iterator[tuple[Any, Values]]  # each iteration's state and the sampler's statistics

_STATE_VALUES = 16_000_000  # in all the full states of a result
_ENOUGH_STATES = 200  # for the checks; more are kept only in a quarter of that room
_DRAWS, _WARMUP, _MAX_DRAWS = 500, 300, 100_000
_BUDGET = 60e9  # nanoseconds of all the chains, as estimated from the data and never from a clock
_LEAST_GROWTH = 3  # costly chains may still grow to this many times their first length
_FAIR_HOPE = 0.5  # of the ESS that is needed: chains stop if the whole budget would give less


class Run(NamedTuple):
    """Arrays of (chain, draw, ...). `states` holds only the draws in `kept`."""

    draws: Values
    statistics: Values
    states: Values
    kept: np.ndarray
    thin: int  # iterations for each draw


class Goal(NamedTuple):
    """What default chains need to know to run until they have mixed."""

    posterior: Callable[[Values], xr.Dataset]  # the variables that must mix, given the draws
    nanoseconds: float  # of an iteration


@dataclass(frozen=True)
class Schedule:
    sampler: str
    chains: int
    draws: int
    warmup: int
    asked: tuple[int | None, int | None]

    @classmethod
    def checked(
        cls,
        sampler: str,
        chains: int,
        draws: int | None,
        warmup: int | None,
        divisors: tuple[int, int] = (1, 1),
    ) -> Schedule:
        """Where a length is not given, the default is divided by its divisor."""
        one_of(sampler, "sampler", get_args(Sampler))
        chains, asked = whole_number(chains, "chains", 1), (draws, warmup)
        draws = whole_number(_DRAWS // divisors[0] if draws is None else draws, "draws", 4)
        warmup = whole_number(_WARMUP // divisors[1] if warmup is None else warmup, "warmup", 0)
        whole_number(chains * draws, "chains x draws", 1, _MAX_DRAWS)
        return cls(sampler, chains, draws, warmup, asked)

    def run(
        self,
        begin: Callable[[np.random.Generator], Chain],
        record: Callable[[Any], tuple[Values, Values]],
        n_parameters: int,
        seed: int,
        progress: bool,
        goal: Goal | None = None,
    ) -> Run:
        """`record` turns a state into what every draw keeps, and what a few draws keep.

        Unless `draws` was asked for, chains that fall short of the `goal` go on. They are thinned
        as they grow, so that a result never holds more than the default number of draws.
        """
        room = _STATE_VALUES // n_parameters
        n_states = max(min(room, _ENOUGH_STATES), room // 4)
        gap = -(-self.draws // int(np.clip(n_states // self.chains, 1, self.draws)))
        length, thin = self.draws, 1

        def follow(log: _Log) -> None:
            for state, facts in islice(counted(log.iterations, bar), length - log.length):
                log.length += 1
                if log.length > 0 and log.length % thin == 0:
                    draw, whole = record(state)
                    log.draws[log.length], log.statistics[log.length] = draw, facts
                    if log.length % (thin * gap) == 0:
                        log.states[log.length] = {n: np.float32(v) for n, v in whole.items()}

        bar = progress_bar(progress, "Posterior", self.chains * (self.warmup + length), "steps")
        with bar, serial_blas():
            chains = [begin(stream(seed, "chain", i)) for i in range(self.chains)]
            chains[0] = chain([next(chains[0])], chains[0])  # compile once, before the threads
            logs = [_Log(iterations, -self.warmup) for iterations in chains]
            while True:
                thread_map(follow, logs)
                draws = _joined(log.draws for log in logs)
                longer = self._next_length(draws, length, thin, goal)
                if longer == length:
                    break
                bar.total = self.chains * (self.warmup + longer)
                length, thin = longer, thin * (2 if longer > thin * self.draws else 1)
                for log in logs:
                    log.keep_every(thin, gap)
        statistics = _joined(log.statistics for log in logs)
        kept = np.array(list(logs[0].states)) // thin - 1
        return Run(draws, statistics, _joined(log.states for log in logs), kept, thin)

    def _next_length(self, draws: Values, length: int, thin: int, goal: Goal | None) -> int:
        """The same length if the chains should stop. Otherwise 1.5, 2, 3, 4, 6... first lengths."""
        if goal is None or self.asked[0] is not None:
            return length
        longer = length * 3 // 2 if length == thin * self.draws else thin * self.draws
        affordable = _BUDGET / (self.chains * goal.nanoseconds) - self.warmup
        longest = max(affordable, _LEAST_GROWTH * self.draws)
        if longer > longest:
            return length
        found = Mixing.of(goal.posterior(draws))
        is_hopeless = found.ess * longest / length < _FAIR_HOPE * MIN_ESS
        return longer if falls_short(found.r_hat, found.ess) and not is_hopeless else length


@dataclass
class _Log:
    """What one chain has kept, by the number of its iteration after the warm-up."""

    iterations: Chain
    length: int
    draws: dict[int, Values] = field(default_factory=dict)
    statistics: dict[int, Values] = field(default_factory=dict)
    states: dict[int, Values] = field(default_factory=dict)

    def keep_every(self, thin: int, gap: int) -> None:
        for kept, every in ((self.draws, thin), (self.statistics, thin), (self.states, thin * gap)):
            for number in [number for number in kept if number % every]:
                del kept[number]


def _joined(chains: Iterator[dict[int, Values]]) -> Values:
    return stacked([stacked(list(kept.values())) for kept in chains])


def stacked(parts: Any) -> Values:
    return {name: np.stack([part[name] for part in parts]) for name in parts[0]}


def draw_coords(values: np.ndarray) -> Values:
    return {"chain": np.arange(values.shape[0]), "draw": np.arange(values.shape[1])}


def sample_stats(run: Run) -> dict[str, xr.Dataset]:
    """ArviZ's group of the sampler's statistics, if it has any."""
    if not run.statistics:
        return {}
    variables = {name: (("chain", "draw"), values) for name, values in run.statistics.items()}
    coords = draw_coords(run.statistics["n_steps"])
    return {"sample_stats": xr.Dataset(variables, coords, attributes())}


def mixing(posterior: xr.Dataset, run: Run) -> Values:
    """The attributes that say how well the chains mixed, and on which topics they disagree."""
    n_divergent = int(np.sum(run.statistics.get("diverging", 0)))
    return attributes(**Mixing.of(posterior).facts(), n_divergent=n_divergent, thin=run.thin)
