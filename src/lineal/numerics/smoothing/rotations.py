"""The local fit that is always right: each query's sites, one at a time, by Gentleman's (1973) Givens rotations.

It never forms cross-products, takes the nearest sites first and centres on the very nearest, so it stays accurate
where the weights differ by hundreds of orders of magnitude, and it sees which terms the sites determine.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from lineal.numerics.arrays import EPSILON, Array, Codes, Mask
from lineal.numerics.jit import kernel
from lineal.numerics.smoothing.sums import (
    FREEDOM,
    NOISE,
    REACH,
    VARIANCE,
    WEIGHT,
    WEIGHTED_Y,
    SmoothingProblem,
    greatest,
)
from lineal.numerics.smoothing.triangles import TriangularFactor

_SQUARED_REACH = REACH**2
_SITES_A_ROUND = 2**15  # So many stay in cache, and Ctrl-C is heard between rounds.
_RESIDUE = 1e-11  # What is left of a term, as a share of its size, below which it is taken for rounding.
_FARTHEST = 1e7  # In bandwidths. From there, rounding hides which sites are nearest over several predictors.
_LIGHTEST = 650.0  # The lowest log weight that leaves room above underflow.


class Neighbours(NamedTuple):
    """The sites near some queries. Those of query j run from `bounds[j]` to `bounds[j + 1]`, the p nearest first."""

    bounds: Codes
    sites: Codes
    weights: Array  # At first, the squared distances.


def rotated(problem: SmoothingProblem, queries: Array, radius: Array, leave_out: bool = False) -> TriangularFactor:
    """The triangle of each query's fit. With `leave_out`, each query is a site, and is fitted from the others."""
    basis, count, p = problem.basis, queries.shape[1], problem.basis.terms
    with_errors = len(problem.values) > NOISE
    upper = np.zeros((count, p, p + 1))
    pivots = np.zeros((count, p))
    local = np.zeros((count, 3))
    covariance = np.zeros((count, p + 1, p + 1) if with_errors else (count, 0, 0))
    evidence = np.zeros((count, p))
    nearest = np.zeros(count, dtype=np.int64)
    only_ties = np.zeros(count, dtype=bool)
    x, inverse = problem.x, problem.inverse_scale
    points = np.array(queries.T, order="C")
    places = np.searchsorted(x[0], queries[0])
    radius = np.array(radius) if problem.neighbours else np.full(count, math.inf)
    # Within this share of the radius, rounding cannot tell a site from one at the window's edge.
    edge = 1e-13 + np.fmin(2 * EPSILON * (inverse @ np.abs(queries)) / radius, 1e-5)
    reach = np.square(radius * (1 + edge))
    room = x.shape[1] + min(_SITES_A_ROUND, count * x.shape[1])
    near = Neighbours(np.zeros(count + 1, dtype=np.int64), np.zeros(room, dtype=np.int64), np.empty(room))
    first = 0
    while first < count:
        done = _gather(x, inverse, points[first:], places[first:], reach[first:], leave_out, p, near)
        some, bounds = slice(first, first + done), near.bounds[: done + 1]
        nearest[some] = near.sites[bounds[:-1]]
        if problem.neighbours:
            only_ties[some] = _tricube_weights(radius[some], 1 - edge[some], bounds, near.weights[: bounds[-1]])
        else:
            _gaussian_weights(x, inverse, points[some], p, near)
        results = (upper[some], pivots[some], evidence[some], covariance[some], local[some])
        _rotate(x, inverse, problem.values, basis.parent, basis.axis, near, np.zeros((5, p + len(x))), results)
        first += done
    pivots[evidence == 0] = 0.0

    # The terms are in order of degree, so a lower degree's fit is the leading part of the triangle.
    degree = np.where(pivots > 0, problem.degree, basis.degrees - 1).min(axis=1)
    degree = np.where(only_ties, np.minimum(degree, 0), degree)
    kept = basis.degrees <= degree[:, None]
    upper[..., -1] = np.where(degree[:, None] < 0, np.nan, upper[..., -1] * kept)
    offset = (queries - problem.x[:, nearest]) * problem.inverse_scale[:, None] * (degree > 0)
    triangle = TriangularFactor(upper.transpose(1, 2, 0), np.where(kept, pivots, np.inf).T, offset, degree)
    if not with_errors:
        return triangle
    covariance = np.where(kept[:, None] & kept[..., None], covariance[:, :p, :p], 0)
    return triangle._replace(covariance=covariance.transpose(1, 2, 0), local=local.T)


@kernel
def _gather(
    x: Array, inverse: Array, queries: Array, places: Codes, reaches: Array, leave_out: bool, p: int, near: Neighbours
) -> int:
    """List the sites within each query's squared reach, and return the number of queries for which there was room."""
    bounds, sites, squares = near
    end = 0
    for j in range(len(queries)):
        if end >= _SITES_A_ROUND:
            return j
        start, reach, q = end, reaches[j], queries[j, 0]
        left, right, last = places[j] - 1, places[j], end + p - 1
        while left >= 0 or right < x.shape[1]:
            if right == x.shape[1] or (left >= 0 and q - x[0, left] < x[0, right] - q):
                i, left = left, left - 1
            else:
                i, right = right, right + 1
            u = (x[0, i] - q) * inverse[0]
            square = u * u
            if square > reach:
                break
            for d in range(1, len(x)):
                u = (x[d, i] - queries[j, d]) * inverse[d]
                square += u * u
            if square > reach or (leave_out and square == 0):
                continue
            k, end = end, end + 1
            if k > last and square < squares[last]:
                sites[k], squares[k], k = sites[last], squares[last], last
            while start < k <= last and square < squares[k - 1]:
                sites[k], squares[k], k = sites[k - 1], squares[k - 1], k - 1
            sites[k], squares[k] = i, square
            if end > last and reaches[j] == math.inf:  # Gaussian weights reach as far as they matter.
                reach = squares[last] + _SQUARED_REACH
        if len(x) > 1 and reaches[j] == math.inf and squares[start] >= _FARTHEST**2:
            end = start
        bounds[j + 1] = end
    return len(queries)


