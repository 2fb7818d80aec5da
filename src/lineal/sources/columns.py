"""One column of a batch: what kind it is, and its values as numbers or as labels."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lineal.errors import LinealError
from lineal.numerics.arrays import Mask
from lineal.runtime import serial
from lineal.runtime.forks import require_polars_threads
from lineal.sources.times import SECONDS_A_DAY, TICKS_A_SECOND, all_midnights, in_utc, in_zone, wall_clock, zone_of
from lineal.sources.values import in_named_zone, in_polars_units, series_of

# Plain numbers and booleans may be NumPy arrays, of any stride; everything else is a polars series.
Column: TypeAlias = NDArray[Any] | pl.Series
Kind = Literal["number", "float32", "flag", "date", "timestamp", "duration", "text", "category", "other"]

_KINDS: dict[type, Kind] = {
    pl.Float64: "number",
    pl.Int64: "number",
    pl.Float32: "float32",
    pl.Float16: "float32",
    pl.Boolean: "flag",
    pl.Date: "date",
    pl.Datetime: "timestamp",
    pl.Duration: "duration",
    pl.Time: "duration",
    pl.String: "text",
    pl.Categorical: "category",
    pl.Enum: "category",
    pl.Null: "number",
}
_MEASURES: dict[Kind, str] = {
    "number": "numbers",
    "float32": "numbers",
    "flag": "numbers",
    "date": "dates",
    "timestamp": "dates",
    "duration": "durations",
}
_MOST_FOR_ENUM = 10_000  # polars checks all categories of an Enum whenever it is asked for the type.
_WORTH_FILLING = 25_000  # Rows.
_FLOAT_TYPES = ({float}, {np.float64})  # A list of these, or of integers, needs no series, which is slow to make.
_PLAIN = {pl.Float64, pl.Int64, pl.Float32, pl.Int32}


def kind_of(column: Column) -> Kind:
    """The kind of a whole column. Timestamps that are all midnights are dates."""
    if isinstance(column, np.ndarray):
        if column.dtype == np.bool_:
            return "flag"
        return "float32" if column.dtype == np.float32 else "number"
    kind = kind_of_dtype(column.dtype)
    return "date" if kind == "timestamp" and all_midnights(column) else kind


def kind_of_dtype(dtype: pl.DataType) -> Kind:
    return _KINDS.get(type(dtype)) or ("number" if dtype.is_numeric() else "other")


def common_kind(name: str, kinds: Iterable[Kind]) -> Kind:
    """The kind of a column whose pieces have these kinds. It is the first one unless another holds more."""
    first, *others = found = list(dict.fromkeys(kinds))
    measures = {_MEASURES[kind] for kind in found if kind in _MEASURES}
    if len(measures) > 1:
        raise LinealError(f"Column {name!r} holds {' and '.join(sorted(measures))} in different parts of the data.")
    for narrow, wide in (("flag", "number"), ("flag", "float32"), ("number", "float32"), ("date", "timestamp")):
        if first == narrow and wide in others:
            first = others[others.index(wide)]
    return first


def as_column(name: str, values: Any) -> Column:
    """A list, array or series from any library as a column, without a copy where possible.

    Every value that a user gives in memory comes through here.
    """
    if isinstance(values, (list, tuple)):
        types = set(map(type, values))
        is_plain = types in _FLOAT_TYPES or (types == {int} and -(2**63) < min(values) <= max(values) < 2**63)
        return np.array(values) if is_plain else series_of(name, values)
    if isinstance(values, pl.Series):
        return series_of(name, values.to_list()) if values.dtype == pl.Object else values
    if isinstance(values, np.ndarray):
        return _from_numpy(name, values)
    library = type(values).__module__.partition(".")[0]
    if isinstance(values, str | bytes | Mapping | set | frozenset) or not hasattr(values, "__len__"):
        raise LinealError(f"Column {name!r} must be a list or an array of values; got {values!r:.60}.")
    if len(shape := getattr(values, "shape", ())) > 1:
        raise LinealError(f"Column {name!r} must have one dimension; its shape is {shape}.")
    if library == "pyarrow":
        return _from_arrow(name, values)
    if library == "pandas" or hasattr(values, "iloc"):
        return _from_pandas(name, values)
    return _from_numpy(name, np.asarray(values)) if hasattr(values, "__array__") else series_of(name, list(values))


def _from_numpy(name: str, values: NDArray[Any]) -> Column:
    if values.ndim != 1:
        raise LinealError(f"Column {name!r} must have one dimension; its shape is {values.shape}.")
    kind = values.dtype.kind
    if isinstance(values, np.ma.MaskedArray):
        if kind not in "fiub":
            return series_of(name, list(values))
        return as_series(_from_numpy(name, values.data)).clone().scatter(np.flatnonzero(values.mask), None)
    if not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    if kind == "f" and values.itemsize not in (4, 8):
        return values.astype(np.float32 if values.itemsize < 4 else np.float64)
    if kind in "fiub":
        return values
    if kind in "mM":
        return pl.Series(name, in_polars_units(values))
    return pl.Series(name, values) if kind == "U" else series_of(name, values.tolist())


def _from_arrow(name: str, values: Any) -> pl.Series:
    """An Arrow array. A dictionary of text declares the order of its levels, as it does for pandas and R."""
    series = pl.Series(name, values)
    if series.dtype != pl.Categorical:
        return series
    chunks = getattr(values, "chunks", [values])
    return with_order(series, merged_order([chunk.dictionary.drop_null().to_pylist() for chunk in chunks]))


def _from_pandas(name: str, values: Any) -> Column:
    dtype = values.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return _from_numpy(name, values.to_numpy())
    values = getattr(values, "array", values)
    if dtype.name == "category":
        categories = dtype.categories
        is_range = categories.dtype.name.startswith(("interval", "period"))
        declared = as_text(as_column(name, list(map(str, categories)) if is_range else categories))
        is_default_order = len(declared) > _MOST_FOR_ENUM and declared.is_sorted()
        category = pl.Categorical() if is_default_order else pl.Enum(list(dict.fromkeys(declared.to_list())))
        labels = declared.alias(name).append(pl.Series([None], dtype=pl.String))  # The code -1 takes the last.
        if len(values) <= serial.SHORT:
            return serial.taken(labels, values.codes).cast(category)
        return labels.cast(category).gather(values.codes)
    if dtype.name.startswith("Sparse"):
        if dtype.subtype.kind in "iub" and values.isna().any():
            return _from_numpy(name, values.astype(float).to_dense())
        return _from_numpy(name, np.asarray(values))
    if dtype.name.startswith("period"):
        return _from_numpy(name, values.to_timestamp().to_numpy())
    if getattr(dtype, "storage", "").startswith("pyarrow"):
        return _from_arrow(name, values.__arrow_array__())
    if (zone := getattr(dtype, "tz", None)) is not None:
        return in_named_zone(as_series(_from_numpy(name, values.tz_convert(None).to_numpy())), zone)
    if dtype.kind in "fiub" and hasattr(dtype, "numpy_dtype"):
        filled = pl.Series(name, values.to_numpy(dtype=dtype.numpy_dtype, na_value=0))
        return filled.scatter(np.flatnonzero(values.isna()), None)
    return series_of(name, np.asarray(values, dtype=object).tolist())


def merged_order(orders: Sequence[Sequence[str]]) -> list[str]:
    """One order of levels that agrees, as far as it can, with the order that each piece of a column declares."""
    if all(list(order) == sorted(order) for order in orders):
        return sorted({level for order in orders for level in order})
    longest, *others = sorted(orders, key=len, reverse=True)
    merged, known = list(dict.fromkeys(longest)), set(longest)
    for order in others:
        waiting: list[str] = []
        for level in dict.fromkeys(order):
            if level not in known:
                waiting.append(level)
            elif waiting:
                place = merged.index(level)
                merged[place:place], waiting = waiting, []
        merged += waiting
        known.update(order)
    return merged


def with_order(labels: pl.Series, order: Sequence[str]) -> pl.Series:
    """The labels with their levels in this order, and after them any that the order lacks."""
    if list(order) == sorted(order):
        return labels
    text = labels.cast(pl.String)
    others = sorted(set(serial.unique(text.drop_nulls()).to_list()).difference(order))
    return text.cast(pl.Enum([*order, *others]))


def widened(singles: pl.Series) -> pl.Series:
    """float32 values as the float64 values that were written: 0.1, not 0.10000000149."""
    return singles.cast(pl.String).cast(pl.Float64)


def as_series(column: Column) -> pl.Series:
    return pl.Series(column, nan_to_null=True) if isinstance(column, np.ndarray) else column


def as_view(column: Column) -> Column:
    """As an array where that takes no copy: an array is much quicker to slice."""
    if isinstance(column, np.ndarray) or column.dtype != pl.Float64 or column.n_chunks() > 1 or column.has_nulls():
        return column
    return column.to_numpy()


def as_array(series: pl.Series, *, writable: bool = False) -> NDArray[Any]:
    """`series.to_numpy()`, which is ten times slower where it has to turn nulls into NaN itself."""
    if series.has_nulls() and len(series) > _WORTH_FILLING and series.dtype in (pl.Float64, pl.Int64):
        series = serial.filled(series.cast(pl.Float64), np.nan)
    return series.to_numpy(writable=writable)


def as_numbers(
    column: Column, kind: Kind, name: str, place: Callable[[int], str], zone: str | None = None
) -> NDArray[Any]:
    """The values, with NaN for missing, in the units of `kind`: days for dates, seconds for timestamps.

    `zone` is the time zone that the model knows the column by, as `in_zone` takes it.
    """
    if isinstance(column, np.ndarray):
        return column
    dtype = column.dtype
    if type(dtype) in _PLAIN:
        return as_array(column)
    found = kind_of_dtype(dtype)
    if found in ("text", "category") and kind in ("date", "timestamp"):
        text = column.cast(pl.String)
        column = _parsed(text, _parse_timestamps(text), "a date like 2025-03-31", name, place)
        dtype, found = column.dtype, "timestamp"
    if found in ("text", "category"):
        text = serial.stripped(column.cast(pl.String))
        if kind == "flag":
            text = flags_as_digits(text)
        return _parsed(column, text.cast(pl.Float64, strict=False), "a number", name, place).to_numpy()
    if found in ("date", "timestamp", "duration"):
        if _MEASURES.get(kind) != _MEASURES[found]:
            fitted = _MEASURES[kind] if kind in ("date", "timestamp", "duration") else "plain numbers"
            raise LinealError(f"Column {name!r} holds a {found}, but the model was fitted with {fitted} there.")
        if found != "duration":
            column = in_zone(column, zone, name, as_dates=kind == "date")
        ticks = column.cast(pl.Int64).cast(pl.Float64).to_numpy()
        if found == "date":
            return ticks if kind == "date" else ticks * SECONDS_A_DAY
        return ticks / (TICKS_A_SECOND[getattr(dtype, "time_unit", "ns")] * (SECONDS_A_DAY if kind == "date" else 1))
    if found == "other":
        raise LinealError(f"Column {name!r} holds {dtype}; a model needs numbers, text, booleans or dates.")
    return column.cast(pl.Float64).to_numpy()


def as_labels(
    column: Column, kind: Kind | None, name: str, zone: str | None, labels: Mapping[str, str] | None
) -> Column:
    """The values as a model's levels name them: times in the model's `zone`, and codes by their value `labels`."""
    if kind in ("date", "timestamp") and isinstance(column, pl.Series) and column.dtype == pl.Datetime:
        if zone is None:  # A model saved in format 1 knows no zones, and its levels are what the column's clock shows.
            return wall_clock(column)
        return in_zone(column, zone, name, as_dates=kind == "date")
    if kind != "category" or not labels:
        return column
    if kind_of(column) in ("text", "category"):  # Text that is both a code and a label is the label.
        known = set(labels.values())
        labels = {code: label for code, label in labels.items() if code not in known}
        if isinstance(column.dtype, pl.Enum) and labels.keys().isdisjoint(column.dtype.categories):
            return column
    return serial.replaced(as_text(column), labels)


def flags_as_digits(text: pl.Series) -> pl.Series:
    """The text in lower case, with 1 for true and 0 for false."""
    return serial.replaced(text.str.to_lowercase(), {"true": "1", "false": "0"})


def _parse_timestamps(text: pl.Series) -> pl.Series:
    require_polars_threads()
    try:
        return text.str.to_datetime(strict=False).set(~text.str.contains(r"^\d{4}-").fill_null(False), None)
    except pl.exceptions.PolarsError:
        return text.clear(len(text)).cast(pl.Datetime)


def _parsed(text: pl.Series, parsed: pl.Series, wanted: str, name: str, place: Callable[[int], str]) -> pl.Series:
    if parsed.null_count() > text.null_count():
        row = (parsed.is_null() & text.is_not_null()).arg_true()[0]
        raise LinealError(
            f"Column {name!r} has {text[row]!r} in {place(row)}, which is not {wanted}. Correct it or leave it empty."
        )
    return parsed


def as_text(column: Column) -> pl.Series:
    """The values as a reader would write them: 3 for 3.0, True, 2025-03-31."""
    series = as_series(column)
    dtype = series.dtype
    if isinstance(dtype, pl.String):
        return series
    if dtype == pl.Boolean:
        return series.cast(pl.String).str.to_titlecase()
    if dtype == pl.Datetime:
        return serial.without_suffix(in_utc(series).dt.to_string("%Y-%m-%d %H:%M:%S%.f"), " 00:00:00")
    if dtype == pl.Duration:
        return series.dt.to_string("iso")
    if dtype.is_float():
        return serial.shortest_text(series)
    return series.cast(pl.String)


def missing_in(column: Column) -> Mask | None:
    """Which values are missing, or None where none is."""
    if isinstance(column, pl.Series):
        if not column.dtype.is_float():
            return serial.nulls_in(column) if column.has_nulls() else None
        column = as_array(column)
    if column.dtype.kind != "f":
        return None
    missing: Mask = np.isnan(column)
    return missing if missing.any() else None


def sliced(column: Column, start: int, stop: int) -> Column:
    return column[start:stop] if isinstance(column, np.ndarray) else column.slice(start, stop - start)


def filtered(column: Column, keep: Mask) -> Column:
    return column[keep] if isinstance(column, np.ndarray) else column.filter(pl.Series(keep))


def joined(pieces: Sequence[Column]) -> pl.Series:
    """One column from its pieces."""
    each = in_one_type([as_series(piece) for piece in pieces])
    return serial.concat([piece.to_frame("v") for piece in each], rechunk=True).to_series()


def in_one_type(pieces: Sequence[pl.Series]) -> list[pl.Series]:
    """The pieces of a column in a type that holds all their values; as text if no other does."""
    filled = [piece for piece in pieces if piece.null_count() < len(piece)] or [pieces[0]]
    types = [piece.dtype for piece in filled]  # Not a set: hashing an enum walks its categories in Python.
    dtype = types[0] if types.count(types[0]) == len(types) else _common_type(filled)

    def converted(piece: pl.Series) -> pl.Series:
        if piece.dtype == dtype:
            return piece
        if piece.null_count() == len(piece):
            return pl.Series(piece.name, dtype=dtype).extend_constant(None, len(piece))
        if dtype in (pl.String, pl.Enum):
            return as_text(piece).cast(dtype)
        return widened(piece) if piece.dtype == pl.Float32 else piece.cast(dtype)

    return list(map(converted, pieces))


def _common_type(pieces: Sequence[pl.Series]) -> pl.DataType:
    types = [piece.dtype for piece in pieces]
    if all(dtype.is_numeric() or dtype == pl.Boolean for dtype in types) and not any(map(_outgrows_floats, pieces)):
        return pl.Int64() if all(dtype.is_integer() or dtype == pl.Boolean for dtype in types) else pl.Float64()
    if all(dtype in (pl.Date, pl.Datetime) for dtype in types):
        zones = list(dict.fromkeys(map(zone_of, pieces)))
        if len(zones) > 1 and "" in zones:
            raise LinealError("A column has a time zone in some parts of the data and none in others. Give all one.")
        return pl.Datetime("us", zones[0] or None)
    if all(dtype == pl.Duration for dtype in types):
        return pl.Duration("us")
    orders = [dtype.categories.to_list() for dtype in types if isinstance(dtype, pl.Enum)]
    if not orders or (order := merged_order(orders)) == sorted(order):
        return pl.String()
    others = {label for piece in pieces if piece.dtype != pl.Enum for label in as_text(serial.unique(piece))}
    return pl.Enum([*order, *sorted(others.difference(order, [None]))])


def _outgrows_floats(series: pl.Series) -> bool:
    return series.dtype.is_integer() and bool((series.cast(pl.Float64).abs() >= 2**53).any())
