"""The largest absolute value among correlated t statistics, which is the distribution behind Dunnett's adjustment.

Where each correlation is a product λᵢλⱼ, as for independent groups and one control, the tail is a double integral
(Dunnett 1955). Other correlations take the nearest such products (Hsu 1992). What is then left is corrected by
integrating both along the same fixed set of directions.
"""

import numpy as np

from lineal.lazy import special
from lineal.numerics.arrays import Array
from lineal.numerics.studentised_range import studentised

_Z = np.arange(-14, 14.01, 0.1)
_W = np.linspace(0, 9, 181)
_DIRECTIONS = 2**17
_MOST_CORRECTED = 64


class LargestT:
    """The distribution of the largest |t| among statistics with this correlation matrix."""

    def __init__(self, correlation: Array) -> None:
        from scipy.interpolate import CubicSpline

        self.size = len(correlation)
        loadings = _loadings(correlation)
        tail = _one_factor_tail(loadings)
        nearest = np.outer(loadings, loadings) + np.diag(1 - loadings**2)
        if np.abs(nearest - correlation).max() > 1e-6 and self.size <= _MOST_CORRECTED:
            tail *= _tail_by_directions(correlation) / _tail_by_directions(nearest)
        self._multiple = CubicSpline(_W, tail / (2 * special.ndtr(-_W)))  # Of one statistic's tail.

    def p_value(self, t: float, df: float) -> float:
        return studentised(self._normal_tail, abs(t), df)

    def quantile(self, level: float, df: float) -> float:
        """The quantile of the largest |t|. It lies between that for one statistic and Bonferroni's for all."""
        if not df > 0:
            return np.nan
        from scipy.optimize import brentq

        low, high = -special.stdtrit(df, (1 - level) / np.array([2, 2 * self.size]))
        return float(brentq(lambda t: self.p_value(t, df) - (1 - level), 0.99 * low, 1.01 * high, xtol=1e-10))

    def _normal_tail(self, w: Array) -> Array:
        multiple = np.clip(self._multiple(np.minimum(w, _W[-1])), 1, self.size)
        return np.asarray(multiple * 2 * special.ndtr(-w))


def _loadings(correlation: Array) -> Array:
    """The λ whose products are nearest to the correlations, by least squares in each in turn."""
    others = correlation - np.eye(len(correlation))
    values, axes = np.linalg.eigh(others)
    loadings: Array = axes[:, -1] * np.sqrt(max(values[-1], 0))
    for _ in range(200):
        before = loadings.copy()
        for j, row in enumerate(others):
            loadings[j] = 0
            loadings[j] = np.clip(row @ loadings / max(loadings @ loadings, 1e-300), -0.995, 0.995)
        if np.abs(loadings - before).max() < 1e-10:
            break
    return loadings


def _one_factor_tail(loadings: Array) -> Array:
    """P(max |Z| > w) at each of `_W`. Given their common part z, the statistics are independent."""
    log_inside = np.zeros((len(_W), len(_Z)))
    for loading, count in zip(*np.unique(np.abs(loadings).round(9), return_counts=True), strict=True):
        outside = sum(special.ndtr((sign * loading * _Z - _W[:, None]) / np.sqrt(1 - loading**2)) for sign in (1, -1))
        with np.errstate(divide="ignore"):
            log_inside += count * np.log1p(-np.minimum(outside, 1))
    density = np.exp(-(_Z**2) / 2)
    return np.asarray(-np.expm1(log_inside) @ density / density.sum())


def _tail_by_directions(correlation: Array) -> Array:
    """The same tail for any correlation. Along a direction, the squared distance from the origin is χ²."""
    values, axes = np.linalg.eigh(correlation)
    draws = np.random.default_rng(0).standard_normal((_DIRECTIONS, len(values)))
    largest = np.abs(draws @ (axes * np.sqrt(values.clip(0)) @ axes.T)).max(axis=1) / np.linalg.norm(draws, axis=1)
    counts, edges = np.histogram(largest, 512)
    middles = (edges[1:] + edges[:-1]) / 2
    return np.asarray(special.chdtrc(len(values), np.square(_W[:, None] / middles)) @ counts / _DIRECTIONS)
