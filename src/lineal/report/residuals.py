"""Plots of the residuals, for every model."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from matplotlib.axes import Axes
from scipy import special

from lineal.errors import LinealError
from lineal.fit.base import Fit, model_named
from lineal.fit.generalised import family_of
from lineal.grouped.dispatch import fit_model
from lineal.numerics.arrays import Array
from lineal.report import marks
from lineal.report.canvas import GREY, Panel
from lineal.report.families import calibration
from lineal.report.sample import TAIL, PlotSample
from lineal.report.view import Outcome, Plot, View, example_of, titled
from lineal.solvers.families import Binomial, Family

_NAMED = 3
_FEWEST_FOR_TREND = 10
_TREND = "An orange curve is a LOESS trend."


@dataclass(frozen=True)
class _Residuals:
    """The sampled rows' figures for one outcome, by their names in `augment`."""

    view: View[Fit]
    sample: PlotSample
    outcome: Outcome

    def __getitem__(self, name: str) -> Array:
        return self.sample.figures[name + self.outcome.suffix]

    def has(self, name: str) -> bool:
        return name + self.outcome.suffix in self.sample.figures and bool(np.isfinite(self[name]).any())

    @property
    def family(self) -> Family | None:
        return family_of(example_of(self.view.fit))

    @property
    def plain(self) -> tuple[Array, str]:
        """The residuals and their name. Those of a family are the ones that are normal if it is right."""
        if self.family:
            return self["quantile_residual"], "Quantile residual"
        return self["weighted"], "Residual" if self.view.fit.options.weights is None else "Weighted residual"

    @property
    def standardised(self) -> tuple[Array, str]:
        """The standardised residuals and their name; the plain ones, where the model has a family or no leverage."""
        if self.has("std_residual") and not self.family:
            return self["std_residual"], "Standardised residual"
        return self.plain

    @property
    def fitted(self) -> tuple[Array, str]:
        """The fitted values and their name, on the scale on which the model is linear."""
        if self.family is None or self.family.link.name == "identity":
            return self["fitted"], "Fitted"
        means = np.minimum(self["fitted"], np.nextafter(self.family.bounds[1], 0))
        return self.family.link.predictor(means), f"Fitted, on the {self.family.link.name.replace('_', ' ')} scale"

    def panel(self, draw: Callable[[Axes], None], x: str, y: str, title: str, *notes: str) -> Panel:
        notes = (*notes, "Numbers are rows of the data, from 1.", self.sample.note, self.view.outcomes_note)
        return Panel(draw, x, y, titled(title, self.outcome.title), notes)

    def scatter(self, ax: Axes, x: Array, y: Array, oddness: Array) -> None:
        """Draw the rows, and number those of the greatest `oddness`."""
        marks.points(ax, x, y)
        worst = np.argsort(-oddness, kind="stable")[:_NAMED]
        marks.name_points(ax, x[worst], y[worst], [f"{row:,.0f}" for row in self.sample.figures["row"][worst]])

    def trend(self, ax: Axes, x: Array, y: Array) -> None:
        """Draw a LOESS curve through the rows that were sampled at random."""
        used = self.sample.is_drawn & np.isfinite(y)
        if used.sum() < _FEWEST_FOR_TREND:
            return
        with suppress(LinealError):  # As where the fitted values are all alike.
            rows = {"x": x[used], "y": y[used], "k": self.sample.figures["count"][used]}
            loess = model_named("loess")
            options = loess.options_type().checked({"span": 2 / 3, "degree": 1, "counts": "k", "progress": False})
            smooth = fit_model(loess, "y ~ x", rows, options)
            grid = np.unique(np.quantile(x[used], np.linspace(0, 1, 101), method="nearest"))
            marks.curve(ax, grid, marks.numbers(smooth.predict({"x": grid}), "prediction"), colour=marks.RED)


def _against_fitted(rows: _Residuals) -> Panel:
    (x, along), (y, name) = rows.fitted, rows.plain
    is_mean = not rows.view.fit.quantiles  # The residuals of a quantile need not average zero.

    def draw(ax: Axes) -> None:
        marks.rule(ax, y=0)
        if is_mean:
            rows.trend(ax, x, y)
        rows.scatter(ax, x, y, np.abs(y))

    return rows.panel(draw, along, name, "Residuals", _TREND if is_mean else "")


def _spread(rows: _Residuals) -> Panel:
    """The scale-location plot."""
    values, name = rows.standardised
    x, along = rows.fitted
    y = np.sqrt(np.abs(values))

    def draw(ax: Axes) -> None:
        rows.trend(ax, x, y)
        rows.scatter(ax, x, y, y)
        ax.set_ylim(bottom=0)

    return rows.panel(draw, along, f"√|{name.lower()}|", "Spread", _TREND)


