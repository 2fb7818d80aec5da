"""The simplex method for Σ wᵢ ρ_τ(yᵢ − β·xᵢ) − fixed_score·β, with the long steps of Barrodale and Roberts (1973).

A vertex is a plane through p rows, the basis. An edge lets one of them go. A step follows an edge for as long as
the loss falls, past any number of rows, and the row at which it stops joins the basis.

Ties cannot make it cycle: each yᵢ carries an infinitesimal εuᵢ, so a residual is a pair r + εs, and a row on the
plane takes its side from s.
"""

from typing import NamedTuple

import numpy as np

from lineal.numerics.arrays import Array, Codes
from lineal.numerics.jit import kernel, reordering_kernel

# A place in the basis that no row holds yet: its coefficient stays put for now, or for good.
VACANT, FROZEN = -1, -2
OPTIMAL, FLAT, UNFINISHED, UNBOUNDED = range(4)  # FLAT is optimal too, with an edge along which the loss is level.

_PARALLEL = 2.0**-38  # A row whose fitted value moves this little, for its size, does not move.
_LEAST = 1e-300  # The merit of a level edge, below that of any descent.
_DRIFT = 2.0**-47  # The rounding that a step of length 1 adds to the residuals.


class PointArrays(NamedTuple):
    """The rows. X comes as the `vectors`, `places` and `index` of a `Matrix`."""

    vectors: Array
    places: Codes
    slots: Codes  # The matrix's `index`.
    weights: Array
    norms: Array
    hashes: Codes


class Tableau(NamedTuple):
    """The state of the method at a vertex, which `pivot` overwrites."""

    residuals: Array  # r.
    perturbed: Array  # s.
    basis: Codes  # The row in each of the p places, or VACANT or FROZEN.
    edges: Array  # Row j is column j of the basis's inverse, then the same in coordinates that measure its length.
    score: Array  # It starts as the fixed score, and Σ wᵢψ_τ(rᵢ)xᵢ over the rows outside the basis is added.


class Settings(NamedTuple):
    """What `pivot` minimises, and when it stops."""

    tau: float
    preference: Array  # A level edge is followed if it lowers preference·β.
    residual_tolerance: float  # A residual within this, times its row's norm, is zero.
    slope_tolerance: float  # An edge whose slope is within this is level.
    most_steps: int


def work_space(n: int, p: int) -> tuple[Array, Array, Codes]:
    """The scratch arrays for one call of `pivot`. Allocating inside it would take longer to compile."""
    return np.zeros((4, n)), np.zeros((3, p)), np.empty(n, np.int64)


@kernel
def pivot(
    points: PointArrays, tableau: Tableau, settings: Settings, by_row: Array, by_column: Array, order: Codes
) -> tuple[int, int, bool]:
    """Step from vertex to vertex. It returns the outcome, the number of steps, and whether the plane moved.

    A step updates the residuals and the score, chooses the steepest edge, follows it to the row at which the loss
    turns upwards, and exchanges that row for the one that the edge let go.
    """
    vectors, places, index, weights, norms, _ = points
    r, s, basis, edges, score = tableau
    tau, preference, tolerance, slope_tolerance, most = settings
    n, p = len(r), len(basis)
    rate = by_row[0]  # How fast each fitted value moves along the edge.
    keys = by_row[1]
    side = by_row[2]  # 1 above the plane, -1 below it, and 0 in the basis.
    contribution = by_row[3]  # The wψ with which each row is now in the score.
    row, stuck, products = by_column[0], by_column[1], by_column[2]
    for i in range(n):
        side[i] = 1.0
    for j in range(p):
        if basis[j] >= 0:
            r[basis[j]] = s[basis[j]] = side[basis[j]] = 0.0
    step = perturbed_step = 0.0
    reach, moved = np.inf, False
    for steps in range(most):
        for i in range(n):
            residual = r[i] - step * rate[i]
            r[i] = residual = residual if abs(residual) > tolerance * norms[i] else 0.0
            s[i] -= perturbed_step * rate[i]
            lead = (residual if residual != 0 else s[i]) * abs(side[i])
            side[i] = 1.0 if lead > 0 else -1.0 if lead < 0 else side[i]
            wanted = weights[i] * abs(side[i]) * (tau - 0.5 + 0.5 * side[i])
            keys[i], contribution[i] = wanted - contribution[i], wanted
        _add_rows(vectors, places, index, keys, score)

        j, sign, slope, length, flat = _steepest_edge(
            edges, basis, weights, score, preference, stuck, tau, slope_tolerance
        )
        if j < 0:
            return (FLAT if flat else OPTIMAL), steps, moved
        size = 0.0
        for c in range(p):
            row[c] = sign * edges[j, c]
            size = abs(row[c]) if abs(row[c]) > size else size
        _times(vectors, places, index, row, rate)
        for i in range(n):  # Where each row meets the plane. Those already on it come first, in the order of s.
            rate[i] = a = rate[i] if abs(rate[i]) > _PARALLEL * size * norms[i] else 0.0
            key = (r[i] if r[i] != 0 else -abs(a)) / (a if r[i] != 0 else abs(s[i]))
            keys[i] = key if a * side[i] > 0 else np.inf
        entering = _turning_point(keys, rate, weights, order, -slope, reach / length)
        if entering < 0:
            if basis[j] >= 0 or slope < 0:
                return UNBOUNDED, steps, moved
            stuck[j], step, perturbed_step = 1.0, 0.0, 0.0
            continue

        step, perturbed_step = r[entering] / rate[entering], s[entering] / rate[entering]
        moved = moved or step > 0
        reach = 3 * step * length  # The next step is unlikely to be longer.
        tolerance += _DRIFT * step * size
        if basis[j] >= 0:
            side[basis[j]] = -sign
        basis[j], side[entering] = entering, 0.0
        for c in range(p):
            row[c] = 0.0
        for c in range(len(places)):
            row[places[c]] = vectors[c, entering]
        for slot in range(len(index)):
            row[index[slot, entering]] += vectors[len(places) + slot, entering]
        _exchange(edges, row, j, products)
    return UNFINISHED, most, moved


