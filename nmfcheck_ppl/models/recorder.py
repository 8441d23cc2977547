"""What a result keeps of each draw: a few parameters to look at, and the rates of some cells."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from scipy.optimize import linear_sum_assignment

from ..fits.fitted_topics import FittedTopics
from ..parameters.estimates import Estimates
from ..posterior.cell_sample import CellSample
from ..posterior.chains import Values, draw_coords
from ..results.netcdf import attributes, storable

PANELS = 40  # ArviZ draws one panel for each number, and refuses to draw more than these
_MOST_SHOWN = 3  # documents, and terms of each topic


@dataclass(frozen=True)
class Recorder:
    fitted: FittedTopics
    cells: CellSample

    def align(self, estimates: Estimates) -> Estimates:
        """Put the free topics in the fit's order, by the Hellinger affinity of their terms."""
        n_fixed = self.fitted.fit.n_fixed
        affinity = self._reference[:, n_fixed:].T @ np.sqrt(estimates.factors[0, :, n_fixed:])
        free = n_fixed + linear_sum_assignment(affinity, maximize=True)[1]
        if (np.diff(free) > 0).all():
            return estimates
        return estimates.reordered(np.concatenate([np.arange(n_fixed), free]))

    def __call__(self, estimates: Estimates) -> Values:
        loadings, factors, by_row, by_column = (array[0] for array in estimates[:4])
        rows, columns = self.cells.rows, self.cells.columns
        sizes, shown = np.einsum("dk->k", loadings), loadings[self._docs]
        draw = {
            "topic_share": sizes / sizes.sum(),
            "top_term_probability": factors[self._top_terms],
            "doc_share": shown.T / shown.sum(axis=1),
            "rates": estimates.rates_at(rows, columns).astype(np.float32),
        }
        if self.fitted.fit.family.dispersion_by:
            draw["dispersion"] = np.exp(np.log(by_row).mean() + np.log(by_column).mean())
            draw["cell_dispersions"] = (by_row[rows] * by_column[columns]).astype(np.float32)
        return draw

    def parameters(self, draws: Values, **attrs: Any) -> xr.Dataset:
        """The `posterior` or `prior` group. Variables that cannot vary are left out."""
        fit, (docs, terms) = self.fitted.fit, self.fitted.data.labels
        topics = fit.labels[2]
        pairs = zip(terms[self._top_terms[0]], topics[self._top_terms[1]], strict=True)
        coords = {
            "topic": storable(topics),
            "top_term": storable([f"{term} in {topic}" for term, topic in pairs]),
            "doc": storable(docs[self._docs]),
        }
        dims = {
            "topic_share": ("topic",),
            "top_term_probability": ("top_term",),
            "doc_share": ("topic", "doc"),  # az.summary mislabels it with `topic` last
            "dispersion": (),
        }
        shown = [name for name in dims if name in draws and draws[name].size]
        shown = [name for name in shown if fit.k > 1 or "topic" not in dims[name]] or shown[:1]
        used = {dim: coords[dim] for name in shown for dim in dims[name]}
        return xr.Dataset(
            {name: (("chain", "draw", *dims[name]), draws[name]) for name in shown},
            draw_coords(draws["rates"]) | used,
            attributes(**attrs),
        )

    def with_topics_of_terms(self, parameters: xr.Dataset) -> xr.Dataset:
        """For the diagnostics alone, since `az.summary` fails on such a coordinate."""
        topics = storable(self.fitted.fit.labels[2][self._top_terms[1]])
        return parameters.assign_coords(top_term_topic=("top_term", topics))

    def replicates(self, draws: Values, rng: np.random.Generator) -> np.ndarray:
        """A new count for each draw of each sampled cell."""
        family, rates = self.fitted.fit.family, draws["rates"]
        if family.fixes_totals:
            totals = self.fitted.data.batch.row_totals[0, self.cells.rows]
            counts = rng.binomial(totals.astype(np.int64), np.minimum(rates / totals, 1))
        else:
            counts = family.draw(rng, rates, draws.get("cell_dispersions", 1))
        return counts.astype(np.int32) if counts.max() < 2**31 else counts

    def log_likelihood(self, draws: Values) -> np.ndarray:
        """A multinomial's cells are scored in its Poisson form, in which they are independent."""
        rates = np.maximum(draws["rates"], 1e-37, dtype=float)
        dispersions = np.asarray(draws.get("cell_dispersions", 1), float)
        family = self.fitted.fit.family
        return family.log_prob(self.cells.counts, rates, dispersions).astype(np.float32)

    @cached_property
    def _reference(self) -> np.ndarray:
        factors = self.fitted.estimates.factors[0]
        return np.sqrt(factors / np.maximum(factors.sum(axis=0), 1e-300))

    @property
    def _spare_panels(self) -> int:
        fit = self.fitted.fit
        return max(PANELS - fit.k - bool(fit.family.dispersion_by), 0)

    @cached_property
    def _top_terms(self) -> tuple[np.ndarray, np.ndarray]:
        """The (term, topic) of each free topic's most probable terms, for half the spare panels."""
        fit = self.fitted.fit
        free = np.arange(fit.n_fixed, fit.k)
        depth = int(np.clip(self._spare_panels // (2 * fit.k), 1, _MOST_SHOWN))
        terms = np.argsort(-self._reference[:, free], axis=0, kind="stable")[:depth].T
        room = self._spare_panels
        return terms.ravel()[:room], np.repeat(free, terms.shape[1])[:room]

    @cached_property
    def _docs(self) -> np.ndarray:
        """Evenly spread documents, for the panels that are left."""
        n_docs = self.fitted.data.batch.shape[1]
        n = min((self._spare_panels - len(self._top_terms[0])) // self.fitted.fit.k, n_docs)
        n = min(n, _MOST_SHOWN)
        return ((np.arange(n) + 0.5) * n_docs / max(n, 1)).astype(int)
