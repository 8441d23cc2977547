"""A user's NumPyro model as functions of one unconstrained vector."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.distributions.transforms import biject_to
from numpyro.infer import init_to_uniform
from numpyro.infer.util import potential_energy
from numpyro.primitives import Messenger

from ..families.negative_binomial import NegativeBinomial
from ..fits.prediction import Moments
from ..posterior.nuts import TRACING, in_float64, random_key
from ..runtime.checkpoint import fingerprint

_MOST_CELLS = 20_000_000  # a user's model works on dense matrices
MULTINOMIAL_LAWS = dist.MultinomialProbs, dist.MultinomialLogits
# These have no zeros of their own.
PLAIN_LAWS = (*MULTINOMIAL_LAWS, dist.Poisson, dist.GammaPoisson, dist.DirichletMultinomial)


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

    @classmethod
    def checked(
        cls, model: Any, kwargs: Mapping[str, Any] | None, site: str, shape: tuple[int, int]
    ) -> Self:
        if not callable(model):
            raise ValueError(f"model must be a NumPyro model function, not {model!r}.")
        if shape[0] * shape[1] > _MOST_CELLS:
            raise ValueError(
                f"A model of your own needs the counts as a dense matrix. They have "
                f"{shape[0] * shape[1]:,} cells; the limit is {_MOST_CELLS:,}."
            )
        kwargs = dict(kwargs or {})
        with TRACING, jax.enable_x64(True):
            trace = _first_trace(model, kwargs, site, shape)
            latents = _latents(trace, site)
            _check_site(trace, site, shape)
            others = [s for name, s in trace.items() if s["type"] == "sample" and name != site]
            densities = [other["fn"].log_prob(other["value"]) for other in others]
            law = trace[site]["fn"]
            probe = fingerprint(*map(np.asarray, (law.mean, law.variance, *densities)))
        plates = {
            n: _plates(s) for n, s in trace.items() if s["type"] in ("sample", "deterministic")
        }
        law = bare(law)
        return cls(model, site, type(law), shape, latents, probe, not law.event_dim, kwargs, plates)

    @property
    def size(self) -> int:
        return sum(int(np.prod(shape)) for _, shape in self.latents)

    def __call__(self, counts: Any, seen: Any = None) -> None:
        """The model, with `counts` at its site; with `seen`, only its density on those cells."""
        with _Score(self.site, seen):
            handlers.condition(self.model, {self.site: counts})(**self.kwargs)

    def moments(self, vector: np.ndarray) -> Moments:
        return _compiled(_moments, self)(vector)

    def simulate(self, vector: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """One replicate. NumPy draws the usual laws, because JAX's are wrong for large rates."""
        mean, concentration = _compiled(_parameters, self)(vector)
        if not np.isfinite(mean).all():
            raise FloatingPointError("The model's mean is not finite, so it cannot be simulated.")
        if issubclass(self.law, MULTINOMIAL_LAWS):
            totals = np.maximum(mean.sum(axis=1, keepdims=True), 1e-300)
            return rng.multinomial(np.rint(totals[:, 0]).astype(int), mean / totals)
        if self.law is dist.Poisson:
            return rng.poisson(mean)
        if issubclass(self.law, dist.GammaPoisson):
            return rng.poisson(rng.gamma(concentration, mean / concentration))
        return _compiled(_draw, self)(vector, random_key(rng)).astype(np.int64)

    def log_probs(self, vector: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """A law over whole rows or matrices is scored in its Poisson form, cell by cell."""
        return _compiled(_log_probs, self)(vector, counts.astype(float))

    def flatten(self, parts: Mapping[str, Any]) -> np.ndarray:
        return np.concatenate([np.ravel(parts[name]) for name, _ in self.latents])

    def unflatten(self, vector: Any) -> dict[str, Any]:
        ends = np.cumsum([int(np.prod(shape)) for _, shape in self.latents])
        pieces = zip(self.latents, [0, *ends], ends, strict=False)
        return {name: vector[first:last].reshape(shape) for (name, shape), first, last in pieces}

    def potential(self, vector: jax.Array, counts: jax.Array) -> jax.Array:
        return potential_energy(self, (counts, True), {}, self.unflatten(vector))

    def run(self, vector: jax.Array) -> tuple[dict[str, jax.Array], Any]:
        """The latent and deterministic sites' values, and the distribution of the counts."""
        trace = self._trace(partial(_constrained, self.unflatten(vector)))
        kept = {name: s for name, s in trace.items() if name in dict(self.latents)}
        kept |= {name: s for name, s in trace.items() if s["type"] == "deterministic"}
        return {name: site["value"] for name, site in kept.items()}, bare(trace[self.site]["fn"])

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
        return handlers.trace(model).get_trace(jnp.zeros(self.shape))


class _Score(Messenger):
    """Scores the counts' site: only the cells that are seen, and quickly."""

    def __init__(self, site: str, seen: Any) -> None:
        self.site, self.seen = site, seen
        super().__init__()

    def process_message(self, message: dict[str, Any]) -> None:
        if message.get("name") != self.site or self.seen is None:
            return
        law, x = bare(message["fn"]), message["value"]
        if isinstance(law, dist.GammaPoisson):  # its own density is several times slower
            terms = NegativeBinomial().log_prob(x, law.mean, 1 / jnp.asarray(law.concentration))
        else:
            terms = law.log_prob(x)
        message["fn"] = dist.Unit(jnp.where(self.seen, terms, 0).sum())
        message["value"] = jnp.zeros(0)


@lru_cache(maxsize=16)
def _compiled(function: Callable[..., Any], program: Program) -> Callable[..., Any]:
    return in_float64(lambda vector, *args: function(program.shape, *program.run(vector), *args))


def _moments(shape: tuple[int, int], sites: dict[str, Any], law: Any) -> Moments:
    moments: list[Any] = [jnp.broadcast_to(moment, shape) for moment in (law.mean, law.variance)]
    return Moments(sites, *moments)


def _parameters(shape: tuple[int, int], sites: dict[str, Any], law: Any) -> tuple[Any, Any]:
    """Arrays alone: several of NumPyro's distributions cannot leave a compiled function."""
    return jnp.broadcast_to(law.mean, shape), getattr(law, "concentration", None)


def _draw(shape: tuple[int, int], sites: dict[str, Any], law: Any, key: jax.Array) -> jax.Array:
    return law.expand(shape[: 2 - law.event_dim]).sample(key)


def _log_probs(
    shape: tuple[int, int], sites: dict[str, Any], law: Any, counts: jax.Array
) -> jax.Array:
    return (dist.Poisson(law.mean) if law.event_dim else law).log_prob(counts)


def _plates(site: dict[str, Any]) -> list[str | None]:
    shape = site["fn"].shape() if site["type"] == "sample" else jnp.shape(site["value"])
    n_event = site["fn"].event_dim if site["type"] == "sample" else 0
    plates = {(f.dim - n_event, f.size): f.name for f in site.get("cond_indep_stack", ())}
    return [plates.get((axis, shape[axis])) for axis in range(-len(shape), 0)]


def bare(law: Any) -> Any:
    """A distribution without the wrappers of plates and `to_event`."""
    while isinstance(law, dist.Independent | dist.ExpandedDistribution):
        law = law.base_dist
    return law


def _constrained(parts: dict[str, Any], site: dict[str, Any]) -> Any:
    is_latent = site["type"] == "sample" and site["name"] in parts
    return biject_to(site["fn"].support)(jnp.asarray(parts[site["name"]])) if is_latent else None


def _first_trace(
    model: Callable[..., Any], kwargs: dict[str, Any], site: str, shape: tuple[int, int]
) -> dict[str, Any]:
    def choose(message: dict[str, Any]) -> Any:
        if message["name"] == site:
            return jnp.ones(shape)
        return init_to_uniform(message) if message["type"] == "sample" else None

    try:
        started = handlers.substitute(handlers.seed(model, 0), substitute_fn=choose)
        return handlers.trace(started).get_trace(**kwargs)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The model does not run with model_kwargs {list(kwargs)} and counts of shape {shape}: "
            f"{error}"
        ) from error