@reordering_kernel
def _steepest_edge(
    edges: Array, basis: Codes, weights: Array, score: Array, preference: Array, stuck: Array,
    tau: float, slope_tolerance: float,
) -> tuple[int, float, float, float, bool]:  # fmt: skip
    """The edge to follow or -1, its direction, the loss' slope along it, its length, and whether any edge is level."""
    p, best, flat = len(basis), 0.0, False
    chosen, direction, descent, norm = -1, 0.0, 0.0, 1.0
    for j in range(p):
        if basis[j] == FROZEN or stuck[j]:
            continue
        gain = preferred = size = length = 0.0
        for c in range(p):
            gain += score[c] * edges[j, c]
            preferred += preference[c] * edges[j, c]
            size += abs(edges[j, c])
            length += edges[j, p + c] * edges[j, p + c]
        weight = weights[basis[j]] if basis[j] >= 0 else 0.0
        length = np.sqrt(length)
        for way in range(2):
            sign = 1.0 - 2 * way
            slope = weight * (tau if way else 1 - tau) - sign * gain
            merit = (-slope - slope_tolerance * size) / length
            if abs(slope) <= slope_tolerance * size:
                flat = True
                merit = _LEAST if sign * preferred < -1e-13 * size or (basis[j] < 0 and sign * preferred <= 0) else 0.0
            if merit > best:
                best = merit
                chosen, direction, norm = j, sign, length
                descent = slope + slope_tolerance * size if merit > _LEAST else 0.0
    return chosen, direction, descent, norm, flat


@kernel
def _turning_point(keys: Array, rate: Array, weights: Array, order: Codes, needed: float, guess: float) -> int:
    """The row, in order of `keys`, at which Σ w|rate| reaches `needed`, or -1. Keys below `guess` are tried first."""
    count, total = 0, 0.0
    limit = guess / 8
    for attempt in range(4):
        count, total = 0, 0.0
        limit = limit * 8 if attempt < 3 else np.inf
        for i in range(len(keys)):
            if keys[i] < limit:
                order[count] = i
                count += 1
                total += weights[i] * abs(rate[i])
        if count and total >= needed:
            break
    if not count or total < needed:
        return -1
    low, high = 0, count
    while high - low > 1:  # Quickselect: keep the half that holds the answer.
        middle = (low + high) // 2
        split, at, end = order[middle], low, high - 1
        order[middle], order[end], total = order[end], split, 0.0
        for k in range(low, end):
            i = order[k]
            if keys[i] < keys[split] or (keys[i] == keys[split] and i < split):
                order[k], order[at] = order[at], i
                at += 1
                total += weights[i] * abs(rate[i])
        at_split = weights[split] * abs(rate[split])
        if at > low and total >= needed:
            high = at
        elif total + at_split >= needed or at == end:
            return split
        else:
            needed -= total + at_split
            order[end], low = order[at], at + 1
    return order[low]


@reordering_kernel
def _exchange(edges: Array, row: Array, j: int, products: Array) -> None:
    """Update the inverse for a basis whose place `j` now holds `row`."""
    p = len(row)
    for k in range(p):
        total = 0.0
        for c in range(p):
            total += row[c] * edges[k, c]
        products[k] = total
    pivot_row = edges[j]
    for c in range(2 * p):
        pivot_row[c] /= products[j]
    for k in range(p):
        if k != j and products[k] != 0:
            other, share = edges[k], products[k]
            for c in range(2 * p):
                other[c] -= share * pivot_row[c]


@reordering_kernel
def _times(vectors: Array, places: Codes, index: Codes, beta: Array, out: Array) -> None:
    """out = Xβ, four columns at a time."""
    k, n = len(places), len(out)
    for i in range(n):
        out[i] = 0.0
    for c in range(0, k - 3, 4):
        b0, b1, b2, b3 = beta[places[c]], beta[places[c + 1]], beta[places[c + 2]], beta[places[c + 3]]
        for i in range(n):
            out[i] += b0 * vectors[c, i] + b1 * vectors[c + 1, i] + b2 * vectors[c + 2, i] + b3 * vectors[c + 3, i]
    for c in range(k - k % 4, k):
        b0 = beta[places[c]]
        for i in range(n):
            out[i] += b0 * vectors[c, i]
    for slot in range(len(index)):
        for i in range(n):
            out[i] += beta[index[slot, i]] * vectors[k + slot, i]


@kernel
def _add_rows(vectors: Array, places: Codes, index: Codes, v: Array, total: Array) -> None:
    """total += X'v, where most of v is zero."""
    k = len(places)
    for i in range(len(v)):
        if v[i] != 0:
            for c in range(k):
                total[places[c]] += v[i] * vectors[c, i]
            for slot in range(len(index)):
                total[index[slot, i]] += v[i] * vectors[k + slot, i]
