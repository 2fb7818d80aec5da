"""Plots of coefficients: with their intervals, across quantiles, groups and windows, and as a posterior."""

from __future__ import annotations

from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from lineal.errors import LinealError, did_you_mean
from lineal.fit.base import Fit
from lineal.fit.linear import LinearFit
from lineal.fit.summary import number
from lineal.grouped.groups import GroupedFit
from lineal.grouped.many import ManyFits
from lineal.grouped.windows import WindowFit
from lineal.models.bayes.fit import BayesFit
from lineal.models.mixed.fit import MixedFit
from lineal.models.ols.absorbed_fit import AbsorbedFit
from lineal.models.quantile.fit import QuantileFit
from lineal.numerics.arrays import Array
from lineal.numerics.distributions import t_multiplier
from lineal.report import marks
from lineal.report.canvas import GREY, Panel, legend, plain
from lineal.report.view import MOST_PANELS, View, titled

MOST_TERMS = 30
_MOST_QUANTILES = 5
_MOST_WINDOWS = 2000


def coefficients(view: View[LinearFit]) -> list[Panel]:
    fit, table = view.fit, view.fit.tidy(view.settings.level)
    outcomes, is_quantile = view.outcomes, isinstance(fit, QuantileFit)
    if "tau" in table.columns and view.settings.tau is None:
        taus = sorted(fit.labels)
        shown = [taus[k] for k in marks.evenly(len(taus), _MOST_QUANTILES)]
        return [_forest(view, {str(tau): table.filter(tau=tau) for tau in shown}, "")]
    if is_quantile and "tau" in table.columns:
        table = table.filter(tau=view.settings.tau)
    each = [table.filter(response=own.response) if "response" in table.columns else table for own in outcomes]
    return [_forest(view, {"": own}, outcome.title) for own, outcome in zip(each, outcomes, strict=True)]


def _forest(view: View[LinearFit], tables: dict[str, pl.DataFrame], title: str) -> Panel:
    terms, notes = chosen_terms(view, intercept=False), [view.outcomes_note]
    first = next(iter(tables.values()))
    if len(terms) > MOST_TERMS and view.settings.terms is None:
        size, how = pl.col("estimate").abs(), "largest"
        if marks.band_of(first):
            size, how = size / pl.col("std_error"), "furthest from zero in standard errors"
        best = first.filter(pl.col("term").is_in(terms), pl.col("estimate") != 0).top_k(MOST_TERMS, by=size)["term"]
        notes.append(f"Of {len(terms):,} terms, the {len(best)} {how}; terms= chooses others.")
        terms = first.filter(pl.col("term").is_in(best.to_list()))["term"].to_list()
    order = pl.DataFrame({"term": terms}, schema={"term": pl.String})
    rows = [order.join(table, on="term", maintain_order="left") for table in tables.values()]

    def draw(ax: Axes) -> None:
        marks.rule(ax, x=0)
        count, places = len(rows), np.arange(len(terms))
        colours, dodges = marks.shades(count) if count > 1 else [marks.BLUE], np.arange(count) - (count - 1) / 2
        handles = [
            marks.intervals(
                ax, places + 0.7 * dodge / count, marks.numbers(own, "estimate"), marks.band_of(own), colour
            )
            for own, dodge, colour in zip(rows, dodges, colours, strict=True)
        ]
        marks.label_rows(ax, terms)
        if count > 1:
            legend(ax, handles, list(tables), "tau")
            return
        # Terms have their own units, so one may be too small to read from the axis.
        for place, value in enumerate(rows[0]["estimate"]):
            beside: dict[str, Any] = {"transform": ax.get_yaxis_transform(), "va": "center", "size": "small"}
            plain(ax.text(1.02, place, "not estimable" if value is None else number(value), color=GREY, **beside))

    notes.insert(0, _intervals_note(view, first))
    height = round(len(terms) * max(len(rows) / 2, 1))
    return Panel(draw, "Coefficient", "", title, notes, rows=max(height, 1), is_wide=True)


def process(view: View[QuantileFit]) -> list[Panel]:
    table, (terms, note) = view.fit.process(view.settings.level), _first_terms(view)

    def panel(term: str) -> Panel:
        own = table.filter(term=term)

        def draw(ax: Axes) -> None:
            x, y = marks.numbers(own, "tau"), marks.numbers(own, "estimate")
            marks.curve(ax, x, y, marks.band_of(own), marker="o" if len(x) <= 25 else "", markersize=3.5)
            _zero_if_near(ax)

        return Panel(draw, "Quantile (tau)", "Coefficient", term, [_intervals_note(view, table), note])

    return [panel(term) for term in terms]


