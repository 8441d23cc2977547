"""Sums over the nonzero cells, which the default statistics need.

A batch that lies on an accelerator registers its own way to form them (solver/device_batch.py).
"""

from functools import singledispatch

import numpy as np

from ..kernels.batch import CountBatch
from ..kernels.residuals import stored_losses, weighted_excess
from .estimates import Estimates


@singledispatch
def loss_sums(counts: CountBatch, kind: int, shaped: Estimates) -> np.ndarray:
    """What each row's counts add to the loss of its empty cells."""
    return stored_losses(kind, *counts.arrays, shaped.stored_rates(counts), *shaped[2:4])


@singledispatch
def excess_sums(
    counts: CountBatch, estimates: Estimates, ratios: np.ndarray, *weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`cell_excess` by row and by column, with a weight for each row and for each column."""
    return weighted_excess(*counts.arrays, estimates.stored_rates(counts), ratios, *weights)