def _against_normal(rows: _Residuals) -> Panel:
    """The Q-Q plot, with a line through the quartiles."""
    rows = replace(rows, sample=rows.view.with_tails)
    y, name = rows.standardised
    x = special.ndtri(_shares_below(y, rows.sample))
    order = np.argsort(x)[: np.isfinite(x).sum()]
    quartiles = special.ndtri([0.25, 0.75])

    def draw(ax: Axes) -> None:
        through = np.interp(quartiles, x[order], y[order])
        if rows.family:  # The family fixes the residuals' spread, so a steeper slope is a fault too.
            through = quartiles
        ax.axline((0, float(through.mean())), slope=float(np.ptp(through) / np.ptp(quartiles)), color=GREY, lw=0.8)
        rows.scatter(ax, x, y, np.abs(y))

    return rows.panel(draw, "Normal quantile", name, "Normality")


def _shares_below(values: Array, sample: PlotSample) -> Array:
    """Each value's place among those of all rows: exact in the tails, which a sample has whole."""
    order = np.argsort(values, kind="stable")[: np.isfinite(values).sum()]
    weights = sample.figures["count"][order]
    if len(values) < sample.rows and len(order) > 2 * TAIL:
        middle = weights[TAIL:-TAIL] * sample.is_drawn[order[TAIL:-TAIL]]
        weights[TAIL:-TAIL] = middle * (sample.n - weights[:TAIL].sum() - weights[-TAIL:].sum()) / middle.sum()
    shares = np.full(len(values), np.nan)
    shares[order] = (np.cumsum(weights) - weights / 2) / weights.sum()
    return shares


def _leverage(rows: _Residuals) -> Panel:
    """Standardised residuals against leverage, with the contour at which Cook's distance is 0.5."""
    if not rows.has("cooks_d"):
        raise LinealError("These rows have no standardised residuals to set against their leverage. Plot 'residuals'.")
    x, y, cooks_d = rows["leverage"], rows["std_residual"], rows["cooks_d"]
    worst = np.nanargmax(cooks_d)
    parameters = y[worst] ** 2 * x[worst] / (1 - x[worst]) / (cooks_d[worst] or np.nan)  # D = r²h / ((1 - h) p).
    alone = int((np.isfinite(x) & ~np.isfinite(y)).sum())

    def draw(ax: Axes) -> None:
        marks.rule(ax, y=0)
        rows.scatter(ax, x, y, cooks_d)
        ax.set(xlim=(0, ax.get_xlim()[1]), ylim=ax.get_ylim())
        h = np.linspace(0, min(ax.get_xlim()[1], 1), 200)[1:]
        for sign in (-1, 1):
            ax.plot(h, sign * np.sqrt(0.5 * parameters * (1 - h) / h), "--", color=GREY, linewidth=0.8)

    notes = []
    if cooks_d[worst] > 0.25:
        notes.append("Beyond a dashed line, Cook's distance is over 0.5.")
    if alone:
        notes.append(f"Rows of leverage 1 have no standardised residual: {alone:,} here.")
    return rows.panel(draw, "Leverage", "Standardised residual", "Influence", *notes)


def _observed(rows: _Residuals) -> Panel:
    x, y = rows["fitted"], rows["fitted"] + rows["residual"]

    def draw(ax: Axes) -> None:
        ax.axline((float(x[0]), float(x[0])), slope=1, color=GREY, linewidth=0.8)
        rows.scatter(ax, x, y, np.abs(rows.plain[0]))

    return rows.panel(draw, "Fitted", rows.outcome.response, "Observed")


def _diagnostics(view: View[Fit]) -> list[Panel]:
    """Four panels for each outcome, in two rows."""
    panels = []
    for rows in _by_outcome(view):
        last = _leverage if rows.has("cooks_d") else _observed
        third = calibration(view) if isinstance(rows.family, Binomial) else _spread(rows)
        four = [_against_fitted(rows), _against_normal(rows), third, last(rows)]
        panels += [replace(panel, is_wide=True) for panel in four]
    return panels


def _by_outcome(view: View[Fit]) -> list[_Residuals]:
    return [_Residuals(view, view.sample, outcome) for outcome in view.outcomes]


def _single(kind: str, heading: str, make: Callable[[_Residuals], Panel]) -> Plot:
    """One panel of the diagnostics as a plot in itself, which the report has no need to repeat."""

    def panels(view: View[Fit]) -> list[Panel]:
        return [make(rows) for rows in _by_outcome(view)]

    return Plot(kind, heading, panels, ("response", "tau"), needs_rows=True, in_report=False)


DIAGNOSTICS = Plot("diagnostics", "Diagnostics", _diagnostics, ("response", "tau"), needs_rows=True)
RESIDUALS = _single("residuals", "Residuals", _against_fitted)
QQ = _single("qq", "Normality", _against_normal)
SPREAD = _single("spread", "Spread", _spread)
LEVERAGE = replace(_single("leverage", "Influence", _leverage), settings=("response",))
OBSERVED = _single("observed", "Observed and fitted", _observed)
