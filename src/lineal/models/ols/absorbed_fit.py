"""The result of least squares with absorbed factors."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from lineal.errors import LinealError, counted, listed
from lineal.fit.linear import LinearFit
from lineal.fit.prediction import Columns, Interval
from lineal.fit.summary import number
from lineal.fit.tables import frame, led, stacked
from lineal.formula.levels import UNSEEN
from lineal.formula.syntax import Name
from lineal.models.ols.fit import OLSFit
from lineal.numerics.arrays import Array
from lineal.numerics.double_double import to_float
from lineal.rows.new_rows import NewRows
from lineal.runtime import serial
from lineal.schema import saved
from lineal.solvers.absorbed import Absorbed

if TYPE_CHECKING:
    from lineal.report.view import Plot


@saved("ols.absorbed")
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class AbsorbedFit(OLSFit):
    """Each level of an absorbed factor has an intercept, and the slopes are those of the demeaned columns."""

    _has_leverage = False

    def effects(self) -> pl.DataFrame:
        """A row per absorbed level. In each `component`, every factor but the first has its first level at zero."""

        def tables(outcome: int) -> Iterator[pl.DataFrame]:
            for node, factor in zip(self.encoding.absorbed, self._absorbed.effects, strict=True):
                labels = self.encoding.levels[node.text].labels
                component = np.zeros(len(labels), dtype=np.int64) if factor.component is None else factor.component
                columns = {
                    "level": labels,
                    "effect": factor.values[:, outcome],
                    "n": factor.rows,
                    "component": component + 1,
                }
                name = node.name if isinstance(node, Name) else node.text
                yield led(frame(columns), "group", name)

        each = [serial.concat(tables(k)).to_dict() for k in range(len(self.labels))]
        return stacked(each, self.outcome, self.labels)

    @property
    def _absorbed(self) -> Absorbed:
        assert self.estimate.absorbed is not None
        return self.estimate.absorbed

    def _plots(self) -> list[Plot]:
        from lineal.report.estimates import COEFFICIENTS, EFFECTS

        return [COEFFICIENTS, EFFECTS]

    def _statistics(self) -> dict[str, Any]:
        """R² and the likelihood count the effects as coefficients; the F test is of the slopes alone."""
        estimate, within = self.estimate, super()._statistics()
        whole = self._classical(estimate.parameters - 1, self._absorbed.total_squares, intercept=True)
        return whole | {name: within[name] for name in ("statistic", "df", "p_value")} | {"within_r2": within["r2"]}

    def _remarks(self) -> list[str]:
        each = [
            f"{node.text} ({counted(len(self.encoding.levels[node.text]), 'level')})" for node in self.encoding.absorbed
        ]
        within = listed([number(value) for value in self._statistics()["within_r2"]])
        return [f"absorbed {listed(each)}; within R² {within}", *super()._remarks()]

    def _predict(self, new: NewRows, interval: Interval, level: float) -> Columns:
        if interval is not None:
            raise LinealError(
                "Absorbed effects have no standard errors, so this fit has no intervals for predictions. "
                "For those, add the factors as terms with factor(), or use mixed."
            )
        return super()._predict(new, interval, level)

    def _fitted(self, new: NewRows) -> list[Array]:
        """Xβ plus the effects of each row's levels; NaN where a level is new or the fit does not determine the sum."""
        rows = new.rows
        solution = self.estimate.solution
        codes = [rows.groups[node.text] for node in self.encoding.absorbed]
        known = np.ones(len(rows), dtype=bool)
        for node, levels in zip(self.encoding.absorbed, codes, strict=True):
            new.mark(levels == UNSEEN, f"unseen level of {node.text}")
            known &= levels != UNSEEN
        estimable = self._absorbed.is_estimable(rows.X, codes, solution.null_space)
        new.mark(known & ~estimable, "not estimable")
        means = (to_float(rows.X @ solution.coef) + self._absorbed.fitted(codes)).T
        if rows.offset is not None:
            means = means + rows.offset
        return list(np.where(known & estimable, means, np.nan))

    def _residual(self, new: NewRows, outcome: int, fitted: Array) -> Array:
        return LinearFit._residual(self, new, outcome, fitted)

    def _diagnostics(self, new: NewRows, outcome: int, residual: Array) -> Columns:
        return {}
