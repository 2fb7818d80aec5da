"""The data with the fitted curve and its band; and the fitted surface."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from lineal.errors import LinealError, listed
from lineal.fit.base import Fit
from lineal.fit.generalised import family_of
from lineal.fit.linear import LinearFit
from lineal.fit.prediction import Interval
from lineal.lazy import cached_property
from lineal.numerics.arrays import Array, Codes
from lineal.report import marks
from lineal.report.canvas import GREY, Panel, colour_bar, legend
from lineal.report.sample import MOST_COLUMNS
from lineal.report.scales import ResponseAxis, has_log_axis
from lineal.report.slices import Slices
from lineal.report.subjects import Subjects, Trace
from lineal.report.view import Outcome, Plot, PlotSettings, View

_POINTS = 160
_MOST_QUANTILES = 9
_MOST_BANDS = 3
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
    """The fitted curves of one outcome along `x`: one for each quantile, or for each value of `color`."""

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
        return self.slices.shown_values(self.x)[: marks.MOST_LABELS] if self.x in self.slices.factors else None

    @cached_property
    def values(self) -> list[Any]:
        """The value of `color` for each curve."""
        return self.slices.shown_values(self.color) if self.color else [None]

    @cached_property
    def axis(self) -> ResponseAxis:
        """With absorbed effects, curves are raised on the model's own scale and only then put in original units."""
        axis = ResponseAxis.of(self.slices.view, self.outcome)
        return replace(axis, scale="response") if axis.inverse and self.slices.fit.encoding.absorbed else axis

    @cached_property
    def subjects(self) -> Subjects:
        return Subjects(self.slices, self.x)

    @cached_property
    def curve_of_rows(self) -> Codes:
        """The curve that each sampled row belongs to, which for a number is the nearest; -1 if it has none."""
        rows = self.slices.view.sample.columns
        if self.color is None:
            return np.zeros(len(rows), dtype=int)
        if self.color in self.slices.factors:
            return np.nan_to_num(marks.places(rows[self.color], self.values), nan=-1).astype(int)
        gaps = rows[self.color].to_numpy()[:, None] - np.array(self.values)
        return np.asarray(np.abs(gaps).argmin(axis=1))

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
            x, table = self._along(0)
            each = zip(self.taus, marks.shades(len(self.taus)), strict=True)
            return [self._line(str(tau), colour, x, table, f"_{tau}") for tau, colour in each]
        lines = []
        for k, colour in enumerate(self.slices.colours(self.color, len(self.values))):
            label = self.slices.written(self.color, self.values[k]) if self.color else ""
            lines.append(self._line(label, colour, *self._along(k), self.outcome.suffix))
        return lines

    @cached_property
    def points(self) -> tuple[Array, float] | None:
        """The rows' heights; and how far to raise all that is drawn, so that absorbed effects count at their mean."""
        if (sample := self.slices.sample) is None:
            return None
        suffix = self.outcome.suffix
        free = sample.columns.select(self.free)
        if self.color in self.slices.numbers:
            free = free.with_columns(pl.Series(self.color, np.array(self.values)[self.curve_of_rows]))
        heights = self.slices.adjusted(free, suffix)
        response = sample.figures[f"fitted{suffix}"] + sample.figures[f"residual{suffix}"]
        fit = self.slices.fit
        if not fit.encoding.absorbed or family_of(fit):
            return heights, 0.0
        levels = [name for node in fit.encoding.absorbed for name in node.columns]
        others = [name for name in self.slices.typical if name not in levels or name in self.free]
        gaps = response - self.slices.adjusted(sample.columns.select(others), suffix)
        return heights, float(gaps[np.isfinite(gaps)].mean()) if np.isfinite(gaps).any() else 0.0

    @property
    def shows_points(self) -> bool:
        """A count of zero, or a yes or no, has no place on the link's scale."""
        family = family_of(self.slices.fit)
        return self.points is not None and not (
            self.axis.link and family and (family.is_discrete or not self.slices.adjusts)
        )

    def is_estimable(self) -> list[bool]:
        """For each curve, whether the fitted rows determine enough of it to draw."""
        return [float(np.isfinite(line.y).mean()) > _LEAST_ESTIMABLE for line in self.lines]

    def panel(self) -> Panel:
        response = self.outcome.response
        notes = self._notes()
        has_legend = bool(self.taus or self.color)
        title = "" if self.taus or self.outcome.title == response else self.outcome.title
        scale = None if self.categories or has_legend else f"fit of {response}"
        return Panel(self._draw, self.x, self.axis.label, title, notes, is_wide=has_legend, scale=scale)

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
        if self.axis.inverse and self.axis.inverse.curve and not fit.quantiles:
            is_mean = self.axis.scale == "original"
            fitted = f"the mean of {self.axis.label}" if is_mean else f"transformed back from {self.outcome.response}"
            notes.append(f"The fit is {fitted}.")
        if self._traces:
            notes.append(self.subjects.note)
        if self.categories:
            notes.append(slices.values_note(self.x, len(self.categories)))
        if self.color:
            notes.append(slices.values_note(self.color, len(self.values)))
        if slices.sample and self.points and self.shows_points:
            if self.color in slices.numbers and not np.isin(slices.sample.columns[str(self.color)], self.values).all():
                how = "is adjusted to" if slices.adjusts else "has the colour of"
                notes.append(f"Each point {how} the nearest value of {self.color}.")
            held = [*slices.held(self.free), *(node.text for node in fit.encoding.absorbed)]
            if held and slices.adjusts:
                notes.append(f"Points are adjusted for {listed(held, most=4)}.")
            notes.append(slices.sample.note)
            if lost := int(np.isnan(self.points[0]).sum()):
                notes.append(f"The model cannot adjust {lost:,} of them, which are left out.")
        return [*notes, slices.view.outcomes_note]

    def _along(self, curve: int) -> tuple[Array, pl.DataFrame]:
        """The places along `x` and the predictions there, for one value of `color` and over the range of its rows."""
        rows = self.slices.sample.columns if self.slices.sample else None
        if rows is not None and self.color and (own := rows.filter(self.curve_of_rows == curve))[self.x].n_unique() > 1:
            rows = own
        grid = pl.DataFrame({self.x: self.categories or self.slices.grid(self.x, _POINTS, rows)})
        if self.color:
            grid = grid.with_columns(pl.lit(self.values[curve]).alias(self.color))
        return self._places(grid[self.x]), self.slices.predict(grid, self.interval, scale=self.axis.scale)

    def _places(self, x: pl.Series) -> Array:
        return (
            marks.places(x, self.categories) if self.categories else np.asarray(self.slices.days(self.x, x.to_numpy()))
        )

    def _line(self, label: str, colour: str, x: Array, table: pl.DataFrame, suffix: str) -> _Line:
        """Several quantiles share one prediction interval, which is drawn with the outcome's curve alone."""
        ends = [end + suffix if end + suffix in table.columns else end for end in ("lower", "upper")]
        is_drawn = self.interval and (ends[0] != "lower" or suffix == self.outcome.suffix)
        band = [marks.numbers(table, end) for end in ends] if is_drawn else []
        return _Line(label, colour, x, marks.numbers(table, f"prediction{suffix}"), band)

    def _raised(self, y: Array) -> Array:
        """Where a prediction is drawn."""
        return self.axis.predicted(y + (self.points[1] if self.points else 0.0))

    def _draw(self, ax: Axes) -> None:
        marks.log_axes(ax, x=has_log_axis(self.slices.view, self.x), y=self.axis.is_logarithmic)
        dodges = marks.dodges(len(self.lines)) if self.categories else np.zeros(len(self.lines))
        self._draw_points(ax, dodges)
        self._draw_subjects(ax, dodges)
        of_rows = ax.dataLim.intervaly.copy()
        handles = []
        for (_, colour, x, y, band), dodge in zip(self.lines, dodges, strict=True):
            y, band = self._raised(y), [self._raised(end) for end in band]
            if self.categories:
                handles.append(marks.with_bars(ax, x + dodge, y, band, colour, joined=bool(self._traces)))
            else:
                handles.append(marks.curve(ax, x, y, band, colour))
        if self.shows_points and not self.axis.is_logarithmic:
            _cut_wide_bands(ax, np.concatenate([of_rows, *(self._raised(line.y) for line in self.lines)]))
        if self.categories:
            marks.label_categories(ax, self.categories)
        elif self.slices.is_time(self.x):
            marks.dates(ax.xaxis)
        labels = [line.label for line in self.lines]
        if self.taus:  # The highest quantile comes first, as its curve does.
            legend(ax, handles[::-1], labels[::-1], "tau")
        elif self.color:
            legend(ax, handles, labels, self.color)

    def _draw_points(self, ax: Axes, dodges: Array) -> None:
        """Draw the rows, each in its curve's colour. At a factor's levels they are jittered, unless lines join them."""
        if not (self.points and self.shows_points):
            return
        x = self._places(self.slices.view.sample.columns[self.x])
        tints: Any = marks.FAINT
        width = marks.DODGE_WIDTH
        if self.color:
            curve = self.curve_of_rows
            tints = marks.lighter([line.colour for line in self.lines], 0.5 if self.categories else 0.15)[curve]
            x = np.where(curve < 0, np.nan, x + dodges[curve])
            width /= len(self.lines)
        if self.categories and not self._traces:
            x = x + np.random.default_rng(0).uniform(-0.3, 0.3, len(x)) * width
        heights, rise = self.points
        if not self.slices.adjusts and np.isin(heights.round(9), (0, 1)).all():  # Each yes and no would hide others.
            heights = heights + np.random.default_rng(0).uniform(-0.02, 0.02, len(heights))
        marks.points(ax, x, self.axis.placed(heights + rise), tints)

    @cached_property
    def _traces(self) -> list[Trace]:
        if not self.subjects.labels or not (self.subjects.are_fitted or self.shows_points):
            return []
        places = self._places(self.slices.view.sample.columns[self.x])
        held = [{self.color: value} if self.color else {} for value in self.values]
        return self.subjects.traces(places, self.curve_of_rows, held, self.outcome.suffix)

    def _draw_subjects(self, ax: Axes, dodges: Array) -> None:
        if not (self._traces and self.points):
            return
        heights, rise = self.points
        lines, colours = [], []
        for rows, x, fitted in self._traces:
            curve = self.curve_of_rows[rows[0]]
            y = self.axis.placed(heights[rows] + rise if fitted is None else fitted)
            lines.append(np.column_stack([self._places(x) + (dodges[curve] if self.color else 0), y]))
            colours.append(self.lines[curve].colour if self.color else GREY)
        ax.add_collection(LineCollection(lines, colors=colours, alpha=0.35, linewidths=0.7, zorder=1.7))


