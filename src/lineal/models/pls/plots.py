"""Plots of the components of partial least squares."""

from __future__ import annotations

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.ticker import MaxNLocator

from lineal.models.pls.fit import PLSFit
from lineal.numerics.arrays import Array
from lineal.report import marks
from lineal.report.canvas import Panel, colour_bar
from lineal.report.estimates import COEFFICIENTS, MOST_TERMS, chosen_terms
from lineal.report.tuning import cv_plot
from lineal.report.view import Outcome, Plot, View

_MOST_COMPONENTS = 4


def plots_of(fit: PLSFit) -> list[Plot]:
    plots = []
    if fit.components > 0:
        plots += [
            Plot("scores", "Scores", _scores, ("response",), needs_rows=True),
            Plot("vip", "Importance of the columns", _vip),
            Plot("loadings", "Loadings", _loadings),
            Plot("distances", "Unusual rows", _distances, ("level",), needs_rows=True),
        ]
    if fit.estimate.curve is not None:
        plots.append(cv_plot("components"))
    if len(fit.terms) > 2:
        is_long = len(fit.terms) - fit.encoding.fixed.intercept > MOST_TERMS  # Too long for a row each.
        replaced = "coefficients" if is_long else None
        plots.append(Plot("spectrum", "Coefficients", _spectrum, ("response",), in_report=is_long, replaces=replaced))
    return [*plots, COEFFICIENTS]


def _spectrum(view: View[PLSFit]) -> list[Panel]:
    """The coefficients along the columns, as a curve for each response."""
    table = view.fit.tidy().filter(pl.col("term").is_in(chosen_terms(view, intercept=False)))

    def panel(outcome: Outcome) -> Panel:
        rows = table.filter(response=outcome.response) if "response" in table.columns else table

        def draw(ax: Axes) -> None:
            marks.rule(ax, y=0)
            _along_columns(ax, rows, "estimate")

        return Panel(draw, _places(rows["term"])[1], "Coefficient", outcome.title, [view.outcomes_note], is_wide=True)

    return [panel(outcome) for outcome in view.outcomes]


def _scores(view: View[PLSFit]) -> list[Panel]:
    """The first two scores, coloured by the response; or, with one component, the response against its score."""
    sample = view.sample
    figures = sample.figures
    outcome = view.outcomes[0]
    shares = view.fit.explained()["x"]
    is_flat = view.fit.components == 1
    response = figures[f"fitted{outcome.suffix}"] + figures[f"residual{outcome.suffix}"]
    names = [f"Component {k} ({share:.0%} of X)" for k, share in enumerate(shares[:2], 1)]

    def draw(ax: Axes) -> None:
        marks.rule(ax, x=0, y=None if is_flat else 0)
        if is_flat:
            marks.points(ax, figures["score_1"], response)
            return
        scale = ScalarMappable(Normalize(*np.quantile(response, [0.005, 0.995])), "viridis")
        marks.points(ax, figures["score_1"], figures["score_2"], scale.to_rgba(response))
        colour_bar(ax, scale, outcome.response)

    return [Panel(draw, names[0], outcome.response if is_flat else names[1], "", [sample.note], is_wide=True)]


def _vip(view: View[PLSFit]) -> list[Panel]:
    table = view.fit.vip()
    values = marks.numbers(table, "vip")

    def draw(ax: Axes) -> None:
        order = np.argsort(-values, kind="stable")
        ax.barh(np.arange(len(order)), values[order], 0.65, color=marks.lighter([marks.BLUE], 0.15)[0])
        marks.rule(ax, x=1, dashed=True)
        marks.label_rows(ax, table["term"].gather(order).to_list())

    def draw_many(ax: Axes) -> None:
        _along_columns(ax, table, "vip")
        marks.rule(ax, y=1, dashed=True)

    notes = ["A column beyond the dashed line matters more than the average one."]
    if len(values) > MOST_TERMS:
        return [Panel(draw_many, _places(table["term"])[1], "Importance (VIP)", "", notes)]
    return [Panel(draw, "Importance in the projection (VIP)", "", "", notes, rows=len(values), is_wide=True)]


def _loadings(view: View[PLSFit]) -> list[Panel]:
    parts = view.fit.loadings().partition_by("component")
    notes = []
    if len(parts) > _MOST_COMPONENTS:
        notes.append(f"The first {_MOST_COMPONENTS} of {len(parts)} components.")

    def panel(component: pl.DataFrame) -> Panel:
        def draw(ax: Axes) -> None:
            marks.rule(ax, x=0)
            ax.barh(np.arange(len(component)), component["loading"], 0.65, color=marks.lighter([marks.BLUE], 0.15)[0])
            marks.label_rows(ax, component["term"].to_list())

        def draw_many(ax: Axes) -> None:
            marks.rule(ax, y=0)
            _along_columns(ax, component, "loading")

        title = f"Component {component['component'][0]}"
        if len(component) > MOST_TERMS:
            return Panel(draw_many, _places(component["term"])[1], "Loading", title, notes, is_wide=True)
        return Panel(draw, "Loading", "", title, notes, rows=len(component), is_wide=True)

    return [panel(component) for component in parts[:_MOST_COMPONENTS]]


def _distances(view: View[PLSFit]) -> list[Panel]:
    """Each row's Q against its Hotelling's T², with the three most unusual rows named."""
    sample = view.sample
    limits = view.fit.distance_limits(view.settings.level)
    t2, q = sample.figures["t2"], sample.figures["q"]

    def draw(ax: Axes) -> None:
        marks.points(ax, t2, q)
        marks.rule(ax, x=limits["t2"][0], y=limits["q"][0], dashed=True)
        worst = np.argsort(-np.maximum(t2 / (t2.mean() or 1), q / (q.mean() or 1)))[:3]
        marks.name_points(ax, t2[worst], q[worst], [f"{row:,.0f}" for row in sample.figures["row"][worst]])

    notes = [f"Dashed lines are {view.settings.percent} limits. Numbers are rows of the data, from 1.", sample.note]
    return [Panel(draw, "Distance within the components (T²)", "Distance from them (Q)", "", notes)]


def _places(terms: pl.Series) -> tuple[Array, str]:
    """Where the columns lie along a spectrum, and the axis's label. Names such as nm900 and nm902 give wavelengths."""
    number = r"\d+(?:\.\d+)?"
    names = terms.str.strip_chars("`")
    stems, values = names.str.replace(number, ""), names.str.extract(f"({number})").cast(pl.Float64)
    if stems.n_unique() > 1 or values.has_nulls() or values.is_duplicated().any():
        return np.arange(1.0, len(terms) + 1), "Column, in the formula's order"
    stem = stems[0].strip("_. ")
    return values.to_numpy(), f"Column ({stem})" if stem else "Column"


def _along_columns(ax: Axes, table: pl.DataFrame, name: str) -> None:
    """Draw a value for each column as a spectrum, with the largest named."""
    x, y = _places(table["term"])[0], marks.numbers(table, name)
    marks.curve(ax, np.sort(x), y[np.argsort(x)], linewidth=1.1)
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    largest = np.argsort(-np.abs(y))[:5]
    marks.name_points(ax, x[largest], y[largest], table["term"].gather(largest).to_list())
