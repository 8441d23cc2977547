"""NumPyro's NUTS, one iteration at a time: compiled once, for chains on any thread."""

import threading
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from numpyro.infer.hmc import hmc
from numpyro.infer.util import constrain_fn, potential_energy

TRACING = threading.RLock()  # NumPyro's handlers share one batch, so one thread traces at a time
_MAX_TREE_DEPTH = 8
Sites = dict[str, Any]


class Transition(NamedTuple):
    sites: Sites
    coordinates: Sites  # unconstrained
    statistics: dict[str, Any]


def in_float64(function: Callable[..., Any], **compiler_options: Any) -> Callable[..., Any]:
    """Compile a function, to run in double precision on any thread and to return NumPy arrays."""

    @partial(jax.jit, compiler_options=compiler_options)
    def compiled(*args: Any) -> Any:
        with TRACING:
            return function(*args)

    def run(*args: Any) -> Any:
        with jax.enable_x64(True):
            return jax.device_get(compiled(*args))

    return run


def random_key(rng: np.random.Generator) -> np.ndarray:
    return rng.integers(2**32, size=2, dtype=np.uint32)


def nuts_transitions(
    model: Callable[..., Any], args: tuple[Any, ...], start: Sites, warmup: int, key: np.ndarray
) -> Iterator[Transition]:
    """Every iteration, warm-up included. `start` is unconstrained."""
    begin, advance = _compile(model, warmup)
    state = begin(start, key, args)
    window: list[Any] = []
    while True:
        before, (state, sites) = state, advance(state, args)
        if state.i < warmup:
            window.append(state)
            if state.adapt_state.window_idx > before.adapt_state.window_idx:
                state, window = _with_new_metric(state, window), []
        statistics = {
            "diverging": state.diverging,
            "energy": state.energy,
            "lp": -state.potential_energy,
            "n_steps": state.num_steps,
            "step_size": state.adapt_state.step_size,
        }
        yield Transition(sites, state.z, statistics)


def _with_new_metric(state: Any, window: list[Any]) -> Any:
    """Scale each coordinate by the spread of its draws over that of its gradients.

    The draws alone, as NumPyro would use them, mislead on the long ridges of a factorisation.
    """
    draws, gradients = (
        np.std([np.hstack([np.ravel(x) for x in jax.tree.leaves(tree)]) for tree in trees], axis=0)
        for trees in ([s.z for s in window], [s.z_grad for s in window])
    )
    if not (draws.all() and gradients.all()):
        return state
    inverse = draws / gradients
    adapted = state.adapt_state._replace(
        inverse_mass_matrix=inverse,
        mass_matrix_sqrt=inverse**-0.5,
        mass_matrix_sqrt_inv=inverse**0.5,
    )
    return state._replace(adapt_state=adapted)


@lru_cache(maxsize=8)
def _compile(model: Callable[..., Any], warmup: int) -> tuple[Callable[..., Any], ...]:
    init, sample = hmc(potential_fn_gen=lambda *args: partial(potential_energy, model, args, {}))

    def begin(start: Sites, key: np.ndarray, args: tuple[Any, ...]) -> Any:
        return init(
            start, warmup, step_size=0.01, trajectory_length=None, max_tree_depth=_MAX_TREE_DEPTH,
            adapt_mass_matrix=False, model_args=args, rng_key=key,
        )  # fmt: skip

    def advance(state: Any, args: tuple[Any, ...]) -> tuple[Any, Sites]:
        state = sample(state, args)
        return state, constrain_fn(model, args, {}, state.z, return_deterministic=True)

    return in_float64(begin), in_float64(advance)
