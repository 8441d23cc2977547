"""Run compiled, GIL-free work on every core."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import numba
import numpy as np
from threadpoolctl import ThreadpoolController

_local = threading.local()
_blas = cache(ThreadpoolController)  # finding the libraries is slow
_blas_lock, _blas_limit, _n_blas_callers = threading.Lock(), ExitStack(), 0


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


@contextmanager
def serial_blas() -> Iterator[None]:
    """Our products are thin, so BLAS threads would only spin on the cores that the kernels need.

    The limit holds for the whole process, so the first caller sets it and the last one lifts it.
    """
    global _n_blas_callers
    with _blas_lock:
        if not _n_blas_callers:
            _blas_limit.enter_context(_blas().limit(limits=1, user_api="blas"))
        _n_blas_callers += 1
    try:
        yield
    finally:
        with _blas_lock:
            _n_blas_callers -= 1
            if not _n_blas_callers:
                _blas_limit.close()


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


@contextmanager
def task_group() -> Iterator[Callable[..., Future[Any]]]:
    """Gives `submit` for our threads. Tasks that outlive the block, as after Ctrl-C, stop."""
    abandoned = threading.Event()

    def run(function: Callable[..., Any], *args: Any) -> Any:
        _local.abandoned = abandoned
        stop_if_abandoned()
        return function(*args)

    try:
        yield lambda *call: _pool(os.getpid()).submit(run, *call)
    finally:
        abandoned.set()


def stop_if_abandoned() -> None:
    """End a task that nobody waits for. Long loops call this: Ctrl-C reaches only one thread."""
    if hasattr(_local, "abandoned") and _local.abandoned.is_set():
        raise CancelledError


def thread_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    """Like `map`, on as many cores as this thread may use."""
    if n_threads() == 1:
        return [function(item) for item in items]
    with task_group() as submit:
        futures = [submit(function, item) for item in items]
        return [future.result() for future in futures]


def with_helpers(job: Callable[[], None], width: int) -> None:
    """Run a job that shares out its own work on `width` threads, of which this is one."""
    if width == 1:
        return job()
    with task_group() as submit:
        helpers = [submit(job) for _ in range(1, width)]
        job()
        for helper in helpers:
            if not helper.cancel():  # one that has not begun would find nothing left
                helper.result()
