"""`fit.plot`: which plots a fit has, and the panels of each.

The plots that suit any model are declared beside the code that draws them. A model adds its own through `Fit._plots`.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from lineal.errors import LinealError, did_you_mean, listed
from lineal.fit.base import Fit
from lineal.fit.generalised import family_of
from lineal.fit.linear import LinearFit
from lineal.grouped.groups import GroupedFit
from lineal.grouped.many import ManyFits
from lineal.grouped.windows import WindowFit
from lineal.report.canvas import Panel, draw_on, figure_of
from lineal.report.curves import FIT, SURFACE, plottable_columns
from lineal.report.estimates import COEFFICIENTS
from lineal.report.event_study import EVENT_STUDY, has_event_study
from lineal.report.families import CALIBRATION, COUNTS
from lineal.report.means import INTERACTIONS, MEANS
from lineal.report.members import ACROSS_GROUPS, ACROSS_WINDOWS
from lineal.report.residuals import DIAGNOSTICS, LEVERAGE, OBSERVED, QQ, RESIDUALS, SPREAD
from lineal.report.slices import Slices
from lineal.report.view import MOST_PANELS, Plot, PlotSettings, View, example_of, titled, view_of, views_of_groups
from lineal.runtime.forks import require_polars_threads
from lineal.sources.opening import Data

_MOST_FOR_A_CURVE = 3  # With more columns than this, one curve says little of the model.


def plot(fit: Fit, kind: str | None, ax: Any, data: Data, settings: Mapping[str, Any]) -> Figure:
    """Draw the plot of this `kind`; by default, the first of the fit's plots that takes all the `settings`."""
    require_polars_threads()
    every = plots_of(fit, has_rows=True)
    if not every:
        raise LinealError("These windows have no coefficients to plot. Plot one at a time, as in fit[-1].plot().")
    offered = every if data is not None else _possible(fit, every) or every
    if kind is None:
        suited = [name for name, each in offered.items() if set(settings) <= set(each.settings)]
        kind = (suited or list(offered))[0]
    if not isinstance(kind, str) or kind not in every:
        raise LinealError(_no_such_plot(fit, kind, list(offered)))
    chosen = every[kind]
    panels = Plotter(fit, PlotSettings.checked(settings, chosen), data).panels(chosen)
    return figure_of(panels) if ax is None else draw_on(ax, panels)


def plots_of(fit: Fit, has_rows: bool = False) -> dict[str, Plot]:
    """A fit's plots by kind, the default first. A loaded model has those that need no rows, unless it is given some."""
    plots = _plots_of_many(fit) if isinstance(fit, ManyFits) else _plots_of_one(fit)
    return plots if has_rows else _possible(fit, plots)


def _possible(fit: Fit, plots: dict[str, Plot]) -> dict[str, Plot]:
    """Those of the plots that the fit can draw with no further data."""
    if view_of(fit, PlotSettings(), None).read is not None:
        return plots
    return {kind: each for kind, each in plots.items() if not _needs_rows(fit, each)}


class Plotter:
    """Makes the panels of any of one fit's plots, and reads its rows at most once."""

    def __init__(self, fit: Fit, settings: PlotSettings, data: Data) -> None:
        self.fit = fit
        self.view = view_of(fit, settings, data)
        self.groups = views_of_groups(fit, settings, data, MOST_PANELS) if isinstance(fit, GroupedFit) else {}

    def panels(self, plot: Plot) -> list[Panel]:
        if self.view.read is None and _needs_rows(self.fit, plot):
            self.fit.require_design(f"The plot {plot.kind!r}")
        if isinstance(self.fit, GroupedFit) and plot is not ACROSS_GROUPS:
            panels = _named_by_group(self._group_by_group(plot.kind), len(self.fit))
        else:
            panels = plot.panels(self.view)
        if not panels:
            raise LinealError(f"This fit has nothing to show in the plot {plot.kind!r}.")
        return panels

    def _group_by_group(self, kind: str) -> dict[str, list[Panel]]:
        """The panels of as many groups as one figure holds. A group that cannot be drawn is skipped, unless all are."""
        found: dict[str, list[Panel]] = {}
        errors = []
        for group, view in self.groups.items():
            plot = _plots_of_one(view.fit).get(kind)
            try:
                panels = plot.panels(view) if plot else []
            except LinealError as error:
                errors.append(error)
                continue
            if found and sum(map(len, found.values())) + len(panels) > MOST_PANELS:
                break
            if panels:
                found[group] = panels
        if errors and not found:
            raise errors[0]
        return found


