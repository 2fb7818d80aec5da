"""Whether counts or trials vary more than their family allows, and how.

For a Poisson or binomial row, t = r² - 1 - V'(μ)(y - μ)/V(μ) has mean zero, where r is Pearson's residual (Farrington
1996). Its last term removes most of the noise that small means add to r². Extra variance may be a constant multiple,
which Σt detects, or grow with the row's size, which is its mean or its other trials, and Σ size·t detects (Dean 1992).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lineal.lazy import special
from lineal.numerics.arrays import Array
from lineal.schema import saved
from lineal.solvers.families import Binomial, Family


@saved("overdispersion", "sums")
@dataclass(frozen=True, eq=False)
class Overdispersion:
    """`sums` has a column for each of 1 and the size s. Its rows are their sums with 1, s, t, and Var t times each."""

    sums: Array

    @staticmethod
    def of(family: Family, y: Array, mean: Array, weights: Array | None, counts: Array | None) -> Overdispersion:
        prior = 1.0 if weights is None else weights
        error, variance = y - mean, np.maximum(family.variance(mean), 1e-100)
        t = error * (prior * error - family.variance_slope(mean)) / variance - 1
        each = np.ones(len(y)) if counts is None else counts
        if isinstance(family, Binomial):
            size = np.maximum(prior - np.ones(len(y)), 0)
            each = each * (size > 0)
            noise = each * 2 * size / (size + 1)
        else:
            size, noise = prior * mean, 2 * each
        sized = each * size
        sums = [[each.sum(), sized.sum()], [sized.sum(), sized @ size], [each @ t, sized @ t]]
        return Overdispersion(np.array([*sums, [noise.sum(), noise @ size**2]]))

    def merge(self, later: Overdispersion) -> Overdispersion:
        return Overdispersion(self.sums + later.sums)

    def test(self, parameters: float) -> tuple[float, float]:
        """The greater of the two estimates of the variance's ratio to the family's, and a p-value for both together."""
        (rows, _), excess = self.sums[0], self._excess(parameters)
        if not rows > parameters:
            return np.nan, np.nan
        ratios = 1 + excess / self.sums[0]
        df = 2 * self.sums[0] ** 2 / self.sums[3] * (1 - parameters / rows)  # Satterthwaite's, for a sum of squares.
        return float(ratios.max()), float(min(2 * special.chdtrc(df, df * np.maximum(ratios, 0)).min(), 1))

    def growth(self, parameters: float) -> tuple[float, float]:
        """The a and b, neither below zero, for which the variance is nearest to 1 + a + b·size times the family's."""
        gram, excess = self.sums[:2], np.maximum(self._excess(parameters), 0)
        if np.linalg.det(gram) > 1e-9 * gram[0, 0] * gram[1, 1]:
            a, b = np.linalg.solve(gram, excess)
            if a < 0:
                return 0.0, float(excess[1] / gram[1, 1])
            if b >= 0:
                return float(a), float(b)
        return float(excess[0] / gram[0, 0]), 0.0

    def _excess(self, parameters: float) -> Array:
        """The sums of t as they would be about the true means, from which the fitted ones take a share."""
        left = max(1 - parameters / max(self.sums[0, 0], 1), 1e-9)
        return np.asarray((self.sums[2] + self.sums[0]) / left - self.sums[0])
