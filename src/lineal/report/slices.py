"""A model along one or two of its columns, with the others held at typical values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from lineal.errors import LinealError, listed
from lineal.fit.base import Fit
from lineal.fit.generalised import family_of
from lineal.fit.prediction import Interval
from lineal.fit.summary import number
from lineal.formula.expressions import key_parts
from lineal.formula.syntax import Name
from lineal.inference.averages import Predictors
from lineal.lazy import cached_property
from lineal.numerics.arrays import Array
from lineal.report import marks
from lineal.report.sample import PlotSample
from lineal.report.view import View


@dataclass(frozen=True)
class Slices:
    """The predictions of a fit along chosen columns. A multilevel model predicts for the average group."""

    view: View[Fit]

    @cached_property
    def fit(self) -> Fit:
        return self.view.fit._population()

    @cached_property
    def predictors(self) -> Predictors:
        return Predictors(self.fit.encoding)

    @cached_property
    def sample(self) -> PlotSample | None:
        return self.view.sample if self.view.read and self.view.read() else None

    @cached_property
    def factors(self) -> list[str]:
        return self.predictors.columns("label")

    @cached_property
    def numbers(self) -> list[str]:
        """The number columns, without those that only the offset reads."""
        used = self.predictors.columns("number", self.predictors.variables)
        stored = self.fit.encoding.stored_kinds
        return [name for name in used if name in stored and name not in self.factors]

    @property
    def needs_rows(self) -> bool:
        """Whether it needs rows, to learn typical values that the model itself does not hold."""
        labels = [name for name, role in self._needs.items() if role == "label"]
        return bool(self.fit.encoding.absorbed) or any(self._known_levels(name) is None for name in labels)

    def levels(self, name: str) -> list[str]:
        return self._known_levels(name) or self.view.sample.columns[name].unique().sort().to_list()

    def _known_levels(self, name: str) -> list[str] | None:
        encoding = self.fit.encoding
        for node in (*encoding.factors, *encoding.groups):
            if len(parts := key_parts(node)) == 1 and isinstance(parts[0], Name) and parts[0].name == name:
                return encoding.levels[node.text].labels.to_list()
        return None

    def grid(self, name: str, size: int, rows: pl.DataFrame | None = None) -> Array:
        """Values of a column across its range in these `rows`, or in all that were fitted."""
        if rows is None:
            return np.linspace(*self.fit.tally.range_of(name), size)
        values = rows[name].to_numpy()
        dense = np.quantile(values, np.linspace(0, 1, size // 4))  # A skewed column bends most where its rows are.
        return np.unique(np.append(np.linspace(values.min(), values.max(), size), dense))

    @cached_property
    def typical(self) -> dict[str, Any]:
        """Each column's median or commonest level; without rows, the middle of its range or its baseline."""
        needs = self._needs
        labels = [name for name, role in needs.items() if role == "label"]
        numbers = [name for name in needs if name not in labels]
        if self.sample is None:
            middles = {name: sum(self.fit.tally.range_of(name)) / 2 for name in numbers}
            return middles | {name: self.levels(name)[0] for name in labels}
        rows = self.sample.columns.filter(self.sample.is_drawn)
        values: dict[str, Any] = {name: rows[name].quantile(0.5, "nearest") for name in numbers if name in rows}
        values |= {name: sum(self.fit.tally.range_of(name)) / 2 for name in numbers if name not in rows}
        if labels:
            commonest = rows.select(pl.struct(labels)).to_series().mode().struct.unnest().sort(labels)
            values |= commonest.row(0, named=True)
        return values

    def predict(self, free: pl.DataFrame, interval: Interval = None, fit: Fit | None = None) -> pl.DataFrame:
        """The predictions at these values of the `free` columns, with the others at their typical values."""
        held = [pl.lit(value).alias(name) for name, value in self.typical.items() if name not in free.columns]
        return (fit or self.fit).predict(free.with_columns(held), interval, self.view.settings.level)

    def adjusted(self, free: Sequence[str], suffix: str) -> Array:
        """Each row's response as the model would have it with only the `free` columns left as they are."""
        assert self.sample is not None
        figures = self.sample.figures
        rows = self.sample.columns
        response = figures[f"fitted{suffix}"] + figures[f"residual{suffix}"]
        if all(name in free for name in self.typical) or not self.adjusts:
            return response
        as_observed = self.predict(rows)[f"prediction{suffix}"].to_numpy()
        at_typical = self.predict(rows.select(free))[f"prediction{suffix}"].to_numpy()
        family = family_of(self.fit)
        if family and family.bounds[0] == 0:  # A count or an amount is scaled, so that it stays above zero.
            return response / as_observed * at_typical
        return response - as_observed + at_typical

    @property
    def adjusts(self) -> bool:
        """Whether the points can be moved to the typical values, as a yes or no cannot."""
        family = family_of(self.fit)
        return family is None or family.bounds[1] > 1

    def held(self, free: Sequence[str]) -> list[str]:
        """The columns of the fixed terms that are not `free`."""
        return [name for name in self.predictors.columns() if name not in free]

    def note(self, free: Sequence[str]) -> str:
        """A sentence on the values at which the other columns are held."""

        def shown(name: str) -> str:
            value = self.typical[name]
            if not isinstance(value, str) and self.is_time(name):
                seconds = round(self.days(name, value) * marks.SECONDS_A_DAY)
                return str(np.datetime64(seconds, "s")).removesuffix("T00:00:00")
            return value if isinstance(value, str) else number(value)

        held = self.held(free)
        if len(held) > 4:
            return f"The {len(held)} other columns are held at typical values."
        return f"At {listed([f'{name} = {shown(name)}' for name in held])}." if held else ""

    def is_time(self, name: str) -> bool:
        return self.fit.encoding.kinds[name] in ("date", "timestamp")

    def days(self, name: str, values: Any) -> Any:
        """A timestamp as matplotlib counts it, in days; other columns as they are."""
        return marks.in_days(values, self.fit.encoding.kinds[name])

    def chosen(self, given: object, among: Sequence[str], setting: str, wanted: str) -> str:
        """The column that was `given` for a setting such as `x=`, which must be `among` those that suit it."""
        if (name := self.predictors.column(given)) not in among:
            raise LinealError(f"{setting} must be {wanted}, and {name!r} is not.")
        return name

    @property
    def _needs(self) -> dict[str, str]:
        """Each column that a prediction reads, and whether as a "number" or a "label"."""
        encoding = self.fit.encoding
        needs = dict.fromkeys(self.predictors.columns(), "number")
        every = self.predictors.columns(None, encoding.numerics)  # With those of random slopes.
        labels = [*self.factors, *(name for node in encoding.absorbed for name in node.columns)]
        labels += [name for node in encoding.factors if node not in self.predictors.factors for name in node.columns]
        return dict.fromkeys(every, "number") | needs | dict.fromkeys(labels, "label")
