"""What a formula has learned from the data: all that is needed to turn new rows into the same columns."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from numpy.typing import NDArray

from lineal.errors import listed
from lineal.formula.expressions import is_factor, key_parts
from lineal.formula.fills import Fills, with_missing_level
from lineal.formula.history import History
from lineal.formula.layout import Layout, distinct, variables_of
from lineal.formula.levels import Levels
from lineal.formula.syntax import Name, Node, parse
from lineal.formula.terms import Formula, Terms, expand, groups
from lineal.formula.transforms import Transform
from lineal.lazy import cached_property, replace_keeping
from lineal.runtime import serial
from lineal.schema import saved
from lineal.sources.columns import Column, Kind, as_labels, as_numbers, as_text, kind_of

_UNITS = {"date": "days since 1970-01-01", "timestamp": "seconds since 1970-01-01", "duration": "seconds"}


@saved("encoding", "text kinds dot keys learned levels functions zones value_labels history has_instruments fills")
@dataclass(frozen=True, eq=False)
class Encoding:
    """A formula with the kinds of its columns, its learned transforms and its levels."""

    text: str
    kinds: dict[str, Kind]  # Of every column that the formula or an option reads.
    dot: tuple[str, ...]  # The columns that '.' stands for.
    keys: dict[str, tuple[str, ...]]  # For options that prediction needs too, such as `absorb`: their groupings.
    learned: dict[str, Transform] = field(default_factory=dict)
    levels: dict[str, Levels] = field(default_factory=dict)  # Of the factors and the groupings, by their text.
    functions: dict[str, Callable[..., Any]] = field(default_factory=dict)  # The user's own, by name.
    zones: dict[str, str] = field(default_factory=dict)  # Of each column of dates or timestamps; empty if it has none.
    value_labels: dict[str, dict[str, str]] = field(default_factory=dict)  # By column, the label of each code.
    history: History | None = None  # What gives new rows their derived columns, such as `lag(x)`.
    has_instruments: bool = True  # Whether any instruments follow the predictors' columns, as only estimation needs.
    fills: Fills | None = None  # What stands for a missing predictor, if rows are not dropped for it.

    def knowing(self, **learned: Any) -> Encoding:
        """This encoding with other `learned` transforms or `levels`, which change its columns but not its terms."""
        return replace_keeping(self, ("formula", "variables", "factors", "numerics", "absorbed", "groups"), **learned)

    def numbers(self, name: str, column: Column, place: Callable[[int], str]) -> NDArray[Any]:
        """A column's values in the model's units. A value label stands for its code."""
        if name in self.value_labels and kind_of(column) in ("text", "category"):
            codes = {label: code for code, label in self.value_labels[name].items()}
            column = serial.replaced(as_text(column), codes)
        return as_numbers(column, self.kinds[name], name, place, self.zones.get(name))

    def labels(self, name: str, column: Column) -> Column:
        """A column's values as the model's levels name them. A code stands for its value label."""
        labels = as_labels(column, self.kinds.get(name), name, self.zones.get(name), self.value_labels.get(name))
        return with_missing_level(labels) if self.fills and name in self.fills.unlabelled else labels

    @cached_property
    def stored_kinds(self) -> dict[str, Kind]:
        """`kinds` without the indicators of filled values, which no source holds."""
        made = self.fills.indicators if self.fills else ()
        return {name: kind for name, kind in self.kinds.items() if name not in made} if made else self.kinds

    @property
    def units(self) -> list[str]:
        """A sentence for each unit in which the formula counts dates, timestamps or durations."""
        nodes = (*self.formula.responses, *self.numerics, *self.formula.offsets)
        counted: dict[str, list[str]] = {}
        for name in dict.fromkeys(name for node in nodes for name in node.columns):
            if unit := _UNITS.get(self.kinds[name]):
                in_utc = self.kinds[name] == "timestamp" and self.zones.get(name)
                counted.setdefault(f"{unit} UTC" if in_utc else unit, []).append(name)
        return [f"The unit of {listed(names)} is {unit}." for unit, names in counted.items()]

    @cached_property
    def formula(self) -> Formula:
        formula = _expanded(self.text, self.dot, tuple(self.kinds.items()))
        formula = self.fills.with_indicators(formula) if self.fills else formula
        return formula.with_instruments() if formula.instruments and self.has_instruments else formula

    @cached_property
    def variables(self) -> list[Node]:
        """The predictors, fixed or random, before they are multiplied into terms."""
        parts = (self.formula.fixed, *(term.effects for term in self.formula.random))
        return variables_of([term for part in parts for term in part.terms])

    @cached_property
    def factors(self) -> list[Node]:
        return [node for node in self.variables if is_factor(node, self.kinds)]

    @cached_property
    def numerics(self) -> list[Node]:
        return [node for node in self.variables if not is_factor(node, self.kinds)]

    @cached_property
    def absorbed(self) -> list[Node]:
        """From `| a + b` in the formula and from the `absorb` option."""
        return variables_of([self.formula.absorbed, groupings(self.keys.get("absorb", ()))])

    @cached_property
    def groups(self) -> list[Node]:
        """The groupings that prediction needs."""
        random = tuple(term.group for term in self.formula.random)
        residual = self.formula.residual
        within = (residual.group, None if self.clock else residual.time) if residual else ()
        keys = map(groupings, self.keys.values())
        return variables_of([random, tuple(filter(None, within)), self.formula.absorbed, *keys])

    @property
    def clock(self) -> Node | None:
        """The time of an `ar1` term, if it is a number or a date. Any other residual term's time is among `groups`."""
        term = self.formula.residual
        if term is None or term.structure != "ar1" or is_factor(term.time, self.kinds):
            return None
        return term.time

    @cached_property
    def fixed(self) -> Layout:
        """The columns of the design matrix X."""
        if self.absorbed:  # They hold the constant.
            return self.layout(Terms(False, self.formula.fixed.terms), spanned=True)
        return self.layout(self.formula.fixed)

    @cached_property
    def random(self) -> tuple[Layout, ...]:
        """The columns of each random term's effects."""
        return tuple(self.layout(term.effects) for term in self.formula.random)

    @cached_property
    def responses(self) -> list[str]:
        return [node.name if isinstance(node, Name) else node.text for node in self.formula.responses]

    def layout(self, terms: Terms, spanned: bool = False) -> Layout:
        return Layout.of(terms, {node.text: self.levels[node.text] for node in self.factors}, self.learned, spanned)


def groupings(texts: Iterable[str]) -> tuple[Node, ...]:
    """The groupings in an option's texts, each of which may read `a`, `a + b` or `a:b`."""
    return tuple(node for text in texts for node in _groupings(text))


def grouping_parts(texts: Iterable[str]) -> list[Node]:
    """The expressions whose values together name a group of these groupings: `a` and `b` for `a:b`."""
    return distinct([part for node in groupings(texts) for part in key_parts(node)])


@lru_cache(maxsize=256)
def _groupings(text: str) -> tuple[Node, ...]:
    return groups(parse(text))


@lru_cache(maxsize=32)
def _expanded(text: str, dot: tuple[str, ...], kinds: tuple[tuple[str, Kind], ...]) -> Formula:
    by_name = dict(kinds)
    return expand(text, dot, lambda node: is_factor(node, by_name))
