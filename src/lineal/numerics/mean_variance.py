"""Weighted means and variances, which keep their digits and can be merged."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lineal.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class MeanVariance:
    """The total weight of some rows, and each column's weighted mean and sum of squares about that mean."""

    weight: float
    mean: Array
    squares: Array

    @staticmethod
    def of(columns: Array, weights: Array | None = None) -> MeanVariance:
        """From an array with a vector per column, so that its last axis runs over the rows."""
        if weights is None:
            weights = np.ones(columns.shape[-1])
        return centre(np.array(columns, dtype=float), weights)

    def merge(self, later: MeanVariance) -> MeanVariance:
        """Those of both sets of rows, by the update of Chan, Golub and LeVeque (1979)."""
        weight = self.weight + later.weight
        share = later.weight / (weight or 1.0)
        gap = later.mean - self.mean
        squares = self.squares + later.squares + gap**2 * (self.weight * share)
        return MeanVariance(weight, self.mean + gap * share, squares)

    @property
    def variance(self) -> Array:
        """The variance with the total weight as its divisor."""
        return self.squares / self.weight

    def mean_squares(self, about: Array | float) -> Array:
        """The mean squared distance from another point than the mean."""
        return self.variance + np.square(self.mean - about)


def centre(columns: Array, weights: Array) -> MeanVariance:
    """Subtract each column's mean in place. The last axis runs over the rows.

    Measuring from the heaviest row leaves a column that is constant in the rows with weight exactly zero there.
    """
    weight = float(weights.sum())
    origin = columns[..., weights.argmax()].copy()
    columns -= origin[..., None]
    gap = np.asarray(columns @ weights / (weight or 1.0))
    columns -= gap[..., None]
    return MeanVariance(weight, origin + gap, np.einsum("...i,...i,i->...", columns, columns, weights))
