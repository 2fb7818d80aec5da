"""The moments of many groups or windows at once. Each of these is a member, and has a place in a stack."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from lineal.numerics import stacks
from lineal.numerics.arrays import Array, Codes, Mask
from lineal.numerics.double_double import DoubleDouble, Real, to_float
from lineal.numerics.sorting import stable_order
from lineal.rows.design import Design, rows_of
from lineal.rows.grouping import Grouping
from lineal.rows.reader import RawBatch, Reader, extremes
from lineal.rows.rows import Rows
from lineal.rows.slices import Slices, with_factor_codes
from lineal.rows.tally import Tally
from lineal.runtime.memory import require_memory
from lineal.schema import saved
from lineal.solvers.moments import Moments
from lineal.sources.source import Table

FEW_MEMBERS = 20  # So few are summed one at a time, sooner than the kernels load.
_N, _LOG_WEIGHTS, _READ, _USED, _WEIGHTLESS, _MISSING = range(6)  # The columns of `counts`; one more per column read.


@saved("stacked_moments", "shift gram counts columns low high levels numbers covariance")
@dataclass(frozen=True, eq=False)
class Stack:
    """The `Moments` and the `Tally` of each member, stacked along the first axis.

    Where the columns' ranges are kept, `low` and `high` have a column per member.
    """

    shift: Array
    gram: Real
    counts: Array
    columns: tuple[str, ...]  # Those whose missing values are counted.
    low: Array | None = None
    high: Array | None = None
    levels: dict[str, Mask] = field(default_factory=dict)  # For each factor, which levels each member has.
    numbers: Codes | None = None  # Those of the members, unless they are all members in order.
    covariance: dict[str, Array] = field(default_factory=dict)  # What a robust covariance adds to the moments.

    def __len__(self) -> int:
        return len(self.gram)

    @property
    def members(self) -> Codes:
        return np.arange(len(self)) if self.numbers is None else self.numbers

    @property
    def n(self) -> Array:
        return self.counts[:, _N]

    @property
    def used(self) -> Array:
        return self.counts[:, _USED]

    @property
    def log_weights(self) -> Array:
        return self.counts[:, _LOG_WEIGHTS]

    def moments(self, k: int, columns: Codes) -> Moments:
        """One member's moments of these columns of `Rows.joint`."""
        gram = self.gram[k][np.ix_(columns, columns)]
        return Moments(float(self.n[k]), float(self.log_weights[k]), self.shift[k, columns], gram)

    def tally(self, k: int, whole: Tally) -> Tally:
        read, used, weightless, *missing = map(int, self.counts[k, _READ:])
        absent = {name: rows for name, rows in zip(self.columns, missing, strict=True) if rows}
        tally = replace(whole, read=read, used=used, n=float(self.n[k]), weightless=weightless, missing=absent)
        if self.low is None or self.high is None:
            return tally
        return replace(tally, low=self.low[:, k], high=self.high[:, k])


class StackedRows(NamedTuple):
    """The complete rows of a stack's members. The k-th has those from `starts[k]` to `stops[k]`."""

    rows: Rows
    columns: Real  # Those of `Rows.joint` in full, with a row for each.
    starts: Codes
    stops: Codes


def of_slices(slices: Slices, *, extended: bool, ranges: bool) -> tuple[Stack, StackedRows] | None:
    """The moments of each slice, and the rows behind them; None if no row is complete.

    `ranges` asks for the columns' ranges too, which needs slices that do not overlap.
    """
    reader = with_factor_codes(slices.reader)
    part = slices.table.slice(slices.starts[0], slices.stops[-1])
    (raw,) = reader.raw(part, max(part.rows, 1))
    kept, tally = reader.complete(raw, part)
    if not tally.used:
        return None
    starts, stops = slices.starts - slices.starts[0], slices.stops - slices.starts[0]
    first, last = starts, stops  # The same places, among the complete rows alone.
    if kept is not raw:
        first, last = np.searchsorted(kept.position - part.start, [starts, stops])
    rows = rows_of(reader, kept, part, extended)
    stacked = StackedRows(rows, dense_columns(rows), first, last)
    stack = _summed(reader, stacked, kept.block if ranges else None)
    stack.counts[:, _READ] = stops - starts
    for j, rows_left in _left_out(reader, raw, kept, part):
        stack.counts[:, j] = _sums(rows_left, starts, stops)
    return replace(stack, numbers=slices.members), stacked


