"""Plots of how a fit was reached: the penalty path, the cross-validation curve and the descent."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from lineal.fit.summary import number
from lineal.models.local.fit import SmoothFit
from lineal.models.penalised.fit import PenalisedFit
from lineal.models.pls.fit import PLSFit
from lineal.models.sgd.fit import SGDFit
from lineal.numerics.arrays import Array
from lineal.report import marks
from lineal.report.canvas import Panel, legend
from lineal.report.estimates import chosen_terms
from lineal.report.view import View

_MOST_PATHS = 300


def path(view: View[PenalisedFit]) -> list[Panel]:
    fit, own = view.fit, view.fit.estimate
    names, asked = np.array(fit.terms)[own.columns + fit.encoding.fixed.intercept], chosen_terms(view, intercept=False)
    sizes = np.abs(own.slopes)
    order = np.lexsort((-sizes.max(axis=1), -sizes[:, own.chosen]))
    order = order[np.isin(names[order], asked)]
    named, others = order[: len(marks.COLOURS)], order[len(marks.COLOURS) : _MOST_PATHS]

    def draw(ax: Axes) -> None:
        _logarithmic(ax, own.penalties)
        marks.rule(ax, y=0)
        rest = [np.column_stack([own.penalties, y]) for y in own.slopes[others]]
        ax.add_collection(LineCollection(rest, colors=marks.PALE, linewidths=0.7, zorder=1))
        lines = zip(own.slopes[named], marks.COLOURS, strict=False)
        handles = [marks.curve(ax, own.penalties, y, colour=colour, linewidth=1.5) for y, colour in lines]
        marks.rule(ax, x=own.penalty, dashed=True)
        if handles:
            legend(ax, handles, names[named].tolist())

    notes = [f"The dashed line is the chosen penalty, {number(own.penalty)}. Coefficients are in their columns' units."]
    notes += ["The largest are named." * bool(len(others))]
    notes += [f"{_MOST_PATHS} of {len(order):,} paths are shown." * (len(order) > _MOST_PATHS)]
    return [Panel(draw, "Penalty", "Coefficient", "", notes, is_wide=True)]


def cv(view: View[PenalisedFit | PLSFit | SmoothFit]) -> list[Panel]:
    table = view.fit.cv_curve()
    name = "edf" if table.columns[0].startswith("bandwidth_") else table.columns[0]  # Several share no other axis.
    table = table.sort(name)
    x, y, best = marks.numbers(table, name), marks.numbers(table, "error"), int(table["chosen"].arg_true()[0])
    y = np.where(np.isfinite(y), y, np.nan)
    errors = marks.numbers(table, "std_error") if "std_error" in table.columns else None
    is_robust = isinstance(view.fit, SmoothFit) and view.fit.estimate.smoother.robustness is not None

    def draw(ax: Axes) -> None:
        if name == "components":
            ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        else:
            _logarithmic(ax, x)
        style = {"marker": "o" if len(x) <= 40 or name == "edf" else "", "linestyle": "" if name == "edf" else "-"}
        marks.curve(ax, x, y, [] if errors is None else [y - errors, y + errors], marks.BLUE, markersize=3.5, **style)
        marks.rule(ax, x=x[best], dashed=True)
        ax.plot(x[best], y[best], "o", color=marks.RED)
        if np.nanmin(y) > 0:  # The worst candidates would flatten the rest.
            _logarithmic(ax, y, "y")

    notes = [f"Chosen: {name} {number(x[best])}.", "The band is one standard error." * (errors is not None)]
    label = "Effective degrees of freedom" if name == "edf" else name.capitalize()
    return [Panel(draw, label, f"Held-out mean {'absolute' if is_robust else 'squared'} error", "", notes)]


def loss(view: View[SGDFit]) -> list[Panel]:
    table = view.fit.history()
    x, y = marks.numbers(table, "epoch"), marks.numbers(table, "loss")

    def draw(ax: Axes) -> None:
        marks.curve(ax, x, y, marker="o" if len(x) <= 40 else "", markersize=3.5)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        if y.min() > 0:
            _logarithmic(ax, y, "y")

    return [Panel(draw, "Epoch", "Loss", "", [f"Epoch 0 is the start. The final loss is {number(y[-1])}."])]


def _logarithmic(ax: Axes, values: Array, along: str = "x") -> None:
    """Where the values span enough for it: with room for a zero, and plain numbers over a short range."""
    axis, set_scale = (ax.xaxis, ax.set_xscale) if along == "x" else (ax.yaxis, ax.set_yscale)
    positive = values[(values > 0) & np.isfinite(values)]
    if not len(positive) or positive.max() < 6 * positive.min():
        return
    if (values == 0).any():
        set_scale("symlog", linthresh=positive.min())
        return
    set_scale("log")
    if positive.max() < 300 * positive.min():
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}" if 1 <= value < 1e9 else f"{value:g}"))
        axis.set_minor_formatter(NullFormatter())
