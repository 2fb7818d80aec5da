"""What stands round every public call, so that a lack of memory or a fork ends in a `LinealError`."""

from collections.abc import Callable
from functools import wraps
from types import FunctionType
from typing import Any, TypeVar, cast

from lineal.errors import LinealError
from lineal.runtime.forks import needs_watching, watched

F = TypeVar("F", bound=Callable[..., Any])
C = TypeVar("C", bound=type)


def guarded(function: F) -> F:
    @wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        try:
            if needs_watching():
                return watched(lambda: function(*arguments, **named))
            return function(*arguments, **named)
        except MemoryError as error:
            detail = f" {str(error).rstrip('.')}." if str(error) else ""
        # Raised out here, so that no traceback keeps the arrays alive.
        raise LinealError(f"The memory ran out.{detail} Use fewer rows or columns, or free some memory.")

    return cast(F, call)


def guard_methods(cls: C) -> C:
    for name, method in list(vars(cls).items()):
        if isinstance(method, FunctionType) and (name in ("__repr__", "__getitem__") or not name.startswith("_")):
            setattr(cls, name, guarded(method))
    return cls
