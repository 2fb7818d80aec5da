"""The linear predictor of a generalised model, as a function of rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from lineal.numerics.arrays import Array
from lineal.numerics.double_double import to_float
from lineal.rows.rows import Rows
from lineal.solvers.solution import Solution


@dataclass(frozen=True, eq=False)
class LinearPredictor:
    """η = (x - `center`)·`coef` + the effects of any absorbed factors + any offset."""

    coef: Array
    center: Array
    effects: Mapping[str, Array] = field(default_factory=dict)  # For each absorbed factor, a value per level.
    is_far: bool = False  # Whether the centre is so far from zero that each row must be centred to keep its digits.

    @staticmethod
    def of(solution: Solution, effects: Mapping[str, Array] | None = None) -> LinearPredictor:
        coef = to_float(solution.coef)[:, 0].copy()
        coef[:1] += solution.y_center[0]
        reach = np.abs(solution.x_center) @ np.abs(to_float(solution.r_inverse))
        is_far = bool(reach.size and reach.max() * solution.lengths[0] > 1e3)
        return LinearPredictor(coef, solution.x_center, effects or {}, is_far)

    @property
    def uncentred(self) -> Array:
        """The coefficients of x itself. A model that has a centre has an intercept, which takes it up."""
        coef = self.coef.copy()
        coef[:1] -= self.center @ coef
        return coef

    def __call__(self, rows: Rows) -> Array:
        eta = self.without_offset(rows)
        return eta if rows.offset is None else eta + rows.offset

    def without_offset(self, rows: Rows) -> Array:
        if self.is_far:
            eta = to_float(rows.X.shifted(self.center) @ self.coef)
        else:
            eta = to_float(rows.X @ self.coef) - self.center @ self.coef
        for text, values in self.effects.items():
            eta += values.take(rows.groups[text])
        return eta

    def moved(self, step: LinearPredictor, length: float = 1.0) -> LinearPredictor:
        """This predictor plus `length` times another that has the same centre."""
        effects = {text: values + length * step.effects[text] for text, values in self.effects.items()}
        return LinearPredictor(self.coef + length * step.coef, self.center, effects, self.is_far)
