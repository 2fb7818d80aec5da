"""The result of least squares with absorbed factors."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import polars as pl

from lineal.errors import counted, listed
from lineal.fit.absorbing import absorbed_predictor, effects_table, refuse_intervals
from lineal.fit.linear import LinearFit
from lineal.fit.prediction import Columns, Interval
from lineal.fit.summary import number
from lineal.fit.tables import stacked
from lineal.models.ols.fit import OLSFit
from lineal.numerics.arrays import Array
from lineal.rows.new_rows import NewRows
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
        """A row per absorbed level. In each `component`, every factor but the first has its first level at zero.

        Examples
        --------
        >>> fit = lineal.ols("body_mass_g ~ flipper_length_mm | species", "examples/penguins.csv")
        >>> fit.effects().columns
        ['group', 'level', 'effect', 'n', 'component']
        """
        each = [effects_table(self.encoding, self._absorbed, k).to_dict() for k in range(len(self.labels))]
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
        refuse_intervals(interval)
        return super()._predict(new, interval, level)

    def _fitted(self, new: NewRows) -> list[Array]:
        return absorbed_predictor(new, self.encoding, self.estimate.solution, self._absorbed)

    def _residual(self, new: NewRows, outcome: int, fitted: Array) -> Array:
        return LinearFit._residual(self, new, outcome, fitted)

    def _diagnostics(self, new: NewRows, outcome: int, residual: Array) -> Columns:
        return {}
