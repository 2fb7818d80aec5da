"""Plots of marginal means: for each factor, and for each interaction."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from lineal.errors import LinealError, listed
from lineal.fit.linear import LinearFit
from lineal.lazy import cached_property
from lineal.numerics.arrays import Mask
from lineal.report import marks
from lineal.report.canvas import Panel, legend
from lineal.report.estimates import intervals_note
from lineal.report.scales import ResponseAxis, has_log_axis
from lineal.report.slices import Slices
from lineal.report.view import MOST_PANELS, Outcome, Plot, View, titled

_POINTS = 80
_MOST_FACTORS = 6


@dataclass(frozen=True)
class _Means:
    """The means along `x`, with a line for each value of `color` and a panel for each value of `by`."""

    view: View[LinearFit]
    slices: Slices
    x: str
    color: str | None = None
    by: str | None = None

    @property
    def is_discrete(self) -> bool:
        return self.x in self.slices.factors or self.slices.few_values(self.x) is not None

    @cached_property
    def values(self) -> dict[str, list[Any]]:
        """Those of each column that the plot shows, with `x` last."""
        slices, x = self.slices, self.x
        most = {self.by: MOST_PANELS, self.color: len(marks.COLOURS)}
        values = {name: slices.shown_values(name)[:count] for name, count in most.items() if name}
        along = slices.shown_values(x)[: marks.MOST_LABELS] if self.is_discrete else slices.grid(x, _POINTS).tolist()
        return values | {x: along}

    def panels(self, outcome: Outcome) -> list[Panel]:
        view, settings = self.view, self.view.settings
        axis = ResponseAxis.of(view, outcome)
        at = self.slices.held_at(list(self.values)) | self.values
        table = view.fit.means(at=at, over=settings.over, level=settings.level, scale=axis.scale, data=view.data)
        if outcome.suffix:
            table = table.filter(table[view.fit.outcome] == view.fit.labels[outcome.number_in(view.fit)])
        if table["estimate"].is_null().all():
            empty = "Some combinations of levels have no rows, or some columns depend on each other"
            raise LinealError(f"The means by {listed(list(self.values))} cannot be estimated. {empty}.")
        notes = self._notes(table, axis)
        keys = self.values[self.by] if self.by else [None]
        size = len(table) // len(keys)
        return [self._panel(table.slice(k * size, size), key, outcome, axis, notes) for k, key in enumerate(keys)]

    def _panel(self, table: pl.DataFrame, key: Any, outcome: Outcome, axis: ResponseAxis, notes: list[str]) -> Panel:
        slices, along = self.slices, self.values[self.x]
        is_factor = self.x in slices.factors
        x = np.arange(len(along), dtype=float) if is_factor else slices.days(self.x, np.array(along, dtype=float))
        lines = [table.slice(start, len(along)) for start in range(0, len(table), len(along))]
        is_logged = has_log_axis(self.view, self.x)

        def draw(ax: Axes) -> None:
            handles = []
            colours = slices.colours(self.color, len(lines))
            for k, (rows, dodge, colour) in enumerate(zip(lines, marks.dodges(len(lines)) / 4, colours, strict=True)):
                y, *band = map(axis.predicted, [marks.numbers(rows, "estimate"), *marks.band_of(rows)])
                if not self.is_discrete:
                    seen = self._has_rows(k, key)
                    handles.append(marks.curve(ax, x[seen], y[seen], [end[seen] for end in band], colour))
                    continue
                shift = dodge * np.diff(np.log(x) if is_logged else x).min() if len(x) > 1 else dodge
                places = x * np.exp(shift) if is_logged else x + shift
                handles.append(marks.with_bars(ax, places, y, band, colour, joined=bool(self.color) or not is_factor))
            if is_factor:
                marks.label_categories(ax, along)
            elif slices.is_time(self.x):
                marks.dates(ax.xaxis)
            else:
                marks.log_axes(ax, x=is_logged)
                if self.is_discrete:
                    ax.set_xticks(x, [slices.written(self.x, each) for each in along])
            marks.log_axes(ax, y=axis.is_logarithmic)
            if self.color:
                legend(ax, handles, [slices.written(self.color, each) for each in self.values[self.color]], self.color)

        title = titled(f"{self.by} = {slices.written(self.by, key)}" if self.by else "", outcome.title)
        shared = f"means of {outcome} by {list(self.values)}" if self.by else None
        return Panel(
            draw,
            self.x,
            axis.label,
            title,
            notes,
            is_wide=bool(self.color),
            scale=shared,
            y_scale=f"means of {outcome}",
        )

    def _has_rows(self, line: int, key: Any) -> Mask:
        """Which values of `x` lie in the range of the rows with this line's levels; all, if `at=` gave the range."""
        along, rows = np.array(self.values[self.x]), self.view.sample.columns
        levels = {self.by: key, self.color: self.values[self.color][line] if self.color else None}
        for name in self.slices.factors:
            rows = rows.filter(rows[name] == levels[name]) if name in levels else rows
        if self.x in self.slices.at or rows[self.x].n_unique() < 2:
            return np.ones(len(along), dtype=bool)
        x = rows[self.x].to_numpy()
        return np.asarray((np.r_[along[1:], np.inf] > x.min()) & (np.r_[-np.inf, along[:-1]] < x.max()))

    def _notes(self, table: pl.DataFrame, axis: ResponseAxis) -> list[str]:
        slices, fit = self.slices, self.view.fit
        notes = [intervals_note(self.view, table), slices.held_note(list(slices.held_at(list(self.values))))]
        others = [name for name in slices.held(list(self.values)) if name not in slices.at]
        if self.view.settings.over == "rows":
            notes.append("Averaged over the rows." if others else "")
        else:
            if any(name in slices.factors for name in others):
                notes.append("Other factors' levels count equally.")
            if any(name not in slices.factors for name in others):
                notes.append("Other numbers are held at their means.")
        if axis.inverse and axis.inverse.curve and not fit.quantiles:
            notes.append("These are geometric means." if axis.inverse.curve == "exp" else "Means are transformed back.")
        if fit.encoding.formula.random:
            notes.append("For the average group.")
        if table["estimate"].has_nulls():
            notes.append("Means that cannot be estimated are left out.")
        for name, values in self.values.items():
            if name != self.x or self.is_discrete:
                notes.append(slices.values_note(name, len(values)))
        return [*notes, self.view.outcomes_note]


