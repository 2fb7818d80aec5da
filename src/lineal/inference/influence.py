"""How much each row moves a least-squares fit, without fitting again (Belsley, Kuh and Welsch 1980)."""

import numpy as np

from lineal.inference.covariance.small_sample import one_minus_leverage
from lineal.numerics.arrays import Array


def standardised(leverage: Array, residual: Array, sigma: Array | float, rank: int) -> dict[str, Array]:
    """The diagnostics of `augment`. `residual` is already multiplied by the root of the row's weight."""
    complement = one_minus_leverage(leverage, at_one=np.nan)
    ratio = residual / np.sqrt(complement) / np.where(np.greater(sigma, 0), sigma, np.nan)
    cooks_d = ratio**2 * leverage / complement / (rank or np.nan)
    return {"leverage": leverage, "std_residual": ratio, "cooks_d": cooks_d}


def studentised(std_residual: Array, df_resid: float) -> Array:
    """Each residual over its standard error in a fit without its row; NaN where that fit is exact."""
    left = df_resid - std_residual**2
    return std_residual * np.sqrt(max(df_resid - 1, 0) / np.where(left > 1e-10 * df_resid, left, np.nan))


def deletion_effects(leverage: Array, student_residual: Array, sensitivities: Array) -> tuple[Array, Array]:
    """DFFITS and DFBETAS.

    A row of `sensitivities` is √w (X'WX)⁻¹x, with each entry over the root of that inverse's diagonal.
    """
    scaled = student_residual / np.sqrt(one_minus_leverage(leverage, at_one=np.nan))
    return scaled * np.sqrt(leverage), sensitivities * scaled[:, None]
