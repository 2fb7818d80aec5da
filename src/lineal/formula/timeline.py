"""Rows in the order of their units and times, and the row that lies so many steps from each."""

from __future__ import annotations

import numpy as np

from lineal.errors import LinealError
from lineal.numerics.arrays import Array, Codes, Mask

ABSENT = -1
_ROOM = 2**62


class Timeline:
    """`order` lists the rows that have a unit and a time. `units` and `ticks` are theirs, in that order."""

    def __init__(self, rows: int, order: Codes, units: Codes, ticks: Codes, step: int) -> None:
        self.rows, self.order, self.units, self.ticks, self.step = rows, order, units, ticks, step
        self._shifted: dict[int, Codes] = {}
        self._first = int(ticks.min()) if len(ticks) else 0
        offsets = ticks - self._first
        divisor = 1 if step == 1 else int(np.gcd.reduce(offsets, initial=step))
        self._divisor, self._stride = divisor, step // divisor
        offsets //= divisor
        self._width = int(offsets.max(initial=0)) + 1
        if self._width * (int(units.max(initial=0)) + 1) > _ROOM:
            raise LinealError("The times are too fine for so many units. Round them to their period.")
        self._keys = units * self._width + offsets

    def shifted(self, steps: int) -> Codes:
        """For each row, the row of its unit so many steps later; `ABSENT` where there is none."""
        if steps not in self._shifted:
            distance = max(min(steps * self._stride, self._width), -self._width)
            wanted = self._keys + distance
            found = np.roll(self.order, -steps)  # That is the row wherever no gap lies between.
            is_found = (np.roll(self._keys, -steps) == wanted) & (np.roll(self.units, -steps) == self.units)
            doubtful = np.flatnonzero(~is_found)
            found[doubtful] = self.find(self.units[doubtful], self.ticks[doubtful] + distance * self._divisor)
            self._shifted[steps] = np.full(self.rows, ABSENT)
            self._shifted[steps][self.order] = found
        return self._shifted[steps]

    def find(self, units: Codes, ticks: Codes) -> Codes:
        """The row of each of these units at each of these ticks; `ABSENT` where there is none."""
        wanted = units * self._width + (ticks - self._first) // self._divisor
        found = np.minimum(np.searchsorted(self._keys, wanted), len(self._keys) - 1)
        return np.where((self.units[found] == units) & (self.ticks[found] == ticks), self.order[found], ABSENT)

    def last_ticks(self, counted: Mask) -> Codes:
        """For each row in order, the last tick among the `counted` rows of its unit, or among all if it has none."""
        starts = np.flatnonzero(~following(self.units))
        lowest = np.iinfo(np.int64).min
        last = np.maximum.reduceat(np.where(counted[self.order], self.ticks, lowest), starts)
        last = np.where(last == lowest, np.maximum.reduceat(self.ticks, starts), last)
        return np.repeat(last, np.diff(starts, append=len(self.units)))


class Grid:
    """Rows that lie period after period, with `width` rows to a period and none absent."""

    def __init__(self, periods: int, width: int) -> None:
        self.rows, self.width = periods * width, width

    def shifted(self, steps: int) -> Codes:
        rows = np.arange(self.rows) + steps * self.width
        return np.where((rows >= 0) & (rows < self.rows), rows, ABSENT)


def in_order(units: Codes, times: Array) -> Codes:
    """The rows that have a unit and a time, sorted by both."""
    rows = np.flatnonzero((units != ABSENT) & ~np.isnan(times))
    if len(rows) < len(units):
        units, times = units[rows], times[rows]
    later = np.diff(units)
    if ((later > 0) | ((later == 0) & (np.diff(times) >= 0))).all():
        return rows
    width = np.ptp(times) + 1
    if width * (units.max() + 1) < 2**53 and (times == np.rint(times)).all():
        return rows[np.argsort(units * width + (times - times.min()))]
    return rows[np.lexsort([times, units])]


def following(units: Codes) -> Mask:
    """Which rows in order come after another of their unit."""
    return np.diff(units, prepend=ABSENT) == 0
