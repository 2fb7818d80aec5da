"""The rows in the form on which the iterations work, and the sample from which they start."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple, TypeVar

import numpy as np

from lineal.numerics.arrays import Array
from lineal.numerics.double_double import to_float
from lineal.numerics.matrix import Matrix
from lineal.rows.rows import Rows
from lineal.rows.sampling import row_draws
from lineal.rows.stream import RowStream
from lineal.runtime.threads import in_parallel
from lineal.solvers.fast_s import HeldRows, resistant_basis, rounding_of, usual_sizes
from lineal.solvers.least_squares import Solution

S = TypeVar("S")

_SAMPLED = 1000  # About so many rows are drawn at random, from a table with over twice as many.
_PER_COLUMN = 12  # And so many more for each column, by their leverage.
_MOST_CONDITION = 1e4  # Beyond this, cross-products keep too few digits unless each row is first put in the basis.
_WORTH_THREADS = 10**7  # Cells. A pass over fewer is over before threads repay their start.


class CentredRows(NamedTuple):
    """A batch that is centred, and multiplied by the roots of its weights, so that its errors have one scale."""

    X: Matrix
    y: Array
    counts: Array

    def residuals(self, coef: Array) -> Array:
        return self.y - to_float(self.X @ coef)


@dataclass(frozen=True, eq=False)
class Centring:
    """The fit at x is `y_center` + (x - `x_center`)·`basis`·coef. The centres are medians, which no outlier moves."""

    x_center: Array
    y_center: float
    basis: Array
    applies_basis: bool  # Whether `centred` applies the basis. Otherwise it is applied to their sums, which is quicker.

    def centred(self, rows: Rows) -> CentredRows:
        X, y = rows.X.shifted(self.x_center), rows.y[0] - self.y_center
        if self.applies_basis:
            X = Matrix.of(to_float(X @ self.basis))
        if rows.weights is not None:
            roots = np.sqrt(rows.weights)
            X, y = X.holding(X.vectors * roots), y * roots
        return CentredRows(X, y, rows.counts_or_ones)


@dataclass(frozen=True, eq=False)
class RobustProblem:
    """All rows, for passes, and a sample of them, for the search."""

    stream: RowStream
    coordinates: Centring
    sample: HeldRows
    shrinkage: Array  # For each sampled row, the factor that brings it back to the usual length.
    held: list[CentredRows] | None  # All rows, if the stream keeps them.

    @staticmethod
    def of(stream: RowStream, solution: Solution) -> RobustProblem:
        """`solution` is the least-squares fit, which has settled the rank."""
        rows, counts = _sample(stream, solution)
        x_center, y_center = np.zeros(rows.X.width), 0.0
        if rows.intercept:
            whole = rows.X.places
            x_center[whole] = np.median(to_float(rows.X.vectors)[: len(whole)], axis=1)
            x_center[0], y_center = 0.0, float(np.median(rows.y))
        roots = np.ones(len(rows)) if rows.weights is None else np.sqrt(rows.weights)
        X, y = rows.X.shifted(x_center).dense() * roots[:, None], (rows.y[0] - y_center) * roots
        kept, shrinkage = resistant_basis(X[:, solution.estimable])
        basis = np.zeros((X.shape[1], kept.shape[1]))
        basis[solution.estimable] = kept
        condition = np.abs(kept).sum(axis=1) @ np.linalg.norm(X[:, solution.estimable] * shrinkage[:, None], axis=0)
        coordinates = Centring(x_center, y_center, basis, bool(condition > _MOST_CONDITION * len(kept)))
        sample = HeldRows(X @ basis, y, counts, rounding_of(rows.y[0] * roots, y))
        held = None
        if stream is not stream.design:
            held = stream.reduce(lambda batch: [coordinates.centred(batch)], operator.iadd)
        return RobustProblem(stream, coordinates, sample, shrinkage, held)

    @property
    def n(self) -> float:
        return self.stream.design.tally.n

    @property
    def basis(self) -> Array:
        """What turns the sample's coefficients into those of the columns of `CentredRows`."""
        basis = self.coordinates.basis
        return np.eye(basis.shape[1]) if self.coordinates.applies_basis else basis

    def reduce(self, summarise: Callable[[CentredRows], S], merge: Callable[[S, S], S]) -> S:
        if self.held is not None:
            threads = self.stream.design.run.threads if self.stream.design.cells() > _WORTH_THREADS else 1
            return reduce(merge, in_parallel(summarise, self.held, threads))
        centred = self.coordinates.centred
        return self.stream.reduce(lambda rows: summarise(centred(rows)), merge)

    def length(self, step: Array) -> float:
        """The most that this change of coefficients moves the fit in a usual row."""
        return float(np.abs(self.sample.Z @ step * self.shrinkage).max())


def with_far_rows_shrunk(stream: RowStream) -> RowStream:
    """The rows, with weights that bring any that is a million times the usual size down to that."""
    share = _SAMPLED / stream.design.tally.used
    sampled = Rows.join(stream.reduce(lambda rows: [rows.take(row_draws(rows.position) <= share)], operator.iadd))
    usual = usual_sizes(to_float(sampled.X.vectors).T)[:, None]

    def shrunk(rows: Rows) -> Rows:
        sizes = (np.abs(to_float(rows.X.vectors)) / usual).max(axis=0)
        return rows.reweighted(1 / np.square(np.maximum(sizes / 1e6, 1)))

    return stream.map(shrunk)


def _sample(stream: RowStream, solution: Solution) -> tuple[Rows, Array]:
    """Some rows, and how many each stands for. Rows of high leverage are likelier, so rare levels are drawn."""
    tally = stream.design.tally
    if tally.used <= 2 * _SAMPLED + _PER_COLUMN * solution.rank:
        rows = stream.collect()
        return rows, rows.counts_or_ones
    share = _SAMPLED / tally.n
    root, x_center = to_float(solution.r_inverse), solution.x_center
    is_stable = not solution.is_extended

    def drawn(rows: Rows) -> list[tuple[Rows, Array]]:
        X = rows.X.shifted(x_center)
        leverage = X.quadratic(root @ root.T) if len(X.index) and is_stable else X.squared_lengths(root)
        if rows.weights is not None:
            leverage = leverage * rows.weights
        counts = rows.counts_or_ones
        probabilities = (share + _PER_COLUMN * leverage) * counts
        kept = np.flatnonzero(row_draws(rows.position) <= probabilities)
        return [(rows.take(kept), counts[kept] / np.minimum(probabilities[kept], 1))]

    batches, stand_for = zip(*stream.reduce(drawn, operator.iadd), strict=True)
    return Rows.join(batches), np.concatenate(stand_for)
