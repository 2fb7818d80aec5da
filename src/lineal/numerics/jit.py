"""Numba kernels that cost nothing until they are called, and are compiled once.

Numba notices a change to a kernel's own file, but not to the kernels and constants that it takes from other files.
So each kernel is cached under a hash of all source files in this package, which is where kernels belong.
"""

import hashlib
import os
import pickle
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, update_wrapper
from pathlib import Path
from types import FunctionType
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
    return cast(F, _Kernel(function, fastmath=False))


def reordering_kernel(function: F) -> F:
    """A `kernel` whose sums may be reordered and fused, so that they vectorise. NaN and infinity still behave."""
    return cast(F, _Kernel(function, fastmath={"reassoc", "contract", "nsz"}))


class _Kernel:
    """A function that imports Numba, and is compiled or loaded from the cache, when it is first called."""

    def __init__(self, function: Any, fastmath: set[str] | bool) -> None:
        self.function = function
        self.options = {"nogil": True, "error_model": "numpy", "fastmath": fastmath, "no_cfunc_wrapper": True}
        self.compiled: Any = None
        update_wrapper(self, function)
        _unregistered.append(self)

    def __call__(self, *given: Any) -> Any:
        arguments = _writable(given)
        if self.compiled is None:
            with _preparing:
                if self.compiled is None:
                    self.compiled = self._compile(arguments)
        return self.compiled(*arguments)

    def __reduce__(self) -> str:
        return str(self.function.__qualname__)

    def _compile(self, arguments: tuple[Any, ...]) -> Any:
        numba = _numba()
        if numba.config.DISABLE_JIT:
            return np.errstate(all="ignore")(self.function)  # Compiled code does not warn of overflow or 0/0 either.
        while _unregistered:
            _unregistered.pop()._register()
        named = FunctionType(self.function.__code__, self.function.__globals__)
        named.__qualname__ = f"{self.function.__qualname__}_{_source_hash()}"
        signature = tuple(map(numba.typeof, arguments))
        try:
            compiled = numba.njit(cache=True, **self.options)(named)
            try:
                compiled.compile(signature)
            except (EOFError, ValueError, pickle.UnpicklingError):  # A file of the cache is damaged.
                compiled.recompile()  # This empties the kernel's cache.
                compiled.compile(signature)
        except (RuntimeError, OSError):  # No folder for the cache is writable, or its disk is full.
            _announce(_NOT_KEPT)
            compiled = numba.njit(**self.options)(named)
            compiled.compile(signature)
        return compiled

    def _register(self) -> None:
        """Let other kernels call this one, as `register_jitable` does for a plain function."""
        options = self.options | {"no_cpython_wrapper": True}
        _numba().extending.overload(self, jit_options=options, strict=False)(lambda *types: self.function)


_unregistered: list[_Kernel] = []
_announced: set[str] = set()


@cache
def _source_hash() -> str:
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


def _writable(value: Any) -> Any:
    """A read-only array, as pandas and polars lend, is another type to Numba. A view or copy spares compiling."""
    if isinstance(value, np.ndarray):
        if value.flags.writeable:
            return value
        view = value.view()
        try:
            view.flags.writeable = True
        except ValueError:  # Its memory is not NumPy's own.
            return np.array(value)
        return view
    return tuple([_writable(each) for each in value]) if type(value) is tuple else value


def _announce(outlook: str) -> None:
    if not _announced & {outlook, _NOT_KEPT} and sys.stderr is not None:
        _announced.add(outlook)
        with suppress(OSError):  # A standard error that is full or closed must not stop a fit.
            print(f"lineal: compiling for this machine; {outlook}", file=sys.stderr)


@cache
def _numba() -> Any:
    """Numba, with a listener on its event API that tells the user why a first call is slow."""
    import numba
    import numba.extending
    from numba.core import event

    class Announcer(event.Listener):  # type: ignore[misc]
        def on_start(self, started: Any) -> None:
            if (started.data["dispatcher"].py_func.__module__ or "").startswith("lineal."):
                _announce(_KEPT)

        def on_end(self, ended: Any) -> None:
            pass

    event.register("numba:compile", Announcer())
    return numba
