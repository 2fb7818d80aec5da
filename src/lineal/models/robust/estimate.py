"""Robust regression: minimise Σρ(rᵢ/s), for a loss ρ that grows more slowly than a square and a robust scale s."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from lineal.errors import LinealError, counted
from lineal.fit.masking import rows_named
from lineal.inference.coefficients import Coefficients
from lineal.inference.covariance.options import CovarianceOptions
from lineal.inference.covariance.robust import RobustCovariance, robust_covariance, with_meat
from lineal.models.robust import solving
from lineal.models.robust.problem import RobustProblem, with_far_rows_shrunk
from lineal.models.robust.uncertainty import RobustLine, croux_dhaene_hoorelbeke, equations_of
from lineal.numerics.arrays import Array, Codes
from lineal.numerics.double_double import to_float
from lineal.options import option
from lineal.rows.design import Design
from lineal.rows.rows import Rows
from lineal.rows.stream import RowStream
from lineal.schema import saved
from lineal.solvers.least_squares import Solution, column_space
from lineal.solvers.losses import EFFICIENT, HUBER, Loss

MAX_COLUMNS = 1_000
MOST_NAMED = 10


@dataclass(frozen=True, kw_only=True)
class RobustOptions(CovarianceOptions):
    method: Literal["mm", "huber"] = option("mm", "mm withstands wrong predictors too; huber, only wrong responses")
    cov: Literal["HC0", "HC1", "HC2", "HC3", "HAC", "NW", "CR1"] | None = option(
        None, "the kind of standard errors; by default, what suits the method and the options"
    )

    @property
    def loss(self) -> Loss:
        return EFFICIENT if self.method == "mm" else HUBER


@saved("robust.estimate", "covariance scale is_exact rank outliers named")
@dataclass(frozen=True, eq=False)
class RobustEstimate:
    covariance: RobustCovariance
    scale: float  # For an exact fit, the size below which residuals are rounding.
    is_exact: bool
    rank: int
    outliers: float  # How many rows lie so far out that the bisquare gives them no weight.
    named: str  # Words that name them, or the furthest of them.


class _ResidualSummary(NamedTuple):
    """What the last pass finds of the residuals."""

    sums: Array  # The count of outliers, Σψ², and Σψ'.
    sizes: Array  # Of the furthest outliers.
    positions: Codes

    def merge(self, later: _ResidualSummary) -> _ResidualSummary:
        sizes, positions = np.append(self.sizes, later.sizes), np.append(self.positions, later.positions)
        return _ResidualSummary(self.sums + later.sums, sizes, positions).trimmed()

    def trimmed(self) -> _ResidualSummary:
        kept = np.sort(np.argsort(-self.sizes, kind="stable")[:MOST_NAMED])
        return _ResidualSummary(self.sums, self.sizes[kept], self.positions[kept])


def fit(design: Design, options: RobustOptions) -> RobustEstimate:
    """Least squares settles the rank, a sample of bounded size gives a start, and passes over all rows finish."""
    design.encoding.fixed.refuse_beyond(MAX_COLUMNS)
    stream = design.cached()
    solution = _settled_rank(stream, options)
    if not solution.rank:
        raise LinealError("The formula has no intercept and no predictor but zeros, so there is nothing to estimate.")
    problem = RobustProblem.of(stream, solution)
    has_spare_rows = design.tally.n > solution.rank  # Without any, every method passes through all rows.
    start = solving.s_estimate(problem) if options.method == "mm" and has_spare_rows else None
    fitted = solving.m_step(problem, start) if start else solving.huber(problem)
    if not fitted.has_converged:
        design.notice("The iterations did not converge, so the estimates are approximate.")
    is_exact = fitted.scale <= 10 * problem.sample.least_scale
    if options.method == "huber" and not is_exact and not solving.is_unique(problem, fitted):
        design.notice(
            "Huber's estimate is not unique: some coefficient rests on rows that all lie far from the fit, as in a "
            "rare level whose rows disagree. Do not trust that coefficient or its standard error."
        )
    if is_exact:
        fitted = fitted._replace(scale=100 * problem.sample.least_scale)
    line = RobustLine.of(fitted, problem.coordinates)
    residuals = _summarise_residuals(stream, line, options.loss)

    if is_exact:
        on_the_fit = f"{design.tally.n - residuals.sums[0]:,.0f} of {counted(design.tally.n, 'row')}"
        design.notice(
            f"The fit passes exactly through {on_the_fit}, so the robust scale is zero and there are no standard "
            "errors. If the response has few values, use glm or ols."
        )
        covariance = _plain("no standard errors", line, solution, np.nan, np.nan)
    elif options.covariance != "classical":
        covariance = robust_covariance(equations_of(stream, line, options.loss), options)
    elif start:
        equations = equations_of(stream, line, options.loss)
        meat = croux_dhaene_hoorelbeke(equations, line, RobustLine.of(start, problem.coordinates))
        covariance = with_meat(equations, meat)
    else:
        covariance = _hubers_covariance(line, solution, residuals, design.tally.n)
    named = rows_named(residuals.positions, design.source, MOST_NAMED)
    if len(residuals.positions) == MOST_NAMED < residuals.sums[0]:
        named = f"the furthest are {named}"
    return RobustEstimate(covariance, fitted.scale, bool(is_exact), solution.rank, float(residuals.sums[0]), named)


def _settled_rank(stream: RowStream, options: RobustOptions) -> Solution:
    """The columns that can be estimated.

    One row with huge values in two columns, such as a code for missing, makes them look alike. So where columns seem
    dependent, an MM-estimate judges them again with such rows shrunk.
    """
    notices = stream.design.notices
    earlier = len(notices)
    solution = column_space(stream)
    if options.method == "mm" and solution.rank and not solution.estimable.all():
        del notices[earlier:]
        solution = column_space(with_far_rows_shrunk(stream))
    return solution


def _summarise_residuals(stream: RowStream, line: RobustLine, loss: Loss) -> _ResidualSummary:
    def summarise(rows: Rows) -> _ResidualSummary:
        u = line.standardised(rows)
        is_far = np.abs(u) >= EFFICIENT.limit
        figures = (is_far, np.square(loss.weight(u) * u), loss.curvature(u))
        sums = np.array([each.sum() if rows.counts is None else each @ rows.counts for each in figures])
        return _ResidualSummary(sums, np.abs(u[is_far]), rows.position[is_far]).trimmed()

    return stream.reduce(summarise, _ResidualSummary.merge)


def _hubers_covariance(line: RobustLine, solution: Solution, residuals: _ResidualSummary, n: float) -> RobustCovariance:
    """That of least squares, with the variance s²Eψ²/(Eψ')² and a correction for few rows (Huber 1981, 7.6)."""
    _, squares, inside = residuals.sums
    p, share = solution.rank, inside / n
    correction = 1 + p / (n - 1) * (1 - share) / share
    sd = line.scale * np.sqrt(squares / (n - p)) * correction / share
    return _plain("Huber's standard errors", line, solution, sd, n - p)


def _plain(method: str, line: RobustLine, solution: Solution, sd: float, df: float) -> RobustCovariance:
    """The line's coefficients with the covariance that least squares would have for errors of this SD."""
    fitted = line.coefficients
    coef = to_float(fitted.coef)
    y_center = fitted.y_center + (solution.x_center - fitted.x_center) @ coef
    coefficients = Coefficients.on(solution, coef, float(y_center), solution.r_inverse * sd, df)
    return RobustCovariance(method, (coefficients,), np.array([np.nan]), df)
