"""The losses of M-estimation, as functions of u, a residual over the scale.

Each has a score ψ(u), the weight ψ(u)/u, which is 1 at zero, and the curvature ψ'(u).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lineal.numerics.arrays import Array

NORMAL_MEDIAN = 0.6745  # The median size of a standard normal variable.


@dataclass(frozen=True)
class Bisquare:
    """Tukey's loss, which is flat beyond `limit`, so that the rows there have no say."""

    limit: float

    def loss(self, u: Array) -> Array:
        """ρ(u), which rises from 0 to 1."""
        root = self._root_of_weight(u)
        return 1 - root * root * root

    def weight(self, u: Array) -> Array:
        root = self._root_of_weight(u)
        return np.square(root, out=root)

    def curvature(self, u: Array) -> Array:
        root = self._root_of_weight(u)
        return root * (5 * root - 4)

    def total_and_slope(self, u: Array, counts: Array) -> tuple[Array, Array]:
        """Σρ(u) along the last axis, and Σuρ'(u), the rate at which that falls as the log of the scale rises."""
        root = self._root_of_weight(u)
        weight = root * root
        cubes = np.multiply(weight, root, out=root) @ counts
        return counts.sum() - cubes, 6 * (weight @ counts - cubes)

    def _root_of_weight(self, u: Array) -> Array:
        """1 - (u/limit)², or zero beyond the limit."""
        share: Array = u.clip(-self.limit, self.limit)
        share /= self.limit
        share *= share
        return np.subtract(1, share, out=share)


@dataclass(frozen=True)
class Huber:
    """Huber's loss, which is a square up to `limit` and a line beyond."""

    limit: float

    def weight(self, u: Array) -> Array:
        return np.asarray(self.limit / np.maximum(np.abs(u), self.limit))

    def curvature(self, u: Array) -> Array:
        return (np.abs(u) <= self.limit).astype(float)


Loss = Bisquare | Huber

RESISTANT = Bisquare(1.54764)  # Its mean is ½ for normal errors, so its S-estimate withstands half of the rows.
EFFICIENT = Bisquare(4.685061)  # This and the next have 95% of the efficiency of least squares for normal errors.
HUBER = Huber(1.345)
