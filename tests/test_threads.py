"""Our threads stop when their caller does, and leave BLAS as they found it."""

import signal
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait

import numba
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import nmfcheck_ppl as nc
from nmfcheck_ppl.kernels.batch import CountBatch
from nmfcheck_ppl.parameters import empty_cells
from nmfcheck_ppl.parameters.estimates import Estimates
from nmfcheck_ppl.posterior import gibbs
from nmfcheck_ppl.runtime import threads
from nmfcheck_ppl.solver import sparse_pass

from . import toys

X = toys.counts(size=2)
PATIENCE = 60  # seconds: only so that a failure does not hang


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
@pytest.mark.parametrize(
    ("run", "module", "step"),
    [(nc.bootstrap, sparse_pass, "update_rows"), (nc.sample_posterior, gibbs, "sweep")],
)
def test_after_ctrl_c_no_worker_begins_another_step(run, module, step, monkeypatch):
    fit = nc.fit(X, 3, family="negative_binomial", seed=0)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 2)
    pool, original = threads._pool.__wrapped__(0), getattr(module, step)  # ours to shut down
    first, interrupted, callers = threading.Lock(), threading.Event(), []

    def interrupt_and_pause(*args):
        if threading.current_thread() is not threading.main_thread():
            callers.append(threading.get_ident())
            if first.acquire(blocking=False):
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            interrupted.wait(PATIENCE)
        return original(*args)

    monkeypatch.setattr(threads, "_pool", lambda _: pool)
    monkeypatch.setattr(module, step, interrupt_and_pause)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    try:
        with pytest.raises(KeyboardInterrupt):
            run(X, fit=fit, seed=0, progress=False)
    finally:
        signal.signal(signal.SIGINT, handler)
        interrupted.set()
        pool.shutdown()
    assert 1 <= len(callers) == len(set(callers))


def test_the_loops_over_cells_stop_too():
    stack = CountBatch.of(nc.Counts(X).matrix)
    estimates = Estimates.of(np.ones((1, 40, 1)), np.ones((1, 30, 1)))
    loops = [
        lambda: list(estimates.all_cells(stack)),
        lambda: list(estimates.nonzero_cells(stack)),
        lambda: nc.NegativeBinomial().simulate(
            np.random.default_rng(0), estimates._replace(loadings=9 * estimates.loadings)
        ),
    ]
    for loop in loops:
        started, left = threading.Event(), threading.Event()
        with threads.task_group() as submit:
            future = submit(lambda s, e, f: (s.set(), e.wait(PATIENCE), f()), started, left, loop)
            started.wait(PATIENCE)
        left.set()
        wait([future])
        assert isinstance(future.exception(), CancelledError)
    assert threads.thread_map(lambda loop: len(loop()), loops) == [1, 1, 1]  # later work is whole


def test_a_long_pass_is_split_without_changing_the_fit(monkeypatch):
    whole = nc.fit(X, 3, family="negative_binomial", seed=0)
    for module in (sparse_pass, empty_cells):
        monkeypatch.setattr(module, "LONGEST_CALL", 2000)
    assert nc.fit(X, 3, family="negative_binomial", seed=0).loadings.equals(whole.loadings)


def blas_threads():
    return {info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"}


def test_blas_is_restored_by_the_last_to_leave():
    threads._blas.cache_clear()  # earlier tests may have loaded another BLAS
    with threadpool_limits(2, "blas"):
        first, second = threads.serial_blas(), threads.serial_blas()
        first.__enter__(), second.__enter__()
        first.__exit__(None, None, None)
        during = blas_threads()
        second.__exit__(None, None, None)
        assert (during, blas_threads()) == ({1}, {2})


def test_bootstraps_on_four_threads_give_the_serial_results_and_restore_blas():
    def z(seed):
        return nc.bootstrap(X, 3, n_outer=9, seed=seed, progress=False)["bootstrap"]["z"][0].item()

    serial = [z(seed) for seed in range(4)]
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as pool:
        assert list(pool.map(z, range(4))) == serial and blas_threads() == {2}
