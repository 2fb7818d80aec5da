"""Least squares: its options, its estimate, and the statistics of `glance`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lineal.errors import LinealError
from lineal.fit.criteria import count_coefficients, information_criteria
from lineal.inference.covariance.options import SurveyOptions
from lineal.inference.covariance.regression import LeastSquaresEquations, least_squares_equations
from lineal.inference.covariance.robust import RobustCovariance, robust_covariance
from lineal.inference.covariance.scores import clusters_of
from lineal.numerics.arrays import Array
from lineal.numerics.distributions import f_p_value
from lineal.options import Groups, option
from lineal.rows.design import Design
from lineal.rows.reader import CELLS_A_BATCH
from lineal.rows.stream import RowStream
from lineal.schema import saved
from lineal.solvers import absorbed
from lineal.solvers.absorbed import Absorbed
from lineal.solvers.least_squares import Solution, least_squares
from lineal.solvers.moments import Moments
from lineal.solvers.within import Within

_FEW_COLUMNS = 10
SATURATED = "There are as many coefficients as rows, so the fit is exact and has no standard errors."


@dataclass(frozen=True, kw_only=True)
class OLSOptions(SurveyOptions):
    absorb: Groups | None = option(None, "factors to project out, as in y ~ x | a + b", reads="keys")

    @property
    def is_plain(self) -> bool:
        """Whether these options ask for nothing that the moments do not give."""
        return self.covariance == "classical" and self.absorb is None


@saved("ols.estimate", "solution moments robust absorbed")
@dataclass(frozen=True, eq=False)
class OLSEstimate:
    """Arrays have one entry per response. With `absorbed`, the solution and moments are of the columns' residuals."""

    solution: Solution
    moments: Moments
    robust: RobustCovariance | None = None
    absorbed: Absorbed | None = None

    @property
    def parameters(self) -> int:
        return count_coefficients(self.solution, self.absorbed)

    @property
    def df_resid(self) -> float:
        return max(self.moments.n - self.parameters, 0)

    @property
    def sigma(self) -> Array:
        return np.sqrt(self.solution.rss / (self.df_resid or np.nan))

    @property
    def sigma_ml(self) -> Array:
        return np.sqrt(self.solution.rss / self.moments.n)

    def equations(self, stream: RowStream) -> LeastSquaresEquations:
        """The estimating equations over the rows that were regressed."""
        return least_squares_equations(stream, self.solution, self.moments, self.sigma, self.df_resid)

    def loglik(self, rss: Array, sigma: Array) -> Array:
        return _loglik(self.moments.n, self.moments.log_weights, rss, sigma)


def fit(design: Design, options: OLSOptions) -> OLSEstimate:
    """Weighted least squares, with absorbed factors and the covariance that `options` ask for.

    Absorbed factors are projected out of every column first, which by Frisch–Waugh leaves the slopes as they are.
    The classical covariance follows from the cross-products. Any other reads the rows again.
    """
    options.check_groupings(len(clusters_of(design)))
    estimate, stream = solved(design, again=options.covariance != "classical")
    if options.covariance == "classical" or not estimate.df_resid or not estimate.solution.rank:
        return estimate
    return replace(estimate, robust=robust_covariance(estimate.equations(stream), options))


def solved(design: Design, again: bool = False) -> tuple[OLSEstimate, RowStream]:
    """The estimate without a robust covariance, and the rows that it regressed, which absorbing demeans.

    If the rows will be read `again` and are few, they are kept in memory.
    """
    if design.encoding.absorbed:
        within = Within(design)
        solution, moments, effects = absorbed.fit(within)
        return estimate_from(solution, moments, design, effects), within
    if not design.encoding.fixed.width:
        raise LinealError("The formula has no intercept and no predictor, so there is nothing to estimate.")
    stream = design.cached() if _is_worth_caching(design, again) else design
    return estimate_from(*least_squares(stream), design), stream


def _is_worth_caching(design: Design, again: bool) -> bool:
    """Even a classical fit reads its rows again if it needs more digits, which is likely only with many columns."""
    if not again and design.encoding.fixed.width <= _FEW_COLUMNS:
        return False
    most_cells = 2 * CELLS_A_BATCH if again else CELLS_A_BATCH
    return bool(design.source.rows) and design.cells() <= most_cells


def estimate_from(solution: Solution, moments: Moments, design: Design, effects: Absorbed | None = None) -> OLSEstimate:
    """The estimate of a solution, with a notice if the fit is exact."""
    estimate = OLSEstimate(solution, moments, absorbed=effects)
    totals = effects.total_squares if effects else solution.total_squares
    for name, rss, total in zip(design.encoding.responses, solution.rss, totals, strict=True):
        if estimate.df_resid == 0:
            design.notice(SATURATED)
        elif total == 0:
            design.notice(f"The response {name} is constant, so R², tests and the likelihood are undefined.")
        elif rss == 0:
            design.notice(f"The fit to {name} is exact, so tests and the likelihood are undefined.")
    return estimate


def statistics(
    n: Any, df_resid: Any, df: Any, rss: Array, total: Array, log_weights: Any, intercept: bool
) -> dict[str, Any]:
    """The columns of `glance`, for one fit or arrays of them. `df` counts the parameters but for the intercept."""
    positive_df = _positive(df_resid)
    total = _positive(total)
    unexplained = np.where(df > 0, np.minimum(rss / total, 1), total / total)  # 1 - R², or NaN for a constant y.
    statistic = (1 - unexplained) / _positive(df) / np.where(rss > 0, unexplained / positive_df, np.nan)
    sigma_ml = np.sqrt(rss / n)
    parameters = df + intercept + 1
    loglik = _loglik(n, log_weights, rss, sigma_ml)
    return {
        "n": np.asarray(n, dtype=np.int64),
        "df_resid": np.asarray(df_resid, dtype=np.int64),
        "sigma": np.sqrt(rss / positive_df),
        "r2": 1 - unexplained,
        "adj_r2": 1 - unexplained * (n - intercept) / positive_df,
        "statistic": statistic,
        "df": df,
        "p_value": f_p_value(statistic, df, positive_df),
        **information_criteria(loglik, parameters, n),
        "sigma_ml": sigma_ml,
        "loss": rss,
    }


def _loglik(n: Any, log_weights: Any, rss: Array, sigma: Array) -> Array:
    """Σ log N(yᵢ | β·xᵢ, σ²/wᵢ), given the residual sum of squares at β. It has no value at σ = 0."""
    variance = _positive(sigma) ** 2
    return (log_weights - n * np.log(2 * np.pi * variance) - rss / variance) / 2


def _positive(values: Any) -> Array:
    return np.where(values > 0, values, np.nan)
