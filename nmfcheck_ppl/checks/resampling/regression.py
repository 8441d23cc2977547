"""`topic_effects`: how the topics' shares vary with the documents' metadata.

The estimates are least squares. Their variance is the cluster-robust one of Bell and McCaffrey
(2002), plus what the halves show that re-estimating the topics adds to it.
"""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy import linalg, sparse, stats

from ...data.labels import show, show_some
from ...results.inference_data import InferenceData, group
from ...results.netcdf import metadata_of
from ...runtime.arguments import proportion
from .descriptions import MADE_BY
from .sharpening import LEAST_BIAS, MOST_BIAS

_ROUNDING = 1e-8
_YEAR = pd.Timedelta(days=365.2425)
_MOST_DESIGN_CELLS = 50_000_000


def topic_effects(idata: InferenceData, formula: str, *, alpha: float = 0.05) -> pd.DataFrame:
    """Regress each topic's share of a document on the documents' metadata.

    The intervals allow for the uncertainty of the topics themselves, and for the `block` that the
    result was made with. Documents that are empty, or lack a value, are left out. Dates are
    counted in years.

    Parameters
    ----------
    idata : InferenceData
        From `resample` or `check`; nothing is refitted.
    formula : str
        The right-hand side, in formulaic's notation, as in ``"party + bs(year, df=4)"``. It is
        run as Python code, so use only formulas that you trust.
    alpha : float
        The intervals miss this often.

    Returns
    -------
    pandas.DataFrame
        Indexed by (topic, coefficient): the ``estimate``, from ``lower`` to ``upper``; its
        ``p_value``; and a ``q_value`` that allows for all the table's tests but the intercepts'.
        An estimate of 0.02 is two percentage points of a document.

    Examples
    --------
    >>> nc.topic_effects(idata, "year").loc[0].index.tolist()
    ['Intercept', 'year']
    """
    regression = Regression.of(idata, formula)
    names = regression.design.columns
    table = regression.combinations(np.eye(len(names)), names.rename("coefficient"), alpha)
    if (is_unknown := table["p_value"].isna()).any():
        warnings.warn(
            "These coefficients rest on a single block or document, so they have no interval: "
            f"{show_some(table.index[is_unknown].unique('coefficient'))}.",
            stacklevel=2,
        )
    is_tested = ~is_unknown & (table.index.get_level_values("coefficient") != "Intercept")
    q_values = np.full(len(table), np.nan)
    q_values[is_tested] = stats.false_discovery_control(table["p_value"][is_tested])
    return table.assign(q_value=q_values)


class Regression(NamedTuple):
    design: Any  # formulaic's DataFrame, which knows how it was made
    metadata: pd.DataFrame  # of the documents that are used
    found: xr.Dataset  # their part of the group `stability`

    @classmethod
    def of(cls, idata: InferenceData, formula: str) -> Regression:
        found = group(idata, "stability", MADE_BY)
        metadata = metadata_of(group(idata, "documents", MADE_BY)).reset_index(drop=True)
        for name, dates in metadata.select_dtypes("datetime").items():
            metadata[name] = 1970 + (dates - pd.Timestamp(0)) / _YEAR
        metadata = metadata[found["block"].values >= 0]
        design = _design(formula, metadata)
        if len(design) < len(metadata):
            n = len(metadata) - len(design)
            warnings.warn(f"{n:,} documents lack a value, and are left out.", stacklevel=3)
        return cls(design, metadata.loc[design.index], found.isel(doc=design.index.to_numpy()))

    @property
    def columns(self) -> list[str]:
        """Those of the metadata that the formula uses, in its order."""
        used = self.design.model_spec.term_variables.values()
        names = (str(name) for own in used for name in sorted(own) if name in self.metadata)
        return list(dict.fromkeys(names))

    def is_factor(self, column: str) -> bool:
        spec = self.design.model_spec
        return any(column in spec.factor_variables[factor] for factor in spec.factor_contrasts)

    def mean_rows(self, column: str, values: pd.Index) -> np.ndarray:
        """For each value, the design's mean row if every document had it."""
        counted = self.metadata[self.columns].assign(**{column: 0}).value_counts(sort=False)
        others = counted[counted > 0].index.to_frame(index=False)
        tables = (others.assign(**{column: value}) for value in values)
        designs = map(self.design.model_spec.get_model_matrix, tables)
        return np.array([np.average(d.to_numpy(float), 0, counted[counted > 0]) for d in designs])

    def combinations(self, rows: np.ndarray, names: pd.Index, alpha: float) -> pd.DataFrame:
        """Estimate `rows` @ coefficients, for each topic."""
        alpha, moves = proportion(alpha, "alpha"), self.found["sharpening"].values.T
        # Topics that are too distinct make the shares too alike, and so the effects too small.
        correction = np.eye(len(moves)) + (LEAST_BIAS + MOST_BIAS) / 2 * moves
        shares = self.found["document_share"].values @ correction
        basis, triangle = np.linalg.qr(self.design.to_numpy(float))
        directions = linalg.solve_triangular(triangle, rows.T, trans="T")
        weights = basis @ directions  # an estimate is a weighted sum of the documents' shares

        def residuals(values: np.ndarray) -> np.ndarray:
            return values - basis @ (basis.T @ values)

        blocks = pd.factorize(self.found["block"].values)[0]
        estimates, left = weights.T @ shares, residuals(shares)
        sampling, freedom = _cluster_variance(basis, directions, left, blocks)

        # To first order, a half's estimate is the whole's, plus or minus a signed sum of residuals.
        added, n_splits = np.zeros(estimates.shape), self.found.sizes["split"]
        for split in range(n_splits):
            own = self.found["half_document_share"].values[:, split] @ correction
            signed = weights.T * (2 * self.found["half"].values[:, split] - 1)
            with_own_topics = (weights.T @ own - estimates) ** 2 + (signed @ residuals(own)) ** 2
            added += (with_own_topics - (signed @ left) ** 2) / n_splits
        added = added.clip(0) + ((MOST_BIAS - LEAST_BIAS) / 2 * estimates @ moves) ** 2

        variance = sampling + added + 1e-30
        part = added / variance
        law = stats.t(1 / ((1 - part) ** 2 / freedom[:, None] + part**2 / n_splits))  # Welch's
        reach = law.isf(alpha / 2) * np.sqrt(variance)
        columns = {
            "estimate": estimates,
            "lower": estimates - reach,
            "upper": estimates + reach,
            "p_value": 2 * law.sf(np.abs(estimates) / np.sqrt(variance)),
        }
        index = pd.MultiIndex.from_product([self.found.indexes["topic"], names])
        return pd.DataFrame({name: values.T.ravel() for name, values in columns.items()}, index)