def posterior(view: View[BayesFit]) -> list[Panel]:
    fit, (terms, note) = view.fit, _first_terms(view, intercept=False)
    own, priors = fit.coefficients[0], {term: (mean, sd) for term, mean, sd in fit.priors().iter_rows()}
    df, edge = float(own.df), float(t_multiplier(view.settings.level, own.df))
    reach = max(min(float(t_multiplier(0.9995, own.df)), 8), 1.2 * edge)
    t = np.sort(np.append(np.linspace(-reach, reach, 201), [-edge, edge]))

    def panel(term: str) -> Panel:
        mean, scale = (each[fit.terms.index(term)] for each in (own.estimate, own.std_error))
        prior_mean, prior_sd = priors.get(term, (None, None))

        def draw(ax: Axes) -> None:
            ax.set_yticks([])
            if not scale > 0:
                text = "not estimable" if np.isnan(mean) else f"exactly {number(mean)}"
                ax.text(0.5, 0.5, text, transform=ax.transAxes, ha="center", color=GREY)
                return
            x, y = mean + scale * t, _t_density(t, df) / scale
            ax.fill_between(x, y, where=list(np.abs(t) <= edge), color=marks.BLUE, alpha=0.2, linewidth=0)
            marks.curve(ax, x, y)
            if prior_sd and np.isfinite(prior_sd):
                ax.plot(x, _t_density((x - prior_mean) / prior_sd, np.inf) / prior_sd, "--", color=marks.RED, lw=1.2)
            marks.rule(ax, x=0 if x[0] < 0 < x[-1] else None)
            ax.set_ylim(bottom=0)

        notes = [f"Posterior densities, shaded over the {view.settings.percent} credible interval; priors are dashed."]
        return Panel(draw, "Coefficient", "", term, [*notes, note])

    return [panel(term) for term in terms]


def effects(view: View[MixedFit | AbsorbedFit]) -> list[Panel]:
    table, z = view.fit.effects(), float(t_multiplier(view.settings.level, np.inf))
    if "response" in table.columns:
        table = table.filter(pl.col("response").is_in([each.response for each in view.outcomes]))
    keys = [name for name in ("group", "term", "response") if name in table.columns]
    parts = table.partition_by(keys, as_dict=True)
    notes = [f"Conditional means, with {view.settings.percent} intervals." * ("sd" in table.columns)]
    notes += [f"The first {MOST_PANELS} of {len(parts)} effects." * (len(parts) > MOST_PANELS)]

    def panel(key: tuple[Any, ...], own: pl.DataFrame) -> Panel:
        values, is_few = marks.numbers(own, "effect"), len(own) <= marks.MOST_LABELS
        band = [values + sign * z * marks.numbers(own, "sd") for sign in (-1, 1)] if "sd" in own.columns else []

        def draw(ax: Axes) -> None:
            marks.rule(ax, x=0 if band else None)
            marks.ranked(ax, own["level"], values, band)

        every = [*notes, marks.ranked_note(len(own), "group")]
        return Panel(draw, "Effect", "" if is_few else "Rank", titled(*key), every, len(own) if is_few else 10, True)

    return [panel(*each) for each in list(parts.items())[:MOST_PANELS]]


def across_groups(view: View[GroupedFit]) -> list[Panel]:
    labels = view.fit.grouping.levels.labels
    is_few, by = len(labels) <= marks.MOST_LABELS, ":".join(view.fit.grouping.names)

    def panel(title: str, own: pl.DataFrame, notes: list[str]) -> Panel:
        def draw(ax: Axes) -> None:
            values = marks.numbers(own, "estimate")
            marks.ranked(ax, labels.gather(own["member"]), values, marks.band_of(own), in_order=not is_few)
            _zero_if_near(ax, upright=True)

        notes = [*notes, marks.ranked_note(len(own), "group")]
        is_named = len(own) <= marks.MOST_LABELS
        return Panel(
            draw, "Coefficient", "" if is_named else f"Rank of {by}", title, notes, len(own) if is_named else 8
        )

    return [panel(*each) for each in _by_term(view)]


