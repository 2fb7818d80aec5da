"""Plots of how each coefficient varies across the fits to many groups or windows."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from lineal.grouped.groups import GroupedFit
from lineal.grouped.many import ManyFits
from lineal.grouped.windows import WindowFit
from lineal.numerics.arrays import Array
from lineal.report import marks
from lineal.report.canvas import Panel, legend
from lineal.report.estimates import COEFFICIENTS, first_terms, intervals_note
from lineal.report.view import View, example_of, titled

_MOST_WINDOWS = 2000


class _Term(NamedTuple):
    """One coefficient of one outcome."""

    title: str
    estimates: pl.DataFrame  # Rows of `tidy`, each with the number of its `member`.
    notes: list[str]


def _across_groups(view: View[GroupedFit]) -> list[Panel]:
    labels = view.fit.grouping.levels.labels
    by = ":".join(view.fit.grouping.names)

    def panel(term: _Term) -> Panel:
        rows = term.estimates

        def draw(ax: Axes) -> None:
            values = marks.numbers(rows, "estimate")
            by_size = len(labels) > marks.MOST_LABELS
            marks.ranked(ax, labels.gather(rows["member"]), values, marks.band_of(rows), by_size)
            marks.zero_if_near(ax, upright=True)

        notes = [*term.notes, marks.ranked_note(len(rows), "group")]
        if len(rows) <= marks.MOST_LABELS:
            return Panel(draw, "Coefficient", "", term.title, notes, rows=len(rows))
        return Panel(draw, "Coefficient", f"Rank of {by}", term.title, notes, rows=8)

    return [panel(term) for term in _by_term(view)]


def _across_windows(view: View[WindowFit]) -> list[Panel]:
    fit = view.fit
    ends = fit.last_rows if fit.times is None else marks.in_days(fit.times, fit.time_kind)
    groups = np.unique(fit.groups)
    shown = groups[: len(marks.COLOURS)]
    note = f"The first {len(shown)} of {len(groups):,} groups." if len(shown) < len(groups) else ""

    def panel(term: _Term) -> Panel:
        def draw(ax: Axes) -> None:
            handles = []
            for group, colour in zip(shown, marks.COLOURS, strict=False):
                rows = term.estimates.filter(fit.groups[term.estimates["member"].to_numpy()] == group)
                rows = rows[_outline(marks.numbers(rows, "estimate"))]
                x = ends[rows["member"].to_numpy()]
                y = marks.numbers(rows, "estimate")
                handles.append(marks.curve(ax, x, y, marks.band_of(rows), colour, linewidth=1.2))
            marks.zero_if_near(ax)
            if fit.time_kind in ("date", "timestamp"):
                marks.dates(ax.xaxis)
            if fit.grouping:
                legend(ax, handles, fit.grouping.levels.labels.gather(shown).to_list(), ":".join(fit.grouping.names))

        label = f"{fit.spacing.order or 'Row'} at the window's end"
        return Panel(draw, label, "Coefficient", term.title, [*term.notes, note], is_wide=True)

    return [panel(term) for term in _by_term(view)]


ACROSS_GROUPS = replace(COEFFICIENTS, panels=_across_groups)
ACROSS_WINDOWS = replace(COEFFICIENTS, panels=_across_windows)


def _by_term(view: View[ManyFits]) -> list[_Term]:
    tidy = view.fit.tidy(view.settings.level)
    n_keys = view.fit.keys.width
    member = tidy.select(pl.struct(tidy.columns[:n_keys]).rle_id()).to_series()
    table = tidy[:, n_keys:].with_columns(member=member)
    example = View(example_of(view.fit), view.settings, None)
    terms, terms_note = first_terms(view)
    notes = [intervals_note(view, table), terms_note, example.outcomes_note]
    found = []
    for outcome in example.outcomes:
        rows = table
        if "response" in table.columns:
            rows = rows.filter(response=outcome.response)
        if "tau" in table.columns:
            rows = rows.filter(tau=float(outcome.suffix.removeprefix("_")))
        for term in terms:
            if len(estimates := rows.filter(term=term)):
                found.append(_Term(titled(term, outcome.title), estimates, notes))
    return found


def _outline(values: Array) -> Any:
    """The places of few enough values to draw: the highest and the lowest of each stretch."""
    if len(values) <= _MOST_WINDOWS:
        return np.arange(len(values))
    length = math.ceil(2 * len(values) / _MOST_WINDOWS)
    padding = np.full(-len(values) % length, np.nan)
    stretches = np.append(values, padding).reshape(-1, length)
    extremes = [np.where(np.isnan(stretches), np.inf, sign * stretches).argmin(axis=1) for sign in (1, -1)]
    return np.unique(np.array(extremes) + length * np.arange(len(stretches)))
