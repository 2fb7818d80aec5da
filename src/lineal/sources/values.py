"""From a list of Python or NumPy values to a column.

The column's type depends on all the values, never on their order. Values that no one type holds are an error.
"""

import datetime as dt
import enum
import numbers
import uuid
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl

from lineal.errors import LinealError

_EXACT_IN_A_FLOAT = 2**53
_MISSING_TYPES = ("NAType", "NaTType", "MaskedConstant")  # By name, so that pandas need not be imported.
_NOUNS: tuple[tuple[Any, str], ...] = (
    (str, "text"),
    (int | float, "a number"),
    (dt.date, "a date"),
    (dt.timedelta, "a duration"),
    (dt.time, "a time of day"),
    (object, "another kind of value"),
)


def series_of(name: str, values: Sequence[Any]) -> pl.Series:
    """The values as one column, in which `None`, NaN, NaT and pandas' NA are missing."""
    types = set(map(type, values)) - {type(None)}
    if types == {str}:
        return pl.Series(name, values)
    if str in types:
        return pl.Series(name, [value if type(value) is str else _written(_plain(value)) for value in values])
    if types and types <= {float, np.float64}:
        return pl.Series(name, np.array(values, dtype=float), nan_to_null=True)
    if types == {np.float32}:
        return pl.Series(name, np.array(values, dtype=np.float32), nan_to_null=True)
    if not types <= {str, int, bool, dt.date, dt.datetime, dt.timedelta}:
        values = [_plain(value) for value in values]
        types = set(map(type, values)) - {type(None)}
    if not types:
        return pl.Series(name, values)
    if str in types:
        return series_of(name, values)
    if len({_noun(each) for each in types}) > 1:
        raise _mixture(name, values)
    if types <= {bool, int, float}:
        return _numbers(name, values, types)
    if dt.datetime in types:
        return _timestamps(name, values)
    try:
        return pl.Series(name, values)
    except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError) as error:
        raise LinealError(f"Column {name!r} does not hold plain numbers, text or dates: {error}") from None


def _plain(value: Any) -> Any:
    """The value as one of Python's own types, or None if it is missing."""
    if type(value) is float:
        return value if value == value else None
    if value is None or type(value) in (str, int, bool):
        return value
    if type(value).__name__ in _MISSING_TYPES:
        return None
    match value:
        case _ if isinstance(value, np.ndarray) and value.ndim == 0:
            return _plain(value[()])
        case np.datetime64() | np.timedelta64():
            return in_polars_units(np.array([value]), "us")[0].item()
        case np.floating() if value.itemsize < 8:
            return _plain(float(str(value)))  # The number as it was written: 0.1, not 0.10000000149.
        case np.bool_():
            return bool(value)
        case numbers.Integral():
            return int(value)
        case Decimal():
            if value.is_nan():
                return None
            return int(value) if value.is_finite() and value == int(value) else float(value)
        case numbers.Real():
            return _plain(float(value))
        case enum.Enum():
            return _plain(value.value)
        case str() | uuid.UUID():
            return str(value)
        case dt.datetime():
            return dt.datetime.combine(value.date(), value.timetz())
        case dt.timedelta():
            return dt.timedelta(value.days, value.seconds, value.microseconds)
    if type(value).__module__.startswith("pandas"):
        if hasattr(value, "to_timestamp"):
            return _plain(value.to_timestamp())
        if hasattr(value, "closed"):
            return str(value)
    return value


def in_polars_units(times: np.ndarray, finest: str = "ns") -> np.ndarray:
    """NumPy's dates or durations in a unit that polars has."""
    unit, step = np.datetime_data(times.dtype)
    if times.dtype.kind == "M" and unit in ("Y", "M", "W", "D"):
        return times.astype("M8[D]", copy=False)
    if unit in ("Y", "M"):
        raise LinealError("A duration in months or years has no fixed length. Give it as a number, or in days.")
    return times if step == 1 and unit in ("ms", "us", finest) else times.astype(f"{times.dtype.kind}8[us]")


def _numbers(name: str, values: Sequence[Any], types: set[type]) -> pl.Series:
    if types == {bool}:
        return pl.Series(name, values, pl.Boolean)
    present = [value for value in values if value is not None]
    largest = max(max(present), -min(present))
    if float in types and (largest < _EXACT_IN_A_FLOAT or any(value % 1 != 0 for value in present)):
        return pl.Series(name, np.array(values, dtype=float), nan_to_null=True)
    if largest >= 2**127:
        return pl.Series(name, [_written(value) for value in values], pl.String)
    integers = values if types == {int} else [None if value is None else int(value) for value in values]
    return pl.Series(name, integers, pl.Int64 if largest < 2**63 else pl.Int128)


def _timestamps(name: str, values: Sequence[Any]) -> pl.Series:
    """Dates among timestamps are midnights. Times in several zones are given in UTC."""
    times = [dt.datetime.combine(value, dt.time()) if type(value) is dt.date else value for value in values]
    zones = {time.tzinfo for time in times if time is not None}
    if zones == {None}:
        return pl.Series(name, times, pl.Datetime("us"))
    if None in zones:
        raise LinealError(f"Column {name!r} has times with a time zone and times without. Give all a zone, or none.")
    instants = [time and time.astimezone(dt.UTC).replace(tzinfo=None) for time in times]
    return in_named_zone(pl.Series(name, instants, pl.Datetime("us")), zones.pop() if len(zones) == 1 else dt.UTC)


def in_named_zone(utc: pl.Series, zone: Any) -> pl.Series:
    """Times in UTC with no zone, moved to the `tzinfo` of zoneinfo, pytz or dateutil. Other zones stay as UTC."""
    utc = utc.cast(pl.Datetime(getattr(utc.dtype, "time_unit", "us"), "UTC"))
    file = str(getattr(zone, "_filename", "")).rpartition("zoneinfo/")[2]
    key = getattr(zone, "key", None) or getattr(zone, "zone", None) or file
    if not key and (offset := zone.utcoffset(None)) and not offset % dt.timedelta(hours=1):
        key = f"Etc/GMT{-offset // dt.timedelta(hours=1):+}"
    try:
        return utc.dt.convert_time_zone(key or "UTC")
    except pl.exceptions.PolarsError:
        return utc


def _written(value: Any) -> str | None:
    """A value among text, as it would be written in a file."""
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, dt.datetime):
        return str(value).removesuffix(" 00:00:00")
    return None if value is None else str(value)


def _noun(kind: type) -> str:
    return next(noun for parent, noun in _NOUNS if issubclass(kind, parent))


def _mixture(name: str, values: Sequence[Any]) -> LinealError:
    """The error that points at the first value of the rarest kind."""
    rows: dict[str, list[int]] = {}
    for row, value in enumerate(values):
        if value is not None:
            rows.setdefault(_noun(type(value)), []).append(row)
    usual, *_, rare = sorted(rows, key=lambda noun: -len(rows[noun]))
    row = rows[rare][0]
    return LinealError(
        f"Column {name!r} has {rare} in row {row + 1:,}, {values[row]}, but {usual} in row {rows[usual][0] + 1:,}. "
        "Correct it or leave it empty."
    )
