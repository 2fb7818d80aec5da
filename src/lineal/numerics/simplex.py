"""The simplex method for Σ wᵢ ρ_τ(yᵢ − β·xᵢ) − pull·β, with the long steps of Barrodale and Roberts (1973).

A vertex is a plane through p rows, the basis. An edge lets one of them go. A step follows an edge for as long as
the loss falls, past any number of rows, and the row at which it stops joins the basis.

Ties cannot make it cycle: each yᵢ carries an infinitesimal εuᵢ, so a residual is a pair r + εs, and a row on the
plane takes its side from s. X comes as the `vectors`, `places` and `index` of a `Matrix`.
"""

import numpy as np

from lineal.numerics.arrays import Array, Codes
from lineal.numerics.jit import kernel, reordering_kernel

# A place in the basis that no row holds yet: its coefficient stays put for now, or for good.
VACANT, FROZEN = -1, -2
OPTIMAL, FLAT, UNFINISHED, UNBOUNDED = range(4)  # FLAT is optimal too, with an edge along which the loss is level.

_PARALLEL = 2.0**-38  # A row whose fitted value moves this little, for its size, does not move.
_LEAST = 1e-300  # The merit of a level edge, below that of any descent.
_DRIFT = 2.0**-47  # The rounding that a step of length 1 adds to the residuals.


def work_space(n: int, p: int) -> tuple[Array, Array, Codes]:
    """For one call of `pivot`. Allocating inside it would take longer to compile."""
    return np.zeros((4, n)), np.zeros((3, p)), np.empty(n, np.int64)


@kernel
def pivot(
    vectors: Array, places: Codes, index: Codes, weights: Array, sizes: Array, r: Array, s: Array,
    basis: Codes, edges: Array, gradient: Array, preference: Array, tau: float, noise: float, slack: float, most: int,
    by_row: Array, by_column: Array, order: Codes,
) -> tuple[int, int, bool]:  # fmt: skip
    """Take at most `most` steps. Returns the outcome, the number of steps, and whether the plane moved.

    `edges[j]` is column j of the basis' inverse, then the same in coordinates that measure its length. Residuals
    within `noise` times their row's size are zero, as are slopes within `slack`. Level edges are followed where
    they lower `preference`·β. `gradient` starts as the pull. It, `r`, `s`, `basis` and `edges` are overwritten.
    """
    n, p = len(r), len(basis)
    rate, keys, side, score = by_row[0], by_row[1], by_row[2], by_row[3]  # `score` is a row's part in `gradient`.
    row, stuck, products = by_column[0], by_column[1], by_column[2]
    for i in range(n):
        side[i] = 1.0
    for j in range(p):
        if basis[j] >= 0:
            r[basis[j]] = s[basis[j]] = side[basis[j]] = 0.0
    step = nudge = 0.0
    reach, moved = np.inf, False
    for steps in range(most):
        for i in range(n):
            residual = r[i] - step * rate[i]
            r[i] = residual = residual if abs(residual) > noise * sizes[i] else 0.0
            s[i] -= nudge * rate[i]
            lead = (residual if residual != 0 else s[i]) * abs(side[i])
            side[i] = 1.0 if lead > 0 else -1.0 if lead < 0 else side[i]
            wanted = weights[i] * abs(side[i]) * (tau - 0.5 + 0.5 * side[i])
            keys[i], score[i] = wanted - score[i], wanted
        _add_rows(vectors, places, index, keys, gradient)

        j, sign, slope, length, flat = _steepest_edge(edges, basis, weights, gradient, preference, stuck, tau, slack)
        if j < 0:
            return (FLAT if flat else OPTIMAL), steps, moved
        size = 0.0
        for c in range(p):
            row[c] = sign * edges[j, c]
            size = abs(row[c]) if abs(row[c]) > size else size
        _times(vectors, places, index, row, rate)
        for i in range(n):  # Where each row meets the plane. Those already on it come first, in the order of s.
            rate[i] = a = rate[i] if abs(rate[i]) > _PARALLEL * size * sizes[i] else 0.0
            key = (r[i] if r[i] != 0 else -abs(a)) / (a if r[i] != 0 else abs(s[i]))
            keys[i] = key if a * side[i] > 0 else np.inf
        entering = _turning_point(keys, rate, weights, order, -slope, reach / length)
        if entering < 0:
            if basis[j] >= 0 or slope < 0:
                return UNBOUNDED, steps, moved
            stuck[j], step, nudge = 1.0, 0.0, 0.0
            continue

        step, nudge = r[entering] / rate[entering], s[entering] / rate[entering]
        moved, reach, noise = moved or step > 0, 3 * step * length, noise + _DRIFT * step * size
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
    edges: Array, basis: Codes, weights: Array, gradient: Array, preference: Array, stuck: Array,
    tau: float, slack: float,
) -> tuple[int, float, float, float, bool]:  # fmt: skip
    """The edge to follow or -1, its direction, the loss' slope along it, its length, and whether any edge is level."""
    p, best, flat = len(basis), 0.0, False
    chosen, direction, descent, norm = -1, 0.0, 0.0, 1.0
    for j in range(p):
        if basis[j] == FROZEN or stuck[j]:
            continue
        gain = liking = size = length = 0.0
        for c in range(p):
            gain += gradient[c] * edges[j, c]
            liking += preference[c] * edges[j, c]
            size += abs(edges[j, c])
            length += edges[j, p + c] * edges[j, p + c]
        weight, length = weights[basis[j]] if basis[j] >= 0 else 0.0, np.sqrt(length)
        for way in range(2):
            sign = 1.0 - 2 * way
            slope = weight * (tau if way else 1 - tau) - sign * gain
            merit = (-slope - slack * size) / length
            if abs(slope) <= slack * size:
                flat = True
                merit = _LEAST if sign * liking < -1e-13 * size or (basis[j] < 0 and sign * liking <= 0) else 0.0
            if merit > best:
                best, chosen, direction, descent, norm = (
                    merit,
                    j,
                    sign,
                    (slope + slack * size) * (merit > _LEAST),
                    length,
                )
    return chosen, direction, descent, norm, flat


@kernel
def _turning_point(keys: Array, rate: Array, weights: Array, order: Codes, needed: float, guess: float) -> int:
    """The row, in order of `keys`, at which Σ w|rate| reaches `needed`, or -1. Keys below `guess` are tried first."""
    count, total, limit = 0, 0.0, guess / 8
    for attempt in range(4):
        count, total, limit = 0, 0.0, limit * 8 if attempt < 3 else np.inf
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
        own = weights[split] * abs(rate[split])
        if at > low and total >= needed:
            high = at
        elif total + own >= needed or at == end:
            return split
        else:
            needed -= total + own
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
    own = edges[j]
    for c in range(2 * p):
        own[c] /= products[j]
    for k in range(p):
        if k != j and products[k] != 0:
            other, share = edges[k], products[k]
            for c in range(2 * p):
                other[c] -= share * own[c]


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
