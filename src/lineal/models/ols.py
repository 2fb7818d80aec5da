"""Least squares, which is also Gaussian maximum likelihood."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lineal.design.design import Design
from lineal.errors import LinealError
from lineal.models.options import Common
from lineal.numerics.arrays import Array
from lineal.passes.least_squares import Solution, least_squares
from lineal.passes.moments import Moments


@dataclass(frozen=True, kw_only=True)
class Options(Common):
    pass


@dataclass(frozen=True, eq=False)
class Estimate:
    """Arrays have one entry per response."""

    solution: Solution
    moments: Moments

    @property
    def df_resid(self) -> float:
        return self.moments.n - self.solution.rank

    @property
    def sigma(self) -> Array:
        return np.sqrt(self.solution.rss / (self.df_resid or np.nan))

    @property
    def sigma_ml(self) -> Array:
        return np.sqrt(self.solution.rss / self.moments.n)

    def loglik(self, rss: Array, sigma: Array) -> Array:
        """Σ log N(yᵢ | β·xᵢ, σ²/wᵢ), given the residual sum of squares at β. It has no value at σ = 0."""
        variance = np.where(sigma > 0, sigma, np.nan) ** 2
        return (self.moments.log_weights - self.moments.n * np.log(2 * np.pi * variance) - rss / variance) / 2


def fit(design: Design, options: Options) -> Estimate:
    if not design.encoding.fixed.width:
        raise LinealError("The formula has no intercept and no predictor, so there is nothing to estimate.")
    return estimate_from(*least_squares(design), design)


def estimate_from(solution: Solution, moments: Moments, design: Design) -> Estimate:
    estimate = Estimate(solution, moments)
    for name, rss, total in zip(design.encoding.responses, solution.rss, solution.total_squares, strict=True):
        if estimate.df_resid == 0:
            design.notice("There are as many coefficients as rows, so the fit is exact and has no standard errors.")
        elif total == 0:
            design.notice(f"The response {name} is constant, so R², tests and the likelihood are undefined.")
        elif rss == 0:
            design.notice(f"The fit to {name} is exact, so tests and the likelihood are undefined.")
    return estimate
