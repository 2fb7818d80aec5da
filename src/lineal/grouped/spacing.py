"""Which rows each rolling or expanding window holds."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from lineal.errors import LinealError, counted
from lineal.formula.levels import UNSEEN
from lineal.numerics.arrays import Array, Codes
from lineal.rows.grouping import Grouping
from lineal.runtime.forks import require_polars_threads
from lineal.schema import saved
from lineal.sources.columns import Kind, as_numbers
from lineal.sources.source import Table
from lineal.sources.times import SECONDS_A_DAY

_PERIOD = re.compile(r"(?:0*[1-9]\d{0,8}(?:ms|mo|s|m|h|d|w|q|y))+")
_MONTHS = re.compile(r"(?:\d+(?:mo|q|y))+")


class Placed(NamedTuple):
    """`rows` puts a table in order. The other arrays are for the ordered rows; a window is `starts[w]:stops[w]`."""

    rows: Codes
    groups: Codes
    times: Array | None
    kind: Kind | None
    ends: Codes  # Where a window that ends with each row stops: after the rows tied with it.
    starts: Codes
    stops: Codes
    notices: list[str]


@saved("windows.spacing", "window order min_rows step")
@dataclass(frozen=True)
class Spacing:
    """`window` is a number of rows, a period such as "30d", or None for all rows so far."""

    window: int | str | None
    order: str | None = None
    min_rows: int | None = None
    step: int = 1

    def __post_init__(self) -> None:
        is_period = isinstance(self.window, str)
        if isinstance(self.window, str) and not _PERIOD.fullmatch(self.window):
            raise LinealError(
                f"window must be a number of rows, or a period such as '30d' or '6mo'; got {self.window!r}."
            )
        if self.window is not None and not is_period:
            self._as_whole_number("window")
        if self.min_rows is not None:
            self._as_whole_number("min_rows")
        self._as_whole_number("step")
        if not isinstance(self.order, str) and (is_period or self.order is not None):
            raise LinealError(f"order must name the column {'of dates' if is_period else 'that orders the rows'}.")
        if isinstance(self.window, int) and (self.min_rows or 0) > self.window:
            raise LinealError(f"min_rows is {self.min_rows}, more than the window's {self.window} rows.")

    def _as_whole_number(self, name: str) -> None:
        """Check a field that counts rows, and store it as a Python integer."""
        value = getattr(self, name)
        if isinstance(value, bool) or not isinstance(value, int | np.integer) or not 1 <= value < 2**62:
            raise LinealError(f"{name} must be a whole number from 1; got {value!r}.")
        object.__setattr__(self, name, int(value))

    def placed(self, table: Table, grouping: Grouping | None, fewest: int) -> Placed:
        """Order the rows and find the windows. `fewest` is the default `min_rows` of a window of no fixed length."""
        groups = np.zeros(table.rows, dtype=int) if grouping is None else grouping.codes(table)
        times, kind = self._times(table)
        if times is None:
            rows = np.flatnonzero(groups != UNSEEN)
            rows = rows[np.lexsort([groups[rows]])]
        else:
            rows = np.flatnonzero((groups != UNSEEN) & ~np.isnan(times))
            rows = rows[np.lexsort([times[rows], groups[rows]])]
            times = times[rows]
        groups = groups[rows]
        ends = np.arange(1, len(rows) + 1)
        notices = []
        if times is not None and (tied := (np.diff(times) == 0) & (np.diff(groups) == 0)).any():
            if isinstance(self.window, int):
                notices.append(f"Rows with the same {self.order} keep the data's order, so a window may split them.")
            else:
                ends = np.minimum.accumulate(np.where(np.append(tied, False), len(rows), ends)[::-1])[::-1]
        stops = ends[np.diff(ends, append=-1) != 0]
        starts = np.searchsorted(groups, groups[stops - 1])
        if isinstance(self.window, int):
            starts = np.maximum(starts, stops - self.window)
        elif self.window is not None and times is not None:
            starts = self._period_starts(self.typed(times, kind), groups, stops)
        least = self.min_rows or (self.window if isinstance(self.window, int) else fewest)
        chosen = np.flatnonzero(stops - starts >= least)
        if not len(chosen):
            most = counted((stops - starts).max(), "row")
            raise LinealError(f"No window has {counted(least, 'row')}; the longest has {most}. Lower min_rows.")
        owners = groups[stops[chosen] - 1]
        if grouping is not None and (short := len(grouping) - len(np.unique(owners))):
            notices.append(f"No window has {counted(least, 'row')} in {counted(short, 'group')}.")
        chosen = chosen[(np.arange(len(owners)) - np.searchsorted(owners, owners)) % self.step == 0]
        return Placed(rows, groups, times, kind, ends, starts[chosen], stops[chosen], notices)

    @staticmethod
    def typed(times: Array, kind: Kind | None) -> pl.Series:
        """Numbers as the dates, timestamps or integers that they stand for."""
        if kind == "date":
            return pl.Series(times.astype(np.int32)).cast(pl.Date)
        if kind == "timestamp":
            return pl.Series(np.rint(times * 1e6).astype(np.int64)).cast(pl.Datetime("us"))
        return pl.Series(times.astype(np.int64) if ((times % 1 == 0) & (np.abs(times) < 2**53)).all() else times)

    def _times(self, table: Table) -> tuple[Array | None, Kind | None]:
        if self.order is None:
            return None, None
        kind = table.kind(self.order)
        is_text = kind in ("text", "category")  # The order of text is seldom that of time, so it must hold dates.
        kind = "timestamp" if is_text else kind
        times = as_numbers(table.columns[self.order], kind, self.order, table.place).astype(float)
        if np.isinf(times).any():
            raise LinealError(f"Column {self.order!r} is infinite in {table.place(int(np.isinf(times).argmax()))}.")
        if isinstance(self.window, str) and kind not in ("date", "timestamp"):
            raise LinealError(f"A window of {self.window} needs dates, and {self.order!r} holds numbers.")
        if is_text and not np.nansum(times % SECONDS_A_DAY):  # No value has a time of day.
            return times / SECONDS_A_DAY, "date"
        return times, kind

    def _period_starts(self, times: pl.Series, groups: Codes, stops: Codes) -> Codes:
        """Each window's first row: the first of its group that is later than its last less the period."""
        require_polars_threads()
        times = times.cast(pl.Datetime("us"))
        back = times[stops - 1].dt.offset_by(f"-{self.window}")
        if _MONTHS.fullmatch(str(self.window)) and _stand_for_months(times):
            back = back.dt.truncate("1mo").dt.offset_by("1mo").dt.offset_by("-1us")
        since = back.to_physical().to_numpy()
        distinct, ranks = np.unique(times.to_physical().to_numpy(), return_inverse=True)
        first = groups[stops - 1] * len(distinct) + np.searchsorted(distinct, since, side="right")
        # A month back from the 31st and the 30th can be the same day, which would let a later window start earlier.
        return np.maximum.accumulate(np.searchsorted(groups * len(distinct) + ranks, first))


def _stand_for_months(times: pl.Series) -> bool:
    """Whether all fall in the last week of a month, or all in the first, as month ends and first working days do."""
    days = times.dt.day()
    return bool((days <= 7).all() or (times.dt.month_end().dt.day() - days < 7).all())
