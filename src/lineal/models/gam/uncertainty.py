"""The covariance of an additive model's coefficients, widened for what the choice of smoothness may have got wrong."""

from __future__ import annotations

import numpy as np

from lineal.models.gam.fitting import REMLOptimum
from lineal.models.gam.reml import PenalisedFit
from lineal.models.mixed.small_sample import variance_of_variances
from lineal.numerics.arrays import Array

_ROUGHER = np.log(3)  # The rougher fit has a third of each λ.
_WHOLE_BIAS = 2.5  # The bias, over the distance to that fit. It was set by simulation, at the peaks of curves.
_LEAST_CURVATURE = 0.1  # Of the log-likelihood in log λ. A flatter one would make a linear correction absurd.


def covariance_root(solved: REMLOptimum, final: REMLOptimum, dispersion: float) -> Array:
    """A root of the sum of three covariances, for the `final` fit. The `solved` one leaves its straight parts free.

    The first is the Bayesian covariance, under a smoother prior. The second is what the uncertainty of λ adds (Wood,
    Pya and Säfken 2016). Both hold on average along a curve, but not at a peak, which smoothing flattens. So the third
    is the square of that bias, as the distance to a rougher fit estimates it.
    """
    point = solved.point
    count, smoothest = len(point.rho), point.problem.coordinates.stiffness[1]
    slopes = [-point.covariance @ (point.penalties * point.coef).T]
    slopes += [(other.coef - point.coef)[:, None] / step for step, other in point.nearby]
    # A smooth that has shrunk to a line may yet bend a little, and its band allows for that.
    bending = point.at(np.append(np.minimum(point.rho, smoothest), point.random.theta))
    rougher = point.at(bending.parameters - _ROUGHER * (np.arange(len(point.parameters)) < count))
    bias = _WHOLE_BIAS * (rougher.coef - point.coef) + point.coef - final.point.coef
    parts = [np.sqrt(dispersion) * _smoother_prior_root(bending), np.hstack(slopes) @ _errors(point), bias]
    return np.asarray(point.problem.coordinates.basis @ np.column_stack(parts))


def variance_slopes(point: PenalisedFit) -> Array:
    """How the relative covariance moves with each independent, standardised error in the random terms' parameters."""
    basis, count = point.problem.coordinates.basis, len(point.rho)
    if not point.nearby:
        return np.empty((0, 0, 0))
    slopes = [basis @ (other.covariance - point.covariance) @ basis.T / step for step, other in point.nearby]
    axes, lengths, _ = np.linalg.svd(_errors(point)[count:], full_matrices=False)
    return np.asarray(np.tensordot((axes * lengths).T, slopes, 1))


def satterthwaite_df(rows: Array, variance: Array, slopes: Array, df_resid: float) -> Array:
    """The degrees of freedom of each row's estimate, from how uncertain the random terms leave its `variance`."""
    standardised = rows / np.sqrt(np.where(variance > 0, variance, np.inf))[:, None]
    inverse = 1 / df_resid + variance_of_variances(standardised, slopes) / 2
    df = 1 / np.maximum(inverse, 1e-300)
    return np.where(df > min(df_resid, 1e5) * 0.999, df_resid, np.maximum(df, min(df_resid, 1.0)))


def _smoother_prior_root(point: PenalisedFit) -> Array:
    """A root of H⁻¹(X'WX + SD)H⁻¹, where H = X'WX + S. With D = I, that is the Bayesian covariance H⁻¹.

    Its term in S is the bias to expect if the curve were as rough as the prior S⁻¹. Real curves have less of the
    finest wiggles, which decide the error of a slope. So D holds the share of each that evenly spread rows would keep.
    """
    coordinates, gram = point.problem.coordinates, point.random.gram[:-2, :-2]
    owner = coordinates.owner + 1
    typical = np.bincount(owner, gram.diagonal())[owner] / np.bincount(owner)[owner]
    typical = np.maximum(typical, 0.01 * coordinates.information)
    kept = typical / (typical + point.penalty)
    return np.asarray(point.covariance @ np.linalg.cholesky(gram + np.diag(point.penalty * kept)))


def _errors(point: PenalisedFit) -> Array:
    """A root of the covariance of log λ and the random terms' parameters."""
    units = point.units
    curvatures, axes = np.linalg.eigh(point.hessian / 2 * units * units[:, None])
    return np.asarray(units[:, None] * axes / np.sqrt(np.maximum(curvatures, _LEAST_CURVATURE)))
