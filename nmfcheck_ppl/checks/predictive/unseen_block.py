"""A predictive check on counts that the posterior has not seen (Moran, Blei and Ranganath 2024).

A third of the documents hide a third of the terms. That block is a matrix of its own, so the
dispersion statistic applies to it unchanged. The block and a replicate from one chain are both
measured against a draw of the other chain, which makes them exchangeable if the model is right.
"""

from dataclasses import replace
from itertools import islice

import numpy as np
import xarray as xr

from ...kernels.batch import CountBatch
from ...models.model import Draw, Model
from ...models.states import spread_states
from ...posterior.cell_sample import CellSample, uniform_cells
from ...results.left_out import Lacking
from ...runtime.progress import counted, progress_bar
from ...runtime.seeds import stream
from ...runtime.threads import serial_blas, thread_map
from ...statistics.dispersion import DISPERSION

_ONE_IN = 3
_WARMUP = 100  # lets a chain forget the block, which its start has seen
# A chain may not wholly forget it, so only too high a value is evidence.
HELD_OUT = replace(DISPERSION, name="held_out_dispersion", tail="upper")


def held_out_check(
    model: Model, states: xr.Dataset, n: int, seed: int, progress: bool
) -> tuple[np.ndarray, xr.Dataset]:
    """The observed and replicated statistics, and the `held_out` group."""
    whole, rng = model.data.batch.matrix(), stream(seed, "held out")
    hidden = [rng.permutation(size) < size // _ONE_IN for size in whole.shape]
    is_hidden = np.repeat(hidden[0], np.diff(whole.indptr)) & hidden[1][whole.indices]
    seen = CountBatch.of(whole).keep(~is_hidden)
    # A row or column with nothing else in it is known to have counts in the block.
    docs = np.flatnonzero(hidden[0] & (seen.row_nonzeros[0] > 0))
    terms = np.flatnonzero(hidden[1] & (seen.column_nonzeros[0] > 0))
    if not len(docs) or not len(terms):
        raise Lacking("It needs enough documents and terms to hide a third of each.")
    begin = model.chain_without((hidden[0], hidden[1]), seen.matrix(), (docs, terms), states)
    length, block = _WARMUP + -(-n // 2), CountBatch.of(whole[docs][:, terms])
    rows, columns = uniform_cells(np.arange(len(docs)), np.arange(len(terms)))

    def follow(i: int) -> list[Draw]:
        chain = begin(spread_states(states, 2)[i], _WARMUP, stream(seed, "held-out chain", i))
        return list(islice(counted(chain, bar), _WARMUP, length))

    def compare(i: int) -> tuple[list[float], np.ndarray]:
        source, reference = chains[i % 2][i // 2], chains[1 - i % 2][i // 2]
        replicate = source.simulate(stream(seed, "held out", i))
        pair = [HELD_OUT.value(reference.predict(each))[0] for each in (block, replicate)]
        return pair, replicate.matrix()[rows, columns]

    with progress_bar(progress, "Held-out check", 2 * length, "draws") as bar, serial_blas():
        chains = thread_map(follow, range(2))
        pairs, cells = map(np.array, zip(*thread_map(compare, range(n)), strict=True))
    counts = block.matrix()[rows, columns]
    # The count's rank among its replicates, with ties spread at random, is exactly uniform.
    below, tied = (cells < counts).sum(axis=0), (cells == counts).sum(axis=0)
    pit = (below + rng.random(len(counts)) * (tied + 1)) / (n + 1)
    sample = CellSample.at(model.data, docs[rows], terms[columns], len(docs) * len(terms))
    return pairs.T, sample.group(counts).assign(expected=("cell", cells.mean(0)), pit=("cell", pit))
