"""Choose the number of topics, and the family."""

import math
import warnings
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from ...data.counts import as_counts
from ...families.family import Family, as_family
from ...fits.fitting import MAX_VISITED_CELLS, check_k, family_of
from ...fits.held_out import Tried, simplest_of_the_best
from ...results.left_out import Lacking
from ...runtime.arguments import whole_number
from ...runtime.progress import progress_bar
from ...runtime.spelling import option
from ..decision import Decision
from ..series import Series
from ..trials import sample_of
from .cross_validation import cross_validate

FAMILIES = (
    "poisson",
    "negative_binomial",
    "negative_binomial:term",
    "bursty",
    "gaussian",
    "tweedie:1.5",
    "gamma",
)
_TOO_CLOSE = 1.0  # log-likelihoods that differ by less are no evidence, whatever their error


def select_k(
    X: Any,
    ks: Iterable[int],
    *,
    family: str | Family = "poisson",
    test: bool = True,
    seed: int | None = None,
    progress: bool = True,
    **options: Any,
) -> pd.DataFrame:
    """Compare numbers of topics by held-out likelihood, and recommend one.

    Parameters
    ----------
    X, family, seed, progress
        As for `bootstrap`. Poisson fits weigh each term by its noise, and are scored under a
        negative binomial, so that overdispersion does not pass for more topics.
    ks : iterable of int
    test : bool
        Also bootstrap each k. That is most of the work, and the recommendation does not use it.
    **options
        For `bootstrap`, such as `n_outer` or `executor`.

    Returns
    -------
    pandas.DataFrame
        By k: the ``held_out`` log-likelihood and its ``se``; the ``difference`` from the best and
        its ``difference_se``; the test's ``z``, ``p_value``, ``verdict`` and
        ``supported_topics``; ``stability``, the similarity from 0 to 1 with which the folds find
        the least stable topic again; and ``recommended``, the smallest k within one standard error
        of the best. If that is at an end of `ks`, a warning and its ``note`` say so.

    Examples
    --------
    >>> table = nc.select_k(X, [1, 2, 3], test=False, seed=0)
    >>> int(table["recommended"].idxmax())
    2
    """
    asked, family = family, family_of(family, None)
    counts = as_counts(X, support=family.support)
    series = Series.checked("select_k", counts, options, seed, progress)
    if options.get("fixed_factors") is not None:
        raise ValueError("select_k compares free topics, so leave out fixed_factors.")
    seed = series.settings.seed
    whole_number(int(np.prod(counts.shape)), "The number of cells to score", 1, MAX_VISITED_CELLS)
    if not isinstance(ks, Iterable) or not (ks := sorted({check_k(k, counts, family) for k in ks})):
        raise ValueError(f"{option('ks')} must list numbers of topics, such as range(2, 11).")
    family = series.family(counts, ks[len(ks) // 2], asked)
    series.settings.checkpoint.claim(family=family.name)
    scores, rows = [], []
    with progress_bar(progress, "Choosing k", len(ks), "models") as bar:
        for k in ks:
            model = series.fitted(counts, k, family, seed)
            by_document, stability = cross_validate(model.topics, seed)
            scores.append(by_document)
            rows.append(
                {"stability": stability, "verdict": Decision.NO_VERDICT.value if test else None}
            )
            if test and model.topics.residual_freedom:
                rows[-1] |= series.verdict(f"k = {k}", model, seed)
            bar.update()
    by_k = np.array(scores)
    gaps, root = by_k - by_k[by_k.sum(axis=1).argmax()], np.sqrt(by_k.shape[1])
    table = pd.DataFrame(rows, pd.Index(ks, name="k")).assign(
        held_out=by_k.sum(axis=1),
        se=root * by_k.std(axis=1),
        difference=gaps.sum(axis=1),
        difference_se=root * gaps.std(axis=1),
    )
    chosen = (-table["difference"] <= table["difference_se"].clip(lower=_TOO_CLOSE)).idxmax()
    scoring = ["held_out", "se", "difference", "difference_se"]
    testing = ["z", "p_value", "verdict", "supported_topics"]
    table = table.reindex(columns=[*scoring, *testing, "stability"])
    table["recommended"] = table.index == chosen
    if note := _short_grid(chosen, ks, min(counts.shape)):
        warnings.warn(note, stacklevel=2)
        table["note"] = np.where(table["recommended"], note, "")
    return table


def _short_grid(chosen: int, ks: list[int], most: int) -> str:
    """A choice at an end of the grid may only be the nearest to a better one outside it."""
    if chosen == ks[-1] < most:
        return f"The grid is too short: {chosen} is its largest k, so try larger ones."
    if chosen == ks[0] > 1:
        return f"The grid is too short: {chosen} is its smallest k, so try smaller ones."
    return ""


def compare_families(
    X: Any,
    k: int,
    *,
    families: Iterable[str | Family] = FAMILIES,
    alpha: float = 0.05,
    seed: int | None = None,
    progress: bool = True,
    **options: Any,
) -> pd.DataFrame:
    """Bootstrap each family that can hold the data, and recommend one.

    Parameters
    ----------
    X, k, alpha, seed, progress
        As for `bootstrap`.
    families : iterable of str or Family
        Simplest first.
    **options
        For `bootstrap`, such as `n_outer` or `executor`.

    Returns
    -------
    pandas.DataFrame
        By family: its test's ``statistic``, ``z``, ``p_value`` and ``verdict``, and whether it
        ``passes``; its ``supported_topics`` and ``dispersion``; its ``log_likelihood``, comparable
        only within one ``scale``; a ``note`` on why it was skipped; and ``recommended``. A family
        of counts also has ``held_out``, the bits a token by which it predicts hidden cells better
        than the first such family, with ``held_out_se``. The recommendation is among the families
        that pass, or among all if none does. It is the first family of counts within one standard
        error of the best of them, or else the likeliest real-valued family.

    Examples
    --------
    >>> nc.compare_families(X, 2, families=["poisson"], n_outer=39, seed=0)["verdict"].item()
    'rejected'
    """
    data = as_counts(X, support="real")
    series = Series.checked("compare_families", data, options | {"alpha": alpha}, seed, progress)
    series.settings.checkpoint.claim(k=whole_number(k, "k", 1))
    seed = series.settings.seed
    values = data.matrix.data
    has_zeros, is_whole = (
        len(values) < math.prod(data.shape),
        bool((values == np.rint(values)).all()),
    )
    rows: dict[str, dict[str, Any]] = {}
    able = {}
    for family in map(as_family, families):
        note = f"skipped: needs {_NEEDS.get(family.support)}"
        rows[family.name] = {"verdict": Decision.NO_VERDICT.value, "note": note}
        with suppress(ValueError):
            able[family] = as_counts(data, support=family.support)
    for family, counts in able.items():  # every limit comes before the first bootstrap
        check_k(k, counts, family)
    tried: dict[Family, Tried] = {}
    for family, counts in able.items():
        model = series.fitted(counts, k, family, seed)
        if family.support == "counts" and not tried:
            with suppress(Lacking):
                sample = sample_of(model.topics, seed)
                tried = sample.under(other for other in able if other.support == "counts")
        fit, row = model.topics.fit, series.verdict(family.name, model, seed)
        is_rounded = is_whole and family.support != "counts"
        rows[family.name] = row | {
            "dispersion": np.nan if fit.dispersion is None else float(fit.dispersion.median()),
            "log_likelihood": float(fit.log_likelihood(counts).sum()),
            "scale": family.likelihood_scale(has_zeros),
            "note": "approximates whole numbers" if is_rounded else "",
        }
    for family, one in tried.items():
        in_bits = np.array(one.gain_over(sample.base)) / np.log(2) / sample.hidden.sum()
        rows[family.name] |= dict(zip(("held_out", "held_out_se"), in_bits, strict=True))
    of_test = ["statistic", "z", "p_value", "verdict", "passes", "supported_topics"]
    columns = [*of_test, "held_out", "held_out_se", "dispersion", "log_likelihood", "scale", "note"]
    table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="family"), columns)
    table["passes"] = table["verdict"] == Decision.PASSES
    rivals = table[table["passes"]] if table["passes"].any() else table
    has_verdict = (table["verdict"] != Decision.NO_VERDICT).any()
    return table.assign(recommended=has_verdict & (table.index == _choice(rivals, tried)))


_NEEDS = {"counts": "whole counts", "positive": "positive values", "non_negative": "no negatives"}


def _choice(table: pd.DataFrame, tried: dict[Family, Tried]) -> str | None:
    if scored := {family: one for family, one in tried.items() if family.name in table.index}:
        return simplest_of_the_best(scored).name
    # Exact zeros are impossible under a plain density, so a scale that has them goes first.
    for scale in ("probability", "density, with mass at 0", "density"):
        rivals = table[table["scale"].astype(str).str.startswith(scale)]
        if len(rivals):
            return rivals.index[0] if scale == "probability" else rivals["log_likelihood"].idxmax()
    return None
