"""The levels of a factor or a grouping, and each row's code among them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import polars as pl

from lineal.errors import LinealError
from lineal.lazy import cached_property
from lineal.numerics.arrays import Codes
from lineal.numerics.index import Index
from lineal.runtime import serial
from lineal.runtime.serial import SHORT
from lineal.schema import saved
from lineal.sources.columns import Column, as_array, as_series, as_text, flags_as_digits, in_one_type, joined, widened

UNSEEN = -1
Seen = list[pl.DataFrame]  # Rows of a key's columns. Those of a short frame are distinct.

_LOOKUP_SLACK = 16  # Integers are coded by a table where that is at most this many times longer than the levels.
_MANY_ROWS = 4096


@saved("levels", "values flag parts")
@dataclass(frozen=True, eq=False)
class Levels:
    """The distinct values of a factor or a grouping, with the baseline first.

    `values` are integers, floats or text; with `flag`, 0 and 1 stand for False and True. For `a:b` they number the
    cells of the `parts`, which are the levels of `a` and of `b`.
    """

    values: pl.Series
    flag: bool = False
    parts: tuple[Levels, ...] = ()

    def __getstate__(self) -> dict[str, object]:
        """Without the cached tables: hashes of text hold only in the process that made them."""
        return {"values": self.values, "flag": self.flag, "parts": self.parts}

    def __len__(self) -> int:
        return len(self.values)

    @property
    def typed_values(self) -> pl.Series:
        """`values`, with those of a flag as False and True."""
        return self.values.cast(pl.Boolean) if self.flag else self.values

    @property
    def part_codes(self) -> tuple[Codes, ...]:
        """For each of the `parts`, the code that each combination has in it."""
        return np.unravel_index(self.values.to_numpy(), [len(part) for part in self.parts])

    @cached_property
    def labels(self) -> pl.Series:
        """The levels as text, as they stand in the names of coefficients."""
        if self.parts:
            each = [part.labels.gather(code) for part, code in zip(self.parts, self.part_codes, strict=True)]
            return reduce(lambda left, right: left + ":" + right, each)
        return as_text(self.typed_values)

    @cached_property
    def numeric_share(self) -> float:
        """The share of the labels that read as numbers."""
        return 1 - serial.stripped(self.labels).cast(pl.Float64, strict=False).null_count() / len(self)

    @property
    def has_equal_numbers(self) -> bool:
        """Whether two labels, such as 250 and 250.0, would be one if they were read as numbers."""
        if self.values.dtype != pl.String:
            return False
        numbers = self.values.cast(pl.Float64, strict=False).drop_nulls().to_numpy()
        return len(np.unique(numbers)) < len(numbers)

    def codes(self, *columns: Column) -> Codes:
        """Each row's place among the levels, or `UNSEEN`."""
        if not self.parts:
            return self._find(columns[0])
        each = [part.codes(column) for part, column in zip(self.parts, columns, strict=True)]
        cells = np.ravel_multi_index(each, [len(part) for part in self.parts], mode="clip")
        return np.where(np.min(each, axis=0) == UNSEEN, UNSEEN, self._find(cells))

    def extended(self, later: Levels) -> Levels:
        """These levels with the new ones of `later` added. The baseline stays the same."""
        if self.parts:
            return self._with_cells_of(later)
        new = later.values.filter(self._find(later.values) == UNSEEN)
        if new.is_empty():
            return self
        values = joined([self.values, new])
        if self.values.is_sorted():
            values = values.head(1).append(serial.ordered(values.slice(1)))
        if self.flag and not later.flag:
            raise LinealError(f"A column that held True and False now holds {as_text(new)[0]!r}. Fit all rows again.")
        return replace(self, values=values)

    def _with_cells_of(self, later: Levels) -> Levels:
        """`extended` for combinations, whose cells are numbered anew when a part gains a level."""
        parts = tuple(old.extended(new) for old, new in zip(self.parts, later.parts, strict=True))

        def cells(levels: Levels) -> Codes:
            codes = levels.part_codes
            moved = [part.codes(old.values)[code] for part, old, code in zip(parts, levels.parts, codes, strict=True)]
            return np.ravel_multi_index(moved, [len(part) for part in parts])

        old = cells(self)
        return Levels(pl.Series(np.concatenate([old, np.setdiff1d(cells(later), old)])), parts=parts)

    def _find(self, column: Column) -> Codes:
        """Find each value's code, by a dict, an enum or a hash for text, and by a table or a hash for numbers."""
        if isinstance(self.values.dtype, pl.String):
            series = as_series(column)
            if isinstance(dtype := series.dtype, pl.Enum) and len(series) >= _MANY_ROWS:
                return self._by_category(dtype.categories).take(_physical(series))
            text = series if isinstance(dtype, pl.String) else as_text(series)
            if len(text) <= SHORT and len(self) < _MANY_ROWS:
                code_of = self._code_of.get
                return np.array([code_of(label, UNSEEN) for label in text.to_list()], dtype=np.int64)
            if len(self) < _MANY_ROWS or not self._index.is_distinct:
                return _physical(text.cast(self._enum, strict=False))
            # An enum would be built again for every batch, which costs as much as the levels are many.
            codes = self._index.find(_hashes(text))
            return np.where(self.values.gather(np.maximum(codes, 0)).eq_missing(text).to_numpy(), codes, UNSEEN)
        numbers = self._as_numbers(column)
        if numbers.dtype.kind == "i" and self._lookup is not None:
            before, table = self._lookup
            return table.take(np.subtract(numbers, before, dtype=np.int64), mode="clip")
        return self._index.find(numbers)

    def _by_category(self, declared: pl.Series) -> Codes:
        """The code of each declared category, then that of null. Every batch of a column asks for the same."""
        for known, codes in self._categories[:1]:
            if known.equals(declared):
                return codes
        codes = np.append(self._find(declared), UNSEEN)
        self._categories[:] = [(declared, codes)]
        return codes

    @cached_property
    def _categories(self) -> list[tuple[pl.Series, Codes]]:
        return []

    def _as_numbers(self, column: Column) -> np.ndarray:
        if isinstance(column, np.ndarray) and (column.dtype.kind in "ib" or column.dtype == np.float64):
            return column.view(np.int8) if column.dtype == np.bool_ else column
        series = _plain(as_series(column))
        if not series.dtype.is_numeric() and series.dtype != pl.Boolean:
            text = flags_as_digits(serial.stripped(as_text(series)))
            series = text.cast(pl.Int64, strict=False)
            if series.null_count() > text.null_count():
                series = text.cast(pl.Float64, strict=False)
        return (series if series.dtype.is_float() else series.cast(pl.Int64)).to_numpy()

    @cached_property
    def _code_of(self) -> dict[str, int]:
        return {label: code for code, label in enumerate(self.values.to_list())}

    @cached_property
    def _enum(self) -> pl.Enum:
        return pl.Enum(self.values)

    @cached_property
    def _index(self) -> Index:
        return Index(_hashes(self.values) if self.values.dtype == pl.String else self.values.to_numpy())

    @cached_property
    def _lookup(self) -> tuple[int, Codes] | None:
        """For integers in a short range: the integer before the least, and the codes of all from there."""
        values = self.values.to_numpy()
        before, after = int(values.min()) - 1, int(values.max()) + 1
        if values.dtype.kind != "i" or after - before > _LOOKUP_SLACK * len(self) + 2**14 or abs(before) > 2**62:
            return None
        table = np.full(after - before + 1, UNSEEN)
        table[values - before] = np.arange(len(self))
        return before, table


