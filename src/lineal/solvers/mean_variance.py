"""Each column's mean and variance alone, for designs too wide for their cross-products."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lineal.formula.layout import Layout
from lineal.numerics.arrays import Array, Codes, Mask
from lineal.numerics.double_double import to_float
from lineal.numerics.mean_variance import MeanVariance
from lineal.rows.rows import Rows
from lineal.schema import saved
from lineal.solvers.moments import Moments


@saved("mean_variance", "rows weight mean squares touched")
@dataclass(frozen=True, eq=False)
class ColumnStatistics(MeanVariance):
    """The weighted mean and variance of each column of `Rows.joint`, and how sparse it is."""

    rows: int
    touched: Array  # How many rows store a value for the column: all of them, but for a slot's columns.

    @staticmethod
    def of_rows(rows: Rows) -> ColumnStatistics:
        joint, k = rows.joint, len(rows.joint.places)
        weights = np.ones(len(rows)) if rows.total_weights is None else rows.total_weights
        weight = float(weights.sum())
        first = np.zeros(joint.width)
        first[joint.places] = to_float(joint.vectors)[:k, 0]  # So that a constant column has no variance at all.
        joint = joint.shifted(first)
        vectors = to_float(joint.vectors)
        sums = joint.transposed_times(weights)
        squares = joint.holding(vectors**2).transposed_times(weights)
        touched = np.bincount(joint.index[vectors[k:] != 0], minlength=joint.width).astype(float)
        touched[joint.places] = len(rows)
        divisor = weight or 1.0  # Working weights may all be zero in a batch.
        squares = np.maximum(squares - sums**2 / divisor, 0)
        return ColumnStatistics(weight, first + sums / divisor, squares, len(rows), touched)

    @staticmethod
    def within(moments: Moments, rows: int) -> ColumnStatistics:
        """The statistics that `moments` hold. Every column counts as stored in all `rows`."""
        squares = np.maximum(moments.scatter.diagonal(), 0)
        return ColumnStatistics(moments.weight, moments.mean, squares, rows, np.full(len(squares), float(rows)))

    def merge(self, later: ColumnStatistics) -> ColumnStatistics:  # type: ignore[override]
        both = super().merge(later)
        rows = self.rows + later.rows
        touched = self.touched + later.touched
        return ColumnStatistics(both.weight, both.mean, both.squares, rows, touched)

    def placed(self, places: Codes, width: int) -> ColumnStatistics:
        """These statistics as part of a wider design whose other columns are zero in these rows."""
        wider = np.zeros((3, width))
        wider[:, places] = self.mean, self.squares, self.touched
        return ColumnStatistics(self.weight, wider[0], wider[1], self.rows, wider[2])


def whole_columns(layout: Layout) -> Mask:
    """The columns of X that are stored in full. Only they can be shifted: a large factor's would lose their zeros."""
    whole = np.ones(layout.width, dtype=bool)
    for block in layout.blocks if layout.vector_counts[1] else ():
        whole[block.start : block.start + block.width] = block.is_dense
    return whole
