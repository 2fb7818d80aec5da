"""Whether neighbouring residuals correlate more than fitting the model would make them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lineal.inference.checks import orthonormal, residualised
from lineal.inference.covariance.imbens_kolesar import intraclass_correlation
from lineal.numerics.arrays import Array, Codes, Mask

_FEWEST_PAIRS = 7


class SerialCorrelation(NamedTuple):
    durbin_watson: float
    correlation: float  # Beyond what the fit implies, and given the predictors.
    z: float  # Standard normal if the errors are independent.


@dataclass(frozen=True, eq=False)
class Series:
    """Residuals in order within their series, and orthonormal columns to which they are orthogonal.

    A column of `own` stands for one column in each series, such as its intercept. Those of `shared` span all series.
    """

    codes: Codes
    residual: Array
    own: Array
    shared: Array

    @staticmethod
    def of(codes: Codes, residual: Array, effects: Array, Z: Array) -> Series:
        """`codes` rise from 0. Each series has its own coefficients for the `effects`, and all have the same for Z."""
        own: list[Array] = []
        starts = np.flatnonzero(np.diff(codes, prepend=-1))

        def within(values: Array) -> Array:
            for column in own:
                values = values - column * np.add.reduceat(column * values, starts, axis=-1).take(codes, axis=-1)
            return values

        for column in effects.T:
            left = within(within(column))
            squares = np.bincount(codes, left**2)
            is_new = squares > 1e-20 * np.bincount(codes, column**2)
            own.append(left / np.sqrt(np.where(is_new, squares, np.inf))[codes])
        left = within(Z.T)
        shared = orthonormal(left[np.vecdot(left, left) > 1e-16 * np.vecdot(Z.T, Z.T)].T)
        return Series(codes, residualised(within(residual), shared), np.reshape(own, (-1, len(codes))).T, shared)

    def correlation(self, pairs: Mask, is_variance_equal: bool) -> SerialCorrelation | None:
        """The test on some `pairs` of a row and the next; None if they cannot tell.

        With M the projection that leaves the residuals e, and A the pairs' symmetric matrix, e'Ae / e'e has the exact
        mean and variance of Durbin and Watson (1950). As in the test of Breusch (1978) and Godfrey (1978), only the
        part of the lagged residual that the predictors leave counts, so a lagged response hides nothing.
        """
        e, count = self.residual, int(pairs.sum())
        df = len(e) - np.square(self.own).sum() - self.shared.shape[1]
        if count < _FEWEST_PAIRS or df < 4 or not (squares := e @ e):
            return None
        trace, trace_of_square = self._traces(pairs)
        variance = 2 * (df * trace_of_square - trace**2) / (df**2 * (df + 2))
        if variance * df**2 < 1:
            return None
        lagged = np.append(0, e[:-1] * pairs)
        left = residualised(lagged, self.shared)
        if not left @ left > 1e-12 * squares:
            return None
        unexplained = min((left @ left) / (lagged @ lagged) / (1 - self.shared.shape[1] / len(e)), 1.0)
        excess = (e @ lagged / squares - unexplained * trace / df) / np.sqrt(unexplained)
        correlation = float(np.clip(excess * len(e) / count, -1, 1))
        if not is_variance_equal:
            products = np.square(e * left).sum() / (left @ left * squares / len(e))
            variance *= max(products / (1 + 2 * correlation**2), 1.0)
        steps = np.square(np.diff(e))[pairs].sum() * (len(e) - 1) / count
        return SerialCorrelation(steps / squares, correlation, excess / np.sqrt(variance))

    def _traces(self, pairs: Mask) -> tuple[float, float]:
        """The traces of MA and of its square."""

        def neighbours(vectors: Array) -> Array:
            halves = np.zeros(vectors.shape)
            np.multiply(vectors[:, :-1], half, out=halves[:, 1:])
            halves[:, :-1] += vectors[:, 1:] * half
            return halves

        half = pairs / 2
        own, shared = neighbours(self.own.T), neighbours(self.shared.T)
        starts = np.flatnonzero(np.diff(self.codes, prepend=-1))
        across = shared @ self.shared
        square = half.sum() - 2 * (np.vdot(own, own) + np.vdot(shared, shared)) + np.vdot(across, across)
        for column in self.own.T:
            square += np.square(np.add.reduceat(column * own, starts, axis=1)).sum()
            square += 2 * np.square(np.add.reduceat(column * shared, starts, axis=1)).sum()
        return -float(np.vdot(self.own.T, own) + across.trace()), float(square)


def correlation_within(residual: Array, clusters: Codes) -> float:
    """The mean correlation of two residuals in one cluster, or zero if that is negative."""
    squares, sums = np.array([residual @ residual]), np.bincount(clusters, residual)[None]
    return float(intraclass_correlation(len(residual), squares, sums, np.bincount(clusters).astype(float))[0])


def repeated_pairs_effect(residual: Array, pairs: Mask, clusterings: Sequence[Codes]) -> float:
    """How many times the test's variance grows because many of the pairs join the same two clusters."""
    effect = 1.0
    for clusters in clusterings:
        low, high = np.sort([clusters[:-1][pairs], clusters[1:][pairs]], axis=0)
        repeats = np.unique(low * (clusters.max() + 1) + high, return_counts=True)[1]
        effect += float(repeats @ (repeats - 1) / repeats.sum()) * correlation_within(residual, clusters) ** 2
    return effect
