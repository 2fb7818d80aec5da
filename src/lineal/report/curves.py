"""The data with the fitted curve and its band; and the fitted surface."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from lineal.errors import LinealError, listed
from lineal.fit.base import Fit
from lineal.fit.generalised import family_of
from lineal.fit.linear import LinearFit
from lineal.fit.prediction import Interval
from lineal.formula.syntax import Name
from lineal.lazy import cached_property
from lineal.numerics.arrays import Array
from lineal.report import marks
from lineal.report.canvas import GREY, Panel, legend, plain, short
from lineal.report.sample import MOST_COLUMNS
from lineal.report.slices import Slices
from lineal.report.view import Outcome, Plot, PlotSettings, View

_POINTS = 160
_MOST_QUANTILES = 9
_MOST_BANDS = 3
_MOST_GROUPS = 30
_LEAST_ESTIMABLE = 0.2  # The share of a curve or a surface that must be estimable for it to be drawn.
_NOT_ESTIMABLE = "The model cannot vary {} alone, as its columns depend on each other. Plot 'observed'."


class _Line(NamedTuple):
    label: str
    colour: str
    x: Array
    y: Array
    band: list[Array]


@dataclass(frozen=True)
class _Curves:
    """The fitted curves of one outcome along `x`: one for each quantile, or for each level of `color`."""

    slices: Slices
    outcome: Outcome
    x: str
    color: str | None

    @property
    def free(self) -> list[str]:
        return [self.x] if self.color is None else [self.x, self.color]

    @cached_property
    def categories(self) -> list[str] | None:
        """The levels of `x`, if it is a factor."""
        return self.slices.levels(self.x)[: marks.MOST_LABELS] if self.x in self.slices.factors else None

    @cached_property
    def taus(self) -> list[float]:
        """The quantiles that get a curve each; none where there is only one to show, or the colours go to a factor."""
        taus = self.slices.fit.quantiles
        if len(taus) < 2 or self.color or self.slices.view.settings.tau is not None:
            return []
        return marks.spaced(taus, _MOST_QUANTILES)

    @cached_property
    def interval(self) -> Interval:
        """The bands that were asked for; by default, confidence bands if the fit has them and they are few."""
        fit = self.slices.fit
        asked = self.slices.view.settings.interval
        if asked != "default":
            return asked
        has_errors = not isinstance(fit, LinearFit) or fit.coefficients[0].root is not None
        return "confidence" if has_errors and not fit.encoding.absorbed and len(self.taus) <= _MOST_BANDS else None

    @cached_property
    def lines(self) -> list[_Line]:
        if self.taus:
            x, table = self._along(None)
            each = zip(self.taus, marks.shades(len(self.taus)), strict=True)
            return [self._line(str(tau), colour, x, table, f"_{tau}") for tau, colour in each]
        levels: list[Any] = self.slices.levels(self.color) if self.color else [None]
        each_level = zip(levels, marks.COLOURS, strict=False)
        return [self._line(level, colour, *self._along(level), self.outcome.suffix) for level, colour in each_level]

    @cached_property
    def points(self) -> tuple[Array, float] | None:
        """The rows' heights; and how far to raise all that is drawn, so that absorbed effects count at their mean."""
        if (sample := self.slices.sample) is None:
            return None
        suffix = self.outcome.suffix
        heights = self.slices.adjusted(self.free, suffix)
        response = sample.figures[f"fitted{suffix}"] + sample.figures[f"residual{suffix}"]
        gaps = (response - heights)[np.isfinite(heights)]
        fit = self.slices.fit
        return heights, float(gaps.mean()) if fit.encoding.absorbed and len(gaps) and not family_of(fit) else 0.0

    @cached_property
    def groups(self) -> list[str]:
        """The groups that get a thin curve each: those of a multilevel model with one grouping and one predictor."""
        fit = self.slices.view.fit
        if not fit.encoding.formula.random or fit.for_population or self.categories or len(self.slices.typical) > 1:
            return []
        node, *others = fit.encoding.groups
        return self.slices.levels(node.name) if isinstance(node, Name) and not others else []

    def is_estimable(self) -> list[bool]:
        """For each curve, whether the fitted rows determine enough of it to draw."""
        return [np.isfinite(line.y).mean() > _LEAST_ESTIMABLE for line in self.lines]

    def panel(self) -> Panel:
        response = self.outcome.response
        notes = self._notes()
        has_legend = len(self.lines) > 1
        title = "" if self.taus or self.outcome.title == response else self.outcome.title
        scale = None if self.categories or has_legend else f"fit of {response}"
        return Panel(self._draw, self.x, response, title, notes, is_wide=has_legend, scale=scale)

    def _notes(self) -> list[str]:
        slices = self.slices
        fit = slices.fit
        notes = []
        if self.interval:
            name = fit._interval_name if self.interval == "confidence" else "prediction"
            notes.append(f"With {slices.view.settings.percent} {name} intervals.")
        notes.append(slices.note(self.free))
        if fit.for_population:
            notes.append("For the average group.")
        if len(self.groups) > _MOST_GROUPS:
            notes.append(f"Thin lines are {_MOST_GROUPS} of the groups.")
        elif self.groups:
            notes.append("Thin lines are the groups.")
        if self.categories and len(self.categories) < (count := len(slices.levels(self.x))):
            notes.append(f"The first {len(self.categories)} of {count:,} levels.")
        if slices.sample and self.points:
            held = [*slices.held(self.free), *(node.text for node in fit.encoding.absorbed)]
            if held and slices.adjusts:
                notes.append(f"Points are adjusted for {listed(held, most=4)}.")
            notes.append(slices.sample.note)
            if lost := int(np.isnan(self.points[0]).sum()):
                notes.append(f"The model cannot adjust {lost:,} of them, which are left out.")
        return [*notes, slices.view.outcomes_note]

    def _along(self, level: str | None) -> tuple[Array, pl.DataFrame]:
        """The places along `x` and the predictions there, for one level of `color` and over the range of its rows."""
        rows = self.slices.sample.columns if self.slices.sample else None
        if rows is not None and self.color and len(of_level := rows.filter(rows[self.color] == level)):
            rows = of_level
        grid = pl.DataFrame({self.x: self.categories or self.slices.grid(self.x, _POINTS, rows)})
        x = np.arange(len(grid), dtype=float) if self.categories else self.slices.days(self.x, grid[self.x].to_numpy())
        if self.color:
            grid = grid.with_columns(pl.lit(level).alias(self.color))
        return x, self.slices.predict(grid, self.interval)

    def _line(self, label: str, colour: str, x: Array, table: pl.DataFrame, suffix: str) -> _Line:
        """Several quantiles share one prediction interval, which is drawn with the outcome's curve alone."""
        ends = [end + suffix if end + suffix in table.columns else end for end in ("lower", "upper")]
        is_drawn = self.interval and (ends[0] != "lower" or suffix == self.outcome.suffix)
        band = [marks.numbers(table, end) for end in ends] if is_drawn else []
        return _Line(label, colour, x, marks.numbers(table, f"prediction{suffix}"), band)

    def _draw(self, ax: Axes) -> None:
        rise = self.points[1] if self.points else 0.0
        dodges = marks.dodges(len(self.lines))
        self._draw_points(ax, dodges)
        self._draw_groups(ax)
        handles = []
        for (_, colour, x, y, band), dodge in zip(self.lines, dodges, strict=True):
            if self.categories:
                if band:
                    ax.vlines(x + dodge, band[0], band[1], color=colour, linewidth=2.4, zorder=3)
                handles += ax.plot(x + dodge, y + rise, "o", color=colour, markeredgecolor="white", zorder=4, ms=6.5)
            else:
                handles.append(marks.curve(ax, x, y + rise, band, colour))
        if self.categories:
            _label_categories(ax, self.categories)
        elif self.slices.is_time(self.x):
            marks.dates(ax.xaxis)
        labels = [line.label for line in self.lines]
        if self.taus:  # The highest quantile comes first, as its curve does.
            legend(ax, handles[::-1], labels[::-1], "tau")
        elif len(labels) > 1:
            legend(ax, handles, labels, self.color)

    def _draw_points(self, ax: Axes, dodges: Array) -> None:
        """Draw the rows, each in its curve's colour. At a factor's levels they are jittered."""
        if not (self.points and (sample := self.slices.sample)):
            return
        rows = sample.columns
        tints: Any = marks.FAINT
        dodge: Array | float = 0.0
        width = marks.DODGE_WIDTH
        if self.color:
            curve = _places(rows[self.color], [line.label for line in self.lines]).astype(int)
            tints = marks.lighter(marks.COLOURS, 0.5 if self.categories else 0.15)[curve]
            dodge = dodges[curve]
            width /= len(self.lines)
        if self.categories:
            jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(rows)) * width
            x = _places(rows[self.x], self.categories) + dodge + jitter
        else:
            x = self.slices.days(self.x, rows[self.x].to_numpy())
        heights, rise = self.points
        if not self.slices.adjusts and np.isin(heights.round(9), (0, 1)).all():  # Each yes and no would hide others.
            heights = heights + np.random.default_rng(0).uniform(-0.02, 0.02, len(heights))
        marks.points(ax, x, heights + rise, tints)

    def _draw_groups(self, ax: Axes) -> None:
        if self.groups:
            fit = self.slices.view.fit
            x = self.slices.grid(self.x, 40)
            shown = np.array(marks.spaced(self.groups, _MOST_GROUPS))
            grid = {self.x: np.tile(x, len(shown)), fit.encoding.groups[0].columns[0]: shown.repeat(len(x))}
            y = marks.numbers(self.slices.predict(pl.DataFrame(grid), fit=fit), "prediction").reshape(len(shown), -1)
            ax.plot(self.slices.days(self.x, x), y.T, color=GREY, alpha=0.35, linewidth=0.7, zorder=1.7)


