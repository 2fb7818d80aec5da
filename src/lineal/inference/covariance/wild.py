"""The draws of a restricted wild bootstrap, kept in a form that tests any value of each coefficient."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lineal.numerics.arrays import Array, Mask
from lineal.schema import saved

_TIE = 1 - 1e-9  # Draws that give every cluster the same weight repeat the observed statistic.


@saved("wild_draws", "terms")
@dataclass(frozen=True, eq=False)
class WildDraws:
    """Where the value imposed has the statistic t, a draw's is (a + bt)/√(c + 2dt + et²).

    MacKinnon (2023), Fast cluster bootstrap methods for linear regression models.
    """

    terms: Array  # a to e, each as coefficients × draws.

    def p_value(self, statistic: Array) -> Array:
        (a, b, c, d, e), t = self.terms, statistic[:, None]
        beyond = np.square(a + b * t) >= _TIE * t**2 * (c + t * (2 * d + e * t))
        return np.where(np.isnan(statistic), np.nan, (1 + beyond.sum(axis=1)) / (1 + beyond.shape[1]))

    def critical(self, level: float, sign: int) -> Array:
        """The statistic of this sign at which the test begins to reject; infinite where it never does."""

        def accepts(size: Array) -> Mask:
            return np.asarray(self.p_value(sign * size) > 1 - level + 1e-12)

        low, high = np.zeros(self.terms.shape[1]), np.ones(self.terms.shape[1])
        while (widen := accepts(high) & (high < 1e6)).any():
            low, high = np.where(widen, high, low), np.where(widen, 1.25 * high, high)
        unbounded = accepts(high)
        for _ in range(40):
            middle = (low + high) / 2
            inside = accepts(middle)
            low, high = np.where(inside, middle, low), np.where(inside, high, middle)
        return sign * np.where(unbounded, np.inf, high)
