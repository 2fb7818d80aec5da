"""One column of a batch: what kind it is, and its values as numbers or as labels."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lineal.errors import LinealError
from lineal.numerics.arrays import Mask
from lineal.sources import serial

# Plain numbers and booleans may be NumPy arrays, of any stride; everything else is a polars series.
Column: TypeAlias = NDArray[Any] | pl.Series
Kind = Literal["number", "float32", "flag", "date", "timestamp", "duration", "text", "category", "other"]

_KINDS: dict[type, Kind] = {
    pl.Float32: "float32",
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
_TICKS_A_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}
_SECONDS_A_DAY = 86_400
_MOST_FOR_ENUM = 10_000  # polars checks all categories of an Enum whenever it is asked for the type.
_WORTH_FILLING = 10_000  # Rows.
_PLAIN = {pl.Float64, pl.Int64, pl.Float32, pl.Int32}


def kind_of(column: Column) -> Kind:
    if isinstance(column, np.ndarray):
        return "flag" if column.dtype == np.bool_ else "float32" if column.dtype == np.float32 else "number"
    return kind_of_dtype(column.dtype)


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
    """A list, array or series from any library as a column, without a copy where possible."""
    if isinstance(values, pl.Series):
        return values
    if type(values).__module__.startswith("pandas"):
        return _from_pandas(name, values)
    if isinstance(values, np.ma.MaskedArray):
        return as_series(as_column(name, values.data)).scatter(np.flatnonzero(values.mask), None)
    if isinstance(values, np.ndarray):
        if values.ndim != 1:
            raise LinealError(f"Column {name!r} must have one dimension; its shape is {values.shape}.")
        if values.dtype.kind in "fiub":
            return values
        if values.dtype.kind in "mM" and np.datetime_data(values.dtype)[0] not in ("D", *_TICKS_A_SECOND):
            values = values.astype(f"{values.dtype.kind}8[us]")
        if values.dtype.kind == "O":
            values = values.tolist()
    if isinstance(values, str | bytes) or not hasattr(values, "__len__"):
        raise LinealError(f"Column {name!r} must be a list or an array of values; got {values!r}.")
    if isinstance(values, list | tuple):
        values = [None if isinstance(value, float) and value != value else value for value in values]
    try:
        return pl.Series(name, values, strict=False)
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise LinealError(f"Column {name!r} does not hold plain numbers, text or dates: {error}") from None


def _from_pandas(name: str, values: Any) -> Column:
    dtype = values.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return as_column(name, values.to_numpy())
    values = getattr(values, "array", values)
    if dtype.name == "category":
        categories = dtype.categories
        is_range = categories.dtype.name.startswith(("interval", "period"))
        declared = as_text(as_column(name, list(map(str, categories)) if is_range else categories))
        codes = pl.Series(name, values.codes).set(pl.Series(values.codes < 0), None)
        if len(declared) > _MOST_FOR_ENUM and declared.is_sorted():  # The order is then the default one.
            return declared.cast(pl.Categorical).gather(codes)
        return declared.cast(pl.Enum(declared.unique(maintain_order=True))).gather(codes)
    if dtype.name.startswith("period"):
        return as_column(name, values.to_timestamp().to_numpy())
    if dtype.name.startswith("interval"):
        return pl.Series(name, [None if gap else str(each) for each, gap in zip(values, values.isna(), strict=True)])
    if getattr(dtype, "tz", None) is not None and hasattr(values, "tz_convert"):
        return as_column(name, values.tz_convert(None).to_numpy())
    if hasattr(values, "_pa_array"):
        return pl.Series(name, values.__arrow_array__())
    if dtype.kind in "fiub":
        filled = pl.Series(name, values.to_numpy(dtype=dtype.numpy_dtype, na_value=0))
        return filled.scatter(np.flatnonzero(values.isna()), None)
    objects = values.to_numpy(dtype=object, na_value=None).tolist()
    try:
        return pl.Series(name, objects, dtype=pl.String) if isinstance(objects[0], str) else as_column(name, objects)
    except (TypeError, IndexError):
        return as_column(name, objects)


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


def as_numbers(column: Column, kind: Kind, name: str, place: Callable[[int], str]) -> NDArray[Any]:
    """The values, with NaN for missing, in the units of `kind`: days for dates, seconds for timestamps."""
    if isinstance(column, pl.Series) and kind in ("date", "timestamp") and kind_of(column) == "text":
        column = _parsed(column, _parse_timestamps(column), "a date like 2025-03-31", name, place)
    if isinstance(column, np.ndarray):
        return column
    dtype = column.dtype
    if type(dtype) in _PLAIN:
        return as_array(column)
    found = kind_of_dtype(dtype)
    if found in ("text", "category"):
        text = column.cast(pl.String).str.strip_chars()
        if kind == "flag":
            text = text.str.to_lowercase().replace({"true": "1", "false": "0"})
        return _parsed(column, text.cast(pl.Float64, strict=False), "a number", name, place).to_numpy()
    if found in ("date", "timestamp", "duration"):
        if kind not in ("date", "timestamp", "duration"):
            raise LinealError(f"Column {name!r} holds a {found}, but the model was fitted with plain numbers there.")
        ticks = column.to_physical().cast(pl.Float64).to_numpy()
        if found == "date":
            return ticks if kind == "date" else ticks * _SECONDS_A_DAY
        return ticks / (_TICKS_A_SECOND[getattr(dtype, "time_unit", "ns")] * (_SECONDS_A_DAY if kind == "date" else 1))
    if found == "other":
        raise LinealError(f"Column {name!r} holds {dtype}; a model needs numbers, text, booleans or dates.")
    return column.cast(pl.Float64).to_numpy()


def _parse_timestamps(text: pl.Series) -> pl.Series:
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
    if dtype == pl.Boolean:
        return series.cast(pl.String).str.to_titlecase()
    if dtype == pl.Datetime:
        return series.dt.to_string("%Y-%m-%d %H:%M:%S%.f").str.strip_suffix(" 00:00:00")
    if dtype == pl.Duration:
        return series.dt.to_string("iso")
    if dtype.is_float():
        return serial.shortest_text(series)
    return series.cast(pl.String)


def missing_in(column: Column) -> Mask | None:
    """Which values are missing, or None where none is."""
    if isinstance(column, pl.Series):
        if not column.dtype.is_float():
            return column.is_null().to_numpy() if column.has_nulls() else None
        column = as_array(column)
    if column.dtype.kind != "f":
        return None
    missing: Mask = np.isnan(column)
    return missing if missing.any() else None


def filtered(column: Column, keep: Mask) -> Column:
    return column[keep] if isinstance(column, np.ndarray) else column.filter(pl.Series(keep))


def joined(pieces: Sequence[Column]) -> pl.Series:
    """One column from its pieces; as text if no other type holds all their values."""
    each = [as_series(piece) for piece in pieces]
    types = {piece.dtype for piece in each if piece.null_count() < len(piece)} or {each[0].dtype}
    if len(types) == 1:
        (dtype,) = types
        each = [
            piece if piece.dtype == dtype else pl.Series(dtype=dtype).extend_constant(None, len(piece))
            for piece in each
        ]
    elif not all(dtype.is_numeric() for dtype in types) or any(map(_outgrows_floats, each)):
        each = list(map(as_text, each))
    return serial.concat([piece.to_frame("v") for piece in each], "vertical_relaxed", rechunk=True).to_series()


def _outgrows_floats(series: pl.Series) -> bool:
    return series.dtype.is_integer() and bool((series.cast(pl.Float64).abs() >= 2**53).any())
