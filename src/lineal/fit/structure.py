"""Which rows a model takes to belong together, and in what order: its groups, factors, clusters and time."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from lineal.fit.base import Fit
from lineal.fit.residuals import Residuals
from lineal.formula.encoding import groupings
from lineal.formula.syntax import Name, parse
from lineal.numerics.arrays import Array, Codes
from lineal.rows.grouping import Grouping
from lineal.rows.request import request_of, run_of
from lineal.sources.columns import Kind, as_numbers
from lineal.sources.source import Needs, Source, Table

_FEWEST_UNITS = 5  # A factor with so many levels may tell apart units that are followed over time.
_ROWS_A_STRETCH = 256


@dataclass(frozen=True, eq=False)
class Clock:
    """Each row's time as a number. Times that are text count in the order of their levels."""

    name: str
    kind: Kind
    zone: str | None
    levels: Grouping | None

    @property
    def needs(self) -> Needs:
        return self.levels.needs if self.levels else {self.name: "label"}

    def __call__(self, part: Table) -> Array:
        if self.levels:
            return self.levels.codes(part).astype(float)
        return as_numbers(part.columns[self.name], self.kind, self.name, part.place, self.zone).astype(float)


@dataclass(frozen=True, eq=False)
class Structure:
    """Groupings go by their text. It holds no rows, so it can go to a worker."""

    series: list[str | None]  # Those within which to look for neighbours, the likeliest first. None is all the rows.
    with_effects: list[str]  # Those in which each group has coefficients of its own.
    clusters: list[str]
    learned: Mapping[str, Grouping]  # Those that the rows do not come with.
    clock: Clock | None
    stretch: float  # A span of time, or of positions, in which a series has a few hundred rows.

    @staticmethod
    def of(fit: Fit, source: Source) -> Structure:
        encoding, assumptions, run = fit.encoding, fit._assumptions, run_of(fit.options)
        given = request_of(fit.formula, fit.options).groups

        def present(*texts: str | None) -> list[str]:
            nodes = groupings(filter(None, texts))
            return [node.text for node in nodes if all(name in source.names for name in node.columns)]

        times, clusters = present(assumptions.time, *given.get("time", ())), present(*given.get("cluster", ()))
        panel = present(assumptions.series) or present(":".join(given.get("panel", ())))
        random = [] if fit.for_population else [term.group for term in encoding.formula.random]
        grouped = list(dict.fromkeys(node.text for node in (*random, *encoding.absorbed)))
        main_effects = [term[0] for term in encoding.formula.fixed.terms if len(term) == 1]
        factors = [node.text for node in main_effects if node in encoding.factors]

        def finest_first(texts: list[str]) -> list[str]:
            untimed = [text for text in texts if not times or parse(text).columns != parse(times[0]).columns]
            return sorted(untimed, key=lambda text: -len(encoding.levels[text]))

        units = [text for text in finest_first(factors) if len(encoding.levels[text]) >= _FEWEST_UNITS][:2]
        series: list[str | None] = [*(panel or finest_first(grouped)[:3])]
        series = series or [None, *units, *(text for text in clusters if times and text not in (*times, *units))]
        wanted = dict.fromkeys(text for text in (*series, *clusters) if text and text not in grouped)
        learned = {text: Grouping.learn([text], source, run) for text in wanted}

        first = series[0]
        count = 1 if first is None else len(learned[first] if first in learned else encoding.levels[first])
        clock, stretch = None, float(_ROWS_A_STRETCH * count)
        if times:
            clock = _clock(fit, source, times[0])
            stretch *= _span(clock, source, fit) / max(fit.tally.read, 1)
        return Structure(series, [*grouped, *factors], clusters, learned, clock, stretch)

    @property
    def needs(self) -> Needs:
        readers: list[Grouping | Clock] = [*self.learned.values(), *filter(None, [self.clock])]
        return {name: role for each in readers for name, role in each.needs.items()}

    def codes(self, batch: Residuals) -> dict[str, Codes]:
        """Each row's group in every grouping."""
        learned = {text: each.codes(_rows_of(batch))[_places(batch)] for text, each in self.learned.items()}
        return {**batch.new.rows.groups, **learned}

    def times(self, batch: Residuals) -> Array:
        """Each row's time, or else its position."""
        return self.clock(_rows_of(batch))[_places(batch)] if self.clock else batch.new.rows.position.astype(float)


def _rows_of(batch: Residuals) -> Table:
    return batch.part.slice(int(batch.places[0]), int(batch.places[-1]) + 1)


def _places(batch: Residuals) -> Codes:
    return batch.places - batch.places[0]


def _clock(fit: Fit, source: Source, text: str) -> Clock:
    node = parse(text)
    name = node.name if isinstance(node, Name) else text
    kind = source.kind(name) if isinstance(node, Name) else "text"
    if kind in ("text", "category"):
        return Clock(name, kind, None, Grouping.learn([text], source, run_of(fit.options)))
    return Clock(name, kind, fit.encoding.zones.get(name), None)


def _span(clock: Clock, source: Source, fit: Fit) -> float:
    """The time from the first row to the last."""

    def extremes(part: Table) -> Array:
        times = clock(part)
        return np.array([np.fmax.reduce(each, initial=-np.inf) for each in (times, -times)])

    ends = source.reduce(clock.needs, extremes, lambda a, b: np.fmax(a, b), run_of(fit.options))
    return float(ends.sum()) or 1.0
