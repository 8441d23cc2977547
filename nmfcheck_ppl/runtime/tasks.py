"""Map a function over tasks that share one large argument: on threads, an executor or Dask."""

import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import Any

from .threads import n_threads, one_core, task_group

Work = Callable[[Any, Any], Any]  # it never returns None

_shared_here: dict[str, Any] = {}  # in a worker process: the latest run's shared argument


def n_workers(executor: Any) -> int:
    """How many tasks can run at once."""
    if executor is None:
        return n_threads()
    if _is_dask(executor):
        return max(1, sum(executor.nthreads().values()))
    if not isinstance(executor, Executor):
        raise ValueError(
            f"executor must be a concurrent.futures executor or a Dask client, not {executor!r}."
        )
    return getattr(executor, "_max_workers", n_threads())


def results_in_order(
    work: Work, shared: Any, tasks: Iterable[Any], executor: Any
) -> Generator[Any]:
    """Yield work(shared, task) for each task. Only a few results wait in memory at a time."""
    width = n_workers(executor)
    if executor is None and width == 1:
        yield from (work(shared, task) for task in tasks)
        return

    def collect(future: Any, task: Any) -> Any:
        result = future.result()  # None from a worker that lacks `shared`, which it then gets
        return submit(task, True).result() if result is None else result

    with _submitter(work, shared, executor) as submit:
        pending: deque[tuple[Any, Any]] = deque()
        try:
            for number, task in enumerate(tasks):
                pending.append((submit(task, number < width), task))
                if len(pending) > 2 * width:
                    yield collect(*pending.popleft())
            while pending:
                yield collect(*pending.popleft())
        finally:
            for future, _ in pending:
                future.cancel()


@contextmanager
def _submitter(work: Work, shared: Any, executor: Any) -> Iterator[Callable[[Any, bool], Any]]:
    """Gives submit(task, send). A plain executor's workers keep `shared` once it is sent."""
    if executor is None:
        with task_group() as submit:
            yield lambda task, _: submit(work, shared, task)
    elif _is_dask(executor):
        # As a task's result it reaches each worker once, and survives the death of them all.
        handle = executor.submit(_Sealed.open, _Sealed(shared), pure=False)
        yield lambda task, _: executor.submit(_alone, work, handle, task, pure=False)
    else:
        key = uuid.uuid4().hex
        yield lambda task, send: executor.submit(
            _with_kept, work, key, shared if send else None, task
        )


class _Sealed:
    """Hides a value from Dask, which would otherwise search it for tasks."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def open(self) -> Any:
        return self.value


def _is_dask(executor: Any) -> bool:
    return hasattr(executor, "scheduler_info")


def _alone(work: Work, shared: Any, task: Any) -> Any:
    with one_core():
        return work(shared, task)


def _with_kept(work: Work, key: str, shared: Any, task: Any) -> Any:
    if shared is None:
        shared = _shared_here.get(key)
    else:
        _shared_here.clear()
        _shared_here[key] = shared
    return None if shared is None else _alone(work, shared, task)
