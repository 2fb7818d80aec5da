"""The few columns that derived ones read, gathered in memory and placed in time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from lineal.errors import LinealError, counted
from lineal.formula.calendar import local_days, typed
from lineal.formula.clock import Clock
from lineal.formula.derived import derivation, parse_derived, reach, stored_columns
from lineal.formula.derived_values import LABELS, DerivedValues, taken
from lineal.formula.encoding import grouping_parts
from lineal.formula.history import History, Kept
from lineal.formula.syntax import Name, Node, parse
from lineal.formula.timeline import ABSENT, Timeline, following, in_order
from lineal.lazy import cached_property
from lineal.numerics.arrays import Array, Codes, Mask
from lineal.runtime.memory import while_room
from lineal.sources.columns import Column, Kind, as_labels, as_numbers, as_text, joined, missing_in
from lineal.sources.source import Needs, Run, Source, Table, row_number

Functions = Mapping[str, Callable[..., Any]]

_BYTES_A_VALUE = 48  # With the order, the keys and the shifted copies.
_CALENDAR_UNITS = ("month", "day", "weekday")


class _Gathered(NamedTuple):
    rows: int
    columns: dict[str, Column]  # As numbers, unless they are labels.
    keys: dict[str, Column]


class RepeatedTimeError(LinealError):
    """Two rows of one unit have the same time."""


class Series:
    """Some rows' `values`, and the `keys` that name their units. The first `earlier` come from a model's history."""

    def __init__(self, history: History, values: DerivedValues, keys: Mapping[str, Column], earlier: int = 0) -> None:
        self.history, self.values, self.keys, self.earlier = history, values, keys, earlier
        self.timeline: Timeline | None = None  # Set by `place`.

    @staticmethod
    def read(source: Source, history: History, functions: Functions, run: Run) -> Series:
        """One pass over the columns that the history names. One that the source lacks is missing in every row."""
        (series,) = Series.stretches(source, history, functions, run, lambda: math.inf)
        return series

    @staticmethod
    def stretches(
        source: Source, history: History, functions: Functions, run: Run, least: Callable[[], float]
    ) -> Iterator[Series]:
        """The same pass, cut into stretches of at `least()` so many rows, unless the source has fewer."""
        parts = key_nodes(history)
        named = [part.name for part in parts if isinstance(part, Name) and not derivation(part.name)]
        computed = [part for part in parts if part.columns[0] not in named or not isinstance(part, Name)]
        wanted = [*history.names, *(name for node in (*computed, *time_nodes(history)) for name in node.columns)]
        measured = list(dict.fromkeys(stored_columns(wanted)))
        locate = source.locate if isinstance(source, Table) else row_number
        for rows, columns, keys in _gathered(source, history, measured, named, run, least):
            for name in set(measured) - columns.keys():
                is_label = history.kinds[name] in LABELS
                columns[name] = pl.Series([None] * rows, dtype=pl.String) if is_label else np.full(rows, np.nan)
            kinds, zones = dict(history.kinds), dict(history.zones)
            values = DerivedValues(columns, kinds, zones, rows, functions, dict(history.breaks), locate)
            keys = {part.text: values.of(part)[0] if part in computed else keys[part.columns[0]] for part in parts}
            yield Series(history, values, keys)

    @staticmethod
    def remembered(history: History, functions: Functions) -> Series:
        """The last rows of a model's units."""
        columns = {name: kept.column for name, kept in history.columns.items()}
        rows = len(next(iter(columns.values()), ()))
        values = DerivedValues(columns, dict(history.kinds), dict(history.zones), rows, functions, dict(history.breaks))
        return Series(history, values, {text: kept.column for text, kept in history.keys.items()})

    def after(self, before: Series) -> Series:
        """These rows, following those that a model remembers."""
        values = self.values
        locate = values.locate
        earlier = before.values.rows
        columns = {
            name: _stacked(column, values.columns.get(name, np.full(values.rows, np.nan)))
            for name, column in before.values.columns.items()
            if name in self.history.kinds
        }
        both = replace(values, columns=columns, rows=earlier + values.rows, locate=lambda row: locate(row - earlier))
        keys = {text: joined([before.keys[text], column]) for text, column in self.keys.items()}
        return Series(self.history, both, keys, earlier)

    @property
    def unit_keys(self) -> dict[str, Column]:
        """The keys of the panel, without those that only say which group of `by` a row is in."""
        return {part.text: self.keys[part.text] for part in grouping_parts(self.history.panel)}

    def units(self) -> Codes:
        """A number for each row's unit; `ABSENT` where a column of the panel is missing."""
        units = np.zeros(self.values.rows, dtype=np.int64)
        for place, column in enumerate(self.unit_keys.values()):
            codes = Kept.labels(column).values.astype(np.int64, copy=False)
            absent = (units == ABSENT) | (codes == ABSENT)
            cells = units * (codes.max(initial=0) + 1) + codes
            units = np.where(absent, ABSENT, np.unique(cells, return_inverse=True)[1] if place else codes)
        return units

    def place(self) -> Timeline:
        """Put the rows in time, and learn the clock if the history has none. A new row replaces a remembered one."""
        units = self.units()
        if self.history.time is None:
            order = in_order(units, np.arange(self.values.rows, dtype=float))
            self.history = replace(self.history, clock=Clock("number"))
            self.timeline = self.values.timeline = Timeline(
                self.values.rows, order, units[order], np.arange(len(order)), 1
            )
            return self.timeline
        times, kind = self._times()
        order = in_order(units, times)
        if (clock := self.history.clock) is None:
            self._refuse_repeats(order, units, times[order])
            clock = Clock.of(times[order], following(units[order]), kind, self.history.time)
            self.history = replace(self.history, clock=clock)
        ticks, is_on_clock = clock.ticks(times[order])
        if not is_on_clock.all():
            order, ticks = order[is_on_clock], ticks[is_on_clock]
        if self.earlier:
            is_new = order >= self.earlier
            self._refuse_repeats(order[is_new], units, ticks[is_new])
            repeats = np.flatnonzero((np.diff(ticks) == 0) & following(units[order])[1:])
            replaced = repeats + is_new[repeats]
            order, ticks = np.delete(order, replaced), np.delete(ticks, replaced)
        self._refuse_repeats(order, units, ticks)
        self.timeline = self.values.timeline = Timeline(self.values.rows, order, units[order], ticks, clock.step)
        return self.timeline

    def to_remember(self) -> History:
        """The history of these rows: for each unit, those from which its next period takes its lags."""
        values, timeline = self.values, self.timeline
        history = replace(self.history, breaks=values.breaks)
        if timeline is None or not len(timeline.order):
            return history
        kept = self.last_rows
        rows = timeline.order[kept]
        stored = {name: taken(column, rows) for name, column in values.columns.items() if name in history.kinds}
        # A unit keeps the means of its fitted rows, which are many more than those that a model remembers.
        unknown = np.full(values.rows - self.earlier, np.nan)
        averaged = {name: np.append(old, unknown) for name, old in history.means.items()}
        means = {name: mean_of(self.unit_sums(x)) for name, x in (averaged if self.earlier else self.averaged).items()}
        return replace(
            history,
            columns={name: Kept(x) if isinstance(x, np.ndarray) else Kept.labels(x) for name, x in stored.items()},
            keys={text: Kept.labels(taken(column, rows)) for text, column in self.keys.items()},
            means=means,
        )

    @cached_property
    def last_rows(self) -> Mask:
        """Among the rows in time order, those that a model remembers."""
        timeline = self.timeline
        assert timeline is not None
        return timeline.ticks > timeline.last_ticks(self.observed()) - max(depth_of(self.history), 1) * timeline.step

    @property
    def averaged(self) -> dict[str, Array]:
        """The derived columns of which a model remembers each unit's mean."""
        numeric = (name for name in self.history.shifted if self.values.kinds.get(name) in ("number", "float32"))
        return {name: np.asarray(self.values.columns[name]) for name in numeric}

    def unit_sums(self, x: Array, counts: Array | None = None) -> Array:
        """For each of the `last_rows`, the sum of `x` in its unit and the count of its values, as two rows."""
        timeline = self.timeline
        assert timeline is not None
        x = x[timeline.order]
        starts = np.flatnonzero(~following(timeline.units))
        missing = np.isnan(x)
        x[missing] = 0
        present = ~missing if counts is None else counts[timeline.order]
        sums = np.array([np.add.reduceat(each, starts, dtype=float) for each in (x, present)])
        return sums[:, np.searchsorted(timeline.units[starts], timeline.units[self.last_rows])]

    @property
    def goes_forward(self) -> bool:
        """Whether each new row is later than the remembered rows of its unit."""
        assert self.timeline is not None
        is_new = self.timeline.order >= self.earlier
        return not (is_new[:-1] & ~is_new[1:] & following(self.timeline.units)[1:]).any()

    @property
    def gaps(self) -> int:
        """How many of the new rows come more than one step after the row before them."""
        if (timeline := self.timeline) is None:
            return 0
        follows = following(timeline.units) & (timeline.order >= self.earlier)
        return int(((np.diff(timeline.ticks) > timeline.step) & follows[1:]).sum())

    def observed(self) -> Mask:
        """The rows that have the response, as far as its columns are among these."""
        observed = np.ones(self.values.rows, dtype=bool)
        for name in self.values.columns.keys() & set(self.history.responses):
            if (missing := missing_in(self.values.columns[name])) is not None:
                observed &= ~missing
        return observed

    def _times(self) -> tuple[Array, Kind]:
        """Each row's time. Timestamps that all have one time of day count as dates, whatever summer time does."""
        (node,) = time_nodes(self.history)
        times, kind = self.values.vector(node), self.values.of(node)[1]
        clock = self.history.clock
        if kind != "timestamp" or (clock and clock.unit not in _CALENDAR_UNITS):
            return times, kind
        days = local_days(times, kind, self.values.zones.get(node.columns[0]))
        fractions = days[~np.isnan(days)] % 1
        if clock or (len(fractions) and np.ptp(fractions) < 1e-10):
            return np.floor(days), "date"
        return times, kind

    def _refuse_repeats(self, order: Codes, units: Codes, times: Array | Codes) -> None:
        repeats = np.flatnonzero((np.diff(times) == 0) & following(units[order])[1:])
        if not len(repeats):
            return
        (node,) = time_nodes(self.history)
        first, second = np.sort(order[repeats[0] : repeats[0] + 2])
        column, kind = self.values.of(node)
        when = as_text(typed(taken(column, np.array([second])), kind, self.values.zones.get(node.columns[0])))[0]
        where = "".join(f" and {text} {as_text(key)[int(second)]}" for text, key in self.unit_keys.items())
        advice = "Keep one row for each." if where else "If the rows follow several units, name them with panel=."
        raise RepeatedTimeError(
            f"A time is repeated: {self.values.locate(first)} and {self.values.locate(second)} both have "
            f"{node.text} {when}{where}, so a lag has no one meaning. {advice}"
        )

    def notices(self, gaps: int) -> list[str]:
        """What a reader should know of how time was counted."""
        timeline, clock = self.timeline, self.history.clock
        if timeline is None or clock is None:
            return []
        if self.history.time is None:
            return ["Lags follow the order of the rows, as there is no time=."]
        if gaps:
            return [f"{self.history.time} steps by {clock} and has {counted(gaps, 'gap')}. A lag in a gap is missing."]
        if clock.unit == "number" and clock.step > 1:
            return [f"{self.history.time} steps by {clock}, so a lag goes back by {clock}."]
        return []


