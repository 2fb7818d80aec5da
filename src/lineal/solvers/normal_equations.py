"""The normal equations in float64, with a first-order estimate of the solution's error.

With the columns scaled to unit length, C is the cross-products of [X, y], and T is the inverse of the Cholesky factor
of X's block. Then z = T'X'Wy, the coefficients are β = Tz, and the residual sum of squares is y'Wy - z'z.
"""

from __future__ import annotations

import operator

import numpy as np

from lineal.formula.encoding import Encoding
from lineal.numerics.arrays import EPSILON, Array, Mask
from lineal.numerics.cholesky import skipping_inverse_root
from lineal.numerics.double_double import to_float
from lineal.rows.rows import Rows
from lineal.rows.stream import RowStream
from lineal.solvers.moments import Moments
from lineal.solvers.rank import EXTENDED_FLOOR, LOOKS_DEPENDENT, is_clear_of_noise
from lineal.solvers.refinement import FEW_CELLS
from lineal.solvers.rounding import Noise, products, relative_precision
from lineal.solvers.solution import ScaledSolution, Solution

GRAM_ERROR = 2 * EPSILON  # The error of a float64 cross-product of two columns of unit length.
_MOST_CONFIRMED = 200  # Confirming more dependencies than this costs as much as a double-double pass.


def solve_in_float(
    moments: Moments, encoding: Encoding, stream: RowStream | None = None, *, columns_only: bool = False
) -> Solution | None:
    """The solution, or None where it would have too few digits, or where the rank is in doubt.

    A column that looks dependent is left out if a pass over the `stream` confirms that it is. With `columns_only`, it
    is enough that the rank is clear and that `r_inverse` has eight digits.
    """
    p, intercept = encoding.fixed.width, encoding.fixed.intercept
    system = moments.system(intercept)
    G = to_float(system.gram)
    is_zero = G.diagonal() <= 0
    varies = ~is_zero[:p]
    scale = np.sqrt(np.where(is_zero, 1, G.diagonal()))
    C = G / scale / scale[:, None]

    if np.count_nonzero(varies) == p:
        T, estimable = skipping_inverse_root(C[:p, :p], LOOKS_DEPENDENT)
    else:
        estimable = varies.copy()
        root, estimable[varies] = skipping_inverse_root(C[:p, :p][varies][:, varies], LOOKS_DEPENDENT)
        T = np.zeros((p, root.shape[1]))
        T[varies] = root
    z = T.T @ C[:p, p:]
    beta = T @ z
    residual_products = C[p:, p:] - z.T @ z
    rss = residual_products.diagonal()

    uncentred = system.lengths / scale  # A value's rounding is relative to its size before centring.
    if not is_clear_of_noise(relative_precision(encoding) * uncentred[:p], T):
        return None
    gram_error = GRAM_ERROR
    if np.count_nonzero(is_product := products(encoding)):  # Those were rounded before they were centred.
        gram_error = max(gram_error, EPSILON / 8 * uncentred[:p][is_product & estimable].max(initial=0))
    if columns_only:
        if not gram_error * np.vdot(T, T) < 1e-8:
            return None
    else:
        may_be_exact = np.count_nonzero(rss <= np.square(EPSILON * uncentred[p:]))
        constant = scale[0] if intercept else None
        if may_be_exact or not _is_accurate(T, beta, rss, system.center / scale, constant, moments.n, gram_error):
            return None

    null_space = np.zeros((p, 0))
    if T.shape[1] < p:
        null_space = np.eye(p)[:, ~estimable] - T @ (T.T @ C[:p, :p][:, ~estimable])
    solution = ScaledSolution(T, beta, residual_products, estimable, null_space).unscaled(system, scale, intercept)
    suspects = varies ^ estimable
    if np.count_nonzero(suspects) and not (stream and _dependencies_hold(solution, suspects, scale[:p], stream)):
        return None
    return solution


def _is_accurate(
    T: Array, beta: Array, rss: Array, center: Array, constant: float | None, n: float, gram_error: float
) -> bool:
    """Whether the residual sum of squares, the standard errors and the coefficients all have enough digits.

    To first order, a change E in the cross-products moves β by C⁻¹E[β, -1], the RSS by [β, -1]'E[β, -1], and C⁻¹ by
    C⁻¹EC⁻¹. A coefficient near zero is judged against a share of its standard error. `constant` is the length of the
    intercept's column, if there is one.
    """
    p, rank = T.shape
    tolerance, share_of_std_error = (1e-12, 0.01) if n * rank < FEW_CELLS else (1e-10, 1.0)
    variance_tolerance = max(tolerance, 1e-11)
    squared_norm = 1 + np.vecdot(beta.T, beta.T)
    if np.count_nonzero(gram_error * squared_norm > variance_tolerance * rss):
        return False

    roots = T
    size = np.abs(beta)
    cancelled = np.zeros(beta.shape)
    if constant is not None:  # What is reported is the intercept at zero, not at the centre.
        to_intercept = -center[:p]
        to_intercept[0] = 1 / constant
        roots = T.copy()
        roots[0] = to_intercept @ T
        cancelled[0] = np.abs(center[p:]) + np.abs(to_intercept) @ size
        size[0] = np.abs(center[p:] + to_intercept @ beta)
    inverse = roots @ T.T
    variance = np.vecdot(roots, roots)[:, None]
    sensitivity = np.vecdot(inverse, inverse)[:, None]
    if np.count_nonzero(sensitivity <= variance_tolerance / gram_error * variance) < p:
        return False

    error = gram_error * np.sqrt(sensitivity * squared_norm) + EPSILON * cancelled
    least_size = np.sqrt(variance * (rss * (share_of_std_error**2 / max(n - rank, 1))))
    return np.count_nonzero(error <= tolerance * np.maximum(size, least_size)) == error.size


def _dependencies_hold(solution: Solution, suspects: Mask, scale: Array, stream: RowStream) -> bool:
    """Measure on the rows, where it is not squared, how far each column that was left out is from the others."""
    encoding, center = stream.encoding, solution.x_center
    if suspects.sum() > _MOST_CONFIRMED:
        return False
    combinations = solution.null_space[:, suspects[~solution.estimable]]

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
    rounding = relative_precision(encoding) * solution.lengths / scale
    lengths = scale[suspects]
    noise = Noise(encoding, rounding, np.full(len(scale), EXTENDED_FLOOR))
    return noise.explains(np.flatnonzero(suspects), combinations * scale[:, None] / lengths, squares / lengths**2)
