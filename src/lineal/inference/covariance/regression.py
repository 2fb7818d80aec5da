"""What the robust covariances need to know of a least-squares fit, and what each of them gives back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lineal.inference.coefficients import Coefficients
from lineal.inference.covariance.satterthwaite import Satterthwaite
from lineal.inference.covariance.scores import Reduce, Scores
from lineal.inference.covariance.wild import WildDraws
from lineal.lazy import cached_property
from lineal.numerics.arrays import Array
from lineal.numerics.double_double import DoubleDouble, to_float
from lineal.numerics.matrix import Matrix
from lineal.rows.rows import Rows
from lineal.solvers.least_squares import Solution
from lineal.solvers.moments import Moments
from lineal.solvers.within import Within

LEVERAGE_ONE = 1 - 1e-10
_MOST_INFLATION = 1e5  # Up to this variance inflation, sums of scores keep 10 digits without whitening each row.


@dataclass(frozen=True, eq=False)
class Residuals:
    """Turns rows into scores. It holds no rows, so it can go to a worker."""

    solution: Solution
    unit: Array  # 1/σ for each response: scores are in units of σ, so that their squares cannot overflow.
    whitens: bool

    def __call__(self, rows: Rows) -> Scores:
        Z, residuals = self.parts(rows)
        return Scores(Z, residuals if rows.weights is None else residuals * rows.weights)

    def parts(self, rows: Rows) -> tuple[Matrix, Array]:
        """The rows, in the orthonormal basis if `whitens`, and each response's residuals. It may overwrite `rows`."""
        solution, Z = self.solution, rows.X
        if isinstance(Z.vectors, DoubleDouble):
            Z = Z.shifted(solution.x_center)
        elif solution.x_center.any():
            Z.vectors[: len(Z.places)] -= solution.x_center[Z.places, None]
        residuals = rows.joint.vectors[: rows.responses] - solution.y_center[:, None] - (Z @ solution.coef).T
        return Matrix.of(to_float(Z @ solution.r_inverse)) if self.whitens else Z, to_float(residuals) * self.unit[
            :, None
        ]

    def white(self, meat: Array) -> Array:
        """Sums of squares of the scores, in the orthonormal basis."""
        basis = to_float(self.solution.r_inverse)
        return meat if self.whitens else basis.T @ meat @ basis


@dataclass(frozen=True, eq=False)
class Regression:
    reduce: Reduce
    solution: Solution
    moments: Moments
    sigma: Array
    df_resid: float
    clusters: dict[str, int]
    within: Within | None
    notice: Callable[[str], None]

    def residuals(self, *, white: bool = False) -> Residuals:
        solution, r = self.solution, len(self.sigma)
        squares = to_float(self.moments.gram).diagonal()[:-r][-len(solution.x_center) :]
        spread = squares if solution.x_center.any() else np.square(solution.lengths)
        inflation = np.square(to_float(solution.r_inverse)).sum(axis=1) * spread
        whitens = white or solution.is_extended or bool(inflation.max() > _MOST_INFLATION)
        return Residuals(solution, 1 / np.where(self.sigma > 0, self.sigma, np.inf), whitens)

    @cached_property
    def directions(self) -> Array:
        """Each estimate as a combination of the coefficients of the orthonormal basis."""
        return directions_of(self.solution)


def directions_of(solution: Solution) -> Array:
    return Coefficients.on(solution, solution.coef[:, 0], 0.0, solution.r_inverse, np.nan).raw_root


class CovarianceEstimate(NamedTuple):
    """A covariance, as roots in the orthonormal basis and in units of σ."""

    method: str
    roots: list[Array]  # One per response.
    df: Array | float
    unknown: Array | None = None  # The directions in which the rows do not tell the error,
    cause: str = ""  # and why.
    wild: list[WildDraws] | None = None
    satterthwaite: Satterthwaite | None = None


def span(products: Array) -> Array | None:
    """The directions of the vectors, none much longer than 1, whose outer products were summed."""
    if not products.any():
        return None
    values, vectors = np.linalg.eigh(products)
    return vectors[:, values > 1e-10] * np.sqrt(values[values > 1e-10]) if values[-1] > 1e-10 else None
