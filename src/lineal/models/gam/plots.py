"""Plots of an additive model's smooths: each with its partial residuals, their slopes, and groups' differences."""

from __future__ import annotations

from itertools import combinations

import numpy as np
from matplotlib.axes import Axes

from lineal.formula.syntax import Name
from lineal.inference.averages import Predictors
from lineal.models.gam import curves
from lineal.models.gam.fit import GAMFit
from lineal.models.gam.penalties import SmoothTerm
from lineal.numerics.arrays import Array
from lineal.report import marks
from lineal.report.canvas import Panel, colour_bar
from lineal.report.view import MOST_PANELS, Plot, View
from lineal.report.words import logged

_POINTS = 300
_SIDE = 50  # The points along each side of a surface.
_SETTINGS = ("terms", "level")


def plots_of(fit: GAMFit) -> list[Plot]:
    terms = fit._smooth_terms
    plots = [Plot("smooths", "The smooths", _smooths, _SETTINGS)] if terms else []
    if any(len(term.basis.axes) == 1 for term in terms):
        plots.append(Plot("derivatives", "Slopes of the smooths", _derivatives, _SETTINGS, in_report=False))
    if _pairs(terms):
        plots.append(Plot("differences", "Differences between the groups' curves", _differences, _SETTINGS))
    return plots


def _smooths(view: View[GAMFit]) -> list[Panel]:
    terms = curves.chosen(view.fit._smooth_terms, view.settings.terms)
    notes = [_left_out(len(terms))]
    return [(_curve if len(term.basis.axes) == 1 else _surface)(view, term, notes) for term in terms[:MOST_PANELS]]


def _curve(view: View[GAMFit], term: SmoothTerm, notes: list[str]) -> Panel:
    (x,) = curves.grid(term, max(_POINTS, 3 * len(term.columns)))
    at, partial = _rows(view, term)
    notes = [f"Bands are {view.settings.percent} intervals.", *notes]
    if partial is not None:
        notes += ["Points are partial residuals: the smooth plus the residual.", view.sample.note]
    points = None if partial is None else (at[0], partial)
    contrasts = curves.contrasts_of(view.fit, term, [x])
    return _line(view, term, x, contrasts, _effect(view.fit), _title(view.fit, term), notes, points)


def _surface(view: View[GAMFit], term: SmoothTerm, notes: list[str]) -> Panel:
    """The first two axes, with any third held at its middle knot."""
    axes, names = term.basis.axes, curves.axis_names(term)
    x, z = np.meshgrid(*(np.linspace(axis.knots[0], axis.knots[-1], _SIDE) for axis in axes[:2]))
    held = [np.full(x.size, np.median(axis.knots)) for axis in axes[2:]]
    contrasts = curves.contrasts_of(view.fit, term, [x.ravel(), z.ravel(), *held])
    values = view.fit.wald().estimate(contrasts).reshape(x.shape)
    at, _ = _rows(view, term)
    notes = [*notes, *(f"In {term.name}, {names[2]} is {each[0]:.4g}." for each in held)]

    def draw(ax: Axes) -> None:
        most = np.abs(values).max() or 1.0
        across, up = (_on_axis(ax, view.fit, term, j, each) for j, each in enumerate((x, z)))
        filled = ax.contourf(across, up, values, 14, cmap="RdBu_r", vmin=-most, vmax=most)
        if at:
            shown = marks.evenly(len(at[0]), 1000)
            across, up = (_on_axis(ax, view.fit, term, j, each[shown]) for j, each in enumerate(at[:2]))
            ax.plot(across, up, ".", color="black", markersize=2, alpha=0.4)
        colour_bar(ax, filled, _effect(view.fit))

    dots = "Dots on a surface are rows: far from them it is a guess." if at else ""
    return Panel(draw, _axis_name(term, 0), _axis_name(term, 1), _title(view.fit, term), [*notes, dots], is_wide=True)


def _derivatives(view: View[GAMFit]) -> list[Panel]:
    terms = [each for each in curves.chosen(view.fit._smooth_terms, view.settings.terms) if len(each.basis.axes) == 1]
    notes = [f"Where the {view.settings.percent} band leaves out zero, the curve clearly rises or falls."]
    panels = []
    for term in terms[:MOST_PANELS]:
        (x,) = curves.grid(term, max(_POINTS, 3 * len(term.columns)))
        after, before = (x + sign * 1e-3 * (x[1] - x[0]) for sign in (1, -1))
        rise = curves.contrasts_of(view.fit, term, [after]) - curves.contrasts_of(view.fit, term, [before])
        slopes = rise / (after - before)[:, None]
        panels.append(_line(view, term, x, slopes, "Slope", term.name, [*notes, _left_out(len(terms))]))
    return panels


