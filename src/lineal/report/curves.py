"""The data with the fitted curve and its band; and the fitted surface."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from lineal.errors import LinealError, listed
from lineal.fit.base import Fit
from lineal.fit.linear import LinearFit
from lineal.fit.prediction import Interval
from lineal.formula.syntax import Name
from lineal.lazy import cached_property
from lineal.models.mixed.fit import MixedFit
from lineal.models.quantile.fit import QuantileFit
from lineal.numerics.arrays import Array
from lineal.report import marks
from lineal.report.canvas import GREY, Panel, legend, plain, short
from lineal.report.slices import Slices
from lineal.report.view import Outcome, View

_POINTS = 160
_MOST_QUANTILES = 9
_MOST_BANDS = 3
_MOST_GROUPS = 30
_NOT_ESTIMABLE = "The model cannot vary {} alone, as its columns depend on each other. Plot 'observed'."


class _Line(NamedTuple):
    label: str
    colour: str
    x: Array
    y: Array
    band: list[Array]


@dataclass(frozen=True)
class _Curves:
    """Of one outcome along `x`: one for each quantile, or for each level of `color`."""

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
        fit = self.slices.fit
        taus = sorted(fit.labels) if isinstance(fit, QuantileFit) and self.slices.view.settings.tau is None else []
        return [taus[k] for k in marks.evenly(len(taus), _MOST_QUANTILES)] if len(taus) > 1 and not self.color else []

    @cached_property
    def interval(self) -> Interval:
        fit, asked = self.slices.fit, self.slices.view.settings.interval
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
        """Their heights; and how far to raise all, so that absorbed effects count at their mean."""
        if (sample := self.slices.sample) is None:
            return None
        y, end = self.slices.adjusted(self.free, self.outcome.suffix), self.outcome.suffix
        gaps = (sample.figures[f"fitted{end}"] + sample.figures[f"residual{end}"] - y)[np.isfinite(y)]
        return y, float(gaps.mean()) if self.slices.fit.encoding.absorbed and len(gaps) else 0.0

    @cached_property
    def groups(self) -> list[str]:
        """Those whose own curves are drawn: of a multilevel model with one grouping and one predictor."""
        fit = self.slices.view.fit
        if not isinstance(fit, MixedFit) or fit.for_population or self.categories or len(self.slices.typical) > 1:
            return []
        node, *others = fit.encoding.groups
        return self.slices.levels(node.name) if isinstance(node, Name) and not others else []

    def panel(self) -> Panel:
        slices, fit = self.slices, self.slices.fit
        band = {"confidence": "credible" if fit.model == "bayes" else "confidence"}.get(
            self.interval or "", "prediction"
        )
        notes = [f"With {slices.view.settings.percent} {band} intervals." * bool(self.interval), slices.note(self.free)]
        notes += ["For the average group." * isinstance(fit, MixedFit)]
        if self.groups:
            notes += [f"Thin lines are {f'{_MOST_GROUPS} of ' * (len(self.groups) > _MOST_GROUPS)}the groups."]
        if self.categories and len(self.categories) < (count := len(slices.levels(self.x))):
            notes += [f"The first {len(self.categories)} of {count:,} levels."]
        if slices.sample and self.points:
            moved = listed([*slices.held(self.free), *(node.text for node in fit.encoding.absorbed)], most=4)
            lost = int(np.isnan(self.points[0]).sum())
            notes += [f"Points are adjusted for {moved}." * bool(moved), slices.sample.note]
            notes += [f"The model cannot adjust {lost:,} of them, which are left out." * bool(lost)]
        notes += [slices.view.outcomes_note]
        title = "" if self.taus or self.outcome.title == self.outcome.response else self.outcome.title
        scale = None if self.categories or len(self.lines) > 1 else f"fit of {self.outcome.response}"
        return Panel(self._draw, self.x, self.outcome.response, title, notes, is_wide=len(self.lines) > 1, scale=scale)

    def _along(self, level: str | None) -> tuple[Array, pl.DataFrame]:
        rows = self.slices.sample.columns if self.slices.sample else None
        if rows is not None and self.color and len(own := rows.filter(rows[self.color] == level)):
            rows = own
        grid = pl.DataFrame({self.x: self.categories or self.slices.grid(self.x, _POINTS, rows)})
        x = np.arange(len(grid), dtype=float) if self.categories else self.slices.days(self.x, grid[self.x].to_numpy())
        grid = grid.with_columns(pl.lit(level).alias(self.color)) if self.color else grid
        return x, self.slices.predict(grid, self.interval)

    def _line(self, label: str, colour: str, x: Array, table: pl.DataFrame, suffix: str) -> _Line:
        ends = [end + suffix if end + suffix in table.columns else end for end in ("lower", "upper")]
        is_drawn = self.interval and (ends[0] != "lower" or suffix == self.outcome.suffix)
        band = [marks.numbers(table, end) for end in ends] if is_drawn else []
        return _Line(label, colour, x, marks.numbers(table, f"prediction{suffix}"), band)

    def _draw(self, ax: Axes) -> None:
        count, rise = len(self.lines), self.points[1] if self.points else 0.0
        step = 0.7 / count if self.categories else 0.0
        dodges, handles = step * (np.arange(count) - (count - 1) / 2), []
        self._draw_points(ax, dodges, step)
        self._draw_groups(ax)
        for (_, colour, x, y, band), dodge in zip(self.lines, dodges, strict=True):
            if self.categories:
                if band:
                    ax.vlines(x + dodge, band[0], band[1], color=colour, linewidth=2.4, zorder=3)
                handles += ax.plot(x + dodge, y + rise, "o", color=colour, markeredgecolor="white", zorder=4, ms=6.5)
            else:
                handles.append(marks.curve(ax, x, y + rise, band, colour))
        if self.categories:
            is_long = sum(len(each) + 2 for each in self.categories) > 50
            turned: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_long else {}
            ax.set_xticks(range(len(self.categories)), [short(each, 20) for each in self.categories], **turned)
            ax.set_xlim(-0.6, len(self.categories) - 0.4)
            plain(*ax.get_xticklabels())
        elif self.slices.is_time(self.x):
            marks.dates(ax.xaxis)
        if count > 1:
            order = slice(None, None, -1 if self.taus else 1)
            legend(ax, handles[order], [line.label for line in self.lines][order], self.color or "tau")

    def _draw_points(self, ax: Axes, dodges: Array, step: float) -> None:
        if not (self.points and (sample := self.slices.sample)):
            return
        rows, colours = sample.columns, list(marks.COLOURS)
        own = _places(rows[self.color], [line.label for line in self.lines]).astype(int) if self.color else None
        if self.categories:
            x = _places(rows[self.x], self.categories) + (0 if own is None else dodges[own])
            x += np.random.default_rng(0).uniform(-0.3, 0.3, len(x)) * (0.7 if own is None else step)
        else:
            x = self.slices.days(self.x, rows[self.x].to_numpy())
        tints = marks.FAINT if own is None else marks.lighter(colours, 0.5 if self.categories else 0.15)[own]
        marks.points(ax, x, self.points[0] + self.points[1], tints)

    def _draw_groups(self, ax: Axes) -> None:
        if self.groups:
            fit, x = self.slices.view.fit, self.slices.grid(self.x, 40)
            shown = np.array(self.groups)[marks.evenly(len(self.groups), _MOST_GROUPS)]
            grid = {self.x: np.tile(x, len(shown)), fit.encoding.groups[0].columns[0]: shown.repeat(len(x))}
            y = marks.numbers(self.slices.predict(pl.DataFrame(grid), fit=fit), "prediction").reshape(len(shown), -1)
            ax.plot(self.slices.days(self.x, x), y.T, color=GREY, alpha=0.35, linewidth=0.7, zorder=1.7)


def fit(view: View[Fit]) -> list[Panel]:
    slices, settings = Slices(view), view.settings
    every = [*slices.numbers, *slices.factors]
    x = every[0] if settings.x is None else slices.chosen(settings.x, every, "x", "a predictor")
    few = [name for name in slices.factors if name != x and len(slices.levels(name)) <= len(marks.COLOURS)]
    choices: list[str | None] = [None]
    if settings.color not in (None, False):
        choices = [
            slices.chosen(settings.color, few, "color", f"a factor other than x, of up to {len(marks.COLOURS)} levels")
        ]
    elif settings.color is None and not (isinstance(view.fit, QuantileFit) and len(view.fit.labels) > 1):
        choices = [*few[:1], None]
    for color in choices:
        curves = [_Curves(slices, outcome, x, color) for outcome in view.outcomes]
        if (all if color != choices[-1] else any)(np.isfinite(line.y).mean() > 0.2 for line in curves[0].lines):
            return [each.panel() for each in curves]
    raise LinealError(_NOT_ESTIMABLE.format(x))


def surface(view: View[Fit]) -> list[Panel]:
    slices, settings = Slices(view), view.settings
    given = [
        None if name is None else slices.chosen(name, slices.numbers, setting, "a number column")
        for setting, name in (("x", settings.x), ("y", settings.y))
    ]
    spare = (name for name in slices.numbers if name not in given)
    x, y = (name or next(spare) for name in given)
    if x == y:
        raise LinealError(f"x and y must be two columns; both are {x!r}.")
    across, up = np.meshgrid(slices.grid(x, 64), slices.grid(y, 64))
    table, sample = slices.predict(pl.DataFrame({x: across.ravel(), y: up.ravel()})), slices.sample

    def panel(outcome: Outcome) -> Panel:
        z = marks.numbers(table, f"prediction{outcome.suffix}").reshape(across.shape)
        if np.isfinite(z).mean() < 0.2:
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

        notes = [slices.note([x, y]), *(["Blank where no rows are near.", sample.note] if sample else [])]
        return Panel(draw, x, y, outcome.title, [*notes, view.outcomes_note], is_wide=True)

    return [panel(outcome) for outcome in view.outcomes]


def _is_near(across: Array, x: pl.Series, up: Array, y: pl.Series) -> Any:
    """Which points of a grid have a row within an eighth of its sides."""
    from scipy.spatial import KDTree

    sides = np.array([np.ptp(across) or 1, np.ptp(up) or 1])
    return KDTree(np.column_stack([x, y]) / sides).query(np.stack([across, up], axis=-1) / sides)[0] < 1 / 8


def _places(labels: pl.Series, levels: list[str]) -> Array:
    return labels.cast(pl.Enum(levels), strict=False).to_physical().cast(pl.Float64).to_numpy().copy()
