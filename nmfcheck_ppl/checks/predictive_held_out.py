"""A predictive check on counts that the posterior has not seen (Moran, Blei and Ranganath 2024).

A third of the documents hide a third of the terms. That block is a matrix of its own, so the
dispersion statistic applies to it unchanged. The block and a replicate from one chain are both
measured against a draw of the other chain, which makes them exchangeable if the model is right.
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
from ..models.priors import Prior
from ..posterior import gibbs
from ..posterior.cells import uniform_cells
from ..posterior.states import read_prior, read_state, spread_states
from ..posterior.target import Target
from ..results.netcdf import attributes, storable
from ..runtime.progress import progress_bar
from ..runtime.seeds import stream
from ..runtime.threads import serial_blas, thread_map
from .statistics import dispersion

_ONE_IN = 3
_WARMUP = 100
_DRAW_NANOSECONDS, _MOST_SWEEPS = 8_000_000, 4  # cheap sweeps are repeated between draws


def held_out_check(
    subject: Subject, states: xr.Dataset, n: int, seed: int, progress: bool
) -> tuple[np.ndarray, xr.Dataset] | None:
    """The observed and replicated statistics, and the `held_out` group; None if too small."""
    data, rng = subject.data, stream(seed, "held out")
    target = _without_a_block(subject, read_prior(states), rng)
    assert target.held_out is not None
    # A row or column with nothing else in it is known to have counts in the block.
    docs = np.flatnonzero(target.held_out[0] & (target.stack.row_nonzeros[0] > 0))
    terms = np.flatnonzero(target.held_out[1] & (target.stack.column_nonzeros[0] > 0))
    if not len(docs) or not len(terms):
        return None
    starts = [data.frame.trim(read_state(states, i)) for i in spread_states(states, 2)]
    chains = _sample(target, starts, (docs, terms), -(-n // 2), seed, progress)
    block = Stack.of(data.stack.matrix()[docs][:, terms])
    rows, columns = uniform_cells(np.arange(len(docs)), np.arange(len(terms)))

    def compare(i: int) -> tuple[list[float], np.ndarray]:
        source, reference = chains[i % 2][i // 2], chains[1 - i % 2][i // 2]
        replicate = target.family.simulate(stream(seed, "held out", i), source)
        pair = [
            dispersion(Fitted(each, reference, target.family))[0] for each in (block, replicate)
        ]
        return pair, replicate.matrix()[rows, columns]

    with serial_blas():
        pairs, cells = map(np.array, zip(*thread_map(compare, range(n)), strict=True))
    counts = block.matrix()[rows, columns]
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
    return pairs.T, group


def _without_a_block(subject: Subject, prior: Prior, rng: np.random.Generator) -> Target:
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
    scaled = prior.for_totals(*totals, fit.k, fixed)
    return Target(seen, Poisson() if fit.family.fixes_totals else fit.family, scaled, (docs, terms))


def _sample(
    target: Target,
    starts: list[Estimates],
    block: tuple[np.ndarray, np.ndarray],
    n: int,
    seed: int,
    progress: bool,
) -> list[list[Estimates]]:
    """From each start, `n` draws of the block's parameters.

    Gibbs serves large counts too: it is slow only along directions that leave the rates unchanged.
    The warm-up lets a chain forget the block, which its start has seen.
    """
    thin = int(np.clip(_DRAW_NANOSECONDS / gibbs.sweep_cost(target), 1, _MOST_SWEEPS))

    def follow(i: int) -> list[Estimates]:
        chain = gibbs.chain(
            target, target.start(starts[i]), stream(seed, "held-out chain", i), thin
        )
        draws = []
        for number, state in enumerate(islice(chain, _WARMUP + n)):
            if number >= _WARMUP:
                draws.append(target.estimates(state).select(*block))
            bar.update()
        return draws

    total = len(starts) * (_WARMUP + n)
    with progress_bar(progress, "Held-out check", total, "draws") as bar, serial_blas():
        return thread_map(follow, range(len(starts)))
