"""The one way that kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, keep the machine code on disk, and release the GIL while it runs."""
    return numba.njit(function, nogil=True, cache=True, error_model="numpy")
