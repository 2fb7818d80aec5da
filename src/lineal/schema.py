"""The names under which records and their fields are saved.

They are declared apart from Python's names, so that renaming a class or an attribute cannot break a model file.
A test lists them all. Once released, a name changes only through a migration in `fit/storage`.
"""

from __future__ import annotations

import dataclasses
import typing
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, TypeVar

C = TypeVar("C", bound=type)

TRANSIENT = {"transient": True}  # The metadata of a dataclass field that is not saved.
RECORDS: dict[str, type] = {}  # Each class that can be saved, by its tag.

_tags: dict[type, str] = {}
_attributes: dict[type, dict[str, str]] = {}


class SavedField(NamedTuple):
    """A field's name in the file, the attribute that holds it, and that attribute's type."""

    name: str
    attribute: str
    hint: Any


def saved(tag: str, *fields: str) -> Callable[[C], C]:
    """Declare that a dataclass is saved under `tag`, with these fields beside those that it inherits.

    `fields` are the names in the file, parted by spaces. Write `name=attribute` where Python's name differs.
    A field that a file lacks gets the dataclass's default.
    """

    def declare(cls: C) -> C:
        RECORDS[tag] = cls
        _tags[cls] = tag
        words = [word.split("=") for word in " ".join(fields).split()]
        _attributes[cls] = {word[0]: word[-1] for word in words}
        return cls

    return declare


def tag_of(cls: type) -> str:
    if cls not in _tags:
        raise TypeError(f"{cls.__name__} cannot be saved. Declare its tag and fields with @saved.")
    return _tags[cls]


@cache
def saved_fields(cls: Any) -> list[SavedField]:
    """The declared fields of a record, which must be exactly the dataclass's own."""
    declared: dict[str, str] = {}
    for base in reversed(cls.__mro__):
        declared |= _attributes.get(base, {})
    present = {field.name for field in dataclasses.fields(cls) if field.metadata != TRANSIENT}
    if differing := present ^ set(declared.values()):
        raise TypeError(f"@saved and the fields of {cls.__name__} disagree on {', '.join(sorted(differing))}.")
    hints = typing.get_type_hints(cls)
    return [SavedField(name, attribute, hints[attribute]) for name, attribute in declared.items()]
