"""Plots of estimates with their intervals: the coefficients, and the effects of groups."""

from __future__ import annotations

from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from lineal.errors import LinealError, did_you_mean
from lineal.fit.base import Fit
from lineal.fit.linear import LinearFit
from lineal.fit.summary import number
from lineal.numerics.distributions import t_multiplier
from lineal.report import marks
from lineal.report.canvas import GREY, Panel, legend, plain
from lineal.report.view import MOST_PANELS, Plot, View, example_of, titled

MOST_TERMS = 30
_MOST_QUANTILES = 5


def _coefficients(view: View[LinearFit]) -> list[Panel]:
    """A forest plot for each response. Several quantiles share one, unless `tau=` chooses among them."""
    table = view.fit.tidy(view.settings.level)
    outcomes = view.outcomes
    if "tau" in table.columns:
        if view.settings.tau is None:
            taus = marks.spaced(view.fit.quantiles, _MOST_QUANTILES)
            return [_forest(view, {str(tau): table.filter(tau=tau) for tau in taus}, "")]
        table = table.filter(tau=view.settings.tau)
    panels = []
    for outcome in outcomes:
        rows = table.filter(response=outcome.response) if "response" in table.columns else table
        panels.append(_forest(view, {"": rows}, outcome.title))
    return panels


def _forest(view: View[LinearFit], tables: dict[str, pl.DataFrame], title: str) -> Panel:
    """A row for each term, with a dot and an interval from each of `tables`, which are keyed by their quantiles."""
    first = next(iter(tables.values()))
    terms = chosen_terms(view, intercept=False)
    notes = [intervals_note(view, first), view.outcomes_note]
    if len(terms) > MOST_TERMS and view.settings.terms is None:
        terms, note = _largest_terms(first, terms)
        notes.append(note)
    order = pl.DataFrame({"term": terms}, schema={"term": pl.String})
    series = [order.join(table, on="term", maintain_order="left") for table in tables.values()]
    count = len(series)

    def draw(ax: Axes) -> None:
        marks.rule(ax, x=0)
        colours = marks.shades(count) if count > 1 else [marks.BLUE]
        handles = []
        for rows, dodge, colour in zip(series, marks.dodges(count), colours, strict=True):
            places = np.arange(len(terms)) + dodge
            handles.append(marks.intervals(ax, places, marks.numbers(rows, "estimate"), marks.band_of(rows), colour))
        marks.label_rows(ax, terms)
        if count > 1:
            legend(ax, handles, list(tables), "tau")
        else:
            _write_estimates(ax, series[0]["estimate"])

    height = round(len(terms) * max(count / 2, 1))
    return Panel(draw, "Coefficient", "", title, notes, rows=max(height, 1), is_wide=True)


def _largest_terms(table: pl.DataFrame, terms: list[str]) -> tuple[list[str], str]:
    """As many of `terms` as a plot holds, in the table's order, and a note on how they were chosen."""
    size = pl.col("estimate").abs()
    how = "largest"
    if marks.band_of(table):
        size = size / pl.col("std_error")
        how = "furthest from zero in standard errors"
    nonzero = table.filter(pl.col("term").is_in(terms), pl.col("estimate") != 0)
    largest = nonzero.top_k(MOST_TERMS, by=size)["term"].to_list()
    note = f"Of {len(terms):,} terms, the {len(largest)} {how}; terms= chooses others."
    return table.filter(pl.col("term").is_in(largest))["term"].to_list(), note


def _write_estimates(ax: Axes, estimates: pl.Series) -> None:
    """Write each estimate beside its row. Terms differ in their units, so one may be too small to read off the axis."""
    beside: dict[str, Any] = {"transform": ax.get_yaxis_transform(), "va": "center", "size": "small"}
    for place, value in enumerate(estimates):
        plain(ax.text(1.02, place, "not estimable" if value is None else number(value), color=GREY, **beside))


def _effects(view: View[Any]) -> list[Panel]:
    """A caterpillar plot for each grouping and term of a fit that has `effects()`."""
    table = view.fit.effects()
    if "response" in table.columns:
        table = table.filter(pl.col("response").is_in([each.response for each in view.outcomes]))
    keys = [name for name in ("group", "term", "response") if name in table.columns]
    parts = table.partition_by(keys, as_dict=True)
    has_intervals = "sd" in table.columns
    notes = []
    if has_intervals:
        notes.append(f"Conditional means, with {view.settings.percent} intervals.")
    if len(parts) > MOST_PANELS:
        notes.append(f"The first {MOST_PANELS} of {len(parts)} effects.")

    def panel(key: tuple[Any, ...], groups: pl.DataFrame) -> Panel:
        values = marks.numbers(groups, "effect")
        band = []
        if has_intervals:
            margin = t_multiplier(view.settings.level, np.inf) * marks.numbers(groups, "sd")
            band = [values - margin, values + margin]

        def draw(ax: Axes) -> None:
            marks.rule(ax, x=0 if has_intervals else None)
            marks.ranked(ax, groups["level"], values, band)

        every_note = [*notes, marks.ranked_note(len(groups), "group")]
        if len(groups) <= marks.MOST_LABELS:
            return Panel(draw, "Effect", "", titled(*key), every_note, rows=len(groups), is_wide=True)
        return Panel(draw, "Effect", "Rank", titled(*key), every_note, rows=10, is_wide=True)

    return [panel(key, groups) for key, groups in list(parts.items())[:MOST_PANELS]]


COEFFICIENTS = Plot("coefficients", "Coefficients", _coefficients, ("terms", "level", "response", "tau"))
EFFECTS = Plot("effects", "The groups' effects", _effects, ("level", "response"))


def chosen_terms(view: View[Fit], intercept: bool = True) -> list[str]:
    """The columns that `terms=` names, where a term stands for all its columns; by default, all of them.

    Without `intercept`, the default leaves the intercept out unless it is alone.
    """
    layout = view.fit.encoding.fixed
    asked = view.settings.terms
    blocks = [block for block in layout.blocks if not block.is_smooth]  # A B-spline's coefficient says nothing alone.
    known = {block.name: layout.names[block.start : block.start + block.width] for block in blocks}
    constant, slopes = layout.names[: layout.intercept], [name for names in known.values() for name in names]
    if asked is None:
        return constant + slopes if intercept or not slopes else slopes
    known |= {name: [name] for name in constant + slopes}
    names = list(asked) if isinstance(asked, list | tuple) and asked else [asked]
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise LinealError(f"The model has no term {name!r}. {did_you_mean(str(name), known)}")
    return list(dict.fromkeys(column for name in names for column in known[str(name)]))


def first_terms(view: View[Fit], intercept: bool = True) -> tuple[list[str], str]:
    """As many of the chosen terms as can have a panel each, and a note if that leaves any out."""
    terms = chosen_terms(view, intercept)
    if len(terms) <= MOST_PANELS:
        return terms, ""
    return terms[:MOST_PANELS], f"The first {MOST_PANELS} of {len(terms):,} terms; terms= chooses others."


def intervals_note(view: View[Fit], table: pl.DataFrame) -> str:
    """A sentence that names the intervals in a table such as `tidy`'s; empty if it has none."""
    if not marks.band_of(table):
        return ""
    return f"With {view.settings.percent} {example_of(view.fit)._interval_name} intervals."
