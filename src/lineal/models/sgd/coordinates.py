"""The coordinates in which steps are taken, and the first pass that gives them."""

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
from lineal.solvers.mean_variance import MeanVariance, whole_columns
from lineal.solvers.moments import Moments


@saved("sgd.columns", "intercept mean_variance=margins moments")
@dataclass(frozen=True, eq=False)
class ColumnSummary:
    """What is known of X and y before the first step. Only a narrow design has `moments`."""

    intercept: bool
    margins: MeanVariance
    moments: Moments | None

    @property
    def of_X(self) -> slice:
        return slice(not self.intercept, -1)

    @property
    def y_sd(self) -> float:
        """About the mean, or about zero without an intercept."""
        return float(np.sqrt(self.margins.mean_squares(self.margins.mean * self.intercept)[-1]))

    @property
    def sd(self) -> Array:
        return np.sqrt(self.margins.variance[self.of_X])

    def gram(self, shift: Array, level: float) -> Real:
        """The cross-products of [X - shift, y - level]."""
        assert self.moments is not None
        first = int(not self.intercept)
        return self.moments.about(np.concatenate([np.zeros(first), shift, [level]])).gram[first:, first:]

    def mean_squares(self, shift: Array) -> Array:
        return np.square(self.sd) + np.square(self.margins.mean[self.of_X] - shift)

    def centre(self, encoding: Encoding) -> tuple[Array, float]:
        """The means of X and y, where an intercept can make up for taking them away."""
        mean = self.margins.mean * self.intercept
        shift = np.where(whole_columns(encoding.fixed), mean[self.of_X], 0.0)
        shift[0] = 0.0
        return shift, float(mean[-1])


@dataclass(frozen=True, eq=False)
class Preconditioner:
    """The fit at x is `level` + (x - `shift`)·(`basis` β). A basis that is a vector scales each column alone."""

    shift: Array
    level: float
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
        """Those in which X'X/n + diag(ridge) is the identity, and each of the two is diagonal."""
        shift, level = columns.centre(encoding)
        gram = to_float(columns.gram(shift, level))[:-1, :-1] / columns.margins.weight
        scale = _reciprocal(np.sqrt(columns.mean_squares(shift) + ridge)) * (columns.mean_squares(shift) > 0)
        values, vectors = np.linalg.eigh((gram + np.diag(ridge)) * scale * scale[:, None])
        kept = values > 1e-15 * len(values)
        basis = scale[:, None] * vectors[:, kept] / np.sqrt(values[kept])
        return Preconditioner._mixing(shift, level, basis @ np.linalg.eigh(basis.T @ (ridge[:, None] * basis))[1])

    @staticmethod
    def scaled(columns: ColumnSummary, encoding: Encoding, ridge: Array | None) -> Preconditioner:
        """Columns of unit size, counting their `ridge`, in the rows that have them. With None, raw columns."""
        whole, margins = whole_columns(encoding.fixed) | (columns.moments is not None), columns.margins
        presence = np.where(whole, 1.0, np.maximum(margins.touched[columns.of_X], 1) / margins.rows)
        shift: Array = np.zeros(len(whole))
        scale, level = 1 + shift, 0.0
        if ridge is not None:
            shift, level = columns.centre(encoding)
            squares = columns.mean_squares(shift)
            scale = _reciprocal(np.sqrt((squares + ridge) / presence)) * (squares > 0)
        places = np.argsort(~whole, kind="stable")
        return Preconditioner(shift, level, scale[places], places, int(whole.sum()), presence[places])

    @staticmethod
    def _mixing(shift: Array, level: float, basis: Real) -> Preconditioner:
        size = basis.shape[1]
        return Preconditioner(shift, level, basis, np.arange(size), size, np.ones(size))

    def __len__(self) -> int:
        return len(self.places)

    @property
    def mixes(self) -> bool:
        return len(self.basis.shape) == 2

    @cached_property
    def _coordinate_of(self) -> Codes:
        return np.argsort(self.places)

    def centred(self, beta: Array) -> Real:
        """The coefficients of X - shift."""
        return (self.basis @ beta[:, None])[:, 0] if self.mixes else (to_float(self.basis) * beta)[self._coordinate_of]

    def gradient(self, by_column: Array) -> Array:
        basis = to_float(self.basis)
        return by_column @ basis if self.mixes else by_column[self.places] * basis

    def diagonal(self, by_column: Array) -> Array:
        """Of a diagonal matrix that stays diagonal in these coordinates."""
        squares = np.square(to_float(self.basis))
        return by_column @ squares if self.mixes else by_column[self.places] * squares

    def locate(self, centred: Array, columns: ColumnSummary, ridge: Array) -> Array:
        """The point with the same fit as these coefficients of X - shift."""
        if not self.mixes:
            return centred[self.places] * _reciprocal(to_float(self.basis))
        products = columns.gram(self.shift, self.level)[:-1, :-1] @ centred[:, None]
        return to_float(self.basis.T @ products)[:, 0] / columns.margins.weight + self.gradient(ridge * centred)

    def rows(self, X: Matrix) -> tuple[Array, Array, Codes]:
        """A row at a time: the whole coordinates, then the others' values and places."""
        basis, k = to_float(self.basis), len(X.places)
        vectors, none = to_float(X.vectors), np.empty((len(X), 0))
        if self.mixes:
            moved = basis.copy()
            moved[0] -= self.shift @ basis  # The intercept's column takes the shift away, at no cost.
            whole = tall_product(vectors[:k].T, moved[X.places])
            for values, columns in zip(vectors[k:], X.index, strict=True):
                whole += moved[columns] * values[:, None]
            return whole, none, none.astype(np.int64)
        if self.whole == len(self):
            return np.multiply(X.dense() - self.shift, basis, order="C"), none, none.astype(np.int64)
        order, index = np.argsort(X.places), np.ascontiguousarray(self._coordinate_of[X.index].T)
        whole = np.multiply(vectors[order].T - self.shift[X.places[order]], basis[:k], order="C")
        return whole, np.multiply(vectors[k:].T, basis[index], order="C"), index


def _reciprocal(values: Array) -> Array:
    return 1 / np.where(values > 0, values, np.inf)
