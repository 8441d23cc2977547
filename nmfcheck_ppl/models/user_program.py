"""A user's NumPyro model as functions of one unconstrained vector."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.distributions.transforms import biject_to
from numpyro.infer.util import potential_energy
from numpyro.primitives import Messenger
from scipy import sparse

from ..data.counts import Counts
from ..fits.prediction import MomentPrediction, Moments
from ..kernels.batch import CountBatch
from ..posterior.nuts import TRACING, in_float64, random_key
from .user_laws import as_arrays, bare, extra_zeros

# Takes some members' numbers and their points, and gives their values and gradients.
Objective = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]

_BATCH_CELLS, _LARGEST_BATCH = 1_000_000, 64


@dataclass(frozen=True)
class Program:
    """Equal programs share compiled code. `probe` tells apart one function with other inputs."""

    model: Callable[..., Any]
    site: str
    law: type  # the class of the counts' distribution
    shape: tuple[int, int]
    latents: tuple[tuple[str, tuple[int, ...]], ...]  # names and unconstrained shapes
    probe: str
    has_independent_cells: bool
    kwargs: Mapping[str, Any] = field(compare=False)
    plates: Mapping[str, list[str | None]] = field(compare=False)  # for each axis of each site

    @property
    def size(self) -> int:
        return sum(int(np.prod(shape)) for _, shape in self.latents)

    @property
    def batch_size(self) -> int:
        """The most matrices to fit at once."""
        return min(max(_BATCH_CELLS // math.prod(self.shape), 1), _LARGEST_BATCH)

    def __call__(self, counts: Any, seen: Any = None) -> None:
        """The model, with `counts` at its site; with `seen`, only its density on those cells."""
        with _Score(self, seen):
            handlers.condition(self.model, {self.site: counts})(**self.kwargs)

    def observed(self, counts: CountBatch) -> Any:
        """One matrix as the value of the counts' site."""
        return counts.dense_rows(0, self.shape[0])

    def score(self, law: Any, value: Any) -> jax.Array:
        """The log-probabilities, but for a constant."""
        return quick.log_weight(value) if (quick := as_arrays(law)) else law.log_prob(value)

    def potentials(self, counts: CountBatch) -> Objective:
        """Minus the log density, but for a constant, and its gradient: for any of the members."""
        room = self.batch_size  # every call has this shape, because another would compile again
        matrices = counts.dense_rows(0, len(counts) * self.shape[0]).reshape(counts.shape)
        with jax.enable_x64(True):
            held = jax.device_put(_padded(matrices, room))

        def objective(members: np.ndarray, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            parts = []
            for first in range(0, len(members), room):
                batch = (_padded(array[first : first + room], room) for array in (members, vectors))
                n = min(room, len(members) - first)
                parts.append(compiled(_first_potentials, self, often=True)(n, *batch, held))
            values, gradients = map(np.concatenate, zip(*parts, strict=True))
            return values[: len(members)], gradients[: len(members)]

        return objective

    def sites(self, vector: np.ndarray) -> dict[str, np.ndarray]:
        return compiled(_state, self)(vector)[0].sites

    def predict(self, counts: CountBatch, vectors: np.ndarray) -> Any:
        return MomentPrediction(counts, [compiled(_state, self)(one)[0] for one in vectors])

    def simulate(self, vectors: np.ndarray, rngs: Sequence[np.random.Generator]) -> CountBatch:
        matrices = np.empty((len(vectors), *self.shape), np.int64)
        for i, vector in enumerate(vectors):
            if not i or not np.array_equal(vector, vectors[i - 1]):
                moments, law = compiled(_state, self)(vector)
            require_finite(moments.mean)
            if law is None:
                matrices[i] = compiled(_draw, self, often=True)(vector, random_key(rngs[i]))
            else:
                matrices[i] = law.draw(rngs[i], self.shape)
        rows = CountBatch.of(sparse.csr_array(matrices.reshape(-1, self.shape[1])))
        return replace(rows, shape=matrices.shape)

    def log_probs(
        self, vector: np.ndarray, counts: CountBatch, rows: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        """Of some cells. A law over whole rows or matrices is scored in its Poisson form."""
        return compiled(_log_probs, self)(vector, self.observed(counts))[rows, columns]

    def flatten(self, parts: Mapping[str, Any]) -> np.ndarray:
        return np.concatenate([np.ravel(parts[name]) for name, _ in self.latents])

    def unflatten(self, vector: Any) -> dict[str, Any]:
        ends = np.cumsum([int(np.prod(shape)) for _, shape in self.latents])
        pieces = zip(self.latents, [0, *ends], ends, strict=False)
        return {name: vector[first:last].reshape(shape) for (name, shape), first, last in pieces}

    def run(self, vector: jax.Array) -> tuple[dict[str, Any], Any]:
        """The latent and deterministic sites' values, and the distribution of the counts."""
        trace = self._trace(partial(_constrained, self.unflatten(vector)))
        kept = {name: s for name, s in trace.items() if name in dict(self.latents)}
        kept |= {name: s for name, s in trace.items() if s["type"] == "deterministic"}
        return {name: site["value"] for name, site in kept.items()}, bare(trace[self.site]["fn"])

    def guess(self, counts: Counts, seed: int) -> dict[str, np.ndarray] | None:
        """Values for some sites that spare the search its random starts."""
        return None

    def start_at(self, values: Mapping[str, Any], vector: np.ndarray) -> np.ndarray:
        """`vector`, with the named sites set to `values`."""
        names = [name for name, _ in self.latents]
        if not isinstance(values, Mapping) or not set(values) <= set(names):
            raise ValueError(
                f"init must be a dict of starting values for some of the sites {names}."
            )
        parts = self.unflatten(vector.copy())

        def choose(site: dict[str, Any]) -> Any:
            value = _constrained(parts, site)
            if site["name"] in values and site["type"] == "sample":
                name, given = site["name"], jnp.asarray(np.asarray(values[site["name"]], float))
                if given.shape not in ((), value.shape):
                    raise ValueError(f"init[{name!r}] is {given.shape}, not {value.shape}.")
                value = jnp.broadcast_to(given, value.shape)
                parts[name] = np.asarray(biject_to(site["fn"].support).inv(value))
                if not np.isfinite(parts[name]).all():
                    raise ValueError(f"init[{name!r}] must lie strictly inside the site's support.")
            return value

        with TRACING, jax.enable_x64(True):
            self._trace(choose)
        return self.flatten(parts)

    def _trace(self, choose: Callable[[dict[str, Any]], Any]) -> dict[str, Any]:
        model = handlers.substitute(self, substitute_fn=choose)
        return handlers.trace(model).get_trace(np.broadcast_to(0.0, self.shape))


class _Score(Messenger):
    """Scores the counts' site by the program's rule, and only the cells that are seen."""

    def __init__(self, program: Program, seen: Any) -> None:
        self.program, self.seen = program, seen
        super().__init__()

    def process_message(self, message: dict[str, Any]) -> None:
        if message.get("name") != self.program.site or self.seen is None:
            return
        terms = self.program.score(bare(message["fn"]), message["value"])
        message["fn"] = dist.Unit(jnp.where(self.seen, terms, 0).sum())
        message["value"] = jnp.zeros(0)


def require_finite(*arrays: np.ndarray) -> None:
    if not all(np.isfinite(array).all() for array in arrays):
        raise FloatingPointError("The model's mean is not finite, so it cannot be simulated.")


@lru_cache(maxsize=16)
def compiled(function: Callable[..., Any], program: Program, *, often: bool = False) -> Any:
    return in_float64(partial(function, program), **compiler_options(often=often))


@cache
def compiler_options(*, often: bool) -> dict[str, Any]:
    """Optimising takes longer than a few hundred calls, and YNNPACK is slow on thin products."""
    options: dict[str, Any] = {"xla_cpu_experimental_ynn_fusion_type": ""}
    options |= {} if often else {"xla_backend_optimization_level": 0}
    try:
        jax.jit(lambda: 0, compiler_options=options).lower().compile()
    except jax.errors.JaxRuntimeError:  # XLA's options come and go, and they only save time
        return {}
    return options


@partial(jax.value_and_grad, argnums=1)
def potential(program: Program, vector: jax.Array, counts: Any) -> jax.Array:
    return potential_energy(program, (counts, True), {}, program.unflatten(vector))


def _first_potentials(
    program: Program, n: jax.Array, members: jax.Array, vectors: jax.Array, matrices: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """A loop stays in the cache, and so is twice as fast as `vmap`. It also skips the padding."""

    def fill(i: jax.Array, found: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        value, gradient = potential(program, vectors[i], matrices[members[i]])
        return found[0].at[i].set(value), found[1].at[i].set(gradient)

    return jax.lax.fori_loop(0, n, fill, (jnp.zeros(len(vectors)), jnp.zeros(vectors.shape)))


def _padded(array: np.ndarray, length: int) -> np.ndarray:
    whole = np.zeros((length, *array.shape[1:]), array.dtype)
    whole[: len(array)] = array
    return whole


def _state(program: Program, vector: jax.Array) -> tuple[Moments, Any]:
    """Arrays alone: several of NumPyro's distributions cannot leave a compiled function."""
    sites, law = program.run(vector)
    arrays = as_arrays(law)
    parts = law.mean, law.variance, extra_zeros(arrays)
    moments: list[Any] = [jnp.broadcast_to(part, program.shape) for part in parts]
    return Moments(sites, *moments), arrays


def _draw(program: Program, vector: jax.Array, key: jax.Array) -> jax.Array:
    law = program.run(vector)[1]
    return law.expand(program.shape[: 2 - law.event_dim]).sample(key)


def _log_probs(program: Program, vector: jax.Array, counts: jax.Array) -> jax.Array:
    law = program.run(vector)[1]
    return (dist.Poisson(law.mean) if law.event_dim else law).log_prob(counts)


def _constrained(parts: dict[str, Any], site: dict[str, Any]) -> Any:
    is_latent = site["type"] == "sample" and site["name"] in parts
    return biject_to(site["fn"].support)(jnp.asarray(parts[site["name"]])) if is_latent else None
