"""Building the frames that results return."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np
import polars as pl

from lineal.fit.printing import fitted_table, for_notebook, html_table, paragraph, wrapped
from lineal.numerics.arrays import Array
from lineal.runtime import serial
from lineal.runtime.serial import SHORT

_MOST_PRINTED = 500
_PRINTED_OF_LONGER = 20
_RESHAPING = "select drop rename with_columns cast filter remove drop_nulls sort reverse top_k bottom_k head tail"


class ResultTable(pl.DataFrame):
    """A polars frame that prints whole, followed by its `notes` on what was averaged, adjusted or transformed."""

    notes: Sequence[str] = ()

    def __str__(self) -> str:
        if not self.width or any(dtype.is_nested() for dtype in self.dtypes):
            return super().__str__()
        table = fitted_table(self, self._rows_printed())
        return "\n".join([table, "", *map(wrapped, self.notes)]) if self.notes else table

    __repr__ = __str__

    def _repr_html_(self, *, _from_series: bool = False) -> str:
        return for_notebook([html_table(self, most=self._rows_printed()), paragraph(self.notes)])

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds a plain frame, which needs no lineal to open."""
        return pl.DataFrame, (self.get_columns(),)

    def _rows_printed(self) -> int:
        return _MOST_PRINTED if self.height <= _MOST_PRINTED else _PRINTED_OF_LONGER


def _keeping_notes(method: Callable[..., pl.DataFrame]) -> Callable[..., pl.DataFrame]:
    @functools.wraps(method)
    def call(self: ResultTable, /, *arguments: Any, **named: Any) -> pl.DataFrame:
        table = result(method(self, *arguments, **named))
        table.notes = self.notes
        return table

    return call


# Choosing, ordering or adding rows and columns leaves a result a result. polars would return a plain frame.
for _name in _RESHAPING.split():
    setattr(ResultTable, _name, _keeping_notes(getattr(pl.DataFrame, _name)))


def frame(columns: Mapping[str, Any]) -> ResultTable:
    """A table of arrays, lists or series. NaN, which marks what is undefined, becomes null."""
    if len(columns) > 2:
        floats = {name: values for name, values in columns.items() if _is_short_floats(values)}
        columns = {**columns, **_cut_from_one_series(floats)} if len(floats) > 1 else columns
    return _table_of([series(name, values) for name, values in columns.items()])


def _is_short_floats(values: Any) -> bool:
    return type(values) is np.ndarray and values.dtype.char == "d" and values.ndim == 1 and len(values) <= SHORT


def _cut_from_one_series(columns: Mapping[str, Array]) -> dict[str, pl.Series]:
    """polars takes five times as long to make a short series as to cut one from another."""
    whole = pl.Series("", np.concatenate(list(columns.values())), nan_to_null=True)
    pieces, start = {}, 0
    for name, values in columns.items():
        pieces[name] = whole.slice(start, len(values)).alias(name)
        start += len(values)
    return pieces


def _table_of(columns: list[pl.Series]) -> ResultTable:
    return _as_result(columns[0].to_frame().hstack(columns[1:], in_place=True)) if columns else ResultTable()


def _as_result(table: pl.DataFrame) -> ResultTable:
    """A frame that nothing else refers to, changed into a result in place."""
    table.__class__ = ResultTable
    return cast(ResultTable, table)


def result(table: pl.DataFrame, notes: Sequence[str] = ()) -> ResultTable:
    """Any frame as a result, with these notes after those that it has."""
    noted = _as_result(table.clone())
    noted.notes = [*notes_of(table), *notes]
    return noted


def notes_of(table: pl.DataFrame) -> Sequence[str]:
    return table.notes if isinstance(table, ResultTable) else ()


def series(name: str, values: Any) -> pl.Series:
    if isinstance(values, pl.Series):
        return values if values.name == name else values.alias(name)
    if isinstance(values, np.ndarray) and values.ndim:
        if values.shape == (1,) and values.dtype.char == "d" and (value := values.item()) == value:
            return pl.Series(name, [value])  # This takes half the time of an array.
        return pl.Series(name, values, nan_to_null=True)
    if isinstance(values, (list, tuple)) and (not values or isinstance(values[0], str)):
        return _labels(tuple(values)).alias(name) if len(values) <= SHORT else pl.Series(name, values, pl.String)
    return pl.Series(name, np.atleast_1d(values), nan_to_null=True)


@functools.lru_cache(maxsize=16)
def _labels(texts: tuple[str, ...]) -> pl.Series:
    """The fits of a loop all have the same names for their terms."""
    return pl.Series("", texts, pl.String)


def stacked(tables: Sequence[Mapping[str, Any]], lead: str, labels: Sequence[str | float]) -> pl.DataFrame:
    """One table per label, led by a column of the labels where there are several."""
    if len(tables) == 1:
        return frame(tables[0])
    return serial.concat(led(frame(each), lead, label) for label, each in zip(labels, tables, strict=True))


def led(table: pl.DataFrame, name: str, label: str | float) -> pl.DataFrame:
    """`table`, after a column that repeats `label`."""
    return _table_of([pl.Series(name, [label]).new_from_index(0, table.height), *table.get_columns()])
