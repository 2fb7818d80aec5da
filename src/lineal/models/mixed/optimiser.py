"""Newton's method for the least deviance, which ends at a point with no slope and no downward curvature.

A few fixed-point steps find each variance's size. Newton's method then works on Cholesky factors taken along the
current principal axes. These need no bounds, and a variance of zero is an ordinary minimum in them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lineal.errors import LinealError
from lineal.lazy import cached_property
from lineal.models.mixed.likelihood import Likelihood, ProfiledDeviance
from lineal.numerics.arrays import EPSILON, Array

TOLERANCE = 1e-11  # The search ends when the Newton decrement is below this.
_MOST_STEPS = 300
_FLAT = 1e-9  # A curvature below this is zero, on a scale where the Hessian's diagonal is 1.
_SADDLE = 1e-5
_NEGLIGIBLE = 1e-7  # A variance that moves the deviance by less is zero.
_MOST_ROUNDING = 1e-4


class NewtonStep:
    """The deviance near a point as a quadratic in Δ, where each term's root is its axes times diag(sd) + Δ.

    The parameters are the lower triangles of the terms' Δ. The Hessian is `exact`, or else the average information.
    `newton_decrement` is ½g'H⁻¹g, the fall in the deviance that the quadratic predicts for a full step.
    """

    def __init__(self, point: ProfiledDeviance, exact: bool) -> None:
        self.point = point
        # Δ[a, b] moves G along the direction (a, b) at the rate sd[b], and by ΔΔ' besides.
        self.rates = np.concatenate([axes.sd[axes.term.pairs[1]] for axes in point.axes])
        self.standard_errors = np.concatenate([point.standard_errors(axes)[axes.term.pairs[0]] for axes in point.axes])
        self.slope = self.rates * point.along(point.gradient)
        hessian, diagonal_size = self._hessian(exact)
        scale = 1 / np.sqrt(diagonal_size)
        self.curvatures, vectors = np.linalg.eigh(hessian * scale * scale[:, None])
        self.vectors = vectors * scale[:, None]
        slopes = self.slope @ self.vectors
        self.lengths = -slopes / np.maximum(np.abs(self.curvatures), _FLAT)  # Downhill along every eigenvector.
        self.newton_decrement = -float(slopes @ self.lengths) / 2

    def _hessian(self, exact: bool) -> tuple[Array, Array]:
        """The Hessian in Δ, and a size for each diagonal entry that cancellation cannot make zero."""
        point = self.point
        hessian = (point.hessian if exact else point.average_information) * self.rates * self.rates[:, None]
        size = np.abs(hessian.diagonal())
        start = 0
        for axes in point.axes:  # Add what ΔΔ' contributes.
            a, b = axes.term.pairs
            block = slice(start, start + len(a))
            gradient = 2 * axes.columns.T @ point.gradient[axes.term.grouping] @ axes.columns
            hessian[block, block] += gradient[a[:, None], a] * (b[:, None] == b)
            size[block] += np.abs(gradient.diagonal())[a] + 1e-6 / self.standard_errors[block] ** 2
            start += len(a)
        return hessian, size

    @property
    def is_saddle(self) -> bool:
        return bool(self.curvatures[0] < -max(_SADDLE, 10 * math.sqrt(self.point.rounding)))

    @property
    def is_stationary(self) -> bool:
        """Whether another step would gain less than the tolerance, or than rounding can show."""
        point = self.point
        noise = max(point.rounding, EPSILON * point.factored.condition)
        return self.newton_decrement < max(TOLERANCE, noise**2 * len(point.U))

    @cached_property
    def covariance_root(self) -> Array:
        """At an optimum, the estimates of Δ have covariance 2H⁻¹, which is this times its transpose."""
        curved = self.curvatures > _FLAT
        return self.vectors[:, curved] * np.sqrt(2 / self.curvatures[curved])

    def step(self) -> Array:
        """The Newton step in Δ, lengthened to leave a saddle, and shortened to about a standard error."""
        lengths = self.lengths.copy()
        if self.is_saddle and abs(lengths[0]) < 0.3:
            lengths[0] = math.copysign(0.3, lengths[0])
        # Shorten each eigenvector's part by itself, so that a flat one does not hold back the rest.
        parts = self.vectors * lengths
        return (parts / np.maximum(np.abs(parts / self.standard_errors[:, None]).max(axis=0), 1)).sum(axis=1)

    def roots(self, step: Array) -> list[Array]:
        """Each term's root after a step."""
        roots: list[Array] = []
        start = 0
        for term, rotation, _, sd in self.point.axes:
            triangle = np.diag(sd)
            triangle[term.pairs] += step[start : start + len(term.pairs[0])]
            roots.append(rotation @ triangle)
            start += len(term.pairs[0])
        return roots


