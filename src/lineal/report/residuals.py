"""Plots of the residuals, for every model."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from matplotlib.axes import Axes
from scipy import special

from lineal.errors import LinealError
from lineal.fit.base import Fit
from lineal.grouped.dispatch import fit_model
from lineal.models.local.estimate import LoessOptions
from lineal.models.local.fit import LoessFit
from lineal.numerics.arrays import Array
from lineal.report import marks
from lineal.report.canvas import GREY, Panel
from lineal.report.sample import TAIL, PlotSample
from lineal.report.view import Outcome, View, titled

_NAMED = 3
_FEWEST_FOR_TREND = 10


@dataclass(frozen=True)
class _Residuals:
    """Of one outcome."""

    view: View[Fit]
    sample: PlotSample
    outcome: Outcome

    def __getitem__(self, name: str) -> Array:
        return self.sample.figures[name + self.outcome.suffix]

    def has(self, name: str) -> bool:
        return name + self.outcome.suffix in self.sample.figures and bool(np.isfinite(self[name]).any())

    @property
    def name(self) -> str:
        return "Residual" if self.view.fit.options.weights is None else "Weighted residual"

    @property
    def standardised(self) -> tuple[Array, str]:
        """Where the model has no such thing, as they are."""
        if self.has("std_residual"):
            return self["std_residual"], "Standardised residual"
        return self["weighted"], self.name

    def panel(self, draw: Callable[[Axes], None], x: str, y: str, title: str, *notes: str) -> Panel:
        notes = (*notes, "Numbers are rows of the data, from 1.", self.sample.note, self.view.outcomes_note)
        return Panel(draw, x, y, titled(title, self.outcome.title), notes)

    def scatter(self, ax: Axes, x: Array, y: Array, oddness: Array) -> None:
        marks.points(ax, x, y)
        worst = np.argsort(-oddness, kind="stable")[:_NAMED]
        marks.name_points(ax, x[worst], y[worst], [f"{row:,.0f}" for row in self.sample.figures["row"][worst]])

    def trend(self, ax: Axes, x: Array, y: Array) -> None:
        used = self.sample.is_drawn & np.isfinite(y)
        if used.sum() < _FEWEST_FOR_TREND:
            return
        with suppress(LinealError):  # As where the fitted values are all alike.
            rows = {"x": x[used], "y": y[used], "k": self.sample.figures["count"][used]}
            smooth = fit_model(LoessFit, "y ~ x", rows, LoessOptions(span=2 / 3, degree=1, counts="k", progress=False))
            grid = np.unique(np.quantile(x[used], np.linspace(0, 1, 101), method="nearest"))
            marks.curve(ax, grid, marks.numbers(smooth.predict({"x": grid}), "prediction"), colour=marks.RED)


def residuals(view: View[Fit]) -> list[Panel]:
    return [_against_fitted(own) for own in _each(view)]


def qq(view: View[Fit]) -> list[Panel]:
    return [_against_normal(own) for own in _each(view)]


def spread(view: View[Fit]) -> list[Panel]:
    return [_spread(own) for own in _each(view)]


def leverage(view: View[Fit]) -> list[Panel]:
    return [_leverage(own) for own in _each(view)]


def observed(view: View[Fit]) -> list[Panel]:
    return [_observed(own) for own in _each(view)]


def diagnostics(view: View[Fit]) -> list[Panel]:
    """Four panels for each outcome, in two rows."""
    return [
        replace(make(own), is_wide=True)
        for own in _each(view)
        for make in (_against_fitted, _against_normal, _spread, _leverage if own.has("cooks_d") else _observed)
    ]


def _each(view: View[Fit]) -> list[_Residuals]:
    return [_Residuals(view, view.sample, outcome) for outcome in view.outcomes]


def _against_fitted(own: _Residuals) -> Panel:
    x, y = own["fitted"], own["weighted"]
    is_mean = own.view.fit.model != "quantile" and getattr(own.view.fit.options, "loss", None) != "quantile"

    def draw(ax: Axes) -> None:
        marks.rule(ax, y=0)
        if is_mean:
            own.trend(ax, x, y)
        own.scatter(ax, x, y, np.abs(y))

    return own.panel(draw, "Fitted", own.name, "Residuals", "An orange curve is a LOESS trend." * is_mean)


def _spread(own: _Residuals) -> Panel:
    (values, name), x = own.standardised, own["fitted"]
    y = np.sqrt(np.abs(values))

    def draw(ax: Axes) -> None:
        own.trend(ax, x, y)
        own.scatter(ax, x, y, y)
        ax.set_ylim(bottom=0)

    return own.panel(draw, "Fitted", f"√|{name.lower()}|", "Spread", "An orange curve is a LOESS trend.")


def _against_normal(own: _Residuals) -> Panel:
    own = replace(own, sample=own.view.with_tails)
    y, name = own.standardised
    x = special.ndtri(_shares_below(y, own.sample))
    order = np.argsort(x)[: np.isfinite(x).sum()]
    quartiles = special.ndtri([0.25, 0.75])

    def draw(ax: Axes) -> None:
        through = np.interp(quartiles, x[order], y[order])
        ax.axline((0, float(through.mean())), slope=float(np.ptp(through) / np.ptp(quartiles)), color=GREY, lw=0.8)
        own.scatter(ax, x, y, np.abs(y))

    return own.panel(draw, "Normal quantile", name, "Normality")


def _shares_below(values: Array, sample: PlotSample) -> Array:
    """Each value's place among those of all rows: exact in the tails, which a sample has whole."""
    order, weights = np.argsort(values, kind="stable")[: np.isfinite(values).sum()], sample.figures["count"]
    weights = weights[order]
    if len(values) < sample.rows and len(order) > 2 * TAIL:
        middle = weights[TAIL:-TAIL] * sample.is_drawn[order[TAIL:-TAIL]]
        weights[TAIL:-TAIL] = middle * (sample.n - weights[:TAIL].sum() - weights[-TAIL:].sum()) / middle.sum()
    shares = np.full(len(values), np.nan)
    shares[order] = (np.cumsum(weights) - weights / 2) / weights.sum()
    return shares


