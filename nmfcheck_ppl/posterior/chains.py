"""Run the chains of any sampler side by side, and say how well they mixed."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import xarray as xr

from ..results.netcdf import attributes
from ..runtime.arguments import one_of, whole_number
from ..runtime.progress import counted, progress_bar
from ..runtime.seeds import stream
from ..runtime.threads import serial_blas, thread_map

Sampler = Literal["auto", "gibbs", "nuts", "svi"]
Values = dict[str, Any]
Chain = Iterator[tuple[Any, Values]]  # each iteration's state and the sampler's statistics

_STATE_VALUES = 16_000_000  # in all the full states of a result
_ENOUGH_STATES = 200  # for the checks; more are kept only in a quarter of that room
_DRAWS, _WARMUP, _MAX_DRAWS = 500, 300, 100_000


class Run(NamedTuple):
    """Arrays of (chain, draw, ...). `states` holds only the draws in `kept`."""

    draws: Values
    statistics: Values
    states: Values
    kept: np.ndarray


@dataclass(frozen=True)
class Schedule:
    sampler: str
    chains: int
    draws: int
    warmup: int
    asked: tuple[int | None, int | None]

    @classmethod
    def checked(
        cls, sampler: str, chains: int, draws: int | None, warmup: int | None, divisor: int = 1
    ) -> Schedule:
        """Where a length is not given, the default is divided by `divisor`."""
        one_of(sampler, "sampler", get_args(Sampler))
        chains, asked = whole_number(chains, "chains", 1), (draws, warmup)
        draws = whole_number(_DRAWS // divisor if draws is None else draws, "draws", 4)
        warmup = whole_number(_WARMUP // divisor if warmup is None else warmup, "warmup", 0)
        whole_number(chains * draws, "chains x draws", 1, _MAX_DRAWS)
        return cls(sampler, chains, draws, warmup, asked)

    def run(
        self,
        begin: Callable[[np.random.Generator], Chain],
        record: Callable[[Any], tuple[Values, Values]],
        n_parameters: int,
        seed: int,
        progress: bool,
    ) -> Run:
        """`record` turns a state into what every draw keeps, and what a few draws keep."""
        room = _STATE_VALUES // n_parameters
        n_states = max(min(room, _ENOUGH_STATES), room // 4)
        n_kept = int(np.clip(n_states // self.chains, 1, self.draws))
        kept = np.arange(1, n_kept + 1) * self.draws // n_kept - 1
        length = self.warmup + self.draws

        def follow(iterations: Chain) -> tuple[Values, ...]:
            draws, statistics, states = [], [], []
            for i, (state, facts) in enumerate(
                islice(counted(iterations, bar), length), -self.warmup
            ):
                if i >= 0:
                    draw, whole = record(state)
                    draws.append(draw)
                    statistics.append(facts)
                    if i in kept:
                        states.append({n: np.asarray(v, np.float32) for n, v in whole.items()})
            return tuple(map(stacked, (draws, statistics, states)))

        bar = progress_bar(progress, "Posterior", self.chains * length, "draws")
        with bar, serial_blas():
            chains = [begin(stream(seed, "chain", i)) for i in range(self.chains)]
            chains[0] = chain([next(chains[0])], chains[0])  # compile once, before the threads
            results = thread_map(follow, chains)
        draws, statistics, states = map(stacked, zip(*results, strict=True))
        return Run(draws, statistics, states, kept)


def stacked(parts: Any) -> Values:
    return {name: np.stack([part[name] for part in parts]) for name in parts[0]}


def draw_coords(values: np.ndarray) -> Values:
    return {"chain": np.arange(values.shape[0]), "draw": np.arange(values.shape[1])}


def sample_stats(run: Run) -> dict[str, xr.Dataset]:
    """ArviZ's group of the sampler's statistics, if it has any."""
    if not run.statistics:
        return {}
    variables = {name: (("chain", "draw"), values) for name, values in run.statistics.items()}
    coords = draw_coords(run.statistics["lp"])
    return {"sample_stats": xr.Dataset(variables, coords, attributes())}


def mixing(posterior: xr.Dataset, run: Run) -> Values:
    """The highest R-hat and the lowest bulk ESS, with the variables that have them."""
    import arviz as az  # slow to import

    def extreme(table: Any, pick: Callable[..., Any]) -> tuple[float, str]:
        found = [(float(value), name) for name in posterior for value in table[name].values.flat]
        return pick((pair for pair in found if np.isfinite(pair[0])), default=(np.nan, ""))

    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # constant variables
        ess = extreme(az.ess(posterior), min)
        r_hat = extreme(az.rhat(posterior), max) if posterior.sizes["chain"] > 1 else (np.nan, "")
    return attributes(
        max_r_hat=r_hat[0],
        max_r_hat_of=r_hat[1],
        min_ess=ess[0],
        min_ess_of=ess[1],
        n_divergent=int(np.sum(run.statistics.get("diverging", 0))),
    )