def plottable_columns(fit: Fit) -> tuple[list[str], list[str]]:
    """The numbers and the factors along which the fit can be drawn; none if it reads too many columns to sample."""
    if len(fit.encoding.kinds) > MOST_COLUMNS:
        return [], []
    slices = Slices(View(fit, PlotSettings(), None))
    return slices.numbers, slices.factors


def _fit(view: View[Fit]) -> list[Panel]:
    """The curves along `x`. By default they are coloured by a column that suits, if all of those can be drawn."""
    slices = Slices(view)
    settings = view.settings
    columns = [*slices.numbers, *slices.factors]
    color = slices.chosen(settings.color, columns, "color", "a predictor") if settings.color else None
    x = _default_x(slices, color) if settings.x is None else slices.chosen(settings.x, columns, "x", "a predictor")
    if settings.color is None:
        color = slices.varied(but=[x])
    if color and (color == x or len(slices.shown_values(color)) > len(marks.COLOURS)):
        wanted = f"a number, or a factor of up to {len(marks.COLOURS)} levels, other than x"
        raise LinealError(f"color must be {wanted}, and {color!r} is not. at= can choose among its values.")
    slices.held_at([x, color] if color else [x])

    def coloured_by(color: str | None) -> list[_Curves]:
        return [_Curves(slices, outcome, x, color) for outcome in view.outcomes]

    curves = coloured_by(color)
    if color is None and settings.color is None and len(view.fit.quantiles) <= 1:
        coloured = coloured_by(_default_color(slices, x))
        curves = coloured if all(coloured[0].is_estimable()) else curves
    if not any(curves[0].is_estimable()):
        raise LinealError(_NOT_ESTIMABLE.format(x))
    return [each.panel() for each in curves]


