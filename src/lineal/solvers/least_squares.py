"""Least squares from cross-products, to the digits that the data determine. This module owns rank.

Cross-products square the condition number. So the float64 solution carries an estimate of its own error, and
where that is too large the rows are read again: to refine it, or else in double-double arithmetic.
"""

from __future__ import annotations

import operator
from dataclasses import dataclass, replace

import numpy as np

from lineal.errors import listed
from lineal.formula.encoding import Encoding
from lineal.numerics.arrays import EPSILON, Array, Mask
from lineal.numerics.cholesky import (
    extended_cholesky,
    extended_inverse_root,
    extended_triangular_inverse,
    skipping_inverse_root,
    triangular_inverse,
)
from lineal.numerics.double_double import DoubleDouble, Real, gram, power_of_two_above, to_double_double, to_float
from lineal.numerics.matrix import Matrix
from lineal.rows.rows import Rows
from lineal.rows.stream import RowStream
from lineal.schema import saved
from lineal.solvers.moments import Moments, moments_of
from lineal.solvers.refinement import FEW_CELLS, refined
from lineal.solvers.rounding import exact_relatives, products, relative_precision

_GRAM_ERROR = 2 * EPSILON
_EXACT_FLOOR = 2.0**-49  # The square root of the error in double-double cross-products.
_FLOAT_FLOOR = 2.0**-24  # The same for float64 cross-products.
_FLOAT_IS_ENOUGH = 1e4  # Up to this condition number, predictions in float64 keep 12 digits.
_NEEDS_POLISH = 1e8
_LOOKS_DEPENDENT = 1e-9
_MOST_CONFIRMED = 200  # Confirming more dependencies than this costs as much as an exact pass.


@saved("least_squares", "estimable x_center y_center r_inverse coef null_space residual_products total_squares lengths")
@dataclass(frozen=True, eq=False)
class Solution:
    """For A = X - `x_center`: A `r_inverse` has orthonormal columns, and y - `y_center` ≈ A `coef`.

    So `basis basis'` is (A'WA)⁻¹. Both have zero rows for the columns that are not `estimable`, and each column of
    `null_space` is a combination of A's columns that is zero in every row. The shift is zero without an intercept.
    """

    estimable: Mask
    x_center: Array
    y_center: Array
    r_inverse: Real
    coef: Real  # One column per response.
    null_space: Array
    residual_products: Array  # E'WE, with each response's residual sum of squares on the diagonal.
    total_squares: Array  # About the mean, or about zero without an intercept.
    lengths: Array  # Of the columns of X.

    @property
    def rank(self) -> int:
        return int(self.estimable.sum())

    @property
    def is_extended(self) -> bool:
        """Whether rows should be read with `extended=True` to be used with this solution."""
        return isinstance(self.r_inverse, DoubleDouble)

    @property
    def rss(self) -> Array:
        return self.residual_products.diagonal()

    def whiten(self, X: Matrix) -> Array:
        """The rows in the orthonormal basis; a row's squared length, times its weight, is its leverage."""
        return to_float(X.shifted(self.x_center) @ self.r_inverse)

    def residuals(self, rows: Rows) -> Real:
        """One row per response."""
        y = rows.joint.vectors[: rows.responses] - self.y_center[:, None]
        return y - (rows.X.shifted(self.x_center) @ self.coef).T


def least_squares(stream: RowStream, moments: Moments | None = None) -> tuple[Solution, Moments]:
    """Regress every response on X. Columns that cannot be estimated get a notice."""
    moments = moments or moments_of(stream)
    solution = solve(moments, stream.encoding)
    if solution is None and moments.n * len(moments.shift) >= FEW_CELLS:
        guess = _solve_in_float(moments, stream.encoding, skipping=True)
        solution = guess if guess and _dependencies_hold(guess, moments, stream) else None
        if solution is None and (better := refined(moments, stream)):
            solution, moments = _solve_extended(better, stream.encoding, None), better
    if solution is None:
        moments = moments_of(stream, extended=True)
        solution = _solve_extended(moments, stream.encoding, stream)
    for sentence in dependencies(solution, stream.encoding):
        stream.notice(sentence)
    return solution, moments


