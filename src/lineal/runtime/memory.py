"""Refusing at once what cannot fit in memory."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from lineal.errors import LinealError
from lineal.runtime.cgroups import memory_room

T = TypeVar("T")

_TRIVIAL = 2**26
_HEADROOM = 2**28


def require_memory(size: float, what: str, advice: str) -> None:
    """Raise unless `size` more bytes are free. `what` is the subject of the message."""
    if size > _TRIVIAL and size > (free := free_memory()):
        raise LinealError(
            f"{what} needs {size / 1e9:,.1f} GB of memory, and {max(free, 0) / 1e9:,.1f} GB are free. {advice}"
        )


def while_room(parts: Iterable[T], size: Callable[[T], float], what: str, advice: str) -> Iterator[T]:
    """`parts`, for a caller that keeps them all. It stops short of the end of the memory, where polars would abort."""
    held = checked = 0.0
    for part in parts:
        held += size(part)
        if held - checked > _TRIVIAL:
            checked = held
            if free_memory() < _HEADROOM:
                raise LinealError(f"{what} does not fit in memory: it has taken {held / 1e9:,.1f} GB so far. {advice}")
        yield part


def free_memory() -> float:
    import psutil

    free: float = min(psutil.virtual_memory().available, memory_room())
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        cap = process.rlimit(psutil.RLIMIT_AS)[0]
        if cap != psutil.RLIM_INFINITY:
            free = min(free, cap - process.memory_info().vms)
    return free
