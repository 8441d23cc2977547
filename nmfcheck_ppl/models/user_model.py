"""A user's NumPyro model, fitted to the counts."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpyro.distributions import DirichletMultinomial
from scipy import sparse

from ..data.counts import Counts
from ..families.negative_binomial import NegativeBinomial
from ..fits.fit import Fit
from ..fits.fitted_topics import FittedTopics
from ..fits.prediction import MomentPrediction
from ..kernels.batch import CountBatch
from ..parameters.trimmed import Frame, Trimmed
from ..posterior.cell_sample import CellSample
from ..posterior.chains import Chain, Run, Schedule, Values, mixing, sample_stats, stacked
from ..posterior.nuts import Transition, nuts_transitions, random_key
from ..results.left_out import Lacking
from ..results.netcdf import attributes
from ..runtime.checkpoint import Checkpoint, fingerprint
from ..runtime.seeds import stream
from ..runtime.threads import serial_blas
from ..statistics.catalogue import STATISTICS
from ..statistics.dispersion import DISPERSION
from ..statistics.shape import LOWER_TAIL
from ..statistics.statistic import Statistic
from .model import Block, Draw, Model, Refit
from .states import read_vector, states_group, whole_state
from .user_curvature import EVEN, Curvature
from .user_laws import PLAIN_LAWS
from .user_mode import ROUGH, climb, find_modes, row_curvature, search_mode, shared_curvature
from .user_program import Program
from .user_sites import nearest_family, site_group, topics_at
from .user_sparse import SparsePrediction

_DOSE = 4  # times the variance: plain beside the error of a fitted dispersion
_POSTERIOR_VALUES = 16_000_000  # past these, the largest sites are left out of `posterior`


@dataclass(eq=False)
class UserReplicator:
    program: Program
    vector: np.ndarray  # the mode
    tol: float
    curvature: Curvature = EVEN

    def __post_init__(self) -> None:
        self.batch_size, self.is_parallel = self.program.batch_size, True

    def estimate(self, n: int) -> np.ndarray:
        return np.tile(self.vector, (n, 1))

    def simulate(self, rngs: Sequence[np.random.Generator], parameters: np.ndarray) -> CountBatch:
        return self.program.simulate(parameters, rngs)

    def refit(self, counts: CountBatch, start: np.ndarray) -> Refit:
        found, retried = find_modes(self.program, counts, start, self.curvature, self.tol)
        if not np.isfinite(found.values).all():
            raise FloatingPointError("A refit of the model became NaN or infinite, twice.")
        prediction = self.program.predict(counts, found.points)
        return Refit(found.points, prediction, found.converged, retried, found.iterations)

    def present(self, prediction: Any, member: int) -> tuple[sparse.csr_array, Values]:
        """A CSR matrix, and the sites' values by name."""
        return prediction.counts.matrix(member), prediction.sites[member]


