"""The plots of a penalised fit: the path of its coefficients, and its cross-validation."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from lineal.fit.summary import number
from lineal.models.penalised.fit import PenalisedFit
from lineal.report import marks
from lineal.report.canvas import Panel, legend
from lineal.report.estimates import COEFFICIENTS, chosen_terms
from lineal.report.tuning import cv_plot
from lineal.report.view import Plot, View

_MOST_PATHS = 300


def plots_of(fit: PenalisedFit) -> list[Plot]:
    plots = []
    if len(fit.estimate.penalties) > 1:
        plots.append(Plot("path", "The penalty path", _path, ("terms",)))
    if fit.estimate.curve is not None:
        plots.append(cv_plot("penalty", fit._error_name.removesuffix(" error")))
    return [*plots, COEFFICIENTS]


def _path(view: View[PenalisedFit]) -> list[Panel]:
    """Each slope against the penalty. Those that are largest at the chosen penalty have a colour and a name."""
    fit = view.fit
    estimate = fit.estimate
    names = np.array(fit.terms)[estimate.columns + fit.encoding.fixed.intercept]
    scale = estimate.x_scale if fit.options.standardize else None
    paths = estimate.slopes if scale is None else estimate.slopes * scale[:, None]
    sizes = np.abs(paths)
    order = np.lexsort((-sizes.max(axis=1), -sizes[:, estimate.chosen]))
    order = order[np.isin(names[order], chosen_terms(view, intercept=False))]
    named = order[: len(marks.COLOURS)]
    unnamed = order[len(marks.COLOURS) : _MOST_PATHS]

    def draw(ax: Axes) -> None:
        marks.logarithmic(ax, estimate.penalties)
        marks.rule(ax, y=0)
        pale = [np.column_stack([estimate.penalties, slopes]) for slopes in paths[unnamed]]
        ax.add_collection(LineCollection(pale, colors=marks.PALE, linewidths=0.7, zorder=1))
        handles = [
            marks.curve(ax, estimate.penalties, slopes, colour=colour, linewidth=1.5)
            for slopes, colour in zip(paths[named], marks.COLOURS, strict=False)
        ]
        marks.rule(ax, x=estimate.penalty, dashed=True)
        if handles:
            legend(ax, handles, names[named].tolist())

    notes = [
        f"The dashed line is the chosen penalty, {number(estimate.penalty)}.",
        "Coefficients are in their columns' units." if scale is None else "Each is the effect of one SD of its column.",
    ]
    if len(unnamed):
        notes.append("The largest are named.")
    if len(order) > _MOST_PATHS:
        notes.append(f"{_MOST_PATHS} of {len(order):,} paths are shown.")
    return [
        Panel(draw, "Penalty", "Coefficient" if scale is None else "Standardised coefficient", "", notes, is_wide=True)
    ]
