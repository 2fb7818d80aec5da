"""Each column's mean and spread alone, for designs too wide for their cross-products."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lineal.formula.layout import Layout
from lineal.numerics.arrays import Array, Codes, Mask
from lineal.numerics.double_double import rounded
from lineal.rows.rows import Rows
from lineal.solvers.moments import Moments


@dataclass(frozen=True, eq=False)
class Margins:
    """Of the columns of `Rows.joint`."""

    rows: int
    weight: float
    mean: Array
    squares: Array  # Weighted, about the mean.
    touched: Array  # How many rows store a value for the column: all of them, but for a slot's columns.

    @staticmethod
    def of(rows: Rows) -> Margins:
        joint, k = rows.joint, len(rows.joint.places)
        weights = np.ones(len(rows)) if rows.total_weights is None else rows.total_weights
        weight, first = float(weights.sum()), np.zeros(joint.width)
        first[joint.places] = rounded(joint.vectors)[:k, 0]  # So that a constant column has no spread at all.
        joint = joint.shifted(first)
        vectors = rounded(joint.vectors)
        sums, squares = joint.transposed_times(weights), joint.holding(vectors**2).transposed_times(weights)
        touched = np.bincount(joint.index[vectors[k:] != 0], minlength=joint.width).astype(float)
        touched[joint.places] = len(rows)
        return Margins(len(rows), weight, first + sums / weight, np.maximum(squares - sums**2 / weight, 0), touched)

    @staticmethod
    def within(moments: Moments, rows: int) -> Margins:
        squares = np.maximum(moments.scatter.diagonal(), 0)
        return Margins(rows, moments.weight, moments.mean, squares, np.full(len(squares), float(rows)))

    def merge(self, other: Margins) -> Margins:
        weight, gap = self.weight + other.weight, other.mean - self.mean
        share = other.weight / weight
        squares = self.squares + other.squares + gap**2 * (self.weight * share)
        return Margins(self.rows + other.rows, weight, self.mean + gap * share, squares, self.touched + other.touched)

    def placed(self, places: Codes, width: int) -> Margins:
        """As part of a wider design whose other columns are zero in these rows."""
        wider = np.zeros((3, width))
        wider[:, places] = self.mean, self.squares, self.touched
        return Margins(self.rows, self.weight, *wider)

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
