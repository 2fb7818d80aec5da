"""Building the frames that results return."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from lineal.runtime import serial


def frame(columns: Mapping[str, Any]) -> pl.DataFrame:
    """From arrays, lists or series. NaN, which marks what is undefined, becomes null."""
    return pl.DataFrame([series(name, values) for name, values in columns.items()])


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
    return serial.concat(led(each, lead, label) for label, each in zip(labels, frames, strict=True))


def led(table: pl.DataFrame, name: str, label: str | float) -> pl.DataFrame:
    """`table`, after a column that repeats `label`."""
    return pl.Series(name, [label]).new_from_index(0, table.height).to_frame().hstack(table)
