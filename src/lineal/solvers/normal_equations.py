"""The normal equations in float64, with a first-order estimate of the solution's error.

With the columns scaled to unit length, C is the cross-products of [X, y], and T is the inverse of the Cholesky factor
of X's block. Then z = T'X'Wy, the coefficients are β = Tz, and the residual sum of squares is y'Wy - z'z.
"""

from __future__ import annotations

import operator

import numpy as np

from lineal.formula.encoding import Encoding
from lineal.numerics.arrays import EPSILON, Array
from lineal.numerics.cholesky import skipping_inverse_root, triangular_inverse
from lineal.numerics.double_double import to_float
from lineal.rows.rows import Rows
from lineal.rows.stream import RowStream
from lineal.solvers.moments import Moments
from lineal.solvers.rank import EXTENDED_FLOOR, LOOKS_DEPENDENT, is_clear_of_noise
from lineal.solvers.refinement import FEW_CELLS
from lineal.solvers.rounding import exact_relatives, products, relative_precision
from lineal.solvers.solution import Solution

GRAM_ERROR = 2 * EPSILON  # The error of a float64 cross-product of two columns of unit length.
_MOST_CONFIRMED = 200  # Confirming more dependencies than this costs as much as a double-double pass.


def solve_in_float(moments: Moments, encoding: Encoding, *, skip_dependent: bool = False) -> Solution | None:
    """The solution, or None where it would have too few digits, or where the rank is in doubt."""
    p, intercept = encoding.fixed.width, encoding.fixed.intercept
    system, center, lengths = moments.system(intercept)
    G = to_float(system)
    scale = np.sqrt(np.maximum(G.diagonal(), 0))
    if not scale[p:].all():
        return None
    estimable = scale[:p] > 0
    scale = np.where(scale > 0, scale, 1)
    C = G / scale / scale[:, None]

    if skip_dependent:
        T, estimable = skipping_inverse_root(C[:p, :p], LOOKS_DEPENDENT)
    else:
        T = np.zeros((p, estimable.sum()))
        try:
            T[estimable] = triangular_inverse(np.linalg.cholesky(C[:p, :p][estimable][:, estimable]).T)
        except np.linalg.LinAlgError:
            return None
    z = T.T @ C[:p, p:]
    beta = T @ z
    residual_products = C[p:, p:] - z.T @ z
    rss = residual_products.diagonal()

    uncentred = lengths / scale  # A value's rounding is relative to its size before centring.
    if not is_clear_of_noise(relative_precision(encoding) * uncentred[:p], T):
        return None
    if (rss <= np.square(EPSILON * uncentred[p:])).any():
        return None
    # A product formed in float64 was rounded before it was centred, so by more than the cross-products are.
    gram_error = max(GRAM_ERROR, EPSILON / 8 * uncentred[:p][products(encoding) & estimable].max(initial=0))
    to_intercept = np.append(1, -center[1:p]) / scale[:p] if intercept else None
    if not _is_accurate(T, beta, rss, to_intercept, center[p:] / scale[p:], moments.n, gram_error):
        return None

    null_space = -T @ (T.T @ C[:p, :p][:, ~estimable])
    null_space[~estimable] = np.eye(null_space.shape[1])
    total_squares = G.diagonal()[p:]
    if intercept:
        total_squares = total_squares - G[0, p:] / G[0, 0] * G[0, p:]
    x_scale, y_scale = scale[:p, None], scale[p:]
    return Solution(
        estimable=estimable,
        x_center=center[:p],
        y_center=center[p:],
        r_inverse=T / x_scale,
        coef=beta * y_scale / x_scale,
        null_space=null_space / x_scale,
        residual_products=residual_products * y_scale * y_scale[:, None],
        total_squares=total_squares.copy(),
        lengths=lengths[:p],
    )


def solve_without_dependent(moments: Moments, stream: RowStream) -> Solution | None:
    """Leave out the columns that look dependent, if a pass over the rows confirms that they are."""
    if moments.n * len(moments.shift) < FEW_CELLS:
        return None
    solution = solve_in_float(moments, stream.encoding, skip_dependent=True)
    if solution is not None and _dependencies_hold(solution, moments, stream):
        return solution
    return None


def _is_accurate(
    T: Array, beta: Array, rss: Array, to_intercept: Array | None, y_center: Array, n: float, gram_error: float
) -> bool:
    """Whether the residual sum of squares, the standard errors and the coefficients all have enough digits.

    To first order, a change E in the cross-products moves β by C⁻¹E[β, -1], the RSS by [β, -1]'E[β, -1], and C⁻¹ by
    C⁻¹EC⁻¹. A coefficient near zero is judged against a share of its standard error.
    """
    rank = T.shape[1]
    tolerance, share_of_std_error = (1e-12, 0.01) if n * rank < FEW_CELLS else (1e-10, 1.0)
    variance_tolerance = max(tolerance, 1e-11)
    squared_norm = 1 + np.square(beta).sum(axis=0)
    if (gram_error * squared_norm > variance_tolerance * rss).any():
        return False

    roots, size = T, np.abs(beta)
    if to_intercept is not None:  # What is reported is the intercept at zero, not at the centre.
        roots = np.vstack([to_intercept @ T, T[1:]])
        size[0] = np.abs(y_center + to_intercept @ beta)
    variance = np.square(roots).sum(axis=1)
    sensitivity = np.linalg.norm(roots @ T.T, axis=1)
    if not (gram_error * sensitivity**2 <= variance_tolerance * variance).all():
        return False

    error = gram_error * sensitivity[:, None] * np.sqrt(squared_norm)
    if to_intercept is not None:
        error[0] += EPSILON * (np.abs(y_center) + np.abs(to_intercept) @ np.abs(beta))
    std_error = np.sqrt(variance[:, None] * rss / max(n - rank, 1))
    return bool((error <= tolerance * np.maximum(size, share_of_std_error * std_error)).all())


def _dependencies_hold(solution: Solution, moments: Moments, stream: RowStream) -> bool:
    """Measure on the rows, where it is not squared, how far each column that was left out is from the others."""
    encoding, center = stream.encoding, solution.x_center
    nonzero = solution.lengths[~solution.estimable] > 0
    if not nonzero.any() or nonzero.sum() > _MOST_CONFIRMED:
        return False
    combinations = solution.null_space[:, nonzero]

    def summarise(rows: Rows) -> Array:
        """A'We and e'We, for the residual e of each combination."""
        A, weights = rows.X.shifted(center), rows.total_weights
        sums = []
        for combination in combinations.T:
            residual = to_float(A @ combination)
            weighted = residual if weights is None else residual * weights
            sums.append(np.append(A.transposed_times(weighted), residual @ weighted))
        return np.array(sums)

    sums = stream.reduce(summarise, operator.add)
    squares = sums[:, -1] - np.square(sums[:, :-1] @ to_float(solution.r_inverse)).sum(axis=1)
    gram = to_float(moments.system(encoding.fixed.intercept).gram)
    floor = EXTENDED_FLOOR * np.sqrt(gram.diagonal()[: len(center)])
    rounding = relative_precision(encoding) * solution.lengths
    left_out = np.flatnonzero(~solution.estimable)[nonzero]
    for j, combination, square in zip(left_out, combinations.T, squares, strict=True):
        noise = np.where(exact_relatives(encoding, j), 0, rounding) + floor
        if square > (np.abs(combination) @ noise) ** 2:
            return False
    return True
