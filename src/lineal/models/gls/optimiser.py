"""Newton's method for the least deviance, which ends only at a point with no slope and no downward curvature."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from lineal.models.gls.likelihood import Deviance, Likelihood
from lineal.numerics.arrays import Array

_TOLERANCE = 1e-10  # The search ends when a full step would gain less than this.
_STALLED = 1e-5  # Or less than this, if rounding stops it from gaining any more.
_MOST_STEPS = 200
_FLAT = 1e-9  # A curvature below this is zero, on a scale where the Hessian's diagonal is 1.
_SADDLE = 1e-5
_ROUNDING_A_BLOCK = 2e-6  # With more, a covariance matrix is as good as singular.
_MANY = 3  # With more parameters, a Hessian from differences is updated by BFGS until the end.


class NoOptimumError(Exception):
    """The deviance was still falling at `point`, where the search had to stop."""

    def __init__(self, point: Deviance) -> None:
        self.point = point


class Quadratic:
    """The deviance near a point. `gain` is the fall in the deviance that it predicts for a full step."""

    def __init__(self, point: Deviance, hessian: Array) -> None:
        self.point = point
        self.sizes = point.likelihood.structure.sizes(point.theta)
        self.scale = 1 / np.sqrt(np.abs(hessian.diagonal()) + 1e-4 / self.sizes**2)
        self.curvatures, self.axes = np.linalg.eigh(hessian * self.scale * self.scale[:, None])
        self.vectors = self.axes * self.scale[:, None]
        slopes = point.gradient @ self.vectors
        self.lengths = -slopes / np.maximum(np.abs(self.curvatures), _FLAT)  # Downhill along every eigenvector.
        self.gain = -float(slopes @ self.lengths) / 2
        self.is_saddle = bool(self.curvatures[0] < -_SADDLE)

    @property
    def covariance_root(self) -> Array:
        """At an optimum, the estimate of θ has covariance 2H⁻¹, which is this times its transpose."""
        curved = self.curvatures > _FLAT
        return np.asarray(self.vectors[:, curved] * np.sqrt(2 / self.curvatures[curved]))

    def step(self) -> Array:
        """The Newton step, lengthened to leave a saddle, with each eigenvector's part held to a sensible size."""
        lengths = self.lengths.copy()
        if self.is_saddle and abs(lengths[0]) < 0.3:
            lengths[0] = math.copysign(0.3, lengths[0])
        parts = self.vectors * lengths
        return np.asarray((parts / np.maximum(np.abs(parts / self.sizes[:, None]).max(axis=0), 1)).sum(axis=1))

    def updated(self, moved: Deviance) -> Array:
        """The Hessian, made positive definite, after the update of Broyden, Fletcher, Goldfarb and Shanno."""
        root = self.axes / self.scale[:, None] * np.sqrt(np.maximum(np.abs(self.curvatures), _FLAT))
        hessian, step, change = root @ root.T, moved.theta - self.point.theta, moved.gradient - self.point.gradient
        if step @ change <= 0:
            return moved.hessian
        expected = hessian @ step
        return np.asarray(
            hessian + np.outer(change, change) / (step @ change) - np.outer(expected, expected) / (step @ expected)
        )


def best_optimum(likelihood: Likelihood, starts: Iterable[Array]) -> Quadratic:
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


def minimise(point: Deviance, known: Quadratic | None = None) -> Quadratic:
    """A local minimum. The search gives way to a `known` one once it plainly will not do better."""
    may_update = bool(point.likelihood.parents) and len(point.theta) > _MANY
    hessian, last_gain = point.hessian, math.inf
    for _ in range(_MOST_STEPS * (1 + may_update)):
        quadratic = Quadratic(point, hessian)
        gain, is_minimum = quadratic.gain, not quadratic.is_saddle
        if known and is_minimum and gain < 0.01 and point.value - 3 * gain < known.point.value < point.value + 1e-7:
            return known
        is_small = gain < _STALLED + point.rounding
        is_done = is_minimum and (gain < _TOLERANCE or (is_small and gain > 0.9 * last_gain))
        moved = None if is_done else _line_search(quadratic)
        if moved is not None:
            point, last_gain = moved, gain
            hessian = quadratic.updated(moved) if may_update else moved.hessian
        elif hessian is not point.hessian:
            hessian, last_gain = point.hessian, math.inf
        elif is_small:
            return quadratic
        else:
            break
    raise NoOptimumError(point)


def _line_search(quadratic: Quadratic) -> Deviance | None:
    """Shorten the step until the deviance falls enough (Armijo's rule). The result is None if it never does."""
    point, step = quadratic.point, quadratic.step()
    allowance = -point.rounding if quadratic.is_saddle else point.rounding
    most_rounding = _ROUNDING_A_BLOCK * sum(stack.counts.sum() for stack in point.likelihood.stacks)
    for _ in range(20):
        try:
            with np.errstate(all="ignore"):
                moved = Deviance(point.likelihood, point.theta + step)
            if (
                moved.rounding < most_rounding
                and moved.value < point.value + 0.01 * (point.gradient @ step) + allowance
            ):
                return moved.recentred()
        except np.linalg.LinAlgError:
            pass
        step /= 3
    return None
