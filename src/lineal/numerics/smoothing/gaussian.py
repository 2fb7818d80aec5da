"""Gaussian sums over one predictor in linear time: a fast Gauss transform (Greengard and Strain, 1991).

The sites in a run one bandwidth wide act, on any smooth function, like a few Chebyshev nodes with suitable weights.
Queries near an anchor share the sums Sₘ = Σ v exp(-u²/2) uᵐ over the nodes, with u measured from the anchor,
because at a distance d from it exp(-(u - d)²/2) = exp(-d²/2) exp(-u²/2) Σₖ (ud)ᵏ/k!.
"""

from __future__ import annotations

import math

import numpy as np

from lineal.numerics.arrays import Array, Codes
from lineal.numerics.jit import reordering_kernel
from lineal.numerics.smoothing.sums import REACH, SmoothingProblem, Sums, add_powers, difference, least, slices

_NODES = 20
_TAYLOR_TERMS = 18
_GROUP_WIDTH = 0.5  # In bandwidths.
_TILE = 256
_CHUNK = 2**15
_MOST_NODES = 2 * _NODES * int(REACH + 2)  # Within reach of a query.

_ANGLES = np.pi * (np.arange(_NODES) + 0.5) / _NODES
_NODE_PLACES = np.cos(_ANGLES)
_NODE_SHARES = np.cos(np.outer(np.arange(_NODES), _ANGLES)) * np.append(1, [2] * (_NODES - 1))[:, None] / _NODES


class GaussianLine:
    """The `Method` for Gaussian weights on one predictor."""

    def __init__(self, problem: SmoothingProblem) -> None:
        self.problem = problem
        self.bandwidth = float(problem.scale[0])
        # A node lies at its centre plus its shift; kept apart, they lose nothing to a large x such as a timestamp.
        x, size = problem.x[0], problem.x.shape[1]
        most = int(min(size, _NODES * (float(x[-1] - x[0]) / self.bandwidth + 2)))
        self.values, places = np.zeros((len(problem.values), most)), np.zeros((2, most))
        count = _compress(x, problem.values, self.bandwidth, places[0], places[1], self.values, np.empty((4, _TILE)))
        self.centres, self.shifts = places[:, :count]

    def chunks(self, queries: Array) -> list[slice]:
        return slices(queries.shape[1], _CHUNK)

    def sums(self, queries: Array) -> Sums:
        q, problem = queries[0], self.problem
        bound, offset = np.empty((problem.degree + 1, len(q))), np.empty((1, len(q)))
        start = int(np.searchsorted(self.centres, q[0] - (REACH + 1) * self.bandwidth))
        nodes = self.centres[start:], self.shifts[start:]
        moments: list[Array] = []
        for channels in problem.channels[::-1]:  # The plain kernel goes last, so that its bound stands.
            total = channels.zeros(len(q))
            values = self.values if channels.power == 1 else self.values[-len(channels.sizes) :]
            work = np.empty((4, _MOST_NODES))
            _sum(*nodes, values, start, *channels[1:], self.bandwidth, q, total, bound, offset[0], work)
            total *= np.exp(np.square(offset[0]) * (-channels.power / 2))
            moments.insert(0, total)
        return Sums(moments, bound, offset, np.broadcast_to(0.0, len(q)))


@reordering_kernel
def _compress(x: Array, values: Array, width: float, centres: Array, shifts: Array, weights: Array, work: Array) -> int:
    """Fill in the nodes and count them. A run with few sites keeps them as they are."""
    older, newer, doubled_t, moments = work[0], work[1], work[2], work[3]
    first = count = 0
    while first < len(x):
        stop = first + 1
        while stop < len(x) and x[stop] - x[first] <= width:
            stop += 1
        if stop - first <= _NODES:
            for i in range(first, stop):
                centres[count] = x[i]
                for c in range(len(values)):
                    weights[c, count] = values[c, i]
                count += 1
        else:
            centre = (x[first] + x[stop - 1]) / 2
            half = centre - x[first] if centre - x[first] > x[stop - 1] - centre else x[stop - 1] - centre
            inverse = 1 / half
            for j in range(_NODES):
                centres[count + j], shifts[count + j] = centre, half * _NODE_PLACES[j]
            for c in range(len(values)):
                for tile in range(first, stop, _TILE):
                    n, sites, v = least(_TILE, stop - tile), x[tile:], values[c, tile:]
                    for i in range(n):
                        t = difference(sites[i], centre) * inverse
                        doubled_t[i], newer[i], older[i] = 2 * t, v[i], v[i] * t
                    for m in range(_NODES):
                        total = 0.0
                        for i in range(n):
                            total += newer[i]
                            older[i], newer[i] = newer[i], doubled_t[i] * newer[i] - older[i]
                        moments[m] = total if tile == first else moments[m] + total
                for m in range(_NODES):
                    for j in range(_NODES):
                        weights[c, count + j] += moments[m] * _NODE_SHARES[m, j]
            count += _NODES
        first = stop
    return count


@reordering_kernel
def _sum(
    centres: Array,
    shifts: Array,
    weights: Array,
    start: int,
    sizes: Codes,
    power: int,
    bandwidth: float,
    queries: Array,
    moments: Array,
    bound: Array,
    offset: Array,
    work: Array,
) -> None:
    """Fill in the sums, without their factor exp(-d²/2). The nodes' weights begin at `start`."""
    u, gauss, terms, sums = work[0], work[1], work[2], work[3]
    first = low = high = 0
    while first < len(queries):
        stop = first + 1
        while stop < len(queries) and queries[stop] - queries[first] <= _GROUP_WIDTH * bandwidth:
            stop += 1
        anchor = (queries[first] + queries[stop - 1]) / 2
        while low < len(centres) and anchor - centres[low] > REACH * bandwidth:
            low += 1
        while high < len(centres) and centres[high] - anchor <= REACH * bandwidth:
            high += 1
        n, d = high - low, offset[first:stop]
        for i in range(n):
            u[i] = difference(centres[low + i], anchor) / bandwidth + shifts[low + i] / bandwidth
            gauss[i] = math.exp(-power * u[i] * u[i] / 2)
            # The last factor is the error of the truncated series, in units of rounding error.
            terms[i] = abs(weights[0, start + low + i]) * gauss[i] * (1 + 4 * (u[i] / 4) ** 16)
        add_powers(sums, False, 2 * len(bound), terms, u, n)
        for i in range(len(d)):
            for j in range(len(bound)):
                bound[j, first + i] = sums[2 * j]
            d[i] = difference(queries[first + i], anchor) / bandwidth
        for c in range(len(sizes)):
            for i in range(n):
                terms[i] = weights[c, start + low + i] * gauss[i]
            add_powers(sums, False, _TAYLOR_TERMS + sizes[c] - 1, terms, u, n)
            for tile in range(0, len(d), _TILE):
                offsets = d[tile : tile + _TILE]
                for j in range(sizes[c]):
                    out = moments[c, j, first + tile :]
                    for k in range(_TAYLOR_TERMS - 1, -1, -1):
                        constant, ratio = sums[j + k], power / (k + 1)
                        for i in range(len(offsets)):
                            out[i] = constant + out[i] * (offsets[i] * ratio)
        first = stop
