"""A density's curvature, which turns a gradient into a step of about the right size and aim."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..runtime.seeds import stream
from .user_program import Objective

_STEP = 1e-6  # of the differences between gradients
_STRIDE = 0.5  # far from a mode, a step moves each coordinate by about this much at most
_LEAST = 1.0  # in flatter directions a density is seldom quadratic for as far as a step would go
_LARGEST_BLOCK = 50
# Larger blocks take this many vectors at a time. Products of one shape round alike, so a result
# does not depend on the batches.
_ROWS = 16


@dataclass(frozen=True, eq=False)
class Curvature:
    """A Hessian that is zero outside some blocks of coordinates."""

    blocks: Sequence[np.ndarray]  # each is (block, coordinate): places in the vector
    inverses: Sequence[np.ndarray]  # of the blocks; they only steer, so 32 bits will do

    @classmethod
    def measured(
        cls, objective: Objective, vector: np.ndarray, blocks: Sequence[np.ndarray]
    ) -> Self:
        """From one gradient for each column of places, which moves all its blocks at once.

        Random signs make what one block does to another cancel. Negative curvature counts as
        positive, so any point will do.
        """

        def gradients(vectors: np.ndarray) -> np.ndarray:
            return objective(np.zeros(len(vectors), int), vectors)[1]

        rng, centre, inverses = stream(0, "curvature"), gradients(vector[None]), []
        for places in blocks:
            n_blocks, width = places.shape
            steps = _STEP * rng.choice([-1, 1], (n_blocks, 1))
            moved = np.tile(vector, (width, 1))
            moved[np.arange(width), places] += steps
            hessians = ((gradients(moved) - centre)[:, places] / steps).swapaxes(0, 1)
            hessians += np.abs(centre[0, places, None]) * np.eye(width) / _STRIDE
            values, axes = np.linalg.eigh((hessians + hessians.mT) / 2)
            scaled = (axes / np.maximum(np.abs(values), _LEAST)[:, None] ** 0.5).astype(np.float32)
            inverses.append(scaled @ scaled.mT)
        return cls(blocks, inverses)

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        """Each vector times the inverse Hessian."""
        result = vectors.copy()
        for places, inverses in zip(self.blocks, self.inverses, strict=True):
            rows = _ROWS if places.shape[1] > _LARGEST_BLOCK else 1
            padded = np.zeros((-(-len(vectors) // rows) * rows, *places.shape), np.float32)
            padded[: len(vectors)] = vectors[:, places]
            products = padded.reshape(-1, rows, *places.shape).swapaxes(1, 2) @ inverses
            result[:, places] = products.swapaxes(1, 2).reshape(padded.shape)[: len(vectors)]
        return result

    def jittered(self, vector: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Moved at random by half a standard error."""
        result = vector.copy()
        for places, inverses in zip(self.blocks, self.inverses, strict=True):
            variances, axes = np.linalg.eigh(inverses)
            result[places] += np.matvec(axes, rng.normal(0, np.sqrt(np.abs(variances)) / 2))
        return result


EVEN = Curvature((), ())  # 1 in every direction


def rows_of(places: np.ndarray) -> np.ndarray:
    """A site's coordinates in blocks along its shortest axis, such as each document's topics."""
    places = places.squeeze()
    width = min(places.shape, default=1)
    if not 1 < width <= _LARGEST_BLOCK:
        return places.reshape(-1, 1)
    return np.moveaxis(places, places.shape.index(width), -1).reshape(-1, width)
