"""The local fit that is always right: each query's sites, one at a time, by Gentleman's (1973) Givens rotations.

It never forms cross-products, takes the nearest sites first and centres on the very nearest, so it stays accurate
where the weights differ by hundreds of orders of magnitude, and it sees which terms the sites determine.
"""

from __future__ import annotations

import math

import numpy as np

from lineal.numerics.arrays import EPSILON, Array, Codes
from lineal.numerics.jit import kernel
from lineal.numerics.smoothing.sums import FREEDOM, NOISE, REACH, VARIANCE, WEIGHT, WEIGHTED_Y, SmoothingProblem
from lineal.numerics.smoothing.triangles import Triangle

_SQUARED_REACH = REACH**2
_WORK_A_CALL = 10**8
_RESIDUE = 1e-11  # What is left of a term, as a share of its size, below which it is taken for rounding.
_FARTHEST = 1e7  # In bandwidths. From there, rounding hides which sites are nearest over several predictors.
_LIGHTEST = 650.0  # The lowest log weight that leaves room above underflow.


def rotated(problem: SmoothingProblem, queries: Array, radius: Array, leave_out: bool = False) -> Triangle:
    """The triangle of each query's fit. With `leave_out`, each query is a site, and is fitted from the others."""
    basis, count, p = problem.basis, queries.shape[1], problem.basis.terms
    with_errors = len(problem.values) > NOISE
    upper, pivots, local = np.zeros((count, p, p + 1)), np.zeros((count, p)), np.zeros((count, 3))
    covariance = np.zeros((count, p + 1, p + 1) if with_errors else (count, 0, 0))
    nearest, only_ties = np.zeros(count, dtype=np.int64), np.zeros(count, dtype=np.int64)
    sites = (problem.x, problem.inverse_scale, problem.values, basis.parent, basis.axis)
    radius = np.array(radius) if problem.neighbours else np.full(count, math.inf)
    # Within this share of the radius, rounding cannot tell a site from one at the window's edge.
    edge = 1e-13 + np.fmin(2 * EPSILON * (problem.inverse_scale @ np.abs(queries)) / radius, 1e-5)
    targets = (np.array(queries.T, order="C"), np.searchsorted(problem.x[0], queries[0]), radius, edge, leave_out)
    work = np.empty(problem.x.shape[1], dtype=np.int64), np.empty(problem.x.shape[1])
    done = 0
    while done < count:
        done = _fit_some(sites, targets, work, done, upper, pivots, covariance, local, nearest, only_ties)

    # The terms are in order of degree, so a lower degree's fit is the leading part of the triangle.
    degree = np.where(pivots > 0, problem.degree, basis.degrees - 1).min(axis=1)
    degree = np.where(only_ties, np.minimum(degree, 0), degree)
    kept = basis.degrees <= degree[:, None]
    upper[..., -1] = np.where(degree[:, None] < 0, np.nan, upper[..., -1] * kept)
    offset = (queries - problem.x[:, nearest]) * problem.inverse_scale[:, None] * (degree > 0)
    triangle = Triangle(upper.transpose(1, 2, 0), np.where(kept, pivots, np.inf).T, offset, degree)
    if not with_errors:
        return triangle
    covariance = np.where(kept[:, None] & kept[..., None], covariance[:, :p, :p], 0)
    return triangle._replace(covariance=covariance.transpose(1, 2, 0), local=local.T)


@kernel
def _fit_some(
    sites: tuple[Array, Array, Array, Codes, Codes],
    targets: tuple[Array, Codes, Array, Array, bool],
    work: tuple[Codes, Array],
    first: int,
    upper: Array,
    pivots: Array,
    covariance: Array,
    local: Array,
    nearest: Codes,
    only_ties: Codes,
) -> int:
    """Fit queries from `first` on, for a fraction of a second. Returns where it stopped."""
    x, inverse = sites[:2]
    queries, places, radius, edge, leave_out = targets
    chosen, weights = work
    p, spent = pivots.shape[1], 0
    for j in range(first, len(queries)):
        if spent > _WORK_A_CALL:
            return j
        reach = radius[j] * (1 + edge[j])
        count, seen = _gather(x, inverse, queries[j], places[j], reach * reach, leave_out, p, chosen, weights)
        if count and (len(x) == 1 or radius[j] < math.inf or weights[0] < _FARTHEST**2):
            nearest[j] = chosen[0]
            if radius[j] == math.inf:
                _gaussian_weights(x, inverse, queries[j], p, count, chosen, weights)
            else:
                only_ties[j] = _tricube_weights(radius[j], 1 - edge[j], count, weights)
            _rotate(sites, count, chosen, weights, upper[j], pivots[j], covariance[j], local[j])
        spent += 4 * seen + count * (p * p + 20)
    return len(queries)


@kernel
def _gather(
    x: Array,
    inverse: Array,
    q: Array,
    place: int,
    reach: float,
    leave_out: bool,
    p: int,
    chosen: Codes,
    squares: Array,
) -> tuple[int, int]:
    """Fill in the sites within a squared `reach` and their squared distances, with the p nearest first.

    It returns their number, and the number of sites that it looked at.
    """
    left, right, count, is_gaussian = place - 1, place, 0, reach == math.inf
    while left >= 0 or right < x.shape[1]:
        if right == x.shape[1] or (left >= 0 and q[0] - x[0, left] < x[0, right] - q[0]):
            i, left = left, left - 1
        else:
            i, right = right, right + 1
        u = (x[0, i] - q[0]) * inverse[0]
        square = u * u
        if square > reach:
            break
        for d in range(1, len(q)):
            u = (x[d, i] - q[d]) * inverse[d]
            square += u * u
        if square > reach or (leave_out and square == 0):
            continue
        k, count = count, count + 1
        if k >= p and square < squares[p - 1]:
            chosen[k], squares[k], k = chosen[p - 1], squares[p - 1], p - 1
        while 0 < k < p and square < squares[k - 1]:
            chosen[k], squares[k], k = chosen[k - 1], squares[k - 1], k - 1
        chosen[k], squares[k] = i, square
        if is_gaussian and count >= p:
            reach = squares[p - 1] + _SQUARED_REACH
    return count, right - left


