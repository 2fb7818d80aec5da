"""The result of least squares."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from lineal.errors import LinealError, did_you_mean
from lineal.fit.criteria import criteria_line
from lineal.fit.printing import statistic
from lineal.fit.summary import Summary, number
from lineal.fit.tables import stacked
from lineal.fit.updating import merged_moments
from lineal.inference.coefficients import Coefficients
from lineal.inference.covariance.equations import EstimatingEquations
from lineal.inference.covariance.robust import RobustCovariance
from lineal.lazy import cached_property
from lineal.models.ols import estimate as ols
from lineal.models.ols.estimate import OLSEstimate, OLSOptions
from lineal.models.ols.influence import LeastSquaresFit
from lineal.numerics.arrays import Array
from lineal.numerics.distributions import f_p_value
from lineal.numerics.double_double import Real, to_double_double, to_float
from lineal.options import Common, argument
from lineal.rows.design import Design
from lineal.rows.new_rows import NewRows
from lineal.solvers.least_squares import dependencies, solve
from lineal.sources.source import Source


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class OLSFit(LeastSquaresFit, model="ols"):
    """y = Xβ + e by ordinary or weighted least squares, for one response or several."""

    title = "Least squares"
    takes = frozenset({"responses", "absorbed"})

    options: OLSOptions
    estimate: OLSEstimate

    _estimate = staticmethod(ols.fit)

    @classmethod
    def _from(cls, design: Design, options: Common, estimate: Any) -> Any:
        if estimate.absorbed is None:
            return super()._from(design, options, estimate)
        from lineal.models.ols.absorbed_fit import AbsorbedFit

        fit = super(OLSFit, AbsorbedFit)._from(design, options, estimate)
        return replace(fit, tally=replace(fit.tally, n=estimate.moments.n))  # Singletons do not count.

    @cached_property
    def coefficients(self) -> list[Coefficients]:
        if self.estimate.robust:
            return list(self.estimate.robust.coefficients)
        solution, df = self.estimate.solution, self.estimate.df_resid or np.nan
        return [
            Coefficients.on(solution, solution.coef[:, k], solution.y_center[k], solution.r_inverse * sigma, df)
            for k, sigma in enumerate(self.estimate.sigma)
        ]

    @property
    def error_kind(self) -> str:
        robust = self.estimate.robust
        return robust.method.replace(" standard errors", "") if robust else self.options.covariance

    def glance(self) -> pl.DataFrame:
        columns = self._statistics()
        rows = [{name: values[k] for name, values in columns.items()} for k in range(len(self.labels))]
        return stacked(rows, self.outcome, self.labels)

    def loglik(self, coef: Mapping[str, float] | Sequence[float] | None = None, sigma: float | None = None) -> float:
        """The Gaussian log-likelihood, at the estimates or at other values.

        Parameters
        ----------
        coef : mapping or sequence of float, optional
            Coefficients by term, or all of them in order. Terms that are not named stay at their estimates.
        sigma : float, optional
            The SD of the errors; by default, the likeliest for these coefficients.

        Examples
        --------
        >>> fit = lineal.ols("body_mass_g ~ flipper_length_mm + species", "examples/penguins.csv")
        >>> fit.loglik({"flipper_length_mm": 40}) < fit.loglik()
        True
        """
        if len(self.labels) > 1:
            raise LinealError("loglik() is for one response. glance() gives the maximum for each.")
        if self.options.is_survey:
            raise LinealError("A survey's rows are not independent draws from the model, so its fit has no likelihood.")
        sigma = argument("sigma", sigma, float | None, "(0, inf)")
        coef = argument(
            "coef",
            np.asarray(coef) if hasattr(coef, "__array__") else coef,
            Mapping[str, float] | Sequence[float] | None,
        )
        best = np.nan_to_num(self.coefficients[0].estimate)
        beta = best.copy()
        if isinstance(coef, Mapping):
            for term, value in coef.items():
                if term not in self.terms:
                    raise LinealError(f"The model has no term {term!r}. {did_you_mean(term, self.terms)}")
                beta[self.terms.index(term)] = value
        elif coef is not None:
            beta = np.asarray(coef, dtype=float)
        if beta.shape != best.shape or not np.isfinite(beta).all():
            raise LinealError(f"coef must be a mapping from term to value, or {len(best)} finite numbers.")
        # RSS(β) = RSS + ‖X(β - b)‖², where X = (X - shift) + 1·shift.
        moments = self.estimate.moments
        step = to_double_double(np.zeros(len(moments.shift)))
        step[(not self.encoding.fixed.intercept) + np.arange(len(beta))] = to_double_double(beta) - best
        step[0] = step[0] + (step * moments.shift).sum()
        rss = self.estimate.solution.rss + to_float((step * (step[:, None] * moments.gram).sum()).sum())
        return float(self.estimate.loglik(rss, np.sqrt(rss / moments.n) if sigma is None else np.array([sigma]))[0])

    def summary(self) -> Summary:
        robust = self.estimate.robust
        method = robust.method if robust else f"{self.options.covariance} standard errors"
        return self._summary([method, "95% intervals"], self._remarks())

    def _remarks(self) -> list[str]:
        columns = self._statistics()
        robust = self.estimate.robust
        remarks = []
        for k, label in enumerate(self.labels):
            figures = {name: values[k] for name, values in columns.items()}
            shown = {name: statistic(name, value) for name, value in figures.items()}
            lead = f"{label}: " if len(self.labels) > 1 else ""
            line = f"{lead}sigma {shown['sigma']}, R² {shown['r2']}, adjusted R² {shown['adj_r2']}"
            if shown["statistic"] != "-":
                name, df = ("Wald F", number(_wald_df(robust)[k])) if robust else ("F", shown["df_resid"])
                line += f", {name}({shown['df']}, {df}) {shown['statistic']}, p {shown['p_value']}"
            remarks.append(line)
            if not self.options.is_survey:
                remarks.append(lead + criteria_line(figures))
        return remarks

    def _statistics(self) -> dict[str, Any]:
        solution, robust = self.estimate.solution, self.estimate.robust
        intercept = self.encoding.fixed.intercept
        columns = self._classical(solution.rank - intercept, solution.total_squares, intercept)
        if robust:
            columns |= {
                "statistic": robust.statistic,
                "p_value": f_p_value(robust.statistic, columns["df"], _wald_df(robust)),
            }
        return columns

    def _classical(self, df: int, total: Array, intercept: bool) -> dict[str, Any]:
        moments, rss = self.estimate.moments, self.estimate.solution.rss
        columns = ols.statistics(moments.n, self.estimate.df_resid, df, rss, total, moments.log_weights, intercept)
        if self.options.is_survey:  # A weighted sample has no likelihood.
            columns |= dict.fromkeys(("loglik", "aic", "bic"), np.nan)
            columns |= {name: columns[name] / self._root_mean_weight for name in ("sigma", "sigma_ml")}
        return {name: np.broadcast_to(values, rss.shape) for name, values in columns.items()}

    @property
    def _robust(self) -> RobustCovariance | None:
        return self.estimate.robust

    def _bread(self, outcome: int) -> Real:
        return self.estimate.solution.r_inverse

    def _equations(self, design: Design) -> EstimatingEquations:
        estimate, stream = ols.solved(design)
        return estimate.equations(stream)

    def _noise_sd(self, outcome: int) -> float:
        return float(self.estimate.sigma[outcome]) / self._root_mean_weight

    @property
    def _root_mean_weight(self) -> float:
        """The divisor that takes the units of sampling weights out of sigma. It is 1 with precision weights."""
        moments = self.estimate.moments
        return float(np.sqrt(to_float(moments.gram)[0, 0] / moments.n)) if self.options.is_survey else 1.0

    def _residual(self, new: NewRows, outcome: int, fitted: Array) -> Array:
        with np.errstate(invalid="ignore"):
            residual = to_float(self.estimate.solution.residuals(new.rows))[outcome]
        return np.where(np.isfinite(residual), residual, np.nan)

    def _updated(self, rows: Source) -> Self:
        """Add the new rows' moments to the fit's, where that equals a refit. The new fit then holds no rows."""
        is_plain = self.options.is_plain and not self.encoding.absorbed
        if is_plain and (merged := merged_moments(self, self.estimate.moments, rows)):
            design, moments = merged
            if solution := solve(moments, design.encoding):
                design.notices += dependencies(solution, design.encoding)
                return self._from(design, self.options, ols.estimate_from(solution, moments, design))._detached()
        return super()._updated(rows)


def _wald_df(robust: RobustCovariance) -> Array:
    """The denominator degrees of freedom of each response's test of its slopes."""
    return np.full(len(robust.statistic), robust.df) if robust.dfs is None else robust.dfs