def plottable_columns(fit: Fit) -> tuple[list[str], list[str]]:
    """The numbers and the factors along which the fit can be drawn; none if it reads too many columns to sample."""
    if len(fit.encoding.kinds) > MOST_COLUMNS:
        return [], []
    slices = Slices(View(fit, PlotSettings(), None))
    return slices.numbers, slices.factors


def _fit(view: View[Fit]) -> list[Panel]:
    """The curves along `x`. By default they are coloured by the first small factor, if all of those can be drawn."""
    slices = Slices(view)
    settings = view.settings
    columns = [*slices.numbers, *slices.factors]
    x = columns[0] if settings.x is None else slices.chosen(settings.x, columns, "x", "a predictor")
    small_factors = [name for name in slices.factors if name != x and len(slices.levels(name)) <= len(marks.COLOURS)]

    def coloured_by(color: str | None) -> list[_Curves]:
        return [_Curves(slices, outcome, x, color) for outcome in view.outcomes]

    if settings.color not in (None, False):
        wanted = f"a factor other than x, of up to {len(marks.COLOURS)} levels"
        curves = coloured_by(slices.chosen(settings.color, small_factors, "color", wanted))
    elif settings.color is None and small_factors and len(view.fit.quantiles) <= 1:
        curves = coloured_by(small_factors[0])
        if not all(curves[0].is_estimable()):
            curves = coloured_by(None)
    else:
        curves = coloured_by(None)
    if not any(curves[0].is_estimable()):
        raise LinealError(_NOT_ESTIMABLE.format(x))
    return [each.panel() for each in curves]


