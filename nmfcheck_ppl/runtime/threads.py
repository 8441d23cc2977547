"""Run compiled, GIL-free work on every core."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import TypeVar

import numba
import numpy as np
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_local = threading.local()


def n_threads() -> int:
    """The cores that this thread may use: NUMBA_NUM_THREADS, or 1 inside a worker."""
    return 1 if getattr(_local, "is_worker", False) else numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]


@contextmanager
def one_core() -> Iterator[None]:
    """Keep this thread's work to one core, because its siblings use the others."""
    before, _local.is_worker = getattr(_local, "is_worker", False), True
    try:
        yield
    finally:
        _local.is_worker = before


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController()


def serial_blas() -> AbstractContextManager[object]:
    """Our products are thin, so BLAS threads would only spin on the cores that the kernels need."""
    return _blas().limit(limits=1, user_api="blas")


@cache
def keep_heap_warm() -> None:
    """Free one large block, after which glibc reuses smaller ones instead of mapping them anew.

    Each iteration's temporaries would otherwise be paid for in page faults.
    """
    np.empty(30 * 2**20, np.uint8)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    # Keyed by process, because a forked child inherits the pool but not its threads.
    return ThreadPoolExecutor(n_threads(), "nmfcheck", setattr, (_local, "is_worker", True))


def thread_pool() -> ThreadPoolExecutor:
    return _pool(os.getpid())


def thread_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Like `map`, on as many cores as this thread may use."""
    if n_threads() == 1:
        return [function(item) for item in items]
    return list(thread_pool().map(function, items))
