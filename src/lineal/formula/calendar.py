"""The parts of a date, and the bins of `cut`."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from lineal.errors import LinealError
from lineal.formula.clock import months_of
from lineal.formula.transforms import flag, whole_number
from lineal.numerics.arrays import Array
from lineal.sources.columns import Column, Kind, as_series
from lineal.sources.times import SECONDS_A_DAY, wall_clock

_VALUES = {"quarter": range(1, 5), "month": range(1, 13), "weekday": range(1, 8), "hour": range(24)}
_MOST_BINS = 1000
_TYPES: dict[Kind, pl.DataType] = {"timestamp": pl.Datetime("us"), "duration": pl.Duration("us")}


def typed(values: Column, kind: Kind, zone: str | None) -> Column:
    """Numbers in a model's units as the flags, dates or times that they stand for. Labels stay as they are."""
    if not isinstance(values, np.ndarray) or kind == "number":
        return values
    if kind == "float32":
        return values.astype(np.float32)
    if kind == "flag":
        return as_series(values).cast(pl.Boolean)
    if kind == "date":
        return as_series(np.floor(values)).cast(pl.Int32).cast(pl.Date)
    microseconds = as_series(np.rint(values * 1e6)).cast(pl.Int64)
    return microseconds.cast(pl.Datetime("us", zone) if zone else _TYPES[kind])


def local_days(times: Array, kind: Kind, zone: str | None) -> Array:
    """Dates or timestamps as days since 1970 on the clocks of their zone, with the time of day as a fraction."""
    if kind == "date":
        return times
    if zone:
        times = wall_clock(as_series(typed(times, kind, zone))).cast(pl.Int64).to_numpy() / 1e6
    return times / SECONDS_A_DAY


def calendar_part(part: str, days: Array) -> Column:
    """The year as a number, or another part as a factor. Weeks begin with Monday, which is 1."""
    missing = np.isnan(days)
    hours = np.floor(np.where(missing, 0, days) * 24 + 1e-9).astype(np.int64)
    if part in ("hour", "weekday"):
        codes = hours % 24 if part == "hour" else (hours // 24 + 3) % 7
    else:
        months = months_of(hours // 24)
        if part == "year":
            return np.where(missing, np.nan, 1970 + months // 12)
        codes = months % 12 // (3 if part == "quarter" else 1)
    return _factor(np.where(missing, -1, codes), list(map(str, _VALUES[part])))


def equal_bins(x: Array, count: object) -> Array:
    """The breaks of `cut(x, 4)`. As in R, the outer two lie a thousandth of the range beyond the data."""
    count = whole_number("The number of bins", count, 2, _MOST_BINS)
    finite = x[np.isfinite(x)]
    if not len(finite) or not np.ptp(finite):
        raise LinealError("The column is constant, so it cannot be cut into bins.")
    breaks = np.linspace(finite.min(), finite.max(), count + 1)
    breaks[[0, -1]] += np.ptp(finite) / 1000 * np.array([-1, 1])
    return breaks


def cut(x: Array, breaks: Array, shown: Sequence[str], labels: Any, right: object, include_lowest: object) -> Column:
    """Each value's bin, which is missing outside the breaks. `shown` are the breaks as the labels write them."""
    if len(breaks) < 2 or not (np.diff(breaks) > 0).all():
        raise LinealError("The breaks must be two or more values that rise, as in cut(age, [0, 18, 65, Inf]).")
    right = flag("right", right)
    codes = np.searchsorted(breaks, x, side="left" if right else "right") - 1
    names = [f"({low},{high}]" if right else f"[{low},{high})" for low, high in itertools.pairwise(shown)]
    if flag("include_lowest", include_lowest):
        end = 0 if right else len(names) - 1
        codes[x == breaks[0 if right else -1]] = end
        names[end] = f"[{names[end][1:-1]}]"
    if labels is not None:
        if not isinstance(labels, list) or not len(labels) == len(set(map(str, labels))) == len(names):
            raise LinealError(f"labels must be a list of {len(names)} different names, one for each bin.")
        names = list(map(str, labels))
    return _factor(np.where(codes < len(names), codes, -1), names)


def written(breaks: Array) -> list[str]:
    """The breaks with six significant digits, or with all if those do not tell them apart."""
    short = [f"{each:.6g}" for each in breaks]
    return short if len(set(short)) == len(short) else list(map(repr, breaks.tolist()))


def _factor(codes: Array, names: Sequence[str]) -> pl.Series:
    """A code of -1 is a missing value."""
    return pl.Series([*names, None], dtype=pl.Enum(names))[codes % (len(names) + 1)]
