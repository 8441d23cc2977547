"""Whether a user's NumPyro model can be tested. If it can, it becomes a `Program`."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.distributions.transforms import biject_to

from ..posterior.distribution import FactorCounts
from ..posterior.nuts import in_float64
from ..runtime.checkpoint import fingerprint
from .user_laws import bare
from .user_program import Program, compiler_options
from .user_sparse import SparseProgram

_MOST_CELLS = 20_000_000  # of a dense matrix


def checked_program(
    model: Any, kwargs: Mapping[str, Any] | None, site: str, shape: tuple[int, int]
) -> Program:
    if not callable(model):
        raise ValueError(f"model must be a NumPyro model function, not {model!r}.")
    kwargs, trace = dict(kwargs or {}), {}

    def probe() -> list[Any]:
        """Values that change with the model's inputs. Uncompiled, each operation would compile."""
        trace.update(_first_trace(model, kwargs, site, shape))
        _check_sites(trace, site)
        _check_counts(trace[site], shape)
        law = bare(trace[site]["fn"])
        others = [s for name, s in trace.items() if s["type"] == "sample" and name != site]
        own = jax.tree.leaves(law) if _is_sparse(law) else [law.mean, law.variance]
        return own + [other["fn"].log_prob(other["value"]) for other in others]

    values = fingerprint(*map(np.asarray, in_float64(probe, **compiler_options(often=False))()))
    latents = tuple(
        (name, tuple(biject_to(s["fn"].support).inverse_shape(jnp.shape(s["value"]))))
        for name, s in _latents(trace, site).items()
    )
    plates = {n: _plates(s) for n, s in trace.items() if s["type"] in ("sample", "deterministic")}
    law = bare(trace[site]["fn"])
    facts = model, site, type(law), shape, latents, values, not law.event_dim, kwargs, plates
    return SparseProgram(*facts, law.family) if _is_sparse(law) else Program(*facts)


def _is_sparse(law: Any) -> bool:
    return isinstance(law, FactorCounts) and law.family.skips_zeros


def _first_trace(
    model: Callable[..., Any], kwargs: dict[str, Any], site: str, shape: tuple[int, int]
) -> dict[str, Any]:
    def choose(message: dict[str, Any]) -> Any:
        if message["name"] == site:
            return jnp.ones(shape)
        if message["type"] != "sample" or message["is_observed"]:
            return None
        law = message["fn"]
        if law.support.is_discrete:
            return None
        transform = biject_to(law.support)
        own = transform.inverse_shape(law.shape(message["kwargs"]["sample_shape"]))
        return transform(np.random.default_rng(len(message["name"])).uniform(-1, 1, own))

    try:
        started = handlers.substitute(handlers.seed(model, 0), substitute_fn=choose)
        return handlers.trace(started).get_trace(**kwargs)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The model does not run with model_kwargs {list(kwargs)} and counts of shape {shape}: "
            f"{error}"
        ) from error


def _latents(trace: dict[str, Any], observed: str) -> dict[str, Any]:
    samples = {name: site for name, site in trace.items() if site["type"] == "sample"}
    return {n: s for n, s in samples.items() if n != observed and not s["is_observed"]}


def _check_sites(trace: dict[str, Any], observed: str) -> None:
    samples = [name for name, site in trace.items() if site["type"] == "sample"]
    if observed not in samples:
        raise ValueError(
            f"The model has no sample site {observed!r}. Name the counts' site with site=; "
            f"the model has {samples}."
        )
    for name, site in trace.items():
        if site["type"] == "param":
            raise ValueError(f"{name!r} is a numpyro.param. Make it a sample site with a prior.")
        if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
            raise ValueError(f"The plate {name!r} subsamples, but a test needs all the counts.")
    if not (latents := _latents(trace, observed)):
        raise ValueError("The model has no latent site to fit.")
    for name, site in latents.items():
        if site["fn"].support.is_discrete:
            raise ValueError(
                f"The latent site {name!r} is discrete, so it has no gradient. Sum it out."
            )


def _check_counts(site: dict[str, Any], shape: tuple[int, int]) -> None:
    name, law = site["name"], bare(site["fn"])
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
    if shape[0] * shape[1] > _MOST_CELLS and not _is_sparse(law):
        raise ValueError(
            f"{kind} needs the counts as a dense matrix. They have {shape[0] * shape[1]:,} cells, "
            f"and the limit is {_MOST_CELLS:,}. Test a part of them, or build on "
            "nc.models.poisson_nmf or nc.models.bursty_nmf, which keep them sparse."
        )


def _plates(site: dict[str, Any]) -> list[str | None]:
    shape = site["fn"].shape() if site["type"] == "sample" else jnp.shape(site["value"])
    n_event = site["fn"].event_dim if site["type"] == "sample" else 0
    plates = {(f.dim - n_event, f.size): f.name for f in site.get("cond_indep_stack", ())}
    return [plates.get((axis, shape[axis])) for axis in range(-len(shape), 0)]
