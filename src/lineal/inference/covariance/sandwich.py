"""The sandwich covariances: for unequal variance, for clusters and for a series."""

from __future__ import annotations

import math
import operator

import numpy as np

from lineal.errors import LinealError, counted
from lineal.formula.encoding import groupings
from lineal.formula.level_checks import require_time_order
from lineal.inference.covariance.equations import ONE_ROW, CovarianceEstimate, EstimatingEquations, span
from lineal.inference.covariance.regression import LeastSquaresEquations
from lineal.inference.covariance.scores import (
    Clusters,
    Score,
    Scores,
    Stretch,
    bartlett,
    cluster_sums,
    narrowed,
    outer_sums,
    square_root,
    squared,
    two_way_meat,
)
from lineal.inference.covariance.small_sample import LEVERAGE_POWERS, cr1_factor, hc1_factor, one_minus_leverage
from lineal.numerics.arrays import Array
from lineal.numerics.double_double import to_float
from lineal.numerics.matrix import Matrix
from lineal.rows.design import Design
from lineal.rows.rows import Rows
from lineal.runtime.memory import require_memory


def classical(equations: EstimatingEquations) -> CovarianceEstimate:
    """The covariance under the model's own assumptions, where the meat is the identity."""
    roots: list[Array] = [np.eye(equations.rank)] * len(equations.scale)
    return CovarianceEstimate("classical standard errors", roots, equations.df)


def heteroskedastic(equations: EstimatingEquations, name: str) -> CovarianceEstimate:
    """HC0, whose meat is Σ sᵢsᵢ' (White 1980), and HC1, which multiplies that by n/(n - k)."""
    factor = hc1_factor(equations.n, equations.df_resid) if name == "HC1" else 1.0
    scores = stacked_scores(equations)
    meats = equations.reduce(lambda rows: outer_sums(scores(rows), rows.counts), operator.add)
    return CovarianceEstimate(f"{name} standard errors", roots_of_meats(equations, meats, factor), equations.df)


def leverage_adjusted(equations: LeastSquaresEquations, name: str) -> CovarianceEstimate:
    """HC2 and HC3, which divide each score by (1 - hᵢ) to a power (MacKinnon and White 1985)."""
    scores = equations.scores
    r_inverse = to_float(equations.solution.r_inverse)
    inverse_gram = r_inverse @ r_inverse.T
    absorbed_leverage = None if equations.within is None else equations.within.leverage(name)

    def summarise(rows: Rows) -> Array:
        """The meats, then the cross-products of the rows of leverage 1."""
        X, u = scores(rows)
        weights = np.ones(len(rows)) if rows.precisions is None else rows.precisions
        if scores.whitens:
            leverage = np.einsum("ij,ij->j", to_float(X.vectors), to_float(X.vectors))
        else:
            leverage = X.quadratic(inverse_gram)
        if absorbed_leverage:
            leverage = leverage + absorbed_leverage(rows)
        leverage = weights * leverage
        divisor = one_minus_leverage(leverage)
        meats = outer_sums(Scores(X, u / divisor ** LEVERAGE_POWERS[name]), rows.counts)
        exact = np.flatnonzero(divisor == np.inf)
        alone = to_float(X.take(exact).gram(weights[exact])) if len(exact) else np.zeros(meats.shape[1:])
        return np.concatenate([meats, alone[None]])

    sums = equations.reduce(summarise, operator.add)
    unknown = span(equations.standardised(sums[-1]))
    roots = roots_of_meats(equations, sums[:-1])
    return CovarianceEstimate(f"{name} standard errors", roots, equations.df, unknown, ONE_ROW)


def clustered(equations: EstimatingEquations) -> CovarianceEstimate:
    """CR1, from the sums of the scores over each cluster of one grouping or two (Liang and Zeger 1986)."""
    clusters = equations.clusters
    text, fewest = min(clusters.items(), key=lambda each: each[1])
    factor = cr1_factor(fewest, equations.cluster_scale)
    if len(clusters) == 2:
        meats = two_way_meat(equations.reduce, stacked_scores(equations), clusters, margins=clusters)
        roots = roots_of_meats(equations, meats, factor)
    else:
        roots = roots_of_clusters(equations, cluster_sums(equations.reduce, equations.scores, text, fewest), factor)
    return CovarianceEstimate(cr1_method(clusters), roots, fewest - 1)


def cr1_method(clusters: Clusters) -> str:
    """The method in words, for the summary."""
    return f"CR1 standard errors {by_clusters(clusters)}"


def cr2_method(clusters: Clusters, kind_of_df: str) -> str:
    """The method in words, for the summary."""
    return f"CR2 standard errors {by_clusters(clusters)} with {kind_of_df} degrees of freedom"