def _tricube_weights(radius: Array, inside: Array, bounds: Codes, weights: Array) -> Mask:
    """Replace squared distances by weights. It tells where even the nearest site is at the edge, so that all get 1."""
    lengths = bounds[1:] - bounds[:-1]
    u = np.sqrt(weights) / radius.repeat(lengths)
    is_inside = u < inside.repeat(lengths)
    only_ties = lengths > 0
    only_ties[only_ties] = ~is_inside[bounds[:-1][only_ties]]
    slack = 1 - u * u * u
    weights[:] = np.where(is_inside, slack * slack * slack, only_ties.repeat(lengths))
    return only_ties


@kernel
def _gaussian_weights(x: Array, inverse: Array, queries: Array, p: int, near: Neighbours) -> None:
    """Fill in the weights as multiples of the nearest site's weight, so that they cannot all underflow.

    Among the p nearest, a site that weighs next to nothing beside the one before it settles only what that one
    leaves open, however small the ratio is. So a huge ratio can be replaced by one that a float can hold.
    """
    bounds, sites, weights = near
    widest = 600 / p if p < 10 else 60.0
    for j in range(len(queries)):
        previous = level = 0.0
        for k in range(bounds[j], bounds[j + 1]):
            excess = 0.0
            for d in range(len(x)):
                site, nearest, q = x[d, sites[k]], x[d, sites[bounds[j]]], queries[j, d]
                excess += (site - nearest) * inverse[d] * (((site - q) + (nearest - q)) * inverse[d]) / 2
            step = greatest(excess - previous, -widest)
            if k < bounds[j] + p:
                previous, level, step = excess, level + (step if step < widest else widest), 0.0
            weights[k] = math.exp(-level - step) if level + step < _LIGHTEST and step < _SQUARED_REACH / 2 else 0.0


@kernel
def _rotate(
    x: Array,
    inverse: Array,
    values: Array,
    parent: Codes,
    axis: Codes,
    near: Neighbours,
    work: Array,
    results: tuple[Array, Array, Array, Array, Array],
) -> None:
    """Rotate each query's sites into its triangle, without square roots (Gentleman 1973).

    A row z of weight w changes pivot j to dⱼ + wzⱼ². `covariance` is that of θ and the incoming response, and is
    rotated with them. `evidence` is the most that each term has stood out from rounding.
    """
    bounds, sites, weights = near
    upper, pivots, evidence, covariance, local = results
    p = pivots.shape[1]
    row, size, rounding, extent = work[0], work[1], work[2], work[3]
    gains = work[4]  # How much each row of R magnifies the rounding of the data.
    for q in range(len(pivots)):
        start, R, C = bounds[q], upper[q], covariance[q]
        for j in range(p):
            extent[j] = gains[j] = 0.0
        for k in range(start, bounds[q + 1]):
            i = sites[k]
            w = weights[k] * values[WEIGHT, i]
            if w == 0:
                continue
            row[0], size[0], row[p] = 1.0, 1.0, values[WEIGHTED_Y, i] / values[WEIGHT, i]
            for j in range(1, p):
                d, below = axis[j], parent[j]
                u = (x[d, i] - x[d, sites[start]]) * inverse[d]
                length = greatest(extent[d], abs(u))
                if k < start + p:
                    extent[d] = length
                row[j], size[j] = row[below] * u, size[below] * length
                rounding[j] = rounding[below] * length + size[below] * EPSILON * abs(x[d, i]) * inverse[d]
            if len(C):
                local[q, 0] += weights[k] * values[NOISE, i]
                local[q, 1] += weights[k] * values[FREEDOM, i]
                local[q, 2] += weights[k] * weights[k] * values[FREEDOM, i]
                for j in range(p):
                    C[j, p] = C[p, j] = 0.0
                C[p, p] = values[VARIANCE, i] / values[WEIGHT, i] / values[WEIGHT, i]
            gain = 1.0
            for j in range(p):
                z = row[j]
                if abs(z) <= _RESIDUE * size[j] or w * z * z < 1e-305:
                    continue
                evidence[q, j] = greatest(evidence[q, j], abs(z) - gain * (rounding[j] + 4 * EPSILON * size[j]))
                pivot = pivots[q, j] + w * z * z
                cosine, sine = pivots[q, j] / pivot, w * z / pivot
                pivots[q, j], w = pivot, w * cosine
                gains[j], gain = cosine * gains[j] + abs(sine) * gain, gain + abs(z) * gains[j]
                for m in range(j + 1, p + 1):
                    R[j, m], row[m] = cosine * R[j, m] + sine * row[m], row[m] - z * R[j, m]
                for m in range(len(C)):
                    C[j, m], C[p, m] = cosine * C[j, m] + sine * C[p, m], C[p, m] - z * C[j, m]
                for m in range(len(C)):
                    C[m, j], C[m, p] = cosine * C[m, j] + sine * C[m, p], C[m, p] - z * C[m, j]
