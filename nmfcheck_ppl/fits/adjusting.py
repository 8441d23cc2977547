"""The groups that a fit is adjusted for, and whether they can be told from its topics."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..data.counts import Counts
from ..data.labels import show, show_some
from ..parameters.estimates import Estimates
from ..results.netcdf import storable
from .foreign import to_simplex

CONFOUNDED = 0.8  # the share of the variance of some mix of topics that lies between the groups


def read_groups(counts: Counts, by: Any) -> xr.DataArray:
    """Each document's group, from a column, labels, or another fit's `groups` for these counts."""
    if isinstance(by, xr.DataArray):
        by = pd.Series(by.values, counts.docs, name=by.attrs.get("name", by.name))
    column = counts.grouping(by)
    values = storable(np.asarray(column))
    return xr.DataArray(
        values, {"doc": storable(counts.docs)}, name="groups", attrs={"name": column.name}
    )


def group_codes(groups: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each document's place among the sorted groups, and those groups."""
    codes, names = pd.factorize(groups.values, sort=True)
    return codes, storable(names)


def are_same_groups(groups: xr.DataArray, others: xr.DataArray | None) -> bool:
    return others is not None and groups.equals(others)


def known_groups(
    groups: xr.DataArray, known: pd.Index, adjustments: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The adjustments of new documents' groups, and each document's place among them."""
    codes, names = group_codes(groups)
    places = known.get_indexer(pd.Index(names))
    if (places < 0).any():
        raise ValueError(
            f"The fit has no adjustments for these groups of {show(groups.attrs['name'])}: "
            f"{show_some(names[places < 0])}. Fit the old and the new documents together."
        )
    return adjustments[places], codes


def between_groups(estimates: Estimates, codes: np.ndarray) -> tuple[float, int]:
    """The largest share of a mix of topics' variance that is between groups, and its main topic.

    Only the variation within groups shows that a pattern is a topic, and not the groups' own.
    """
    masses = estimates.loadings[0] * estimates.factors[0].sum(axis=0)
    is_kept = masses.any(axis=1)
    shares, codes = to_simplex(masses[is_kept], 1), codes[is_kept]
    centred = shares - shares.mean(axis=0)
    within = shares - pd.DataFrame(shares).groupby(codes).transform("mean").to_numpy()
    directions, sizes, basis = np.linalg.svd(centred, full_matrices=False)
    varies = sizes > 1e-3 * np.sqrt(len(shares))
    freedom = len(shares) - len(set(codes))
    if not varies.any() or freedom < 3 * varies.sum():
        return 0, 0
    _, left, mixes = np.linalg.svd(within @ basis[varies].T / sizes[varies], full_matrices=False)
    topic = np.abs(centred.T @ (directions[:, varies] @ mixes[-1])).argmax()
    return max(1 - left[-1] ** 2 * (len(shares) - 1) / freedom, 0), int(topic)


def confounding(adjusted: Estimates, topics: pd.Index, name: Any) -> str:
    """A caution if a topic follows the groups in spite of their adjustments."""
    share, topic = between_groups(adjusted, adjusted.groups[0])
    return (
        f"The groups of {show(name)} and the topics cannot be told apart: the use of topic "
        f"{topics[topic]} differs between the groups, and hardly within them. That topic may be "
        "an effect of the groups, and adjusting for them cannot show which it is."
    ) * bool(share > CONFOUNDED)


def taken_out(plain: Estimates, codes: np.ndarray, name: Any) -> str:
    """A caution if a topic follows the groups when they are not adjusted for."""
    return (
        f"Without the adjustment a topic follows the groups of {show(name)}, and this fit has "
        "taken it out. That is right for batches. If the groups are what you study, such as cell "
        "types, do not adjust for them."
    ) * bool(between_groups(plain, codes)[0] > CONFOUNDED)
