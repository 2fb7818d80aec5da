"""The deviance of a batch of rows, with its gradient: what every step of a generalised model sums."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lineal.numerics.arrays import Array
from lineal.numerics.canonical import canonical_sums
from lineal.numerics.double_double import to_float
from lineal.numerics.matrix import Matrix
from lineal.rows.rows import Rows
from lineal.solvers.families import Family

MANY_ROWS = 100_000  # From so many rows, the kernel repays loading Numba.


class Slope(NamedTuple):
    deviance: float
    size: float  # Σwη², against which rounding is judged.
    gradient: Array  # Of minus half the deviance.
    total: float  # The same for a constant column.
    weights: Array  # Each row's total weight in the Hessian.


def weighted(values: Array, weights: Array | None) -> Array:
    return values if weights is None else values * weights


def slope_of(rows: Rows, family: Family, X: Matrix, coef: Array, constant: float, compiled: bool = False) -> Slope:
    """The sums at η = Xβ + `constant` + the rows' offset. Where η gives no valid mean, the deviance is not finite."""
    y, prior = rows.response[0], rows.total_weights
    eta = np.full(len(y), constant) if rows.offset is None else rows.offset + constant
    if compiled and family.is_canonical and family.link.name in ("logit", "log"):
        weights, gradient = np.ones(len(y)) if prior is None else prior.copy(), np.zeros(X.width)
        vectors, index, y = (np.ascontiguousarray(each) for each in (to_float(X.vectors), X.index, y))
        is_logit = family.link.name == "logit"
        log_y = y if is_logit else np.log(y + 1e-300)
        sums = canonical_sums(is_logit, vectors, X.places, index, coef, eta, y, log_y, weights, gradient)
        deviance, size, total = sums
        return Slope(deviance, size, gradient, total, weights)
    with np.errstate(all="ignore"):
        eta += to_float(X @ coef)
        working = family.working(y, eta)
        score, weights = weighted(working.score, prior), weighted(family.curvature(eta, working), prior)
        deviance = float(weighted(family.deviance(y, eta), prior).sum())
        return Slope(deviance, float(weights @ (eta * eta)), X.transposed_times(score), float(score.sum()), weights)
