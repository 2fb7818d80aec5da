"""Checks of a fit's assumptions, from mergeable sums over its residuals."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lineal.formula.layout import Layout
from lineal.numerics.arrays import Array, Codes, Mask
from lineal.numerics.distributions import f_p_value, t_p_value
from lineal.solvers.rank import orthonormal_basis
from lineal.sources.source import row_number

_SURPRISING = 0.01  # Six checks at this level raise one false alarm in about twenty sound fits.
_HIGH_INFLATION = 10.0
_HIGH_COOKS_D = 0.5


class Finding(NamedTuple):
    """`problem` says what was found, or is empty. A NaN statistic means that the check could not be made."""

    method: str
    statistic: float
    df: float = np.nan
    p_value: float = np.nan
    problem: str = ""


@dataclass(frozen=True)
class ResidualSums:
    """With e the residual, r = e √w, and f the fitted value, all in standard units; and Z a basis of the predictors."""

    shape: Array  # The weighted cross-products of [1, f, Z, f², f³, e].
    variance_gram: Array  # Those of [1, f, Z, r²], without the weights.
    powers: Array  # Σ rᵏ for k from 0 to 4.
    steps: float  # Σ (rᵢ - rᵢ₋₁)².
    ends: tuple[float, float]
    worst: tuple[float, int]  # The largest Cook's distance, or else the largest |r|, and its row.
    has_cooks_d: bool

    @staticmethod
    def of(
        Z: Array, f: Array, e: Array, weights: Array, counts: Array, cooks_d: Array | None, rows: Codes
    ) -> ResidualSums:
        r = e * np.sqrt(weights)
        columns = np.vstack([np.ones(len(f)), f, Z.T, f * f, f * f * f, e])
        shape = (columns * (weights * counts)) @ columns.T
        columns[-3] = r * r
        sway = np.abs(r) if cooks_d is None else np.nan_to_num(cooks_d, nan=np.inf)
        return ResidualSums(
            shape,
            (columns[:-2] * counts) @ columns[:-2].T,
            counts @ np.vander(r, 5, increasing=True),
            float(np.square(np.diff(r)).sum()),
            (r[0], r[-1]),
            (float(sway.max()), int(rows[sway.argmax()])),
            cooks_d is not None,
        )

    def merge(self, later: ResidualSums) -> ResidualSums:
        return ResidualSums(
            self.shape + later.shape,
            self.variance_gram + later.variance_gram,
            self.powers + later.powers,
            self.steps + later.steps + (later.ends[0] - self.ends[1]) ** 2,
            (self.ends[0], later.ends[1]),
            max(self.worst, later.worst, key=lambda each: each[0]),
            self.has_cooks_d,
        )

    @property
    def n(self) -> float:
        return float(self.powers[0])

    def unequal_variance(self) -> Finding:
        """Koenker's (1981) form of the Breusch-Pagan test: n R² of the squared residuals on the predictors."""
        (total, _), (left, rank) = _unexplained(self.variance_gram, 1), _unexplained(self.variance_gram, -1)
        is_defined = 1 < rank < self.n and total > 1e-10 * self.variance_gram[-1, -1]
        statistic = self.n * (1 - left / total) if is_defined else np.nan
        return _chi_squared("Breusch-Pagan", statistic, rank - 1, "The residuals' spread changes with the predictors.")

    def non_linearity(self) -> Finding:
        """Ramsey's (1969) RESET: do the square and cube of the fitted values explain the residuals?"""
        (before, small), (after, large) = _unexplained(self.shape, -3), _unexplained(self.shape, -1)
        if large == small or self.n <= large or not before:
            return Finding("RESET", np.nan)
        statistic = max(before - after, 0) / (large - small) / (max(after, 1e-15 * before) / (self.n - large))
        p = float(f_p_value(statistic, large - small, self.n - large))
        return Finding(
            "RESET", statistic, large - small, p, "The residuals curve with the fitted values." * (p < _SURPRISING)
        )

    def non_normality(self) -> Finding:
        """Jarque and Bera (1980), from skewness and kurtosis."""
        _, mean, second, third, fourth = self.powers / self.n
        variance = second - mean**2
        if self.n < 8 or variance <= 1e-10 * second:
            return Finding("Jarque-Bera", np.nan)
        skew = (third - 3 * mean * second + 2 * mean**3) / variance**1.5
        excess = (fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4) / variance**2 - 3
        problem = f"The residuals are not normal: their skewness is {skew:.2f} and excess kurtosis {excess:.2f}."
        return _chi_squared("Jarque-Bera", self.n * (skew**2 + excess**2 / 4) / 6, 2, problem)

    def autocorrelation(self, either_sign: bool) -> Finding:
        """Durbin and Watson (1950), with the normal approximation. Fitted group effects leave a negative one."""
        if self.n < 8:
            return Finding("Durbin-Watson", np.nan)
        statistic = self.steps / (self.powers[2] - self.powers[1] ** 2 / self.n or np.nan)
        correlation = 1 - statistic / 2
        p = float(t_p_value(correlation * np.sqrt(self.n), np.inf))
        p = p if either_sign else p / 2 if correlation > 0 else 1 - p / 2
        problem = f"In the rows' order, neighbouring residuals have a correlation of {correlation:.2f}."
        return Finding("Durbin-Watson", statistic, np.nan, p, problem * (p < _SURPRISING))

    def influence(
        self,
    ) -> Finding:
        size, place = self.worst[0], row_number(self.worst[1])
        if not self.has_cooks_d:
            p = min(float(t_p_value(size, np.inf)) * self.n, 1.0)
            problem = f"The residual in {place} is {size:.1f} times the usual size."
            return Finding("largest residual", size, np.nan, p, problem * (p < _SURPRISING))
        problem = f"Leaving out {place} would move the fit much: its Cook's distance is {size:.2f}."
        problem = problem if np.isfinite(size) else f"A coefficient rests on {place} alone: its leverage is 1."
        return Finding("largest Cook's distance", size, problem=problem * (size > _HIGH_COOKS_D))