def _default_x(slices: Slices, color: str | None) -> str:
    """The first number with many values, or else the time of a residual term, or else the first column."""
    residual = slices.fit.encoding.formula.residual
    time = residual.time.columns if residual else ()

    def rank(name: str) -> tuple[bool, ...]:
        is_flag = name in slices.numbers and len(slices.few_values(name) or range(3)) < 3
        return name == color, name in slices.at, name not in time, is_flag or name in slices.factors

    return min([*slices.numbers, *slices.factors], key=rank)


def _default_color(slices: Slices, x: str) -> str | None:
    """A small factor that interacts with `x`, or else a number that does, or else any small factor."""
    small = [name for name in slices.factors if len(slices.levels(name)) <= len(marks.COLOURS)]
    partners = {name for columns in slices.interactions if x in columns for name in columns}
    candidates = [*(name for name in (*small, *slices.numbers) if name in partners), *small]
    return next((name for name in candidates if name != x and name not in slices.at), None)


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
    slices.held_at([x, y])
    grid = pl.DataFrame({x: across.ravel(), y: up.ravel()})
    is_logged = {name: has_log_axis(view, name) for name in (x, y)}
    sample = slices.sample

    def panel(outcome: Outcome) -> Panel:
        response = ResponseAxis.of(replace(view, settings=replace(settings, log=False)), outcome)
        predicted = slices.predict(grid, scale=response.scale)
        z = marks.numbers(predicted, f"prediction{outcome.suffix}").reshape(across.shape)
        if np.isfinite(z).mean() < _LEAST_ESTIMABLE:
            raise LinealError(_NOT_ESTIMABLE.format(listed([x, y])))
        if sample:
            both = [(x, across), (x, sample.columns[x].to_numpy()), (y, up), (y, sample.columns[y].to_numpy())]
            z = np.where(_is_near(*(np.log(each) if is_logged[name] else each for name, each in both)), z, np.nan)

        def draw(ax: Axes) -> None:
            marks.log_axes(ax, x=is_logged[x], y=is_logged[y])
            filled = ax.contourf(slices.days(x, across), slices.days(y, up), z, 12, cmap="viridis", alpha=0.85)
            colour_bar(ax, filled, response.label)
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


FIT = Plot(
    "fit", "The fit", _fit, ("x", "color", "at", "subject", "scale", "log", "interval", "level", "response", "tau")
)
SURFACE = Plot(
    "surface", "The fitted surface", _surface, ("x", "y", "at", "scale", "log", "response", "tau"), in_report=False
)


def _cut_wide_bands(ax: Axes, heights: Array) -> None:
    """Keep a band that flares where there are no rows from flattening the rows and curves, which have these heights."""
    heights = heights[np.isfinite(heights)]
    if 0 < 5 * (span := np.ptp(heights)) < ax.dataLim.height:
        low, high = ax.get_ylim()
        ax.set_ylim(max(low, float(heights.min() - span)), min(high, float(heights.max() + span)))


def _is_near(across: Array, x: Array, up: Array, y: Array) -> Any:
    """Which points of a grid have a row within an eighth of its sides."""
    from scipy.spatial import KDTree

    sides = np.array([np.ptp(across) or 1, np.ptp(up) or 1])
    return KDTree(np.column_stack([x, y]) / sides).query(np.stack([across, up], axis=-1) / sides)[0] < 1 / 8
