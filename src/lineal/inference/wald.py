"""Wald tests of linear combinations of coefficients: the one place where a contrast meets its covariance."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lineal.inference.coefficients import Coefficients, wald_table
from lineal.lazy import cached_property
from lineal.numerics.arrays import Array, Mask
from lineal.numerics.distributions import f_p_value
from lineal.numerics.double_double import Real, to_double_double, to_float
from lineal.numerics.matrix import Matrix

_SINGULAR = 1e-7  # A root taken from a singular covariance has noise of about this share.


class FTest(NamedTuple):
    statistic: float
    df: int
    df_resid: float
    p_value: float


@dataclass(frozen=True)
class Wald:
    """One outcome's coefficients, and its model's rules. A contrast is a row with an entry per coefficient."""

    coefficients: Coefficients
    df: Callable[[Array], float]
    scale: Callable[[Array], float]  # Small-sample methods multiply F by this.
    unit_root: Real | None = None  # The covariance's root, were the errors classical and of variance 1.

    def times(self, contrasts: Array, centred: Real) -> Array:
        """The contrasts, moved to the columns' means, times a vector or matrix in those coordinates."""
        x_center, width = self.coefficients.x_center, contrasts.shape[1]
        if not self.coefficients.is_extended:
            return np.asarray((contrasts - contrasts[:, :1] * x_center) @ to_float(centred))
        moved = contrasts - to_double_double(contrasts[:, :1]) * x_center[None, :]
        return to_float(Matrix(moved.T, np.arange(width), np.empty((0, len(contrasts)), dtype=int), width) @ centred)

    def estimate(self, contrasts: Array) -> Array:
        return self.times(contrasts, self.coefficients.coef) + contrasts[:, :1].sum(axis=1) * self.coefficients.y_center

    def estimable(self, contrasts: Array) -> Mask:
        """Which contrasts have the same value whichever of the dependent columns is left out."""
        null, lengths = self.coefficients.null_space, self.coefficients.lengths
        if null is None or lengths is None:
            return np.ones(len(contrasts), dtype=bool)
        size = np.linalg.norm(contrasts / np.where(lengths > 0, lengths, np.inf), axis=1)
        allowed = 1e-7 * np.abs(contrasts) @ np.abs(null) + 1e-12 * np.outer(size, lengths @ np.abs(null))
        return np.asarray((np.abs(self.times(contrasts, null)) <= allowed).all(axis=1))

    def each(self, contrasts: Array, constants: Array, level: float, valid: Mask) -> dict[str, Array]:
        """The columns of `tidy` for each contrast plus its constant; NaN where it is not `valid`."""
        estimate = np.where(valid, self.estimate(contrasts) + constants, np.nan)
        if self.coefficients.root is None:
            return {"estimate": estimate}
        known = valid & self.coefficients.has_error(contrasts)
        std_error = np.where(known, np.linalg.norm(self.times(contrasts, self.coefficients.root), axis=1), np.nan)
        df = [self.df(row[None]) if error > 0 else np.nan for row, error in zip(contrasts, std_error, strict=True)]
        table = wald_table(estimate, std_error, np.array(df, dtype=float), level)
        return table | {name: np.where(std_error == 0, estimate, table[name]) for name in ("conf_low", "conf_high")}

    def joint(self, contrasts: Array, constants: Array | None = None) -> FTest:
        """That all these independent contrasts, plus their constants, are zero. NaN if their covariance is singular."""
        q, root = len(contrasts), self.coefficients.root
        assert root is not None
        undefined = FTest(np.nan, q, np.nan, np.nan)
        if not 0 < q <= root.shape[1] or not self.coefficients.has_error(contrasts).all():
            return undefined
        contrast_root = self.times(contrasts, root)
        if not np.isfinite(contrast_root).all() or not contrast_root.any(axis=1).all():
            return undefined
        # First undo the design's own collinearity, so that what is left is the covariance's.
        if self.unit_root is None:
            mix: Array = np.diag(1 / np.linalg.norm(contrast_root, axis=1))
        else:
            mix = _orthonormalising(self.times(contrasts, self.unit_root))
        mixed = mix @ contrasts
        axes, lengths = _principal_axes(self.times(mixed, root))
        if lengths[-1] <= _SINGULAR * max(lengths[0], self._typical_error):
            return undefined
        values = self.estimate(mixed) + (0 if constants is None else mix @ constants)
        z = values @ axes / lengths
        statistic = float(z @ z / q * self.scale(contrasts))
        df = self.df(contrasts)
        return FTest(statistic, q, df, float(f_p_value(statistic, q, df)))

    def sum_of_squares(self, contrasts: Array) -> float:
        """How much the residual sum of squares would grow, were the contrasts held at zero."""
        if self.unit_root is None or not len(contrasts):
            return np.nan
        if len(contrasts) > 1:  # Doing it twice keeps the digits of nearly dependent contrasts.
            contrasts = _orthonormalising(self.times(contrasts, self.unit_root)) @ contrasts
        z = _orthonormalising(self.times(contrasts, self.unit_root)) @ self.estimate(contrasts)
        return float(z @ z)

    @cached_property
    def _typical_error(self) -> float:
        """The size of the standard error of a contrast whose image under `unit_root` has length 1."""
        if self.unit_root is None or self.coefficients.root is None:
            return 1.0
        actual, unit = (np.linalg.norm(to_float(root), axis=1) for root in (self.coefficients.root, self.unit_root))
        return float((actual[unit > 0] / unit[unit > 0]).max())


def _orthonormalising(rows: Array) -> Array:
    """The matrix whose product with these independent rows has orthonormal rows."""
    if len(rows) == 1:
        return np.asarray(1 / np.sqrt(rows @ rows.T))
    return np.linalg.inv(np.linalg.qr(rows.T, mode="r")).T


def _principal_axes(rows: Array) -> tuple[Array, Array]:
    """The left singular vectors, and the singular values in falling order."""
    if len(rows) == 1:
        return np.ones((1, 1)), np.sqrt(np.vecdot(rows, rows))
    axes, lengths, _ = np.linalg.svd(rows, full_matrices=False)
    return axes, lengths
