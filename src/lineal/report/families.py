"""The plots of a model that has a family: how well its means, and its counts, match the rows."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from lineal.fit.base import Fit
from lineal.inference.predictive import count_tails
from lineal.report import marks
from lineal.report.canvas import GREY, Panel, legend
from lineal.report.view import Plot, View, example_of

_MOST_GROUPS = 10
_MOST_COUNTS = 40


def calibration(view: View[Fit]) -> Panel:
    """The mean response against the mean fitted value, in groups of rows whose fitted values are alike."""
    fit: Any = example_of(view.fit)
    sample, family = view.sample, fit._family
    fitted, residual, counts, trials = (
        sample.figures[name][sample.is_drawn] for name in ("fitted", "residual", "count", "trials")
    )
    size = int(np.clip(counts.sum() // 15, 3, _MOST_GROUPS))
    edges = np.quantile(fitted, np.arange(1, size) / size)
    groups = np.unique(np.searchsorted(edges, fitted), return_inverse=True)[1]
    weight = np.bincount(groups, counts * trials)
    x, gap = (np.bincount(groups, counts * trials * values) / weight for values in (fitted, residual))
    variance = np.bincount(groups, counts * trials**2 * fit._variance(fitted, trials))
    margin = 1.96 * np.sqrt(variance) / weight

    def draw(ax: Axes) -> None:
        ax.axline((float(x[0]), float(x[0])), slope=1, color=GREY, linewidth=0.8)
        low, high = np.clip([x + gap - margin, x + gap + margin], *family.bounds)
        ax.vlines(x, low, high, color=marks.BLUE, linewidth=1.6)
        ax.plot(x, x + gap, "o", color=marks.BLUE, markeredgecolor="white", ms=6.5)

    note = "A dot is a group of rows with like fitted values, with a 95% interval for its mean."
    return Panel(draw, "Fitted", "Observed", "Calibration", [note, sample.note])


def _counts(view: View[Fit]) -> list[Panel]:
    """How many rows have each count, beside how many the fitted distributions expect."""
    fit: Any = example_of(view.fit)
    sample = view.sample
    fitted, residual, counts, trials = (
        sample.figures[name][sample.is_drawn] for name in ("fitted", "residual", "count", "trials")
    )
    y = np.rint((fitted + residual) * trials)
    width = np.ceil((np.quantile(y, 0.99) + 2) / _MOST_COUNTS)
    tops = np.arange(width - 1, np.quantile(y, 0.99) + 1 + width, width)
    mean, variance = fitted * trials, fit._dispersion * fit._family.variance(fitted) * trials
    observed = np.diff([counts @ (y <= top) for top in tops], prepend=0)
    expected = np.diff([counts @ count_tails(np.full(len(y), top), mean, variance)[0] for top in tops], prepend=0)
    x = tops - (width - 1) / 2

    def draw(ax: Axes) -> None:
        bars = ax.bar(x, observed, 0.85 * width, color=marks.FAINT)
        (line,) = ax.plot(x, expected, "o-", color=marks.RED, ms=4, linewidth=1.2)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        legend(ax, [bars[0], line], ["observed", "expected"], None)

    return [Panel(draw, view.outcomes[0].response, "Rows", "Counts", [sample.note], is_wide=True)]


CALIBRATION = Plot("calibration", "Calibration", lambda view: [calibration(view)], needs_rows=True, in_report=False)
COUNTS = Plot("counts", "Observed and expected counts", _counts, needs_rows=True)
