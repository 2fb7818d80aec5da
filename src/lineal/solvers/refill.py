"""Filling missing values anew within a split of a cross-validation, so that held-out rows give no part of the value.

`missing="fill"` puts the mean of all rows in a column x, and adds its indicator m. With the mean of the training rows
the column would be x + gap·m. That is a linear map of the columns, so no split needs to read the rows again.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lineal.formula.encoding import Encoding
from lineal.numerics.arrays import Array, Codes
from lineal.numerics.double_double import to_float
from lineal.solvers.moments import Moments


class Refill(NamedTuple):
    """For each column: the place of its indicator, and the change in the value that fills it, which may be zero."""

    indicator: Codes
    gap: Array

    @staticmethod
    def of(encoding: Encoding, mean: Array, variance: Array, first: int) -> tuple[Refill | None, Array]:
        """The map for training rows with these means and variances, if any is needed, and the variances after it.

        `first` is the place among them of the first column after the intercept.
        """
        if not encoding.fills or not encoding.fills.gapped:
            return None, variance
        place = {name: j for j, name in enumerate(encoding.fixed.names[encoding.fixed.intercept :], first)}
        indicator, gap = np.arange(len(mean)), np.zeros(len(mean))
        for marker, name in encoding.fills.indicators.items():
            if (j := place.get(name)) is not None and mean[place[marker]] < 1 - 1e-9:
                indicator[j] = place[marker]
                gap[j] = (mean[j] - encoding.fills.values[name]) / (1 - mean[place[marker]])
        left = variance - gap**2 * variance[indicator]
        gap[left <= 1e-8 * variance] = 0.0  # The column would be constant but for rounding.
        return Refill(indicator, gap), np.where(gap == 0, variance, left)

    def applied(self, values: Any, columns: Codes | slice = slice(None)) -> Any:
        """Anything linear in the columns, with a row for each: their values, their means or their scores."""
        gap = self.gap[columns]
        return values[columns] + values[self.indicator[columns]] * (gap if values.ndim == 1 else gap[:, None])

    def moments(self, moments: Moments) -> Moments:
        gram = self.applied(self.applied(to_float(moments.gram)).T)
        return replace(moments, shift=self.applied(moments.shift), gram=gram)

    def original(self, coef: Array) -> Array:
        """The coefficients of the original columns that give the same fits. Both have a row for each column."""
        moved = coef.copy()
        np.add.at(moved, self.indicator, (coef.T * self.gap).T)
        return moved
