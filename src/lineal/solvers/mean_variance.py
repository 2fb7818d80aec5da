"""Each column's mean and spread alone, for designs too wide for their cross-products."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lineal.formula.layout import Layout
from lineal.numerics.arrays import Array, Codes, Mask
from lineal.numerics.double_double import to_float
from lineal.rows.rows import Rows
from lineal.schema import saved
from lineal.solvers.moments import Moments


@saved("mean_variance", "rows weight mean squares touched")
@dataclass(frozen=True, eq=False)
class MeanVariance:
    """Of the columns of `Rows.joint`."""

    rows: int
    weight: float
    mean: Array
    squares: Array  # Weighted, about the mean.
    touched: Array  # How many rows store a value for the column: all of them, but for a slot's columns.

    @staticmethod
    def of(rows: Rows) -> MeanVariance:
        joint, k = rows.joint, len(rows.joint.places)
        weights = np.ones(len(rows)) if rows.total_weights is None else rows.total_weights
        weight, first = float(weights.sum()), np.zeros(joint.width)
        first[joint.places] = to_float(joint.vectors)[:k, 0]  # So that a constant column has no spread at all.
        joint = joint.shifted(first)
        vectors = to_float(joint.vectors)
        sums, squares = joint.transposed_times(weights), joint.holding(vectors**2).transposed_times(weights)
        touched = np.bincount(joint.index[vectors[k:] != 0], minlength=joint.width).astype(float)
        touched[joint.places] = len(rows)
        return MeanVariance(
            len(rows), weight, first + sums / weight, np.maximum(squares - sums**2 / weight, 0), touched
        )

    @staticmethod
    def within(moments: Moments, rows: int) -> MeanVariance:
        squares = np.maximum(moments.scatter.diagonal(), 0)
        return MeanVariance(rows, moments.weight, moments.mean, squares, np.full(len(squares), float(rows)))

    def merge(self, other: MeanVariance) -> MeanVariance:
        weight, gap = self.weight + other.weight, other.mean - self.mean
        share = other.weight / weight
        squares = self.squares + other.squares + gap**2 * (self.weight * share)
        return MeanVariance(
            self.rows + other.rows, weight, self.mean + gap * share, squares, self.touched + other.touched
        )

    def placed(self, places: Codes, width: int) -> MeanVariance:
        """As part of a wider design whose other columns are zero in these rows."""
        wider = np.zeros((3, width))
        wider[:, places] = self.mean, self.squares, self.touched
        return MeanVariance(self.rows, self.weight, *wider)

    @property
    def variance(self) -> Array:
        return self.squares / self.weight

    def mean_squares(self, shift: Array) -> Array:
        return self.variance + np.square(self.mean - shift)


def whole_columns(layout: Layout) -> Mask:
    """The columns of X that are stored in full. Only they can be shifted: a large factor's would lose their zeros."""
    whole = np.ones(layout.width, dtype=bool)
    for block in layout.blocks if layout.vector_counts[1] else ():
        whole[block.start : block.start + block.width] = block.is_dense
    return whole
