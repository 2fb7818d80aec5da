"""Running tasks on threads, each with one BLAS thread."""

import math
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

from lineal.runtime.cgroups import cpu_quota
from lineal.runtime.forks import polars_threads_lost

T = TypeVar("T")
R = TypeVar("R")

_WORTH_BLAS_THREADS = 500**3  # Multiplications: some milliseconds of work.
_TOO_FEW_FOR_THREADS = 8192
_cpu_quota = cache(cpu_quota)
_kept = threading.local()


def cores() -> int:
    """How many threads can really run at once, within any container's quota."""
    present = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(present, _cpu_quota()))


def in_parallel(task: Callable[[T], R], items: Iterable[T], threads: int | None = None) -> Iterator[R]:
    """`map(task, items)`, in order, reading only a few items ahead. A single item starts no thread.

    The pool lasts for one call, or one block of `kept_threads`, so none is left for a forked child to trip over.
    """
    items = iter(items)
    first = list(islice(items, 2))
    _keep_freed_memory()
    if len(first) < 2:
        yield from map(task, first)
        return
    if polars_threads_lost():  # A thread that waited for them would keep the process alive.
        threads = 1
    threads = threads or cores()
    items = chain(iter(first), items)
    del first
    with single_blas_thread():
        if threads == 1:
            yield from map(task, items)
            return
        kept: dict[int, ThreadPoolExecutor] | None = getattr(_kept, "pools", None)
        pools = {} if kept is None else kept
        if threads not in pools:
            pools[threads] = ThreadPoolExecutor(threads, thread_name_prefix="lineal", initializer=_limit_this_thread)
        pool = pools[threads]
        pending: deque[Future[R]] = deque()
        try:
            for item in items:
                pending.append(pool.submit(task, item))
                if len(pending) > 2 * threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            if kept is None:
                pool.shutdown(cancel_futures=True)
            for future in pending:
                future.cancel()


@contextmanager
def kept_threads() -> Iterator[None]:
    """Let a series of short calls of `in_parallel` share their threads. New ones are slow to spread over the cores."""
    outer = getattr(_kept, "pools", None)
    _kept.pools = {}
    try:
        yield
    finally:
        pools = _kept.pools
        _kept.pools = outer
        for pool in pools.values():
            pool.shutdown(cancel_futures=True)


def blas_for(rows: int | None, columns: int, threads: int | None) -> AbstractContextManager[None]:
    """Hold BLAS to one thread, unless products of a matrix of this shape with itself repay more.

    BLAS's threads wait for each other by spinning. So on a busy machine a small product can take a hundred times
    longer with them, and after it they starve the threads of the next pass.
    """
    _keep_freed_memory()
    order = min(rows or columns, columns)
    return single_blas_thread() if threads == 1 or order**2 * columns < _WORTH_BLAS_THREADS else nullcontext()


def blas_for_vectors(multiplications: int) -> AbstractContextManager[None]:
    """Hold BLAS to one thread for products with a vector, unless they are so small that it would use no more."""
    return single_blas_thread() if multiplications > _TOO_FEW_FOR_THREADS else nullcontext()


@cache
def _keep_freed_memory() -> None:
    """Stop glibc from handing each batch's memory back to the system, only to fault it in again for the next.

    Freeing one large block raises its thresholds for good. No page of the block is touched.
    `benchmarks/allocator.py` measures the gain.
    """
    np.empty(31 * 2**20, np.uint8)


class _BlasLimit:
    """Holds BLAS to one thread while any caller needs it.

    OpenBLAS has one limit for the process, which the last caller to leave restores. MKL has one for each thread,
    which each caller sets and restores for itself.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self.lock:
            if self.holders == 0:
                self.before = _limit_to_one(per_thread=False)
            self.holders += 1
        before = _limit_this_thread()
        try:
            yield
        finally:
            _restore(before)
            with self.lock:
                self.holders -= 1
                if self.holders == 0:
                    _restore(self.before)


def _limit_this_thread() -> list[tuple[Any, int]]:
    return _limit_to_one(per_thread=True)


def _limit_to_one(*, per_thread: bool) -> list[tuple[Any, int]]:
    """Limit the libraries whose limits have this scope, and return the number of threads that each had."""
    before = []
    for library in _libraries("scipy.linalg" in sys.modules):
        if (library.internal_api == "mkl") == per_thread:
            before.append((library, library.get_num_threads()))
            library.set_num_threads(1)
    return before


def _restore(before: list[tuple[Any, int]]) -> None:
    for library, threads in before:
        library.set_num_threads(threads)


@cache
def _libraries(scipy_loaded: bool) -> Any:
    """Finding the libraries takes milliseconds, so look again only once SciPy has brought its own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


single_blas_thread = _BlasLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=single_blas_thread.reset)