def solve(moments: Moments, encoding: Encoding) -> Solution | None:
    """From the summary alone, or None where its float64 sums hold too few digits."""
    if isinstance(moments.gram, DoubleDouble):
        return _solve_extended(moments, encoding, None)
    return _solve_in_float(moments, encoding, skipping=False)


def with_new_rows(moments: Moments, stream: RowStream, later: Moments) -> Moments:
    """The moments of earlier rows merged with `later`, those of a design, in enough digits for `solve`.

    The earlier sums were good enough for the earlier rows, so it is the new rows that may need to be read again.
    """
    merged = moments.merge(later)
    if isinstance(merged.gram, DoubleDouble) or solve(merged, stream.encoding) is not None:
        return merged
    return moments.extended().merge(moments_of(stream, extended=True))


def rests_on_rounding(moments: Moments, encoding: Encoding) -> bool:
    """Whether the rounding of earlier float64 sums leaves the solution fewer than eight digits."""
    if moments.float_lengths is None:
        return False
    basis = to_float(_solve_extended(moments, encoding, None).r_inverse)
    lengths = moments.float_lengths[int(not encoding.fixed.intercept) :][: len(basis)]
    return bool(_GRAM_ERROR * np.square(lengths @ np.abs(basis)).max(initial=0) > 1e-8)


def _solve_in_float(moments: Moments, encoding: Encoding, *, skipping: bool) -> Solution | None:
    """With `skipping`, columns that look dependent are left out, which the rows must then confirm."""
    p, intercept = encoding.fixed.width, encoding.fixed.intercept
    system, shift, lengths = _system(moments, intercept)
    G = to_float(system)
    s = np.sqrt(np.maximum(G.diagonal(), 0))
    if not s[p:].all():
        return None
    kept, s = s[:p] > 0, np.where(s > 0, s, 1)
    C, size = G / s / s[:, None], lengths / s
    if skipping:
        T, kept = skipping_inverse_root(C[:p, :p], _LOOKS_DEPENDENT)
    else:
        T = np.zeros((p, kept.sum()))
        try:
            T[kept] = triangular_inverse(np.linalg.cholesky(C[:p, :p][kept][:, kept]).T)
        except np.linalg.LinAlgError:
            return None
    z = T.T @ C[:p, p:]
    beta, residual = T @ z, C[p:, p:] - z.T @ z
    rss, blurred = residual.diagonal(), (relative_precision(encoding) * size[:p]) @ np.abs(T)
    if blurred.max(initial=0) > 0.25 or (rss <= np.square(EPSILON * size[p:])).any():
        return None
    # A product formed in float64 was rounded before its shift, so by more than the cross-products are.
    error = max(_GRAM_ERROR, EPSILON / 8 * size[:p][products(encoding) & kept].max(initial=0))
    to_intercept = np.append(1, -shift[1:p]) / s[:p] if intercept else None
    if not _is_accurate(T, beta, rss, to_intercept, shift[p:] / s[p:], moments.n, error):
        return None
    null_space = -T @ (T.T @ C[:p, :p][:, ~kept])
    null_space[~kept] = np.eye(null_space.shape[1])
    totals = G.diagonal()[p:] - (G[0, p:] / G[0, 0] * G[0, p:] if intercept else 0)
    basis, centred, null_space = (each / s[:p, None] for each in (T, beta * s[p:], null_space))
    residual = residual * s[p:] * s[p:, None]
    return Solution(kept, shift[:p], shift[p:], basis, centred, null_space, residual, totals, lengths[:p])


def _dependencies_hold(solution: Solution, moments: Moments, stream: RowStream) -> bool:
    """Measure on the rows, where it is not squared, how far each column left out is from the others."""
    shift, nonzero = solution.x_center, solution.lengths[~solution.estimable] > 0
    combinations = solution.null_space[:, nonzero]

    def summarise(rows: Rows) -> Array:
        A, weights = rows.X.shifted(shift), 1 if rows.total_weights is None else rows.total_weights
        departures = (to_float(A @ each) for each in combinations.T)
        return np.array([np.append(A.transposed_times(each * weights), each @ (each * weights)) for each in departures])

    if not nonzero.any() or nonzero.sum() > _MOST_CONFIRMED:
        return False
    sums = stream.reduce(summarise, operator.add)
    squares = sums[:, -1] - np.square(sums[:, :-1] @ to_float(solution.r_inverse)).sum(axis=1)
    spread = np.sqrt(to_float(_system(moments, stream.encoding.fixed.intercept)[0]).diagonal()[: len(shift)])
    for j, combination, square in zip(
        np.flatnonzero(~solution.estimable)[nonzero], combinations.T, squares, strict=True
    ):
        typed = np.where(exact_relatives(stream.encoding, j), 0, relative_precision(stream.encoding) * solution.lengths)
        if square > (np.abs(combination) @ (typed + _EXACT_FLOOR * spread)) ** 2:
            return False
    return True


