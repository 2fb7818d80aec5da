"""What one step in time is, for a column of numbers, dates or timestamps."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from lineal.errors import LinealError, counted
from lineal.numerics.arrays import Array, Codes, Mask
from lineal.schema import saved

Unit = Literal["number", "month", "day", "weekday", "microsecond"]

_SHORTEST_MONTH = 25  # Days, between the first or the last working days of two months.
_SLACK = 0.1  # Of a step, by which a time such as 1949.083 may have been rounded.
_FEWEST_WEEKDAYS = 6  # So many days with no weekend among them are no accident.
_END = 31


@saved("clock", "unit step origin size day skips_weekends")
@dataclass(frozen=True)
class Clock:
    """Turns times into whole numbers of a `unit`, called ticks. One period is `step` ticks.

    Times are numbers, dates in days, or timestamps in seconds.
    """

    unit: Unit
    step: int = 1
    origin: float = 0.0  # For numbers: the time of tick 0, and the length of a tick.
    size: float = 1.0
    day: int = 1  # For months: the day on which their dates fall, or 31 for the last.
    skips_weekends: bool = False  # For months: whether their dates are the first or the last working days.

    @staticmethod
    def of(times: Array, follows: Mask, kind: str, name: str) -> Clock:
        """The clock that suits times in order within their units. `follows` marks those after their unit's first."""
        if kind == "date":
            clock = _calendar(times, follows)
        elif kind in ("timestamp", "duration"):
            clock = Clock("microsecond")
        else:
            clock = _numbers(times, follows, name)
        gaps = np.diff(clock.ticks(times)[0])[follows[1:]]
        if not len(gaps):
            return clock
        least = int(gaps.min())
        step = least if not (gaps % least).any() else int(np.gcd.reduce(gaps))
        if step < least and clock.unit != "number":
            raise _irregular(name)
        return replace(clock, step=step)

    def ticks(self, times: Array) -> tuple[Codes, Mask]:
        """Each time's tick, and whether it falls on one."""
        if self.unit == "number":
            exact = (times - self.origin) / self.size
            nearest = np.rint(exact)
            return nearest.astype(np.int64), np.abs(exact - nearest) <= _SLACK
        every = np.ones(len(times), dtype=bool)
        if self.unit == "microsecond":
            return np.rint(times * 1e6).astype(np.int64), every
        days = np.floor(times).astype(np.int64)
        if self.unit == "weekday":
            weeks, day = np.divmod(days + 3, 7)  # 1970 began on a Thursday.
            return 5 * weeks + day, day < 5
        return (months_of(days) if self.unit == "month" else days), every

    def times(self, ticks: Codes) -> Array:
        """The time of each tick."""
        if self.unit == "number":
            return self.origin + self.size * ticks
        if self.unit == "month":
            days = np.minimum(_first_days(ticks) + self.day, _first_days(ticks + 1)) - 1
            if self.skips_weekends:
                days = np.busday_offset(days.astype("datetime64[D]"), 0, "backward" if self.day == _END else "forward")
            return days.astype(np.int64).astype(float)
        if self.unit == "weekday":
            return 7.0 * (ticks // 5) + ticks % 5 - 3
        return ticks / (1e6 if self.unit == "microsecond" else 1.0)

    def __str__(self) -> str:
        if self.unit == "number":
            return f"{self.step * self.size:g}"
        lengths = {"month": {"year": 12, "quarter": 3}, "day": {"week": 7}}.get(self.unit, {})
        if self.unit == "microsecond":
            lengths = {"day": 86_400 * 10**6, "hour": 3600 * 10**6, "minute": 60 * 10**6, "second": 10**6}
        word, length = next(((w, n) for w, n in lengths.items() if self.step % n == 0), (self.unit, 1))
        return counted(self.step // length, word)


def _numbers(times: Array, follows: Mask, name: str) -> Clock:
    """Whole numbers are their own ticks. Others, such as years with fractions, are counted in their least gap."""
    if (times == np.rint(times)).all():
        return Clock("number")
    distinct = np.unique(times)
    gaps = np.diff(distinct)
    gaps = gaps[gaps > 1e-12 * np.abs(distinct).max()]
    if not len(gaps):
        return Clock("number", origin=float(distinct[0]))
    shortest = gaps[gaps < 1.5 * gaps.min()].mean()
    size = gaps.sum() / np.rint(gaps / shortest).sum()
    clock = Clock("number", origin=float(distinct[0]), size=float(size))
    if not clock.ticks(distinct)[1].all() or not np.diff(clock.ticks(times)[0])[follows[1:]].all():
        raise _irregular(name)
    return clock


def _calendar(times: Array, follows: Mask) -> Clock:
    """Dates step by months where they keep their place in the month, and by weekdays where they skip weekends."""
    days = np.floor(times).astype(np.int64)
    gaps = np.diff(days)[follows[1:]]
    if not len(gaps):
        return Clock("day")
    if gaps.min() >= _SHORTEST_MONTH:
        months = months_of(days)
        day = days - _first_days(months) + 1
        is_end = days + 1 == _first_days(months + 1)
        keeps_place = is_end.all() or not np.diff(day)[follows[1:]].any()
        if np.diff(months)[follows[1:]].all() and (keeps_place or (gaps % gaps.min()).any()):
            if not keeps_place and ((days + 3) % 7 < 5).all() and (day.min() >= _SHORTEST_MONTH or day.max() <= 5):
                return Clock("month", day=_END if day.min() >= _SHORTEST_MONTH else 1, skips_weekends=True)
            return Clock("month", day=_END if is_end.all() else int(np.bincount(day).argmax()))
    if gaps.min() == 1 and np.ptp(days) >= _FEWEST_WEEKDAYS and ((days + 3) % 7 < 5).all():
        return Clock("weekday")
    return Clock("day")


def months_of(days: Codes) -> Codes:
    """Days since 1970 as whole months since then."""
    return days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)


def _first_days(months: Codes) -> Codes:
    return months.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)


def _irregular(name: str) -> LinealError:
    return LinealError(
        f"The times in {name!r} are not evenly spaced, so one step back has no meaning. "
        "Round them to their period, or number the periods and give that column as time=."
    )
