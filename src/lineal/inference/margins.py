"""Average slopes, marginal means and their pairwise contrasts, each as labelled contrasts of the coefficients."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np
import polars as pl

from lineal.errors import LinealError, listed
from lineal.formula.syntax import quoted
from lineal.inference.averages import Averages, Held, Predictors, crossed
from lineal.numerics.arrays import Array
from lineal.rows.grouping import Grouping
from lineal.rows.tally import Tally
from lineal.runtime.forks import require_polars_threads
from lineal.solvers.links import Link
from lineal.sources.columns import as_column, as_series, as_text
from lineal.sources.source import set_aside

Names: TypeAlias = str | Sequence[str] | None
At: TypeAlias = Mapping[str, Any] | None  # A value, or a list of them, for some columns.
Over = Literal["balanced", "rows"]
Scale = Literal["response", "link", "original"]


class Margins(NamedTuple):
    """A row of `contrasts` ends with a constant, from the offsets. Each `family` of rows is adjusted together."""

    labels: pl.DataFrame
    contrasts: Array
    family: int = 1
    link: Link | None = None  # If there is one, the contrasts are on its scale, and the table is to be of their means.
    notes: Sequence[str] = ()

    def reported(self, table: dict[str, Array]) -> dict[str, Array]:
        """A table of the contrasts on the scale that was asked for. Tests stay as they are."""
        if self.link is None:
            return table
        changed = {"estimate": self.link.mean(table["estimate"])}
        if "std_error" in table:
            changed["std_error"] = table["std_error"] * np.abs(self.link.slope(table["estimate"]))
            limits = self.link.limits(table["estimate"], table["conf_low"], table["conf_high"])
            changed["conf_low"], changed["conf_high"] = limits
        return table | changed


def slopes(averages: Averages, tally: Tally, variables: Names, by: Names, at: At) -> Margins:
    """Average marginal effects: the mean slope in each number, and each level's difference from its baseline."""
    require_polars_threads()
    predictors = averages.predictors
    source = averages.source
    texts = [quoted(text) if text in source.names else text for text in names_of(by)]
    grouping = Grouping.learn(texts, source, averages.run) if texts else None
    settings = _settings(averages, at)
    held, size = crossed(settings)
    if shared := set(held) & set(grouping.names if grouping else ()):
        raise LinealError(f"{shared.pop()} cannot be in both by= and at=.")
    names = list(map(predictors.column, predictors.columns() if variables is None else names_of(variables)))
    factors = predictors.columns("label")
    fixed = [name for name in names if name in factors and name in held]
    if fixed and variables is not None:
        raise LinealError(f"at= holds {fixed[0]} fixed, so its levels cannot be compared.")
    names = [name for name in names if name not in fixed]
    if not names:
        raise LinealError("The model has no predictor to take a slope in.")
    ranges = {name: range_length(predictors, tally, name) for name in names if name not in factors}
    of_numbers = dict(zip(ranges, averages.slopes(ranges, held, size, grouping), strict=True)) if ranges else {}

    rows: list[Array] = []
    labels: list[tuple[int, str, str]] = []  # Each row's place among the groups and settings, its term and contrast.
    for name in names:
        if name in ranges:
            contrasts, texts = of_numbers[name], ["slope"]
        else:
            levels = averages.values(name)
            means = averages.changing(name, *crossed(settings | {name: levels}), grouping)
            means = means.reshape(-1, len(levels), means.shape[-1])
            first, *others = as_text(levels)
            contrasts, texts = means[:, 1:] - means[:, :1], [f"{level} - {first}" for level in others]
        rows.append(contrasts.reshape(-1, contrasts.shape[-1]))
        labels += [(place, name, text) for place in range(size * (len(grouping) if grouping else 1)) for text in texts]
    every = np.vstack(rows)
    has_rows = np.flatnonzero(~np.isnan(every).any(axis=1))
    places, terms, words = ([labels[i][field] for i in has_rows] for field in range(3))
    table = pl.DataFrame([pl.Series("term", terms, pl.String), pl.Series("contrast", words, pl.String)])
    groups, at_places = np.divmod(np.array(places, dtype=int), size)
    if held:
        table = beside(pl.DataFrame(held)[at_places], table)
    if grouping:
        table = beside(grouping.keys[groups], table)
    note = f"Averaged over the rows of each {listed(grouping.names)}." if grouping else "Averaged over the rows."
    return Margins(table, every[has_rows], notes=[note])


