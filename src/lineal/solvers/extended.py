"""The normal equations in double-double arithmetic, for the designs that defeat float64.

The letters are those of `normal_equations.py`. With 32 digits in the cross-products, the answer is as good as a QR
decomposition's. In the very hardest cases one more pass polishes it.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from lineal.formula.encoding import Encoding
from lineal.numerics.arrays import EPSILON, Array, Mask
from lineal.numerics.cholesky import extended_inverse_root, extended_triangular_inverse, triangular_inverse
from lineal.numerics.double_double import DoubleDouble, gram, to_double_double, to_float
from lineal.rows.rows import Rows
from lineal.rows.stream import RowStream
from lineal.solvers.moments import Moments
from lineal.solvers.rank import EXTENDED_FLOOR, FLOAT_FLOOR, ScaledGram
from lineal.solvers.rounding import exact_relatives, products, relative_precision
from lineal.solvers.solution import Solution

_FLOAT_IS_ENOUGH = 1e4  # Up to this condition number, predictions in float64 keep 12 digits.
_NEEDS_POLISH = 1e8


def solve_extended(moments: Moments, encoding: Encoding, stream: RowStream | None = None) -> Solution:
    """Least squares from double-double moments. Without the `stream` of their rows, it cannot be polished."""
    p, intercept = encoding.fixed.width, encoding.fixed.intercept
    system, center, lengths = moments.system(intercept)
    G, scaled = to_double_double(system), ScaledGram.of(system)
    uncentred = lengths / scaled.scale
    floor = EXTENDED_FLOOR + EXTENDED_FLOOR**2 * uncentred
    if moments.float_lengths is not None:
        floor += FLOAT_FLOOR * moments.float_lengths[int(not intercept) :] / scaled.scale
    rounding = relative_precision(encoding) * uncentred[:p]
    T, z, estimable, null_space = _factorise(scaled, rounding, floor[:p], encoding)

    rank, responses = z.shape
    r_inverse = to_double_double(np.zeros((p, rank)))
    r_inverse[estimable] = T
    beta = to_double_double(np.zeros((p, responses)))
    beta[estimable] = T @ z
    of_y = p + np.arange(responses)
    total_squares = G[of_y, of_y]
    if intercept:
        total_squares = total_squares - G[0, p:] * G[0, p:] / G[0, 0]
    x_unscale, y_scale = 1 / scaled.scale[:p, None], scaled.scale[p:]
    solution = Solution(
        estimable=estimable,
        x_center=center[:p],
        y_center=center[p:],
        r_inverse=r_inverse * x_unscale,
        coef=beta * x_unscale * y_scale,
        null_space=null_space * x_unscale,
        residual_products=(scaled.gram[p:, p:] - z.T @ z).high * y_scale * y_scale[:, None],
        total_squares=total_squares.high,
        lengths=lengths[:p],
    )

    condition = np.abs(T.high).max(initial=0)
    rss_error = np.square(EXTENDED_FLOOR * (1 + np.abs(beta.high).sum(axis=0)) * y_scale)
    rss_error = np.where(G.high.diagonal()[p:] > 0, rss_error, 0.0)
    if stream is not None and (condition > _NEEDS_POLISH or (solution.rss < 1e11 * rss_error).any()):
        solution = _polished(solution, stream)
        rss_error = rss_error * EXTENDED_FLOOR**2
    solution = _without_rounding(solution, np.square(EPSILON / 2 * lengths[p:]), rss_error)

    off_centre = uncentred[:p][products(encoding) & estimable].max(initial=0)
    if max(condition, off_centre) < _FLOAT_IS_ENOUGH and _survives_rounding(solution):
        return replace(solution, r_inverse=to_float(solution.r_inverse), coef=to_float(solution.coef))
    return solution


def _factorise(
    scaled: ScaledGram, rounding: Array, floor: Array, encoding: Encoding
) -> tuple[DoubleDouble, DoubleDouble, Mask, Array]:
    """T, z, the estimable columns and the null space. `rounding` is the data's noise, and `floor` that of the sums."""
    C, p = scaled.gram, len(rounding)
    T = extended_inverse_root(C[:p, :p], rounding + floor)
    if T is not None:
        return T, T.T @ C[:p, p:], np.ones(p, dtype=bool), np.zeros((p, 0))

    def residual_noise(j: int, combination: Array) -> float:
        noise = rounding[: j + 1]
        if np.abs(combination) @ noise > 1e-13:
            noise = np.where(exact_relatives(encoding, j)[: j + 1], 0, noise)
        return float(np.abs(combination) @ (noise + floor[: j + 1]))

    R, estimable = scaled.cholesky(rounding + floor, residual_noise)
    T = extended_triangular_inverse(R[:, np.flatnonzero(estimable)])
    null_space = np.eye(p)[:, ~estimable]
    null_space[estimable] = -(T @ R[:, np.flatnonzero(~estimable)]).high
    return T, R[:, p:], estimable, null_space


def _without_rounding(solution: Solution, rounding: Array, rss_error: Array) -> Solution:
    """Call a fit exact, or a response constant, where the sum of squares is within the response's `rounding`."""
    inexact = solution.rss > rounding + rss_error
    return replace(
        solution,
        residual_products=solution.residual_products * inexact * inexact[:, None],
        total_squares=np.where(solution.total_squares > rounding, solution.total_squares, 0.0),
    )


def _survives_rounding(solution: Solution) -> bool:
    """Whether float64 coefficients still give the residuals, and the intercept at zero."""
    if not (solution.rss > 1e-8 * solution.total_squares).all():
        return False
    if not solution.x_center.any():
        return True
    coef = to_float(solution.coef)
    intercept = solution.y_center + coef[0] - solution.x_center @ coef
    cancelled = np.abs(solution.x_center) @ np.abs(coef) + np.abs(coef[0])
    return bool((cancelled <= 100 * np.abs(intercept)).all())


def _polished(solution: Solution, stream: RowStream) -> Solution:
    """Regress the residuals on the nearly orthonormal basis, which is a well-conditioned problem."""
    k = solution.rank

    def summarise(rows: Rows) -> DoubleDouble:
        columns = to_double_double(np.zeros((k + rows.responses, len(rows))))
        columns[:k] = (rows.X.shifted(solution.x_center) @ solution.r_inverse).T
        columns[k:] = solution.residuals(rows)
        if (weights := rows.total_weights) is not None:
            columns = columns * to_double_double(weights).sqrt()
        return gram(columns, lambda a, b: a @ b.T)

    G = stream.reduce(summarise, DoubleDouble.__add__, extended=True).high
    T = triangular_inverse(np.linalg.cholesky(G[:k, :k]).T)
    z = T.T @ G[:k, k:]
    r_inverse = to_double_double(solution.r_inverse) @ T
    coef = r_inverse @ z + solution.coef
    return replace(solution, r_inverse=r_inverse, coef=coef, residual_products=G[k:, k:] - z.T @ z)