@kernel
def _tricube_weights(radius: float, inside: float, count: int, weights: Array) -> bool:
    """Replace squared distances by weights. If even the nearest site is at the edge, all get 1 and it returns True."""
    only_ties = not math.sqrt(weights[0]) / radius < inside
    for k in range(count):
        u = math.sqrt(weights[k]) / radius
        slack = 1 - u * u * u
        weights[k] = 1.0 if only_ties else slack * slack * slack if u < inside else 0.0
    return only_ties


@kernel
def _gaussian_weights(x: Array, inverse: Array, q: Array, p: int, count: int, chosen: Codes, weights: Array) -> None:
    """Fill in the weights as multiples of the nearest site's weight, so that they cannot all underflow.

    Among the p nearest, a site that weighs next to nothing beside the one before it settles only what that one
    leaves open, however small the ratio is. So a huge ratio can be replaced by one that a float can hold.
    """
    widest, previous, level = max(600 / p, 60.0), 0.0, 0.0
    for k in range(count):
        excess = 0.0
        for d in range(len(q)):
            site, nearest = x[d, chosen[k]], x[d, chosen[0]]
            excess += (site - nearest) * inverse[d] * (((site - q[d]) + (nearest - q[d])) * inverse[d]) / 2
        step = max(excess - previous, -widest)
        if k < p:
            previous, level, step = excess, level + min(step, widest), 0.0
        weights[k] = math.exp(-level - step) if level + step < _LIGHTEST and step < _SQUARED_REACH / 2 else 0.0


@kernel
def _rotate(
    sites: tuple[Array, Array, Array, Codes, Codes],
    count: int,
    chosen: Codes,
    weights: Array,
    upper: Array,
    pivots: Array,
    covariance: Array,
    local: Array,
) -> None:
    """Rotate each chosen site into one query's triangle, without square roots (Gentleman 1973).

    A row z of weight w changes pivot j to dⱼ + wzⱼ². `covariance` is that of θ and the incoming response, and is
    rotated with them. A term that never stands out from rounding gets a pivot of zero.
    """
    x, inverse, values, parent, axis = sites
    p, dims = len(pivots), len(x)
    row, size, rounding = np.zeros(p + 1), np.zeros(p), np.zeros(p)
    u, extent = np.zeros(dims), np.zeros(dims)
    # How much a row of R magnifies the rounding of the data, and the most that a term has stood out from it.
    gains, evidence = np.zeros(p), np.zeros(p)
    for k in range(count):
        i = chosen[k]
        w = weights[k] * values[WEIGHT, i]
        if w == 0:
            continue
        for d in range(dims):
            u[d] = (x[d, i] - x[d, chosen[0]]) * inverse[d]
            if k < p:
                extent[d] = max(extent[d], abs(u[d]))
        row[0], size[0], rounding[0], row[p] = 1.0, 1.0, 0.0, values[WEIGHTED_Y, i] / values[WEIGHT, i]
        for j in range(1, p):
            d, below = axis[j], parent[j]
            length = max(extent[d], abs(u[d]))
            row[j], size[j] = row[below] * u[d], size[below] * length
            rounding[j] = rounding[below] * length + size[below] * EPSILON * abs(x[d, i]) * inverse[d]
        if len(covariance):
            local[0] += weights[k] * values[NOISE, i]
            local[1] += weights[k] * values[FREEDOM, i]
            local[2] += weights[k] * weights[k] * values[FREEDOM, i]
            for j in range(p):
                covariance[j, p] = covariance[p, j] = 0.0
            covariance[p, p] = values[VARIANCE, i] / values[WEIGHT, i] / values[WEIGHT, i]
        gain = 1.0
        for j in range(p):
            z = row[j]
            if abs(z) <= _RESIDUE * size[j] or w * z * z < 1e-305:
                continue
            evidence[j] = max(evidence[j], abs(z) - gain * (rounding[j] + 4 * EPSILON * size[j]))
            pivot = pivots[j] + w * z * z
            cosine, sine = pivots[j] / pivot, w * z / pivot
            pivots[j], w = pivot, w * cosine
            gains[j], gain = cosine * gains[j] + abs(sine) * gain, gain + abs(z) * gains[j]
            for m in range(j + 1, p + 1):
                upper[j, m], row[m] = cosine * upper[j, m] + sine * row[m], row[m] - z * upper[j, m]
            for m in range(len(covariance)):
                a, b = covariance[j, m], covariance[p, m]
                covariance[j, m], covariance[p, m] = cosine * a + sine * b, b - z * a
            for m in range(len(covariance)):
                a, b = covariance[m, j], covariance[m, p]
                covariance[m, j], covariance[m, p] = cosine * a + sine * b, b - z * a
    for j in range(p):
        if not evidence[j]:
            pivots[j] = 0.0
