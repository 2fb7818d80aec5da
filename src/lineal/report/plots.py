"""`fit.plot`: which kinds a fit has, and the panels of each."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from lineal.errors import LinealError, did_you_mean, listed
from lineal.fit.base import Fit
from lineal.fit.linear import LinearFit
from lineal.grouped.groups import GroupedFit
from lineal.grouped.many import ManyFits
from lineal.grouped.windows import WindowFit
from lineal.models.bayes.fit import BayesFit
from lineal.models.local.fit import SmoothFit
from lineal.models.mixed.fit import MixedFit
from lineal.models.ols.absorbed_fit import AbsorbedFit
from lineal.models.ols.fit import OLSFit
from lineal.models.penalised.fit import PenalisedFit
from lineal.models.pls import plots as latent
from lineal.models.pls.fit import PLSFit
from lineal.models.quantile.fit import QuantileFit
from lineal.models.sgd.fit import SGDFit
from lineal.report import curves, estimates, residuals, tuning
from lineal.report.canvas import Panel, draw_on, figure_of
from lineal.report.sample import MOST_COLUMNS
from lineal.report.slices import Slices
from lineal.report.view import MOST_PANELS, PlotSettings, View, titled, view_of, views_of_groups
from lineal.sources.opening import Data


class Kind(NamedTuple):
    heading: str
    panels: Callable[[View[Any]], list[Panel]]
    settings: str
    needs_rows: bool = False


KINDS = {
    "fit": Kind("The fit", curves.fit, "x color interval level response tau"),
    "surface": Kind("The fitted surface", curves.surface, "x y response tau"),
    "coefficients": Kind("Coefficients", estimates.coefficients, "terms level response tau"),
    "posterior": Kind("The posterior", estimates.posterior, "terms level"),
    "process": Kind("Coefficients across quantiles", estimates.process, "terms level"),
    "effects": Kind("The groups' effects", estimates.effects, "level response"),
    "path": Kind("The penalty path", tuning.path, "terms"),
    "cv": Kind("Cross-validation", tuning.cv, ""),
    "loss": Kind("The descent", tuning.loss, ""),
    "scores": Kind("Scores", latent.scores, "response", True),
    "vip": Kind("Importance of the columns", latent.vip, ""),
    "loadings": Kind("Loadings", latent.loadings, ""),
    "distances": Kind("Unusual rows", latent.distances, "level", True),
    "diagnostics": Kind("Diagnostics", residuals.diagnostics, "response tau", True),
    "residuals": Kind("Residuals", residuals.residuals, "response tau", True),
    "qq": Kind("Normality", residuals.qq, "response tau", True),
    "spread": Kind("Spread", residuals.spread, "response tau", True),
    "leverage": Kind("Influence", residuals.leverage, "response", True),
    "observed": Kind("Observed and fitted", residuals.observed, "response tau", True),
}
_MOST_FOR_A_CURVE = 3  # With more columns than this, one curve says little of the model.


def plot(fit: Fit, kind: str | None, ax: Any, data: Data, given: Mapping[str, Any]) -> Figure:
    if not (kinds := kinds_of(fit, has_rows=data is not None) or kinds_of(fit, has_rows=True)):
        raise LinealError("These windows have no coefficients to plot. Plot one at a time, as in fit[-1].plot().")
    if kind is None:
        suited = (each for each in kinds if set(given) <= set(KINDS[each].settings.split()))
        kind = next(suited, kinds[0])
    if not isinstance(kind, str) or kind not in KINDS:
        raise LinealError(f"There is no plot {kind!r}. {did_you_mean(str(kind), kinds)}")
    if kind not in kinds_of(fit, has_rows=True):
        other = " One window's fit, fit[k], has more." * isinstance(fit, WindowFit)
        raise LinealError(f"This fit has no plot {kind!r}. It has {listed(list(map(repr, kinds)), most=20)}.{other}")
    panels = Plotter(fit, PlotSettings.checked(given, kind, KINDS[kind].settings.split()), data).panels(kind)
    return figure_of(panels) if ax is None else draw_on(ax, panels)


def kinds_of(fit: Fit, has_rows: bool = False) -> list[str]:
    """The default first. A loaded model has those that need no rows, unless it is given some."""
    member = fit._member(int(fit._fitted_members.argmax())) if isinstance(fit, ManyFits) else fit
    kinds = [] if isinstance(fit, WindowFit) else _kinds(member)
    if isinstance(fit, ManyFits) and isinstance(member, LinearFit):
        kinds = ["fit"] * (kinds[:1] == ["fit"] and len(fit) <= MOST_PANELS) + ["coefficients", *kinds]
    if not has_rows and view_of(fit, PlotSettings(), None).read is None:
        kinds = [kind for kind in kinds if not _needs_rows(member, kind)]
    return list(dict.fromkeys(kinds))


class Plotter:
    """Makes any kind's panels for one fit, and reads its rows at most once."""

    def __init__(self, fit: Fit, settings: PlotSettings, data: Data) -> None:
        self.fit, self.view = fit, view_of(fit, settings, data)
        self.groups = views_of_groups(fit, settings, data, MOST_PANELS) if isinstance(fit, GroupedFit) else None

    def panels(self, kind: str) -> list[Panel]:
        if self.view.read is None and _needs_rows(self.fit, kind):
            self.fit.require_design(f"The plot {kind!r}")
        if isinstance(self.fit, WindowFit):
            panels = estimates.across_windows(self.view)
        elif self.groups is None:
            panels = KINDS[kind].panels(self.view)
        elif kind == "coefficients":
            panels = estimates.across_groups(self.view)
        else:
            panels = self._group_by_group(kind, self.groups)
        if not panels:
            raise LinealError(f"This fit has nothing to show in the plot {kind!r}.")
        return panels

    def _group_by_group(self, kind: str, groups: Mapping[str, View[Any]]) -> list[Panel]:
        assert isinstance(self.fit, GroupedFit)
        found, errors = dict[str, list[Panel]](), []
        for name, view in groups.items():
            try:
                own = KINDS[kind].panels(view) if kind in _kinds(view.fit) else []
            except LinealError as error:
                errors.append(error)
                continue
            if found and sum(map(len, found.values())) + len(own) > MOST_PANELS:
                break
            if own:
                found[name] = own
        if errors and not found:
            raise errors[0]
        said = [{note for panel in own for note in panel.notes} for own in found.values()]
        cut = f"{len(found)} of {len(self.fit):,} groups; fit[key].plot() shows any." * (len(found) < len(self.fit))

        def named(group: str, panel: Panel) -> Panel:
            """A note that does not hold for all says whose it is."""
            notes = [note if all(note in own for own in said) else f"{group}: {note}" for note in panel.notes if note]
            return replace(panel, title=titled(group, panel.title), notes=[cut, *notes])

        return [named(group, panel) for group, own in found.items() for panel in own]


