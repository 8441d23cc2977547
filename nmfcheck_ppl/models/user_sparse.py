"""A user's model whose counts come from `FactorCounts`, so that nothing visits their zeros."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..data.counts import Counts
from ..families.family import Family
from ..fits.fitting import fit
from ..fits.prediction import FactorPrediction
from ..kernels.batch import CountBatch, add_at
from ..kernels.cell_terms import BURSTY, cell
from ..parameters.estimates import Estimates
from ..posterior.chains import Values
from ..posterior.distribution import FactorCounts, observed
from .user_program import Objective, Program, compiled, potential, require_finite

_FLOOR = 1e-3  # of the mean; it lifts the zeros of a fit into the support


@dataclass(frozen=True, eq=False)
class SparsePrediction(FactorPrediction):
    sites: Sequence[Values]


class _Slopes(NamedTuple):
    """Stands for the counts near one value of the parameters.

    JAX is many times slower than SciPy on scattered cells, and compiles for each number of them.
    """

    gain: float  # what the stored counts add to the log-probability of zeros, but for a constant
    slopes: tuple[np.ndarray, ...]  # in the loadings, factors, adjustments and terms' dispersions
    totals: np.ndarray

    @classmethod
    def of(cls, kind: int, counts: CountBatch, one: Estimates) -> _Slopes:
        loadings, factors, by_row, by_column, adjustments, groups = (array[0] for array in one)
        odds, of_products, gain = by_row[0] * by_column, [], 0.0
        of_adjustments, of_odds = np.zeros(adjustments.shape), np.zeros(odds.shape)
        for _, rows, columns, x, rates, _ in one.nonzero_cells(counts):
            loss, slope, _ = cell(kind, x, rates, odds[columns] if kind == BURSTY else 1.0)
            gain -= loss.sum()
            if kind == BURSTY:
                add_at(of_odds, columns, slope * rates)
            if one.is_adjusted:
                places = groups[rows] * len(factors) + columns
                add_at(of_adjustments.ravel(), places, -slope * rates)
                slope *= adjustments.ravel()[places]
            of_products.append(-slope)
        if kind == BURSTY:  # a count gains the sum over j < x of log((rate + j odds) / (1 + odds))
            gain -= counts.column_nonzeros[0] @ np.log1p(odds) / 2  # which `cell` leaves out
            of_odds = (of_odds + counts.column_totals[0] / (1 + odds)) / odds
        cells = counts.view()
        cells.data = np.concatenate(of_products)
        slopes = cells @ factors, cells.T @ loadings, of_adjustments / adjustments, of_odds
        return cls(gain, slopes, counts.row_totals[0])


@dataclass(frozen=True)
class SparseProgram(Program):
    family: Family

    def observed(self, counts: CountBatch) -> Any:
        with jax.enable_x64(True):
            return observed(counts.matrix())

    def score(self, law: FactorCounts, value: Any) -> jax.Array:
        if not isinstance(value, _Slopes):
            return law.log_prob(value)
        parameters = law.loadings, law.factors, law.adjustments, law.term_dispersions
        moves = [array - jax.lax.stop_gradient(array) for array in parameters]
        stored = value.gain + sum(map(jnp.vdot, moves, value.slopes, strict=True))
        return stored + law.log_prob_of_zeros(value.totals)

    def potentials(self, counts: CountBatch) -> Objective:
        matrices, kind = [counts[member] for member in range(len(counts))], self.family.cell_terms

        def at(member: int, vector: np.ndarray) -> tuple[float, np.ndarray]:
            with np.errstate(all="ignore"):  # a step may overflow, and is then refused
                slopes = _Slopes.of(kind, matrices[member], self._estimates(vector)[1])
            return compiled(potential, self, often=True)(vector, slopes)

        def objective(members: np.ndarray, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            values, gradients = zip(*map(at, members, vectors, strict=True), strict=True)
            return np.array(values), np.array(gradients)

        return objective

    def guess(self, counts: Counts, seed: int) -> Values | None:
        """The package's own fit, if the topics are latent sites, as in its programs."""
        sites, one = self._estimates(np.zeros(self.size))
        if not {"loadings", "factors"} <= dict(self.latents).keys():
            return None
        are_shares = self.family.fixes_totals
        own = sites["factors"].T if are_shares else sites["factors"]
        is_direct = are_shares or np.array_equal(sites["loadings"], one.loadings[0])
        if not (is_direct and np.array_equal(own, one.factors[0])):
            return None
        found = fit(counts, own.shape[1], seed=seed, progress=False)
        loadings, factors = (
            side + _FLOOR * side.mean() for side in (found.loadings.values, found.factors.values)
        )
        loadings, factors = loadings * factors.sum(axis=0), factors / factors.sum(axis=0)
        if are_shares:
            return {"loadings": loadings / loadings.sum(axis=1)[:, None], "factors": factors.T}
        return {"loadings": loadings, "factors": factors}

    def sites(self, vector: np.ndarray) -> Values:
        return self._estimates(vector)[0]

    def predict(self, counts: CountBatch, vectors: np.ndarray) -> SparsePrediction:
        sites, estimates = zip(*map(self._estimates, vectors), strict=True)
        return SparsePrediction(counts, Estimates.join(estimates), self.family, sites)

    def simulate(self, vectors: np.ndarray, rngs: Sequence[np.random.Generator]) -> CountBatch:
        estimates = [self._estimates(vector)[1] for vector in vectors]
        require_finite(*(one.sizes for one in estimates))
        return CountBatch.join(list(map(self.family.simulate, rngs, estimates, strict=True)))

    def log_probs(
        self, vector: np.ndarray, counts: CountBatch, rows: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        one = self._estimates(vector)[1]
        dispersions = one.row_dispersions[0, rows] * one.column_dispersions[0, columns]
        x = counts.view()[rows, columns].astype(float)
        return self.family.log_prob(x, one.rates_at(rows, columns), dispersions)

    def _estimates(self, vector: np.ndarray) -> tuple[Values, Estimates]:
        sites, law = compiled(Program.run, self, often=True)(vector)
        return sites, law.estimates()