def _cluster_variance(
    basis: np.ndarray, directions: np.ndarray, residuals: np.ndarray, blocks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """By (estimate, topic), NaN where one block alone decides; and each estimate's freedom."""
    # A fit takes in part of each block's noise, so the block's weights are raised to make up.
    leverages = (basis**2).sum(axis=1, keepdims=True)
    raised, alone = _restored(leverages) * basis, (leverages > 1 - _ROUNDING) * basis
    for rows in pd.RangeIndex(len(blocks)).groupby(blocks).values() if _are_shared(blocks) else ():
        left, sizes, right = np.linalg.svd(basis[rows], full_matrices=False)
        raised[rows] = left * sizes * _restored(sizes**2) @ right
        alone[rows] = left * (sizes**2 > 1 - _ROUNDING) @ right
    members = sparse.csr_array((np.ones(len(blocks)), (blocks, np.arange(len(blocks)))))
    weights = raised @ directions
    variance = np.array([((members @ (w[:, None] * residuals)) ** 2).sum(0) for w in weights.T])
    is_unknown = ((alone @ directions) ** 2).sum(0) > _ROUNDING * (directions**2).sum(0)
    # The effective number of blocks (Carter, Schnepel and Steigerwald 2017).
    parts = (members @ weights) ** 2 + members @ weights**2
    n_effective = parts.sum(axis=0) ** 2 / (parts**2).sum(axis=0).clip(1e-300)
    return np.where(is_unknown[:, None], np.nan, variance), np.maximum(n_effective - 1, 1)


def _are_shared(blocks: np.ndarray) -> bool:
    return blocks.max() + 1 < len(blocks)


def _restored(leverages: np.ndarray) -> np.ndarray:
    return np.where(leverages < 1 - _ROUNDING, 1 - leverages, np.inf) ** -0.5


def _design(formula: str, metadata: pd.DataFrame) -> Any:
    """The formula's columns, for the documents that have its values."""
    import formulaic  # it is slow to import

    if not isinstance(formula, str) or "~" in formula.lstrip().removeprefix("~"):
        raise ValueError(
            f'The formula is text with no left-hand side, such as "party + year"; got {formula!r}.'
        )
    try:
        used = metadata.filter(formulaic.Formula(formula).required_variables)
        _refuse_ids(used)
        design = formulaic.model_matrix(formula, metadata.loc[used.dropna().index], context={})
    except (formulaic.errors.FormulaicError, SyntaxError) as error:
        columns = ", ".join(map(show, metadata)) or "none"
        raise ValueError(
            f"Cannot use the formula {formula!r}. {str(error).splitlines()[0]} "
            f"The metadata's columns: {columns}."
        ) from error
    values = design.to_numpy(float)
    if (is_infinite := np.isinf(values).any(axis=0)).any():
        raise ValueError(f"These hold an infinite value: {show_some(design.columns[is_infinite])}.")
    if not 0 < values.shape[1] < len(values):
        raise ValueError(
            f"The formula {formula!r} must give at least one column, and fewer than there are "
            f"documents. It gives {values.shape[1]:,} columns for {len(values):,} documents."
        )
    own_parts = np.abs(np.linalg.qr(values, mode="r").diagonal())
    if (is_repeat := own_parts <= 1e-10 * np.linalg.norm(values, axis=0)).any():
        raise ValueError(
            f"These columns of {formula!r} follow from those before them, so their effects "
            f"cannot be told apart: {show_some(design.columns[is_repeat])}."
        )
    return design


def _refuse_ids(used: pd.DataFrame) -> None:
    for name, column in used.select_dtypes(exclude="number").items():
        if column.nunique() * len(column) > _MOST_DESIGN_CELLS:
            raise ValueError(
                f"The column {show(name)} has {column.nunique():,} different values, too many to "
                "give each its own effect."
            )