def _leverage(own: _Residuals) -> Panel:
    if not own.has("cooks_d"):
        raise LinealError("These rows have no standardised residuals to set against their leverage. Plot 'residuals'.")
    x, y, cooks_d = own["leverage"], own["std_residual"], own["cooks_d"]
    worst = np.nanargmax(cooks_d)
    parameters = y[worst] ** 2 * x[worst] / (1 - x[worst]) / (cooks_d[worst] or np.nan)  # D = r²h / ((1 - h) p).
    alone = int((np.isfinite(x) & ~np.isfinite(y)).sum())

    def draw(ax: Axes) -> None:
        marks.rule(ax, y=0)
        own.scatter(ax, x, y, cooks_d)
        ax.set(xlim=(0, ax.get_xlim()[1]), ylim=ax.get_ylim())
        h = np.linspace(0, min(ax.get_xlim()[1], 1), 200)[1:]
        for sign in (-1, 1):
            ax.plot(h, sign * np.sqrt(0.5 * parameters * (1 - h) / h), "--", color=GREY, linewidth=0.8)

    notes = ["Beyond a dashed line, Cook's distance is over 0.5." * bool(cooks_d[worst] > 0.25)]
    notes += [f"Rows of leverage 1 have no standardised residual: {alone:,} here." * bool(alone)]
    return own.panel(draw, "Leverage", "Standardised residual", "Influence", *notes)


def _observed(own: _Residuals) -> Panel:
    x, y = own["fitted"], own["fitted"] + own["residual"]

    def draw(ax: Axes) -> None:
        ax.axline((float(x[0]), float(x[0])), slope=1, color=GREY, linewidth=0.8)
        own.scatter(ax, x, y, np.abs(own["weighted"]))

    return own.panel(draw, "Fitted", own.outcome.response, "Observed")
