"""Tricube sums over one predictor in linear time.

On each side of the query the tricube is a polynomial in x, so its sums follow from power sums, which slide with
the window. A window has four segments: the inner two measure x from a site near the query, and the outer two from
the window's edges, where the weights would otherwise be small differences of large terms. The power sums start
afresh whenever the query has moved half a radius.
"""

from __future__ import annotations

import numpy as np

from lineal.numerics.arrays import Array, Codes
from lineal.numerics.jit import kernel
from lineal.numerics.smoothing.sums import Problem, Sums, add_powers, slices

_TILE = 104  # Not a power of two, at which the rows of a tile would compete for the same cache lines.
_FEW_SITES = 12  # To add one at a time.
_CHUNK = 2**14
_LONGEST_CHUNK = 2**19


class TricubeLine:
    def __init__(self, problem: Problem) -> None:
        self.problem, k = problem, problem.neighbours
        # For each site that can start a window, the site at which it has its k rows.
        if problem.counts is None:
            self.last = np.arange(k - 1, problem.x.shape[1])
        else:
            ends = np.cumsum(problem.counts)
            wanted = ends - problem.counts + k
            self.last = np.searchsorted(ends, wanted[wanted <= ends[-1]])

    def chunks(self, queries: Array) -> list[slice]:
        """Long enough that starting the power sums is a small part of each."""
        return slices(queries.shape[1], min(max(_CHUNK, self.problem.neighbours // 2), _LONGEST_CHUNK))

    def windows(self, q: Array) -> tuple[Array, Codes]:
        """Each query's radius; and the first site inside it, the first not left of the query, the first beyond."""
        x, radius, edges = self.problem.x[0], np.empty(len(q)), np.empty((3, len(q)), dtype=np.int64)
        middle = int(np.searchsorted(x, q[0]))
        window = max(int(np.searchsorted(self.last, middle - 1)) - 1, 0)
        _find_windows(x, self.last, self.problem.stretch, q, window, middle, radius, edges)
        return radius, edges

    def sums(self, queries: Array) -> Sums:
        q, problem, inverse = queries[0], self.problem, float(self.problem.inverse_scale[0])
        radius, edges = self.windows(q)
        bound, offset, moments = np.empty((problem.degree + 1, len(q))), np.empty((1, len(q))), []
        for channels in problem.channels[::-1]:  # The plain kernel goes last, so that its bound stands.
            bound[:] = 0
            moments.insert(0, channels.zeros(len(q)))
            _sum(problem.x[0], *channels, inverse, q, radius, edges, moments[0], bound, offset[0])
        return Sums(moments, bound, offset, radius * inverse)


@kernel
def _find_windows(
    x: Array, last: Codes, stretch: float, queries: Array, window: int, middle: int, radius: Array, edges: Codes
) -> None:
    low = high = middle
    for j in range(len(queries)):
        q = queries[j]
        while window + 1 < len(last) and x[last[window]] - q < q - x[window]:
            window += 1
        r = max(q - x[window], x[last[window]] - q)
        if window:
            r = min(r, max(q - x[window - 1], x[last[window - 1]] - q))
        r *= stretch
        while middle < len(x) and x[middle] < q:
            middle += 1
        while j == 0 and low > 0 and q - x[low - 1] < r:
            low -= 1
        while low < middle and q - x[low] >= r:
            low += 1
        high = max(high, middle)
        while high < len(x) and x[high] - q < r:
            high += 1
        radius[j], edges[0, j], edges[1, j], edges[2, j] = r, low, middle, high


@kernel
def _sum(
    x: Array,
    values: Array,
    sizes: Codes,
    power: int,
    inverse: float,
    queries: Array,
    radius: Array,
    edges: Codes,
    moments: Array,
    bound: Array,
    offset: Array,
) -> None:
    cuts = np.empty((5, len(queries)), dtype=np.int64)
    first = 0
    while first < len(queries):
        stop = first + 1
        while stop < len(queries) and queries[stop] - queries[first] <= radius[first] / 2:
            stop += 1
        centre = (first + stop) // 2
        q, low, high = queries[centre], edges[0, centre], edges[2, centre]
        left = right = nearest = edges[1, centre]
        if nearest == len(x) or (nearest and q - x[nearest - 1] < x[nearest] - q):
            nearest -= 1
        while left > low and q - x[left - 1] < radius[centre] / 2:
            left -= 1
        while right < high and x[right] - q < radius[centre] / 2:
            right += 1
        anchor = x[nearest]
        for j in range(first, stop):
            cuts[0, j], cuts[2, j], cuts[4, j] = edges[0, j], edges[1, j], edges[2, j]
            cuts[1, j] = min(max(left, edges[0, j]), edges[1, j])
            cuts[3, j] = min(max(right, edges[1, j]), edges[2, j])
            offset[j] = (queries[j] - anchor) * inverse
        for s in range(4):
            if cuts[s, first] < cuts[s + 1, stop - 1]:
                origin = x[min(low, len(x) - 1)] if s == 0 else x[max(high - 1, 0)] if s == 3 else anchor
                where = (origin, (origin - anchor) * inverse, inverse, -1.0 if s < 2 else 1.0)
                group = (queries[first:stop], radius[first:stop], cuts[s, first:stop], cuts[s + 1, first:stop])
                _add_segment(x, values, sizes, power, where, group, first, moments, bound)
        first = stop


@kernel
def _add_segment(
    x: Array,
    values: Array,
    sizes: Codes,
    power: int,
    where: tuple[float, float, float, float],
    group: tuple[Array, Array, Codes, Codes],
    first: int,
    moments: Array,
    bound: Array,
) -> None:
    """Add one segment's share for a group of queries, the first of which is number `first`."""
    origin, shift, inverse, side = where
    queries, radius, starts, stops = group
    width, tile_size = 9 * power, min(_TILE, len(queries))
    sums, sizes_ever = np.zeros((len(sizes), width + 5)), np.zeros((1, width + 5))
    held, work = np.empty((len(sizes), width + 5, tile_size)), np.empty((2, 2 * _TILE))
    weight, own = np.empty((width + 5, tile_size)), np.empty((5, tile_size))
    low = high = starts[0]
    _add_sites(x, values, sizes[:1], width, origin, inverse, low, stops[-1], 0.0, sizes_ever, work)
    for tile in range(0, len(queries), _TILE):
        n = min(_TILE, len(queries) - tile)
        for j in range(n):
            for sign, start, stop in ((1.0, high, stops[tile + j]), (-1.0, low, starts[tile + j])):
                if stop - start > _FEW_SITES:
                    _add_sites(x, values, sizes, width, origin, inverse, start, stop, sign, sums, work)
                    continue
                for i in range(start, stop):
                    t = (x[i] - origin) * inverse
                    for c in range(len(sizes)):
                        term = sign * values[c, i]
                        for m in range(width + sizes[c]):
                            sums[c, m] += term
                            term *= t
            low, high = starts[tile + j], stops[tile + j]
            for c in range(len(sizes)):
                for m in range(width + sizes[c]):
                    held[c, m, j] = sums[c, m]
        _expand(queries[tile : tile + n], radius[tile : tile + n], origin, inverse, side, power, weight, own)
        for c in range(len(sizes)):
            _combine(weight, held[c], width, sizes[c], shift, n, own, moments[c], first + tile)
        for m in range(width + 1):
            for j in range(n):
                own[0, j] = (own[0, j] if m else 0.0) + abs(weight[m, j]) * sizes_ever[0, m]
        for k in range(len(bound)):
            square = sizes_ever[0, 2 * k] / sizes_ever[0, 0] + (shift ** (2 * k) if k else 0.0)
            for j in range(n):
                bound[k, first + tile + j] += own[0, j] * square


@kernel
def _add_sites(
    x: Array,
    values: Array,
    sizes: Codes,
    width: int,
    origin: float,
    inverse: float,
    start: int,
    stop: int,
    sign: float,
    sums: Array,
    work: Array,
) -> None:
    """Add these sites' powers to `sums`, or take them away; with a `sign` of 0, add their absolute values."""
    t, terms = work[0], work[1]
    for tile in range(start, stop, len(t)):
        n, own = min(len(t), stop - tile), x[tile:]
        for i in range(n):
            t[i] = (own[i] - origin) * inverse if sign else abs(own[i] - origin) * inverse
        for c in range(len(sizes)):
            v = values[c, tile:]
            for i in range(n):
                terms[i] = v[i] * (sign or 1.0)
            add_powers(sums[c], width + sizes[c], terms, t, n)


@kernel
def _expand(
    queries: Array, radius: Array, origin: float, inverse: float, side: float, power: int, weight: Array, cubic: Array
) -> None:
    """The coefficients of (1 - (a + bt)³)^(3·power) in t, where a + bt is the distance as a share of the radius."""
    n = len(queries)
    for j in range(n):
        distance, b = side * (origin - queries[j]), side / (radius[j] * inverse)
        a = distance / radius[j]
        cubic[0, j] = (radius[j] - distance) / radius[j] * (1 + a + a * a)
        cubic[1, j], cubic[2, j], cubic[3, j] = -3 * a * a * b, -3 * a * b * b, -b * b * b
    weight[:] = 0.0
    weight[0] = 1.0
    for factors in range(1, 3 * power + 1):
        for m in range(3 * factors, -1, -1):
            for j in range(n):
                weight[m, j] *= cubic[0, j]
            for k in range(max(1, m - 3 * factors + 3), min(m, 3) + 1):
                for j in range(n):
                    weight[m, j] += weight[m - k, j] * cubic[k, j]


@kernel
def _combine(
    weight: Array, held: Array, width: int, size: int, shift: float, n: int, own: Array, moments: Array, first: int
) -> None:
    """Weigh the power sums, and move them from the segment's origin to the anchor by Pascal's triangle."""
    own[:] = 0.0
    for k in range(size):
        for m in range(width + 1):
            for j in range(n):
                own[k, j] += weight[m, j] * held[k + m, j]
    for row in range(1, size if shift else 1):
        for k in range(size - 1, row - 1, -1):
            for j in range(n):
                own[k, j] += shift * own[k - 1, j]
    for k in range(size):
        out = moments[k, first:]
        for j in range(n):
            out[j] += own[k, j]