def dependencies(solution: Solution, encoding: Encoding) -> list[str]:
    """A sentence for the columns that cannot be estimated, naming what gives them."""
    if solution.estimable.all():
        return []
    names, reasons = encoding.fixed.names, dict[str, list[str]]()
    least_share = max(1e-6, np.sqrt(relative_precision(encoding).max()))
    for j, combination in zip(np.flatnonzero(~solution.estimable), solution.null_space.T, strict=True):
        raw = combination.copy()
        raw[0] -= combination @ solution.x_center
        shares = np.abs(raw) * solution.lengths
        others = [i for i in np.flatnonzero(shares > least_share * shares.max()) if i != j]
        reason = f"a linear combination of {listed([names[i] for i in others])}" if others else "zero in every row"
        reasons.setdefault("constant" if others == [0] and encoding.fixed.intercept else reason, []).append(names[j])
    sentences = [
        f"{listed(lost)} cannot be estimated: {'it' if len(lost) == 1 else 'each'} is {reason}."
        for reason, lost in reasons.items()
    ]
    if len(sentences) > 6:
        rest = [name for lost in list(reasons.values())[5:] for name in lost]
        sentences[5:] = [f"{listed(rest)} cannot be estimated either."]
    return sentences


def _system(moments: Moments, intercept: bool) -> tuple[Real, Array, Array]:
    """The cross-products of [X, y], their shift, and the columns' lengths."""
    if intercept:
        return moments.gram, moments.shift, moments.lengths
    moments = moments.about(np.zeros(len(moments.shift)))
    return moments.gram[1:, 1:], moments.shift[1:], moments.lengths[1:]


def _is_accurate(
    T: Array, beta: Array, rss: Array, to_intercept: Array | None, level: Array, n: float, E: float
) -> bool:
    """First-order errors, with columns of unit length: a change E in the cross-products moves β by C⁻¹E[β, -1]."""
    k = T.shape[1]
    tolerance, floor = (1e-12, 0.01) if n * k < FEW_CELLS else (1e-10, 1.0)
    reach = 1 + np.square(beta).sum(axis=0)
    if (E * reach > max(tolerance, 1e-11) * rss).any():
        return False
    roots, size = T, np.abs(beta)
    if to_intercept is not None:  # What is reported is the intercept at zero, not at the shift.
        roots = np.vstack([to_intercept @ T, T[1:]])
        size[0] = np.abs(level + to_intercept @ beta)
    variance, sensitivity = np.square(roots).sum(axis=1), np.linalg.norm(roots @ T.T, axis=1)
    error = E * sensitivity[:, None] * np.sqrt(reach)
    if to_intercept is not None:
        error[0] += EPSILON * (np.abs(level) + np.abs(to_intercept) @ np.abs(beta))
    std_error = np.sqrt(variance[:, None] * rss / max(n - k, 1))
    steady = (E * sensitivity**2 <= max(tolerance, 1e-11) * variance).all()
    return bool(steady and (error <= tolerance * np.maximum(size, floor * std_error)).all())


