"""From a model's estimating equations to its coefficients with their errors, as a fit keeps them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from lineal.errors import LinealError, listed
from lineal.inference.coefficients import Coefficients
from lineal.inference.covariance.equations import CovarianceEstimate, EstimatingEquations
from lineal.inference.covariance.options import CovarianceOptions
from lineal.inference.covariance.regression import LeastSquaresEquations
from lineal.inference.covariance.satterthwaite import Satterthwaite
from lineal.numerics.arrays import Array, Mask
from lineal.numerics.cholesky import inverse_root
from lineal.numerics.double_double import Real, to_float
from lineal.schema import saved

NO_VARIANCE = 1e-12  # Relative to the classical variance.
_SLIGHT = 0.05  # Likewise.


@saved("robust_covariance", "method coefficients statistic df satterthwaite dfs")
@dataclass(frozen=True, eq=False)
class RobustCovariance:
    """Each outcome's coefficients with their errors, and the Wald test that all but the intercept are zero."""

    method: str
    coefficients: tuple[Coefficients, ...]
    statistic: Array  # The F of that test, for each outcome.
    df: float  # Its denominator degrees of freedom, for the first outcome.
    satterthwaite: Satterthwaite | None = None  # It is kept only if it is small and shows no single rows.
    dfs: Array | None = None  # Like `df`, for each outcome.


def robust_covariance(equations: EstimatingEquations, options: CovarianceOptions) -> RobustCovariance:
    """The covariance that `options` ask for. An estimate that it leaves with no standard error gets a notice."""
    return with_meat(equations, estimate_meat(equations, options))


def with_meat(equations: EstimatingEquations, meat: CovarianceEstimate) -> RobustCovariance:
    """The same, for a meat that a model has estimated in its own way."""
    outcomes = range(len(equations.scale))
    coefficients = tuple(_with_errors(equations, meat, k) for k in outcomes)
    statistics, dfs = zip(*(_test_of_slopes(equations, meat, k) for k in outcomes), strict=True)
    satterthwaite = meat.satterthwaite if meat.satterthwaite and meat.satterthwaite.is_summary else None
    return RobustCovariance(meat.method, coefficients, np.array(statistics), dfs[0], satterthwaite, np.array(dfs))


def estimate_meat(equations: EstimatingEquations, options: CovarianceOptions) -> CovarianceEstimate:
    """Run the table's entry for `options`."""
    method = options.covariance_method
    if not isinstance(equations, method.needs):
        raise LinealError(f"cov={options.covariance!r} needs leverages, which this model lacks. Use 'HC1' or 'CR1'.")
    options.check_groupings(len(equations.clusters))
    return method.estimate(equations, options)


def _with_errors(equations: EstimatingEquations, meat: CovarianceEstimate, outcome: int) -> Coefficients:
    """Put the meat between the breads, and mark the estimates whose errors it does not determine."""
    bread, scale, root = equations.breads[outcome], equations.scale[outcome], meat.roots[outcome]
    wild = meat.wild[outcome] if meat.wild else None
    contrast_df = meat.contrast_dfs[outcome] if meat.contrast_dfs else None
    coefficients = replace(
        equations.estimates[outcome],
        root=bread @ root * scale,
        df=meat.df_of(outcome),
        wild=wild,
        contrast_df=contrast_df,
    )
    if not scale > 0:
        return coefficients
    estimable = _estimable(coefficients)
    unknown = np.zeros_like(estimable)
    if meat.unknown is not None:
        coefficients = replace(coefficients, unknown=_unknown_root(equations, meat.unknown, outcome) * scale)
        unknown = estimable & ~coefficients.has_error(np.eye(len(estimable)))
    directions = equations.directions(outcome)
    errors = directions @ root
    vanishes = np.vecdot(errors, errors) < NO_VARIANCE * np.vecdot(directions, directions)
    vanishes &= estimable & ~unknown
    undefined = unknown | vanishes
    if not undefined.any():
        return coefficients
    for lost, cause in ((unknown, meat.cause), (vanishes, "residuals that are zero, or cancel in each cluster")):
        if names := [equations.stream.encoding.fixed.names[j] for j in np.flatnonzero(lost)]:
            subject = "have no standard errors: each" if names[1:] else "has no standard error: it"
            equations.stream.notice(f"{listed(names)} {subject} rests on {cause}.")
    return replace(coefficients, undefined=undefined)


def _unknown_root(equations: EstimatingEquations, unknown: Array, outcome: int) -> Real:
    """The bread times the directions in which the rows cannot tell the error.

    Borrowed leverages find those directions only roughly, so an estimate with a slight part in them is cleared of it.
    """
    root = equations.breads[outcome] @ unknown
    if isinstance(equations, LeastSquaresEquations):
        return root
    directions, axes = equations.directions(outcome), np.linalg.qr(unknown)[0]
    is_clear = np.square(directions @ axes).sum(axis=1) < _SLIGHT * np.square(directions).sum(axis=1)
    cleared = np.where(is_clear[:, None], 0, directions @ unknown)
    cleared[0] += equations.estimates[outcome].x_center @ cleared  # From the origin back to the means.
    return cleared


def _test_of_slopes(equations: EstimatingEquations, meat: CovarianceEstimate, outcome: int) -> tuple[float, float]:
    """The Wald F that every coefficient but the intercept is zero, and its denominator degrees of freedom.

    It works on z = B⁻¹β/σ, whose covariance is the meat. The slopes are zero where z is a multiple of B⁻¹'s first
    column, so the test is of the directions orthogonal to that.
    """
    estimates, scale = equations.estimates[outcome], equations.scale[outcome]
    estimable = _estimable(estimates)
    bread = to_float(equations.breads[outcome])[estimable]
    df, factor = float(np.fmax.reduce(np.atleast_1d(meat.df_of(outcome)))), 1.0
    if not np.isfinite(bread).all():
        return np.nan, df
    slopes = np.eye(len(bread))
    z, intercept = np.linalg.solve(bread, np.column_stack([to_float(estimates.coef)[estimable], slopes[0]])).T
    if equations.stream.encoding.fixed.intercept:
        if intercept[1:].any():  # A triangular bread, as that of least squares, needs no rotation.
            slopes = np.linalg.qr(intercept[:, None], mode="complete")[0].T
        slopes = slopes[1:]
    if not len(slopes):
        return np.nan, df
    if meat.satterthwaite:
        df, factor = meat.satterthwaite.joint(slopes)
    if meat.contrast_dfs:
        df, factor = meat.contrast_dfs[outcome].joint(np.eye(len(estimable))[estimable][-len(slopes) :])
    is_unknown = meat.unknown is not None and (np.abs(slopes @ meat.unknown) > 1e-6).any()
    if is_unknown or not scale > 0:
        return np.nan, df
    return _wald(slopes @ z / scale, slopes @ meat.roots[outcome]) * factor, df


def _estimable(coefficients: Coefficients) -> Mask:
    everything = np.ones(len(coefficients.x_center), dtype=bool)
    return everything if coefficients.estimable is None else coefficients.estimable


def _wald(z: Array, root: Array) -> float:
    """z'V⁻¹z/q for V = root root'; NaN where V is singular, as with fewer clusters than coefficients."""
    covariance = root @ root.T
    T = inverse_root(covariance)
    if T is None or np.count_nonzero(root.any(axis=0)) < len(z):
        return np.nan
    if T.diagonal().max() ** -2 < NO_VARIANCE * max(covariance.diagonal().max(), 1):
        return np.nan
    whitened = z @ T
    return float(whitened @ whitened / len(z))