def time_nodes(history: History) -> list[Node]:
    return [] if history.time is None else [parse(history.time)]


def key_nodes(history: History) -> list[Node]:
    return grouping_parts([*history.panel, *history.by])


def depth_of(history: History) -> int:
    """How many steps back the derived columns read."""
    return max(reach(parse_derived(name))[0] for name in history.shifted)


def _gathered(
    source: Source, history: History, measured: Sequence[str], keys: Sequence[str], run: Run, least: Callable[[], float]
) -> Iterator[_Gathered]:
    """The `measured` columns and the `keys` of each stretch."""
    kinds, zones, value_labels = history.kinds, history.zones, history.value_labels
    measured = [name for name in measured if name in source.names]
    needs: Needs = {name: "label" if kinds[name] in LABELS or name in keys else "number" for name in (*measured, *keys)}

    def labels(part: Table, name: str) -> Column:
        return as_labels(part.columns[name], kinds[name], name, zones.get(name), value_labels.get(name))

    def values(part: Table, name: str) -> Column:
        if kinds[name] in LABELS:
            return joined([labels(part, name)])
        return np.asarray(as_numbers(part.columns[name], kinds[name], name, part.place, zones.get(name)), dtype=float)

    def read(part: Table) -> _Gathered:
        return _Gathered(part.rows, {n: values(part, n) for n in measured}, {n: labels(part, n) for n in keys})

    parts = source.map(needs, read, run)
    if least() == math.inf:
        what, advice = "Putting the lagged columns in order", "Sort the rows by time, or make the lags beforehand."
        parts = while_room(parts, lambda part: _BYTES_A_VALUE * part.rows * len(needs), what, advice)
    ready: list[_Gathered] = []  # A full stretch waits, since the last rows join it if they are few.
    filling: list[_Gathered] = []
    rows = 0
    for part in parts:
        filling.append(part)
        rows += part.rows
        if rows >= least():
            if ready:
                yield _joined(ready)
            ready, filling, rows = filling, [], 0
    filling[:0] = ready
    yield _joined(filling)


def _joined(parts: list[_Gathered]) -> _Gathered:
    """The parts as one. Their list is emptied, so that their memory is freed."""
    columns = {name: _stacked(*(part.columns[name] for part in parts)) for name in parts[0].columns}
    keys = {name: _stacked(*(part.keys[name] for part in parts)) for name in parts[0].keys}
    rows = sum(part.rows for part in parts)
    parts.clear()
    return _Gathered(rows, columns, keys)


def _stacked(*pieces: Column) -> Column:
    arrays = [piece for piece in pieces if isinstance(piece, np.ndarray)]
    is_plain = len(arrays) == len(pieces) and len({array.dtype for array in arrays}) == 1
    return np.concatenate(arrays) if is_plain else joined(pieces)


def mean_of(sums: Array) -> Array:
    """The means from `Series.unit_sums`; NaN for a unit with no value."""
    means: Array = sums[0] / np.where(sums[1] > 0, sums[1], np.nan)
    return means


def names_of(nodes: Iterable[Node]) -> list[str]:
    """The stored columns that these expressions read."""
    return list(dict.fromkeys(stored_columns(name for node in nodes for name in node.columns)))
