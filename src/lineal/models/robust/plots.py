"""The plot of each row's weight in a robust fit."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes

from lineal.errors import listed
from lineal.models.robust.estimate import MOST_NAMED
from lineal.models.robust.fit import RobustFit
from lineal.report import marks
from lineal.report.canvas import Panel
from lineal.report.curves import FIT, plottable_columns
from lineal.report.view import Plot, View
from lineal.solvers.losses import EFFICIENT


def plots_of(fit: RobustFit) -> list[Plot]:
    """A fit leads with its line if it has one predictor, and otherwise with the weights."""
    weights = Plot("weights", "The weight of each row", _weights, needs_rows=True)
    numbers, factors = plottable_columns(fit)
    return [FIT, weights] if len(numbers) + len(factors) == 1 else [weights]


def _weights(view: View[RobustFit]) -> list[Panel]:
    sample = view.sample
    row, weight = sample.figures["row"], sample.figures["robust_weight"]
    sizes = np.abs(sample.figures["weighted"]) / view.fit.estimate.scale
    is_far = sizes >= EFFICIENT.limit
    named = np.argsort(-sizes, kind="stable")[: min(MOST_NAMED, is_far.sum())]

    def draw(ax: Axes) -> None:
        marks.points(ax, row[~is_far], weight[~is_far])
        if is_far.any():
            marks.points(ax, row[is_far], weight[is_far], marks.RED)
        ax.set_ylim(-0.08, 1.08)
        marks.name_points(ax, row[named], weight[named], [f"{each:,.0f}" for each in row[named]], taken=0.02)

    furthest = listed([f"{each:.0f}" for each in np.sort(row[named])], MOST_NAMED)
    note = f"Orange rows lie over 4.685 robust scales from the fit. Counted from 1, the furthest are {furthest}."
    return [Panel(draw, "Row", "Robust weight", "Robust weights", [note if is_far.any() else "", sample.note])]
