"""The posterior mode of a user's model: the search on the data, and the refits of replicates."""

from operator import itemgetter
from typing import Any

import numpy as np

from ..kernels.batch import CountBatch
from ..runtime.progress import progress_bar
from ..runtime.seeds import stream
from .user_curvature import EVEN, Curvature, rows_of
from .user_descent import Minima, descend
from .user_program import Objective, Program

ROUGH = 1e3  # the starts race at this many times the tolerance
_N_STARTS = 8
# A fit stops when a Newton step would gain little. The margin allows for directions that are this
# much flatter than the curvature says.
_FLATNESS = 1e-4
# Up to this many parameters, refits share the data's whole Hessian. Beyond, it costs too much.
_SMALL = 1500
_EVEN_ITERATIONS, _REFIT_ITERATIONS = 100, 200  # before a fit gets a curvature of its own
_ROUNDS = [20] * 30 + [200] * 22  # iterations for each curvature
_STEEPEST = 1e30
_FARTHEST = 25  # log units from 1 at which a positive parameter has collapsed or exploded


def search_mode(
    program: Program, counts: CountBatch, init: Any, tol: float, seed: int, progress: bool
) -> np.ndarray:
    """Find the model's mode, or say why it has none."""
    if program.size >= (n_cells := np.prod(program.shape)):
        raise ValueError(
            f"There is nothing to test: the model has {program.size:,} parameters for "
            f"{n_cells:,} counts. Integrate out any latent variable that belongs to one cell."
        )
    starts = stream(seed, "starts").uniform(-1, 1, (_N_STARTS, program.size))
    if init is not None:
        starts = program.start_at(init, starts[0])[None]
    with progress_bar(progress, "Fitting", len(starts) + 1, "runs") as bar:
        race: list[tuple[float, np.ndarray, bool]] = []
        for batch in np.array_split(starts, -(-len(starts) // program.batch_size)):
            copies = CountBatch.join([counts] * len(batch))
            found = find_modes(program, copies, batch, EVEN, ROUGH * tol, _EVEN_ITERATIONS)[0]
            race += zip(found.values, found.points, found.converged, strict=True)
            bar.update(len(batch))
        least, best, has_settled = min(race, key=itemgetter(0))
        if not np.isfinite(least):
            raise ValueError(
                "The model's density is not finite at any start. Check that it allows these counts "
                "and that its rates are positive, or give init=."
            )
        _require_inside(program, best, has_settled)
        final = climb(program, counts, best, tol / 10)
        bar.update()
    _require_inside(program, final.points[0], final.converged[0])
    if not final.converged[0]:
        gains = program.unflatten(final.gains[0])
        steepest = max(gains, key=lambda name: gains[name].max(initial=0))
        raise ValueError(
            f"The model's mode is degenerate or out of reach: after {final.iterations[0]:,} L-BFGS "
            f"iterations the density still rises along {steepest!r}. "
            "Use a non-centred form or a tighter prior, or give init=."
        )
    return final.points[0]


def find_modes(
    program: Program,
    counts: CountBatch,
    starts: np.ndarray,
    curvature: Curvature,
    tol: float,
    most: int = _REFIT_ITERATIONS,
) -> tuple[Minima, np.ndarray]:
    """Fit a batch. Also says which members of a small model the shared curvature did not serve."""
    is_small = program.size <= _SMALL
    found = _descend(program, counts, starts, curvature, tol, most if is_small else 0)
    retried = ~found.converged & is_small
    for member in np.flatnonzero(~found.converged).tolist():
        again = climb(program, counts[member], found.points[member], tol)
        again.iterations[0] += found.iterations[member]
        for whole, (own,) in zip(found, again, strict=True):
            whole[member] = own
    return found, retried


def climb(program: Program, counts: CountBatch, start: np.ndarray, tol: float) -> Minima:
    """Fit one matrix from any start. The curvature changes on the way, so it is measured again."""
    iterations = np.zeros(1, int)
    for most in _ROUNDS:
        curvature = row_curvature(program, counts, start)
        found = _descend(program, counts, start[None], curvature, tol, most)
        iterations += found.iterations
        if found.converged[0] or np.array_equal(start, found.points[0]):
            break
        start = found.points[0]
    return found._replace(iterations=iterations)


def shared_curvature(program: Program, counts: CountBatch, mode: np.ndarray) -> Curvature:
    """For `find_modes`. A replicate's Hessian is close to the data's."""
    if program.size > _SMALL:
        return EVEN
    return Curvature.measured(_objective(program, counts), mode, [np.arange(program.size)[None]])


def row_curvature(program: Program, counts: CountBatch, vector: np.ndarray) -> Curvature:
    """Within each row of each site, which takes only a few gradients."""
    blocks = list(map(rows_of, program.unflatten(np.arange(program.size)).values()))
    return Curvature.measured(_objective(program, counts), vector, blocks)


def _descend(
    program: Program,
    counts: CountBatch,
    starts: np.ndarray,
    curvature: Curvature,
    tol: float,
    most: int,
) -> Minima:
    """Fit each matrix from its start, to `tol` null standard deviations of the KL."""
    gains = _FLATNESS * tol * np.sqrt(np.maximum(counts.row_nonzeros.sum(axis=1), 1) / 2)
    return descend(_objective(program, counts), starts, curvature, gains, most)


def _objective(program: Program, counts: CountBatch) -> Objective:
    """Infinite and flat wherever the model overflows, so that a step to there is refused."""
    potentials = program.potentials(counts)

    def objective(members: np.ndarray, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, gradients = potentials(members, vectors)
        is_lost = ~(np.isfinite(values) & (np.abs(gradients).max(axis=1) < _STEEPEST))
        values[is_lost], gradients[is_lost] = np.inf, 0
        return values, gradients

    return objective


def _require_inside(program: Program, vector: np.ndarray, has_settled: bool) -> None:
    """At a mode, a few of a site's values may be tiny, as a rare term's factors are.

    A real site may be of any size. It is told by a value that equals its coordinate.
    """
    sites, rank = program.sites(vector), 0.5 if has_settled else 1
    for name, part in program.unflatten(vector).items():
        is_far = part.size and np.quantile(np.abs(part), rank) > _FARTHEST
        if is_far and not np.array_equal(part, sites[name]):
            raise ValueError(
                f"The model's mode is degenerate: {name!r} runs to the edge of its support. A "
                "scale that collapses needs a non-centred form, or a prior that avoids zero."
            )
