"""Operations on tables that polars would hand to its threads, done without them.

That is how they work after a fork. It is also much quicker for a short series.
"""

from collections.abc import Iterable, Mapping
from typing import Literal

import numpy as np
import polars as pl

from lineal.numerics.arrays import Codes, Mask
from lineal.runtime.forks import polars_threads_lost
from lineal.runtime.memory import while_room

SHORT = 512  # Python goes through so many values in the time that polars takes to plan one expression.
PART_AT_A_TIME = "Use fewer rows, or predict_batches(), which gives a part at a time."
Stacking = Literal["vertical", "vertical_relaxed", "diagonal_relaxed"]


def concat(frames: Iterable[pl.DataFrame], how: Stacking = "vertical", *, rechunk: bool = False) -> pl.DataFrame:
    """Stack frames into one of the first's class. Those whose columns differ are left to polars."""
    frames = iter(frames)
    first = next(frames)
    rest = list(while_room(frames, pl.DataFrame.estimated_size, "The result", PART_AT_A_TIME))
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
    """The distinct values, in no particular order."""
    if _is_short_and_plain(series):
        return pl.Series(series.name, list(dict.fromkeys(series.to_list())), series.dtype)
    if len(series) <= SHORT and isinstance(series.dtype, pl.Float64) and not series.has_nulls():
        return pl.Series(series.name, np.unique(series.to_numpy()))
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
        return series.sort(multithreaded=len(series) > SHORT)
    keys = series.cast(pl.String) if series.dtype == pl.Categorical else series.to_physical()
    return series.gather(np.argsort(keys.to_numpy()))


def stripped(text: pl.Series) -> pl.Series:
    """The text without white space at either end."""
    if _needs_python(text):
        before = text.to_list()
        after = [each and each.strip() for each in before]
        return text if after == before else pl.Series(text.name, after, pl.String)
    return text.str.strip_chars()


def nulls_in(series: pl.Series) -> Mask:
    if _is_short_and_plain(series):
        return np.array([each is None for each in series.to_list()], dtype=bool)
    return series.is_null().to_numpy()


def taken(series: pl.Series, rows: Codes) -> pl.Series:
    """`series.gather(rows)`."""
    if len(rows) <= SHORT and _is_short_and_plain(series):
        values = series.to_list()
        return pl.Series(series.name, [values[row] for row in rows.tolist()], series.dtype)
    return series.gather(rows)


def filled(series: pl.Series, value: float) -> pl.Series:
    """`series.fill_null(value)`."""
    return series.set(series.is_null(), value)


def without_suffix(text: pl.Series, suffix: str) -> pl.Series:
    if _needs_python(text):
        return pl.Series(text.name, [each and each.removesuffix(suffix) for each in text.to_list()], pl.String)
    return text.str.strip_suffix(suffix)


def replaced(text: pl.Series, replacements: Mapping[str, str | None]) -> pl.Series:
    """The text with each value that is a key of `replacements` replaced, whole."""
    if _needs_python(text):
        return pl.Series(text.name, [replacements.get(each, each) for each in text.to_list()], pl.String)
    return text.replace(replacements)


def shortest_text(floats: pl.Series) -> pl.Series:
    """The numbers as text, with 3 for 3.0 and null for NaN."""
    if _needs_python(floats):
        return without_suffix(replaced(floats.cast(pl.String), {"NaN": None}), ".0")
    return without_suffix(floats.fill_nan(None).cast(pl.String), ".0")


def _needs_python(series: pl.Series) -> bool:
    """Whether to go through the values in Python: polars has lost its threads, or would take longer."""
    return polars_threads_lost() or len(series) <= SHORT


def _is_short_and_plain(series: pl.Series) -> bool:
    """Whether a series is quick to turn into Python's values, which then compare as its own do."""
    return len(series) <= SHORT and type(series.dtype) in (pl.String, pl.Int64, pl.Int32, pl.Boolean)
