"""A user's model fitted to the counts, as the bootstrap sees it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import xarray as xr
from scipy import sparse

from ..checks.replicates import Refit
from ..data.counts import as_counts
from ..fitting.trimmed import Frame, Trimmed
from ..kernels.stack import Stack
from ..results.netcdf import attributes
from ..runtime.arguments import proportion
from ..runtime.progress import progress_bar
from ..runtime.seeds import stream
from . import evidence, mode
from .evidence import ModelFitted
from .program import Program

_N_STARTS, _N_SCALING = 8, 20
_ROUGH = 1e3  # the starts race at this many times the tolerance
_FARTHEST = 25  # log units from 1 at which a positive parameter has collapsed or exploded


@dataclass(frozen=True, eq=False)
class OwnModel:
    program: Program
    data: Trimmed
    vector: np.ndarray  # the mode
    scales: np.ndarray
    tol: float
    is_parallel: ClassVar[bool] = True

    @property
    def batch_size(self) -> int:
        return mode.batch_size(self.program)

    @property
    def observed(self) -> ModelFitted:
        return ModelFitted.of(
            self.program, self.data.counts.matrix.toarray()[None], self.vector[None]
        )

    def estimate(self, n: int) -> np.ndarray:
        return np.tile(self.vector, (n, 1))

    def simulate(self, rngs: Sequence[np.random.Generator], parameters: np.ndarray) -> np.ndarray:
        pairs = zip(parameters, rngs, strict=True)
        return np.array([evidence.simulate(self.program, *pair) for pair in pairs])

    def refit(self, counts: np.ndarray, start: np.ndarray) -> Refit:
        vectors, potentials, _, converged, iterations = mode.find_modes(
            self.program, counts, start, self.scales, self.tol
        )
        retried = ~converged
        if retried.any():  # with a fresh memory, which gets L-BFGS past most stalls
            again = np.where(np.isfinite(potentials)[:, None], vectors, start)[retried]
            second = mode.find_modes(self.program, counts[retried], again, self.scales, self.tol)
            if not np.isfinite(second.potentials).all():
                raise FloatingPointError("A refit of the model became NaN or infinite, twice.")
            vectors[retried], converged[retried] = second.vectors, second.converged
            iterations[retried] += second.iterations
        fitted = ModelFitted.of(self.program, counts, vectors)
        return Refit(vectors, fitted, converged, retried, iterations)

    @staticmethod
    def present(fitted: ModelFitted, member: int) -> tuple[sparse.csr_array, dict[str, np.ndarray]]:
        """What a user's statistic gets: a CSR matrix, and the sites' values by name."""
        return fitted.counts.matrix(member), fitted.points[member].sites

    def to_dataset(self) -> xr.Dataset:
        """The `mode` group: the latent sites' values."""
        sites = evidence.point_at(self.program, self.vector).sites
        name = getattr(self.program.model, "__name__", type(self.program.model).__name__)
        latents = {site: sites[site] for site, _ in self.program.latents}
        attrs = attributes(model=name, site=self.program.site, n_parameters=self.program.size)
        return xr.Dataset(site_variables(latents), attrs=attrs)


def site_variables(
    values: Mapping[str, np.ndarray], leading: tuple[str, ...] = ()
) -> dict[str, Any]:
    """Name the dimensions as ArviZ does. A slash, as in NumPyro's scopes, would mean a group."""
    named = {name.replace("/", "."): value for name, value in values.items()}
    return {
        name: ((*leading, *(f"{name}_dim_{i}" for i in range(value.ndim - len(leading)))), value)
        for name, value in named.items()
    }


def fit_own_model(
    X: Any,
    model: Any,
    model_kwargs: Mapping[str, Any] | None = None,
    site: str = "counts",
    init: Mapping[str, Any] | None = None,
    *,
    tol: float,
    seed: int,
    progress: bool,
) -> OwnModel:
    """Find the model's mode, or say why it has none. Empty rows and columns stay in."""
    counts, tol = as_counts(X), proportion(tol, "tol")
    program, dense = (
        Program.checked(model, model_kwargs, site, counts.shape),
        counts.matrix.toarray(),
    )
    if program.size >= dense.size:
        raise ValueError(
            f"There is nothing to test: the model has {program.size:,} parameters for "
            f"{dense.size:,} counts. Integrate out any latent variable that belongs to one cell."
        )
    rng = stream(seed, "starts")
    starts, scales = rng.uniform(-1, 1, (_N_STARTS, program.size)), np.ones(program.size)
    if init is not None:
        starts = program.start_at(init, starts[0])[None]
    with progress_bar(progress, "Fitting", 2, "stages") as bar:
        copies = np.broadcast_to(dense, (len(starts), *dense.shape))
        race = mode.find_modes(program, copies, starts, scales, _ROUGH * tol)
        if not np.isfinite(race.potentials).any():
            raise ValueError(
                "The model's density is not finite at any start. Check that it allows these counts "
                "and that its rates are positive, or give init=."
            )
        vector = race.vectors[
            np.where(np.isfinite(race.potentials), race.potentials, np.inf).argmin()
        ]
        bar.update()
        _require_inside(program, vector)
        replicates = np.array([evidence.simulate(program, vector, rng) for _ in range(_N_SCALING)])
        scales = mode.natural_scales(program, vector, replicates)
        final = mode.find_modes(program, dense[None], vector[None], scales, tol / 10)
        bar.update()
    _require_inside(program, final.vectors[0])
    if not final.converged[0]:
        raise ValueError(
            f"The model's mode is degenerate or out of reach: after {final.iterations[0]:,} L-BFGS "
            f"iterations the density still rises along {_largest(program, final.gradients[0])!r}. "
            "Use a non-centred form or a tighter prior, or give init=."
        )
    frame = Frame(*(np.ones(size, bool) for size in counts.shape))
    data = Trimmed(counts, frame, Stack.of(counts.matrix))
    return OwnModel(program, data, final.vectors[0], scales, tol)


def _require_inside(program: Program, vector: np.ndarray) -> None:
    """A real site may be of any size. It is told by a value that equals its coordinate."""
    sites = evidence.point_at(program, vector).sites
    for name, part in program.unflatten(vector).items():
        if np.abs(part).max(initial=0) > _FARTHEST and not np.array_equal(part, sites[name]):
            raise ValueError(
                f"The model's mode is degenerate: {name!r} runs to the edge of its support. A "
                "scale that collapses needs a non-centred form, or a prior that avoids zero."
            )


def _largest(program: Program, vector: np.ndarray) -> str:
    parts = program.unflatten(np.nan_to_num(np.abs(vector), nan=np.inf))
    return max(parts, key=lambda name: parts[name].max(initial=0))
