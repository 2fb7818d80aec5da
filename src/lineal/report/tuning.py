"""The plot of a cross-validation curve, for any model that has `cv_curve()`."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from lineal.fit.summary import number
from lineal.report import marks
from lineal.report.canvas import Panel
from lineal.report.view import Plot, View

_MOST_DOTS = 40


def cv_plot(setting: str, error: str = "squared") -> Plot:
    """The held-out mean `error` against the column `setting` of `cv_curve()`.

    Where several settings were tuned together, "edf" is the one axis that they share, and no line joins the dots.
    """
    return Plot("cv", "Cross-validation", partial(_cv, setting=setting, error=error))


def _cv(view: View[Any], setting: str, error: str) -> list[Panel]:
    table = view.fit.cv_curve().sort(setting)
    x = marks.numbers(table, setting)
    y = marks.numbers(table, "error")
    y = np.where(np.isfinite(y), y, np.nan)
    chosen = int(table["chosen"].arg_true()[0])
    notes = [f"Chosen: {setting} {number(x[chosen])}."]
    band = []
    if "std_error" in table.columns:
        std_error = marks.numbers(table, "std_error")
        band = [y - std_error, y + std_error]
        notes.append("The band is one standard error.")

    def draw(ax: Axes) -> None:
        if table[setting].dtype.is_integer():
            ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        else:
            marks.logarithmic(ax, x)
        if setting == "edf":
            marks.curve(ax, x, y, band, marker="o", markersize=3.5, linestyle="")
        else:
            marks.curve(ax, x, y, band, marker="o" if len(x) <= _MOST_DOTS else "", markersize=3.5)
        marks.rule(ax, x=x[chosen], dashed=True)
        ax.plot(x[chosen], y[chosen], "o", color=marks.RED)
        if np.nanmin(y) > 0:  # The worst candidates would flatten the rest.
            marks.logarithmic(ax, y, "y")

    label = "Effective degrees of freedom" if setting == "edf" else setting.capitalize()
    return [Panel(draw, label, f"Held-out mean {error}{'' if error == 'deviance' else ' error'}", "", notes)]
