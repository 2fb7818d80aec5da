"""A thin line for each subject: its own fitted curve in a multilevel model, and otherwise its rows, joined."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from lineal.errors import LinealError
from lineal.lazy import cached_property
from lineal.numerics.arrays import Array, Codes
from lineal.report import marks
from lineal.report.slices import Slices

_MOST_UNASKED, _MOST = 30, 200
_POINTS = 30


class Trace(NamedTuple):
    """One subject's line."""

    rows: Codes  # Its rows of the sample, in the order of x.
    x: pl.Series
    fitted: Array | None  # None where the line joins the rows.


@dataclass(frozen=True)
class Subjects:
    """The subjects of a plot along `x`. A subject has a line for each of the curves that its rows belong to."""

    slices: Slices
    x: str

    @cached_property
    def name(self) -> str | None:
        """The column that was asked for; by default the model's only grouping, of random effects or of residuals."""
        view = self.slices.view
        asked, formula = view.settings.subject, view.fit.encoding.formula
        if asked == self.x:
            raise LinealError(f"subject and x must be two columns; both are {asked!r}.")
        if asked is not None:
            return asked or None
        residual = [formula.residual.group] if formula.residual and formula.residual.group else []
        names = {name for node in (*(term.group for term in formula.random), *residual) for name in node.columns}
        if len(names) != 1 or self.x in names or view.fit.for_population:
            return None
        is_in_time = formula.residual and self.x in formula.residual.time.columns
        return names.pop() if formula.random or is_in_time else None

    @property
    def are_fitted(self) -> bool:
        fit = self.slices.view.fit
        return not fit.for_population and any(self.name in term.group.columns for term in fit.encoding.formula.random)

    @cached_property
    def labels(self) -> list[str]:
        if self.name is None or (sample := self.slices.sample) is None:
            return []
        return sample.columns[self.name].drop_nulls().unique().sort().to_list()

    @property
    def shown(self) -> list[str]:
        return marks.spaced(self.labels, _MOST if self.slices.view.settings.subject else _MOST_UNASKED)

    @property
    def note(self) -> str:
        shown, count = len(self.shown), len(self.labels)
        which = f"each {self.name}" if shown == count else f"each of {shown} levels of {self.name}"
        return f"Thin lines are fitted to {which}." if self.are_fitted else f"Thin lines join the rows of {which}."

    def traces(self, places: Array, curves: Codes, held: list[dict[str, Any]], suffix: str) -> list[Trace]:
        """`places` has each sampled row's place along x, and `curves` its curve. `held` tells the curves apart."""
        if not self.labels or self.name is None or (sample := self.slices.sample) is None:
            return []
        subjects = marks.places(sample.columns[self.name], self.shown)
        order = np.lexsort((places, curves, subjects))
        order = order[np.isfinite(subjects + places)[order] & (curves[order] >= 0)]
        starts = np.flatnonzero(np.diff(subjects[order]) + np.abs(np.diff(curves[order])) > 0) + 1
        runs = [rows for rows in np.split(order, starts) if len(rows) and np.ptp(places[rows]) > 0]
        if not self.are_fitted or not runs:
            return [Trace(rows, sample.columns[self.x][rows], None) for rows in runs]
        grids = [self._grid(sample.columns[rows], held[int(curves[rows[0]])]) for rows in runs]
        table = self.slices.predict(pl.concat(grids), fit=self.slices.view.fit)
        fitted = np.split(marks.numbers(table, f"prediction{suffix}"), np.cumsum([len(each) for each in grids])[:-1])
        return [Trace(rows, grid[self.x], y) for rows, grid, y in zip(runs, grids, fitted, strict=True)]

    def _grid(self, rows: pl.DataFrame, held: dict[str, Any]) -> pl.DataFrame:
        """The range of one subject's rows, in its own groups. Of a grouping that it crosses, it takes a new group."""
        along = rows[self.x]
        is_factor = self.x in self.slices.factors
        x = along.unique(maintain_order=True) if is_factor else self.slices.grid(self.x, _POINTS, rows)
        groupings = {name for node in self.slices.view.fit.encoding.groups for name in node.columns}
        names = [name for name in rows.columns if name in groupings and name not in self.slices.typical]
        own = {name: rows[name][0] if rows[name].n_unique() == 1 else "(new)" for name in names}
        own |= {str(self.name): rows[str(self.name)][0], **held}
        return pl.DataFrame({self.x: x}).with_columns(pl.lit(value).alias(name) for name, value in own.items())
