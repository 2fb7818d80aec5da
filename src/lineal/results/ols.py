"""The result of least squares."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from lineal.design.new_rows import NewRows
from lineal.errors import LinealError, did_you_mean
from lineal.inference.coefficients import Coefficients
from lineal.models import ols
from lineal.numerics.arrays import Array
from lineal.numerics.distributions import f_p_value
from lineal.numerics.doubled import doubled, rounded
from lineal.passes.least_squares import dependencies, solve
from lineal.results.linear import LinearFit
from lineal.results.prediction import Columns
from lineal.results.summary import Summary, number, p_value
from lineal.results.tables import stacked
from lineal.results.updating import merged_moments
from lineal.sources.source import Source

_LEVERAGE_ONE = 1 - 1e-10


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class OLSFit(LinearFit, model="ols"):
    title = "Least squares"
    takes = frozenset({"responses"})

    options: ols.Options
    estimate: ols.Estimate

    _estimate = staticmethod(ols.fit)

    @cached_property
    def coefficients(self) -> list[Coefficients]:
        solution, df = self.estimate.solution, self.estimate.df_resid or np.nan
        return [
            Coefficients.on(solution, solution.centred[:, k], solution.level[k], solution.basis * sigma, df)
            for k, sigma in enumerate(self.estimate.sigma)
        ]

    def glance(self) -> pl.DataFrame:
        columns = self._statistics()
        rows = [{name: values[k] for name, values in columns.items()} for k in range(len(self.labels))]
        return stacked(rows, self.outcome, self.labels)

    def loglik(self, coef: Mapping[str, float] | Sequence[float] | None = None, sigma: float | None = None) -> float:
        """The Gaussian log-likelihood. Terms not in `coef` stay at their estimates; `sigma` defaults to its best."""
        if len(self.labels) > 1:
            raise LinealError("loglik() is for one response. glance() gives the maximum for each.")
        if sigma is not None and not 0 < sigma < np.inf:
            raise LinealError(f"sigma must be positive; got {sigma!r}.")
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
        step = doubled(np.zeros(len(moments.shift)))
        step[(not self.encoding.fixed.intercept) + np.arange(len(beta))] = doubled(beta) - best
        step[0] = step[0] + (step * moments.shift).sum()
        rss = self.estimate.solution.rss + rounded((step * (step[:, None] * moments.gram).sum()).sum())
        return float(self.estimate.loglik(rss, np.sqrt(rss / moments.n) if sigma is None else np.array([sigma]))[0])

    def summary(self) -> Summary:
        remarks, columns = [], self._statistics()
        for k, label in enumerate(self.labels):
            s = {name: number(values[k]) for name, values in columns.items()}
            lead = f"{label}: " if len(self.labels) > 1 else ""
            test = f", F({s['df']}, {s['df_resid']}) {s['statistic']}, p {p_value(columns['p_value'][k])}"
            remarks.append(
                f"{lead}sigma {s['sigma']}, R² {s['r2']}, adjusted R² {s['adj_r2']}{test * (s['df'] != '0')}"
            )
            remarks.append(f"{lead}log-likelihood {s['loglik']}, AIC {s['aic']}, BIC {s['bic']}")
        return self._summary(["classical standard errors", "95% intervals"], remarks)

    def _statistics(self) -> dict[str, Any]:
        estimate, solution, n = self.estimate, self.estimate.solution, self.estimate.moments.n
        rss, df_resid, intercept = solution.rss, estimate.df_resid or np.nan, self.encoding.fixed.intercept
        df, total = solution.rank - intercept, np.where(solution.total_squares > 0, solution.total_squares, np.nan)
        unexplained = np.minimum(rss / total, 1) if df else total / total
        statistic = (1 - unexplained) / (df or np.nan) / np.where(rss > 0, unexplained / df_resid, np.nan)
        loglik = estimate.loglik(rss, estimate.sigma_ml)
        columns = {
            "n": int(n),
            "df_resid": int(estimate.df_resid),
            "sigma": estimate.sigma,
            "r2": 1 - unexplained,
            "adj_r2": 1 - unexplained * (n - intercept) / df_resid,
            "statistic": statistic,
            "df": df,
            "p_value": f_p_value(statistic, df, df_resid),
            "loglik": loglik,
            "aic": 2 * (solution.rank + 1) - 2 * loglik,
            "bic": np.log(n) * (solution.rank + 1) - 2 * loglik,
            "sigma_ml": estimate.sigma_ml,
            "loss": rss,
        }
        return {name: np.broadcast_to(values, rss.shape) for name, values in columns.items()}

    def _noise_sd(self, outcome: int) -> float:
        return float(self.estimate.sigma[outcome])

    def _residual(self, new: NewRows, outcome: int, fitted: Array) -> Array:
        with np.errstate(invalid="ignore"):
            residual = rounded(self.estimate.solution.residuals(new.rows))[outcome]
        return np.where(np.isfinite(residual), residual, np.nan)

    def _diagnostics(self, new: NewRows, outcome: int, residual: Array) -> Columns:
        rows, solution = new.rows, self.estimate.solution
        weights = 1.0 if rows.weights is None else rows.weights
        leverage = weights * rows.X.shifted(solution.shift).squared_lengths(solution.basis)
        leverage = np.where(new.complete & ~np.isnan(residual), leverage, np.nan)
        room = np.where(leverage < _LEVERAGE_ONE, 1 - leverage, np.nan)
        standardised = residual * np.sqrt(weights / room) / (self.estimate.sigma[outcome] or np.nan)
        cooks_d = standardised**2 * leverage / room / solution.rank
        return {"leverage": leverage, "std_residual": standardised, "cooks_d": cooks_d}

    def _updated(self, rows: Source) -> Self:
        """From the summaries where that gives the same fit; the new fit then holds no rows."""
        if merged := merged_moments(self, self.estimate.moments, rows):
            design, moments = merged
            if solution := solve(moments, design.encoding):
                design.notices += dependencies(solution, design.encoding)
                return self._from(design, self.options, ols.estimate_from(solution, moments, design))._detached()
        return super()._updated(rows)
