"""What is computed or imported only when it is first used."""

import dataclasses
import functools
import importlib
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeVar

__all__ = ["cached_property", "replace_keeping", "special"]

T = TypeVar("T")

if TYPE_CHECKING:
    from scipy import special
else:

    class _Special:
        """`scipy.special`, which takes as long to import as polars."""

        def __getattr__(self, name):
            return vars(self).setdefault(name, getattr(importlib.import_module("scipy.special"), name))

    special = _Special()


if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property
else:

    class cached_property(functools.cached_property):
        """Without the lock that all instances share: threads would wait on each other, and a fork could inherit it."""

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))


def replace_keeping(record: T, cached: Iterable[str], /, **changes: Any) -> T:
    """`dataclasses.replace`, but it keeps the `cached` properties, on which the changes must not bear."""
    changed: T = dataclasses.replace(record, **changes)  # type: ignore[type-var]
    known = vars(record)
    vars(changed).update({name: known[name] for name in cached if name in known})
    return changed
