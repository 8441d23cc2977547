"""The one way that kernels are compiled."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba

_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
_EDITION = hashlib.sha256(_SOURCES).hexdigest()[:12]


def kernel(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile on first use, keep the machine code on disk, and release the GIL while it runs."""
    # Numba finds machine code by the function's name, and checks only the function's own file.
    # Kernels inline code and constants from all over this folder, so the name covers all of it.
    function.__qualname__ += f"_{_EDITION}"
    compiled = numba.njit(function, nogil=True, error_model="numpy", **options)
    with suppress(RuntimeError):  # no folder is writable, so each process compiles for itself
        compiled.enable_caching()
    return compiled


def inner_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """One that makes no array, so it need not count references: an atomic step for each slice."""
    return kernel(function, _nrt=False)