def _latents(trace: dict[str, Any], observed: str) -> tuple[tuple[str, tuple[int, ...]], ...]:
    samples = {name: site for name, site in trace.items() if site["type"] == "sample"}
    if observed not in samples:
        raise ValueError(
            f"The model has no sample site {observed!r}. Name the counts' site with site=; "
            f"the model has {list(samples)}."
        )
    for name, site in trace.items():
        if site["type"] == "param":
            raise ValueError(f"{name!r} is a numpyro.param. Make it a sample site with a prior.")
        if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
            raise ValueError(f"The plate {name!r} subsamples, but a test needs all the counts.")
    latents = {n: s for n, s in samples.items() if n != observed and not s["is_observed"]}
    if not latents:
        raise ValueError("The model has no latent site to fit.")
    for name, site in latents.items():
        if site["fn"].support.is_discrete:
            raise ValueError(
                f"The latent site {name!r} is discrete, so it has no gradient. Sum it out."
            )
    return tuple(
        (name, tuple(biject_to(site["fn"].support).inverse_shape(jnp.shape(site["value"]))))
        for name, site in latents.items()
    )


def _check_site(trace: dict[str, Any], name: str, shape: tuple[int, int]) -> None:
    site = trace[name]
    law = bare(site["fn"])
    kind = type(law).__name__
    if isinstance(law, dist.MaskedDistribution) or site["scale"] is not None:
        raise ValueError(f"The site {name!r} is masked or scaled, so it cannot be simulated.")
    if tuple(site["fn"].shape()) != shape:
        raise ValueError(
            f"The site {name!r} has the shape {site['fn'].shape()}, but the counts have {shape}."
        )
    if not law.support.is_discrete:
        raise ValueError(f"The site {name!r} is {kind}, which is not a distribution of counts.")
    try:
        _ = law.mean, law.variance
    except NotImplementedError:
        raise ValueError(f"The site {name!r} is {kind}, which has no mean or variance.") from None
