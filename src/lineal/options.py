"""How a model declares its options, once for the library, the command and scikit-learn; and the common ones."""

from __future__ import annotations

import math
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache, lru_cache
from typing import Any, Literal, NamedTuple, Protocol, Self, TypeAlias, TypeVar

import numpy as np

from lineal.errors import LinealError, did_you_mean
from lineal.lazy import cached_property

T = TypeVar("T")

_SCALARS = frozenset({str, int, float, bool, type(None)})


class Values(Protocol):
    """An array or series with one value per row."""

    def __array__(self) -> Any: ...


PerRow: TypeAlias = str | Sequence[float] | Values  # A column, an expression or an array.
Groups: TypeAlias = str | Sequence[str] | Values  # Columns, such as "a", "a:b" or ["a", "b"], or an array.

# What an option that names columns gives: a number per row, groups for the fit, or groups that prediction needs too.
Reads = Literal["numbers", "groups", "keys"]


class Declared(NamedTuple):
    """What is known of one option: its type, and the arguments of `option`."""

    name: str
    hint: Any
    default: Any
    help: str
    reads: Reads | None
    within: str | None
    in_command: bool = True


def option(
    default: T, help: str, *, reads: Reads | None = None, within: str | None = None, in_command: bool = True
) -> T:
    """Declare a field of a model's options, which becomes a keyword, a flag of the command and a parameter.

    `reads` marks an option that names columns. `within` is an interval such as "(0, 1]" or "[1, inf)", which holds for
    each number in a list too.
    """
    return field(default=default, metadata={"help": help, "reads": reads, "within": within, "in_command": in_command})


@dataclass(frozen=True, kw_only=True)
class Common:
    """The options of every model. A model's options are a subclass, with a field made by `option` for each."""

    weights: PerRow | None = option(None, "precision weights: a column or an expression", reads="numbers")
    counts: PerRow | None = option(None, "how many rows each row stands for", reads="numbers")
    by: Groups | None = option(None, "fit one model per group of these columns", reads="keys")
    time: str | Values | None = option(None, "the column of dates or numbers that orders the rows", reads="groups")
    panel: Groups | None = option(None, "the columns that tell apart the units followed over time", reads="groups")
    missing: Literal["drop", "error", "fill"] = option("drop", "what to do with a row that has a missing value")
    seed: int = option(0, "the seed of anything random", within="[0, inf)")
    threads: int | None = option(None, "how many threads to use; by default, all cores", within="[1, inf)")
    progress: bool | None = option(None, "show the progress of long work; by default, on a terminal or in a notebook")
    functions: Mapping[str, Callable[..., Any]] | None = option(
        None, "your own functions for the formula to call, by name", in_command=False
    )

    @classmethod
    @cache
    def declared(cls) -> dict[str, Declared]:
        hints = typing.get_type_hints(cls)
        return {f.name: Declared(f.name, hints[f.name], f.default, **f.metadata) for f in fields(cls)}

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> Self:
        """The options that a user gave. Lists become tuples, NumPy's numbers Python's, and arrays of rows stay."""
        if _SCALARS.issuperset(map(type, given.values())):
            return cls._remembered(**given)
        return cls._converted(given)

    @classmethod
    @lru_cache(maxsize=64, typed=True)
    def _remembered(cls, /, **given: Any) -> Self:
        """Options are frozen, so the fits of a loop can share them."""
        return cls._converted(given)

    @classmethod
    def _converted(cls, given: Mapping[str, Any]) -> Self:
        declared = cls.declared()
        values = {}
        for name, value in given.items():
            if name not in declared:
                raise LinealError(f"There is no option {name!r}. {did_you_mean(name, declared)}")
            values[name] = _checked(declared[name], value)
        options = cls(**values)
        options.check()
        return options

    def check(self) -> None:
        """Raise where options contradict each other."""

    @cached_property
    def naming_columns(self) -> dict[str, Any]:
        """The options that name columns, such as `weights` and `cluster`, where they are given."""
        given = {name: getattr(self, name) for name, each in self.declared().items() if each.reads}
        return {name: value for name, value in given.items() if value is not None}

    @property
    def has_binary_response(self) -> bool:
        """Whether the response is yes or no, and so may be held as two labels."""
        return False

    @property
    def marks_filled_values(self) -> bool:
        """Whether `missing="fill"` adds an indicator for each column of numbers that it fills."""
        return True

    def without_inference(self) -> Self:
        """Options that give the same predictions, with whatever serves only standard errors at its cheapest."""
        return self


def argument(name: str, value: Any, hint: Any, within: str | None = None) -> Any:
    """A method's argument, checked and converted as an option is."""
    if type(value) is hint and within is None and hint is not float:
        return value
    return _checked(Declared(name, hint, None, "", None, within), value)


def alternatives(hint: Any) -> tuple[Any, ...]:
    return typing.get_args(hint) if typing.get_origin(hint) in (typing.Union, types.UnionType) else (hint,)


def _checked(declared: Declared, value: Any) -> Any:
    if declared.reads and hasattr(value, "__array__") and np.ndim(value) > 0:
        return value
    if declared.reads and isinstance(value, list | tuple) and not all(isinstance(each, str) for each in value):
        return value
    try:
        value = _converted(value, declared.hint)
    except TypeError:
        raise LinealError(f"{declared.name} must be {described(declared)}; got {value!r:.60}.") from None
    if declared.within:
        each = value.values() if isinstance(value, dict) else value if isinstance(value, tuple) else [value]
        for x in each:
            if isinstance(x, int | float) and not _lies_in(x, declared.within):
                raise LinealError(f"{declared.name} must lie in {declared.within}; got {x!r}.")
    return value


def _lies_in(x: float, interval: str) -> bool:
    low, high = map(float, interval[1:-1].split(","))
    is_above = x >= low if interval[0] == "[" else x > low
    is_below = x <= high if interval[-1] == "]" else x < high
    return is_above and is_below


def _converted(value: Any, hint: Any) -> Any:
    """The value as the first of the hint's types that it fits. It raises TypeError if there is none."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    for kind in alternatives(hint):
        origin, arguments = typing.get_origin(kind) or kind, typing.get_args(kind)
        if origin is Literal:
            if any(value == each and type(value) is type(each) for each in arguments):
                return value
        elif origin is Sequence:
            if isinstance(value, list | tuple | range) and len(value):
                return tuple(_converted(each, arguments[0]) for each in value)
        elif origin is Mapping:
            if isinstance(value, Mapping):
                return {_converted(key, arguments[0]): _converted(each, arguments[1]) for key, each in value.items()}
        elif origin in (int, float):
            if type(value) in (int, float) and not math.isnan(value) and (origin is float or value % 1 == 0):
                return origin(value)
        elif origin is not Values and isinstance(value, origin):
            return value
    raise TypeError


def described(declared: Declared) -> str:
    """The values that an option takes, in words."""
    if declared.name == "functions":
        return "a mapping from names to functions"
    return " or ".join(dict.fromkeys(map(_described, alternatives(declared.hint))))


def _described(kind: Any) -> str:
    origin = typing.get_origin(kind) or kind
    if origin is Literal:
        return ", ".join(map(repr, typing.get_args(kind)))
    words = {int: "a whole number", float: "a number", str: "text", bool: "True or False", type(None): "None"}
    return {**words, Sequence: "a list", Mapping: "a mapping", Values: "an array"}.get(origin, "a function")
