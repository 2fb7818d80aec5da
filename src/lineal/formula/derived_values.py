"""The values of derived columns, from stored columns in memory."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from lineal.errors import LinealError
from lineal.formula import calendar
from lineal.formula.derived import derivation, steps_of
from lineal.formula.expressions import Batch, bare, data_arguments, is_logical, reads, setting, settings_of
from lineal.formula.history import with_null
from lineal.formula.syntax import SHIFTS, Call, Name, Node
from lineal.formula.timeline import ABSENT, Grid, Timeline
from lineal.formula.transforms import TRANSFORMS, Transform, numbers
from lineal.formula.user_functions import UserFunction
from lineal.numerics.arrays import Array, Codes
from lineal.sources.columns import Column, Kind, as_numbers, as_series, missing_in
from lineal.sources.source import row_number

LABELS = ("text", "category")

_MOST_BREAKS = 1000
_CUT_SETTINGS = ("breaks", "labels", "right", "include_lowest")


@dataclass(eq=False)
class DerivedValues:
    """`columns` hold numbers in the model's units, or labels. They gain each derived column that is asked for."""

    columns: dict[str, Column]
    kinds: dict[str, Kind]
    zones: dict[str, str]
    rows: int
    functions: Mapping[str, Callable[..., Any]]
    breaks: dict[str, Array] = field(default_factory=dict)  # Those that `cut(x, 4)` has learned.
    locate: Callable[[int], str] = row_number
    timeline: Timeline | Grid | None = None
    is_strict: bool = True  # Whether an undefined value is an error, or missing.

    def column(self, name: str) -> Column:
        if name not in self.columns:
            call = derivation(name)
            assert call is not None
            self.columns[name], self.kinds[name] = self._derived(call)
        return self.columns[name]

    def typed(self, name: str) -> Column:
        """A column as a source would hold it."""
        return calendar.typed(self.column(name), self.kinds[name], self.zones.get(name))

    def of(self, node: Node) -> tuple[Column, Kind]:
        """An expression's values and their kind."""
        if isinstance(node, Name):
            return self.column(node.name), self.kinds[node.name]
        return self.vector(node), "flag" if is_logical(node) else "number"

    def vector(self, node: Node) -> Array:
        """An expression's values as numbers. It is an error if one is undefined where its columns are present."""
        used = list(reads(node))
        numbers = {name: self._numbers(name) for name, role in used if role == "number"}
        labels = {name: self.typed(name) for name, role in used if role == "label"}
        batch = Batch(
            numbers, labels, np.arange(self.rows), self.locate, self._learned(node), kinds=self.kinds, zones=self.zones
        )
        values = batch.vector(node)
        undefined = ~np.isfinite(values)
        if not self.is_strict:
            return np.where(undefined, np.nan, values)
        if not undefined.any():
            return values
        for name, _ in used:
            if (missing := missing_in(self.columns[name])) is not None:
                undefined &= ~missing
        if undefined.any():
            raise LinealError(
                f"{node.text} is undefined in {self.locate(int(undefined.argmax()))}. "
                "Make the value missing, or use another transformation."
            )
        return values

    def _numbers(self, name: str) -> Array:
        return as_numbers(self.column(name), "number", name, self.locate)

    def _learned(self, node: Node) -> dict[str, Transform]:
        """The user's own functions in an expression. One that learns from the rows of the fit cannot come first."""
        learned: dict[str, Transform] = {}
        for call in (each for each in node.walk() if isinstance(each, Call)):
            if call.function in self.functions:
                by_position, by_name = settings_of(call, self.kinds)
                learned[call.text] = UserFunction(
                    call.function, self.functions[call.function], tuple(by_position), by_name
                )
            elif call.function in TRANSFORMS:
                raise call.place.error(
                    f"{call.function}() learns from the rows of the fit, so it goes on the outside, "
                    f"as in {call.function}(lag(x))."
                )
        return learned

    def _derived(self, call: Call) -> tuple[Column, Kind]:
        if call.function in self.functions:
            return self.vector(call), "number"
        if call.function in SHIFTS:
            return self._shifted(call)
        if call.function == "cut":
            return self._cut(call), "category"
        node = bare(call.arguments[0]) if len(call.children) == len(call.arguments) == 1 else None
        days, kind = self.of(node) if node else (None, None)
        if not isinstance(node, Name) or not isinstance(days, np.ndarray) or kind not in ("date", "timestamp"):
            raise call.place.error(f"{call.function}() takes one column of dates or timestamps.")
        part = calendar.calendar_part(call.function, calendar.local_days(days, kind, self.zones.get(node.name)))
        return part, "number" if call.function == "year" else "category"

    def _shifted(self, call: Call) -> tuple[Column, Kind]:
        if self.timeline is None:
            raise call.place.error(f"{call.function}() needs the time and the panel, so it cannot be part of them.")
        steps, node = steps_of(call), call.arguments[0]
        rows = self.timeline.shifted(steps if call.function == "lead" else -steps)
        values, kind = self.of(node)
        if call.function != "diff":
            if isinstance(node, Name) and node.name in self.zones:
                self.zones[call.text] = self.zones[node.name]
            return taken(values, rows), kind
        if kind in LABELS and not (isinstance(node, Name) and derivation(node.name)):
            raise call.place.error(f"diff() needs numbers, and {node.text} holds labels.")
        x = self.vector(node)
        return x - np.append(x, np.nan)[rows], "number"

    def _cut(self, call: Call) -> Column:
        given = dict(zip(_CUT_SETTINGS, map(setting, call.arguments[1:]), strict=False))
        given |= {key.replace(".", "_").replace("bins", "breaks"): setting(node) for key, node in call.keywords}
        if len(data_arguments(call)) != 1 or "breaks" not in given or given.keys() - set(_CUT_SETTINGS):
            raise call.place.error("cut() takes a column and its breaks, and then labels=, right= or include_lowest=.")
        node, breaks = call.arguments[0], given["breaks"]
        x, kind = self.vector(node), self.of(node)[1]
        try:
            if not isinstance(breaks, list):
                if call.text not in self.breaks:
                    self.breaks[call.text] = calendar.equal_bins(x, breaks)
                edges = self.breaks[call.text]
            elif kind in ("date", "timestamp"):
                edges = as_numbers(pl.Series(list(map(str, breaks))), kind, node.text, lambda _: "the breaks")
            else:
                numbers("breaks", [each for each in breaks if each not in (-np.inf, np.inf)], _MOST_BREAKS)
                edges = np.array(breaks, dtype=float)
            shown = breaks if isinstance(breaks, list) and kind in ("date", "timestamp") else calendar.written(edges)
            settings = given.get("labels"), given.get("right", True), given.get("include_lowest", False)
            return calendar.cut(x, edges, shown, *settings)
        except LinealError as error:
            raise call.place.error(str(error)) from None


def taken(column: Column, rows: Codes) -> Column:
    """The values in these rows, missing where a row is `ABSENT`."""
    if isinstance(column, np.ndarray) and column.dtype.kind == "f":
        return np.append(column, np.nan)[rows]
    return with_null(as_series(column))[np.where(rows == ABSENT, len(column), rows)]