def _summed(reader: Reader, stacked: StackedRows, block: Array | None) -> Stack:
    """All that complete rows give of a stack. It has the ranges of their `RawBatch.block`, if that is given."""
    rows, columns, first, last = stacked
    stack = _blank(reader, len(first), ranges=block is not None)
    weights = rows.total_weights
    weights = np.ones(len(rows)) if weights is None else weights
    gram = _sum_slices(columns, weights, first, last, stack.shift, to_float(stack.gram))
    stack.counts[:, _USED] = last - first
    stack.counts[:, _N] = last - first if rows.counts is None else _sums(rows.counts, first, last)
    if rows.weights is not None:
        logs = np.log(rows.weights) * (1 if rows.counts is None else rows.counts)
        stack.counts[:, _LOG_WEIGHTS] = _sums(logs, first, last)
    for text, present in stack.levels.items():
        present[:] = _sums(rows.groups[text][:, None] == np.arange(present.shape[1]), first, last)
    if block is not None:
        low, high = _ranges(stack)
        if len(first) > FEW_MEMBERS + 1:
            stacks.ranges_by_window(block, first, last, low, high)
        else:
            for k in np.flatnonzero(first < last).tolist():
                low[:, k], high[:, k] = extremes(block[:, first[k] : last[k]])
    return stack if gram is stack.gram else replace(stack, gram=gram)


def _sum_slices(columns: Real, weights: Array, starts: Codes, stops: Codes, shift: Array, gram: Array) -> Real:
    """Fill zeroed arrays. Each slice is shifted by one of its rows, so that a constant column is exactly zero."""
    if isinstance(columns, DoubleDouble):
        extended = DoubleDouble(gram, np.zeros(gram.shape))
        stacks.add_by_window(columns.high, columns.low, weights, starts, stops, shift, extended.high, extended.low)
        return extended
    if len(starts) > FEW_MEMBERS + 1:  # The one pass has a place more, for rows in no group.
        stacks.add_by_window(columns, columns[:0], weights, starts, stops, shift, gram, gram[:0])
        return gram
    for k, (start, stop) in enumerate(zip(starts.tolist(), stops.tolist(), strict=True)):
        if start < stop:
            shift[k, 1:] = columns[1:, stop - 1]
            shifted = (columns[:, start:stop] - shift[k, :, None]) * np.sqrt(weights[start:stop])
            gram[k] = shifted @ shifted.T
    return gram


def _sums(values: Array | Mask, starts: Codes, stops: Codes) -> Array:
    running = np.zeros((len(values) + 1, *values.shape[1:]))
    np.cumsum(values, axis=0, out=running[1:])
    return running[stops] - running[starts]


