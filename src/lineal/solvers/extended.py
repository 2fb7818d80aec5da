"""The normal equations in double-double arithmetic, for the designs that defeat float64.

The letters are those of `normal_equations.py`. With 22 or 32 digits in the cross-products, the answer is as good as a
QR decomposition's. In the very hardest cases one more pass polishes it.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from lineal.formula.encoding import Encoding
from lineal.numerics.arrays import EPSILON, Array
from lineal.numerics.cholesky import (
    extended_cholesky,
    extended_triangular_inverse,
    inverse_root,
    skipping_inverse_root,
    triangular_inverse,
)
from lineal.numerics.double_double import (
    HALF,
    DoubleDouble,
    congruence,
    gram,
    leading_half,
    to_double_double,
    to_float,
    two_sum,
)
from lineal.rows.rows import Rows
from lineal.rows.stream import RowStream
from lineal.solvers.moments import Moments
from lineal.solvers.rank import EXTENDED_FLOOR, FLOAT_FLOOR, ScaledGram, is_clear_of_noise
from lineal.solvers.refinement import amplification
from lineal.solvers.rounding import Noise, products, relative_precision
from lineal.solvers.solution import ScaledSolution, Solution

_FLOAT_IS_ENOUGH = 1e4  # Up to this condition number, predictions in float64 keep 12 digits.
_MOST_FOR_FLOAT_BASIS = 1e5  # Up to this one, the float64 Cholesky factor gives a nearly orthonormal basis.
_NEEDS_POLISH = 1e8


def solve_extended(moments: Moments, encoding: Encoding, stream: RowStream | None = None) -> Solution:
    """Least squares from double-double moments. Without the `stream` of their rows, it cannot be polished."""
    p, intercept = encoding.fixed.width, encoding.fixed.intercept
    system = moments.system(intercept)
    scaled = ScaledGram.of(system.gram)
    lengths = system.lengths
    uncentred = lengths / scaled.scale
    floor = EXTENDED_FLOOR + EXTENDED_FLOOR**2 * uncentred
    if moments.float_lengths is not None:
        floor += FLOAT_FLOOR * moments.float_lengths[int(not intercept) :] / scaled.scale
    noise = Noise(encoding, relative_precision(encoding) * uncentred[:p], floor[:p])
    found = _in_float_basis(scaled.gram, noise, moments.n) or _column_by_column(scaled, noise)
    solution = found.unscaled(system, scaled.scale, intercept)

    condition = np.abs(to_float(found.r_inverse)).max(initial=0)
    rss_error = np.square(EXTENDED_FLOOR * (1 + np.abs(to_float(found.coef)).sum(axis=0)) * scaled.scale[p:])
    rss_error = np.where(scaled.gram.high.diagonal()[p:] > 0, rss_error, 0.0)
    if stream is not None and (condition > _NEEDS_POLISH or (solution.rss < 1e11 * rss_error).any()):
        solution = _polished(solution, stream)
        rss_error = rss_error * EXTENDED_FLOOR**2
    solution = _without_rounding(solution, np.square(EPSILON / 2 * lengths[p:]), rss_error)

    off_centre = uncentred[:p][products(encoding) & found.estimable].max(initial=0)
    if max(condition, off_centre) < _FLOAT_IS_ENOUGH and _survives_rounding(solution):
        return replace(solution, r_inverse=to_float(solution.r_inverse), coef=to_float(solution.coef))
    return solution


def _in_float_basis(C: DoubleDouble, noise: Noise, n: float) -> ScaledSolution | None:
    """Take the cross-products to the basis and residuals of the float64 solution, where float64 can finish the job.

    A column that looks dependent is regressed on the others, like a response. None unless that confirms it, and the
    other columns are well enough conditioned and clear of their noise.
    """
    p = len(noise.floor)
    T, estimable = skipping_inverse_root(C.high[:p, :p], _MOST_FOR_FLOAT_BASIS**-2)
    if not (np.abs(T).max(initial=0) < _MOST_FOR_FLOAT_BASIS and is_clear_of_noise(noise.total, T)):
        return None
    k = T.shape[1]
    left_out = np.flatnonzero(~estimable)
    regressed = np.concatenate([left_out, np.arange(p, len(C))])
    B: Array = np.zeros(C.shape)
    B[:p, :k] = T
    B[:p, k:] = -T @ (T.T @ C.high[:p, regressed])
    B[regressed, np.arange(k, len(C))] = 1
    if k == p and EPSILON * HALF * amplification(C.high, T, n) < 1e-13:
        B = leading_half(B)
        M = congruence(C, B)
    else:
        M = (B.T @ (C @ B)).high
    correction = inverse_root(M[:k, :k])
    if correction is None:
        return None
    z = correction.T @ M[:k, k:]
    T = B[:p, :k]
    r_inverse = DoubleDouble(*two_sum(T, T @ (correction - np.eye(k))))
    coef = DoubleDouble(*two_sum(-B[:p, k:], r_inverse.high @ z))
    residual_products = M[k:, k:] - z.T @ z
    lost = p - k
    null_space = -coef.high[:, :lost]
    if not noise.explains(left_out, null_space, residual_products.diagonal()[:lost]):
        return None
    return ScaledSolution(r_inverse, coef[:, lost:], residual_products[lost:, lost:], estimable, null_space)


def _column_by_column(scaled: ScaledGram, noise: Noise) -> ScaledSolution:
    """Cholesky's method in double-double, which decides the rank of any design."""
    p = len(noise.floor)
    R, estimable = extended_cholesky(scaled.gram, p, noise.of_residual)
    T = to_double_double(np.zeros((p, len(R))))
    T[estimable] = extended_triangular_inverse(R[:, np.flatnonzero(estimable)])
    null_space = np.eye(p)[:, ~estimable] - (T @ R[:, np.flatnonzero(~estimable)]).high
    z = R[:, p:]
    return ScaledSolution(T, T @ z, (scaled.gram[p:, p:] - z.T @ z).high, estimable, null_space)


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
