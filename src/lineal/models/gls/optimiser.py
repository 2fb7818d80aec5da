"""Newton's method for the least deviance, which ends only at a point with no slope and no downward curvature."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from lineal.models.gls.likelihood import Deviance, Likelihood
from lineal.models.mixed.newton import FLAT, Quadratic
from lineal.numerics.arrays import Array

_TOLERANCE = 1e-10  # The search ends when a full step would gain less than this.
_STALLED = 1e-5  # Or less than this, if rounding stops it from gaining any more.
_MOST_STEPS = 200
_MOST_INFLATION = 5e8  # With a larger Σ Vᵢᵢ(V⁻¹)ᵢᵢ, a block is as good as singular.


class NoOptimumError(Exception):
    """The deviance was still falling at `point`, where the search had to stop."""

    def __init__(self, point: Deviance) -> None:
        self.point = point


class NewtonStep(Quadratic):
    """The deviance near a point, as a quadratic in θ."""

    def __init__(self, point: Deviance, hessian: Array) -> None:
        self.point = point
        sizes = point.likelihood.structure.sizes(point.theta)
        super().__init__(point.gradient, hessian, np.abs(hessian.diagonal()) + 1e-4 / sizes**2, sizes)

    def updated(self, moved: Deviance) -> Array:
        """The Hessian, made positive definite, after the update of Broyden, Fletcher, Goldfarb and Shanno."""
        root = self.vectors / self.scale**2 * np.sqrt(np.maximum(np.abs(self.curvatures), FLAT))
        hessian, step, change = root @ root.T, moved.theta - self.point.theta, moved.gradient - self.point.gradient
        if step @ change <= 0:
            return moved.hessian
        expected = hessian @ step
        return np.asarray(
            hessian + np.outer(change, change) / (step @ change) - np.outer(expected, expected) / (step @ expected)
        )


def best_optimum(likelihood: Likelihood, starts: Iterable[Array]) -> NewtonStep:
    """The lowest of the minima that these starts lead to."""
    best, failure = None, None
    for start in starts:
        try:
            found = minimise(Deviance(likelihood, start), best)
        except NoOptimumError as error:
            failure = failure or error
        else:
            if best is None or found.point.value < best.point.value - 1e-7:
                best = found
    if best is None:
        assert failure is not None
        raise failure
    return best


def minimise(point: Deviance, known: NewtonStep | None = None) -> NewtonStep:
    """A local minimum. The search gives way to a `known` one once it plainly will not do better."""
    may_update = bool(point.likelihood.parents)  # A Hessian from differences is updated by BFGS until the end.
    hessian, last_gain = point.hessian, math.inf
    for _ in range(2 * _MOST_STEPS if may_update else _MOST_STEPS):
        newton = NewtonStep(point, hessian)
        gain, is_minimum = newton.newton_decrement, not newton.is_saddle
        if known and is_minimum and gain < 0.01 and point.value - 3 * gain < known.point.value < point.value + 1e-7:
            return known
        is_small = gain < _STALLED + point.rounding
        is_done = is_minimum and (gain < _TOLERANCE or (is_small and gain > 0.9 * last_gain))
        moved = None if is_done else _line_search(newton)
        if moved is not None:
            point, last_gain = moved, gain
            hessian = newton.updated(moved) if may_update else moved.hessian
        elif hessian is not point.hessian:
            hessian, last_gain = point.hessian, math.inf
        elif is_small:
            return newton
        else:
            break
    raise NoOptimumError(point)


def deviance_at(likelihood: Likelihood, theta: Array) -> Deviance | None:
    """The deviance at θ, or None where a covariance matrix is singular or as good as singular."""
    try:
        with np.errstate(all="ignore"):
            point = Deviance(likelihood, theta)
    except np.linalg.LinAlgError:
        return None
    blocks = sum(each.counts.sum() for each in likelihood.stacks)
    return point if point.products.inflation < _MOST_INFLATION * blocks else None


def _line_search(newton: NewtonStep) -> Deviance | None:
    """Shorten the step until the deviance falls enough. The result is None if it never does."""
    point = newton.point
    allowance = -point.rounding if newton.is_saddle else point.rounding
    for step, change in newton.trial_steps():
        moved = deviance_at(point.likelihood, point.theta + step)
        if moved is not None and moved.value < point.value + change + allowance:
            return moved.recentred()
    return None
