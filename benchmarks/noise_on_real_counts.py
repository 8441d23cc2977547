"""On whole real matrices: each family's time beside Poisson's, and its held-out predictions.

The hidden cells are scored by SciPy, from fits that never saw them.
"""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy import stats

import nmfcheck_ppl as nc
from nmfcheck_ppl.checks.bootstrap import procedure
from nmfcheck_ppl.families.family import as_family
from nmfcheck_ppl.fits.fitted_topics import FittedTopics
from nmfcheck_ppl.fits.held_out import Sample
from nmfcheck_ppl.solver import rare_terms
from nmfcheck_ppl.solver.search import search

from . import cases, study

NEGATIVE = "negative_binomial", "negative_binomial:term"
TIMED = {
    "sotu_passages": (10, ["bursty"]),
    "newsgroups": (10, ["bursty"]),
    "pbmc_facs": (6, NEGATIVE),
}
ADVISED = {"breast21_sbs96": 4, "inaugural_passages": 10, "reuters": 10, "sotu_speeches": 10}
SCORED = ["poisson", *NEGATIVE, "bursty:shared", "bursty"]
SIZES = {
    **{f"hidden/{name}": 3 for name in ("reuters", "sotu_passages")},
    **{f"time/{name}": 1 for name in TIMED},
    **{f"advice/{name}": 1 for name in ADVISED},
}
_BINS = {"1": (1, 1), "2": (2, 2), "3-4": (3, 4)}
QUIET: dict[str, Any] = {"seed": 0, "progress": False}


def timed(function: Callable[..., Any], *args: Any, **options: Any) -> tuple[Any, float]:
    began = time.process_time()
    return function(*args, **options), time.process_time() - began


def times(counts: nc.Counts, k: int, family: str) -> dict[str, Any]:
    nc.bootstrap(nc.datasets.state_of_the_union(600), 2, family=family, n_outer=2, **QUIET)  # warm
    fit, fitting = timed(nc.fit, counts, k, family=family, **QUIET)
    row = {"family": family, "fit": fitting}
    row["bootstrap"] = timed(nc.bootstrap, counts, fit=fit, n_outer=19, **QUIET)[1]
    if not fit.family.skips_zeros:
        topics = FittedTopics.of(counts, fit)
        with patch.object(rare_terms, "_FEWEST_CELLS", np.inf):  # every pass visits every cell
            exact = topics.estimator(1e-3).descend(topics.data.batch, topics.estimates)
        row["deviance left to gain"] = fit.deviance - 2 * exact.objective[0]
    return row


def advice_share(counts: nc.Counts, k: int) -> dict[str, Any]:
    """What the trials and the signs add to a default bootstrap."""
    nc.bootstrap(counts, 2, n_outer=2, **QUIET)  # warm
    explain, spent = procedure._add_explanations, []
    with patch.object(
        procedure, "_add_explanations", lambda *a: spent.append(timed(explain, *a)[1])
    ):
        whole = timed(nc.bootstrap, counts, k, **QUIET)[1]
    return {"bootstrap": whole, "advice": spent[0], "adds": spent[0] / (whole - spent[0])}


def hidden_scores(counts: nc.Counts, k: int, seed: int) -> list[dict[str, Any]]:
    topics = FittedTopics.of(counts, nc.fit(counts, k, n_starts=1, tol=0.1, **QUIET))
    sample = Sample.of(
        topics.data.batch, topics.estimates, topics.fit.family, 0, seed, is_whole=True
    )
    x, (rows, columns), found = sample.hidden, sample.places, []
    some = np.random.default_rng(seed).permutation(len(x))[:500_000]
    for family in map(as_family, SCORED):
        free, rng = np.empty((sample.counts.shape[2], 0)), cases.generator("starts", seed)
        fit = search(sample.estimator(family), sample.seen, k, free, 3, rng, folds=sample.folds)
        rates, (by_row, by_column) = fit.estimates.rates_at(rows, columns), fit.estimates[2:4]
        variances = family.variance(rates, by_row[0, rows] * by_column[0, columns])
        odds = np.maximum(variances / rates - 1, 1e-7)
        law = stats.nbinom(rates[some] / odds[some], 1 / (1 + odds[some]))
        bits = stats.nbinom.logpmf(x, rates / odds, 1 / (1 + odds)).sum() / np.log(2) / x.sum()
        ratios = {
            name: np.mean((x >= low) & (x <= high)) / np.mean(law.cdf(high) - law.cdf(low - 1))
            for name, (low, high) in _BINS.items()
        }
        found.append({"family": family.name, "bits": bits, **ratios})
    return [row | {"bits": row["bits"] - found[0]["bits"]} for row in found]


def trial(cell: str, index: int, folder: Path | None) -> dict[str, Any]:
    kind, name = cell.split("/")
    counts = cases.load(name, folder)
    if kind == "hidden":
        return {"rows": hidden_scores(counts, 10, index)}
    if kind == "advice":
        return {"rows": [advice_share(counts, ADVISED[name])]}
    k, families = TIMED[name]
    rows = [times(counts, k, family) for family in ("poisson", *families)]
    return {
        "rows": [r | {f"{n} ratio": r[n] / rows[0][n] for n in ("fit", "bootstrap")} for r in rows]
    }


def main() -> None:
    runs = study.run("noise_on_real_counts", trial, SIZES, study.arguments(__doc__))
    for kind, part in runs.groupby(runs["cell"].str.split("/").str[0]):
        table = pd.DataFrame(
            [{"counts": r.cell, **row} for r in part.itertuples() for row in r.rows]
        )
        study.show(
            kind, table.groupby(list(table.select_dtypes(exclude="number")), sort=False).mean()
        )


if __name__ == "__main__":
    main()
