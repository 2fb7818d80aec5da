"""What a plot is drawn from: a fit, the caller's settings, and rows that are read when first needed."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import numpy as np

from lineal.errors import LinealError, did_you_mean, listed
from lineal.fit.base import Fit
from lineal.formula.syntax import Name, parse
from lineal.grouped.groups import GroupedFit
from lineal.models.local.fit import SmoothFit
from lineal.models.quantile.fit import QuantileFit
from lineal.numerics.distributions import check_level
from lineal.report.sample import PlotSample, samples
from lineal.sources.opening import Data

F = TypeVar("F", bound=Fit, covariant=True)

MOST_PANELS = 12
_MOST_RESPONSES = 4


@dataclass(frozen=True)
class PlotSettings:
    x: str | None = None
    y: str | None = None
    color: str | Literal[False] | None = None
    interval: Literal["confidence", "prediction", "default"] | None = "default"
    level: float = 0.95
    terms: str | Sequence[str] | None = None
    response: str | None = None
    tau: float | None = None

    @staticmethod
    def checked(given: Mapping[str, Any], kind: str, taken: Sequence[str]) -> PlotSettings:
        for name in given:
            if name not in taken:
                is_known = name in (each.name for each in fields(PlotSettings))
                others = f"It takes {listed(taken, most=8)}." if is_known and taken else did_you_mean(name, taken)
                raise LinealError(f"The plot {kind!r} has no setting {name!r}. {others}".strip())
        check_level((settings := PlotSettings(**given)).level)
        return settings

    @property
    def percent(self) -> str:
        return f"{100 * self.level:g}%"


class Outcome(NamedTuple):
    response: str
    suffix: str  # Of its columns in `predict` and `augment`.
    title: str  # Empty where the fit has no other.


@dataclass(frozen=True)
class View(Generic[F]):
    fit: F
    settings: PlotSettings
    read: Callable[[], PlotSample | None] | None  # None for a loaded model that was given no data.

    @property
    def sample(self) -> PlotSample:
        return self.with_tails.thinned()

    @property
    def with_tails(self) -> PlotSample:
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
        shown, every = len(self.outcomes), len(self.fit.encoding.responses)
        is_cut = self.settings.response is None and shown < every
        return f"The first {shown} of {every} responses; response= chooses another." * is_cut


def view_of(fit: Fit, settings: PlotSettings, data: Data) -> View[Any]:
    data = _own_rows(fit) if data is None and fit.design is None else data
    if data is None and fit.design is None:
        return View(fit, settings, None)

    @cache
    def read() -> PlotSample:
        return samples({0: fit}, [each.suffix for each in outcomes_of(fit, settings)], fit._source(data, "plot"))[0]

    return View(fit, settings, read)


def views_of_groups(fit: GroupedFit, settings: PlotSettings, data: Data, most: int) -> dict[str, View[Any]]:
    """Of the first `most` groups that were fitted, by name. One pass reads the rows of all."""
    members = {int(k): fit._member(int(k)) for k in np.flatnonzero(fit._fitted_members)[:most]}
    grouping, has_rows = fit.grouping, data is not None or fit.design is not None

    @cache
    def read() -> dict[int, PlotSample]:
        suffixes = [each.suffix for each in outcomes_of(next(iter(members.values())), settings)]
        return samples(members, suffixes, fit._source(data, "plot"), (grouping.needs, grouping.codes))

    def view(k: int) -> View[Any]:
        return View(members[k], settings, (lambda: read().get(k)) if has_rows else None)

    is_named = all(kind in ("text", "category") for kind in grouping.kinds.values())  # A bare 3 or True says little.
    lead = "" if is_named else f"{':'.join(grouping.names)} = "
    return {lead + grouping.levels.labels[k]: view(k) for k in members}


def outcomes_of(fit: Fit, settings: PlotSettings) -> list[Outcome]:
    """The responses to show; of several quantiles, the one nearest the median."""
    responses = fit.encoding.responses
    if settings.response is not None and settings.response not in responses:
        raise LinealError(
            f"The model has no response {settings.response!r}. {did_you_mean(str(settings.response), responses)}"
        )
    taus = fit.labels if isinstance(fit, QuantileFit) else []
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
    return ", ".join(str(part) for part in parts if part != "")


def _own_rows(fit: Fit) -> Data:
    """Those that a local fit saves, where they are the data's own columns."""
    formula = fit.encoding.formula
    nodes = [*fit.encoding.variables, *formula.responses]
    if not isinstance(fit, SmoothFit) or formula.offsets or not all(isinstance(node, Name) for node in nodes):
        return None
    if fit.is_streamed:  # It holds a digest of its rows.
        return None
    own = fit.estimate.smoother.sample
    rows = dict(zip([node.columns[0] for node in nodes], [*own.x, own.y], strict=True))
    for name, values in (("weights", own.weights), ("counts", own.counts)):
        if values is not None:
            if not isinstance(node := parse(getattr(fit.options, name)), Name):
                return None
            rows[node.name] = values
    return rows
