"""Least squares, which is also Gaussian maximum likelihood."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from lineal.errors import LinealError
from lineal.formula.encoding import groupings
from lineal.formula.labels import require_time_order
from lineal.inference.covariance import bootstrap, sandwich
from lineal.inference.covariance.cr2 import bias_reduced
from lineal.inference.covariance.regression import CovarianceEstimate, Regression
from lineal.inference.covariance.robust import RobustCovariance, robust_of
from lineal.inference.covariance.scores import checked_clusters, clusters_of
from lineal.numerics.arrays import Array
from lineal.numerics.distributions import f_p_value
from lineal.options import Common, Groups, Values, option
from lineal.rows.design import Design
from lineal.schema import saved
from lineal.solvers import absorbed
from lineal.solvers.absorbed import Absorbed
from lineal.solvers.least_squares import Solution, least_squares
from lineal.solvers.moments import Moments
from lineal.solvers.within import Within

Covariance = Literal["classical", "HC0", "HC1", "HC2", "HC3", "HAC", "CR1", "CR2", "bootstrap", "wild"]
SATURATED = "There are as many coefficients as rows, so the fit is exact and has no standard errors."
_DRAWS = 999


@dataclass(frozen=True, kw_only=True)
class OLSOptions(Common):
    cov: Covariance | None = option(None, "the kind of standard errors; by default classical, or CR1 with clusters")
    cluster: Groups | None = option(None, "one or two columns within whose groups errors correlate", reads="groups")
    absorb: Groups | None = option(None, "factors to project out, as in y ~ x | a + b", reads="keys")
    lags: int | None = option(None, "for HAC, how far errors correlate; by default from the rows", within="[0, inf)")
    time: str | Values | None = option(None, "for HAC, the column that orders the rows", reads="groups")
    draws: int | None = option(None, f"for the bootstraps, how many; by default {_DRAWS}", within="[2, 1000000]")

    @property
    def covariance(self) -> Covariance:
        return self.cov or ("classical" if self.cluster is None else "CR1")

    @property
    def is_plain(self) -> bool:
        """Whether these options ask for nothing that the moments do not give."""
        return self.covariance == "classical" and self.absorb is None

    def check(self) -> None:
        cov = self.covariance
        if self.cluster is None and cov in ("CR1", "CR2", "wild"):
            raise LinealError(f"cov={cov!r} needs cluster=. For independent rows, use cov='HC3' or 'bootstrap'.")
        if self.cluster is not None and cov not in ("CR1", "CR2", "bootstrap", "wild"):
            raise LinealError(f"cov={cov!r} takes no clusters. With cluster=, use 'CR1', 'CR2', 'bootstrap' or 'wild'.")
        for name, users in (("lags", ["HAC"]), ("time", ["HAC"]), ("draws", ["bootstrap", "wild"])):
            if getattr(self, name) is not None and cov not in users:
                raise LinealError(f"{name} is for cov={' or '.join(map(repr, users))}, and cov is {cov!r}.")
        if cov == "HAC" and self.counts is not None and self.time is None:
            raise LinealError("cov='HAC' with counts needs time=, because counted rows have no order.")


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
        return self.solution.rank + (self.absorbed.parameters if self.absorbed else 0)

    @property
    def df_resid(self) -> float:
        return max(self.moments.n - self.parameters, 0)

    @property
    def sigma(self) -> Array:
        return np.sqrt(self.solution.rss / (self.df_resid or np.nan))

    @property
    def sigma_ml(self) -> Array:
        return np.sqrt(self.solution.rss / self.moments.n)

    def loglik(self, rss: Array, sigma: Array) -> Array:
        return _loglik(self.moments.n, self.moments.log_weights, rss, sigma)


def fit(design: Design, options: OLSOptions) -> OLSEstimate:
    """What of CR2 would be too large to keep, or would show single rows, is left for `fit_whole` to find again."""
    estimate = fit_whole(design, options)
    robust = estimate.robust
    if robust and robust.satterthwaite and not robust.satterthwaite.is_summary:
        return replace(estimate, robust=replace(robust, satterthwaite=None))
    return estimate


def fit_whole(design: Design, options: OLSOptions) -> OLSEstimate:
    clusters, within = clusters_of(design), None
    if len(clusters) > 1 and options.covariance != "CR1":
        raise LinealError(f"cov={options.cov!r} takes one grouping in cluster=. For two, use cov='CR1'.")
    if design.encoding.absorbed:
        within = Within(design)
        solution, moments, effects = absorbed.fit(within)
        estimate, clusters = estimate_from(solution, moments, design, effects), checked_clusters(within.clusters())
    elif design.encoding.fixed.width:
        estimate = estimate_from(*least_squares(design), design)
    else:
        raise LinealError("The formula has no intercept and no predictor, so there is nothing to estimate.")
    solution = estimate.solution
    if options.covariance == "classical" or not estimate.df_resid or not solution.rank:
        return estimate
    reduce = within.reduce if within else functools.partial(design.reduce, extended=solution.is_extended)
    regression = Regression(
        reduce, solution, estimate.moments, estimate.sigma, estimate.df_resid, clusters, within, design.notice
    )
    return replace(estimate, robust=robust_of(regression, _spread(regression, design, options), design.encoding))


def estimate_from(solution: Solution, moments: Moments, design: Design, effects: Absorbed | None = None) -> OLSEstimate:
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
    spare, total = _positive(df_resid), _positive(total)
    unexplained = np.where(df > 0, np.minimum(rss / total, 1), total / total)
    statistic = (1 - unexplained) / _positive(df) / np.where(rss > 0, unexplained / spare, np.nan)
    sigma_ml, parameters = np.sqrt(rss / n), df + intercept + 1
    loglik = _loglik(n, log_weights, rss, sigma_ml)
    return {
        "n": np.asarray(n, dtype=np.int64),
        "df_resid": np.asarray(df_resid, dtype=np.int64),
        "sigma": np.sqrt(rss / spare),
        "r2": 1 - unexplained,
        "adj_r2": 1 - unexplained * (n - intercept) / spare,
        "statistic": statistic,
        "df": df,
        "p_value": f_p_value(statistic, df, spare),
        "loglik": loglik,
        "aic": 2 * parameters - 2 * loglik,
        "bic": np.log(n) * parameters - 2 * loglik,
        "sigma_ml": sigma_ml,
        "loss": rss,
    }


def _loglik(n: Any, log_weights: Any, rss: Array, sigma: Array) -> Array:
    """Σ log N(yᵢ | β·xᵢ, σ²/wᵢ), given the residual sum of squares at β. It has no value at σ = 0."""
    variance = _positive(sigma) ** 2
    return (log_weights - n * np.log(2 * np.pi * variance) - rss / variance) / 2


def _positive(values: Any) -> Array:
    return np.where(values > 0, values, np.nan)


def _spread(regression: Regression, design: Design, options: OLSOptions) -> CovarianceEstimate:
    sampling = options.draws or _DRAWS, options.seed, design.run
    match options.covariance:
        case "HAC":
            return sandwich.newey_west(regression, options.lags, _periods(design))
        case "CR1":
            return sandwich.clustered(regression)
        case "CR2":
            return bias_reduced(regression, design.run.threads)
        case "bootstrap":
            return bootstrap.pairs(regression, design.encoding.fixed.names, *sampling)
        case "wild":
            return bootstrap.wild(regression, *sampling)
    return sandwich.heteroskedastic(regression, options.covariance)


def _periods(design: Design) -> tuple[str, int] | None:
    """The text of `time`, and how many values it has."""
    times = design.groups("time")
    if len(times) > 1:
        raise LinealError(f"time takes one column; got {len(times)}.")
    for text, levels in times.items():
        (node,) = groupings([text])
        kinds = {design.encoding.kinds[name] for name in node.columns}
        if kinds & {"text", "category"}:
            require_time_order(text, levels, may_be_declared="text" not in kinds)
        return text, len(levels)
    return None
