"""What is computed or imported only when it is first used."""

import functools
import importlib
import sys
from typing import TYPE_CHECKING

__all__ = ["cached_property", "special"]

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
