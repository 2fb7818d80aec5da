"""The multilevel estimator, whose groups come beside X or in a column of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_array, check_is_fitted, check_X_y, validate_data

from lineal.errors import LinealError, did_you_mean, warn_of
from lineal.fit.base import Fit, model_named
from lineal.formula.syntax import quoted
from lineal.numerics.arrays import Array
from lineal.sklearn.base import LinearEstimator


class Mixed(LinearEstimator, model="mixed"):
    """A multilevel model with a random intercept per group.

    `coef_` holds the fixed effect of each column of X, which is zero for a column of groups.

    groups: the name or index of the column of X that holds the groups; or pass `groups` to `fit` and `predict`
    slopes: the names or indices of the columns that have a random slope too
    correlated: whether a group's intercept and slopes may correlate
    """

    more: ClassVar[Mapping[str, Any]] = {"groups": None, "slopes": (), "correlated": True, "fit_intercept": True}
    groups: str | int | None
    slopes: Sequence[str | int]
    correlated: bool

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        if self.formula is not None:
            if groups is not None or self.groups is not None or self.slopes:
                raise LinealError("With a formula, write the groups and slopes there, as in 'x + (x | g)'.")
            return super().fit(X, y, sample_weight)
        if self.groups is None:
            X, y = self._checked(X, y, reset=True)
        else:
            self._forget()
            X, groups = self._split(X, groups, reset=True)
            X, y = check_X_y(X, y, y_numeric=True)
            self._flat = True
        per_row = self._weights(sample_weight, X)
        options: dict[str, Any] = {name: self._column(name) for name in per_row} | {"threads": self.threads}
        formula = f"{quoted(self._column('y'))} ~ {self._terms()}"
        if groups is None:
            warn_of(["Mixed was given no groups, so it has fitted least squares."])
            return self._fitted(model_named("ols"), formula, self._table(X, y, per_row), options)
        slopes = [self.slopes] if isinstance(self.slopes, str | int) else self.slopes
        effects = " + ".join(["1", *(quoted(super(Mixed, self)._names()[self._index(each)]) for each in slopes)])
        formula += f" + ({effects} {'|' if self.correlated else '||'} {quoted(self._column('group'))})"
        options |= self._options()
        return self._fitted(self.model_class, formula, self._table(X, y, {**per_row, "group": groups}), options)

    def predict(self, X: Any, groups: Any = None) -> Array:
        """With each known group's effects. A new group, or no `groups`, gives the population's value."""
        check_is_fitted(self)
        if self.formula is not None:
            return super().predict(X)
        if self.groups is None:
            X = validate_data(self, X, reset=False, accept_sparse=self._sparse)
        else:
            X, groups = self._split(X, groups, reset=False)
            X = check_array(X)
        if groups is None or not self.fit_.encoding.groups:
            slopes = self.coef_ if self.groups is None else np.delete(self.coef_, self._index(self.groups))
            return X @ slopes + self.intercept_
        return self._predictions(self.fit_, self._table(X, None, {"group": groups}))

    def _keep(self, fit: Fit) -> Self:
        super()._keep(fit)
        if self.groups is not None:
            self.coef_ = np.insert(self.coef_, self._index(self.groups), 0.0)
        return self

    def _split(self, X: Any, groups: Any, *, reset: bool) -> tuple[Any, Any]:
        if groups is not None:
            raise LinealError("The groups are a column of X, so they cannot be passed as well.")
        X = X if hasattr(X, "shape") else np.asarray(X, dtype=object)
        validate_data(self, X, reset=reset, skip_check_array=True)
        place = self._index(self.groups)
        others = [j for j in range(self.n_features_in_) if j != place]
        if hasattr(X, "iloc"):
            return X.iloc[:, others], X.iloc[:, place]
        if hasattr(X, "column_names"):  # An Arrow table.
            return X.select(others), X.column(place).to_pylist()
        return X[:, others], X[:, place]

    def _names(self) -> list[str]:
        place = None if self.groups is None else self._index(self.groups)
        return [name for j, name in enumerate(super()._names()) if j != place]

    def _index(self, column: Any) -> int:
        names = super()._names()
        if isinstance(column, int | np.integer) and -len(names) <= column < len(names):
            return int(column) % len(names)
        if column not in names:
            raise LinealError(f"X has no column {column!r}. {did_you_mean(str(column), names)}")
        return names.index(column)