def _surface(view: View[Fit]) -> list[Panel]:
    """The contours of the prediction over two number columns; by default, the first two."""
    slices = Slices(view)
    settings = view.settings
    given = [
        None if name is None else slices.chosen(name, slices.numbers, setting, "a number column")
        for setting, name in (("x", settings.x), ("y", settings.y))
    ]
    spare = (name for name in slices.numbers if name not in given)
    x, y = (name or next(spare) for name in given)
    if x == y:
        raise LinealError(f"x and y must be two columns; both are {x!r}.")
    across, up = np.meshgrid(slices.grid(x, 64), slices.grid(y, 64))
    table = slices.predict(pl.DataFrame({x: across.ravel(), y: up.ravel()}))
    sample = slices.sample

    def panel(outcome: Outcome) -> Panel:
        z = marks.numbers(table, f"prediction{outcome.suffix}").reshape(across.shape)
        if np.isfinite(z).mean() < _LEAST_ESTIMABLE:
            raise LinealError(_NOT_ESTIMABLE.format(listed([x, y])))
        if sample:
            z = np.where(_is_near(across, sample.columns[x], up, sample.columns[y]), z, np.nan)

        def draw(ax: Axes) -> None:
            filled = ax.contourf(slices.days(x, across), slices.days(y, up), z, 12, cmap="viridis", alpha=0.85)
            bar = ax.figure.colorbar(filled, ax=ax)
            bar.ax.tick_params(labelsize="small")
            plain(bar.ax.set_ylabel(short(outcome.response)))
            if sample:
                places = [slices.days(name, sample.columns[name].to_numpy()) for name in (x, y)]
                marks.points(ax, places[0], places[1], "#1f2937")
            for name, axis in ((x, ax.xaxis), (y, ax.yaxis)):
                if slices.is_time(name):
                    marks.dates(axis)

        notes = [slices.note([x, y])]
        if sample:
            notes += ["Blank where no rows are near.", sample.note]
        return Panel(draw, x, y, outcome.title, [*notes, view.outcomes_note], is_wide=True)

    return [panel(outcome) for outcome in view.outcomes]


FIT = Plot("fit", "The fit", _fit, ("x", "color", "interval", "level", "response", "tau"))
SURFACE = Plot("surface", "The fitted surface", _surface, ("x", "y", "response", "tau"), in_report=False)


def _label_categories(ax: Axes, levels: list[str]) -> None:
    is_long = sum(len(level) + 2 for level in levels) > 50
    slanted: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_long else {}
    ax.set_xticks(range(len(levels)), [short(level, 20) for level in levels], **slanted)
    ax.set_xlim(-0.6, len(levels) - 0.4)
    plain(*ax.get_xticklabels())


def _is_near(across: Array, x: pl.Series, up: Array, y: pl.Series) -> Any:
    """Which points of a grid have a row within an eighth of its sides."""
    from scipy.spatial import KDTree

    sides = np.array([np.ptp(across) or 1, np.ptp(up) or 1])
    return KDTree(np.column_stack([x, y]) / sides).query(np.stack([across, up], axis=-1) / sides)[0] < 1 / 8


def _places(labels: pl.Series, levels: list[str]) -> Array:
    """Each label's place among the levels; NaN for one that is not there."""
    return labels.cast(pl.Enum(levels), strict=False).to_physical().cast(pl.Float64).to_numpy().copy()