def _plots_of_one(fit: Fit) -> dict[str, Plot]:
    """The model's own plots, and then those of every model that apply to this fit."""
    numbers, factors = plottable_columns(fit)
    columns = len(numbers) + len(factors)
    family = family_of(fit)
    has_means = isinstance(fit, LinearFit) and columns > 0 and not fit.encoding.absorbed
    applies = {
        COEFFICIENTS: isinstance(fit, LinearFit) and bool(fit.terms),
        FIT: columns > 0,
        INTERACTIONS: has_means and bool(Slices(View(fit, PlotSettings(), None)).interactions),
        MEANS: has_means,
        SURFACE: len(numbers) > 1 and not fit.encoding.absorbed,
        DIAGNOSTICS: True,
        RESIDUALS: True,
        QQ: True,
        SPREAD: True,
        LEVERAGE: fit._has_leverage,
        OBSERVED: True,
        CALIBRATION: family is not None,
        COUNTS: family is not None and family.is_discrete and family.bounds[1] > 1,
    }
    leading = [*([EVENT_STUDY] if has_event_study(fit) else []), *fit._plots()]
    if not leading and columns <= _MOST_FOR_A_CURVE and _is_full_rank(fit):
        leading = [FIT]
    return _by_kind([each for each in (*leading, *applies) if applies.get(each, True)])


def _plots_of_many(fit: ManyFits) -> dict[str, Plot]:
    """The coefficients across the members, and for groups also each group's plots side by side."""
    example = example_of(fit)
    has_coefficients = isinstance(example, LinearFit)
    if isinstance(fit, WindowFit):
        return _by_kind([ACROSS_WINDOWS] if has_coefficients else [])
    plots = list(_plots_of_one(example).values())
    if has_coefficients:
        curves_lead = plots[0] is FIT and len(fit) <= MOST_PANELS
        plots.insert(1 if curves_lead else 0, ACROSS_GROUPS)
    return _by_kind(plots)


def _by_kind(plots: list[Plot]) -> dict[str, Plot]:
    """The first plot of each kind."""
    first: dict[str, Plot] = {}
    for each in plots:
        first.setdefault(each.kind, each)
    return first


def _is_full_rank(fit: Fit) -> bool:
    return not isinstance(fit, LinearFit) or not np.isnan(fit.coefficients[0].estimate).any()


def _needs_rows(fit: Fit, plot: Plot) -> bool:
    if plot in (FIT, SURFACE):
        return Slices(View(example_of(fit), PlotSettings(), None)).needs_rows
    return plot.needs_rows


def _named_by_group(by_group: Mapping[str, list[Panel]], n_groups: int) -> list[Panel]:
    """Each panel with its group in its title. A note that does not hold for all the groups says whose it is."""
    notes_by_group = [{note for panel in panels for note in panel.notes} for panels in by_group.values()]
    left_out = []
    if len(by_group) < n_groups:
        left_out.append(f"{len(by_group)} of {n_groups:,} groups; fit[key].plot() shows any.")

    def attributed(group: str, note: str) -> str:
        return note if all(note in notes for notes in notes_by_group) else f"{group}: {note}"

    def named(group: str, panel: Panel) -> Panel:
        notes = [attributed(group, note) for note in panel.notes if note]
        return replace(panel, title=titled(group, panel.title), notes=left_out + notes)

    return [named(group, panel) for group, panels in by_group.items() for panel in panels]


def _no_such_plot(fit: Fit, kind: object, offered: list[str]) -> str:
    sentences = [f"This fit has no plot {kind!r}.", f"It has {listed(list(map(repr, offered)), most=20)}."]
    if (guess := did_you_mean(str(kind), offered)).startswith("Did you mean"):
        sentences.append(guess)
    if isinstance(fit, WindowFit):
        sentences.append("One window's fit, fit[k], has more.")
    return " ".join(sentences)
