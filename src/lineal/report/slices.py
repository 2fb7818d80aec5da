"""A model along one or two of its columns, with the others held at typical values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from lineal.errors import LinealError, did_you_mean, listed
from lineal.fit.base import Fit
from lineal.fit.generalised import family_of
from lineal.fit.prediction import Interval
from lineal.fit.summary import number
from lineal.formula.expressions import key_parts
from lineal.formula.syntax import Name
from lineal.inference.averages import Predictors
from lineal.inference.margins import Scale
from lineal.lazy import cached_property
from lineal.numerics.arrays import Array
from lineal.report import marks
from lineal.report.sample import PlotSample
from lineal.report.scales import has_log_axis
from lineal.report.view import View
from lineal.sources.columns import as_column, as_series, as_text
from lineal.sources.times import SECONDS_A_DAY

_FEW_VALUES = 5
_PERCENTILES = (0.1, 0.5, 0.9)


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

    @cached_property
    def discrete(self) -> list[str]:
        """The factors, and then the numbers that have only a few values."""
        return [*self.factors, *(name for name in self.numbers if self.few_values(name) is not None)]

    @cached_property
    def interactions(self) -> list[list[str]]:
        """The columns of each term that joins several, unless a larger term has them all."""
        joined = [
            self.predictors.columns(None, [variable.node for variable in block.variables])
            for block in self.fit.encoding.fixed.blocks
            if len(block.variables) > 1 or block.is_smooth
        ]
        distinct = {frozenset(columns): columns for columns in joined if len(columns) > 1}
        return [columns for key, columns in distinct.items() if not any(key < other for other in distinct)]

    @cached_property
    def at(self) -> dict[str, list[Any]]:
        """The values that `at=` gives each column: labels as text, and numbers and times as floats."""
        given, encoding = self.view.settings.at, self.fit.encoding
        if not isinstance(given, Mapping | None):
            raise LinealError(f"at must be a mapping such as {{'x': [1, 2]}}; got {given!r:.60}.")
        found = {}
        for key, values in (given or {}).items():
            name = self.predictors.column(key)
            column = as_column(name, values if np.ndim(values) else [values])
            if not len(column) or as_series(column).has_nulls():
                raise LinealError(f"at= needs one or more values of {name}, none missing; got {values!r:.60}.")
            if name in self.factors:
                found[name] = as_text(encoding.labels(name, column)).to_list()
                for level in (each for each in found[name] if each not in self.levels(name)):
                    raise LinealError(f"{name} has no level {level!r}. {did_you_mean(level, self.levels(name))}")
            else:
                found[name] = encoding.numbers(name, column, lambda _: "at=").astype(float).tolist()
                if not np.isfinite(found[name]).all() or (has_log_axis(self.view, name) and min(found[name]) <= 0):
                    raise LinealError(f"The model is not defined at these values of {name}: {values!r:.60}.")
        return found

    def varied(self, but: Sequence[str | None]) -> str | None:
        """The first column, `but` for these, to which `at=` gives several values."""
        return next((name for name, values in self.at.items() if len(values) > 1 and name not in but), None)

    def held_at(self, free: Sequence[str]) -> dict[str, Any]:
        """The one value that `at=` gives each column that is not `free`."""
        if name := self.varied(but=free):
            raise LinealError(f"at= gives several values of {name}, which the plot has no place for. Give it one.")
        return {name: values[0] for name, values in self.at.items() if name not in free}

    def few_values(self, name: str) -> list[float] | None:
        """The values of a number column, if it has only a few, each in several rows; or those that `at=` lists."""
        if name in self.at:
            return sorted(set(self.at[name])) if len(self.at[name]) <= marks.MOST_LABELS // 4 else None
        if self.sample is None or name not in self.sample.columns:
            return None
        values = self.sample.columns[name].unique().sort()
        return values.to_list() if len(values) <= min(_FEW_VALUES, self.sample.rows // 2) else None

    def shown_values(self, name: str) -> list[Any]:
        """The values that stand for a column: those of `at=`, its levels or few values, or three percentiles."""
        if name in self.at:
            return list(dict.fromkeys(self.at[name])) if name in self.factors else sorted(set(self.at[name]))
        if name in self.factors:
            return self.levels(name)
        if few := self.few_values(name):
            return few
        low, high = self.fit.tally.range_of(name)
        if self.sample is None:
            values = low + (high - low) * np.array(_PERCENTILES)
        else:
            drawn = self.sample.columns[name].to_numpy()[self.sample.is_drawn]
            values = np.quantile(drawn, _PERCENTILES, method="nearest")
        values = np.unique(values) if np.ptp(values) else np.unique([low, high])
        if self.is_time(name) or len(values) == 1:
            return [float(each) for each in values]
        steps = np.minimum(np.diff(values).min(), np.where(values == 0, 1, np.abs(values)))
        return [round(float(x), 1 - int(np.floor(np.log10(step)))) for x, step in zip(values, steps, strict=True)]

    def values_note(self, name: str, shown: int) -> str:
        """A sentence on which of a column's values are shown, unless they all are."""
        if shown < (count := len(self.shown_values(name))):
            return f"The first {shown} of {count:,} levels of {name}."
        if name in self.at or name in self.discrete or self.sample is None or shown < len(_PERCENTILES):
            return ""
        return f"The values of {name} are about its 10th, 50th and 90th percentiles."

    def colours(self, name: str | None, count: int) -> Sequence[str]:
        """A colour for each of `count` values of a column. Those of a number have an order."""
        return marks.shades(count) if name in self.numbers and count > 2 else marks.COLOURS[:count]

    def grid(self, name: str, size: int, rows: pl.DataFrame | None = None) -> Array:
        """Values across the range of a column in `at=`, or else in these `rows`, or else in all that were fitted."""
        spaced = np.geomspace if has_log_axis(self.view, name) else np.linspace
        if name in self.at:
            return spaced(min(self.at[name]), max(self.at[name]), size)
        if rows is None:
            return spaced(*self.fit.tally.range_of(name), size)
        values = rows[name].to_numpy()
        dense = np.quantile(values, np.linspace(0, 1, size // 4))  # A skewed column bends most where its rows are.
        return np.unique(np.append(spaced(values.min(), values.max(), size), dense))

    @cached_property
    def typical(self) -> dict[str, Any]:
        """The value at which each column is held, unless it is drawn."""
        return self._usual | {name: values[0] for name, values in self.at.items()}

    @property
    def _usual(self) -> dict[str, Any]:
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

    def predict(
        self, free: pl.DataFrame, interval: Interval = None, fit: Fit | None = None, scale: Scale = "response"
    ) -> pl.DataFrame:
        """The predictions at these values of the `free` columns, with the others at their typical values."""
        held = [pl.lit(value).alias(name) for name, value in self.typical.items() if name not in free.columns]
        rows, level = free.with_columns(held), self.view.settings.level
        return pl.concat(part for _, part in (fit or self.fit).predict_batches(rows, interval, level, scale=scale))

    def adjusted(self, free: pl.DataFrame, suffix: str) -> Array:
        """Each row's response as the model would have it at these values of the `free` columns, one for each row."""
        assert self.sample is not None
        figures = self.sample.figures
        rows = self.sample.columns
        response = figures[f"fitted{suffix}"] + figures[f"residual{suffix}"]
        is_unmoved = all(name in free.columns and free[name].equals(rows[name]) for name in self.typical)
        if is_unmoved or not self.adjusts:
            return response
        as_observed = self.predict(rows)[f"prediction{suffix}"].to_numpy()
        at_typical = self.predict(free)[f"prediction{suffix}"].to_numpy()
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
        held = self.held(free)
        if len(held) <= 4:
            return self.held_note(held)
        asked = [name for name in held if name in self.at]
        return f"{self.held_note(asked)} The {len(held) - len(asked)} other columns are held at typical values.".strip()

    def held_note(self, names: Sequence[str]) -> str:
        values = [f"{name} = {self.written(name, self.typical[name])}" for name in names]
        return f"At {listed(values)}." if values else ""

    def written(self, name: str, value: Any) -> str:
        """A value of a column, for a reader."""
        if isinstance(value, str):
            return value
        if self.is_time(name):
            seconds = round(self.days(name, value) * SECONDS_A_DAY)
            return str(np.datetime64(seconds, "s")).removesuffix("T00:00:00")
        return f"{value:g}" if 1e-4 <= abs(value) < 1e4 and float(f"{value:.5g}") == value else number(value)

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
