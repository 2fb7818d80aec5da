"""An additive model's linear predictor for any rows, with the variance of its error."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lineal.lazy import cached_property
from lineal.models.gam.random_terms import RandomTerms
from lineal.numerics.arrays import Array
from lineal.numerics.cubic_splines import add_slots
from lineal.numerics.double_double import to_float
from lineal.numerics.quadratic_forms import quadratic_forms
from lineal.rows.rows import Rows


@dataclass(frozen=True, eq=False)
class Predictor:
    """The linear predictor η of any rows, and the variance of its error relative to the dispersion.

    The columns of `random` are those of the design less `x_center`, the response less `y_center`, and the drift.
    """

    coef: Array
    root: Array
    x_center: Array
    y_center: float
    random: RandomTerms | None

    @cached_property
    def effects(self) -> list[Array]:
        return self.random.effects(np.append(-self.coef, [1, 0])[:, None]) if self.random else []

    def __call__(self, rows: Rows) -> Array:
        X = rows.X
        whole = to_float(X.vectors)[: len(X.places)] - self.x_center[X.places, None]
        eta = self.coef[X.places] @ whole + self.y_center
        add_slots(eta, to_float(X.vectors)[len(X.places) :], X.index, self.coef)
        if self.random and self.random.terms:
            eta += self.random.of_rows(self.effects, rows)[:, 0]
        return eta if rows.offset is None else eta + rows.offset

    def variances(self, rows: Rows) -> tuple[Array, Array]:
        """Of each row's η, and of the effects of its groups that the fit has not seen."""
        if not (self.random and self.random.terms):
            return quadratic_forms(rows.X.shifted(self.x_center), self._covariance), np.zeros(len(rows))
        errors = self.departures(rows) @ self.root
        known, new = self.random.variances(rows)
        return np.einsum("ij,ij->i", errors, errors) + known, new

    def departures(self, rows: Rows) -> Array:
        """The design's rows, less the part in which the groups' effects would make up for a wrong coefficient."""
        assert self.random is not None
        return rows.X.shifted(self.x_center).dense() - self.random.of_rows(self._effects_of_columns, rows)

    @cached_property
    def _covariance(self) -> Array:
        return self.root @ self.root.T

    @cached_property
    def _effects_of_columns(self) -> list[Array]:
        assert self.random is not None
        return self.random.effects(np.eye(len(self.coef) + 2, len(self.coef)))
