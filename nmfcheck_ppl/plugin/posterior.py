"""The posterior of a user's model by NUTS, and its predictive checks."""

import numpy as np
import xarray as xr

from ..checks import predictive
from ..checks.statistics import Choices, choose_statistics
from ..fitting.fitted import Evidence
from ..posterior import nuts
from ..posterior.cells import CellSample
from ..posterior.chains import Chain, Schedule, Values, draw_coords, mixing, sample_stats
from ..results.netcdf import attributes
from . import evidence
from .evidence import ModelFitted
from .model import OwnModel, site_variables

_N_REPLICATES = 199
_POSTERIOR_VALUES = 16_000_000  # past these, the largest sites are left out of `posterior`


def own_posterior_groups(
    model: OwnModel,
    *,
    chains: int = 4,
    draws: int | None = None,
    warmup: int | None = None,
    seed: int,
    progress: bool,
) -> tuple[dict[str, xr.Dataset], np.ndarray]:
    """ArviZ's groups, with the model's own sites in `posterior`; and a spread of whole draws."""
    program, schedule = model.program, Schedule.checked(chains, draws, warmup)
    dense, cells = model.data.counts.matrix.toarray(), CellSample.of(model.data)
    shown = _shown_sites(model, schedule.chains * schedule.draws)

    def begin(rng: np.random.Generator) -> Chain:
        start = model.vector + model.scales * rng.standard_normal(program.size) / 2
        key = nuts.random_key(rng)
        iterations = nuts.chain(
            program, (dense.astype(float),), program.unflatten(start), schedule.warmup, key
        )
        return (((draw, rng), draw.statistics) for draw in iterations)

    def record(state: tuple[nuts.Draw, np.random.Generator]) -> tuple[Values, Values]:
        draw, rng = state
        vector = np.concatenate([np.ravel(draw.coordinates[name]) for name, _ in program.latents])
        where = cells.rows, cells.columns
        values = {
            ":replicate": evidence.simulate(program, vector, rng)[where],
            ":log_likelihood": evidence.cell_log_likelihood(program, vector, dense)[where],
        }
        return values | {name: draw.sites[name] for name in shown}, {"vector": vector}

    run = schedule.run(begin, record, program.size, seed, progress)
    posterior = xr.Dataset(
        site_variables({name: run.draws[name] for name in shown}, ("chain", "draw")),
        draw_coords(run.draws[":replicate"]),
        attributes(sampler="nuts", warmup=schedule.warmup, seed=seed),
    )
    posterior.attrs |= mixing(posterior, run)
    groups = {
        "posterior": posterior,
        "posterior_predictive": cells.group(run.draws[":replicate"]),
        "log_likelihood": cells.group(run.draws[":log_likelihood"]),
        "observed_data": cells.group(cells.counts),
        **sample_stats(run),
    }
    return groups, run.states["vector"].reshape(-1, program.size).astype(float)


def own_predictive_groups(
    model: OwnModel,
    vectors: np.ndarray,
    statistics: Choices,
    alpha: float,
    *,
    seed: int,
    progress: bool,
) -> dict[str, xr.Dataset]:
    """The group `predictive`, from the posterior's draws."""
    program, dense = model.program, model.data.counts.matrix.toarray()
    chosen = choose_statistics(predictive.DEFAULTS, statistics, model.present)

    def pair(i: int, rng: np.random.Generator) -> tuple[Evidence, Evidence]:
        vector = vectors[i * len(vectors) // _N_REPLICATES]
        points = [evidence.point_at(program, vector)]
        replicate = evidence.simulate(program, vector, rng)
        return ModelFitted(dense[None], points), ModelFitted(replicate[None], points)

    pairs = predictive.measure_pairs(pair, chosen, _N_REPLICATES, seed, progress)
    return {"predictive": predictive.outcome(pairs, chosen, model.data.stack, alpha, seed)}


def _shown_sites(model: OwnModel, n_draws: int) -> list[str]:
    """The smallest sites that fit the budget, and at least one."""
    sites = evidence.point_at(model.program, model.vector).sites
    names = sorted(sites, key=lambda name: sites[name].size)
    sizes = np.cumsum([sites[name].size for name in names]) * n_draws
    return names[: max(1, int((sizes <= _POSTERIOR_VALUES).sum()))]
