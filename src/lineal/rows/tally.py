"""Which rows a fit used, and why it left out the others."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lineal.errors import LinealError, counted, listed
from lineal.lazy import cached_property
from lineal.numerics.arrays import Array
from lineal.schema import saved


@saved("tally", "read used n weightless missing columns low high")
@dataclass(frozen=True, eq=False)
class Tally:
    """The numbers of rows that were read and used, and the range of each column of numbers."""

    read: int
    used: int
    n: float  # The rows used, each as often as its count.
    weightless: int
    missing: dict[str, int]
    columns: tuple[str, ...]  # The number columns, and their ranges over the rows used.
    low: Array
    high: Array

    def merge(self, later: Tally) -> Tally:
        missing = {
            name: self.missing.get(name, 0) + later.missing.get(name, 0) for name in self.missing | later.missing
        }
        return Tally(
            self.read + later.read,
            self.used + later.used,
            self.n + later.n,
            self.weightless + later.weightless,
            missing,
            self.columns,
            np.minimum(self.low, later.low),
            np.maximum(self.high, later.high),
        )

    def range_of(self, column: str) -> tuple[float, float]:
        j = self.columns.index(column)
        return float(self.low[j]), float(self.high[j])

    def ranges_of(self, columns: tuple[str | None, ...]) -> tuple[Array, Array]:
        """The least and the greatest value of each column. None stands for a column without limits."""
        if columns not in self._ranges:
            place = {None: -1} | {name: j for j, name in enumerate(self.columns)}
            places = [place[name] for name in columns]
            self._ranges[columns] = np.append(self.low, -np.inf)[places], np.append(self.high, np.inf)[places]
        return self._ranges[columns]

    @cached_property
    def _ranges(self) -> dict[tuple[str | None, ...], tuple[Array, Array]]:
        return {}

    @property
    def notices(self) -> list[str]:
        notices = []
        if incomplete := self.read - self.used - self.weightless:
            by_column = listed([f"{name} ({rows:,})" for name, rows in sorted(self.missing.items())])
            notices.append(f"Dropped {incomplete:,} of {counted(self.read, 'row')} for missing values in {by_column}.")
        if self.weightless:
            notices.append(f"Left out {counted(self.weightless, 'row')} with a weight or count of zero.")
        return notices


class NoRowsError(LinealError):
    """No row can be used. A fit fails with this error, while an update catches it and keeps the tally."""

    def __init__(self, tally: Tally, *advice: str) -> None:
        super().__init__(tally, *advice)
        self.tally, self.advice = tally, advice

    def __str__(self) -> str:
        if not self.tally.read:
            return "The data have no rows."
        return " ".join([*self.tally.notices, "No rows are left.", *self.advice])
