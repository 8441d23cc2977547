"""The `exposures` group: how much of each known topic a document holds, and how sure that is."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from ..families.negative_binomial import NegativeBinomial
from ..families.poisson import Multinomial
from ..fits.assigning import Choice
from ..fits.fitted_topics import FittedTopics
from ..kernels.batch import CountBatch
from ..parameters.estimates import Estimates
from ..results.netcdf import attributes, storable
from ..runtime.seeds import stream
from ..runtime.threads import serial_blas, thread_map
from ..solver.assignment import Chooser

_REPLICATES = 99
_DOCS_AT_ONCE = 32
_CLOSE = 2.0  # log-likelihood: a rival that loses less cannot be told from the chosen topic
_KEPT_CELLS = 2_000_000  # up to which a result keeps every document's counts

# A document is unexplained if its cosine falls so far below the expected, and its deviance is so
# many standard deviations above Poisson's. The cosine alone is erratic for a few counts.
_GROSS, _BEYOND_CHANCE = 0.05, 5
_TIMES_TYPICAL = 5  # or it is only worse than most, by this many times the median shortfall


def exposure_group(topics: FittedTopics, alpha: float, seed: int) -> xr.Dataset:
    """Free topics are taken as known here, and any adjustments as part of the catalogue."""
    data, labels = topics.data, topics.fit.labels[2]
    columns: dict[str, np.ndarray] = {}
    n_replicates = max(_REPLICATES, math.ceil(4 / alpha))  # two beyond each end of an interval
    for rows, counts, choice in _by_group(topics):
        for name, values in _of_group(counts, choice, n_replicates, alpha, seed).items():
            columns.setdefault(
                name, np.zeros((data.batch.shape[1], *values.shape[1:]), values.dtype)
            )
            columns[name][rows] = values
    names = np.array([*map(str, labels), ""], object)
    columns["rival"] = names[columns["rival"]]
    shortfall = columns["expected_cosine"] - columns["cosine"]
    columns["unexplained"] = (shortfall > _GROSS) & (columns.pop("deviance_z") > _BEYOND_CHANCE)
    columns["worse_than_most"] = shortfall > min(_GROSS, _TIMES_TYPICAL * np.median(shortfall))
    fills = {"p_value": 1, "rival": "", "cosine": np.nan, "expected_cosine": np.nan}
    variables: dict[str, Any] = {
        name: (("doc", "topic")[: values.ndim], data.frame.restore(values, 0, fills.get(name, 0)))  # type: ignore[arg-type]
        for name, values in columns.items()
    }
    variables["residual"] = "term", data.frame.restore(_residual(topics, columns["unexplained"]), 1)
    if np.prod(data.counts.shape) <= _KEPT_CELLS:
        variables["observed"] = ("doc", "term"), data.counts.matrix.toarray()
    coords = {"doc": data.counts.docs, "term": data.counts.terms, "topic": labels}
    coords = {name: storable(values) for name, values in coords.items()}
    return xr.Dataset(variables, coords, attributes(alpha=alpha, n_replicates=n_replicates))


def _by_group(topics: FittedTopics) -> Iterator[tuple[Any, CountBatch, Choice]]:
    if topics.choice:
        yield slice(None), topics.data.batch, topics.choice
        return
    for _, rows, part in topics.estimates.by_group():
        counts, factors = CountBatch.of(topics.data.batch.view()[rows]), part.factors[0]
        chooser = Chooser.learned(counts, factors / factors.sum(axis=0))
        yield rows, counts, Choice(chooser, chooser.assign(counts))


def _of_group(
    counts: CountBatch, choice: Choice, n_replicates: int, alpha: float, seed: int
) -> dict[str, np.ndarray]:
    (chooser, found), tails = choice, [alpha / 2, 1 - alpha / 2]

    def replicated(first: int) -> np.ndarray:
        """From the wide fit, with each document's own noise. Each makes the choice again."""
        docs, rng = (
            np.arange(len(found.wide))[first : first + _DOCS_AT_ONCE],
            stream(seed, "exposures", first),
        )
        rows = np.tile(docs, n_replicates)
        noise = np.maximum(found.dispersions[rows], NegativeBinomial.least_dispersion)
        truth = Estimates.of([found.wide[rows]], [chooser.catalogue], noise, "doc")
        again = chooser.of_docs(docs).assign(NegativeBinomial("doc").simulate(rng, truth))
        amounts = np.reshape(again[:2], (2, n_replicates, len(docs), -1))
        lower, upper = np.quantile(amounts, tails, axis=1, method="weibull")
        # The choice can err towards one topic, and the wide fit away from it, so both must agree.
        return np.stack([lower.min(axis=0), upper.max(axis=0)])

    with serial_blas():
        lower, upper = np.hstack(thread_map(replicated, range(0, len(found.wide), _DOCS_AT_ONCE)))
    examined, present = chooser.examine(counts, found), found.sparse > 0
    return {
        "exposure": found.sparse,
        "lower": np.minimum(lower, found.sparse),
        "upper": np.maximum(upper, found.sparse),
        "present": present,
        "p_value": examined.p_values,
        "rival": np.where(present & (examined.margins < _CLOSE), examined.rivals, -1),
        "deviance_z": _deviance_z(counts, found.wide, chooser.catalogue, seed),
        **_cosines(counts, found.sparse, chooser.catalogue),
    }


def _deviance_z(
    counts: CountBatch, amounts: np.ndarray, catalogue: np.ndarray, seed: int
) -> np.ndarray:
    """Each row's, beside replicates that have no extra noise and are not refitted."""
    family, fitted, rng = (
        Multinomial(),
        Estimates.of([amounts], [catalogue]),
        stream(seed, "deviances"),
    )
    null = np.vstack(
        [family.deviances(family.simulate(rng, fitted), fitted) for _ in range(_REPLICATES)]
    )
    return (family.deviances(counts, fitted)[0] - null.mean(axis=0)) / (null.std(axis=0) + 1e-6)


def _cosines(
    counts: CountBatch, amounts: np.ndarray, catalogue: np.ndarray
) -> dict[str, np.ndarray]:
    """Between the counts and their rates; and its mean if Poisson noise were all."""
    matrix, totals = counts.view().astype(float), counts.row_totals[0]
    squares = np.einsum("dk,dk->d", amounts @ (catalogue.T @ catalogue), amounts)
    products = np.einsum("dk,dk->d", matrix @ catalogue, amounts)
    # Noise along the rates leaves the cosine alone, so only the rest of its variance counts.
    fitted = Estimates.of([amounts], [catalogue])
    along = fitted.sum_by_row(fitted.nonzero_cells(counts), lambda x, rates, _: x * rates**2)[0]
    across = np.maximum(totals - along / squares, 0)
    expected = np.sqrt(squares / (squares + across))
    return {
        "cosine": products / np.sqrt(squares * (matrix**2).sum(axis=1)),
        "expected_cosine": expected,
    }


def _residual(topics: FittedTopics, is_unexplained: np.ndarray) -> np.ndarray:
    """What the unexplained documents, or else all, hold beyond their rates. It sums to 1.

    Every document weighs the same.
    """
    counts = topics.data.batch
    weights = (is_unexplained if is_unexplained.any() else 1) / counts.row_totals
    surplus = weights[0] @ counts.view() - topics.estimates.power_sums(1, 1, weights)[0]
    return np.maximum(surplus, 0) / max(np.maximum(surplus, 0).sum(), 1e-300)
