"""Tail areas and quantiles, from `scipy.special`: `scipy.stats` takes a second to import."""

from typing import Any

import numpy as np

from lineal.errors import LinealError
from lineal.lazy import special
from lineal.numerics.arrays import Array


def t_p_value(statistic: Array | float, df: Array | float) -> Any:
    """The two-sided tail of Student's t; the normal's where `df` is infinite."""
    return 2 * special.stdtr(df, -np.abs(statistic))


def t_multiplier(level: float, df: Array | float) -> Any:
    """How many standard errors lie on each side of an interval at `level`."""
    check_level(level)
    return -special.stdtrit(df, (1 - level) / 2)


def f_p_value(statistic: Array | float, df: Array | float, df_resid: Array | float) -> Any:
    """The upper tail of F; of χ²/df where `df_resid` is infinite."""
    finite = special.fdtrc(df, df_resid, statistic)
    return np.where(np.isinf(df_resid), special.chdtrc(df, np.multiply(df, statistic)), finite)[()]


def check_level(level: float) -> None:
    if not isinstance(level, int | float | np.floating) or not 0 < level < 1:
        raise LinealError(f"level must lie between 0 and 1, such as 0.95; got {level!r}.")
