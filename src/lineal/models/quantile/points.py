"""Rows as the solver sees them, and the coordinates that make them well conditioned."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lineal.lazy import cached_property
from lineal.numerics import simplex
from lineal.numerics.arrays import Array, Codes, Mask
from lineal.numerics.cholesky import triangular_inverse
from lineal.numerics.double_double import DoubleDouble, Real, power_of_two_above, to_float
from lineal.numerics.matrix import Matrix
from lineal.numerics.quadratic_forms import quadratic_forms
from lineal.numerics.row_hash import row_hashes
from lineal.rows.rows import Rows
from lineal.solvers.least_squares import Solution
from lineal.solvers.moments import Moments

_WORST_CONDITION = 300.0  # Beyond it, columns are replaced by orthonormal combinations of them.
_FAR_FROM_ZERO = 8.0
# The keys under which `Coordinates.transform` adds to a batch. No formula can spell them.
_NORMS, _HASHES = "<norms>", "<hashes>"
_GOLDEN = 0.6180339887498949


@dataclass(frozen=True, eq=False)
class Points:
    """Rows in the solver's coordinates, with no more than the solver needs of them."""

    X: Matrix
    y: Array
    weights: Array  # Each row's weight times its count.
    norms: Array  # Each row's length in its `Space`: a step of length 1 moves its fitted value by at most this.
    hashes: Codes  # They name the rows, choose the samples and break the ties.

    @staticmethod
    def of(rows: Rows) -> Points:
        """A view of a batch that `Coordinates.transform` has made."""
        weights = rows.total_weights
        weights = np.ones(len(rows)) if weights is None else np.require(weights, requirements=["C", "W"])
        return Points(rows.X, rows.y[0], weights, rows.numbers[_NORMS], rows.groups[_HASHES])

    @property
    def arrays(self) -> simplex.PointArrays:
        """These rows as the kernels take them."""
        X = self.X
        return simplex.PointArrays(to_float(X.vectors), X.places, X.index, self.weights, self.norms, self.hashes)

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Codes) -> Points:
        X = self.X
        X = Matrix(to_float(X.vectors).take(rows, axis=1), X.places, X.index.take(rows, axis=1), X.width)
        return Points(X, self.y[rows], self.weights[rows], self.norms[rows], self.hashes[rows])

    def thinned(self, size: int) -> Points:
        """About `size` of the rows, spaced evenly but with no period."""
        if size >= len(self):
            return self
        steps = np.arange(size)
        return self.take(((steps * len(self)) // size + steps * _GOLDEN % 1 * (len(self) // size)).astype(np.int64))

    @staticmethod
    def join(each: Sequence[Points]) -> Points:
        if len(each) == 1:
            return each[0]
        fields = [(to_float(a.X.vectors), a.X.index, a.y, a.weights, a.norms, a.hashes) for a in each]
        vectors, index, *others = (np.concatenate(arrays, axis=-1) for arrays in zip(*fields, strict=True))
        return Points(Matrix(vectors, each[0].X.places, index, each[0].X.width), *others)

    def with_weights(self, weights: Array) -> Points:
        return Points(self.X, self.y, weights, self.norms, self.hashes)

    def of_values(self, y: Array, weights: Array) -> Points:
        """These rows with the response `y` and a constant as the only column, so that a fit is a quantile of `y`."""
        ones = np.ones(len(y))
        return Points(_dense(ones[None]), y, weights, ones, self.hashes)

    def residuals(self, beta: Array) -> Array:
        return self.y - to_float(self.X @ beta)


@dataclass(frozen=True, eq=False)
class Space:
    """The space of the coefficients. A step δ has the length ‖`metric` δ‖, and only `free` coefficients move."""

    metric: Array
    free: Mask
    preference: Array  # Of several optima, the one with the least `preference`·β is chosen.
    weight: float  # The total weight of all rows.

    @staticmethod
    def of(gram: Array, mean: Array, free: Mask, weight: float) -> Space:
        """The space in which a step's length is the root mean square of its change in the fitted values.

        The fit that is lowest on average is preferred, as for a sample quantile. A slight tilt settles other ties.
        """
        gram = gram if free.all() else np.where(free & free[:, None], gram, np.eye(len(free)))
        metric = np.linalg.cholesky(gram).T
        return Space(metric, free, mean + 1e-5 * np.sin(np.arange(1.0, len(free) + 1)) @ metric, weight)

    @staticmethod
    def line(weight: float, free: bool = True) -> Space:
        """The space of a single constant, for `Points.of_values`."""
        return Space(np.ones((1, 1)), np.array([free]), np.ones(1), weight)

    @cached_property
    def root(self) -> Array:
        """The inverse of the metric, without the coefficients that are not free."""
        return triangular_inverse(self.metric) * self.free[:, None]

    def norms(self, X: Matrix) -> Array:
        """‖x `root`‖ for each row x, which is in proportion to the square root of its leverage."""
        return np.sqrt(quadratic_forms(X, self._form))

    @cached_property
    def _form(self) -> Array:
        return self.root @ self.root.T

    def length(self, step: Array) -> float:
        return float(np.linalg.norm(self.metric @ step))


@dataclass(frozen=True, eq=False)
class Coordinates:
    """The solver fits y − `level` to (X − `shift`)·`scale`, or where that is ill conditioned to (X − `shift`) `basis`.

    The shift is a value of the data and the scale a power of two, so that whole numbers and dummies stay exact.
    """

    level: float
    shift: Array
    scale: Array
    basis: Real | None
    space: Space
    seed: int

    @staticmethod
    def of(sample: Rows, moments: Moments, solution: Solution | None, seed: int) -> Coordinates:
        """Without a `solution` to settle the rank, as under a penalty, every column that varies is free."""
        joint = sample.joint
        weight = moments.weight
        first = int(not sample.intercept)  # Where X begins among the joint columns.
        centre = np.zeros(joint.width)
        few = np.sort(to_float(joint.vectors)[: len(joint.places), :: len(sample) // 64 + 1])
        if sample.intercept:
            centre[joint.places] = few[:, few.shape[1] // 2]
            centre[0] = 0.0
            quarter = few.shape[1] // 4
            interquartile_range = few[0, -1 - quarter] - few[0, quarter]
            if abs(centre[-1]) <= _FAR_FROM_ZERO * interquartile_range:
                centre[-1] = 0.0
        level, shift = float(centre[-1]), centre[first:-1]
        products = to_float(moments.about(centre).gram)[:-1, :-1] / weight
        gram, mean = products[first:, first:], products[0, first:]
        rms = np.sqrt(np.maximum(gram.diagonal(), 0))
        scale = 1 / power_of_two_above(rms)
        gram = gram * scale * scale[:, None]
        if solution is None:
            space = Space.of(gram + 1e-3 * np.eye(len(gram)), mean * scale, rms > 0, weight)
            return Coordinates(level, shift, scale, None, space, seed)
        basis = solution.r_inverse * np.sqrt(weight)
        if np.abs(to_float(basis) * rms[:, None]).max() <= _WORST_CONDITION:
            return Coordinates(
                level, shift, scale, None, Space.of(gram, mean * scale, solution.estimable, weight), seed
            )
        mean = (moments.mean[first:-1] - solution.x_center) @ to_float(basis)
        space = Space.of(np.eye(solution.rank), mean, np.ones(solution.rank, dtype=bool), weight)
        return Coordinates(level, solution.x_center, scale, basis, space, seed)

    @property
    def is_extended(self) -> bool:
        """Whether rows must be read as double-double numbers."""
        return isinstance(self.basis, DoubleDouble)

    def transform(self, rows: Rows) -> Rows:
        """The batch with X and y in these coordinates, and with the norms and hashes that `Points.of` reads."""
        joint = self._scaled(rows) if self.basis is None else self._rotated(rows, self.basis)
        rows = replace(rows, joint=joint, intercept=rows.intercept and self.basis is None)
        return replace(
            rows,
            numbers={**rows.numbers, _NORMS: self.space.norms(rows.X)},
            groups={**rows.groups, _HASHES: row_hashes(rows.position, self.seed)},
        )

    def _scaled(self, rows: Rows) -> Matrix:
        joint = rows.joint
        ones = [] if rows.intercept else [1.0]  # The joint columns begin with 1, even where X does not.
        shift = np.concatenate([np.zeros(len(ones)), self.shift, [self.level]])
        scale = np.concatenate([ones, self.scale, [1.0]])
        vectors = np.ascontiguousarray(to_float(joint.shifted(shift).vectors))
        vectors[: len(joint.places)] *= scale[joint.places, None]
        if len(joint.index):
            vectors[len(joint.places) :] *= scale[joint.index]
        return Matrix(vectors, joint.places, np.ascontiguousarray(joint.index), joint.width)

    def _rotated(self, rows: Rows, basis: Real) -> Matrix:
        X = to_float(rows.X.shifted(self.shift) @ basis)
        vectors = np.empty((X.shape[1] + 2, len(rows)))
        vectors[0] = rows.y[0] - self.level
        vectors[1] = 1.0
        vectors[2:] = X.T
        return replace(_dense(vectors), places=np.roll(np.arange(len(vectors)), 1))

    def centred(self, beta: Array) -> Real:
        """Columns of the solver's coefficients, as coefficients of X − `shift`."""
        return beta * self.scale[:, None] if self.basis is None else self.basis @ beta

    def penalty_points(self, like: Matrix, penalties: Array) -> Points:
        """Rows whose loss at τ = ½ is Σ penaltyⱼ|βⱼ|. They are stored as the rows of `like` are."""
        columns, k = np.flatnonzero((penalties > 0) & self.space.free), len(like.places)
        vectors, index = np.zeros((len(like.vectors), len(columns))), np.repeat(like.index[:, :1], len(columns), 1)
        vectors[:k] = like.places[:, None] == columns
        for row in np.flatnonzero(~np.isin(columns, like.places)):  # No two slots of a row may name one column.
            slot = (index[:, row] == columns[row]).argmax()
            vectors[k + slot, row], index[slot, row] = 1.0, columns[row]
        X = Matrix(vectors, like.places, index, like.width)
        norms, hashes = self.space.norms(X), row_hashes(-1 - np.arange(len(X)), self.seed)
        weights = np.minimum(penalties * self.scale, 2 * self.space.weight)  # No column can outweigh more.
        return Points(X, np.zeros(len(X)), 2 * weights[columns], norms, hashes)


def _dense(vectors: Array) -> Matrix:
    return Matrix(vectors, np.arange(len(vectors)), np.empty((0, vectors.shape[1]), dtype=np.int64), len(vectors))
