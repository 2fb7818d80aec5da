"""Finding the least criterion, and proving that it is one.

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

TOLERANCE = 1e-11  # Of the fall in the criterion that another Newton step would promise.
_MOST_STEPS = 300
_FLAT = 1e-9  # Of curvature, on a scale where each parameter's own is 1.
_SADDLE = 1e-5
_NEGLIGIBLE = 1e-7  # A variance that moves the criterion by less is zero.
_MOST_ROUNDING = 1e-4


class Model:
    """The criterion near a point as a quadratic in Δ, where each term's root is its axes times diag(sd) + Δ."""

    def __init__(self, point: ProfiledDeviance, exact: bool) -> None:
        self.point = point
        # Δ[a, b] moves G along the direction (a, b) at the rate sd[b], and by ΔΔ' besides.
        self.rates = np.concatenate([axes.sd[axes.term.pairs[1]] for axes in point.axes])
        self.slope = self.rates * point.along(point.gradient)
        hessian = (point.hessian if exact else point.average_information) * self.rates * self.rates[:, None]
        size, start, reaches = np.abs(hessian.diagonal()), 0, []
        for axes in point.axes:
            (a, b), f = axes.term.pairs, axes.term.grouping
            own, gradient = slice(start, start + len(a)), 2 * axes.columns.T @ point.gradient[f] @ axes.columns
            hessian[own, own] += gradient[a[:, None], a] * (b[:, None] == b)
            reaches.append(point.reach(axes)[a])
            size[own] += np.abs(gradient.diagonal())[a] + 1e-6 / reaches[-1] ** 2
            start += len(a)
        self.reach, scale = np.concatenate(reaches), 1 / np.sqrt(size)
        self.curvatures, vectors = np.linalg.eigh(hessian * scale * scale[:, None])
        self.vectors = vectors * scale[:, None]
        self.pull = self.slope @ self.vectors
        self.lengths = -self.pull / np.maximum(np.abs(self.curvatures), _FLAT)
        self.promise = -float(self.pull @ self.lengths) / 2

    @property
    def is_saddle(self) -> bool:
        return bool(self.curvatures[0] < -max(_SADDLE, 10 * math.sqrt(self.point.rounding)))

    @property
    def is_level(self) -> bool:
        point = self.point
        noise = max(point.rounding, EPSILON * point.factored.condition)
        return self.promise < max(TOLERANCE, noise**2 * len(point.U))

    @cached_property
    def covariance_root(self) -> Array:
        """At an optimum, the estimates of Δ have covariance 2H⁻¹, which is this times its transpose."""
        curved = self.curvatures > _FLAT
        return self.vectors[:, curved] * np.sqrt(2 / self.curvatures[curved])

    def step(self) -> Array:
        lengths = self.lengths.copy()
        if self.is_saddle and abs(lengths[0]) < 0.3:
            lengths[0] = math.copysign(0.3, lengths[0])
        # Shorten each eigenvector's part by itself, so that a flat one does not hold back the rest.
        parts = self.vectors * lengths
        return (parts / np.maximum(np.abs(parts / self.reach[:, None]).max(axis=0), 1)).sum(axis=1)

    def roots(self, step: Array) -> list[Array]:
        roots, start = list[Array](), 0
        for term, rotation, _, sd in self.point.axes:
            triangle = np.diag(sd)
            triangle[term.pairs] += step[start : start + len(term.pairs[0])]
            roots.append(rotation @ triangle)
            start += len(term.pairs[0])
        return roots


def minimise(point: ProfiledDeviance, rival: float = math.inf) -> Model:
    """A point with no slope and no downward curvature, by the exact Hessian, which the result holds.

    It stops early, above the `rival` criterion, once it is plainly not going to beat that.
    """
    point = _sized(point)
    exact, promised = point.is_blocked, math.inf
    for steps in range(_MOST_STEPS):
        _require_residual(point)
        model = Model(point, exact)
        if model.promise < 1e-3 and point.criterion - 3 * model.promise > rival and not model.is_saddle:
            return model
        if not exact and (model.is_level or steps > 20 or _is_slow(model, promised)):
            model, exact = Model(point, True), True
        promised = model.promise
        if model.is_level and not model.is_saddle:
            if (roots := _without_negligible(point)) is None:
                return model
            point = ProfiledDeviance(point.likelihood, roots)
        elif (lower := _descend(model)) is not None:
            point = lower
        elif not exact:
            exact = True
        elif model.promise < 1e-6 + noise_in(point):
            return model
        else:
            break
    raise LinealError(
        "The fit did not converge: the data say too little about the variances. Simplify the random terms, "
        "for example with || in place of |."
    )


def attempt(likelihood: Likelihood, roots: Sequence[Array]) -> ProfiledDeviance | None:
    """None where rounding leaves nothing of the residual."""
    try:
        return ProfiledDeviance(likelihood, roots)
    except np.linalg.LinAlgError:
        return None


def _sized(point: ProfiledDeviance) -> ProfiledDeviance:
    """Scale each covariance by the ratio of the effects' observed spread to their expected (Fellner 1986)."""
    for _ in range(12):
        roots, change = [], 0.0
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
        if change < 0.2 or (moved := attempt(point.likelihood, roots)) is None or moved.criterion > point.criterion:
            return point
        point = moved
        _require_residual(point)
    return point


def _descend(model: Model) -> ProfiledDeviance | None:
    point, step = model.point, model.step()
    allowance = 0 if model.is_level else noise_in(point)
    for _ in range(25):
        moved = attempt(point.likelihood, model.roots(step))
        if moved is not None and moved.criterion < point.criterion + 0.01 * (model.slope @ step) + allowance:
            return moved
        step /= 3
    return None


def noise_in(point: ProfiledDeviance) -> float:
    """What rounding may add to the criterion."""
    df, factored = point.likelihood.df, point.factored
    return 8 * (EPSILON * (abs(point.criterion) + df + factored.condition * len(point.U)) + df * point.rounding)


def _is_slow(model: Model, promised: float) -> bool:
    """Whether average information would now need more evaluations than two exact Hessians cost."""
    rate = model.promise / promised
    return promised < 0.1 and model.promise * min(rate, 1) ** (2 * len(model.slope) + 2) > TOLERANCE


def _without_negligible(point: ProfiledDeviance) -> list[Array] | None:
    """The roots with vanishing SDs set to zero, or None if there are none."""
    roots, found = [], False
    for axes in point.axes:
        f = axes.term.grouping
        rising = ((point.gradient[f] @ axes.columns) * axes.columns).sum(axis=0) > 0
        gone = rising & (np.square(axes.sd / point.reach(axes)) * point.system.groupings[f].size < _NEGLIGIBLE)
        found |= bool(axes.sd[gone].any())
        roots.append(axes.rotation * np.where(gone, 0, axes.sd))
    return roots if found else None


def _require_residual(point: ProfiledDeviance) -> None:
    if point.rounding > _MOST_ROUNDING:
        raise LinealError(
            "The groups' effects fit the response exactly, or all but exactly, so the residual variance cannot be "
            "estimated. If the response is constant within groups, fit one row per group with ols."
        )