def range_length(predictors: Predictors, tally: Tally, name: str) -> float:
    """About how far a column varies, which sets the steps by which its slope is found."""
    for node in predictors.factors:
        if name in node.columns:
            raise LinealError(f"{name} has no slope where {node.text} steps. Compare its values with contrasts().")
    low, high = tally.range_of(name)
    return high - low or abs(high) or 1.0


def means(averages: Averages, grid: Grid) -> Margins:
    """Marginal means, with a row for each setting of the grid."""
    contrasts, link = averages.means(grid.held, grid.size, grid.over == "rows")
    return Margins(pl.DataFrame(grid.held), contrasts, link=link, notes=grid.notes)


class Grid(NamedTuple):
    """The settings at which means are taken. The `compared` factors vary fastest."""

    held: Held
    size: int
    compared: Held
    over: Over
    notes: Sequence[str]

    @staticmethod
    def of(averages: Averages, factors: Names, by: Names, at: At, over: Over) -> Grid:
        require_polars_threads()
        if over not in get_args(Over):
            raise LinealError(f"over must be 'balanced' or 'rows'; got {over!r}.")
        column = averages.predictors.column
        settings = _settings(averages, at)
        inner, outer = (list(dict.fromkeys(map(column, names_of(each)))) for each in (factors, by))
        if shared := set(inner) & set(outer):
            raise LinealError(f"{shared.pop()} cannot be both compared and in by=.")
        names = [*dict.fromkeys(name for name in (*settings, *outer) if name not in inner), *inner]
        values = {name: settings[name] if name in settings else averages.levels(name) for name in names}
        held, size = crossed(values, averages.predictors.encoding.fixed.width // 10 + 1)
        return Grid(held, size, {name: values[name] for name in inner}, over, _averaging(averages, names, over))

    @property
    def among(self) -> int:
        """How many means each comparison is among."""
        return int(np.prod([len(levels) for levels in self.compared.values()]))


def _averaging(averages: Averages, held: Sequence[str], over: Over) -> list[str]:
    """What became of the predictors that have no column in the table."""
    predictors = averages.predictors
    others = [name for name in predictors.columns() if name not in held]
    if over == "rows":
        return [f"Averaged over the rows' own values of {listed(others)}."] if others else []
    factors = [name for name in others if name in predictors.columns("label")]
    numbers = [
        f"{name} ({averages.values(name).item():.5g})" if predictors.encoding.kinds[name] == "number" else name
        for name in others
        if name not in factors
    ]
    notes = [f"Averaged equally over the levels of {listed(factors)}."] if factors else []
    return [*notes, f"Numbers are held at their means: {listed(numbers)}."] if numbers else notes


def names_of(given: Names) -> list[str]:
    """A name, a list of names or None, as a list."""
    if given is None:
        return []
    names = list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(name, str) for name in names):
        raise LinealError(f"Expected a column's name, or a list of names; got {given!r:.60}.")
    return list(map(str, names))


def _settings(averages: Averages, at: At) -> dict[str, pl.Series]:
    if not isinstance(at, Mapping | None):
        raise LinealError(f"at must be a mapping such as {{'x': [1, 2]}}; got {at!r:.60}.")
    settings = {}
    for name, given in (at or {}).items():
        values = as_series(as_column(str(name), given if np.ndim(given) else [given]))
        if values.is_empty() or values.has_nulls() or (values.dtype.is_float() and not values.is_finite().all()):
            raise LinealError(f"at= needs one or more values of {name}, none missing or infinite; got {given!r:.60}.")
        settings[averages.predictors.column(name)] = values
    return settings


def beside(left: pl.DataFrame, right: pl.DataFrame) -> pl.DataFrame:
    """Two tables side by side. A name that both have is changed on the left."""
    renamed = set_aside(left.columns, right.columns)
    return pl.DataFrame([*(left.rename(renamed) if renamed else left), *right])
