"""What is left of this module is `memory.explains_memory_errors`."""

from typing import TypeVar

from lineal.runtime.memory import explains_memory_errors as guarded

__all__ = ["guard_methods", "guarded"]

C = TypeVar("C", bound=type)


def guard_methods(cls: C) -> C:
    return cls
