"""The one owner of rank: which columns, or directions, the rows can tell apart.

The rule is the same everywhere. Regress a column on the earlier ones, so that its residual is Xc for a combination c.
Rounding may have moved column j by a length `noise[j]`, and so the residual by Σ|cⱼ|·noise[j]. A column whose residual
is no longer than that cannot be estimated. `rounding.py` says what the noise of each column is.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lineal.errors import listed
from lineal.formula.encoding import Encoding
from lineal.numerics.arrays import Array, Mask
from lineal.numerics.cholesky import extended_cholesky
from lineal.numerics.double_double import DoubleDouble, Real, power_of_two_above, scaled, to_double_double, to_float
from lineal.solvers.rounding import relative_precision
from lineal.solvers.solution import Solution

# Cross-products know a residual's length only to the square root of their own relative error.
EXTENDED_FLOOR = 2.0**-49
FLOAT_FLOOR = 2.0**-24

CLEAR = 0.25  # A quick route is trusted with rank only where the noise is at most this share of each residual.
LOOKS_DEPENDENT = 1e-9  # A float64 pivot this small suggests a dependency, which the rows must then confirm.
LEAST_EIGENVALUE = 1e-12  # Of float64 cross-products of unit columns. A smaller one counts as zero.
_MOST_SENTENCES = 6


def is_clear_of_noise(noise: Array, r_inverse: Array) -> bool:
    """Whether every column is plainly estimable. A column of `r_inverse` is a combination c over the length of Xc."""
    return np.count_nonzero(noise @ np.abs(r_inverse) <= CLEAR) == r_inverse.shape[1]


@dataclass(frozen=True, eq=False)
class ScaledGram:
    """Double-double cross-products of columns that are divided by `scale`, so that none is longer than 1.

    The scales are powers of two, and so round nothing.
    """

    gram: DoubleDouble
    scale: Array

    @staticmethod
    def of(gram: Real) -> ScaledGram:
        scale = power_of_two_above(np.sqrt(np.maximum(to_float(gram).diagonal(), 0)))
        return ScaledGram(to_double_double(scaled(gram, 1 / scale / scale[:, None])), scale)

    def cholesky(self, noise: Array) -> tuple[DoubleDouble, Mask]:
        """The rows of the Cholesky factor for the estimable columns among the first `len(noise)`, and which they are.

        `noise` is that of the scaled columns.
        """
        return extended_cholesky(self.gram, len(noise), lambda j, c: float(np.abs(c) @ noise[: j + 1]))


class GramSchmidt:
    """An orthonormal basis for the estimable columns of A, taken in order. Each projection is made twice."""

    def __init__(self, A: Array, noise: Array) -> None:
        p = A.shape[1]
        self.estimable = np.zeros(p, dtype=bool)
        self._rank = 0
        self._Q = np.zeros((p, len(A)))
        self._r_inverse = np.zeros((p, p))
        null = []
        for j in range(p):
            coef, residual = self.regress(A[:, j])
            combination = (np.arange(p) == j) - coef
            length = np.linalg.norm(residual)
            if length > np.abs(combination) @ noise:
                self._Q[self._rank] = residual / length
                self._r_inverse[:, self._rank] = combination / length
                self.estimable[j] = True
                self._rank += 1
            else:
                null.append(combination)
        self.null_space: Array = np.reshape(null, (len(null), p)).T

    @property
    def r_inverse(self) -> Array:
        return self._r_inverse[:, : self._rank]

    def regress(self, columns: Array) -> tuple[Array, Array]:
        """The coefficients of these columns on A, and their residuals."""
        Q = self._Q[: self._rank]
        first = Q @ columns
        residuals = columns - Q.T @ first
        second = Q @ residuals
        return self.r_inverse @ (first + second), residuals - Q.T @ second


def dependent_in_triangle(R: Array, *, extended: bool) -> Mask:
    """The columns that the earlier ones give, from a QR decomposition of a root of their cross-products."""
    pivots = np.zeros(R.shape[1])
    pivots[: min(R.shape)] = np.abs(R.diagonal())
    share = LEAST_EIGENVALUE if extended else np.sqrt(LEAST_EIGENVALUE)
    return np.asarray(pivots <= share * np.linalg.norm(R, axis=0))


def principal_axes(gram: Array, squares: Array | None = None) -> tuple[Array, Array]:
    """Orthogonal combinations of the columns, and the squared length of each.

    The columns are first divided by the roots of `squares`, by default their own. One with a square of zero is ignored.
    """
    squares = gram.diagonal() if squares is None else squares
    lengths = np.sqrt(np.where(squares > 0, squares, np.inf))
    values, vectors = np.linalg.eigh(gram / lengths / lengths[:, None])
    return vectors / lengths[:, None], values


def orthonormal_basis(gram: Array, squares: Array | None = None, least: float = LEAST_EIGENVALUE) -> Array:
    """B with B'·gram·B = I, from the `principal_axes` whose squared length is above `least`. Its width is the rank."""
    axes, values = principal_axes(gram, squares)
    kept = values > least
    return np.asarray(axes[:, kept] / np.sqrt(values[kept]))


def dependencies(solution: Solution, encoding: Encoding) -> list[str]:
    """Sentences that name the columns that cannot be estimated, and the columns that give them."""
    if solution.rank == len(solution.estimable):
        return []
    names = encoding.fixed.names
    least_share = max(1e-6, np.sqrt(relative_precision(encoding).max()))
    by_reason: dict[str, list[str]] = {}
    for j, combination in zip(np.flatnonzero(~solution.estimable), solution.null_space.T, strict=True):
        uncentred = combination.copy()
        uncentred[0] -= combination @ solution.x_center
        shares = np.abs(uncentred) * solution.lengths
        others = [i for i in np.flatnonzero(shares > least_share * shares.max()) if i != j]
        if not others:
            reason = "zero in every row"
        elif others == [0] and encoding.fixed.intercept:
            reason = "constant"
        else:
            reason = f"a linear combination of {listed([names[i] for i in others])}"
        by_reason.setdefault(reason, []).append(names[j])
    sentences = [
        f"{listed(lost)} cannot be estimated: {'it' if len(lost) == 1 else 'each'} is {reason}."
        for reason, lost in by_reason.items()
    ]
    if len(sentences) > _MOST_SENTENCES:
        rest = [name for lost in list(by_reason.values())[_MOST_SENTENCES - 1 :] for name in lost]
        sentences[_MOST_SENTENCES - 1 :] = [f"{listed(rest)} cannot be estimated either."]
    return sentences
