"""Refusing at once what cannot fit in memory."""

from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from typing import ParamSpec, TypeVar

from lineal.errors import LinealError
from lineal.runtime.cgroups import memory_left

T = TypeVar("T")
P = ParamSpec("P")

_TRIVIAL = 2**26  # Bytes that are not worth asking the system about.
_HEADROOM = 2**28  # Bytes that a growing result must leave free.


def explains_memory_errors(function: Callable[P, T]) -> Callable[P, T]:
    """Make a function raise a `LinealError` that names a remedy, where it would raise a `MemoryError`."""

    @wraps(function)
    def call(*arguments: P.args, **named: P.kwargs) -> T:
        try:
            return function(*arguments, **named)
        except MemoryError as error:
            detail = f" {str(error).rstrip('.')}." if str(error) else ""
        # The error is raised outside the handler, so that no traceback keeps the arrays alive.
        raise LinealError(f"The memory ran out.{detail} Use fewer rows or columns, or free some memory.")

    return call


def require_memory(size: float, what: str, advice: str) -> None:
    """Raise unless `size` more bytes are free. `what` is the subject of the message."""
    if size > _TRIVIAL and size > (free := free_memory()):
        raise LinealError(
            f"{what} needs {size / 1e9:,.1f} GB of memory, and {max(free, 0) / 1e9:,.1f} GB are free. {advice}"
        )


def while_room(parts: Iterable[T], size: Callable[[T], float], what: str, advice: str) -> Iterator[T]:
    """Yield `parts` to a caller that keeps them all, and raise before the memory is full, since polars would abort."""
    held = checked = 0.0
    for part in parts:
        held += size(part)
        if held - checked > _TRIVIAL:
            checked = held
            if free_memory() < _HEADROOM:
                raise LinealError(f"{what} does not fit in memory: it has taken {held / 1e9:,.1f} GB so far. {advice}")
        yield part


def free_memory() -> float:
    """The bytes that this process may still take, within the machine's, the container's and its user's limits."""
    import psutil

    free: float = min(psutil.virtual_memory().available, memory_left())
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        cap = process.rlimit(psutil.RLIMIT_AS)[0]
        if cap != psutil.RLIM_INFINITY:
            free = min(free, cap - process.memory_info().vms)
    return free
