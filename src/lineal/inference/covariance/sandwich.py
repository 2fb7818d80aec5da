"""Sandwich covariances of least squares: for unequal variance, for clusters and for a series."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

import numpy as np

from lineal.errors import LinealError, counted
from lineal.inference.covariance.regression import LEVERAGE_ONE, CovarianceEstimate, Regression, span
from lineal.inference.covariance.scores import (
    Scores,
    Stretch,
    cluster_meat,
    cluster_sums,
    outer_sums,
    row_meat,
    series_meat,
    square_root,
)
from lineal.numerics.arrays import Array
from lineal.numerics.double_double import to_float
from lineal.rows.rows import Rows


def heteroskedastic(regression: Regression, kind: str) -> CovarianceEstimate:
    """HC0 to HC3 of MacKinnon and White (1985)."""
    if kind in ("HC2", "HC3"):
        return _leverage_adjusted(regression, kind)
    score = regression.residuals()
    scale = regression.moments.n / regression.df_resid if kind == "HC1" else 1
    meat = score.white(row_meat(regression.reduce, score)) * scale
    return CovarianceEstimate(f"{kind} standard errors", _roots(regression, meat), regression.df_resid)


def clustered(regression: Regression) -> CovarianceEstimate:
    """CR1, for one grouping or two."""
    score, clusters = regression.residuals(), regression.clusters
    meat = score.white(cluster_meat(regression.reduce, score, clusters)) * cluster_scale(regression)
    return CovarianceEstimate(
        f"CR1 standard errors {by_clusters(regression)}", _roots(regression, meat), min(clusters.values()) - 1
    )


def cluster_scale(regression: Regression) -> float:
    """(n - 1)/(n - k), where k leaves out absorbed factors that are nested in the clusters."""
    within, df = regression.within, regression.df_resid
    if within is not None:
        df += within.parameters() - within.parameters(without=within.nested)
    return (regression.moments.n - 1) / df


def by_clusters(regression: Regression) -> str:
    each = [f"{text.strip()} ({counted(size, 'cluster')})" for text, size in regression.clusters.items()]
    return f"by {' and '.join(each)}"


def newey_west(regression: Regression, lags: int | None, time: tuple[str, int] | None) -> CovarianceEstimate:
    """Over the rows in their order, or over the periods of `time`. Rows of one period are summed (Driscoll-Kraay)."""
    score, n = regression.residuals(), int(regression.moments.n)
    periods = time[1] if time else n
    chosen = min(math.floor(4 * (periods / 100) ** (2 / 9)), periods - 1) if lags is None else lags
    if periods < 2:
        raise LinealError("cov='HAC' needs two periods or more, and every row has the same time.")
    if chosen >= periods:
        raise LinealError(f"lags must be less than the number of periods, {periods:,}; got {lags:,}.")
    if time:
        meat = Stretch.of(cluster_sums(regression.reduce, score, *time), chosen).meat
    else:
        meat = series_meat(regression.reduce, score, chosen)
    name, df = ("Driscoll-Kraay", periods - 1) if periods < n else ("Newey-West", regression.df_resid)
    rule = " (by the Newey-West rule)" * (lags is None)
    method = f"{name} standard errors with {counted(chosen, 'lag')}{rule} in {time[0] if time else 'row'} order"
    return CovarianceEstimate(method, _roots(regression, score.white(meat)), df)


def _leverage_adjusted(regression: Regression, kind: str) -> CovarianceEstimate:
    score, basis = regression.residuals(), to_float(regression.solution.r_inverse)
    absorbed = regression.within.leverage(kind) if regression.within else None
    bread = basis @ basis.T

    def summarise(rows: Rows) -> Array:
        """The meats, then the cross-products of the rows of leverage 1."""
        Z, u = score(rows)
        weights = np.ones(len(rows)) if rows.weights is None else rows.weights
        if score.whitens:
            leverage = np.einsum("ij,ij->j", to_float(Z.vectors), to_float(Z.vectors))
        else:
            leverage = Z.quadratic(bread)
        leverage = weights * (leverage + absorbed(rows) if absorbed else leverage)
        room = np.where(leverage < LEVERAGE_ONE, 1 - leverage, np.inf)
        meat = outer_sums(Scores(Z, u / (room if kind == "HC3" else np.sqrt(room))), rows.counts)
        exact = np.flatnonzero(room == np.inf)
        alone = to_float(Z.take(exact).gram(weights[exact])) if len(exact) else np.zeros(meat.shape[1:])
        return np.concatenate([meat, alone[None]])

    sums = score.white(regression.reduce(summarise, operator.add))
    roots, cause = _roots(regression, sums[:-1]), "a row with leverage 1"
    return CovarianceEstimate(f"{kind} standard errors", roots, regression.df_resid, span(sums[-1]), cause)


def _roots(regression: Regression, meats: Sequence[Array] | Array) -> list[Array]:
    roots, clipped = zip(*(square_root(meat, 1.0) for meat in meats), strict=True)
    if any(clipped):
        regression.notice(
            "The two-way covariance had negative eigenvalues, which were set to zero. "
            "That widens the errors; it happens with few clusters, or with dummies for them."
        )
    return list(roots)
