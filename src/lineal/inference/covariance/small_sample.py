"""The small-sample corrections of the sandwich covariances.

Each takes numbers for one fit, or arrays with an entry for each of many fits.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from lineal.numerics.arrays import Array

LEVERAGE_ONE = 1 - 1e-10  # A leverage from here up is 1 but for rounding.
LEVERAGE_POWERS = {"HC2": 0.5, "HC3": 1}  # Each residual is divided by 1 - h to this power.


def hc1_factor(n: Any, df_resid: Any) -> Any:
    """n/(n - k), by which HC1 and the cosine estimator multiply the meat."""
    return n / df_resid


def residual_factor(n: Any, df_resid: Any) -> Any:
    """(n - 1)/(n - k), the part of CR1's factor that allows for the fitted coefficients."""
    return (n - 1) / df_resid


def cr1_factor(clusters: Any, for_residuals: Any = 1.0) -> Any:
    """G/(G - 1) times the `residual_factor`. It stays finite for a single cluster, which is refused elsewhere."""
    return for_residuals * clusters / np.maximum(clusters - 1, 1)


def one_minus_leverage(leverage: Array, at_one: float = np.inf) -> Array:
    """1 - h, with `at_one` where the leverage is 1. By default, dividing by it then gives zero."""
    return np.where(leverage < LEVERAGE_ONE, 1 - leverage, at_one)
