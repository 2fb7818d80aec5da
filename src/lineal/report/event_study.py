"""The plot of an event study: each period's effect over time, and the reference period at zero."""

from __future__ import annotations

from contextlib import suppress

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from lineal.errors import LinealError
from lineal.fit.base import Fit
from lineal.fit.linear import LinearFit
from lineal.fit.summary import p_value
from lineal.inference.event_study import EventStudy
from lineal.report import marks
from lineal.report.canvas import GREY, Panel, plain
from lineal.report.estimates import intervals_note
from lineal.report.view import Plot, View

_MOST_LABELS = 6
_FAR = 10  # Times the span of the other periods, beyond which a reference only marks the untreated.


def has_event_study(fit: Fit) -> bool:
    if not isinstance(fit, LinearFit) or "ref=" not in fit.formula.replace(" ", ""):
        return False
    try:
        EventStudy.of(fit.encoding)
    except LinealError:
        return False
    return True


def _event_study(view: View[LinearFit]) -> list[Panel]:
    fit = view.fit
    study = EventStudy.of(fit.encoding)
    panels = []
    for outcome in view.outcomes:
        k = outcome.number_in(fit)
        table = pl.DataFrame(study.table(fit.coefficients[k], view.settings.level), nan_to_null=True)
        notes = [intervals_note(view, table), "The open circle is the reference period.", view.outcomes_note]
        with suppress(LinealError):
            p = study.before(fit.wald(k, tested=True))["p_value"][0]
            notes.append(f"Joint test of the periods before: p {p_value(p)}." if p == p else "")
        panels.append(_panel(_without_sentinels(table), study.name, outcome.response, outcome.title, notes))
    return panels


def _without_sentinels(table: pl.DataFrame) -> pl.DataFrame:
    """Without a reference such as -1000, which would squeeze the real periods into a corner."""
    if not table["period"].dtype.is_numeric():
        return table
    periods, is_reference = marks.numbers(table, "period"), table["reference"].to_numpy()
    real = periods[~is_reference]
    is_near = np.abs(periods - real.mean()) <= _FAR * max(np.ptp(real), 1)
    return table.filter(is_near) if (is_near & is_reference).any() else table


def _panel(table: pl.DataFrame, time: str, response: str, title: str, notes: list[str]) -> Panel:
    periods = table["period"]
    places = marks.numbers(table, "period") if periods.dtype.is_numeric() else np.arange(float(len(table)))
    estimates, band = marks.numbers(table, "estimate"), marks.band_of(table)
    is_reference, event = table["reference"].to_numpy(), int(table["before"].sum())

    def draw(ax: Axes) -> None:
        marks.rule(ax, y=0)
        if 0 < event < len(places):
            marks.rule(ax, x=float(places[event - 1 : event + 1].mean()), dashed=True)
        if band:
            ax.vlines(places, band[0], band[1], color=marks.BLUE, linewidth=1.6)
        ax.plot(places[~is_reference], estimates[~is_reference], "o", color=marks.BLUE, markersize=5)
        ax.plot(places[is_reference], estimates[is_reference], "o", color=GREY, markerfacecolor="white", markersize=6)
        if periods.dtype == pl.String:
            every = -(-len(places) // _MOST_LABELS)
            ax.set_xticks(places[::every], periods[::every].to_list())
            plain(*ax.get_xticklabels())
        elif periods.dtype.is_integer():
            ax.xaxis.set_major_locator(MaxNLocator(integer=True))

    return Panel(draw, time, f"Effect on {response}", title, notes)


EVENT_STUDY = Plot("event_study", "Effects over time", _event_study, ("level", "response", "tau"))
