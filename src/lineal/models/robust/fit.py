"""The result of robust regression."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from lineal.errors import counted
from lineal.fit.assumptions import Assumptions
from lineal.fit.prediction import Columns
from lineal.fit.sandwich import SandwichFit
from lineal.fit.summary import Summary, number
from lineal.fit.tables import stacked
from lineal.models.robust import estimate as robust
from lineal.models.robust.estimate import RobustEstimate, RobustOptions
from lineal.numerics.arrays import Array
from lineal.rows.new_rows import NewRows
from lineal.solvers.losses import EFFICIENT

if TYPE_CHECKING:
    from lineal.report.view import Plot


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RobustFit(SandwichFit, model="robust"):
    """An MM-estimate or Huber's M-estimate of y = Xβ + e."""

    title = "Robust regression"
    description = "Robust regression follows the bulk of the rows, and gives little or no weight to those far from it."

    options: RobustOptions
    estimate: RobustEstimate

    _estimate = staticmethod(robust.fit)

    def glance(self) -> pl.DataFrame:
        """One row, with the robust scale `sigma` and the number of `outliers`, the rows beyond 4.685 times that.

        Examples
        --------
        >>> rows = {"x": range(10), "y": [0.1, 1.2, 1.9, 3.1, 3.8, 5.2, 6.0, 6.9, 8.1, 90.0]}
        >>> lineal.robust("y ~ x", rows).glance()["outliers"].item()
        1
        """
        estimate = self.estimate
        row = {
            "n": self.tally.n,
            "method": self.options.method,
            "sigma": self._sigma,
            "outliers": round(estimate.outliers),
            "df_resid": float(self.tally.n - estimate.rank),
        }
        return stacked([row], self.outcome, self.labels)

    def summary(self) -> Summary:
        method = "MM-estimate" if self.options.method == "mm" else "Huber's estimate"
        remarks = [f"robust scale {number(self._sigma)}", self._outliers_in_words]
        return self._summary([method, self._robust.method, "95% intervals"], remarks)

    @property
    def _sigma(self) -> float:
        return 0.0 if self.estimate.is_exact else self.estimate.scale

    @property
    def _outliers_in_words(self) -> str:
        outliers = self.estimate.outliers
        fate = "set aside" if self.options.method == "mm" else "given a weight below 0.29"
        if not outliers:
            return f"No row was {fate}."
        share = outliers / self.tally.n
        verb = "was" if outliers == 1 else "were"
        return f"{counted(outliers, 'row')} ({share:.1%}) {verb} {fate}: {self.estimate.named}."

    def _over_scale(self, new: NewRows, residual: Array) -> Array:
        weights = new.rows.weights
        return residual / self.estimate.scale * (1.0 if weights is None else np.sqrt(weights))

    def _diagnostics(self, new: NewRows, outcome: int, residual: Array) -> Columns:
        u = self._over_scale(new, residual)
        if self.estimate.is_exact:
            on_the_fit = np.where(np.isnan(u), np.nan, np.abs(u) < EFFICIENT.limit)
            return {"std_residual": np.full(len(u), np.nan), "robust_weight": on_the_fit}
        return {"std_residual": u, "robust_weight": self.options.loss.weight(u)}

    def _checked(self, new: NewRows) -> Columns:
        """The checks look at the rows that were not set aside."""
        columns = self._augment(new)
        is_far = np.abs(self._over_scale(new, columns["residual"])) >= EFFICIENT.limit
        return {"fitted": columns["fitted"], "residual": np.where(is_far, np.nan, columns["residual"])}

    def _noise_sd(self, outcome: int) -> float:
        return self._sigma

    @property
    def _allows_for(self) -> Mapping[str, str]:
        allowed = self._model_allows("non-normality", "influential rows")
        if self.options.method == "mm":
            allowed["unequal variance"] = "The standard errors allow"
        return allowed

    @property
    def _assumptions(self) -> Assumptions:
        return Assumptions(not_assumed={"influential rows": self._outliers_in_words})

    def _table_rows(self) -> dict[str, float | None]:
        return {"Robust scale": self._sigma}

    def _plotted_figures(self, new: NewRows) -> Columns:
        return {"robust_weight": self._augment(new)["robust_weight"]}

    def _plots(self) -> list[Plot]:
        from lineal.models.robust.plots import plots_of

        return plots_of(self)