def inflation(layout: Layout, root: Array, kept: Mask) -> dict[str, object]:
    """Each term's generalised variance inflation (Fox and Monette 1992), from the root of the estimates' covariance."""
    used = kept & (np.arange(layout.width) >= layout.intercept)
    rows = root[used] / np.linalg.norm(root[used], axis=1, keepdims=True)
    triangle = _triangle(rows.T)  # Its square is the estimates' correlation.
    inverse, places, factors = np.linalg.inv(triangle).T, np.cumsum(used) - 1, []
    for block in layout.blocks:
        columns_of_term = places[block.columns]
        if not block.width or not kept[block.columns].all():
            factors.append(np.inf if block.width else np.nan)
        else:
            logs = [
                np.log(np.abs(_triangle(each[:, columns_of_term]).diagonal())).sum() for each in (triangle, inverse)
            ]
            factors.append(np.exp(min(2 * sum(logs), 700)))
    df = np.array([block.width for block in layout.blocks], dtype=int)
    vif = np.array(factors, dtype=float)
    return {
        "term": [block.name for block in layout.blocks],
        "df": df,
        "vif": vif,
        "vif_per_df": vif ** (1 / df.clip(1)),
    }


def collinearity(term: str, factor: float) -> Finding:
    problem = f"The other terms inflate the variance of {term} by a factor of {factor:,.0f}."
    problem = problem if factor < 1e13 else f"The other terms give some or all of {term} exactly."
    return Finding("largest VIF", factor, problem=problem * bool(factor > _HIGH_INFLATION))


def _triangle(columns: Array) -> Array:
    return np.asarray(np.linalg.qr(columns, mode="r"))


def _unexplained(gram: Array, columns: int) -> tuple[float, int]:
    """The last column's sum of squares after regression on `[:columns]`, and their rank."""
    basis = orthonormal_basis(gram[:columns, :columns], least=1e-11)
    explained = np.square(gram[-1, :columns] @ basis).sum()
    return max(float(gram[-1, -1] - explained), 0.0), basis.shape[1]


def _chi_squared(method: str, statistic: float, df: int, problem: str) -> Finding:
    if np.isnan(statistic):
        return Finding(method, np.nan)
    p = float(f_p_value(max(statistic, 0) / df, df, np.inf))
    return Finding(method, max(statistic, 0), df, p, problem * (p < _SURPRISING))
