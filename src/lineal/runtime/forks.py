"""Working in a forked process, where polars' threads are gone and a call that needs them would wait for ever.

Fits in memory avoid such calls, with the help of `serial`. Any other step calls `require_polars_threads` first.
"""

import os
from contextlib import suppress
from pathlib import Path

from lineal.errors import LinealError

_THREAD_NAMES = (b"polars-0", b"tokio", b"async-exec")

_started = False  # Whether polars had started its threads by the time of a fork.
_lost = False


def polars_threads_lost() -> bool:
    return _lost


def require_polars_threads() -> None:
    """Raise an error in a forked process, ahead of a step that would wait for polars' threads for ever."""
    if _lost:
        raise LinealError(
            "This needs polars' threads, which do not survive a fork. Start the process with "
            "multiprocessing.get_context('spawn') or 'forkserver', or do this step in the parent."
        )


def _before_fork() -> None:
    global _started
    _started = _started or _polars_has_threads()


def _polars_has_threads() -> bool:
    """Linux shows the names of threads. Elsewhere, take it that polars has started its threads."""
    tasks = Path("/proc/self/task")
    if not tasks.is_dir():
        return True
    for task in tasks.iterdir():
        with suppress(OSError):
            if (task / "comm").read_bytes().startswith(_THREAD_NAMES):
                return True
    return False


def _after_fork() -> None:
    global _lost
    _lost = _started


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