def _means(view: View[LinearFit]) -> list[Panel]:
    """A panel for each factor, unless the settings name the columns."""
    slices = Slices(view)
    x, color, by = _named(slices)
    if x is None and color is None:
        color = slices.varied(but=[by])
    spare = [name for name in slices.discrete or slices.numbers if name not in (color, by)]
    if x is None and not spare:
        x, color = color, None
    names = [x] if x else spare[: 1 if color or by else _MOST_FACTORS]
    if not names:
        raise LinealError("No predictor is left for the horizontal axis. Name one with x=.")
    if x and color is None:
        color = slices.varied(but=[x, by])
    return _panels([_Means(view, slices, name, color, by) for name in names])


def _interactions(view: View[LinearFit]) -> list[Panel]:
    """Each interaction that is not part of a larger one. A number, or the factor with the most levels, lies along x."""
    slices = Slices(view)
    named = _named(slices)

    def size(name: str) -> float:
        return len(slices.shown_values(name)) if name in slices.discrete else np.inf

    def arranged(columns: list[str]) -> _Means:
        spare = iter(sorted((name for name in columns if name not in named), key=size, reverse=True))
        x, color, by = (name or next(spare, None) for name in named)
        return _Means(view, slices, x or str(color), color if x else None, by)

    wanted = [columns for columns in slices.interactions if any(name in columns for name in named)]
    return _panels([arranged(columns) for columns in (wanted[:1] or slices.interactions)[:_MOST_FACTORS]])


def _named(slices: Slices) -> list[str | None]:
    """The columns that `x`, `color` and `by` name."""
    columns = [*slices.numbers, *slices.factors]
    given = {name: getattr(slices.view.settings, name) for name in ("x", "color", "by")}
    names = [slices.chosen(value, columns, name, "a predictor") if value else None for name, value in given.items()]
    for first, second in itertools.combinations(filter(None, names), 2):
        if first == second:
            raise LinealError(f"x, color and by must be different columns; two are {first!r}.")
    return names


def _panels(every: list[_Means]) -> list[Panel]:
    panels = (panel for means in every for outcome in means.view.outcomes for panel in means.panels(outcome))
    return list(itertools.islice(panels, MOST_PANELS))


_SETTINGS = ("x", "color", "by", "at", "over", "scale", "log", "level", "response", "tau")
MEANS = Plot("means", "Marginal means", _means, _SETTINGS, needs_rows=True)
INTERACTIONS = Plot("interactions", "Interactions", _interactions, _SETTINGS, needs_rows=True)
