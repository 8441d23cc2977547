"""Choose the number of topics, and the family."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from ..data.counts import as_counts
from ..fitting.api import MAX_VISITED_CELLS, check_k
from ..fitting.subject import prepare
from ..models.families import Family, Tweedie, as_family
from ..runtime.arguments import proportion, whole_number
from ..runtime.progress import progress_bar
from ..runtime.seeds import as_seed
from .bootstrap import bootstrap
from .held_out import held_out

FAMILIES = ("poisson", "negative_binomial", "gaussian", "tweedie:1.5", "gamma")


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
    """Compare numbers of topics by five-fold held-out likelihood, and recommend one.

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
        its ``difference_se``; the test's ``z`` and ``p_value``; ``stability``, the similarity from
        0 to 1 with which the folds find the least stable topic again; and ``recommended``, the
        smallest k within one standard error of the best.
    """
    family, seed = as_family(family), as_seed(seed)
    counts = as_counts(X, support=family.support)
    whole_number(int(np.prod(counts.shape)), "The number of cells to score", 1, MAX_VISITED_CELLS)
    if not isinstance(ks, Iterable) or not (ks := sorted({check_k(k, counts, family) for k in ks})):
        raise ValueError("ks must list the numbers of topics to compare, such as range(2, 11).")
    scores, rows = [], []
    with progress_bar(progress, "Choosing k", len(ks), "models") as bar:
        for k in ks:
            subject = prepare(counts, k, family=family, seed=seed, progress=False)
            by_document, stability = held_out(subject, seed)
            scores.append(by_document)
            rows.append({"stability": stability, "z": np.nan, "p_value": np.nan})
            if test and subject.residual_freedom:
                result = bootstrap(counts, fit=subject.fit, seed=seed, progress=progress, **options)
                rows[-1] |= _verdict(result)
            bar.update()
    by_k = np.array(scores)
    gaps, root = by_k - by_k[by_k.sum(axis=1).argmax()], np.sqrt(by_k.shape[1])
    table = pd.DataFrame(rows, pd.Index(ks, name="k")).assign(
        held_out=by_k.sum(axis=1),
        se=root * by_k.std(axis=1),
        difference=gaps.sum(axis=1),
        difference_se=root * gaps.std(axis=1),
    )
    table["recommended"] = table.index == (-table["difference"] <= table["difference_se"]).idxmax()
    scoring = ["held_out", "se", "difference", "difference_se"]
    return table[[*scoring, "z", "p_value", "stability", "recommended"]]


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
    """Bootstrap each family that can hold the data, and recommend one that passes.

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
        By family: its test's ``statistic``, ``z``, ``p_value`` and whether it ``passes``; its
        ``dispersion``; its ``log_likelihood``, comparable only within one ``scale``; a ``note``
        on why it was skipped; and ``recommended``. That is the first count family that passes,
        or else the likeliest real-valued one that does, or none.
    """
    data, seed, alpha = as_counts(X, support="real"), as_seed(seed), proportion(alpha, "alpha")
    values = data.matrix.data
    has_zeros, is_whole = len(values) < np.prod(data.shape), bool((values == np.rint(values)).all())
    rows: dict[str, dict[str, Any]] = {}
    for family in [as_family(family) for family in families]:
        try:
            counts = as_counts(data, support=family.support)
        except ValueError:
            note = f"skipped: needs {_NEEDS[family.support]}"
            rows[family.name] = {"passes": False, "note": note}
            continue
        fit = prepare(counts, k, family=family, seed=seed, progress=progress).fit
        result = bootstrap(counts, fit=fit, alpha=alpha, seed=seed, progress=progress, **options)
        row = _verdict(result)
        scale = "probability given totals" if family.fixes_totals else "probability"
        note = ""
        if isinstance(family, Tweedie):
            scale = "density, with mass at 0" if has_zeros and family.power else "density"
            note = "approximates whole numbers" if is_whole else ""
        rows[family.name] = row | {
            "statistic": result["bootstrap"]["statistic"].values[0],
            "passes": row["p_value"] > alpha,
            "dispersion": np.nan if fit.dispersion is None else float(fit.dispersion.median()),
            "log_likelihood": float(fit.log_likelihood(counts).sum()),
            "scale": scale,
            "note": note,
        }
    of_test = ["statistic", "z", "p_value", "passes"]
    columns = [*of_test, "dispersion", "log_likelihood", "scale", "note"]
    table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="family"), columns)
    return table.assign(recommended=table.index == _choice(table[table["passes"]]))


_NEEDS = {"counts": "whole counts", "positive": "positive values", "non_negative": "no negatives"}


def _choice(passing: pd.DataFrame) -> str | None:
    # Exact zeros are impossible under a plain density, so a scale that has them goes first.
    for scale in ("probability", "density, with mass at 0", "density"):
        rivals = passing[passing["scale"].astype(str).str.startswith(scale)]
        if len(rivals):
            return rivals.index[0] if scale == "probability" else rivals["log_likelihood"].idxmax()
    return None


def _verdict(result: Any) -> dict[str, float]:
    return {name: float(result["bootstrap"][name][0]) for name in ("z", "p_value")}
