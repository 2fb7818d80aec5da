"""Running tasks on threads, each with one BLAS thread."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np

from lineal.sources.forks import polars_threads_lost

T = TypeVar("T")
R = TypeVar("R")

_WORTH_BLAS_THREADS = 500**3  # Multiplications: some milliseconds of work.


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_parallel(task: Callable[[T], R], items: Iterable[T], threads: int | None = None) -> Iterator[R]:
    """`map(task, items)`, in order, reading only a few items ahead. A single item starts no thread.

    The pool lasts for one call, so none is left behind for a forked child to trip over.
    """
    items = iter(items)
    first = list(islice(items, 2))
    if len(first) < 2:
        yield from map(task, first)
        return
    threads = 1 if polars_threads_lost() else threads or cores()  # One that is stuck would keep the process alive.
    items = chain(iter(first), items)
    del first
    _keep_freed_memory()
    with single_blas_thread():
        if threads == 1:
            yield from map(task, items)
            return
        pool = ThreadPoolExecutor(threads, thread_name_prefix="lineal")
        pending: deque[Future[R]] = deque()
        try:
            for item in items:
                pending.append(pool.submit(task, item))
                if len(pending) > 2 * threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


def blas_for(rows: int | None, columns: int, threads: int | None) -> AbstractContextManager[None]:
    """Hold BLAS to one thread, unless products of a matrix of this shape with itself repay more.

    BLAS's threads wait for each other by spinning. So on a busy machine a small product can take a hundred times
    longer with them, and after it they starve the threads of the next pass.
    """
    order = min(rows or columns, columns)
    return single_blas_thread() if threads == 1 or order**2 * columns < _WORTH_BLAS_THREADS else nullcontext()


@cache
def _keep_freed_memory() -> None:
    """Stop glibc from handing each batch's memory back to the system, only to fault it in again for the next.

    Freeing one large block raises its thresholds for good. No page of the block is touched.
    """
    np.empty(31 * 2**20, np.uint8)


class _BlasLimit:
    """Holds BLAS to one thread while any caller needs it; the last to leave restores it."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock, self.holders = threading.Lock(), 0

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self.lock:
            if self.holders == 0:
                self.before = [(each, each.get_num_threads()) for each in _libraries("scipy.linalg" in sys.modules)]
                for library, _ in self.before:
                    library.set_num_threads(1)
            self.holders += 1
        try:
            yield
        finally:
            with self.lock:
                self.holders -= 1
                if self.holders == 0:
                    for library, threads in self.before:
                        library.set_num_threads(threads)


@cache
def _libraries(scipy_loaded: bool) -> Any:
    """Finding the libraries takes milliseconds, so look again only once SciPy has brought its own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


single_blas_thread = _BlasLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=single_blas_thread.reset)
