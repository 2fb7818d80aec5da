"""Tail areas and quantiles, from `scipy.special`: `scipy.stats` takes a second to import."""

import functools
from typing import Any

import numpy as np

from lineal.errors import LinealError
from lineal.lazy import special
from lineal.numerics.arrays import Array

_MANY = 6000  # So many statistics with the same degrees of freedom repay a table of their tail.
_PIECES_A_UNIT = 64
_PIECES = 8 * _PIECES_A_UNIT


def t_p_value(statistic: Array | float, df: Array | float) -> Any:
    """The two-sided tail of Student's t; the normal's where `df` is infinite."""
    size = np.abs(statistic)
    if size.size < _MANY:
        return 2 * special.stdtr(df, -size)
    values, counts = np.unique(df, return_counts=True)
    size, dfs = np.broadcast_arrays(size, df)
    common = values[(counts * (size.size // np.size(df)) >= _MANY) & (values >= 1)].tolist()
    if len(common) == len(values) == 1:
        p = _interpolated_tail(size, *common)
    else:
        p = np.full(size.shape, np.nan)
        for each in common:
            p[dfs == each] = _interpolated_tail(size[dfs == each], each)
    if (rest := np.isnan(p)).any():
        p[rest] = 2 * special.stdtr(dfs[rest], -size[rest])
    return p


def _interpolated_tail(size: Array, df: float) -> Array:
    """The two-sided tail to 12 digits or more, and ten times as fast. It is NaN far out in the tail."""
    x = np.fmin(np.log(1 + size) * _PIECES_A_UNIT, _PIECES)
    piece = x.astype(np.int64)
    x -= piece
    highest, *others = _tail_polynomials(df)
    log_p = highest.take(piece, mode="clip")
    for coefficients in others:
        log_p *= x
        log_p += coefficients.take(piece, mode="clip")
    return np.asarray(np.exp(log_p, out=log_p))


@functools.lru_cache(maxsize=64)
def _tail_polynomials(df: float) -> Array:
    """log p as a quintic on each piece of log(1 + |t|), through Chebyshev points. A row for each power, falling."""
    nodes = (1 - np.cos(np.linspace(0, np.pi, 6))) / 2
    p = 2 * special.stdtr(df, -np.expm1((nodes[:, None] + np.arange(_PIECES + 1)) / _PIECES_A_UNIT))
    p[:, -1] = 0
    log_p = np.log(np.where(p > 1e-200, p, np.nan))
    return np.vstack([np.linalg.inv(np.vander(nodes))[:-1] @ (log_p - log_p[0]), log_p[0]])


def t_multiplier(level: float, df: Array | float) -> Any:
    """How many standard errors lie on each side of an interval at `level`."""
    check_level(level)
    tail = (1 - level) / 2
    if not isinstance(df, np.ndarray) or df.size <= 32:
        return -special.stdtrit(df, tail)
    values = np.unique(df)
    if len(values) < 1000 or values[0] < 1 or not 0.5 <= level <= 0.99:
        return -special.stdtrit(values, tail)[values.searchsorted(df)]
    # Its logarithm is so smooth in 1/df that this polynomial gives 13 digits.
    log_multiplier = np.polynomial.Chebyshev.interpolate(lambda u: np.log(-special.stdtrit(1 / u, tail)), 32, [0, 1])
    return np.exp(log_multiplier(1 / df))


def f_p_value(statistic: Array | float, df: Array | float, df_resid: Array | float) -> Any:
    """The upper tail of F; of χ²/df where `df_resid` is infinite."""
    finite = special.fdtrc(df, df_resid, statistic)
    return np.where(np.isinf(df_resid), special.chdtrc(df, np.multiply(df, statistic)), finite)[()]


def check_level(level: float) -> None:
    if not isinstance(level, int | float | np.floating) or not 0 < level < 1:
        raise LinealError(f"level must lie between 0 and 1, such as 0.95; got {level!r}.")
