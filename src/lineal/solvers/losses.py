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
        room = self._room(u)
        return 1 - room * room * room

    def weight(self, u: Array) -> Array:
        room = self._room(u)
        room *= room
        return room

    def curvature(self, u: Array) -> Array:
        room = self._room(u)
        return room * (5 * room - 4)

    def loss_slope(self, u: Array) -> Array:
        """uρ'(u), the rate at which the loss falls as the log of the scale rises."""
        room = self._room(u)
        return 6 * (1 - room) * room * room

    def _room(self, u: Array) -> Array:
        """1 - (u/limit)², or zero beyond the limit."""
        room: Array = np.clip(u, -self.limit, self.limit)
        room /= self.limit
        room *= room
        return np.subtract(1, room, out=room)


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
