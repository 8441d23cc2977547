"""Fit every split's halves, on any executor, and keep running sums of what they show."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from ...fits.distinctive import Profiles, matching
from ...runtime.checkpoint import Checkpoint
from ...runtime.progress import progress_bar
from ...runtime.seeds import stream
from ...runtime.tasks import results_in_order
from ...runtime.threads import serial_blas
from .halves import Half, Splitter
from .shares import unbiased_shares

N_SPLITS, N_SHUFFLES, N_THINNINGS = 24, 4, 4
# Halves that start from the whole's topics stay near them, and another sample may not. So every
# third split is searched afresh, and the error bars allow for other optima.
SEARCHED_EVERY = 3
# Starts and tolerance. Noise is slow to converge, and its topics agree no more when it has.
_SEARCHES = {"searched": (3, 0.05), "shuffled": (1, 0.3)}
N_TOP = 15
_BATCH_WORK = 400_000  # cells and parameters in a batch: enough to hide Python's overhead
_KEPT_SHARES = 20_000_000  # past this, only some splits keep their documents' shares
_ONE_AT_A_TIME = 20_000_000  # nonzeros from which a split for each core takes too much memory

Tally = dict[str, np.ndarray]


class Task(NamedTuple):
    """Some splits of one kind.

    The data's halves are `refitted` from the whole's topics or `searched` afresh. `true` halves
    are of a replicate of the fit, `shuffled` ones have no topics, and `thinned` ones split tokens.
    """

    kind: Literal["refitted", "searched", "true", "shuffled", "thinned"]
    splits: range


class Pair(NamedTuple):
    """One split's two fits, with their topics in the whole's order."""

    profiles: list[Profiles]
    document_shares: np.ndarray | None  # each document's, by its own half


@dataclass(frozen=True)
class Reference:
    """The topics that are being described, and the counts that they are of."""

    profiles: Profiles
    tokens: np.ndarray  # of each topic
    variances: np.ndarray  # of each term


def fit_pairs(splitter: Splitter, task: Task) -> list[Pair]:
    split: Callable[[int], list[Half]] = {
        "true": lambda i: splitter.halves(i, splitter.replicate(i)),
        "shuffled": lambda i: splitter.halves(i, splitter.without_topics(i)),
        "thinned": splitter.token_halves,
    }.get(task.kind, splitter.halves)
    halves = [half for i in task.splits for half in split(i)]
    if task.kind in _SEARCHES:
        rng = stream(splitter.seed, task.kind, task.splits.start)
        found = (splitter.searched(half, *_SEARCHES[task.kind], rng) for half in halves)
        halves = [_in_order(splitter, half) for half in found]
    else:
        halves = splitter.refitted(halves)
    is_data = task.kind in ("refitted", "searched")
    return [
        Pair([Profiles.of(h.estimates) for h in two], _shares(splitter, two) if is_data else None)
        for two in zip(halves[::2], halves[1::2], strict=True)
    ]


def _in_order(splitter: Splitter, half: Half) -> Half:
    whole, own = Profiles.of(splitter.estimates), Profiles.of(half.estimates)
    order = matching(whole, own, splitter.estimator.family, splitter.estimator.n_fixed)
    return half._replace(estimates=half.estimates.reordered(order))


def _shares(splitter: Splitter, halves: tuple[Half, Half]) -> np.ndarray:
    shares = np.empty(splitter.estimates.loadings.shape[1:], np.float32)
    for rows, counts, estimates in halves:
        shares[rows] = unbiased_shares(counts, estimates, splitter.estimator.family)
    return shares


def run_splits(
    splitter: Splitter, reference: Reference, executor: Any, checkpoint: Checkpoint, progress: bool
) -> Tally:
    """Run every task that the checkpoint lacks. The tasks do not depend on the executor."""
    tally, tasks = checkpoint.arrays or _empty_tally(splitter), list(_tasks(splitter))
    checkpoint.save(tally, force=True)  # a bad path should fail before the work
    left = tasks[int(tally["done"]) :]
    is_large = len(splitter.counts.values) >= _ONE_AT_A_TIME or splitter.estimator.backend == "jax"
    if executor is None and is_large:
        results = (fit_pairs(splitter, task) for task in left)
    else:
        results = results_in_order(fit_pairs, splitter, left, executor)
    bar = progress_bar(progress, "Resampling", len(tasks), "steps", int(tally["done"]))
    with bar, serial_blas(), closing(results):
        for task, pairs in zip(left, results, strict=True):
            for split, pair in zip(task.splits, pairs, strict=True):
                _record(tally, task.kind, split, pair, reference)
            tally["done"] = tally["done"] + 1
            checkpoint.save(tally, force=task == tasks[-1])
            bar.update()
    return tally


def _tasks(splitter: Splitter) -> Iterator[Task]:
    k, counts = splitter.estimates.factors.shape[2], splitter.counts
    cells = len(counts.values) if splitter.estimator.family.skips_zeros else np.prod(counts.shape)
    size = max(1, _BATCH_WORK // (cells + sum(counts.shape[1:]) * k))
    has_free_topics = splitter.estimator.n_fixed < k
    for first in range(0, N_SPLITS, SEARCHED_EVERY):
        yield Task("searched", range(first, first + 1))
        others = range(first + 1, first + SEARCHED_EVERY)
        for splits in (others[i : i + size] for i in range(0, len(others), size)):
            yield Task("refitted", splits)
            if has_free_topics:
                yield Task("true", splits)
    if has_free_topics and k > 1:
        yield from (Task("shuffled", range(i, i + 1)) for i in range(N_SHUFFLES))
        if splitter.estimator.family.support == "counts":
            yield from (Task("thinned", range(i, i + 1)) for i in range(N_THINNINGS))


def _empty_tally(splitter: Splitter) -> Tally:
    (_, n_docs, n_terms), k = splitter.counts.shape, splitter.estimates.factors.shape[2]
    rounds = max(1, _KEPT_SHARES // (SEARCHED_EVERY * n_docs * k))
    sums = ("root_squares", "fold_squares", "refitted_gaps", "true_gaps", "thinned")
    return {name: np.zeros((n_terms, k)) for name in sums} | {
        "done": np.array(0),
        "shares": np.zeros((2, N_SPLITS, k)),
        "top": np.zeros((2, N_SPLITS, min(N_TOP, n_terms), k)),
        "document_shares": np.zeros((min(rounds * SEARCHED_EVERY, N_SPLITS), n_docs, k), "f4"),
        "searched": np.zeros((N_SPLITS // SEARCHED_EVERY, 2, n_terms, k), "f4"),
        "shuffled": np.zeros((N_SHUFFLES, 2, n_terms, k), "f4"),
    }


def _record(tally: Tally, kind: str, split: int, pair: Pair, reference: Reference) -> None:
    """Probabilities are compared by their roots, whose noise does not vanish at 0."""
    whole, tokens = reference.profiles, reference.tokens
    roots = np.sqrt([half.probabilities for half in pair.profiles])
    if kind in ("refitted", "true"):
        tally[f"{kind}_gaps"] += (roots[0] - roots[1]) ** 2
    elif kind == "thinned":
        tally[kind] += (roots**2).mean(axis=0) / N_THINNINGS
    else:
        place = split // SEARCHED_EVERY if kind == "searched" else split
        tally[kind][place] = [half.contrasts(reference.variances) for half in pair.profiles]
    if pair.document_shares is None:
        return
    tally["document_shares"][split : split + 1] = pair.document_shares
    top, folds = whole.top_terms(N_TOP), whole.log2_folds(tokens)
    tally["root_squares"] += ((roots - np.sqrt(whole.probabilities)) ** 2).sum(axis=0)
    for side, half in enumerate(pair.profiles):
        tally["fold_squares"] += (half.log2_folds(tokens) - folds) ** 2
        tally["shares"][side, split] = half.shares
        tally["top"][side, split] = np.take_along_axis(half.probabilities, top, axis=0)
