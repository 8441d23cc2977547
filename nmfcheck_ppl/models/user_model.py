"""A user's NumPyro model, fitted to the counts."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from ..data.counts import Counts
from ..families.negative_binomial import NegativeBinomial
from ..fits.fit import Fit
from ..fits.fitted_topics import FittedTopics
from ..fits.prediction import MomentPrediction, Moments
from ..kernels.batch import CountBatch
from ..parameters.trimmed import Frame, Trimmed
from ..posterior.cell_sample import CellSample
from ..posterior.chains import Chain, Run, Schedule, Values, mixing, sample_stats, stacked
from ..posterior.nuts import Transition, nuts_transitions, random_key
from ..results.left_out import Lacking
from ..results.netcdf import attributes
from ..runtime.checkpoint import Checkpoint, fingerprint
from ..runtime.progress import progress_bar
from ..runtime.seeds import stream
from ..statistics.dispersion import DISPERSION
from ..statistics.shape import LOWER_TAIL
from ..statistics.statistic import Statistic
from .model import Block, Draw, Model, Refit
from .states import read_vector, states_group, whole_state
from .user_mode import find_modes, modes_at_once, natural_scales
from .user_program import PLAIN_LAWS, Program
from .user_sites import nearest_family, site_group, topics_at

_N_STARTS, _N_SCALING = 8, 20
_ROUGH = 1e3  # the starts race at this many times the tolerance
_FARTHEST = 25  # log units from 1 at which a positive parameter has collapsed or exploded
_DOSE = 4  # times the variance: plain beside the error of a fitted dispersion
_POSTERIOR_VALUES = 16_000_000  # past these, the largest sites are left out of `posterior`


@dataclass(eq=False)
class UserReplicator:
    program: Program
    vector: np.ndarray  # the mode
    scales: np.ndarray
    tol: float

    def __post_init__(self) -> None:
        self.batch_size, self.is_parallel = modes_at_once(self.program), True

    def estimate(self, n: int) -> np.ndarray:
        return np.tile(self.vector, (n, 1))

    def simulate(self, rngs: Sequence[np.random.Generator], parameters: np.ndarray) -> np.ndarray:
        return np.array(list(map(self.program.simulate, parameters, rngs, strict=True)))

    def refit(self, counts: np.ndarray, start: np.ndarray) -> Refit:
        find = partial(find_modes, self.program, scales=self.scales, tol=self.tol)
        vectors, potentials, _, converged, iterations = find(counts, start)
        retried = ~converged
        if retried.any():  # with a fresh memory, which gets L-BFGS past most stalls
            again = np.where(np.isfinite(potentials)[:, None], vectors, start)[retried]
            second = find(counts[retried], again)
            if not np.isfinite(second.potentials).all():
                raise FloatingPointError("A refit of the model became NaN or infinite, twice.")
            vectors[retried], converged[retried] = second.vectors, second.converged
            iterations[retried] += second.iterations
        prediction = MomentPrediction(counts, list(map(self.program.moments, vectors)))
        return Refit(vectors, prediction, converged, retried, iterations)

    def present(self, prediction: MomentPrediction, member: int) -> tuple[sparse.csr_array, Any]:
        """A CSR matrix, and the sites' values by name."""
        return prediction.counts.matrix(member), prediction.moments[member].sites


