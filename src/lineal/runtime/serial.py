"""Operations on tables that polars would hand to its threads, done without them so that they work after a fork."""

from collections.abc import Iterable, Mapping
from typing import Literal

import numpy as np
import polars as pl

from lineal.numerics.arrays import Codes
from lineal.runtime.forks import polars_threads_lost
from lineal.runtime.memory import while_room

PART_AT_A_TIME = "Use fewer rows, or predict_batches(), which gives a part at a time."
Stacking = Literal["vertical", "vertical_relaxed", "diagonal_relaxed"]


def concat(frames: Iterable[pl.DataFrame], how: Stacking = "vertical", *, rechunk: bool = False) -> pl.DataFrame:
    """Stack frames into one of the first's class. Those whose columns differ are left to polars."""
    first, *rest = while_room(frames, pl.DataFrame.estimated_size, "The result", PART_AT_A_TIME)
    if not rest and not rechunk:
        return first
    if not polars_threads_lost() or any(each.schema != first.schema for each in rest):
        return type(first)(pl.concat([first, *rest], how=how, rechunk=rechunk).get_columns())
    # In one chunk, or pickling it for the parent would need the threads.
    return type(first)([pl.concat(pieces, rechunk=True) for pieces in zip(first, *rest, strict=True)])


def rows_at(frame: pl.DataFrame, rows: Codes) -> pl.DataFrame:
    return pl.DataFrame([column.gather(rows) for column in frame]) if polars_threads_lost() else frame[rows]


def without(frame: pl.DataFrame, *names: str) -> pl.DataFrame:
    return frame[[name for name in frame.columns if name not in names]]


def nulls(frame: pl.DataFrame, rows: int) -> pl.DataFrame:
    """A frame of so many rows of nulls, with the columns of `frame`."""
    return pl.DataFrame([pl.Series(each.name, [None], each.dtype).new_from_index(0, rows) for each in frame])


def unique(series: pl.Series) -> pl.Series:
    return series.unique(maintain_order=polars_threads_lost())


def unique_rows(frame: pl.DataFrame) -> pl.DataFrame:
    if not polars_threads_lost():
        return frame.unique()
    return rows_at(frame, np.fromiter({row: i for i, row in enumerate(frame.iter_rows())}.values(), np.int64))


def partition(frame: pl.DataFrame, by: list[str]) -> list[pl.DataFrame]:
    """The rows of each distinct key, in the order in which the keys first appear."""
    if not polars_threads_lost():
        return frame.partition_by(by, maintain_order=True)
    places: dict[tuple[object, ...], list[int]] = {}
    for i, key in enumerate(frame[by].iter_rows()):
        places.setdefault(key, []).append(i)
    return [rows_at(frame, np.array(rows)) for rows in places.values()]


def ordered(series: pl.Series) -> pl.Series:
    """`series.sort()`, for one without nulls."""
    if not polars_threads_lost():
        return series.sort()
    keys = series.cast(pl.String) if series.dtype == pl.Categorical else series.to_physical()
    return series.gather(np.argsort(keys.to_numpy()))


def stripped(text: pl.Series) -> pl.Series:
    if polars_threads_lost():
        return pl.Series(text.name, [each and each.strip() for each in text], pl.String)
    return text.str.strip_chars()


def filled(series: pl.Series, value: float) -> pl.Series:
    return series.set(series.is_null(), value)


def without_suffix(text: pl.Series, suffix: str) -> pl.Series:
    if polars_threads_lost():
        return pl.Series(text.name, [each and each.removesuffix(suffix) for each in text], pl.String)
    return text.str.strip_suffix(suffix)


def replaced(text: pl.Series, replacements: Mapping[str, str | None]) -> pl.Series:
    """The text with each value that is a key of `replacements` replaced, whole."""
    if polars_threads_lost():
        return pl.Series(text.name, [replacements.get(each, each) for each in text], pl.String)
    return text.replace(replacements)


def shortest_text(floats: pl.Series) -> pl.Series:
    """The numbers as text, with 3 for 3.0 and null for NaN."""
    if polars_threads_lost():
        return without_suffix(replaced(floats.cast(pl.String), {"NaN": None}), ".0")
    return without_suffix(floats.fill_nan(None).cast(pl.String), ".0")
