"""Averages of a mean that is not linear in the coefficients, by the delta method.

Each average is replaced by its tangent at the estimates. It then comes as `Averages` gives it, as a contrast and a
constant, and its differences and tests need nothing new.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lineal.formula.expressions import Batch
from lineal.formula.scales import InverseTransform, original_scale
from lineal.formula.syntax import Node
from lineal.inference.averages import Averages, Held, Predictors, Ranges, Vectors, group_totals
from lineal.numerics.arrays import Array, Codes
from lineal.numerics.double_double import to_float
from lineal.rows.grouping import Grouping
from lineal.solvers.links import Link


@dataclass(frozen=True, eq=False)
class Undoing(Link):
    """The inverse of a transform of the response, such as `log(y)`, which margins then treat as a link."""

    inverse: InverseTransform = field(default_factory=InverseTransform)

    @staticmethod
    def of(response: Node) -> Undoing | None:
        inverse = original_scale(response)[1]
        return None if inverse == InverseTransform() else _undoing(inverse)

    def note(self, response: str, of_means: bool) -> str:
        note = f"Results are taken back from the scale of {response}"
        if self.inverse.curve == "exp" and self.inverse.c == 0 and of_means:
            return f"{note}, so they are of geometric means."
        return f"{note}, so they are not of arithmetic means." if self.inverse.curve and of_means else f"{note}."

    def __reduce__(self) -> tuple[Any, ...]:
        return _undoing, (self.inverse,)


def _undoing(inverse: InverseTransform) -> Undoing:
    def bend(eta: Array) -> Array:
        t = inverse.a + inverse.b * eta
        if inverse.curve == "power":
            return inverse.b * (inverse.power - 1) / np.where(t > 0, t, np.inf)
        if inverse.curve == "logistic":
            return np.asarray(-inverse.b * np.tanh(t / 2))
        return np.full_like(t, inverse.b if inverse.curve else 0.0)

    return Undoing("identity", np.asarray, inverse, inverse.slope, bend, inverse=inverse)


@dataclass(frozen=True, eq=False)
class Tangent:
    """The mean g⁻¹(η) near the estimates. `coef` ends with a 1, for the offset."""

    predictors: Predictors
    link: Link
    coef: Array

    def sums(self, batch: Batch, weights: Array, groups: Codes, size: int) -> Array:
        """As `Predictors.sums`, for the mean."""
        eta = self._predictor(batch)
        gradient = self.predictors.sums(batch, weights * self.link.slope(eta), groups, size)
        return self.through(np.bincount(groups, weights * self.link.mean(eta), size), gradient)

    def slope_sums(self, ranges: Ranges, batch: Batch, weights: Array, groups: Codes, size: int) -> Array:
        """As `Predictors.slope_sums`, for the mean, whose slope is dμ/dη times that of η."""
        predictors, eta = self.predictors, self._predictor(batch)
        weights = weights * self.link.slope(eta)
        rates = np.zeros((len(ranges), len(batch)))
        gradient = np.zeros((len(ranges), size, len(self.coef)))
        for k, terms in predictors.derivatives(ranges, batch):
            rates[k] += self._times(predictors.vectors(*terms))
            gradient[k] += predictors.term_sums(*terms, weights, groups, size)
        rates *= weights
        gradient += predictors.sums(batch, rates * self.link.bend(eta), groups, size)
        return self.through(group_totals(rates, groups, size), gradient)

    def through(self, values: Array | Codes, gradient: Array) -> Array:
        """The rows that have this gradient, with the constants that give them these values at the estimates."""
        constants = values - gradient[..., :-1] @ self.coef[:-1]
        return np.concatenate([gradient[..., :-1], constants[..., None]], axis=-1)

    def _predictor(self, batch: Batch) -> Array:
        encoding = self.predictors.encoding
        vectors = self.predictors.vectors(encoding.fixed.blocks, encoding.formula.offsets, batch)
        return np.full(len(batch), self.coef[0] * encoding.fixed.intercept) + self._times(vectors)

    def _times(self, vectors: Vectors) -> Array | float:
        return sum((to_float(values) * self.coef[column] for values, column in vectors), 0.0)


@dataclass(frozen=True, eq=False)
class LinkedAverages(Averages):
    """Over rows, it averages the means. Over a balanced grid, it takes the mean at the average η, as emmeans does."""

    tangent: Tangent = field(kw_only=True)

    @staticmethod
    def of(averages: Averages, link: Link, coef: Array) -> LinkedAverages:
        given = {name: getattr(averages, name) for name in Averages.__dataclass_fields__}
        return LinkedAverages(**given, tangent=Tangent(averages.predictors, link, np.append(coef, 1)))

    def balanced(self, held: Held, size: int) -> Array:
        tangent, rows = self.tangent, super().balanced(held, size)
        eta = rows @ tangent.coef
        return tangent.through(tangent.link.mean(eta), rows * tangent.link.slope(eta)[:, None])

    def means(self, held: Held, size: int, over_rows: bool) -> tuple[Array, Link | None]:
        tangent = self.tangent
        if over_rows and isinstance(tangent.link, Undoing):  # A geometric mean averages the logarithms.
            return super().observed(held, size)[0], tangent.link
        if not over_rows:
            return super().balanced(held, size), tangent.link
        rows = self.observed(held, size)[0]
        eta = tangent.link.predictor(rows @ tangent.coef)
        return tangent.through(eta, rows / tangent.link.slope(eta)[:, None]), tangent.link

    def observed(self, held: Held, size: int, grouping: Grouping | None = None) -> Array:
        return self._over_settings(self.tangent.sums, held, size, grouping)

    @property
    def _slope_sums(self) -> Callable[..., Array]:
        return self.tangent.slope_sums

    def changing(self, name: str, held: Held, size: int, grouping: Grouping | None) -> Array:
        """Through a link, no term cancels."""
        return self.observed(held, size, grouping)