def minimise(point: ProfiledDeviance, to_beat: float = math.inf) -> NewtonStep:
    """The quadratic at a local minimum, with the exact Hessian.

    With several groupings that Hessian is costly, so the first steps use the average information. The search stops
    early once it plainly will not get below the deviance `to_beat`.
    """
    point = _fellner_steps(point)
    exact = point.is_block_diagonal
    last_decrement = math.inf
    for steps in range(_MOST_STEPS):
        _require_residual(point)
        newton = NewtonStep(point, exact)
        is_near = newton.newton_decrement < 1e-3 and not newton.is_saddle
        if is_near and point.deviance - 3 * newton.newton_decrement > to_beat:
            return newton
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


def _fellner_steps(point: ProfiledDeviance) -> ProfiledDeviance:
    """Scale each covariance by the ratio of the effects' observed variance to their expected (Fellner 1986)."""
    for _ in range(12):
        roots = []
        change = 0.0
        for term, rotation, columns, sd in point.axes:
            scaled, f = columns * sd, term.grouping
            values, vectors = np.linalg.eigh(scaled.T @ point.expected[f] @ scaled)
            if values[0] <= 1e-9:
                roots.append(rotation * sd)
                continue
            whiten = vectors / np.sqrt(values) @ vectors.T
            ratios, turned = np.linalg.eigh(whiten @ scaled.T @ point.observed[f] @ scaled @ whiten)
            logs = np.log(np.maximum(ratios, 0.05))
            roots.append(rotation * sd @ (turned * np.exp(logs / 2)))
            # A variance that is already small beside the noise needs no more shrinking.
            reliability = values @ np.square(vectors.T @ turned) / point.system.groupings[f].size
            change = max(change, float(np.abs(np.log1p(reliability * np.expm1(logs))).max()))
        if change < 0.2 or (moved := deviance_at(point.likelihood, roots)) is None or moved.deviance > point.deviance:
            return point
        point = moved
        _require_residual(point)
    return point


def _line_search(newton: NewtonStep) -> ProfiledDeviance | None:
    """Shorten the step until the deviance falls enough (Armijo's rule). The result is None if it never does."""
    point, step = newton.point, newton.step()
    allowance = 0 if newton.is_stationary else deviance_rounding(point)
    for _ in range(25):
        moved = deviance_at(point.likelihood, newton.roots(step))
        if moved is not None and moved.deviance < point.deviance + 0.01 * (newton.slope @ step) + allowance:
            return moved
        step /= 3
    return None


def deviance_rounding(point: ProfiledDeviance) -> float:
    """What rounding may add to the deviance."""
    df, factored = point.likelihood.df, point.factored
    return 8 * (EPSILON * (abs(point.deviance) + df + factored.condition * len(point.U)) + df * point.rounding)


def _is_slow(newton: NewtonStep, last_decrement: float) -> bool:
    """Whether average information would now need more evaluations than two exact Hessians cost."""
    rate = newton.newton_decrement / last_decrement
    return last_decrement < 0.1 and newton.newton_decrement * min(rate, 1) ** (2 * len(newton.slope) + 2) > TOLERANCE


def _without_negligible(point: ProfiledDeviance) -> list[Array] | None:
    """The roots with vanishing SDs set to zero, or None if there are none."""
    roots = []
    found = False
    for axes in point.axes:
        f = axes.term.grouping
        rising = ((point.gradient[f] @ axes.columns) * axes.columns).sum(axis=0) > 0
        gone = rising & (
            np.square(axes.sd / point.standard_errors(axes)) * point.system.groupings[f].size < _NEGLIGIBLE
        )
        found |= bool(axes.sd[gone].any())
        roots.append(axes.rotation * np.where(gone, 0, axes.sd))
    return roots if found else None


def _require_residual(point: ProfiledDeviance) -> None:
    if point.rounding > _MOST_ROUNDING:
        raise LinealError(
            "The groups' effects fit the response exactly, or all but exactly, so the residual variance cannot be "
            "estimated. If the response is constant within groups, fit one row per group with ols."
        )
