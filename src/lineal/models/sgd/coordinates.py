"""The coordinates in which steps are taken, and the summary of the columns that gives them.

Gradient descent is quickest where the columns are uncorrelated and of one size, so it works on such combinations.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lineal.formula.encoding import Encoding
from lineal.lazy import cached_property
from lineal.numerics.arrays import Array, Codes
from lineal.numerics.double_double import Real, to_float
from lineal.numerics.matrix import Matrix
from lineal.numerics.tiles import tall_product
from lineal.schema import saved
from lineal.solvers.least_squares import Solution
from lineal.solvers.mean_variance import ColumnStatistics, whole_columns
from lineal.solvers.moments import Moments
from lineal.solvers.rank import orthonormal_basis


@saved("sgd.columns", "intercept mean_variance moments")
@dataclass(frozen=True, eq=False)
class ColumnSummary:
    """What is known of X and y before the first step. Only a narrow design has `moments`."""

    intercept: bool
    mean_variance: ColumnStatistics
    moments: Moments | None

    @property
    def of_X(self) -> slice:
        return slice(not self.intercept, -1)

    @property
    def y_sd(self) -> float:
        """The SD of y about its mean, or about zero without an intercept."""
        return float(np.sqrt(self.mean_variance.mean_squares(self.mean_variance.mean * self.intercept)[-1]))

    @property
    def sd(self) -> Array:
        return np.sqrt(self.mean_variance.variance[self.of_X])

    def gram(self, x_center: Array, y_center: float) -> Real:
        """The cross-products of [X - x_center, y - y_center]."""
        assert self.moments is not None
        first = int(not self.intercept)
        return self.moments.about(np.concatenate([np.zeros(first), x_center, [y_center]])).gram[first:, first:]

    def mean_squares(self, x_center: Array) -> Array:
        return np.square(self.sd) + np.square(self.mean_variance.mean[self.of_X] - x_center)

    def centre(self, encoding: Encoding) -> tuple[Array, float]:
        """The means of X and y, where an intercept can make up for taking them away."""
        mean = self.mean_variance.mean * self.intercept
        x_center = np.where(whole_columns(encoding.fixed), mean[self.of_X], 0.0)
        x_center[0] = 0.0
        return x_center, float(mean[-1])


@dataclass(frozen=True, eq=False)
class Preconditioner:
    """The fit at x is `y_center` + (x - `x_center`)·(`basis` β). A basis that is a vector scales each column alone."""

    x_center: Array
    y_center: float
    basis: Real
    places: Codes  # For a vector basis, the column of each coordinate: the `whole` ones come first.
    whole: int
    presence: Array  # The share of rows whose step reads each coordinate.

    @staticmethod
    def orthonormal(solution: Solution, weight: float) -> Preconditioner:
        """Uncorrelated columns of unit variance."""
        return Preconditioner._mixing(
            solution.x_center, float(solution.y_center[0]), solution.r_inverse * np.sqrt(weight)
        )

    @staticmethod
    def principal(columns: ColumnSummary, encoding: Encoding, ridge: Array) -> Preconditioner:
        """The coordinates in which X'X/n + diag(ridge) is the identity, and each of the two is diagonal."""
        x_center, y_center = columns.centre(encoding)
        gram = to_float(columns.gram(x_center, y_center))[:-1, :-1] / columns.mean_variance.weight
        squares = columns.mean_squares(x_center)
        lengths = np.where(squares > 0, squares + ridge, 0)
        basis = orthonormal_basis(gram + np.diag(ridge), lengths, least=1e-15 * len(squares))
        return Preconditioner._mixing(x_center, y_center, basis @ np.linalg.eigh(basis.T @ (ridge[:, None] * basis))[1])

    @staticmethod
    def scaled(columns: ColumnSummary, encoding: Encoding, ridge: Array | None) -> Preconditioner:
        """Columns of unit size, counting their `ridge`, in the rows that have them. With None, raw columns."""
        margins = columns.mean_variance
        whole = whole_columns(encoding.fixed) | (columns.moments is not None)
        presence = np.where(whole, 1.0, np.maximum(margins.touched[columns.of_X], 1) / margins.rows)
        x_center: Array = np.zeros(len(whole))
        y_center = 0.0
        scale: Array = np.ones(len(whole))
        if ridge is not None:
            x_center, y_center = columns.centre(encoding)
            squares = columns.mean_squares(x_center)
            scale = _reciprocal(np.sqrt((squares + ridge) / presence)) * (squares > 0)
        places = np.argsort(~whole, kind="stable")
        return Preconditioner(x_center, y_center, scale[places], places, int(whole.sum()), presence[places])

    @staticmethod
    def _mixing(x_center: Array, y_center: float, basis: Real) -> Preconditioner:
        size = basis.shape[1]
        return Preconditioner(x_center, y_center, basis, np.arange(size), size, np.ones(size))

    def __len__(self) -> int:
        return len(self.places)

    @property
    def decorrelates(self) -> bool:
        """Whether the coordinates are uncorrelated combinations of the columns, rather than each one scaled."""
        return len(self.basis.shape) == 2

    @cached_property
    def _coordinate_of(self) -> Codes:
        return np.argsort(self.places)

    def coef(self, beta: Array) -> Real:
        """The coefficients of X - x_center."""
        if self.decorrelates:
            return (self.basis @ beta[:, None])[:, 0]
        return (to_float(self.basis) * beta)[self._coordinate_of]

    def gradient(self, by_column: Array) -> Array:
        """The gradient in these coordinates, from that by the columns of X - x_center."""
        basis = to_float(self.basis)
        return by_column @ basis if self.decorrelates else by_column[self.places] * basis

    def diagonal(self, by_column: Array) -> Array:
        """The diagonal, in these coordinates, of a diagonal matrix that stays so."""
        squares = np.square(to_float(self.basis))
        return by_column @ squares if self.decorrelates else by_column[self.places] * squares

    def locate(self, coef: Array, columns: ColumnSummary, ridge: Array) -> Array:
        """The point with the same fit as these coefficients of X - x_center."""
        if not self.decorrelates:
            return coef[self.places] * _reciprocal(to_float(self.basis))
        products = columns.gram(self.x_center, self.y_center)[:-1, :-1] @ coef[:, None]
        return to_float(self.basis.T @ products)[:, 0] / columns.mean_variance.weight + self.gradient(ridge * coef)

    def rows(self, X: Matrix) -> tuple[Array, Array, Codes]:
        """X in these coordinates, row by row: the `whole` ones, then the values and places of the sparse ones."""
        basis, vectors = to_float(self.basis), to_float(X.vectors)
        k = len(X.places)
        none = np.empty((len(X), 0))
        if self.decorrelates:
            moved = basis.copy()
            moved[0] -= self.x_center @ basis  # The intercept's column takes the centres away, at no cost.
            whole = tall_product(vectors[:k].T, moved[X.places])
            for values, columns in zip(vectors[k:], X.index, strict=True):
                whole += moved[columns] * values[:, None]
            return whole, none, none.astype(np.int64)
        if self.whole == len(self):
            return np.multiply(X.dense() - self.x_center, basis, order="C"), none, none.astype(np.int64)
        order = np.argsort(X.places)
        index = np.ascontiguousarray(self._coordinate_of[X.index].T)
        whole = np.multiply(vectors[order].T - self.x_center[X.places[order]], basis[:k], order="C")
        return whole, np.multiply(vectors[k:].T, basis[index], order="C"), index


def _reciprocal(values: Array) -> Array:
    return 1 / np.where(values > 0, values, np.inf)
