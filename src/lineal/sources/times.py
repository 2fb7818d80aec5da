"""Dates and timestamps: which timestamps are dates, and what a time zone means to a model."""

import polars as pl

from lineal.errors import LinealError
from lineal.runtime.forks import polars_threads_lost

SECONDS_A_DAY = 86_400
TICKS_A_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}


def zone_of(column: object) -> str:
    """The name of a column's time zone, or an empty string if it has none."""
    return getattr(getattr(column, "dtype", None), "time_zone", None) or ""


def wall_clock(times: pl.Series) -> pl.Series:
    """The times as a clock in their own zone shows them, with no zone."""
    if not zone_of(times):
        return times
    if polars_threads_lost():
        offsets = pl.Series([time and time.utcoffset() for time in times], dtype=pl.Duration("us"))
        return pl.Series(times.name, in_utc(times).to_numpy() + offsets.to_numpy())
    return times.dt.replace_time_zone(None)


def in_utc(times: pl.Series) -> pl.Series:
    """The times as a clock in UTC shows them, with no zone."""
    return times.cast(pl.Int64).cast(pl.Datetime(getattr(times.dtype, "time_unit", "us"))) if zone_of(times) else times


def all_midnights(times: pl.Series) -> bool:
    """Whether no timestamp has a time of day in its own zone, so that the column holds dates."""
    if times.dtype == pl.Date:
        return True
    day = SECONDS_A_DAY * TICKS_A_SECOND[getattr(times.dtype, "time_unit", "us")]
    times = times.drop_nulls() if times.has_nulls() else times
    heads = (times.head(64), times)  # The first few settle it for most columns that have times of day.
    return not any((wall_clock(some).cast(pl.Int64).to_numpy() % day).any() for some in heads)


def holds_dates(query: pl.LazyFrame, name: str) -> bool:
    """`all_midnights` for a timestamp column of a lazy frame."""
    timed = pl.selectors.by_name(name).as_expr().dt.time().to_physical() != 0
    return query.select(timed.alias("timed")).filter("timed").head(1).collect().is_empty()


def in_zone(times: pl.Series, zone: str | None, name: str, *, as_dates: bool) -> pl.Series:
    """Timestamps as a model counts them: dates by the calendar of its `zone`, and other times in UTC.

    `zone` is empty for a model whose times had none, and None where that is not known. A time with a zone and a
    time without one cannot be compared, so that is an error unless they are plain dates.
    """
    given = zone_of(times)
    differ = zone is not None and bool(given) != bool(zone) and times.null_count() < len(times)
    if differ and not (as_dates and all_midnights(times)):
        these = "a time zone" if given else "no time zone"
        fitted = f"the time zone {zone}" if zone else "none"
        raise LinealError(
            f"Column {name!r} has {these} here, but the model's rows have {fitted}. Give both a time zone, or neither."
        )
    if not as_dates:
        return in_utc(times)
    if given and zone and not all_midnights(times):
        times = times.dt.convert_time_zone(zone)
    return wall_clock(times)
