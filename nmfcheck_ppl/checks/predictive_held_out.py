"""A predictive check on counts that the posterior has not seen (Moran, Blei and Ranganath 2024).

A third of the documents hide a third of the terms. That block is a matrix of its own, so the
dispersion statistic applies to it unchanged. The block and its replicates are both measured against
the posterior mean, which makes them exchangeable if the model is right.
"""

from itertools import islice

import numpy as np
import xarray as xr
from scipy import sparse

from ..fitting.fitted import Fitted
from ..fitting.subject import Subject
from ..kernels.stack import Stack
from ..models.estimates import Estimates
from ..models.families import Poisson
from ..posterior import gibbs
from ..posterior.cells import uniform_cells
from ..posterior.states import read_state, spread_states
from ..posterior.target import Target, prior_of
from ..results.netcdf import attributes, storable
from ..runtime.progress import progress_bar
from ..runtime.seeds import stream
from ..runtime.threads import serial_blas, thread_map
from .statistics import dispersion

_ONE_IN = 3
_CHAINS = 2
_DRAW_NANOSECONDS, _MOST_SWEEPS = 8_000_000, 8  # cheap sweeps are repeated between draws


def held_out_check(
    subject: Subject, states: xr.Dataset, n: int, seed: int, progress: bool
) -> tuple[np.ndarray, xr.Dataset] | None:
    """The observed and replicated statistics, and the `held_out` group; None if too small."""
    data, rng = subject.data, stream(seed, "held out")
    target = _without_a_block(subject, rng)
    assert target.held_out is not None
    # A row or column with nothing else in it is known to have counts in the block.
    docs = np.flatnonzero(target.held_out[0] & (target.stack.row_nonzeros[0] > 0))
    terms = np.flatnonzero(target.held_out[1] & (target.stack.column_nonzeros[0] > 0))
    if not len(docs) or not len(terms):
        return None
    starts = [data.frame.trim(read_state(states, i)) for i in spread_states(states, _CHAINS)]
    draws = _sample(target, starts, (docs, terms), n, seed, progress)
    mean = Estimates(*(np.mean(part, axis=0) for part in zip(*draws, strict=True)))
    block = data.stack.matrix()[docs][:, terms]
    rows, columns = uniform_cells(np.arange(len(docs)), np.arange(len(terms)))

    def measure(counts: Stack) -> tuple[float, np.ndarray]:
        return dispersion(Fitted(counts, mean, target.family))[0], counts.matrix()[rows, columns]

    def replicate(i: int) -> tuple[float, np.ndarray]:
        return measure(target.family.simulate(stream(seed, "held out", i), draws[i]))

    with serial_blas():
        observed, counts = measure(Stack.of(block))
        replicated, cells = map(np.array, zip(*thread_map(replicate, range(n)), strict=True))
    # The count's rank among its replicates, with ties spread at random, is exactly uniform.
    below, tied = (cells < counts).sum(axis=0), (cells == counts).sum(axis=0)
    pit = (below + rng.random(len(counts)) * (tied + 1)) / (n + 1)
    labels = data.counts.docs[data.frame.docs][docs], data.counts.terms[data.frame.terms][terms]
    group = xr.Dataset(
        {
            "counts": ("cell", counts),
            "expected": ("cell", cells.mean(axis=0)),
            "pit": ("cell", pit),
        },
        {
            "cell": np.arange(len(counts)),
            "cell_doc": ("cell", storable(labels[0][rows])),
            "cell_term": ("cell", storable(labels[1][columns])),
        },
        attributes(n_cells=len(docs) * len(terms), is_sample=len(counts) < len(docs) * len(terms)),
    )
    return np.stack([np.full(n, observed), replicated]), group


def _without_a_block(subject: Subject, rng: np.random.Generator) -> Target:
    """The posterior given the other cells. A topic model is taken in its Poisson form."""
    fit, whole = subject.fit, subject.data.stack.matrix()
    docs, terms = (rng.permutation(size) < size // _ONE_IN for size in whole.shape)
    is_hidden = np.repeat(docs, np.diff(whole.indptr)) & terms[whole.indices]
    seen = sparse.csr_array((whole.data * ~is_hidden, whole.indices, whole.indptr), whole.shape)
    seen.eliminate_zeros()
    # The prior scales with the margins, so the block's part of them is guessed from the rest.
    by_doc, by_term = seen.sum(axis=1, dtype=float), seen.sum(axis=0, dtype=float)
    hiding, hidden = by_doc[docs].sum(), by_term[terms].sum()
    rest = max(by_doc.sum() - hiding - hidden, 1)
    totals = by_doc * (1 + docs * hidden / rest), by_term * (1 + terms * hiding / rest)
    fixed = subject.estimates.factors[0, :, : fit.n_fixed]
    prior = prior_of(subject).for_totals(*totals, fit.k, fixed)
    return Target(seen, Poisson() if fit.family.fixes_totals else fit.family, prior, (docs, terms))


def _sample(
    target: Target,
    starts: list[Estimates],
    block: tuple[np.ndarray, np.ndarray],
    n: int,
    seed: int,
    progress: bool,
) -> list[Estimates]:
    """`n` draws of the block's parameters.

    Gibbs serves large counts too: it is slow only along directions that leave the rates unchanged.
    The warm-up lets a chain forget the block, which its start has seen.
    """
    thin = int(np.clip(_DRAW_NANOSECONDS / gibbs.sweep_cost(target), 1, _MOST_SWEEPS))
    n_each, warmup = -(-n // len(starts)), 100

    def follow(i: int) -> list[Estimates]:
        chain = gibbs.chain(
            target, target.start(starts[i]), stream(seed, "held-out chain", i), thin
        )
        draws = []
        for number, state in enumerate(islice(chain, warmup + n_each)):
            if number >= warmup:
                draws.append(target.estimates(state).select(*block))
            bar.update()
        return draws

    total = len(starts) * (warmup + n_each)
    with progress_bar(progress, "Held-out check", total, "draws") as bar, serial_blas():
        return [draw for draws in thread_map(follow, range(len(starts))) for draw in draws][:n]