def see(columns: Sequence[Column]) -> Seen:
    """The mergeable summary from which levels are learned."""
    if len(columns) == 1:
        return [_unique(as_series(columns[0]).alias("0"), may_repeat=True).to_frame("0")]
    return [serial.unique_rows(pl.DataFrame({str(i): _plain(as_series(each)) for i, each in enumerate(columns)}))]


def merge_seen(earlier: Seen, later: Seen) -> Seen:
    seen = earlier + later
    # Dropping repeats only once they have piled up keeps the work linear in the rows.
    return [_distinct(seen)] if len(seen) > 256 or sum(map(len, seen)) > 4 * len(seen[0]) + 2**21 else seen


def levels_of(seen: Seen) -> Levels:
    """The levels that were seen, in their declared order if they have one, else in numeric or code-point order."""
    frame = _distinct(seen)
    if frame.width > 1:
        parts = tuple(levels_of([serial.unique(column).to_frame()]) for column in frame)
        if math.prod(map(len, parts)) >= 2**63:
            raise LinealError("These groups have too many combinations to number. Join them into one column.")
        each = [part.codes(column) for part, column in zip(parts, frame, strict=True)]
        return Levels(pl.Series(np.sort(np.ravel_multi_index(each, [len(part) for part in parts]))), parts=parts)
    values = serial.ordered(frame.to_series())
    if isinstance(values.dtype, pl.String):
        return Levels(values)
    if values.dtype == pl.Boolean or values.dtype.is_integer():
        return Levels(values.cast(pl.Int64), flag=values.dtype == pl.Boolean)
    if values.dtype.is_float():
        numbers = values.to_numpy()
        whole = ((numbers == np.rint(numbers)) & (np.abs(numbers) < 2**62)).all()
        return Levels(values.cast(pl.Int64) if whole else values)
    return Levels(as_text(values))


