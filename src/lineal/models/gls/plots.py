"""Plots of the fitted variances and correlations."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes

from lineal.models.gls.fit import GLSFit
from lineal.report import marks
from lineal.report.canvas import Panel, legend, plain, short
from lineal.report.view import Plot, View

_MOST_NUMBERED = 8  # With more times, the cells are too small for their numbers.
_MOST_TICKS = 12
_MOST_LEVELS = 6


def plots_of(fit: GLSFit) -> list[Plot]:
    if fit.estimate.structure.kind:
        return [Plot("covariance", "The residuals' covariance", _covariance, ("level",))]
    if fit.estimate.structure.variance_by:
        return [Plot("covariance", "The residuals' spread", _by_level, ("level",))]
    return []


def _covariance(view: View[GLSFit]) -> list[Panel]:
    """The SD at each time, the correlation of each time with the first, and the whole correlation matrix."""
    matrices, level = view.fit._matrices, view.settings.level
    labels, name, size = matrices.labels, str(view.fit.estimate.structure.time), len(matrices.labels)
    figures, strata = ["estimate", "conf_low", "conf_high"], max(len(matrices.strata), 1)
    first, second = np.triu_indices(size)
    sd = np.sqrt(matrices.long(False, level)[figures].to_numpy().T.reshape(3, strata, -1)[:, :, first == second])
    with_first = matrices.long(True, level)[figures].to_numpy().T[:, : size - 1]
    correlation = matrices.values(view.fit.estimate.theta, True)[0]

    def label_times(ax: Axes, upright: bool = False) -> None:
        ticks = marks.evenly(size, _MOST_TICKS)
        texts = [short(labels[k], 12) for k in ticks]
        if upright:
            ax.set_yticks(ticks, texts)
        else:
            ax.set_xticks(ticks, texts, rotation=90 * (sum(map(len, texts)) > 30))
        plain(*ax.get_xticklabels(), *ax.get_yticklabels())

    def draw_sd(ax: Axes) -> None:
        shown = min(strata, _MOST_LEVELS)
        each = zip(sd.swapaxes(0, 1), marks.dodges(shown), marks.COLOURS, strict=False)
        lines = [
            marks.with_bars(ax, np.arange(size) + dodge / 2, y, band, colour) for (y, *band), dodge, colour in each
        ]
        if strata > 1:
            legend(ax, lines, matrices.strata[:shown], view.fit.estimate.structure.variance_by)
        ax.set_ylim(bottom=0)
        label_times(ax)

    def draw_with_first(ax: Axes) -> None:
        marks.rule(ax, y=0)
        marks.with_bars(ax, np.arange(1.0, size), with_first[0], list(with_first[1:]))
        label_times(ax)
        ax.set_xlim(0.5, size - 0.5)

    def draw_matrix(ax: Axes) -> None:
        image = ax.imshow(correlation, cmap="RdBu", vmin=-1, vmax=1, aspect="auto")
        ax.grid(False)
        if size > _MOST_NUMBERED:
            ax.figure.colorbar(image, ax=ax)
        for (a, b), value in np.ndenumerate(correlation) if size <= _MOST_NUMBERED else ():
            colour = "white" if abs(value) > 0.55 else "black"
            ax.text(b, a, f"{value:.2f}", ha="center", va="center", color=colour, size="small")
        label_times(ax)
        label_times(ax, upright=True)

    notes = [f"Bars are {view.settings.percent} intervals."]
    return [
        Panel(draw_sd, name, "Residual SD", "", notes),
        Panel(draw_with_first, name, f"Correlation with {short(labels[0], 12)}", "", notes),
        Panel(draw_matrix, name, name, "Correlations", notes),
    ]


def _by_level(view: View[GLSFit]) -> list[Panel]:
    structure = view.fit.estimate.structure
    labels = view.fit.encoding.levels[str(structure.variance_by)].labels
    table = view.fit.variances("wald", view.settings.level)
    table = table.slice(table["group"].to_list().index("Residual"), len(labels))

    def draw(ax: Axes) -> None:
        marks.ranked(ax, labels, marks.numbers(table, "sd_or_correlation"), marks.band_of(table))

    notes = [f"Bars are {view.settings.percent} intervals."]
    rows = min(len(labels), marks.MOST_LABELS)
    return [Panel(draw, "Residual SD", str(structure.variance_by), "", notes, rows=rows, is_wide=True)]
