"""Building the frames that results return."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from lineal.fit.printing import fitted_table, for_notebook, html_table, paragraph, wrapped
from lineal.runtime import serial

_MOST_PRINTED = 500
_PRINTED_OF_LONGER = 20


class ResultTable(pl.DataFrame):
    """A polars frame that prints whole, followed by its `notes` on what was averaged, adjusted or transformed."""

    notes: Sequence[str] = ()

    def __str__(self) -> str:
        if not self.width:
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


def frame(columns: Mapping[str, Any]) -> ResultTable:
    """A table of arrays, lists or series. NaN, which marks what is undefined, becomes null."""
    return ResultTable([series(name, values) for name, values in columns.items()])


def result(table: pl.DataFrame, notes: Sequence[str] = ()) -> ResultTable:
    """Any frame as a result, with these notes after those that it has."""
    noted = ResultTable(table.get_columns())
    noted.notes = [*notes_of(table), *notes]
    return noted


def notes_of(table: pl.DataFrame) -> Sequence[str]:
    return table.notes if isinstance(table, ResultTable) else ()


def series(name: str, values: Any) -> pl.Series:
    if isinstance(values, pl.Series):
        return values.alias(name)
    if isinstance(values, list | tuple) and (not values or any(isinstance(each, str) for each in values[:1])):
        return pl.Series(name, values, dtype=pl.String)
    return pl.Series(name, np.atleast_1d(values), nan_to_null=True)


def stacked(tables: Sequence[Mapping[str, Any]], lead: str, labels: Sequence[str | float]) -> pl.DataFrame:
    """One table per label, led by a column of the labels where there are several."""
    if len(tables) == 1:
        return frame(tables[0])
    frames = [frame(table) for table in tables]
    return result(serial.concat(led(each, lead, label) for label, each in zip(labels, frames, strict=True)))


def led(table: pl.DataFrame, name: str, label: str | float) -> pl.DataFrame:
    """`table`, after a column that repeats `label`."""
    return ResultTable([pl.Series(name, [label]).new_from_index(0, table.height), *table.get_columns()])
