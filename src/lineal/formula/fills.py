"""What `missing="fill"` has learned: a value for each column of numbers, and the shares of each factor's levels."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from lineal.formula.levels import Levels
from lineal.formula.syntax import Name, parse
from lineal.formula.terms import Formula, Terms
from lineal.lazy import cached_property
from lineal.numerics.arrays import Array
from lineal.schema import saved
from lineal.sources.columns import Column, as_series, as_text, missing_in

MISSING = "(missing)"  # The level of the rows without a label.


class Indicator(Name):
    """The variable `missing(x)`, which is 1 where `x` was filled. The reader makes its column."""

    def __post_init__(self) -> None:
        vars(self).update(text=self.name, columns=(self.name,))


@saved("fills", "values gapped labels unlabelled shares")
@dataclass(frozen=True, eq=False)
class Fills:
    """Only predictors are filled. A row is still dropped if it lacks a response, weight, offset, group or lag."""

    values: dict[str, float]  # For each column of numbers, its mean.
    gapped: tuple[str, ...]  # Those with missing values in the fitted rows, each of which has an indicator.
    labels: tuple[str, ...]  # The columns of labels.
    unlabelled: tuple[str, ...]  # Those with missing values in the fitted rows, which have the level `MISSING`.
    shares: dict[str, dict[str, float]] = field(default_factory=dict)  # By factor, each level's share of the rows.

    @cached_property
    def indicators(self) -> dict[str, str]:
        """From each indicator's name to its column's."""
        return {f"missing({name})": name for name in self.gapped}

    def with_indicators(self, formula: Formula) -> Formula:
        place = parse("1").place
        added = tuple((Indicator(place, name),) for name in self.indicators)
        terms, end = formula.fixed.terms, len(formula.fixed.terms) - len(formula.endogenous)  # Those stay last.
        return replace(formula, fixed=Terms(formula.fixed.intercept, (*terms[:end], *added, *terms[end:])))

    def average_level(self, factor: str, levels: Levels) -> Array:
        """What stands for an unseen level in the factor's dummies."""
        return np.array([self.shares[factor].get(label, 0.0) for label in levels.labels])


def with_missing_level(column: Column) -> pl.Series:
    """The labels as text, or in their declared order, with `MISSING` where there is none."""
    series, missing = as_series(column), missing_in(column)
    text = as_text(series)
    if missing is not None:
        text = text.clone().scatter(np.flatnonzero(missing), MISSING)
    if isinstance(series.dtype, pl.Enum):
        return text.cast(pl.Enum(list(dict.fromkeys([*series.dtype.categories, MISSING]))))
    return text


def missing_last(levels: Levels) -> Levels:
    """`MISSING` is never the baseline, and numbers that it has turned into text keep their order."""
    if levels.values.dtype != pl.String or not (is_missing := (levels.values == MISSING).to_numpy()).any():
        return levels
    others, place = np.flatnonzero(~is_missing), is_missing.argmax()
    numbers = levels.values.gather(others).cast(pl.Float64, strict=False)
    if not numbers.has_nulls():
        others = others[np.argsort(numbers.to_numpy(), kind="stable")]
    return replace(levels, values=levels.values.gather(np.append(others, place)))
