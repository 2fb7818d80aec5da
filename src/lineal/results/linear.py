"""What a fit with coefficients adds: their tables, and prediction from them."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import polars as pl

from lineal.design.new_rows import NewRows
from lineal.errors import LinealError, counted
from lineal.inference.coefficients import Coefficients
from lineal.numerics.arrays import Array
from lineal.results.fit import Fit
from lineal.results.prediction import Columns, Interval, noise_variance, side_by_side, with_interval
from lineal.results.summary import Section, Summary
from lineal.results.tables import frame, stacked


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LinearFit(Fit):
    """It has one or more outcomes, such as responses or quantiles, each with its own coefficients."""

    outcome: ClassVar[str] = "response"  # The name of the column that tells the outcomes apart.

    @property
    @abstractmethod
    def coefficients(self) -> Sequence[Coefficients]:
        """One per outcome."""

    @property
    def labels(self) -> Sequence[str | float]:
        """One per outcome."""
        return self.encoding.responses

    @property
    def terms(self) -> list[str]:
        return self.encoding.fixed.names

    @property
    def coef(self) -> dict[Any, Any]:
        """From term to estimate, None where there is none. With several outcomes, one such mapping for each."""
        each = [
            {term: None if x != x else x for term, x in zip(self.terms, own.estimate.tolist(), strict=True)}
            for own in self.coefficients
        ]
        return each[0] if len(each) == 1 else dict(zip(self.labels, each, strict=True))

    def vcov(self) -> Array:
        """The estimates' covariance matrix, in the order of `tidy`. With several outcomes, a stack of them."""
        each = [self._with_errors(own).covariance for own in self.coefficients]
        return each[0] if len(each) == 1 else np.array(each)

    def tidy(self, level: float = 0.95) -> pl.DataFrame:
        return stacked(
            [{"term": self.terms, **own.table(level)} for own in self.coefficients], self.outcome, self.labels
        )

    def contrast_df(self, contrasts: Array, outcome: int = 0) -> float:
        """The denominator degrees of freedom for testing together the rows of `contrasts` times the estimates."""
        return float(np.fmin.reduce(np.atleast_1d(self.coefficients[outcome].df)))

    def _summary(self, facts: Sequence[str], remarks: Sequence[str], sections: Sequence[Section] = ()) -> Summary:
        """The row count and `facts`, a table of coefficients per outcome, then `sections` and `remarks`."""
        tables = []
        for label, own in zip(self.labels, self.coefficients, strict=True):
            table = {"term": self.terms, **own.table(0.95)}
            if np.ndim(own.df) == 0:
                table.pop("df", None)
            tables.append(Section(f"{self.outcome} {label}" if len(self.labels) > 1 else "", frame(table)))
        weighted = f" weighted by {self.options.weights}" if self.options.weights is not None else ""
        lead = ", ".join([counted(self.tally.n, "row") + weighted, *facts])
        return Summary(self.title, self.formula, [lead], [*tables, *sections], remarks, self.notices)

    def _noise_sd(self, outcome: int) -> float:
        """The SD of a new response of weight 1 about its mean."""
        raise LinealError(f"{self.model} has no prediction intervals.")

    def _predict(self, new: NewRows, interval: Interval, level: float) -> Columns:
        means = self._fitted(new)
        if interval is None:
            return side_by_side([{"prediction": mean} for mean in means], self.labels)
        outcomes = []
        for k, (mean, own) in enumerate(zip(means, self.coefficients, strict=True)):
            variance = np.where(np.isnan(mean), np.nan, self._with_errors(own).variance(new.rows.X))
            noise = noise_variance(new, self._noise_sd(k)) if interval == "prediction" else 0.0
            df = np.fmin.reduce(np.atleast_1d(own.df))
            outcomes.append(with_interval(mean, np.sqrt(variance), np.sqrt(variance + noise), df, level))
        return side_by_side(outcomes, self.labels)

    def _augment(self, new: NewRows) -> Columns:
        rows, outcomes = new.rows, list[Columns]()
        for k, fitted in enumerate(self._fitted(new)):
            outcomes.append({"fitted": fitted})
            if rows.responses:
                residual = np.where(np.isnan(fitted), np.nan, self._residual(new, k, fitted))
                outcomes[k] = {"fitted": fitted, "residual": residual, **self._diagnostics(new, k, residual)}
        return side_by_side(outcomes, self.labels)

    def _fitted(self, new: NewRows) -> list[Array]:
        """Each outcome's prediction, NaN where the fitted rows do not determine it."""
        X, offset = new.rows.X, 0.0 if new.rows.offset is None else new.rows.offset
        estimable = self.coefficients[0].estimable(X)
        new.mark(~estimable, "not estimable")
        return [np.where(estimable, own.predict(X) + offset, np.nan) for own in self.coefficients]

    def _residual(self, new: NewRows, outcome: int, fitted: Array) -> Array:
        rows = new.rows
        residual: Array = rows.y[outcome % rows.responses] - (fitted if rows.offset is None else fitted - rows.offset)
        return np.where(np.isfinite(residual), residual, np.nan)

    def _diagnostics(self, new: NewRows, outcome: int, residual: Array) -> Columns:
        return {}

    @property
    def _is_exact(self) -> bool:
        return self.coefficients[0].is_exact

    def _with_errors(self, coefficients: Coefficients) -> Coefficients:
        if coefficients.root is None:
            raise LinealError(f"This {self.model} fit has no standard errors, so no covariance, tests or intervals.")
        return coefficients
