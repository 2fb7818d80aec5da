"""A kind of plot, and what it is drawn from: a fit, the caller's settings, and rows that are read when first needed."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import numpy as np

from lineal.errors import LinealError, did_you_mean, listed
from lineal.fit.base import Fit
from lineal.fit.generalised import family_of
from lineal.fit.linear import LinearFit
from lineal.grouped.groups import GroupedFit
from lineal.grouped.many import ManyFits
from lineal.inference.margins import At, Over, Scale
from lineal.lazy import cached_property
from lineal.numerics.distributions import check_level
from lineal.options import argument
from lineal.report.canvas import Panel
from lineal.report.sample import PlotSample, samples
from lineal.sources.opening import Data

F = TypeVar("F", bound=Fit, covariant=True)

MOST_PANELS = 12
_MOST_RESPONSES = 4


@dataclass(frozen=True, eq=False)
class Plot:
    """One kind of plot, as in `fit.plot(kind)`."""

    kind: str
    heading: str  # Above it in the report.
    panels: Callable[[View[Any]], list[Panel]]
    settings: Sequence[str] = ()  # The fields of `PlotSettings` that it reads.
    needs_rows: bool = False
    in_report: bool = True  # False where another plot says the same. The report always shows the default plot.
    replaces: str | None = None  # The kind of plot that the report leaves out when it has this one.


@dataclass(frozen=True)
class PlotSettings:
    """The keyword arguments of `fit.plot`."""

    x: str | None = None
    y: str | None = None
    color: str | Literal[False] | None = None
    interval: Literal["confidence", "prediction", "default"] | None = "default"
    level: float = 0.95
    terms: str | Sequence[str] | None = None
    response: str | None = None
    tau: float | None = None
    by: str | None = None
    at: At = None
    over: Over = "balanced"
    subject: str | Literal[False] | None = None
    scale: Scale | None = None
    log: bool = True

    @staticmethod
    def checked(given: Mapping[str, Any], plot: Plot) -> PlotSettings:
        """The settings that were `given`, all of which the plot must take."""
        for name in given:
            if name in plot.settings:
                continue
            if plot.settings and name in (each.name for each in fields(PlotSettings)):
                hint = f"It takes {listed(plot.settings, most=12)}."
            else:
                hint = did_you_mean(name, plot.settings)
            raise LinealError(f"The plot {plot.kind!r} has no setting {name!r}. {hint}".strip())
        settings = PlotSettings(**given)
        check_level(settings.level)
        for name, kind in (("over", Over), ("scale", Scale), ("log", bool)):
            if given.get(name) is not None:
                argument(name, given[name], kind)
        if not (settings.subject is False or isinstance(settings.subject, str | None)):
            raise LinealError(f"subject must be a column's name, or False; got {settings.subject!r:.60}.")
        return settings

    @property
    def percent(self) -> str:
        return f"{100 * self.level:g}%"


class Outcome(NamedTuple):
    """One response, or one quantile of it."""

    response: str
    suffix: str  # Of its columns in `predict` and `augment`.
    title: str  # Empty where the fit has no other.

    def number_in(self, fit: LinearFit) -> int:
        """Its place among the fit's outcomes."""
        return [f"_{label}" for label in fit.labels].index(self.suffix) if self.suffix else 0


@dataclass(frozen=True)
class View(Generic[F]):
    """All that the function of a plot is given."""

    fit: F
    settings: PlotSettings
    read: Callable[[], PlotSample | None] | None  # None for a loaded model that was given no data.
    data: Data = None  # The rows that the caller gave, if any.

    @cached_property
    def sample(self) -> PlotSample:
        """Few enough rows to draw."""
        return self.with_tails.thinned()

    @property
    def with_tails(self) -> PlotSample:
        """The sampled rows, with all of those whose residuals are the most extreme."""
        if self.read is None:
            self.fit.require_design("This plot")
        if self.read is None or (sample := self.read()) is None:
            raise LinealError("No row of the data has a residual to plot.")
        return sample

    @property
    def outcomes(self) -> list[Outcome]:
        return outcomes_of(self.fit, self.settings)

    @property
    def outcomes_note(self) -> str:
        """A sentence on the responses that are left out; empty if none is."""
        shown = len(self.outcomes)
        total = len(responses_of(self.fit))
        if self.settings.response is None and shown < total:
            return f"The first {shown} of {total} responses; response= chooses another."
        return ""


def example_of(fit: Fit) -> Fit:
    """The fit itself; or, of fits by group or by window, the first one, which has the traits of them all."""
    return fit._example if isinstance(fit, ManyFits) else fit


def view_of(fit: Fit, settings: PlotSettings, data: Data) -> View[Any]:
    """A view that samples `data`; by default, the rows that the fit was given or has saved."""
    if data is None and fit.design is None:
        data = fit._saved_rows()
    if data is None and fit.design is None:
        return View(fit, settings, None)

    @cache
    def read() -> PlotSample:
        suffixes = [each.suffix for each in outcomes_of(fit, settings)]
        return samples({0: fit}, suffixes, fit._source(data, "plot"), subject=settings.subject or None)[0]

    return View(fit, settings, read, data)


def views_of_groups(fit: GroupedFit, settings: PlotSettings, data: Data, most: int) -> dict[str, View[Any]]:
    """Views of the first `most` groups that were fitted, by name. One pass reads the rows of all."""
    members = {int(k): fit._member(int(k)) for k in np.flatnonzero(fit._fitted_members)[:most]}
    grouping = fit.grouping
    has_rows = data is not None or fit.design is not None

    @cache
    def read() -> dict[int, PlotSample]:
        suffixes = [each.suffix for each in outcomes_of(next(iter(members.values())), settings)]
        return samples(
            members, suffixes, fit._source(data, "plot"), (grouping.needs, grouping.codes), settings.subject or None
        )

    def view(k: int) -> View[Any]:
        return View(members[k], settings, (lambda: read().get(k)) if has_rows else None, data)

    is_named = all(kind in ("text", "category") for kind in grouping.kinds.values())  # A bare 3 or True says little.
    lead = "" if is_named else f"{':'.join(grouping.names)} = "
    return {lead + grouping.levels.labels[k]: view(k) for k in members}


def responses_of(fit: Fit) -> list[str]:
    """The names of the responses. Successes and failures are one, their share."""
    names = fit.encoding.responses
    return [f"share of {names[0]}"] if len(names) == 2 and family_of(example_of(fit)) else names


def outcomes_of(fit: Fit, settings: PlotSettings) -> list[Outcome]:
    """The responses to show; of several quantiles, the one nearest the median."""
    responses = responses_of(fit)
    if settings.response is not None and settings.response not in responses:
        raise LinealError(
            f"The model has no response {settings.response!r}. {did_you_mean(str(settings.response), responses)}"
        )
    taus = fit.quantiles
    if settings.tau is not None and settings.tau not in taus:
        others = f"It has {listed(list(map(str, taus)), most=12)}." if taus else "That is for quantile fits."
        raise LinealError(f"The model has no tau {settings.tau!r}. {others}")
    if len(taus) > 1:
        tau = min(taus, key=lambda each: abs(each - (settings.tau or 0.5)))
        return [Outcome(responses[0], f"_{tau}", f"tau {tau}")]
    if len(responses) == 1:
        return [Outcome(responses[0], "", "")]
    shown = responses[:_MOST_RESPONSES] if settings.response is None else [settings.response]
    return [Outcome(name, f"_{name}", name) for name in shown]


def titled(*parts: object) -> str:
    """A title made of those parts that are not empty."""
    return ", ".join(str(part) for part in parts if part != "")
