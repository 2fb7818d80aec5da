"""Tricube sums over one predictor in linear time.

On each side of the query the tricube is a polynomial in x, so its sums follow from power sums, which slide with
the window. A window has four segments: the inner two measure x from a site near the query, and the outer two from
the window's edges, where the weights would otherwise be small differences of large terms. The power sums start
afresh whenever the query has moved half a radius.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lineal.numerics.arrays import Array, Codes
from lineal.numerics.jit import kernel
from lineal.numerics.smoothing.sums import Channels, SmoothingProblem, Sums, add_powers, least, slices

_TILE = 104  # Not a power of two, at which the rows of a tile would compete for the same cache lines.
_FEW_SITES = 12  # To add one at a time.
_CHUNK = 2**14
_LONGEST_CHUNK = 2**19


class Windows(NamedTuple):
    """The windows of some queries, and the groups of those queries that share their power sums."""

    radius: Array
    edges: Codes  # Three rows: the first site inside, the first that is not left of the query, and the first beyond.
    firsts: Codes  # The first query of each group, and then the number of queries.


class Segment(NamedTuple):
    """One of the four parts of each query's window."""

    side: float  # -1 to the left of the query, and 1 to its right.
    starts: Codes  # For each query, its first site, and the first beyond it.
    stops: Codes
    origins: Array  # For each group, the point from which powers are measured,
    shifts: Array  # and how far that lies from the group's anchor.


