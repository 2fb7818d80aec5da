"""Working in a forked process, where polars' threads are gone and a call that needs them would wait for ever.

The common paths avoid such calls, with the help of `serial`. Any other is noticed here, and becomes an error.
"""

import contextvars
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path
from typing import Any

from lineal.errors import LinealError

_PATIENCE = 1.0  # Seconds inside polars with next to no work done, after which a call is stuck.
_IDLE = 0.005
_WATCHED = "lineal-watched"
_started = _lost = False


def polars_threads_lost() -> bool:
    return _lost


def require_polars_threads() -> None:
    """Raise an error in a forked process, ahead of a step that would wait for polars' threads for ever."""
    if _lost:
        raise LinealError(
            "This needs polars' threads, which do not survive a fork. Start the process with "
            "multiprocessing.get_context('spawn') or 'forkserver', or do this step in the parent."
        )


def needs_watching() -> bool:
    return _lost and threading.current_thread().name != _WATCHED


def watched(call: Callable[[], Any]) -> Any:
    """A wait inside polars cannot be interrupted, so the call gets a thread that can be abandoned."""
    outcome: Future[Any] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=contextvars.copy_context().run, args=(run,), name=_WATCHED, daemon=True)
    thread.start()
    before = None
    while not wait([outcome], _PATIENCE / 2).done:
        frame, worked = sys._current_frames().get(thread.ident or 0), time.process_time()
        if frame is None or not frame.f_globals.get("__name__", "").startswith("polars."):
            before = None
        elif before is None or worked - before[0] > _IDLE:
            before = worked, time.monotonic()
        elif time.monotonic() - before[1] >= _PATIENCE:
            raise LinealError(
                "This needs polars' threads, which do not survive a fork. Start the process with "
                "multiprocessing.get_context('spawn') or 'forkserver', or do this step in the parent."
            ) from TimeoutError(f"The call was waiting here:\n{''.join(traceback.format_stack(frame))}")
    return outcome.result()


def _before_fork() -> None:
    """Linux shows the names of threads. Elsewhere, take it that polars has started its own."""
    global _started
    tasks = Path("/proc/self/task")
    _started = _started or not tasks.is_dir()
    for task in () if _started else tasks.iterdir():
        with suppress(OSError):
            _started = _started or (task / "comm").read_bytes().startswith((b"polars-0", b"tokio", b"async-exec"))


def _after_fork() -> None:
    global _lost
    _lost = _started


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
