"""Cheap passes towards the optimum of a generalised model with absorbed factors, which sum only the gradient.

The factors' dummies join X as slots. Limited-memory BFGS then needs a few vectors with a number per level.
"""

from __future__ import annotations

from collections import deque
from dataclasses import replace

import numpy as np

from lineal.numerics.arrays import Array
from lineal.numerics.double_double import to_float
from lineal.numerics.matrix import Matrix
from lineal.rows.rows import Rows
from lineal.rows.stream import RowStream
from lineal.solvers.deviance import MANY_ROWS, Deviance, deviance_at, halve_step, not_converged
from lineal.solvers.families import Family
from lineal.solvers.moments import Moments
from lineal.solvers.predictor import LinearPredictor
from lineal.solvers.rank import orthonormal_basis

_TOLERANCE = 1e-15  # Of the fall in the deviance that a step expects.
_MOST_PASSES = 60
_LONGEST = 1.0  # The most that a step changes an effect on a log or logit scale.
_MEMORY = 10  # How many earlier steps shape the next.


def near_optimum(stream: RowStream, family: Family, start: LinearPredictor) -> LinearPredictor:
    """A predictor of lower deviance, which is at the optimum if the levels are well connected."""
    texts = list(start.effects)
    width = len(start.coef)
    compiled = stream.count_rows() >= MANY_ROWS
    ends = np.cumsum([width, *map(len, start.effects.values())])
    moments = stream.reduce(Moments.of, Moments.merge)
    center = np.where(moments.shift != 0, moments.mean, 0)[1 : width + 1]  # The columns of slots have no shift.
    wide = stream.map(lambda rows: _with_dummies(rows, center, dict(zip(texts, ends, strict=False)), ends[-1])).cached()

    def at(vector: Array, with_hessian: range = range(0)) -> Deviance:
        """The deviance at these coefficients, with the Hessian's diagonal for the factors `with_hessian`."""

        def summarise(rows: Rows) -> Deviance:
            deviance, weights = deviance_at(rows, family, rows.joint, vector, compiled)
            if not with_hessian:
                return deviance
            levels = (rows.joint.index[f - len(texts)] for f in with_hessian)
            return deviance._replace(hessian=np.sum([np.bincount(each, weights, len(vector)) for each in levels], 0))

        return wide.reduce(summarise, Deviance.merge)

    vector = np.concatenate([start.coef, *start.effects.values()])
    vector[width : ends[1]] += center @ start.coef
    if family.link.name == "log" and family.is_canonical:  # Each factor's best effects then have a closed form.
        for f in range(len(texts)):
            point = at(vector, range(f, f + 1))
            levels = slice(ends[f], ends[f + 1])
            assert point.hessian is not None
            vector[levels] += np.log(np.maximum(1 + point.gradient[levels] / point.hessian[levels], 1e-8))
    point = at(vector, range(len(texts)))
    if not np.isfinite(point.value):
        raise not_converged(family)
    # The slopes' Hessian is taken as their scatter, times the mean working weight.
    unit_basis = orthonormal_basis(moments.scatter[1 : width + 1, 1 : width + 1], least=1e-8)
    history: deque[tuple[Array, Array]] = deque(maxlen=_MEMORY)
    for _ in range(_MOST_PASSES):
        if point.hessian is not None:
            basis = unit_basis * np.sqrt(moments.weight / point.hessian[width : ends[1]].sum())
            inverse = 1 / np.maximum(point.hessian[width:], 1e-300)
        step = _bfgs_step(point.gradient, history, basis, inverse, 1 / len(texts))
        decrement = float(step @ point.gradient)
        if not decrement > _TOLERANCE * point.value:
            break
        if family.link.is_unitless:  # A small level could be thrown far, unnoticed in the whole deviance.
            step[width:] = np.clip(step[width:], -_LONGEST, _LONGEST)
        with_hessian = range(len(texts) if decrement > 1e-3 * point.value else 0)
        found = halve_step(lambda t: at(vector + t * step, with_hessian), point)  # noqa: B023
        if found is None:
            break
        length, trial = found
        step = length * step
        if step @ (change := point.gradient - trial.gradient) > 0:
            history.append((step, change))
        vector, point = vector + step, trial
    coef, first, *others = np.split(vector, ends[:-1])
    return LinearPredictor(coef, np.zeros(width), dict(zip(texts, [first - center @ coef, *others], strict=True)))


def _with_dummies(rows: Rows, center: Array, starts: dict[str, int], width: int) -> Rows:
    """Rows whose `joint` is just the centred X and then each factor's dummies, which begin at its start."""
    X = rows.X.shifted(center)
    vectors = np.vstack([to_float(X.vectors), np.ones((len(starts), len(rows)))])
    index = np.vstack([X.index, *(rows.groups[text] + start for text, start in starts.items())])
    return replace(rows, joint=Matrix(vectors, X.places, index, width), observed=rows.response)


def _bfgs_step(
    gradient: Array, history: deque[tuple[Array, Array]], basis: Array, inverse: Array, first: float
) -> Array:
    """The step of limited-memory BFGS (Nocedal and Wright 2006, algorithm 7.4). `first` scales one with no history."""

    def scaled(vector: Array) -> Array:
        return np.concatenate([basis @ (vector[: len(basis)] @ basis), inverse * vector[len(basis) :]])

    step = gradient.copy()
    shares = []
    for moved, change in reversed(history):
        shares.append(moved @ step / (moved @ change))
        step -= shares[-1] * change
    step = scaled(step)
    if not history:
        return step * first
    moved, change = history[-1]
    step *= moved @ change / (change @ scaled(change))
    for (moved, change), share in zip(history, reversed(shares), strict=True):
        step += (share - change @ step / (moved @ change)) * moved
    return step