class TricubeLine:
    """The `Method` for tricube weights on one predictor."""

    def __init__(self, problem: SmoothingProblem) -> None:
        self.problem = problem
        k = problem.neighbours
        # For each site that can start a window, the site at which it has its k rows.
        if problem.counts is None:
            self.last = np.arange(k - 1, problem.x.shape[1])
        else:
            ends = np.cumsum(problem.counts)
            wanted = ends - problem.counts + k
            self.last = np.searchsorted(ends, wanted[wanted <= ends[-1]])

    def chunks(self, queries: Array) -> list[slice]:
        """Cut the queries into runs so long that starting the power sums is a small part of each."""
        return slices(queries.shape[1], min(max(_CHUNK, self.problem.neighbours // 2), _LONGEST_CHUNK))

    def windows(self, q: Array) -> Windows:
        x, count = self.problem.x[0], len(q)
        found = Windows(np.empty(count), np.empty((3, count), dtype=np.int64), np.empty(count + 1, dtype=np.int64))
        groups = _find_windows(x, self.last, self.problem.stretch, q, int(np.searchsorted(x, q[0])), found)
        return found._replace(firsts=found.firsts[: groups + 1])

    def sums(self, queries: Array) -> Sums:
        q, x, problem = queries[0], self.problem.x[0], self.problem
        radius, edges, firsts = windows = self.windows(q)
        lengths, centres = np.diff(firsts), (firsts[:-1] + firsts[1:]) // 2

        # Each group's middle query sets the anchor, the outer origins and where the outer segments begin.
        middle = q[centres]
        half = radius[centres] / 2
        low, place, high = edges[:, centres]
        before, after = x.take(place - 1, mode="clip"), x.take(place, mode="clip")
        anchors = np.where(middle - before < after - middle, before, after)
        origins = np.array([x.take(low, mode="clip"), anchors, anchors, x.take(high - 1, mode="clip")])
        left, right = np.repeat(np.searchsorted(x, [middle - half, middle + half]), lengths, axis=1)
        cuts = np.array([edges[0], left.clip(*edges[:2]), edges[1], right.clip(*edges[1:]), edges[2]])

        inverse = float(problem.inverse_scale[0])
        moments = [each.zeros(len(q)) for each in problem.channels]
        bounds = np.zeros((len(moments), problem.degree + 1, len(q)))
        for channels, total, bound in zip(problem.channels, moments, bounds, strict=True):
            for s, side in enumerate((-1.0, -1.0, 1.0, 1.0)):
                segment = Segment(side, cuts[s], cuts[s + 1], origins[s], (origins[s] - anchors) * inverse)
                _add_segment(x, inverse, channels, q, windows, segment, total, bound)
        return Sums(moments, bounds[0], (queries - np.repeat(anchors, lengths)) * inverse, radius * inverse)


@kernel
def _find_windows(x: Array, last: Codes, stretch: float, queries: Array, middle: int, found: Windows) -> int:
    """Fill in `found`, and count the groups. The queries are in order, from site `middle`, so edges only move right."""
    radius, edges, firsts = found
    low = high = middle
    window = middle if middle < len(last) else len(last) - 1  # The first site of the nearest rows.
    while window and last[window] >= middle:  # Start from a window that lies left of the first query.
        window -= 1
    groups, first_query, reach = 0, queries[0], -1.0  # A group reaches half a radius beyond its first query.
    for j in range(len(queries)):
        q = queries[j]
        while window + 1 < len(last) and x[last[window]] - q < q - x[window]:
            window += 1
        r = x[last[window]] - q if x[last[window]] - q > q - x[window] else q - x[window]
        if window and q - x[window - 1] < r:  # The window before this one is narrower.
            r = q - x[window - 1]
        r *= stretch
        while middle < len(x) and x[middle] < q:
            middle += 1
        while j == 0 and low > 0 and q - x[low - 1] < r:
            low -= 1
        while low < middle and q - x[low] >= r:
            low += 1
        while high < middle or (high < len(x) and x[high] - q < r):
            high += 1
        radius[j], edges[0, j], edges[1, j], edges[2, j] = r, low, middle, high
        if q - first_query > reach:
            firsts[groups], groups, first_query, reach = j, groups + 1, q, r / 2
    firsts[groups] = len(queries)
    return groups


@kernel
def _add_segment(
    x: Array,
    inverse: float,
    summed: Channels,
    queries: Array,
    windows: Windows,
    segment: Segment,
    moments: Array,
    bound: Array,
) -> None:
    """Add one segment's share of every query's `moments`, and of their `bound`.

    The power sums slide from query to query in `sums`, whose last row bounds the terms that pass through its first.
    They are `held` for a tile of queries, which are then weighed together.
    """
    values, sizes, power = summed
    radius, _, firsts = windows
    side, starts, stops, origins, shifts = segment
    width, channels = 9 * power, len(sizes)
    sums, held = np.empty((channels + 1, width + 5)), np.empty((channels, width + 5, _TILE))
    weight, scratch, work = np.empty((width + 1, _TILE)), np.empty((5, _TILE)), np.empty((2, 2 * _TILE))
    for group in range(len(origins)):
        first, origin = firsts[group], origins[group]
        low, high, last = starts[first], starts[first], stops[firsts[group + 1] - 1]
        if low >= last:
            continue
        for c in range(channels + 1):
            for m in range(width + 5):
                sums[c, m] = 0.0
        _add_sites(x, values, sizes, width, origin, inverse, low, last, 0.0, sums, work)
        for tile in range(first, firsts[group + 1], _TILE):
            n = least(_TILE, firsts[group + 1] - tile)
            for j in range(n):
                for leaving in range(2):
                    sign, start = 1.0 - 2 * leaving, low if leaving else high
                    stop = starts[tile + j] if leaving else stops[tile + j]
                    if stop - start > _FEW_SITES:
                        _add_sites(x, values, sizes, width, origin, inverse, start, stop, sign, sums, work)
                        continue
                    for i in range(start, stop):
                        t = (x[i] - origin) * inverse
                        for c in range(channels):
                            term = sign * values[c, i]
                            for m in range(width + sizes[c]):
                                sums[c, m] += term
                                term *= t
                low, high = starts[tile + j], stops[tile + j]
                for c in range(channels):
                    for m in range(width + sizes[c]):
                        held[c, m, j] = sums[c, m]
            _expand(queries[tile:], radius[tile:], n, origin, inverse, side, power, weight, scratch)
            for c in range(channels):
                _combine(weight, held[c], width, sizes[c], shifts[group], n, scratch, moments[c], tile)
            _add_bound(weight, sums[channels], width, shifts[group], n, scratch, bound, tile)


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
    """Add these sites' powers to `sums`, or take them away. A `sign` of 0 adds absolute powers to its last row."""
    t, terms = work[0], work[1]
    for tile in range(start, stop, len(t)):
        n, sites = least(len(t), stop - tile), x[tile:]
        for c in range(len(sizes) if sign else 1):
            v = values[c, tile:]
            for i in range(n):
                t[i] = (sites[i] - origin) * inverse if sign else abs(sites[i] - origin) * inverse
                terms[i] = v[i] * sign if sign else v[i]
            add_powers(sums[c if sign else len(sizes)], True, width + sizes[c], terms, t, n)


@kernel
def _expand(
    queries: Array,
    radius: Array,
    n: int,
    origin: float,
    inverse: float,
    side: float,
    power: int,
    weight: Array,
    cubic: Array,
) -> None:
    """The coefficients of (1 - (a + bt)³)^(3·power) in t, where a + bt is the distance as a share of the radius."""
    for j in range(n):
        distance, b = side * (origin - queries[j]), side / (radius[j] * inverse)
        a = distance / radius[j]
        cubic[0, j] = (radius[j] - distance) / radius[j] * (1 + a + a * a)
        cubic[1, j], cubic[2, j], cubic[3, j] = -3 * a * a * b, -3 * a * b * b, -b * b * b
        weight[0, j] = 1.0
    for degree in range(0, 9 * power, 3):  # Multiply by the cubic, from the highest power down.
        for m in range(degree + 3, -1, -1):
            for j in range(n):
                weight[m, j] = weight[m, j] * cubic[0, j] if m <= degree else 0.0
            for k in range(1 if m <= degree else m - degree, least(m, 3) + 1):
                lower, factor = weight[m - k], cubic[k]
                for j in range(n):
                    weight[m, j] += lower[j] * factor[j]


@kernel
def _combine(
    weight: Array, held: Array, width: int, size: int, shift: float, n: int, scratch: Array, moments: Array, first: int
) -> None:
    """Weigh the power sums, and move them from the segment's origin to the anchor by the binomial theorem."""
    for k in range(size):
        for m in range(width + 1):
            for j in range(n):
                scratch[k, j] = weight[m, j] * held[k + m, j] + (scratch[k, j] if m else 0.0)
    for k in range(size):
        out, factor = moments[k, first:], 1.0
        for m in range(k + 1 if shift else 1):
            for j in range(n):
                out[j] += factor * scratch[k - m, j]
            factor *= shift * (k - m) / (m + 1)


@kernel
def _add_bound(
    weight: Array, sums: Array, width: int, shift: float, n: int, scratch: Array, bound: Array, first: int
) -> None:
    """The sizes of the terms that cancel in the sum of weights, times each monomial's mean square."""
    for m in range(width + 1):
        size = sums[m]
        for j in range(n):
            scratch[0, j] = abs(weight[m, j]) * size + (scratch[0, j] if m else 0.0)
    moved = 1.0
    for k in range(len(bound)):
        out, square = bound[k, first:], sums[2 * k] / sums[0] + (moved if k else 0.0)
        for j in range(n):
            out[j] += scratch[0, j] * square
        moved *= shift * shift
