"""What least squares finds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lineal.numerics.arrays import Array, Mask
from lineal.numerics.double_double import DoubleDouble, Real, scaled, to_float
from lineal.numerics.matrix import Matrix
from lineal.rows.rows import Rows
from lineal.schema import saved
from lineal.solvers.moments import System


@saved("least_squares", "estimable x_center y_center r_inverse coef null_space residual_products total_squares lengths")
@dataclass(frozen=True, eq=False)
class Solution:
    """A weighted least-squares fit, in terms of the centred columns A = X - `x_center`.

    The fitted values are `y_center` + A·`coef`. The centres lie near the means, and are zero without an intercept.
    `r_inverse` is R⁻¹ for the QR decomposition of √W·A, so `r_inverse`·`r_inverse`' is (A'WA)⁻¹. It and `coef` have
    rows of zeros for the columns that are not `estimable`. For each such column, `null_space` has a combination of A's
    columns that is zero in every row.
    """

    estimable: Mask
    x_center: Array
    y_center: Array
    r_inverse: Real
    coef: Real  # One column per response.
    null_space: Array
    residual_products: Array  # E'WE, with each response's residual sum of squares on the diagonal.
    total_squares: Array  # About the mean, or about zero without an intercept.
    lengths: Array  # The weighted length of each column of X.

    @property
    def rank(self) -> int:
        return int(np.count_nonzero(self.estimable))

    @property
    def is_extended(self) -> bool:
        """Whether rows should be read with `extended=True` to be used with this solution."""
        return isinstance(self.r_inverse, DoubleDouble)

    @property
    def rss(self) -> Array:
        return self.residual_products.diagonal()

    def whiten(self, X: Matrix) -> Array:
        """The rows in the orthonormal basis. A row's squared length there, times its weight, is its leverage."""
        return to_float(X.shifted(self.x_center) @ self.r_inverse)

    def residuals(self, rows: Rows) -> Real:
        """The residuals of these rows, with a vector per response."""
        y = rows.joint.vectors[: rows.responses] - self.y_center[:, None]
        return y - (rows.X.shifted(self.x_center) @ self.coef).T


class ScaledSolution(NamedTuple):
    """The parts of a `Solution`, for columns that were divided by a scale."""

    r_inverse: Real
    coef: Real
    residual_products: Array
    estimable: Mask
    null_space: Array

    def unscaled(self, system: System, scale: Array, intercept: bool) -> Solution:
        """The solution of `system`. Double-double numbers need scales that are powers of two."""
        G, p = to_float(system.gram), len(self.estimable)
        total_squares = G.diagonal()[p:] - (G[0, p:] / G[0, 0] * G[0, p:] if intercept else 0)
        x_unscale, y_scale = 1 / scale[:p, None], scale[p:]
        return Solution(
            estimable=self.estimable,
            x_center=system.center[:p],
            y_center=system.center[p:],
            r_inverse=scaled(self.r_inverse, x_unscale),
            coef=scaled(self.coef, x_unscale * y_scale),
            null_space=self.null_space * x_unscale,
            residual_products=self.residual_products * y_scale * y_scale[:, None],
            total_squares=total_squares,
            lengths=system.lengths[:p],
        )
