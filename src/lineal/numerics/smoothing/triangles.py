"""From weighted sums, or from rotations, to local coefficients and their variances. The last axis is the query."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from lineal.numerics.arrays import EPSILON, Array, Mask
from lineal.numerics.smoothing.sums import FREEDOM, NOISE, WEIGHT, WEIGHTED_Y, Monomials, Sums

_TOLERANCE = 1e-11  # Of a fitted value's error bound, in units of y's SD.
_LEVERAGE_TOLERANCE = 1e-9
_SMALLEST_PIVOT = 1e-12  # As a share of its term's sum of squares.
_SMALLEST_PIVOT_FOR_SLOPES = 1e-7


class TriangularFactor(NamedTuple):
    """X'WX = R'DR and Rβ = θ, where R has a unit diagonal. A term that is left out has an infinite pivot."""

    upper: Array  # R above its diagonal, then θ as a last column.
    pivots: Array
    offset: Array  # The query less the point about which the terms are centred.
    degree: Array | int
    covariance: Array | None = None  # Of θ.
    local: Array | None = None  # With the kernel k: Σ k·noise, Σ k·freedom and Σ k²·freedom.


@dataclass(frozen=True, eq=False)
class LocalFits:
    """The local fits at some queries, as the rows of one table, so that they are reordered together."""

    LEVERAGE: ClassVar = 0
    DEGREE: ClassVar = 1

    table: Array
    wanted: int  # How many coefficients it has, the fitted value first.

    @staticmethod
    def empty(queries: int, wanted: int, with_errors: bool) -> LocalFits:
        rows = 2 + wanted
        return LocalFits(np.empty((2 * rows if with_errors else rows, queries)), wanted)

    @property
    def unit_leverage(self) -> Array:
        """The leverage of a row of weight 1 at the query."""
        return self.table[self.LEVERAGE]

    @property
    def degree(self) -> Array:
        return self.table[self.DEGREE]

    @property
    def value(self) -> Array:
        return self.table[2]

    @property
    def coefficients(self) -> Array:
        return self.table[2 : 2 + self.wanted]

    @property
    def variances(self) -> Array:
        return self.table[2 + self.wanted : -2]

    @property
    def noise(self) -> Array:
        """The variance of a response of weight 1."""
        return self.table[-2]

    @property
    def effective_rows(self) -> Array:
        """How many squared residuals, in effect, `noise` averages."""
        return self.table[-1]


def factorised(sums: Sums, basis: Monomials) -> TriangularFactor:
    """The square-root-free Cholesky factor of each query's normal equations."""
    plain, p = sums.moments[0], basis.terms
    upper, pivots = np.empty((p, p + 1, plain.shape[-1])), np.empty((p, plain.shape[-1]))
    for k in range(p):
        row = upper[k, k:]
        row[:-1], row[-1] = plain[WEIGHT, basis.products[k, k:]], plain[WEIGHTED_Y, k]
        if k:
            row -= np.einsum("im,ijm->jm", upper[:k, k] * pivots[:k], upper[:k, k:])
        pivots[k] = row[0]
        row[1:] /= pivots[k]
    triangle = TriangularFactor(upper, pivots, sums.offset, int(basis.degrees[-1]))
    if len(sums.moments) == 1:
        return triangle
    freedom, covariance = sums.moments[1]
    covariance = covariance[basis.products]
    for _ in range(2):
        covariance = (_forward(upper, covariance) / pivots[:, None]).swapaxes(0, 1)
    return triangle._replace(covariance=covariance, local=np.array([plain[NOISE, 0], plain[FREEDOM, 0], freedom[0]]))


def fill(curve: LocalFits, triangle: TriangularFactor, basis: Monomials) -> Array:
    """Write the fits into `curve`. Returns D⁻¹R'⁻¹ times the terms at the query."""
    shares = _forward(triangle.upper, basis.about(triangle.offset, curve.wanted))
    scaled = shares[:, 0] / triangle.pivots
    np.einsum("km,km->m", scaled, shares[:, 0], out=curve.unit_leverage)
    np.einsum("kfm,km->fm", shares, triangle.upper[:, -1], out=curve.coefficients)
    curve.degree[:] = triangle.degree
    if triangle.covariance is not None and triangle.local is not None:
        half = np.einsum("jkm,kfm->jfm", triangle.covariance, shares)
        np.maximum(np.einsum("jfm,jfm->fm", half, shares), 0, out=curve.variances)
        noise, freedom, squared = triangle.local
        curve.noise[:], curve.effective_rows[:] = np.maximum(noise / freedom, 0), freedom / squared * freedom
    return scaled


def is_accurate(triangle: TriangularFactor, scaled: Array, bound: Array, curve: LocalFits) -> Mask:
    """Whether each fit is accurate, although the sums may err by about 1e-16 times their `bound`.

    To first order, an error E in X'WX moves the fit by a'Eβ, where a = (X'WX)⁻¹ times the terms at the query.
    """
    lengths = np.sqrt(bound)
    a, beta = (_backward(triangle.upper, each) for each in (scaled, triangle.upper[:, -1].copy()))
    a, beta = (np.einsum("km,km->m", np.abs(each, out=each), lengths) for each in (a, beta))
    smallest = _SMALLEST_PIVOT if curve.wanted == 1 else _SMALLEST_PIVOT_FOR_SLOPES
    return (
        (triangle.pivots > smallest * bound).all(axis=0)
        & (a * (beta + lengths[0]) < _TOLERANCE / EPSILON * (1 + np.abs(curve.value)))
        & (a * a < _LEVERAGE_TOLERANCE / EPSILON * curve.unit_leverage)
    )


def _forward(upper: Array, columns: Array) -> Array:
    """R'⁻¹ times `columns`, in place."""
    for k in range(1, len(upper)):
        columns[k] -= np.einsum("im,ifm->fm", upper[:k, k], columns[:k])
    return columns


def _backward(upper: Array, column: Array) -> Array:
    """R⁻¹ times `column`, in place."""
    for k in range(len(upper) - 2, -1, -1):
        column[k] -= np.einsum("im,im->m", upper[k, k + 1 : -1], column[k + 1 :])
    return column