def _needs_rows(fit: Fit, kind: str) -> bool:
    return KINDS[kind].needs_rows or (kind in ("fit", "surface") and Slices(View(fit, PlotSettings(), None)).needs_rows)


def _kinds(fit: Fit) -> list[str]:
    slices, is_narrow = Slices(View(fit, PlotSettings(), None)), len(fit.encoding.kinds) <= MOST_COLUMNS
    numbers, factors = (len(slices.numbers), len(slices.factors)) if is_narrow else (0, 0)
    columns = numbers + factors
    shapes = ["fit"] * bool(columns)
    shapes += ["surface"] * (numbers > 1 and not fit.encoding.absorbed)
    own: list[str] = []
    match fit:
        case SmoothFit():
            own = (shapes[::-1] if numbers == 2 else shapes) + ["cv"] * (fit.estimate.search is not None)
        case PenalisedFit():
            own = ["path"] * (len(fit.estimate.penalties) > 1) + ["cv"] * (fit.estimate.curve is not None)
        case BayesFit():
            own = ["posterior"]
        case PLSFit():
            own = ["scores", "vip", "loadings", "distances"] * (fit.components > 0)
            own += ["cv"] * (fit.estimate.curve is not None)
        case QuantileFit() if len(fit.labels) > 1:
            own = shapes[:1] * (columns == 1) + ["process"]
        case MixedFit():
            own = ["effects"]
        case SGDFit():
            own = ["loss"]
        case AbsorbedFit():
            own = ["coefficients"] * bool(fit.terms) + ["effects"]
        case LinearFit() if columns <= _MOST_FOR_A_CURVE and not np.isnan(fit.coefficients[0].estimate).any():
            own = shapes[:1]
    has_leverage = isinstance(fit, OLSFit | MixedFit | SmoothFit) and not isinstance(fit, AbsorbedFit)
    checks = ["diagnostics", "residuals", "qq", "spread", *["leverage"] * has_leverage, "observed"]
    has_terms = isinstance(fit, LinearFit) and bool(fit.terms)
    return list(dict.fromkeys([*own, *["coefficients"] * has_terms, *shapes, *checks]))
