"""How much each row moves a least-squares fit, without fitting again (Belsley, Kuh and Welsch 1980)."""

import numpy as np

from lineal.inference.covariance.regression import LEVERAGE_ONE
from lineal.numerics.arrays import Array


def standardised(leverage: Array, residual: Array, sigma: Array | float, rank: int) -> dict[str, Array]:
    """The diagnostics of `augment`. `residual` is already multiplied by the root of the row's weight."""
    room = _room(leverage)
    ratio = residual / np.sqrt(room) / np.where(np.greater(sigma, 0), sigma, np.nan)
    return {"leverage": leverage, "std_residual": ratio, "cooks_d": ratio**2 * leverage / room / (rank or np.nan)}


def studentised(std_residual: Array, df_resid: float) -> Array:
    """Each residual over its standard error in a fit without its row; NaN where that fit is exact."""
    left = df_resid - std_residual**2
    return std_residual * np.sqrt(max(df_resid - 1, 0) / np.where(left > 1e-10 * df_resid, left, np.nan))


def deletion_effects(leverage: Array, student_residual: Array, pulls: Array) -> tuple[Array, Array]:
    """DFFITS and DFBETAS. A row of `pulls` is √w (X'WX)⁻¹x, with each entry over the root of the inverse's diagonal."""
    scaled = student_residual / np.sqrt(_room(leverage))
    return scaled * np.sqrt(leverage), pulls * scaled[:, None]


def _room(leverage: Array) -> Array:
    return np.where(leverage < LEVERAGE_ONE, 1 - leverage, np.nan)
