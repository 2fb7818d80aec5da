"""The studentised range, by quadrature: the spread of k normal means over an estimate of their standard error."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from lineal.lazy import special
from lineal.numerics.arrays import Array

_Z = np.linspace(-9, 9, 181)  # The trapezoid rule converges fast on smooth functions that vanish at both ends.


def range_p_value(q: float, k: int, df: float) -> float:
    """P(range > q s), where s² is χ²/df."""
    return studentised(lambda w: _tail(w, k), q, df)


def studentised(tail: Callable[[Array], Array], q: float, df: float) -> float:
    """P(W > q s), from the `tail` of a W that is independent of s."""
    if np.isnan(q) or not df > 0:
        return np.nan
    if df > 1e7:
        return float(tail(np.array([q]))[0])
    width = 1 / np.sqrt(2 * df)  # Of log s.
    logs = np.arange(-9 * width - 36 / df, 9 * width, min(width / 2, 0.08))
    density = np.exp(df * (logs - np.expm1(2 * logs) / 2))
    return min(float(tail(q * np.exp(logs)) @ density / density.sum()), 1.0)


@lru_cache(maxsize=256)
def range_quantile(level: float, k: int, df: float) -> float:
    """The quantile of the studentised range. It lies between the quantile for one pair and Bonferroni's for all."""
    if not df > 0:
        return np.nan
    from scipy.optimize import brentq

    low, high = -np.sqrt(2) * special.stdtrit(df, (1 - level) / np.array([2, k * (k - 1)]))
    return float(brentq(lambda q: range_p_value(q, k, df) - (1 - level), 0.99 * low, 1.01 * high, xtol=1e-11))


def _tail(w: Array, k: int) -> Array:
    """P(range > w) = k ∫ φ(z) [Φ(z)^(k-1) - (Φ(z) - Φ(z - w))^(k-1)] dz, where z is the largest."""
    below = special.ndtr(_Z)
    with np.errstate(divide="ignore"):
        some_lower = -np.expm1((k - 1) * np.log1p(-np.minimum(special.ndtr(_Z - w[:, None]) / below, 1)))
    density = np.exp(-(_Z**2) / 2) * below ** (k - 1)
    return some_lower @ density / density.sum()
