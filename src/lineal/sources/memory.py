"""Refusing at once what cannot fit in memory."""

from lineal.errors import LinealError

_TRIVIAL = 2**26


def require_memory(size: float, what: str, advice: str) -> None:
    """Raise unless `size` more bytes are free. `what` is the subject of the message."""
    if size > _TRIVIAL and size > (free := free_memory()):
        raise LinealError(f"{what} needs {size / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB are free. {advice}")


def free_memory() -> float:
    import psutil

    free: float = psutil.virtual_memory().available
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        cap = process.rlimit(psutil.RLIMIT_AS)[0]
        if cap != psutil.RLIM_INFINITY:
            free = min(free, cap - process.memory_info().vms)
    return free
