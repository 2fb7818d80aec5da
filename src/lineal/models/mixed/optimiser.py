"""Newton's method for the least deviance, which ends at a point with no slope and no downward curvature.

A few fixed-point steps find each variance's size. Newton's method then works on Cholesky factors taken along the
current principal axes. These need no bounds, and a variance of zero is an ordinary minimum in them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from lineal.errors import LinealError
from lineal.models.mixed.likelihood import Likelihood, ProfiledDeviance
from lineal.models.mixed.newton import SADDLE, Quadratic
from lineal.models.mixed.system import ONE
from lineal.numerics.arrays import EPSILON, Array

TOLERANCE = 1e-11  # The search ends when the Newton decrement is below this.
_MOST_STEPS = 300
_NEGLIGIBLE = 1e-7  # A variance that moves the deviance by less is zero.
_MOST_ROUNDING = 1e-4


class NewtonStep(Quadratic):
    """The deviance near a point as a quadratic in Δ, where each term's root is its axes times diag(sd) + Δ.

    The parameters are the lower triangles of the terms' Δ. The Hessian is `exact`, or else the average information.
    """

    def __init__(self, point: ProfiledDeviance, exact: bool) -> None:
        self.point = point
        # Δ[a, b] moves G along the direction (a, b) at the rate sd[b], and by ΔΔ' besides.
        self.rates = np.concatenate([axes.sd[axes.term.pairs[1]] for axes in point.axes])
        errors = np.concatenate([point.standard_errors(axes)[axes.term.pairs[0]] for axes in point.axes])
        hessian = (point.hessian if exact else point.average_information) * self.rates * self.rates[:, None]
        diagonal = np.abs(hessian.diagonal()) + 1e-6 / errors**2  # A sum that cancellation cannot make zero.
        for axes, own in zip(point.axes, point.likelihood.places, strict=True):  # Add what ΔΔ' contributes.
            a, b = axes.term.pairs
            gradient = 2 * axes.columns.T @ point.gradient[axes.term.grouping] @ axes.columns
            hessian[own, own] += gradient[a[:, None], a] * (b[:, None] == b)
            diagonal[own] += np.abs(gradient[a, a])
        saddle = max(SADDLE, 10 * math.sqrt(point.rounding))
        super().__init__(self.rates * point.along(point.gradient), hessian, diagonal, errors, saddle)

    @property
    def is_stationary(self) -> bool:
        """Whether another step would gain less than the tolerance, or than rounding can show."""
        point = self.point
        noise = max(point.rounding, EPSILON * point.factored.condition)
        return self.newton_decrement < max(TOLERANCE, noise**2 * len(point.U))

    def roots(self, step: Array) -> list[Array]:
        """Each term's root after a step."""
        roots: list[Array] = []
        for (term, rotation, _, sd), own in zip(self.point.axes, self.point.likelihood.places, strict=True):
            triangle = np.diag(sd)
            triangle[term.pairs] += step[own]
            roots.append(rotation @ triangle)
        return roots


def minimise(point: ProfiledDeviance, known: NewtonStep | None = None) -> NewtonStep:
    """The quadratic at a local minimum, with the exact Hessian.

    With large crossed groupings that Hessian is costly, so the first steps use the average information. The search
    gives way to a `known` minimum once it plainly will not get below it.
    """
    for moved in _fellner_steps(point):
        point = moved
        if known and _is_in_bowl(point, known.point):
            return known
    exact = point.likelihood.has_exact_traces
    last_decrement = math.inf
    for steps in range(_MOST_STEPS):
        _require_residual(point)
        if known and steps and _is_in_bowl(point, known.point):
            return known
        newton = NewtonStep(point, exact)
        is_near = newton.newton_decrement < 1e-3 and not newton.is_saddle
        if known and is_near and point.deviance - 3 * newton.newton_decrement > known.point.deviance:
            return known
        if not exact and (newton.is_stationary or steps > 20 or _is_slow(newton, last_decrement)):
            exact = True
            newton = NewtonStep(point, exact)
        last_decrement = newton.newton_decrement
        if newton.is_stationary and not newton.is_saddle:
            if (roots := _without_negligible(point)) is None:
                return newton
            point = ProfiledDeviance(point.likelihood, roots)
        elif (lower := _line_search(newton)) is not None:
            point = lower
        elif not exact:
            exact = True
        elif newton.newton_decrement < 1e-6 + deviance_rounding(point):
            return newton
        else:
            break
    raise LinealError(
        "The fit did not converge: the data say too little about the variances. Simplify the random terms, "
        "for example with || in place of |."
    )


