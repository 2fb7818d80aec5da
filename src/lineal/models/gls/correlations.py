"""Correlation as a function of the distance between two times, in parameters that need no bounds."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lineal.numerics.arrays import Array
from lineal.schema import saved

_COMPLEX_STEP = 1e-30
_STEP = 1e-5


@dataclass(frozen=True, eq=False)
class Correlation(ABC):
    """Derivatives come from the complex step (Squire and Trapp 1998), where a subclass does not give its own."""

    count = 1  # Of parameters.

    @abstractmethod
    def start(self, neighbours: float) -> Array:
        """Parameters at which neighbouring rows have about this correlation."""

    def table(self, theta: Any) -> Any:
        """The correlation at distances 0, 1, 2 and so on, for each row of parameters. The last holds from there on."""
        raise NotImplementedError

    def at(self, theta: Array, distance: Array) -> Array:
        return self._looked_up(self.table(theta[None])[0], distance)

    def slopes(self, theta: Array, distance: Array) -> Array:
        """The derivatives of `at`, with a first axis for the parameters."""
        return self._looked_up(self._jacobian(theta[None])[0], distance)

    def curvature(self, theta: Array, distance: Array, weights: Array) -> Array:
        """The Hessian of the weighted sum of `at`."""
        steps = _STEP * np.eye(len(theta))
        second = (self._jacobian(theta + steps) - self._jacobian(theta - steps)) / (2 * _STEP)
        size = second.shape[-1]
        return second @ np.bincount(np.minimum(distance, size - 1).astype(int).ravel(), weights.ravel(), size)

    def _jacobian(self, points: Array) -> Array:
        count = points.shape[1]
        moved = points[:, None] + 1j * _COMPLEX_STEP * np.eye(count)
        return np.reshape(self.table(moved.reshape(-1, count)).imag / _COMPLEX_STEP, (len(points), count, -1))

    @staticmethod
    def _looked_up(table: Array, distance: Array) -> Array:
        return table.take(distance.astype(int, copy=False), axis=-1, mode="clip")


@saved("gls.compound_symmetry", "least")
@dataclass(frozen=True, eq=False)
class CompoundSymmetry(Correlation):
    """One correlation for all pairs. It lies above `least`, which is −1/(m − 1) for the m rows of the largest group."""

    least: float

    def start(self, neighbours: float) -> Array:
        share = max((neighbours - self.least) / (1 - self.least), -self.least / 4)
        return np.array([np.log(share / (1 - share))])

    def table(self, theta: Any) -> Any:
        rho = self.least + (1 - self.least) / (1 + np.exp(-theta))
        return np.hstack([np.ones_like(rho), rho])


@saved("gls.toeplitz", "count")
@dataclass(frozen=True, eq=False)
class Toeplitz(Correlation):
    """A correlation for each distance. They come from partial autocorrelations, and so are positive definite."""

    count: int = 1

    def start(self, neighbours: float) -> Array:
        return np.append(np.arctanh(neighbours), np.zeros(self.count - 1))

    def table(self, theta: Any) -> Any:
        """Durbin and Levinson's recursion, run from the partial autocorrelations to the correlations."""
        partial = np.tanh(theta)
        rho = np.ones((len(theta), self.count + 1), dtype=theta.dtype)
        weights, unexplained = np.zeros_like(partial), 1
        for k in range(self.count):
            earlier = weights[:, :k]
            rho[:, k + 1] = (earlier * rho[:, k:0:-1]).sum(axis=1) + partial[:, k] * unexplained
            weights[:, :k] = earlier - partial[:, k, None] * earlier[:, ::-1]
            weights[:, k] = partial[:, k]
            unexplained = unexplained * (1 - partial[:, k] ** 2)
        return rho


@saved("gls.autoregressive")
@dataclass(frozen=True, eq=False)
class Autoregressive(Correlation):
    """ρ to the power of a whole number of steps, with ρ = tanh θ of either sign."""

    def start(self, neighbours: float) -> Array:
        return np.array([np.arctanh(neighbours)])

    def at(self, theta: Array, distance: Array) -> Array:
        return _tabulated(lambda d: np.tanh(theta[0]) ** d, distance)

    def slopes(self, theta: Array, distance: Array) -> Array:
        rho, rate = np.tanh(theta[0]), np.cosh(theta[0]) ** -2
        return _tabulated(lambda d: rate * d * rho ** np.maximum(d - 1, 0), distance)[None]

    def curvature(self, theta: Array, distance: Array, weights: Array) -> Array:
        rho, rate = np.tanh(theta[0]), np.cosh(theta[0]) ** -2
        second = _tabulated(lambda d: rate * d * (rate * (d - 1) * rho ** np.maximum(d - 2, 0) - 2 * rho**d), distance)
        return np.array([[(second * weights).sum()]])


@saved("gls.exponential")
@dataclass(frozen=True, eq=False)
class Exponential(Correlation):
    """AR(1) in continuous time: ρ to the power of any distance, with ρ = exp(−exp θ) above zero."""

    def start(self, neighbours: float) -> Array:
        return np.array([np.log(-np.log(neighbours if neighbours > 0.05 else 0.05 * 1e-3 ** -min(neighbours, 0)))])

    def at(self, theta: Array, distance: Array) -> Array:
        return np.asarray(np.exp(-distance * np.exp(theta[0])))

    def slopes(self, theta: Array, distance: Array) -> Array:
        return np.asarray(-distance * np.exp(theta[0]) * self.at(theta, distance))[None]

    def curvature(self, theta: Array, distance: Array, weights: Array) -> Array:
        return np.array([[(self.slopes(theta, distance)[0] * (1 - distance * np.exp(theta[0])) * weights).sum()]])


def _tabulated(function: Callable[[Any], Array], distance: Any) -> Array:
    """`function(distance)`, from a table if the distances are a few whole numbers."""
    if distance.dtype.kind == "i" and (most := distance.max(initial=0)) < distance.size:
        return np.asarray(function(np.arange(most + 1))[distance])
    return function(distance)