def by_clusters(clusters: Clusters) -> str:
    """Words such as "by firm (20 clusters)"."""
    each = [f"{text.strip()} ({counted(size, 'cluster')})" for text, size in clusters.items()]
    return f"by {' and '.join(each)}"


def newey_west(equations: EstimatingEquations, lags: int | None) -> CovarianceEstimate:
    """HAC, with Bartlett's kernel over the rows in their order (Newey and West 1987), or over the periods of `time`.

    The scores of one period are summed, which in a panel is the method of Driscoll and Kraay (1998).
    """
    time, periods = periods_of(equations)
    is_by_rule = lags is None
    lags = default_lags(periods) if lags is None else lags
    if lags >= periods:
        raise LinealError(f"lags must be less than the number of periods, {periods:,}; got {lags:,}.")
    scores = stacked_scores(equations)

    def summarise(rows: Rows) -> Stretch:
        Z, u = scores(rows)
        return Stretch.of(u[:, :, None] * Z.dense(), lags)

    if time:
        meats = bartlett(cluster_sums(equations.reduce, scores, time, periods), lags)
    else:
        meats = equations.reduce(summarise, Stretch.merge).meat
    is_panel = periods < equations.n
    method = newey_west_method(lags, is_by_rule, time, is_panel)
    return CovarianceEstimate(method, roots_of_meats(equations, meats), periods - 1 if is_panel else equations.df)


def newey_west_method(lags: int, is_by_rule: bool, time: str | None, is_panel: bool) -> str:
    """The method in words, for the summary."""
    name = "Driscoll-Kraay" if is_panel else "Newey-West"
    rule = " (by the Newey-West rule)" if is_by_rule else ""
    return f"{name} standard errors with {counted(lags, 'lag')}{rule} in {time or 'row'} order"


def default_lags(periods: int) -> int:
    """The rule of thumb of Newey and West (1994)."""
    return min(math.floor(4 * (periods / 100) ** (2 / 9)), periods - 1)


def periods_of(equations: EstimatingEquations) -> tuple[str | None, int]:
    """The grouping that orders the rows, if there is one, and the number of periods."""
    time, periods = _periods(equations.stream.design) or (None, int(equations.n))
    if periods < 2:
        raise LinealError("cov='HAC' needs two periods or more, and every row has the same time.")
    return time, periods


def _periods(design: Design) -> tuple[str, int] | None:
    """The text of the option `time`, and how many values it has."""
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


def stacked_scores(equations: EstimatingEquations) -> Score:
    """The scores to sum. For a joint covariance they are all outcomes' standardised scores, side by side."""
    scores, basis = equations.scores, equations.basis
    if not equations.joint:
        return scores
    width = equations.rank * len(equations.scale)
    require_memory(48 * width**2, f"The joint covariance of {width:,} estimates", "Fit fewer at a time.")

    def side_by_side(rows: Rows) -> Scores:
        X, u = scores(rows)
        columns = X.dense() if basis is None else to_float(X @ basis)
        return Scores(Matrix.of(np.hstack([columns * each[:, None] for each in u])), np.ones((1, len(rows))))

    return side_by_side


def roots_of_clusters(equations: EstimatingEquations, sums: Array, factor: float) -> list[Array]:
    """Each outcome's root of `factor` times Σ ss', for the clusters' `sums` of the scores as they come."""
    if not equations.joint:
        return roots_of_meats(equations, squared(sums), factor)
    # The sums are themselves a root, and the joint meat of many outcomes could be far larger than they are.
    return roots_of_sums(equations, (sums if equations.basis is None else sums @ equations.basis) * np.sqrt(factor))


def roots_of_sums(equations: EstimatingEquations, sums: Array) -> list[Array]:
    """Each outcome's root of Σ ss', for standardised `sums` that are outcomes × terms × columns."""
    if equations.joint:
        return list(narrowed(sums.mT))
    return [square_root(each.T @ each, 1.0)[0] for each in sums]


def roots_of_meats(equations: EstimatingEquations, meats: Array, factor: float = 1.0) -> list[Array]:
    """Each outcome's root of `factor` times the meats of `stacked_scores`."""
    if not equations.joint:
        meats = equations.standardised(meats)
    roots, clipped = zip(*(square_root(meat * factor, 1.0) for meat in meats), strict=True)
    if any(clipped):
        equations.stream.notice(
            "The two-way covariance had negative eigenvalues, which were set to zero. "
            "That widens the errors; it happens with few clusters, or with dummies for them."
        )
    return np.split(roots[0], len(equations.scale)) if equations.joint else list(roots)
