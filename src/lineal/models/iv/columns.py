"""All the columns of an instrumented model, and least squares among any combinations of them.

One pass gives a root R of the cross-products of [exogenous, endogenous, instruments, y]. Its few rows then stand for
the data in every regression that the model needs, so only the robust covariances read the rows again.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lineal.inference.coefficients import Coefficients
from lineal.inference.covariance.regression import LeastSquaresEquations, least_squares_equations
from lineal.numerics.arrays import EPSILON, Array, Codes
from lineal.numerics.double_double import to_float
from lineal.numerics.matrix import Matrix
from lineal.rows.design import Design
from lineal.rows.rows import Rows
from lineal.rows.stream import RowStream
from lineal.solvers.absorbed import lengths_and_noise, solve_by_qr, triangle_of
from lineal.solvers.moments import Moments, moments_of
from lineal.solvers.rounding import relative_precision
from lineal.solvers.solution import Solution
from lineal.solvers.within import Within

_LEAST_EIGENVALUE = 1e-5  # Of the scaled cross-products. Above it, their Cholesky factor keeps 11 digits.


class Regression(NamedTuple):
    """Least squares on the `kept` columns as they are, followed by the combinations in `made`."""

    kept: Codes
    made: Array
    responses: Array
    solution: Solution

    @property
    def regressors(self) -> Array:
        return np.hstack([np.eye(len(self.made))[:, self.kept], self.made])

    @property
    def residuals(self) -> Array:
        return np.asarray(self.responses - self.regressors @ to_float(self.solution.coef))


@dataclass(frozen=True, eq=False)
class Columns:
    """The columns less their `center`, or less the absorbed effects.

    A combination of them is a vector with an entry for each, and several combinations are the columns of a matrix.
    """

    stream: RowStream
    within: Within | None
    moments: Moments
    root: Array
    center: Array
    noise: Array  # How much of each column's length rounding alone could make.
    total_squares: float  # Of y about its mean, before any factors are absorbed.

    @staticmethod
    def of(design: Design, *, rereads: bool) -> Columns:
        """Read the rows. With `rereads`, they are kept for later passes if there is room."""
        encoding = design.encoding
        intercept = encoding.fixed.intercept
        within = Within(design) if encoding.absorbed else None
        rows: RowStream = design if within is None else within
        stream = rows.cached() if rereads else rows
        moments = moments_of(stream)
        gram, center, lengths = moments.system(intercept)
        if within is None:
            noise = np.maximum(np.append(relative_precision(encoding), 0), 8 * EPSILON) * lengths
        else:
            noise = lengths_and_noise(within)[1]
        root = _cholesky(to_float(gram), noise)
        if root is None:
            if within is not None:
                within.refine()
                stream = within
            root = triangle_of(stream, center)
            noise = np.maximum(noise, 1e-12 * np.linalg.norm(root, axis=0))
        total = moments.scatter[-1, -1] if intercept else to_float(gram)[-1, -1]
        if within is not None:
            total += _between_squares(within, len(center) - 1)
        root = np.where(np.linalg.norm(root, axis=0) > noise, root, 0.0)
        return Columns(stream, within, moments, root, center, noise, total)

    @property
    def free_rows(self) -> float:
        """The rows less the absorbed effects."""
        return self.moments.n - (self.within.factors.rank() if self.within else 0)

    def unit(self, places: Codes | list[int]) -> Array:
        """Each of these columns alone, as a combination."""
        return np.eye(len(self.center))[:, places]

    def values(self, combinations: Array) -> Array:
        """Short vectors that have the same weighted cross-products as these combinations have over the rows."""
        return self.root @ combinations

    def regress(self, responses: Array, kept: Codes, made: Array | None = None) -> Regression:
        made = self.unit([]) if made is None else made
        combinations = np.hstack([self.unit(kept), made, responses])
        solution = solve_by_qr(self.values(combinations), self.noise @ np.abs(combinations), responses.shape[1])
        return Regression(kept, made, responses, solution)

    def equations(self, regression: Regression, residuals: Array, scale: Array, df: float) -> LeastSquaresEquations:
        """The equations whose scores are a regression's columns times each of these combinations."""
        count, solution = residuals.shape[1], regression.solution
        solution = replace(solution, coef=np.zeros((len(solution.estimable), count)), y_center=np.zeros(count))
        combine = _Combine(self.center, regression.kept, np.hstack([residuals, regression.made]), count)
        equations = least_squares_equations(self.within or self.stream, solution, self.moments, scale, df)
        return replace(equations, stream=self.stream.map(combine))

    def in_data_units(self, solution: Solution) -> Solution:
        """A solution for y on the first columns, with their centres and their lengths about zero."""
        p = len(solution.estimable)
        lengths = solution.lengths if self.within else self.moments.lengths[-len(self.center) :][:p]
        return replace(solution, x_center=self.center[:p], y_center=self.center[-1:], lengths=lengths)


def coefficients_of(solution: Solution) -> Coefficients:
    return Coefficients.on(solution, solution.coef[:, 0], solution.y_center[0], None, np.nan)


@dataclass(frozen=True, eq=False)
class _Combine:
    """Turns a batch into the rows of a regression. Large factors among the `kept` columns stay as codes."""

    center: Array
    kept: Codes
    combinations: Array  # The responses, and then the columns that follow the `kept` ones.
    responses: int

    def __call__(self, rows: Rows) -> Rows:
        joint, r = rows.joint, self.responses
        skipped = int(not rows.intercept)  # Without an intercept, `joint` still begins with a column of ones.
        if self.center.any():
            joint = joint.shifted(self.center)
        made = to_float(joint @ np.pad(self.combinations, ((skipped, 0), (0, 0)))).T
        first = skipped + len(self.kept)
        width = first + len(made)
        place = np.full(joint.width, -1)
        place[0], place[skipped + self.kept] = 0, np.arange(skipped, first)
        whole, slots = np.flatnonzero(place[joint.places] >= 0), np.flatnonzero(place[joint.index[:, 0]] >= 0)
        old = to_float(joint.vectors)
        vectors = np.array([*made[:r], *(old[j] for j in whole), *made[r:], *old[len(joint.places) + slots]])
        places = np.r_[np.arange(width - r, width), place[joint.places[whole]], np.arange(first, width - r)]
        joint = Matrix(vectors, places, place[joint.index[slots]], width)
        return replace(rows, joint=joint, responses=r, observed=None)


def _between_squares(within: Within, width: int) -> float:
    """The sum of squares of y that the absorbed factors explain by themselves. `width` counts the other columns."""
    tables = within.effects(np.zeros((width, 1))).tables.values()
    fitted = np.sum([table[codes, 0] for table, codes in zip(tables, within.cells.codes, strict=False)], axis=0)
    fitted, weights = fitted[within.factors.is_kept], within.cells.weight[within.factors.is_kept]
    return float(np.square(fitted - fitted @ weights / weights.sum()) @ weights)


def _cholesky(gram: Array, noise: Array) -> Array | None:
    """The triangular root of the cross-products, or None if it would have too few digits."""
    lengths = np.sqrt(np.maximum(gram.diagonal(), 0))
    if (lengths <= 1e3 * noise).any():
        return None
    scaled = gram / lengths / lengths[:, None]
    if np.linalg.eigvalsh(scaled)[0] < _LEAST_EIGENVALUE:
        return None
    return np.asarray(np.linalg.cholesky(scaled).T * lengths)
