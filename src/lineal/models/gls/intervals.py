"""Intervals for functions of θ: from the curvature of the likelihood, or from its profile."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from lineal.lazy import special
from lineal.models.gls.estimate import GLSEstimate
from lineal.models.gls.identification import is_variance
from lineal.models.gls.likelihood import Deviance, Likelihood
from lineal.models.gls.optimiser import NewtonStep, deviance_at
from lineal.models.mixed.profile import OUTSIDE, Region
from lineal.models.mixed.variances import Entry, values_of
from lineal.numerics.arrays import Array
from lineal.numerics.distributions import check_level, t_multiplier
from lineal.runtime.threads import single_blas_thread

_STEP = 1e-4  # In standard errors of θ.


def wald_limits(estimate: GLSEstimate, function: Callable[[Array], Array], kinds: Any, level: float) -> Array:
    """Satterthwaite's χ² interval for an SD, one on Fisher's z scale for a correlation, and else a symmetric one."""
    check_level(level)
    values, z = function(estimate.theta), t_multiplier(level, np.inf)
    is_sd, is_correlation = kinds == "sd", kinds == "correlation"
    signs = np.array([[-1.0], [1.0]])
    with np.errstate(all="ignore"):
        errors = _standard_errors(estimate, function)
        errors = np.where(is_sd, np.fmax(errors, _rise(estimate, function, values)), errors)
        df = np.square(values / errors) / 2
        of_sd = np.where(df > 1, values * np.sqrt(df / special.chdtri(df, (1 + signs * level) / 2)), np.inf * signs)
        of_sd = np.where(df > 1, of_sd, (values + 2 * z * errors) * (signs > 0))
        z_error = errors / (1 - values**2)
        z_error = z_error / np.sqrt(np.maximum(1 - 2 * z_error**2, 0.25))  # Fisher's 1/(n − 3) in place of 1/(n − 1).
        of_correlation = np.where(np.abs(values) < 1 - 1e-8, np.tanh(np.arctanh(values) + signs * z * z_error), signs)
    return np.select([is_sd, is_correlation], [of_sd, of_correlation], values + signs * z * errors)


def profile_limits(
    likelihood: Likelihood, theta: Array, entries: Callable[[Array], list[Entry]], level: float
) -> Array:
    """The limits of the `entries` among the θ that a likelihood-ratio test does not reject."""
    structure, best = likelihood.structure, Deviance(likelihood, theta)
    newton, rows = NewtonStep(best, best.hessian), entries(theta)
    powers = np.array([2 if each.kind == "sd" else 1 for each in rows])

    @lru_cache(maxsize=2)
    def statistic(key: bytes) -> tuple[float, Array]:
        x = np.frombuffer(key)
        point = deviance_at(best.likelihood, theta + newton.chart @ x)
        if point is None:
            return OUTSIDE, x.copy()
        return point.value - best.value, point.gradient_for(point.moment_root) @ newton.chart

    @lru_cache(maxsize=2)
    def values(key: bytes) -> tuple[Array, Array]:
        """With their gradients, by central differences."""
        here, steps = theta + newton.chart @ np.frombuffer(key), _STEP * newton.chart.T
        each = np.array([values_of(entries(point)) for point in (here, *here + steps, *here - steps)]) ** powers
        return each[0], np.subtract(*np.split(each[1:], 2)) / (2 * _STEP)

    def value(row: int, x: Array) -> tuple[float, Array]:
        found, gradients = values(x.tobytes())
        return float(found[row]), gradients[:, row].copy()

    is_zero = is_variance(structure) & (np.abs(theta) < 1e-4) & (np.arange(len(theta)) >= structure.parts[1].stop)
    aside = np.linalg.solve(newton.chart, newton.limits * is_zero)
    with single_blas_thread(), np.errstate(all="ignore"):
        region = Region(lambda x: statistic(x.tobytes()), aside, best.rounding, level)
        return region.limits(rows, [partial(value, row) for row in range(len(rows))])


def _standard_errors(estimate: GLSEstimate, function: Callable[[Array], Array]) -> Array:
    """The standard error of each value of a function of θ, by the delta method."""
    theta = estimate.theta
    steps = _STEP * estimate.theta_root.T
    steps = steps / np.maximum(np.abs(steps).max(axis=1, keepdims=True) / _STEP, 1)
    shares = np.linalg.norm(steps, axis=1) / np.linalg.norm(estimate.theta_root, axis=0)
    changes = (
        (function(theta + step) - function(theta - step)) / (2 * x) for step, x in zip(steps, shares, strict=True)
    )
    return np.sqrt(sum(np.square(each) for each in changes))


def _rise(estimate: GLSEstimate, function: Callable[[Array], Array], values: Array) -> Array:
    """The standard error of an SD that is estimated as zero, where it has a corner and no derivative."""
    is_zero = np.abs(values) < 1e-4 * estimate.structure.scale
    if not estimate.structure.random or not is_zero.any():
        return np.zeros(len(values))
    moved = sum(np.square(function(estimate.theta + 0.01 * each) - values) for each in estimate.theta_root.T)
    return np.where(is_zero, np.sqrt(moved) / 0.01, 0)
