"""The additive model as an estimator."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from lineal.formula.syntax import quoted
from lineal.sklearn.base import Estimator

_FEWEST_VALUES = 5  # A feature with fewer distinct values stays straight.


class GAM(Estimator, model="gam"):
    """An additive model. Without a `formula`, every feature with five or more distinct values gets a smooth."""

    family: str

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = self._checked(X, y, reset=True)
        per_row = self._weights(sample_weight, X)
        if self.formula is None:
            table, used = self._table(X), np.logical_and.reduce([np.ones(len(y)), *per_row.values()])
            features = zip(self._names(), np.asarray(X).T, strict=True)
            self._is_curved = {
                name: table.kind(name) in ("number", "float32") and _distinct(values[used]) >= _FEWEST_VALUES
                for name, values in features
            }
        return self._fit(X, y, per_row)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.family != "gaussian"
        return tags

    @property
    def _takes_responses(self) -> bool:
        return False

    @property
    def _sparse(self) -> bool:
        return False

    def _terms(self) -> str:
        if self.formula is not None:
            return "."
        return " + ".join(
            f"s({quoted(name)})" if is_curved else quoted(name) for name, is_curved in self._is_curved.items()
        )


def _distinct(values: Any) -> int:
    numbers = np.asarray(values, dtype=float)
    return len(np.unique(numbers[np.isfinite(numbers)]))