def _solve_extended(moments: Moments, encoding: Encoding, stream: RowStream | None) -> Solution:
    p, intercept = encoding.fixed.width, encoding.fixed.intercept
    system, shift, lengths = _system(moments, intercept)
    G = to_double_double(system)
    s = power_of_two_above(np.sqrt(np.maximum(G.high.diagonal(), 0)))
    C = G * (1 / s) * (1 / s[:, None])
    typed, floor = relative_precision(encoding) * (lengths / s)[:p], _EXACT_FLOOR + _EXACT_FLOOR**2 * lengths / s
    if moments.float_lengths is not None:
        floor += _FLOAT_FLOOR * moments.float_lengths[int(not intercept) :] / s

    def noise(j: int, combination: Array) -> float:
        own = typed[: j + 1]
        if np.abs(combination) @ own > 1e-13:
            own = np.where(exact_relatives(encoding, j)[: j + 1], 0, own)
        return float(np.abs(combination) @ (own + floor[: j + 1]))

    T, kept, null_space = extended_inverse_root(C[:p, :p], typed + floor[:p]), np.ones(p, dtype=bool), np.zeros((p, 0))
    if T is None:
        R, kept = extended_cholesky(C, p, noise)
        T, z = extended_triangular_inverse(R[:, np.flatnonzero(kept)]), R[:, p:]
        null_space = np.eye(p)[:, ~kept]
        null_space[kept] = -(T @ R[:, np.flatnonzero(~kept)]).high
    else:
        z = T.T @ C[:p, p:]
    k, r = z.shape
    basis, beta = to_double_double(np.zeros((p, k))), to_double_double(np.zeros((p, r)))
    basis[kept], beta[kept] = T, T @ z
    residual = (C[p:, p:] - z.T @ z).high * s[p:] * s[p:, None]
    totals = G[p + np.arange(r), p + np.arange(r)] - (G[0, p:] * G[0, p:] / G[0, 0] if intercept else 0.0)
    unscale = 1 / s[:p, None]
    basis, centred = basis * unscale, beta * unscale * s[p:]
    solution = Solution(
        kept, shift[:p], shift[p:], basis, centred, null_space * unscale, residual, totals.high, lengths[:p]
    )
    condition = np.abs(T.high).max(initial=0)
    blur = np.square(_EXACT_FLOOR * (1 + np.abs(beta.high).sum(axis=0)) * s[p:]) * (G.high.diagonal()[p:] > 0)
    if stream is not None and (condition > _NEEDS_POLISH or (solution.rss < 1e11 * blur).any()):
        solution, blur = _polished(solution, stream), blur * _EXACT_FLOOR**2
    # A residual within the response's own rounding is an exact fit, and such a variation is none.
    rounding = np.square(EPSILON / 2 * lengths[p:])
    inexact = solution.rss > rounding + blur
    residual = solution.residual_products * inexact * inexact[:, None]
    solution = replace(solution, residual_products=residual, total_squares=totals.high * (totals.high > rounding))
    if max(
        condition, (lengths / s)[:p][products(encoding) & kept].max(initial=0)
    ) < _FLOAT_IS_ENOUGH and _survives_rounding(solution):
        return replace(solution, r_inverse=to_float(solution.r_inverse), coef=to_float(solution.coef))
    return solution


def _survives_rounding(solution: Solution) -> bool:
    """Whether float64 coefficients still give the residuals, and the intercept at zero."""
    if not (solution.rss > 1e-8 * solution.total_squares).all():
        return False
    if not solution.x_center.any():
        return True
    centred = to_float(solution.coef)
    intercept = solution.y_center + centred[0] - solution.x_center @ centred
    return bool((np.abs(solution.x_center) @ np.abs(centred) + np.abs(centred[0]) <= 100 * np.abs(intercept)).all())


def _polished(solution: Solution, stream: RowStream) -> Solution:
    """Regress the residuals on the nearly orthonormal basis: that problem is well conditioned."""
    k = solution.rank

    def summarise(rows: Rows) -> DoubleDouble:
        columns = to_double_double(np.zeros((k + rows.responses, len(rows))))
        columns[:k], columns[k:] = (rows.X.shifted(solution.x_center) @ solution.r_inverse).T, solution.residuals(rows)
        weights = rows.total_weights
        return gram(columns if weights is None else columns * to_double_double(weights).sqrt(), lambda a, b: a @ b.T)

    G = stream.reduce(summarise, DoubleDouble.__add__, extended=True).high
    T = triangular_inverse(np.linalg.cholesky(G[:k, :k]).T)
    z = T.T @ G[:k, k:]
    basis = to_double_double(solution.r_inverse) @ T
    return replace(solution, r_inverse=basis, coef=basis @ z + solution.coef, residual_products=G[k:, k:] - z.T @ z)
