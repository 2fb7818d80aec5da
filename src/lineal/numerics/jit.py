"""Numba kernels that cost nothing until they are called, and are compiled once."""

import hashlib
import os
import sys
import threading
from collections.abc import Callable
from functools import cache, update_wrapper
from types import CodeType, FunctionType
from typing import Any, TypeVar, cast

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])

_KEPT = "later runs skip this step."
_NOT_KEPT = "set NUMBA_CACHE_DIR to a writable folder, and later runs will skip this step."

# Held while a kernel is compiled or loaded. A fork waits for it: a child would inherit Numba's locks, held for ever.
_preparing = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_preparing.acquire, after_in_parent=_preparing.release, after_in_child=_preparing.release
    )


def kernel(function: F) -> F:
    """Compile `function` on first use: serial, without the GIL, cached on disk. Kernels may call each other."""
    return cast(F, _Kernel(function, fastmath=()))


def reordering_kernel(function: F) -> F:
    """A `kernel` whose sums may be reordered and fused, so that they vectorise. NaN and infinity still behave."""
    return cast(F, _Kernel(function, fastmath=("reassoc", "contract", "nsz")))


class _Kernel:
    def __init__(self, function: Any, fastmath: tuple[str, ...]) -> None:
        self.function, self.fastmath = function, fastmath
        self.outer: Any = None  # Numba's dispatcher for calls from Python,
        self.inner: Any = None  # and the one for calls from kernels.
        update_wrapper(self, function)

    def __call__(self, *given: Any) -> Any:
        arguments = _writable(given)
        if self.outer is None:
            self._prepare(arguments)
        return self.outer(*arguments)

    def _prepare(self, arguments: tuple[Any, ...]) -> None:
        with _preparing:
            if self.outer is not None:
                return
            # Numba files a kernel under its name, and notices changes to that kernel's own file alone.
            named = FunctionType(self.function.__code__, self.function.__globals__)
            named.__qualname__ = f"{self.function.__qualname__}_{self.fingerprint()}"
            signature = tuple(map(_numba().typeof, arguments))
            try:
                outer = self._dispatcher(named, cache=True)
                outer.compile(signature)
            except (RuntimeError, OSError):  # No folder for the cache is writable, or its disk is full.
                _announce(_NOT_KEPT)
                outer = self._dispatcher(named)
                outer.compile(signature)
            self.outer = outer

    @property
    def _numba_type_(self) -> Any:
        """How Numba sees this object when another kernel calls it. The caller's cached code includes this one's."""
        if self.inner is None:
            self.inner = self._dispatcher(self.function, no_cpython_wrapper=True)
            build, plain = self.inner.compile, _numba().types.unliteral
            self.inner.compile = lambda types: build(tuple(map(plain, types)))  # Not once more for each constant.
        return self.inner._numba_type_

    def _dispatcher(self, function: Any, **options: bool) -> Any:
        fastmath = set(self.fastmath) or False
        return _numba().njit(nogil=True, error_model="numpy", fastmath=fastmath, no_cfunc_wrapper=True, **options)(
            function
        )

    def fingerprint(self) -> str:
        """A hash of the code, with the constants that it reads and the kernels that it calls, wherever they are."""
        parts = (self.fastmath, _contents(self.function.__code__, self.function.__globals__))
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]

    def __reduce__(self) -> str:
        return self.function.__qualname__


def _contents(value: Any, names: dict[str, Any]) -> Any:
    """What of `value` ends up in compiled code, in a form whose `repr` is the same in every process."""
    if isinstance(value, CodeType):
        used = (*value.co_consts, *(names.get(name, name) for name in value.co_names))
        return value.co_code, value.co_names, _contents(used, names)
    if isinstance(value, _Kernel):
        return value.fingerprint()
    if isinstance(value, tuple):
        return [_contents(each, names) for each in value]
    return value.tobytes() if isinstance(value, np.ndarray) else getattr(value, "__name__", value)


def _writable(value: Any) -> Any:
    """A read-only array, as pandas and polars lend, is another type to Numba. A copy spares compiling for it."""
    if isinstance(value, np.ndarray):
        return value if value.flags.writeable else np.array(value)
    return tuple([_writable(each) for each in value]) if type(value) is tuple else value


_announced: set[str] = set()


def _announce(outlook: str) -> None:
    if not _announced & {outlook, _NOT_KEPT} and sys.stderr is not None:
        _announced.add(outlook)
        print(f"lineal: compiling for this machine; {outlook}", file=sys.stderr)


@cache
def _numba() -> Any:
    import numba
    from numba.core import event

    class Announcer(event.Listener):  # type: ignore[misc]
        def on_start(self, started: Any) -> None:
            if (started.data["dispatcher"].py_func.__module__ or "").startswith("lineal."):
                _announce(_KEPT)

        def on_end(self, ended: Any) -> None:
            pass

    event.register("numba:compile", Announcer())
    return numba