def by_group(design: Design, grouping: Grouping) -> Stack:
    """The moments of every group, from one pass that moves no row."""
    reader, size = with_factor_codes(design.reader), len(grouping)
    require_memory(40 * size * (_width(reader) + 2) ** 2, f"Fitting {size:,} groups", "Use fewer groups or columns.")

    def summarise(raw: RawBatch, part: Table) -> tuple[Tally, Stack]:
        """The stack of the groups that these rows hold, which may be few of all."""
        start, stop = (raw.position[[0, -1]] - part.start + [0, 1]) if len(raw.position) else (0, 0)
        every = grouping.codes(part.slice(start, stop)) + 1  # Rows in no group go to a first place, dropped below.
        kept, tally = reader.complete(raw, part)
        read = np.bincount(every, minlength=size + 1)
        present = np.append(0, np.flatnonzero(read[1:]) + 1)
        if tally.used:
            codes = every if kept is raw else every[kept.position - raw.position[0]]
            order = stable_order(codes)
            rows = rows_of(reader, kept, part).take(order)
            sizes = np.bincount(codes, minlength=size + 1)[present]
            stops = sizes.cumsum()
            in_order = StackedRows(rows, dense_columns(rows), stops - sizes, stops)
            stack = _summed(reader, in_order, kept.block.take(order, axis=1))
        else:
            stack = _blank(reader, len(present), ranges=True)
        stack.counts[:, _READ] = read[present]
        for j, rows_left in _left_out(reader, raw, kept, part):
            stack.counts[:, j] = np.bincount(every[rows_left], minlength=size + 1)[present]
        return tally, replace(stack, numbers=present)

    def add(whole: Stack, more: Stack) -> Stack:
        places = more.members if len(more) <= size else slice(None)
        stacks.merge_into(whole.shift, to_float(whole.gram), more.members, more.shift, to_float(more.gram))
        for extreme, ends, others in zip((np.minimum, np.maximum), _ranges(whole), _ranges(more), strict=True):
            ends[:, places] = extreme(ends[:, places], others)
        whole.counts[places] += more.counts
        for text, has_level in whole.levels.items():
            has_level[places] |= more.levels[text]
        return whole

    def widened(some: Stack) -> Stack:
        return some if len(some) > size else add(_blank(reader, size + 1, ranges=True), some)

    whole = widened(design.reduce_raw(summarise, lambda earlier, later: add(widened(earlier), later)))
    low, high = _ranges(whole)
    levels = {text: has_level[1:] for text, has_level in whole.levels.items()}
    return Stack(whole.shift[1:], whole.gram[1:], whole.counts[1:], whole.columns, low[:, 1:], high[:, 1:], levels)


def _width(reader: Reader) -> int:
    """The number of columns in `Rows.joint`, which has a constant even if the model has no intercept."""
    layout = reader.encoding.fixed
    return layout.width + len(reader.responses) + (0 if layout.intercept else 1)


def _blank(reader: Reader, size: int, *, ranges: bool) -> Stack:
    """A stack of `size` members that have no rows yet."""
    m = _width(reader)
    columns = tuple(reader.needs)
    encoding = reader.encoding
    low = np.full((len(reader.stacked), size), np.inf) if ranges else None
    high = None if low is None else -low
    levels = {node.text: np.zeros((size, len(encoding.levels[node.text])), dtype=bool) for node in encoding.factors}
    counts = np.zeros((size, _MISSING + len(columns)))
    return Stack(np.zeros((size, m)), np.zeros((size, m, m)), counts, columns, low, high, levels)


def _ranges(stack: Stack) -> tuple[Array, Array]:
    assert stack.low is not None and stack.high is not None
    return stack.low, stack.high


def dense_columns(rows: Rows) -> Real:
    """The columns of `Rows.joint` in full, with a row for each."""
    joint = rows.joint
    if isinstance(joint.vectors, DoubleDouble):
        return DoubleDouble(*(joint.holding(part).dense().T.copy() for part in (joint.vectors.high, joint.vectors.low)))
    return np.ascontiguousarray(joint.dense().T)


def _left_out(reader: Reader, raw: RawBatch, kept: RawBatch, part: Table) -> Iterator[tuple[int, Mask]]:
    """Columns of `counts`, each with the rows of `raw` that it counts."""
    if len(kept.position) == len(raw.position):
        return
    missing = reader.missing(raw, part, raw.block.min(axis=1), raw.block.max(axis=1))
    weightless = ~functools.reduce(np.logical_or, missing.values(), np.zeros(len(raw.position), dtype=bool))
    weightless[kept.position - raw.position[0]] = False
    yield _WEIGHTLESS, weightless
    for name, rows in missing.items():
        yield _MISSING + list(reader.needs).index(name), rows