def _distinct(seen: Seen) -> pl.DataFrame:
    if len(seen) == 1 and len(seen[0]) < _MANY_ROWS:
        return seen[0]
    types = [frame.dtypes for frame in seen]  # Not a set: hashing an enum walks its categories in Python.
    if types.count(types[0]) < len(types):
        columns = [in_one_type(pieces) for pieces in zip(*seen, strict=True)]
        seen = [pl.DataFrame(list(row)) for row in zip(*columns, strict=True)]
    frame = serial.concat(seen)
    return _unique(frame.to_series()).to_frame() if frame.width == 1 else serial.unique_rows(frame)


def _unique(series: pl.Series, *, may_repeat: bool = False) -> pl.Series:
    """Integers are ticked off in a table where it is short. With `may_repeat`, a wider range is left for later."""
    is_enum = isinstance(dtype := series.dtype, pl.Enum)
    if is_enum and len(series) <= SHORT:
        return serial.unique(series.cast(pl.String)).cast(dtype)
    if len(series) >= _MANY_ROWS and (is_enum or dtype in (pl.Int32, pl.Int64)) and not series.has_nulls():
        values = series.to_physical().to_numpy()
        low, high = int(values.min()), int(values.max())
        if high - low < 2 * len(values):
            rows = np.zeros(high - low + 1, dtype=np.uint32)  # For each value, a row that has it, counting from 1.
            rows[np.subtract(values, low, dtype=np.int64)] = np.arange(1, len(values) + 1, dtype=np.uint32)
            return series.gather(rows[rows > 0] - 1)
        if may_repeat and not is_enum and high - low < 2**21:
            return series
    return serial.unique(series) if is_enum else _plain(serial.unique(series))


def _hashes(text: pl.Series) -> Codes:
    return text.hash().to_numpy().view(np.int64)


def _physical(column: pl.Series) -> Codes:
    """An enum's codes, with `UNSEEN` for null."""
    codes = column.to_physical()
    if codes.has_nulls():
        return np.fmax(as_array(codes.cast(pl.Float64)), UNSEEN).astype(np.int64)
    return codes.to_numpy().astype(np.int64)


def _plain(series: pl.Series) -> pl.Series:
    """Without the types whose values would not compare with the same values in another table."""
    if type(series.dtype) in (pl.String, pl.Int64, pl.Float64):
        return series
    if isinstance(series.dtype, pl.Decimal) and not series.dtype.scale:
        series = series.cast(pl.Int128)
    if series.dtype in (pl.Float16, pl.Float32, pl.Decimal):
        return widened(series)
    if series.dtype in (pl.UInt64, pl.Int128):
        narrow = series.cast(pl.Int64, strict=False)
        return narrow if narrow.null_count() == series.null_count() else series.cast(pl.String)
    return series.cast(pl.String) if series.dtype == pl.Categorical else series
