"""One seed gives one result: every piece of work has a random stream named by its purpose."""

import secrets
import zlib
from numbers import Integral

import numpy as np

from .spelling import option


def as_seed(seed: int | None) -> int:
    """The seed itself, or a fresh one that a result can record."""
    if seed is None:
        return secrets.randbits(32)
    if isinstance(seed, bool) or not isinstance(seed, Integral) or not 0 <= seed < 2**63:
        raise ValueError(
            f"{option('seed')} must be left out, or a whole number from 0 to 2**63 - 1, "
            f"not {seed!r}."
        )
    return int(seed)


def stream(seed: int, purpose: str, *index: int) -> np.random.Generator:
    """A generator independent of every other purpose and index, whatever runs it and when."""
    key = (zlib.crc32(purpose.encode()), *index)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))
