"""The result of least squares with absorbed factors."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from lineal.errors import listed
from lineal.fit.absorbing import AbsorbingFit
from lineal.fit.linear import LinearFit
from lineal.fit.prediction import Columns
from lineal.fit.summary import number
from lineal.models.ols.fit import OLSFit
from lineal.numerics.arrays import Array
from lineal.rows.new_rows import NewRows
from lineal.schema import saved

if TYPE_CHECKING:
    from lineal.report.view import Plot


@saved("ols.absorbed")
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class AbsorbedFit(AbsorbingFit, OLSFit):
    """Each level of an absorbed factor has an intercept, and the slopes are those of the demeaned columns."""

    _has_leverage = False

    def _statistics(self) -> dict[str, Any]:
        """R² and the likelihood count the effects as coefficients; the F test is of the slopes alone."""
        estimate, within = self.estimate, super()._statistics()
        assert estimate.absorbed is not None
        whole = self._classical(estimate.parameters - 1, estimate.absorbed.total_squares, intercept=True)
        return whole | {name: within[name] for name in ("statistic", "df", "p_value")} | {"within_r2": within["r2"]}

    def _remarks(self) -> list[str]:
        within = listed([number(value) for value in self._statistics()["within_r2"]])
        return [f"{self._absorbed_remarks()[0]}; within R² {within}", *super()._remarks()]

    def _residual(self, new: NewRows, outcome: int, fitted: Array) -> Array:
        return LinearFit._residual(self, new, outcome, fitted)

    def _diagnostics(self, new: NewRows, outcome: int, residual: Array) -> Columns:
        return {}

    def _plots(self) -> list[Plot]:
        from lineal.report.estimates import COEFFICIENTS, EFFECTS

        return [COEFFICIENTS, EFFECTS]
