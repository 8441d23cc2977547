"""Checks by group: the whole and each part, and the direct test of a difference."""

from typing import Any

import numpy as np
import pandas as pd

from ...data.counts import as_counts
from ...families.family import Family
from ...fits.fit import Fit
from ...fits.fitted_topics import prepare
from ...fits.fitting import family_of
from ...results.inference_data import InferenceData, with_groups
from ...results.netcdf import data_groups
from ...runtime.arguments import whole_number
from ...runtime.checkpoint import fingerprint
from ...runtime.progress import progress_bar
from ...runtime.seeds import as_seed, stream
from ..bootstrap.procedure import NothingToTest
from ..decision import Decision, decision_of
from ..groupings import Grouping
from ..series import Series
from .direct_test import group_test

WHOLE = "(all)"
_MOST_GROUPS = 200
_AVERAGED = ("p_value", "z", "effect")
_NO_VERDICT = Decision.NO_VERDICT.value


def compare_groups(
    X: Any,
    k: int | None = None,
    *,
    by: Any,
    block: Any = None,
    fit: Fit | None = None,
    family: str | Family | None = None,
    adjust_for: Any = None,
    seed: int | None = None,
    progress: bool = True,
) -> InferenceData:
    """Test whether groups of documents use the topics differently, with no bootstrap.

    Groups that differ only in how much of each topic they use pass.

    Parameters
    ----------
    X, k, fit, family, adjust_for, seed, progress
        As for `bootstrap`.
    by : str, Series or array_like
        A column of the metadata, or each document's group.
    block : str, Series or array_like, optional
        The clusters that documents come in, such as speeches or donors. Blocks that lie within
        groups are shuffled whole; if most span groups, labels are shuffled within each.

    Returns
    -------
    InferenceData
        Its ``group_test`` has ``p_value``, ``z``, the terms that differ most, and the
        ``smallest_p_value`` that the blocks allow. Its ``gain`` is what ``adjust_for=by`` adds to
        the prediction of held-out counts, in bits a token.

    Examples
    --------
    >>> float(nc.compare_groups(X, 2, by="era", seed=0)["group_test"]["p_value"])
    0.005
    """
    seed = as_seed(seed)
    counts = as_counts(X, support=family_of(family, fit).support)
    Grouping.of(counts, by, block)  # refuse bad labels before the work
    topics = prepare(
        counts, k, fit=fit, family=family, adjust_for=adjust_for, seed=seed, progress=progress
    )
    grouping = Grouping.of(counts, by, block, topics.data.frame.docs)
    groups = {"group_test": group_test(topics, grouping, seed), "fit": topics.fit.to_dataset()}
    return with_groups(None, groups | data_groups(counts))


def check_groups(
    X: Any,
    k: int,
    *,
    by: Any,
    block: Any = None,
    family: str | Family = "poisson",
    n_repeats: int = 10,
    alpha: float = 0.05,
    seed: int | None = None,
    progress: bool = True,
    **options: Any,
) -> pd.DataFrame:
    """Bootstrap the whole matrix and each group alone, and test the groups' difference directly.

    Parameters
    ----------
    X, k, family, alpha, seed, progress
        As for `bootstrap`.
    by, block
        As for `compare_groups`.
    n_repeats : int
        How many bootstraps of each matrix, each with its own fit and seed.
    **options
        For `bootstrap`, such as `method`, `n_outer` or `executor`.

    Returns
    -------
    pandas.DataFrame
        A row for the whole and for each group: ``n_docs``; over the repeats the mean ``p_value``,
        ``z`` and ``effect``; the number of ``rejections``, which is missing if no repeat gave a
        verdict; and the ``verdict`` that most repeats gave. A part may pass merely because it is
        smaller, so the first row also has the direct test's ``difference_p_value``. ``terms`` are
        those that differ most, and in a group's row those that it overuses.

    Examples
    --------
    >>> nc.check_groups(X, 2, by="era", n_repeats=1, n_outer=39, seed=0)["verdict"]["(all)"]
    'rejected'
    """
    n_repeats = whole_number(n_repeats, "n_repeats", 1)
    counts = as_counts(X, support=family_of(family, None).support)
    series = Series.checked("check_groups", counts, options | {"alpha": alpha}, seed, False)
    seed = series.settings.seed
    labels = counts.grouping(by)
    if options.get("adjust_for") is not None:
        raise ValueError("check_groups fits each group alone, so leave out adjust_for.")
    family = series.family(counts, k, family)
    whole_number(labels.nunique(), "The number of groups", 1, _MOST_GROUPS)
    codes, names = pd.factorize(labels, sort=True)
    series.settings.checkpoint.claim(k=k, family=family.name, by=fingerprint(codes))
    direct = compare_groups(
        counts, k, by=by, block=block, family=family, seed=seed, progress=progress
    )["group_test"]
    differing = pd.DataFrame(
        {name: direct[name] for name in ("term", "most_used_by", "term_p_value")}
    )
    differing = differing[differing["term_p_value"] <= alpha]
    parts = {WHOLE: np.ones(len(labels), bool)}
    parts |= {name: (labels == name).to_numpy() for name in names}
    rows = []
    with progress_bar(progress, "Groups", len(parts) * n_repeats, "bootstraps") as bar:
        for number, (name, members) in enumerate(parts.items()):
            seeds = stream(seed, "repeats", number).integers(2**32, size=n_repeats)
            row: dict[str, Any] = {"n_docs": members.sum(), "verdict": _NO_VERDICT, "note": ""}
            try:
                if min(members.sum(), counts.matrix[members].nnz) <= k:
                    raise NothingToTest
                part, runs = counts.select(members), []
                for one in seeds.tolist():
                    model = series.fitted(part, k, family, one)
                    runs.append(series.verdict(f"group {number}, seed {one}", model, one))
                    bar.update()
                row |= _over_repeats(pd.DataFrame(runs))
            except NothingToTest:
                row["note"] = f"too small for {k} topics"
            is_own = differing["most_used_by"].astype(str) == str(name)
            terms = differing["term"] if number == 0 else differing["term"][is_own]
            rows.append(row | {"terms": ", ".join(map(str, terms.unique()[:10]))})
    rows[0]["difference_p_value"] = float(direct["p_value"])
    if decision_of(direct, alpha) is Decision.NO_VERDICT:
        rows[0]["note"] = "too few blocks to show a difference"
    columns = ["n_docs", *_AVERAGED, "rejections", "verdict", "difference_p_value", "terms", "note"]
    table = pd.DataFrame(rows, pd.Index(list(parts), name=labels.name), columns)
    table["rejections"] = table["rejections"].astype("Int64")
    return table if table["note"].any() else table.drop(columns="note")


def _over_repeats(runs: pd.DataFrame) -> dict[str, Any]:
    row = runs[list(_AVERAGED)].mean().to_dict() | {"verdict": runs["verdict"].mode().iloc[-1]}
    if (runs["verdict"] != _NO_VERDICT).any():
        row["rejections"] = (runs["verdict"] == Decision.REJECTED).sum()
    return row