class UserModel(Model):
    """Empty rows and columns stay in, because the model fixes the shape."""

    replicator: UserReplicator

    def __init__(self, counts: Counts, replicator: UserReplicator) -> None:
        frame = Frame(*(np.ones(size, bool) for size in counts.shape))
        self.data, self.replicator = (
            Trimmed(counts, frame, CountBatch.of(counts.matrix)),
            replicator,
        )
        self.program, self.dense = replicator.program, counts.matrix.toarray()
        self.moments = self.program.moments(replicator.vector)
        self.prediction = MomentPrediction(self.dense[None], [self.moments])
        self.explains_zeros = not issubclass(self.program.law, PLAIN_LAWS)

    @cached_property
    def topics(self) -> FittedTopics:  # type: ignore[override]
        counts, family = self.data.counts, nearest_family(self.moments, self.program.law)
        estimates = topics_at(self.moments, family)
        labels = counts.docs, counts.terms, pd.RangeIndex(estimates.loadings.shape[2])
        topics = FittedTopics.of(counts, Fit.from_estimates(estimates, labels, family))
        if self.verdict_statistic.tests_shape:  # a mode leaves out the noise that the rates took in
            settled = topics.estimator().settled(topics.data.batch, topics.estimates)
            estimates = topics.data.frame.restore_estimates(settled)
        return replace(topics, fit=Fit.from_estimates(estimates, labels, family, converged=True))

    @cached_property
    def verdict_statistic(self) -> Statistic:  # type: ignore[override]
        """The noise's size counts as fitted if a refit takes in most of some noise that is added.

        A free parameter is not enough: a gate for zeros, or a size with a tight prior, does not.
        """
        _, mean, variance = self.moments
        if not (variance > mean * (1 + 1e-9)).any():
            return DISPERSION
        dose = _DOSE * variance.sum() / (mean**2).sum()
        dispersions = np.maximum(self.moments.dispersion, 0) + dose
        noisy = NegativeBinomial().draw(stream(0, "added noise"), mean, dispersions)
        mode = self.replicator
        found = find_modes(self.program, noisy[None], mode.estimate(1), mode.scales, mode.tol)
        after = self.program.moments(found.vectors[0])
        taken = np.average(after.dispersion - self.moments.dispersion, weights=mean) / dose
        return LOWER_TAIL if np.isfinite(found.potentials[0]) and taken > 1 / 2 else DISPERSION

    def groups(self) -> dict[str, xr.Dataset]:
        program = self.program
        name = getattr(program.model, "__name__", type(program.model).__name__)
        latents = {site: self.moments.sites[site] for site, _ in program.latents}
        attrs = attributes(model=name, site=program.site, n_parameters=program.size)
        groups = {"mode": site_group(program, latents, self.data.counts, attrs)}
        with suppress(Lacking):
            groups["fit"] = self.topics.fit.to_dataset()
        return groups

    def resumed(self, checkpoint: Checkpoint) -> UserModel:
        if checkpoint.path is None:
            return self
        mode, part = self.replicator, checkpoint.part("fit")
        checkpoint.claim(model=f"{self.program.probe} {mode.tol}")
        part.arrays = part.arrays or {"vector": mode.vector, "scales": mode.scales}
        mode = replace(mode, vector=part.arrays["vector"], scales=part.arrays["scales"])
        checkpoint.claim(fit=fingerprint(mode.vector))
        return UserModel(self.data.counts, mode)

    def posterior(self, schedule: Schedule, seed: int, progress: bool) -> dict[str, xr.Dataset]:
        """By NUTS from the mode. `posterior` has the smallest sites that fit, and at least one."""
        program, mode, cells = self.program, self.replicator, CellSample.of(self.data)
        sizes = pd.Series({name: value.size for name, value in self.moments.sites.items()})
        sizes = sizes.sort_values(kind="stable").cumsum() * schedule.chains * schedule.draws
        shown = sizes.index[: max(1, (sizes <= _POSTERIOR_VALUES).sum())]

        def begin(rng: np.random.Generator) -> Chain:
            start = mode.vector + mode.scales * rng.standard_normal(program.size) / 2
            steps = self._nuts(
                start, schedule.warmup, rng, self.dense.astype(float), np.array(True)
            )
            return (((step, rng), step.statistics) for step in steps)

        def record(state: tuple[Transition, np.random.Generator]) -> tuple[Values, Values]:
            (step, rng), where = state, (cells.rows, cells.columns)
            vector = program.flatten(step.coordinates)
            values = {
                ":replicate": program.simulate(vector, rng)[where],
                ":log_likelihood": program.log_probs(vector, self.dense)[where],
            }
            return values | {name: step.sites[name] for name in shown}, {"vector": vector}

        run = schedule.run(begin, record, program.size, seed, progress)
        attrs = attributes(sampler="nuts", warmup=schedule.warmup, seed=seed)
        draws = {name: run.draws[name] for name in shown}
        posterior = site_group(program, draws, self.data.counts, attrs, run.draws[":replicate"])
        posterior.attrs |= mixing(posterior, run)
        return {
            "posterior": posterior,
            "posterior_states": self._states(run),
            **cells.groups(run.draws[":replicate"], run.draws[":log_likelihood"]),
            **sample_stats(run),
        }

    def _states(self, run: Run) -> xr.Dataset:
        """The unconstrained vectors and, if the model has them, its topics."""
        vectors, states = run.states["vector"], xr.Dataset(coords={"draw": run.kept})
        with suppress(Lacking):
            topics = self.topics

            def whole(vector: np.ndarray) -> Values:
                estimates = topics_at(self.program.moments(vector.astype(float)), topics.fit.family)
                return whole_state(topics.fit.family, topics.data.frame.trim(estimates))

            values = stacked([stacked(list(map(whole, chain))) for chain in vectors])
            states = states_group(topics, None, run._replace(states=values))
        attrs = attributes(data=self.data.fingerprint, model=self.program.probe)
        return states.assign(vector=(("chain", "draw", "coordinate"), vectors)).assign_attrs(attrs)

    def draw(self, states: xr.Dataset, number: int) -> Draw:
        return self._draw_at(read_vector(states, number), np.s_[:, :])

    def chain_without(
        self, hidden: Block, seen: sparse.csr_array, shown: Block, states: xr.Dataset
    ) -> Callable[[int, int, np.random.Generator], Iterator[Draw]]:
        if not self.program.has_independent_cells:
            law = self.program.law.__name__
            raise Lacking(f"It needs cells that can be hidden one by one, and {law} ties them.")
        arguments = seen.toarray().astype(float), ~np.outer(*hidden)

        def chain(number: int, warmup: int, rng: np.random.Generator) -> Iterator[Draw]:
            for step in self._nuts(read_vector(states, number), warmup, rng, *arguments):
                yield self._draw_at(self.program.flatten(step.coordinates), np.ix_(*shown))

        return chain

    def _nuts(
        self, start: np.ndarray, warmup: int, rng: np.random.Generator, *arguments: np.ndarray
    ) -> Iterator[Transition]:
        program = self.program
        return nuts_transitions(
            program, arguments, program.unflatten(start), warmup, random_key(rng)
        )

    def _draw_at(self, vector: np.ndarray, part: Any) -> Draw:
        def predict(counts: CountBatch) -> MomentPrediction:
            sites, mean, variance = self.program.moments(vector)
            moments = Moments(sites, mean[part], variance[part])
            return MomentPrediction(counts.view().toarray()[None], [moments])

        def simulate(rng: np.random.Generator) -> CountBatch:
            return CountBatch.of(sparse.csr_array(self.program.simulate(vector, rng)[part]))

        return Draw(predict, simulate)