def _differences(view: View[GAMFit]) -> list[Panel]:
    """One group's curve less another's, with the difference between their means."""
    fit, pairs = view.fit, _pairs(curves.chosen(view.fit._smooth_terms, view.settings.terms))
    notes = [
        f"Where the {view.settings.percent} band leaves out zero, the groups clearly differ.",
        _left_out(len(pairs)),
    ]
    panels = []
    for first, second in pairs[:MOST_PANELS]:
        (x,), (factor,) = curves.grid(first, _POINTS), (each for each in first.block.variables if not each.band)
        assert factor.levels is not None
        contrasts = curves.contrasts_of(fit, second, [x]) - curves.contrasts_of(fit, first, [x])
        labels = []
        for term, sign in ((second, 1), (first, -1)):
            labels.append(factor.levels.labels[term.cell[0] + factor.contrast])
            contrasts[:, np.equal(fit.terms, factor.names[term.cell[0]])] += sign
        panels.append(_line(view, first, x, contrasts, "Difference", " - ".join(labels), notes))
    return panels


def _pairs(terms: list[SmoothTerm]) -> list[tuple[SmoothTerm, SmoothTerm]]:
    """The pairs of curves that belong to two levels of one factor."""
    curves_by_level = [
        term
        for term in terms
        if len(term.basis.axes) == len(term.cell) == 1 and any(each.levels is not None for each in term.block.variables)
    ]
    return [(a, b) for a, b in combinations(curves_by_level, 2) if a.block.start == b.block.start]


def _line(
    view: View[GAMFit],
    term: SmoothTerm,
    x: Array,
    contrasts: Array,
    y_name: str,
    title: str,
    notes: list[str],
    points: tuple[Array, Array] | None = None,
) -> Panel:
    band = curves.band(view.fit, contrasts, view.settings.level)

    def draw(ax: Axes) -> None:
        marks.rule(ax, y=0)
        marks.curve(ax, _on_axis(ax, view.fit, term, 0, x), band["estimate"], [band["conf_low"], band["conf_high"]])
        if points is not None:
            low, high = ax.get_ylim()
            marks.points(ax, _on_axis(ax, view.fit, term, 0, points[0]), points[1], marks.PALE)
            ax.collections[0].set_zorder(2.5)  # The band, which a cloud of points would hide.
            if not view.fit.options.distribution.is_least_squares:  # A few working residuals are huge.
                least, most = np.quantile(points[1], [0.05, 0.95])
                ax.set_ylim(min(low, least - (high - low) / 10), max(high, most + (high - low) / 10))

    return Panel(draw, _axis_name(term, 0), y_name, title, notes)


def _rows(view: View[GAMFit], term: SmoothTerm) -> tuple[list[Array], Array | None]:
    """Where this smooth's sampled rows lie, and their partial residuals. A smooth by a number has none of those."""
    if view.read is None or not (columns := view.sample.columns).width:
        return [], None
    size, predictors = len(columns), Predictors(view.fit.encoding)
    batch = predictors.batch(size, {name: columns[name] for name in predictors.columns()})
    design = predictors.term_sums([term.block], [], batch, np.ones(size), np.arange(size), size)[:, term.columns]
    by = design.sum(axis=1)
    at = [batch.vector(node)[by != 0] for node in curves.arguments_of(term)]
    for axis, values in zip(term.basis.axes, at, strict=True):
        if axis.cyclic:
            values[:] = axis.knots[0] + (values - axis.knots[0]) % np.ptp(axis.knots)
    if not by.any() or not np.allclose(by[by != 0], 1):
        return at, None
    partial = design @ view.fit.coefficients[0].estimate[term.columns] + view.sample.figures["working_residual"]
    return at, partial[by != 0]


def _on_axis(ax: Axes, fit: GAMFit, term: SmoothTerm, j: int, values: Array) -> Array:
    """The values as the plot's axis counts them. An axis of dates, or of a logarithm, is labelled in its units."""
    node = curves.arguments_of(term)[j]
    if logged(node):
        marks.log_axes(ax, x=j == 0, y=j == 1)
        return np.exp(values)
    kind = fit.encoding.kinds[node.name] if isinstance(node, Name) else None
    if kind in ("date", "timestamp"):
        marks.dates(ax.yaxis if j else ax.xaxis)
        if (axis := term.basis.axes[j]).cyclic:  # Show the first cycle of the rows, and not that of 1970.
            period, first = np.ptp(axis.knots), fit.tally.range_of(node.columns[0])[0]
            values = values + period * np.round((first - axis.knots[0]) / period)
    return np.asarray(marks.in_days(values, kind))


def _axis_name(term: SmoothTerm, j: int) -> str:
    return logged(curves.arguments_of(term)[j]) or curves.axis_names(term)[j]


def _title(fit: GAMFit, term: SmoothTerm) -> str:
    edf = next(each.edf for each, other in zip(fit.estimate.smooths, fit._smooth_terms, strict=True) if other is term)
    return f"{term.name}, edf {edf:.1f}"


def _effect(fit: GAMFit) -> str:
    link = fit.options.distribution.link.name
    return f"Effect on {fit.encoding.responses[0]}" if link == "identity" else f"Effect on the {link} scale"


def _left_out(count: int) -> str:
    return f"The first {MOST_PANELS} of {count}; terms= chooses others." if count > MOST_PANELS else ""