def deviance_at(likelihood: Likelihood, roots: Sequence[Array]) -> ProfiledDeviance | None:
    """The deviance at these roots, or None where rounding leaves nothing of the residual."""
    try:
        return ProfiledDeviance(likelihood, roots)
    except np.linalg.LinAlgError:
        return None


def _fellner_steps(point: ProfiledDeviance) -> Iterator[ProfiledDeviance]:
    """Scale each covariance by the ratio of the effects' observed variance to their expected (Fellner 1986).

    The covariance is only a share of that variance, the reliability, so it must change by more than the ratio says.
    """
    for _ in range(12):
        roots = []
        change = 0.0
        for term, rotation, columns, sd in point.axes:
            scaled, f = columns * sd, term.grouping
            values, vectors = _eigh(scaled.T @ point.expected[f] @ scaled)
            if values[0] <= 1e-9:
                roots.append(rotation * sd)
                continue
            whiten = vectors / np.sqrt(values) @ vectors.T
            ratios, turned = _eigh(whiten @ scaled.T @ point.observed[f] @ scaled @ whiten)
            reliability = np.minimum(values @ np.square(vectors.T @ turned) / (point.system.sizes[f] - 1), 1)
            growth = np.maximum((ratios - 1) / np.maximum(reliability, 0.5), -0.95)
            roots.append(rotation * sd @ (turned * np.sqrt(1 + growth)))
            # A variance that is already small beside the noise needs no more shrinking.
            change = max(change, float(np.abs(np.log1p(reliability * growth)).max()))
        if change < 0.2 or (moved := deviance_at(point.likelihood, roots)) is None or moved.deviance > point.deviance:
            return
        point = moved
        _require_residual(point)
        yield point


def _is_in_bowl(point: ProfiledDeviance, minimum: ProfiledDeviance) -> bool:
    """Whether the point is near the minimum, on a slope that a quadratic in G explains."""
    rise = point.deviance - minimum.deviance
    if not 0 < rise < 2:
        return False
    each = zip(point.joint_roots, minimum.joint_roots, point.gradient, minimum.gradient, strict=True)
    trapezium = sum(np.vdot(a @ a.T - b @ b.T, here + there) for a, b, here, there in each) / 2
    return bool(0.7 * rise < trapezium < 1.4 * rise)


def _eigh(matrix: Array) -> tuple[Array, Array]:
    return (matrix[0], ONE) if len(matrix) == 1 else np.linalg.eigh(matrix)


def _line_search(newton: NewtonStep) -> ProfiledDeviance | None:
    """Shorten the step until the deviance falls enough (Armijo's rule). The result is None if it never does."""
    point = newton.point
    allowance = 0 if newton.is_stationary else deviance_rounding(point)
    for step, change in newton.trial_steps():
        moved = deviance_at(point.likelihood, newton.roots(step))
        if moved is not None and moved.deviance < point.deviance + change + allowance:
            return moved
    return None


def deviance_rounding(point: ProfiledDeviance) -> float:
    """What rounding may add to the deviance."""
    df, factored = point.likelihood.df, point.factored
    return 8 * (EPSILON * (abs(point.deviance) + df + factored.condition * len(point.U)) + df * point.rounding)


def _is_slow(newton: NewtonStep, last_decrement: float) -> bool:
    """Whether average information would now need more evaluations than two exact Hessians cost."""
    rate = newton.newton_decrement / last_decrement
    return last_decrement < 0.1 and newton.newton_decrement * min(rate, 1) ** (2 * len(newton.gradient) + 2) > TOLERANCE


def _without_negligible(point: ProfiledDeviance) -> list[Array] | None:
    """The roots with vanishing SDs set to zero, or None if there are none."""
    roots = []
    found = False
    for axes in point.axes:
        f = axes.term.grouping
        rising = ((point.gradient[f] @ axes.columns) * axes.columns).sum(axis=0) > 0
        effect = np.square(axes.sd / point.standard_errors(axes)) * point.system.groupings[f].size
        gone = rising & (effect < _NEGLIGIBLE)
        found |= bool(axes.sd[gone].any())
        roots.append(axes.rotation * np.where(gone, 0, axes.sd))
    return roots if found else None


def _require_residual(point: ProfiledDeviance) -> None:
    if point.rounding > _MOST_ROUNDING:
        raise LinealError(
            "The groups' effects fit the response exactly, or all but exactly, so the residual variance cannot be "
            "estimated. If the response is constant within groups, fit one row per group with ols."
        )
