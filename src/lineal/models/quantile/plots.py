"""The plot of the quantile process: each coefficient as a function of τ."""

from __future__ import annotations

from matplotlib.axes import Axes

from lineal.models.quantile.fit import QuantileFit
from lineal.report import marks
from lineal.report.canvas import Panel
from lineal.report.curves import FIT, plottable_columns
from lineal.report.estimates import first_terms, intervals_note
from lineal.report.view import Plot, View

_MOST_DOTS = 25


def plots_of(fit: QuantileFit) -> list[Plot]:
    """A fit of several quantiles leads with its curves if it has one predictor, and otherwise with the process."""
    if len(fit.quantiles) == 1:
        return []
    process = Plot("process", "Coefficients across quantiles", _process, ("terms", "level"), replaces="coefficients")
    numbers, factors = plottable_columns(fit)
    return [FIT, process] if len(numbers) + len(factors) == 1 else [process]


def _process(view: View[QuantileFit]) -> list[Panel]:
    table = view.fit.process(view.settings.level)
    terms, terms_note = first_terms(view)

    def panel(term: str) -> Panel:
        rows = table.filter(term=term)

        def draw(ax: Axes) -> None:
            taus = marks.numbers(rows, "tau")
            marker = "o" if len(taus) <= _MOST_DOTS else ""
            marks.curve(ax, taus, marks.numbers(rows, "estimate"), marks.band_of(rows), marker=marker, markersize=3.5)
            marks.zero_if_near(ax)

        return Panel(draw, "Quantile (tau)", "Coefficient", term, [intervals_note(view, table), terms_note])

    return [panel(term) for term in terms]
