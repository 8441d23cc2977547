"""A fitted model, with labels."""

import html
import os
import textwrap
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..data.counts import Counts, as_counts
from ..data.labels import show
from ..families.family import Family
from ..families.poisson import Multinomial, Poisson
from ..kernels.batch import CountBatch
from ..parameters.estimates import Estimates
from ..parameters.priors import Prior
from ..results.inference_data import InferenceData, group, groups_of
from ..results.netcdf import check_format, metadata_of, netcdf_file, storable
from ..runtime.arguments import whole_number
from ..runtime.files import atomic_path
from ..runtime.seeds import as_seed, stream
from . import foreign, storage
from .adjusting import group_codes, known_groups, read_groups
from .alignment import match_labels
from .distinctive import Profiles, by_fold, topic_tokens
from .prediction import FactorPrediction
from .projection import known_part, project_rows

_MAX_TOPICS = 20  # so that a fit prints on one screen


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A Poisson NMF, a topic model, or a factorisation under another family.

    Attributes
    ----------
    loadings : xarray.DataArray (doc, topic)
        Expected counts by topic; in the multinomial form, proportions.
    factors : xarray.DataArray (term, topic)
        The topics. Without a prior, and in the multinomial form, each sums to 1.
    size_factors : xarray.DataArray (doc)
        Each document's expected total.
    family : Family
        The noise around the rates; ``str(fit.family)`` is its name.
    dispersion : xarray.DataArray or None
        One value, or by term or doc: 1 / size for the negative binomial, the variance over the
        mean less 1 for bursty noise, and Tweedie's phi.
    adjustments : xarray.DataArray (group, term) or None
        With `adjust_for`, what each group's rates are multiplied by.
    groups : xarray.DataArray (doc) or None
        With `adjust_for`, each document's group. Its attribute ``name`` names the grouping.
    metadata : pandas.DataFrame or None
        That of the counts, so that a plot can name one of its columns.
    prior : Prior or None
        The prior of a MAP fit.
    n_fixed : int
        How many of the first topics were held fixed.
    deviance : float or None
        Twice the divergence of the data from the rates; None if the fit has seen no data.
    converged : bool
        Whether the stopping rule was met.
    history : pandas.DataFrame or None
        The winning start's ``deviance`` and the ``seconds`` since the call, by iteration.
    unseen_terms : tuple
        After `project`: the new documents' terms that the topics know nothing of.
    record : dict
        How it was made: the seed, the number of starts, the tolerance, a fingerprint of the data
        and, for a supplied fit, how far it had to move.

    Examples
    --------
    >>> fit = nc.fit(X, 2, seed=0)
    >>> fit.top_terms(3).shape, fit.project(X.select(X.docs[:5])).loadings.shape
    ((3, 2), (5, 2))
    """

    loadings: xr.DataArray
    factors: xr.DataArray
    size_factors: xr.DataArray
    family: Family
    dispersion: xr.DataArray | None = None
    prior: Prior | None = None
    n_fixed: int = 0
    deviance: float | None = None
    converged: bool = False
    history: pd.DataFrame | None = None
    unseen_terms: tuple[Any, ...] = ()
    record: dict[str, Any] = field(default_factory=dict)
    adjustments: xr.DataArray | None = None
    groups: xr.DataArray | None = None
    metadata: pd.DataFrame | None = None

    @classmethod
    def from_estimates(
        cls, estimates: Estimates, labels: tuple[Any, Any, Any], family: Family, **facts: Any
    ) -> Fit:
        """Label a batch of one with its documents, terms and topics. For the package's own use."""
        docs, terms, topics = map(storable, labels)
        loadings, factors = estimates.loadings[0], estimates.factors[0]
        by_doc, by_term, by = {"doc": docs}, {"term": terms}, family.dispersion_by
        values, dispersion = estimates.dispersion(by).ravel(), None
        if by == "shared":
            dispersion = xr.DataArray(values[0])
        elif by:
            dispersion = xr.DataArray(values, by_doc if by == "doc" else by_term)
        if facts.get("groups") is not None:
            coords = {"group": group_codes(facts["groups"])[1], **by_term}
            facts["adjustments"] = xr.DataArray(
                estimates.adjustments[0], coords, name="adjustments"
            )
        arrays = {
            "loadings": (("doc", "topic"), loadings),
            "factors": (("term", "topic"), factors),
            "size_factors": ("doc", estimates.sizes[0]),
        }
        labelled = xr.Dataset(arrays, {**by_doc, **by_term, "topic": topics})
        sides = labelled["loadings"], labelled["factors"], labelled["size_factors"]
        fit = cls(*sides, family.cell_by_cell, dispersion, **facts)
        return fit.to_multinomial() if family.fixes_totals else fit

    @classmethod
    def from_factors(
        cls,
        loadings: Any,
        factors: Any,
        *,
        family: str | Family | None = None,
        size_factors: Any = None,
        dispersion: float | None = None,
    ) -> Fit:
        """A fit made elsewhere, such as fastTopics' ``L`` and ``F``.

        Parameters
        ----------
        loadings, factors : array, DataFrame or DataArray
            Documents x topics, and terms x topics. Their labels are kept.
        family : str or Family, optional
            For ``"multinomial"``, the loadings' rows and the factors' columns sum to 1. That is
            the default if the loadings' rows do; otherwise it is ``"poisson"``.
        size_factors : array, optional
            A multinomial fit's document totals. Without them they are 1, until it meets data.
        dispersion : float, optional
            For a family that has one. The default is 1, until it meets data.
        """
        return cls.from_estimates(
            *foreign.read_factors(loadings, factors, family, size_factors, dispersion)
        )

    @classmethod
    def from_estimator(cls, estimator: Any, X: Any) -> Fit:
        """The fit of scikit-learn's NMF or LDA, or of gensim's or tomotopy's LDA, to `X`.

        NMF gives a Poisson fit, whatever its loss, and LDA a multinomial one. `X` must be the
        matrix that it was trained on. The checks describe its topics as they are, and say how
        far it is from the best fit.
        A scikit-learn ``Pipeline`` is read through its last step, and `X` may be its texts.
        """
        loadings, factors, family, totals, counts = foreign.read_estimator(estimator, X)
        fit = cls.from_factors(loadings, factors, family=family, size_factors=totals)
        return replace(fit, metadata=counts.metadata.copy())

    @property
    def k(self) -> int:
        """The number of topics."""
        return self.loadings.shape[1]

    @property
    def labels(self) -> tuple[pd.Index, pd.Index, pd.Index]:
        """The documents, the terms and the topics."""
        indexes = self.loadings.indexes
        return indexes["doc"], self.factors.indexes["term"], indexes["topic"]

    @property
    def shares(self) -> xr.DataArray:
        """Each document's proportions of the topics, under any family; NaN if it is empty."""
        masses = self.loadings * self.factors.sum("term")
        sizes = masses.sum("topic").where(self.size_factors > 0)
        return (masses / sizes.where(sizes > 0)).rename("shares")

    def estimates(self, counts: Counts | None = None) -> Estimates:
        """Bare arrays in Poisson form, in the order of `counts`. For the package's own use."""
        sides = self.loadings.values[None], self.factors.values[None]
        dispersion = 1 if self.dispersion is None else self.dispersion.values
        estimates = Estimates.of(*sides, dispersion, self.family.dispersion_by)
        if self.adjustments is not None:
            estimates = estimates.adjusted(self.adjustments.values, group_codes(self.groups)[0])
        if self.family.fixes_totals:
            sizes = estimates.sizes if estimates.is_adjusted else np.ones(1)
            scales = self.size_factors.values / np.where(sizes > 0, sizes, 1)
            estimates = estimates._replace(loadings=estimates.loadings * scales[..., None])
        if counts is None:
            return estimates
        docs = match_labels(counts.docs, self.labels[0], "document", "the fit")
        terms = match_labels(counts.terms, self.labels[1], "term", "the fit")
        return estimates.select(docs, terms)

    def to_multinomial(self) -> Fit:
        """The same rates as topic proportions, topics that sum to 1, and size factors."""
        if self.family.fixes_totals:
            return self
        self._require_poisson_noise()
        loadings, factors = self.loadings.values, self.factors.values
        return replace(
            self,
            loadings=self.loadings.copy(data=foreign.to_simplex(loadings * factors.sum(axis=0), 1)),
            factors=self.factors.copy(data=foreign.to_simplex(factors, 0)),
            family=Multinomial(),
        )

    def to_poisson(self) -> Fit:
        """The same rates as a Poisson NMF: the proportions times the size factors."""
        self._require_poisson_noise()
        if not self.family.fixes_totals:
            return self
        loadings = self.loadings.copy(data=self.estimates().loadings[0])
        return replace(self, loadings=loadings, family=Poisson())

    def _require_poisson_noise(self) -> None:
        if not self.family.variance_is_rate:
            raise ValueError(f"A {self.family} fit has no Poisson or multinomial form.")

    def _meet(self, X: Any) -> tuple[FactorPrediction, xr.DataArray]:
        """`X` beside this fit, and a blank array over its documents."""
        counts = as_counts(X, support=self.family.support)
        if self.record.get("projected"):
            counts = known_part(counts, self.labels[1], self.unseen_terms)
        estimates = self.estimates(counts)
        batch = CountBatch.of(counts.matrix)
        if self.family.fixes_totals:
            sizes = np.where(estimates.sizes > 0, estimates.sizes, 1)
            scales = (batch.row_totals / sizes)[:, :, None]
            estimates = estimates._replace(loadings=estimates.loadings * scales)
        blank = xr.DataArray(np.zeros(len(counts.docs)), {"doc": storable(counts.docs)})
        return FactorPrediction(batch, estimates, self.family), blank

    def log_likelihood(self, X: Any) -> xr.DataArray:
        """Each document's log-likelihood, with all its constants. For new documents, `project`."""
        fitted, blank = self._meet(X)
        return blank.copy(data=fitted.log_likelihoods()[0]).rename("log_likelihood")

    def deviances(self, X: Any) -> xr.DataArray:
        """Each document's deviance."""
        fitted, blank = self._meet(X)
        return blank.copy(data=fitted.deviances[0]).rename("deviance")

    def project(self, X: Any) -> Fit:
        """Fit new documents' loadings under these factors.

        Terms are matched by label. Those that the topics have never seen are left out of the new
        fit and of its scores, with a warning, and listed in its `unseen_terms`. If this fit is
        adjusted, `X` needs the same column of metadata, with groups that the fit has seen.
        """
        counts = as_counts(X, support=self.family.support)
        trained, groups = self.estimates(), None
        if self.adjustments is not None and self.groups is not None:
            if (name := self.groups.attrs["name"]) not in counts.metadata:
                raise ValueError(
                    f"This fit is adjusted for groups, so each new document needs its group. Give "
                    f"them as a column {show(name)} of the metadata, as in Counts(X, metadata=...)."
                )
            groups = read_groups(counts, name)
            known = self.adjustments.indexes["group"]
            trained = trained.adjusted(*known_groups(groups, known, self.adjustments.values))
        estimates, facts = project_rows(counts, self.labels[1], trained, self.family, self.prior)
        facts |= {"groups": groups, "metadata": counts.metadata.copy()}
        labels = (counts.docs, *self.labels[1:])
        fit = Fit.from_estimates(estimates, labels, self.family, prior=self.prior, **facts)
        return replace(fit, factors=self.factors)

    def simulate(self, *, seed: int | None = None) -> Counts:
        """A replicate of the data, drawn from this point estimate."""
        replicate = self.family.simulate(stream(as_seed(seed), "simulate"), self.estimates())
        docs, terms, _ = self.labels
        return Counts(replicate.matrix(), docs=docs, terms=terms, support=self.family.support)

    def top_terms(self, n: int = 10) -> pd.DataFrame:
        """Each topic's `n` most probable terms, one topic a column."""
        order = np.argsort(-self.factors.values, axis=0, kind="stable")[: whole_number(n, "n", 1)]
        _, terms, topics = self.labels
        ranks = pd.RangeIndex(1, len(order) + 1, name="rank")
        return pd.DataFrame(terms.to_numpy()[order], index=ranks, columns=topics)

    def to_dataset(self) -> xr.Dataset:
        """Everything in this fit, as netCDF can hold it: a result's ``fit`` group."""
        return storage.encode(vars(self))

    @classmethod
    def from_dataset(cls, dataset: Any) -> Fit:
        """The fit in a result's ``fit`` group."""
        return cls(**storage.decode(dataset))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a netCDF file. An interruption leaves any older file at `path` whole."""
        with atomic_path(path) as scratch:
            self.to_dataset().to_netcdf(scratch, engine="h5netcdf")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Fit:
        """Read a saved fit, or the fit inside a saved result."""
        with xr.open_datatree(netcdf_file(path), engine="h5netcdf") as tree:
            dataset = (tree["fit"] if "fit" in tree.children else tree).to_dataset().load()
        check_format(dataset, path)
        if "nmfcheck_format" not in dataset.attrs or "loadings" not in dataset:
            raise ValueError(f"{path} holds no fit of nmfcheck_ppl.")
        return cls.from_dataset(dataset)

    def __repr__(self) -> str:
        table = topics_in_use(self)
        width = max(len(str(topic)) for topic in table.index)
        lines = [
            f"  {topic!s:>{width}} {share:6.1%}  {textwrap.shorten(terms, 80, placeholder=' ...')}"
            for topic, (share, terms) in table.head(_MAX_TOPICS).iterrows()
        ]
        more = [f"  ... and {len(table) - _MAX_TOPICS} more topics"] * (len(table) > _MAX_TOPICS)
        return "\n".join([*self._headline(), *lines, *more])

    def _repr_html_(self) -> str:
        table = topics_in_use(self).to_html(
            formatters={"share": "{:.1%}".format}, max_rows=_MAX_TOPICS
        )
        return f"<p>{'<br>'.join(map(html.escape, self._headline()))}</p>{table}"

    def _headline(self) -> list[str]:
        docs, terms, _ = self.labels
        fixed = f" ({self.n_fixed} fixed)" if self.n_fixed else ""
        facts = ["made elsewhere; it has seen no data"]
        if self.deviance is not None:
            status = "converged" if self.converged else "NOT converged"
            method = "MAP" if self.prior else "minimum divergence"
            facts = [method, f"deviance {self.deviance:,.8g}", status]
            if self.record.get("assigned"):
                n_used = self.loadings.values.any(axis=0).sum()
                facts = [f"each document's topics were chosen, and {n_used} are in use", facts[1]]
        if self.dispersion is not None:
            median = "median " * self.dispersion.ndim
            facts.append(f"{median}dispersion {float(self.dispersion.median()):.3g}")
        if self.groups is not None:
            facts.append(f"adjusted for {show(self.groups.attrs['name'])}")
        shape = f"{len(docs):,} documents x {len(terms):,} terms"
        return [f"Fit: {self.family}, k = {self.k}{fixed}, {shape}", ", ".join(facts)]


def topic_table(fit: Fit, n_terms: int = 8) -> pd.DataFrame:
    """Each topic's share of the expected counts, and the terms that set it apart."""
    estimates = fit.estimates()
    profiles = Profiles.of(estimates)
    folds = profiles.log2_folds(topic_tokens(estimates, fit.family))
    order = by_fold(folds, profiles.probabilities)[:n_terms]
    terms = [", ".join(map(str, fit.labels[1][own])) for own in order.T]
    return pd.DataFrame({"share": profiles.shares, "top terms": terms}, index=fit.labels[2])


def topics_in_use(fit: Fit, n_terms: int = 8) -> pd.DataFrame:
    """Its `topic_table`. Of a catalogue, only the topics that were chosen, the largest first."""
    table = topic_table(fit, n_terms)
    if not fit.record.get("assigned"):
        return table
    return table[table["share"] > 0].sort_values("share", ascending=False, kind="stable")


def metadata_beside(source: Fit | InferenceData) -> pd.DataFrame | None:
    """The documents' metadata, in the order of `described_fit`."""
    if not isinstance(source, Fit) and "documents" in (groups := groups_of(source)):
        return metadata_of(groups["documents"])
    return described_fit(source).metadata


def described_fit(source: Fit | InferenceData) -> Fit:
    """A fit itself, or the one whose topics a result describes: the user's own, if it has that."""
    if isinstance(source, Fit):
        return source
    name = "supplied_fit" if "supplied_fit" in groups_of(source) else "fit"
    made_by = "check(); your own model needs sites named 'loadings' and 'factors'"
    return Fit.from_dataset(group(source, name, made_by))