def fit_user_model(
    counts: Counts, program: Program, init: Any, tol: float, seed: int, progress: bool
) -> UserModel:
    """Find the model's mode, or say why it has none."""
    dense, rng = counts.matrix.toarray(), stream(seed, "starts")
    if program.size >= dense.size:
        raise ValueError(
            f"There is nothing to test: the model has {program.size:,} parameters for "
            f"{dense.size:,} counts. Integrate out any latent variable that belongs to one cell."
        )
    starts, scales = rng.uniform(-1, 1, (_N_STARTS, program.size)), np.ones(program.size)
    if init is not None:
        starts = program.start_at(init, starts[0])[None]
    with progress_bar(progress, "Fitting", 2, "stages") as bar:
        copies = np.broadcast_to(dense, (len(starts), *dense.shape))
        race = find_modes(program, copies, starts, scales, _ROUGH * tol)
        is_finite = np.isfinite(race.potentials)
        if not is_finite.any():
            raise ValueError(
                "The model's density is not finite at any start. Check that it allows these counts "
                "and that its rates are positive, or give init=."
            )
        vector = race.vectors[np.where(is_finite, race.potentials, np.inf).argmin()]
        bar.update()
        _require_inside(program, vector)
        replicates = np.array([program.simulate(vector, rng) for _ in range(_N_SCALING)])
        scales = natural_scales(program, vector, replicates)
        final = find_modes(program, dense[None], vector[None], scales, tol / 10)
        bar.update()
    _require_inside(program, final.vectors[0])
    if not final.converged[0]:
        slopes = program.unflatten(np.nan_to_num(np.abs(final.gradients[0]), nan=np.inf))
        steepest = max(slopes, key=lambda name: slopes[name].max(initial=0))
        raise ValueError(
            f"The model's mode is degenerate or out of reach: after {final.iterations[0]:,} L-BFGS "
            f"iterations the density still rises along {steepest!r}. "
            "Use a non-centred form or a tighter prior, or give init=."
        )
    return UserModel(counts, UserReplicator(program, final.vectors[0], scales, tol))


def _require_inside(program: Program, vector: np.ndarray) -> None:
    """A real site may be of any size. It is told by a value that equals its coordinate."""
    sites = program.moments(vector).sites
    for name, part in program.unflatten(vector).items():
        if np.abs(part).max(initial=0) > _FARTHEST and not np.array_equal(part, sites[name]):
            raise ValueError(
                f"The model's mode is degenerate: {name!r} runs to the edge of its support. A "
                "scale that collapses needs a non-centred form, or a prior that avoids zero."
            )
