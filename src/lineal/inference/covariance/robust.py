"""A robust covariance as a fit keeps it: in the coefficients' own units, with what it leaves undefined."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from lineal.errors import listed
from lineal.formula.encoding import Encoding
from lineal.inference.coefficients import Coefficients
from lineal.inference.covariance.regression import CovarianceEstimate, Regression
from lineal.inference.covariance.satterthwaite import Satterthwaite
from lineal.numerics.arrays import Array
from lineal.numerics.double_double import to_float
from lineal.schema import saved

_NO_VARIANCE = 1e-12  # Relative to the classical variance.


@saved("robust_covariance", "method coefficients statistic df satterthwaite")
@dataclass(frozen=True, eq=False)
class RobustCovariance:
    method: str
    coefficients: tuple[Coefficients, ...]  # One per response.
    statistic: Array  # The Wald F that every coefficient but the intercept is zero, for each response,
    df: float  # and its denominator degrees of freedom.
    satterthwaite: Satterthwaite | None = None


def robust_of(regression: Regression, spread: CovarianceEstimate, encoding: Encoding) -> RobustCovariance:
    solution, directions, first = regression.solution, regression.directions, int(encoding.fixed.intercept)
    classical, coefficients = np.square(directions).sum(axis=1), []
    for k, (root, sigma) in enumerate(zip(spread.roots, regression.sigma, strict=True)):
        own = Coefficients.on(
            solution, solution.coef[:, k], solution.y_center[k], solution.r_inverse @ root * sigma, spread.df
        )
        if sigma > 0:
            if spread.unknown is not None:
                own = replace(own, unknown=solution.r_inverse @ spread.unknown * sigma)
            unknown = solution.estimable & ~own.has_error(np.eye(len(classical)))
            flat = solution.estimable & ~unknown & (np.square(directions @ root).sum(axis=1) < _NO_VARIANCE * classical)
            for lost, cause in ((unknown, spread.cause), (flat, "residuals that are zero, or cancel in each cluster")):
                if names := [encoding.fixed.names[j] for j in np.flatnonzero(lost)]:
                    subject = "have no standard errors: each" if names[1:] else "has no standard error: it"
                    regression.notice(f"{listed(names)} {subject} rests on {cause}.")
            own = replace(own, undefined=unknown | flat if (unknown | flat).any() else None)
        coefficients.append(replace(own, wild=spread.wild[k]) if spread.wild else own)
    # The basis is triangular with the intercept first, so the other coefficients are zero where its later ones are.
    slopes, cr2 = np.eye(solution.rank)[first:], spread.satterthwaite
    df, scale = cr2.joint(slopes) if cr2 and len(slopes) else (float(np.fmax.reduce(np.atleast_1d(spread.df))), 1.0)
    white = np.linalg.solve(
        to_float(solution.r_inverse)[solution.estimable], to_float(solution.coef)[solution.estimable]
    )[first:]
    is_known = spread.unknown is None or not (np.abs(spread.unknown[first:]) > 1e-6).any()
    statistic = [
        _wald(z / sigma, root[first:]) * scale if sigma > 0 and is_known and len(z) else np.nan
        for z, root, sigma in zip(white.T, spread.roots, regression.sigma, strict=True)
    ]
    return RobustCovariance(spread.method, tuple(coefficients), np.array(statistic), df, cr2)


def _wald(z: Array, root: Array) -> float:
    """z'V⁻¹z/q for V = root root'; NaN where V is singular, as with fewer clusters than coefficients."""
    covariance = root @ root.T
    try:
        pivots = np.linalg.cholesky(covariance).diagonal() ** 2
    except np.linalg.LinAlgError:
        return np.nan
    if root.any(axis=0).sum() < len(z) or pivots.min() < _NO_VARIANCE * max(covariance.diagonal().max(), 1):
        return np.nan
    return float(z @ np.linalg.solve(covariance, z) / len(z))
