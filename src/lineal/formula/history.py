"""What a model remembers of its rows, so that later rows can have lags."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lineal.formula.clock import Clock
from lineal.formula.levels import UNSEEN, Levels, levels_of, see
from lineal.numerics.arrays import Array, Mask
from lineal.schema import saved
from lineal.sources.columns import Column, Kind, filtered, missing_in, with_order


@saved("history.column", "values levels")
@dataclass(frozen=True, eq=False)
class Kept:
    """A column in a form that can be saved: numbers, or codes with their `levels`."""

    values: NDArray[np.generic]
    levels: Levels | None = None

    @staticmethod
    def labels(column: Column) -> Kept:
        missing = missing_in(column)
        present = np.ones(len(column), dtype=bool) if missing is None else ~missing
        codes = np.full(len(column), UNSEEN)
        if not present.any():
            return Kept(codes, Levels(pl.Series([], dtype=pl.String)))
        known = filtered(column, present)
        levels = levels_of(see([known]))
        codes[present] = levels.codes(known)
        return Kept(codes, levels)

    @property
    def column(self) -> Column:
        if self.levels is None:
            return self.values
        values = self.levels.typed_values
        if values.dtype == pl.String:
            values = with_order(values, values.to_list())
        return with_null(values)[self.values.astype(int) % (len(values) + 1)]


@saved("history", "names shifted responses kinds zones value_labels breaks time panel by clock columns keys means")
@dataclass(frozen=True, eq=False)
class History:
    """The derived columns of a model, and the last rows of each unit: as many as its longest lag reads."""

    names: tuple[str, ...]  # The derived columns.
    shifted: tuple[str, ...]  # Those among them that read other times.
    responses: tuple[str, ...]  # The stored columns that the response reads.
    kinds: dict[str, Kind]  # Of the stored columns that the derived ones read, and of the time and the panel.
    zones: dict[str, str]
    value_labels: dict[str, dict[str, str]] = field(default_factory=dict)
    breaks: dict[str, Array] = field(default_factory=dict)  # Of each `cut` that was given a number of bins.
    time: str | None = None
    panel: tuple[str, ...] = ()
    by: tuple[str, ...] = ()
    clock: Clock | None = None  # None where nothing is shifted in time.
    columns: dict[str, Kept] = field(default_factory=dict)  # The last rows' times and values, by column.
    keys: dict[str, Kept] = field(default_factory=dict)  # The last rows' units, by the columns of `panel` and `by`.
    means: dict[str, Array] = field(default_factory=dict)  # For each last row, its unit's mean of a derived column.

    def keeping(self, rows: Mask) -> History:
        """This history with only some of its last rows."""
        return replace(
            self,
            columns={name: replace(kept, values=kept.values[rows]) for name, kept in self.columns.items()},
            keys={name: replace(kept, values=kept.values[rows]) for name, kept in self.keys.items()},
            means={name: means[rows] for name, means in self.means.items()},
        )


def with_null(series: pl.Series) -> pl.Series:
    """The series with a null after its values, which stands for every row that is absent."""
    return series.clone().append(pl.Series([None], dtype=series.dtype))
