"""Numba kernels that cost nothing until they are called."""

import sys
import threading
from collections.abc import Callable
from functools import cache, cached_property, update_wrapper
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile `function` on first use: serial, without the GIL, cached on disk. Kernels may call each other."""
    return cast(F, _Kernel(function, fastmath=False))


def reordering_kernel(function: F) -> F:
    """A `kernel` whose sums may be reordered and fused, so that they vectorise. NaN and infinity still behave."""
    return cast(F, _Kernel(function, fastmath={"reassoc", "contract", "nsz"}))


class _Kernel:
    def __init__(self, function: Callable[..., Any], fastmath: bool | set[str]) -> None:
        self.function, self.fastmath = function, fastmath
        update_wrapper(self, function)

    @cached_property
    def compiled(self) -> Any:
        options = {"nogil": True, "error_model": "numpy", "fastmath": self.fastmath}
        try:
            return _numba().njit(cache=True, **options)(self.function)
        except RuntimeError:  # No folder for the cache is writable.
            return _numba().njit(**options)(self.function)

    @property
    def _numba_type_(self) -> Any:
        """How Numba sees this object when another kernel calls it."""
        return self.compiled._numba_type_

    def __call__(self, *args: Any) -> Any:
        return self.compiled(*args)

    def __reduce__(self) -> str:
        return self.function.__qualname__


@cache
def _numba() -> Any:
    import numba
    from numba.core import event

    announced = threading.Event()

    class Announcer(event.Listener):  # type: ignore[misc]
        def on_start(self, started: Any) -> None:
            ours = started.data["dispatcher"].py_func.__module__.startswith("lineal.")
            if ours and not announced.is_set():
                announced.set()
                print("lineal: compiling for this machine; later runs skip this step.", file=sys.stderr)

        def on_end(self, ended: Any) -> None:
            pass

    event.register("numba:compile", Announcer())
    return numba