class UserModel(Model):
    """Empty rows and columns stay in, because the model fixes the shape."""

    replicator: UserReplicator
    prediction: MomentPrediction | SparsePrediction

    def __init__(self, counts: Counts, replicator: UserReplicator) -> None:
        frame = Frame(*(np.ones(size, bool) for size in counts.shape))
        self.data, self.replicator = (
            Trimmed(counts, frame, CountBatch.of(counts.matrix)),
            replicator,
        )
        self.program = replicator.program
        self.prediction = self.program.predict(self.data.batch, replicator.estimate(1))
        self.sites = self.prediction.sites[0]
        self.explains_zeros = not issubclass(self.program.law, PLAIN_LAWS)

    @cached_property
    def topics(self) -> FittedTopics:  # type: ignore[override]
        counts, family = self.data.counts, nearest_family(self.prediction, self.program.law)
        estimates = topics_at(self.prediction, family)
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
        if isinstance(self.prediction, SparsePrediction):
            return STATISTICS[self.prediction.family.verdict_statistic]
        (before,), mode = self.prediction.moments, self.replicator
        mean, variance = before.mean, before.variance
        if not (variance > mean * (1 + 1e-9)).any():
            return DISPERSION
        dose = _DOSE * variance.sum() / (mean**2).sum()
        dispersions = np.maximum(before.dispersion, 0) + dose
        rng = stream(0, "added noise")
        if issubclass(self.program.law, DirichletMultinomial):  # it allows no other totals
            rates = mean * rng.gamma(1 / dispersions, dispersions) + 1e-300
            totals = self.data.batch.row_totals[0].astype(int)
            drawn = rng.multinomial(totals, rates / rates.sum(axis=1, keepdims=True))
        else:
            drawn = NegativeBinomial().draw(rng, mean, dispersions)
        noisy = CountBatch.of(sparse.csr_array(drawn))
        found = climb(self.program, noisy, mode.vector, ROUGH * mode.tol)
        (after,) = self.program.predict(noisy, found.points).moments
        taken = np.average(after.dispersion - before.dispersion, weights=mean) / dose
        return LOWER_TAIL if np.isfinite(found.values[0]) and taken > 1 / 2 else DISPERSION

    def groups(self) -> dict[str, xr.Dataset]:
        program = self.program
        name = getattr(program.model, "__name__", type(program.model).__name__)
        latents = {site: self.sites[site] for site, _ in program.latents}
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
        part.arrays = part.arrays or {"vector": mode.vector}
        checkpoint.claim(fit=fingerprint(held := part.arrays["vector"]))
        if np.array_equal(held, mode.vector):
            return self
        return _at_mode(self.data.counts, self.program, held, mode.tol)

    def posterior(self, schedule: Schedule, seed: int, progress: bool) -> dict[str, xr.Dataset]:
        """By NUTS from the mode. `posterior` has the smallest sites that fit, and at least one."""
        program, mode, cells = self.program, self.replicator, CellSample.of(self.data)
        sizes = pd.Series({name: value.size for name, value in self.sites.items()})
        sizes = sizes.sort_values(kind="stable").cumsum() * schedule.chains * schedule.draws
        shown = sizes.index[: max(1, (sizes <= _POSTERIOR_VALUES).sum())]
        curvature = row_curvature(program, self.data.batch, mode.vector)

        def begin(rng: np.random.Generator) -> Chain:
            arguments = program.observed(self.data.batch), np.array(True)
            steps = self._nuts(
                curvature.jittered(mode.vector, rng), schedule.warmup, rng, *arguments
            )
            return (((step, rng), step.statistics) for step in steps)

        def record(state: tuple[Transition, np.random.Generator]) -> tuple[Values, Values]:
            (step, rng), where = state, (cells.rows, cells.columns)
            vector = program.flatten(step.coordinates)
            values = {
                ":replicate": program.simulate(vector[None], [rng]).view()[where],
                ":log_likelihood": program.log_probs(vector, self.data.batch, *where),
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
                prediction = self.program.predict(self.data.batch, vector[None].astype(float))
                estimates = topics_at(prediction, topics.fit.family)
                return whole_state(topics.fit.family, topics.data.frame.trim(estimates))

            values = stacked([stacked(list(map(whole, chain))) for chain in vectors])
            states = states_group(topics, None, run._replace(states=values))
        attrs = attributes(data=self.data.fingerprint, model=self.program.probe)
        return states.assign(vector=(("chain", "draw", "coordinate"), vectors)).assign_attrs(attrs)

    def draw(self, states: xr.Dataset, number: int) -> Draw:
        return self._draw_at(read_vector(states, number))

    def chain_without(
        self, hidden: Block, seen: sparse.csr_array, shown: Block, states: xr.Dataset
    ) -> Callable[[int, int, np.random.Generator], Iterator[Draw]]:
        if not self.program.has_independent_cells:
            law = self.program.law.__name__
            raise Lacking(f"It needs cells that can be hidden one by one, and {law} ties them.")
        arguments = seen.toarray().astype(float), ~np.outer(*hidden)

        def chain(number: int, warmup: int, rng: np.random.Generator) -> Iterator[Draw]:
            for step in self._nuts(read_vector(states, number), warmup, rng, *arguments):
                yield self._part_of(self._draw_at(self.program.flatten(step.coordinates)), *shown)

        return chain

    def _nuts(
        self, start: np.ndarray, warmup: int, rng: np.random.Generator, *arguments: np.ndarray
    ) -> Iterator[Transition]:
        program = self.program
        return nuts_transitions(
            program, arguments, program.unflatten(start), warmup, random_key(rng)
        )

    def _draw_at(self, vector: np.ndarray) -> Draw:
        return Draw(
            lambda counts: self.program.predict(counts, vector[None]),
            lambda rng: self.program.simulate(vector[None], [rng]),
        )

    def _part_of(self, draw: Draw, rows: np.ndarray, columns: np.ndarray) -> Draw:
        def predict(counts: CountBatch) -> MomentPrediction:
            part: Any = draw.predict(self.data.batch).select(rows, columns)
            return MomentPrediction(counts, part.moments)

        return Draw(predict, lambda rng: CountBatch.of(draw.simulate(rng).view()[rows][:, columns]))


def fit_user_model(
    counts: Counts, program: Program, init: Any, tol: float, seed: int, progress: bool
) -> UserModel:
    init = program.guess(counts, seed) if init is None else init
    with serial_blas():
        vector = search_mode(program, CountBatch.of(counts.matrix), init, tol, seed, progress)
        return _at_mode(counts, program, vector, tol)


def _at_mode(counts: Counts, program: Program, vector: np.ndarray, tol: float) -> UserModel:
    curvature = shared_curvature(program, CountBatch.of(counts.matrix), vector)
    return UserModel(counts, UserReplicator(program, vector, tol, curvature))