def across_windows(view: View[WindowFit]) -> list[Panel]:
    fit = view.fit
    x = fit.last_rows if fit.times is None else fit.times / (86_400 if fit.time_kind == "timestamp" else 1)
    groups = np.unique(fit.groups)
    shown = groups[: len(marks.COLOURS)]
    note = f"The first {len(shown)} of {len(groups):,} groups." * (len(shown) < len(groups))

    def panel(title: str, table: pl.DataFrame, notes: list[str]) -> Panel:
        def draw(ax: Axes) -> None:
            handles = []
            for group, colour in zip(shown, marks.COLOURS, strict=False):
                own = table.filter(fit.groups[table["member"].to_numpy()] == group)
                own = own[_outline(marks.numbers(own, "estimate"))]
                y, band = marks.numbers(own, "estimate"), marks.band_of(own)
                handles.append(marks.curve(ax, x[own["member"].to_numpy()], y, band, colour, linewidth=1.2))
            _zero_if_near(ax)
            if fit.time_kind in ("date", "timestamp"):
                marks.dates(ax.xaxis)
            if fit.grouping:
                legend(ax, handles, fit.grouping.levels.labels.gather(shown).to_list(), ":".join(fit.grouping.names))

        return Panel(
            draw, f"{fit.spacing.order or 'Row'} at the window's end", "Coefficient", title, [*notes, note], 0, True
        )

    return [panel(*each) for each in _by_term(view)]


def chosen_terms(view: View[Fit], intercept: bool = True) -> list[str]:
    """Those of `terms=`, where a term stands for all its columns. The intercept is always there if it is alone."""
    layout, asked = view.fit.encoding.fixed, view.settings.terms
    if asked is None:
        return layout.names if intercept or layout.width == 1 else layout.names[layout.intercept :]
    known = {block.name: layout.names[block.start : block.start + block.width] for block in layout.blocks}
    known |= {name: [name] for name in layout.names}
    names = list(asked) if isinstance(asked, list | tuple) and asked else [asked]
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise LinealError(f"The model has no term {name!r}. {did_you_mean(str(name), known)}")
    return list(dict.fromkeys(column for name in names for column in known[str(name)]))


def _first_terms(view: View[Fit], intercept: bool = True) -> tuple[list[str], str]:
    terms = chosen_terms(view, intercept)
    note = f"The first {MOST_PANELS} of {len(terms):,} terms; terms= chooses others." * (len(terms) > MOST_PANELS)
    return terms[:MOST_PANELS], note


def _by_term(view: View[ManyFits]) -> list[tuple[str, pl.DataFrame, list[str]]]:
    """For each outcome and term: a title, the estimates with the number of each one's `member`, and notes."""
    fit, whole = view.fit, view.fit.tidy(view.settings.level)
    member = whole.select(pl.struct(whole.columns[: fit.keys.width]).rle_id()).to_series()
    table = whole[:, fit.keys.width :].with_columns(member=member)
    first = View(fit._member(int(fit._fitted_members.argmax())), view.settings, None)
    terms, note = _first_terms(view)
    found = []
    for outcome in first.outcomes:
        own = table.filter(response=outcome.response) if "response" in table.columns else table
        own = own.filter(tau=float(outcome.suffix[1:])) if "tau" in table.columns else own
        notes = [_intervals_note(view, table), note, first.outcomes_note]
        each = ((term, own.filter(term=term)) for term in terms)
        found += [(titled(term, outcome.title), rows, notes) for term, rows in each if len(rows)]
    return found


def _outline(values: Array) -> Any:
    """Few enough places to draw, with the highest and lowest of each stretch."""
    if len(values) <= _MOST_WINDOWS:
        return np.arange(len(values))
    size = -(-2 * len(values) // _MOST_WINDOWS)
    blocks = np.append(values, np.full(-len(values) % size, np.nan)).reshape(-1, size)
    ends = [np.where(np.isnan(blocks), np.inf, sign * blocks).argmin(axis=1) for sign in (1, -1)]
    return np.unique(np.array(ends) + size * np.arange(len(blocks)))


def _intervals_note(view: View[Fit], table: pl.DataFrame) -> str:
    kind = "credible" if view.fit.model == "bayes" else "confidence"
    return f"With {view.settings.percent} {kind} intervals." * bool(marks.band_of(table))


def _zero_if_near(ax: Axes, upright: bool = False) -> None:
    """A line at zero, unless making room for it would flatten the rest."""
    low, high = ax.get_xlim() if upright else ax.get_ylim()
    if low - (high - low) / 2 < 0 < high + (high - low) / 2:
        marks.rule(ax, x=0 if upright else None, y=None if upright else 0)


def _t_density(t: Array, df: float) -> Array:
    from scipy.special import betaln

    if np.isinf(df):
        return np.exp(-(t**2) / 2) / np.sqrt(2 * np.pi)
    return np.exp(-(df + 1) / 2 * np.log1p(t**2 / df) - betaln(0.5, df / 2)) / np.sqrt(df)
