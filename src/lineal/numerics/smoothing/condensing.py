"""Keeping rotations quick where many queries need them on a line, as tight clusters do.

Over a run of sites on which the kernel is a polynomial, or as good as one, a Gauss rule of a few points gives the
same sums as the sites. Its weights are positive, so the rotations stay as accurate as they were.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lineal.numerics.arrays import Array
from lineal.numerics.lanczos import lanczos
from lineal.numerics.smoothing.sums import REACH, WEIGHT, SmoothingProblem

_POINTS = 16
_FEW_QUERIES = 64
_FEW_SITES = 400
_LONGEST_RUN = 2**16
_CELL = 0.125  # In bandwidths: the widest Gaussian run.
_STEEPEST = 20.0  # In bandwidths: the farthest Gaussian run.


class QueryRange(NamedTuple):
    """Consecutive queries from number `first` on, with a problem that has the right answers for them."""

    problem: SmoothingProblem
    queries: Array
    radius: Array
    first: int = 0

    def part(self, start: int, stop: int) -> QueryRange:
        return QueryRange(self.problem, self.queries[:, start:stop], self.radius[start:stop], self.first + start)


def condensed(subset: QueryRange) -> Iterator[QueryRange]:
    """Split the queries into ranges, each with as few sites as give the same fits."""
    dims, sites = subset.problem.x.shape
    if dims > 1 or len(subset.radius) < _FEW_QUERIES or sites < _FEW_SITES:
        yield subset
    elif subset.problem.neighbours:
        # The fewer the queries, the less their windows' edges move, and the more lies between them.
        subset, half = _between_edges(subset), len(subset.radius) // 2
        yield from condensed(subset.part(0, half))
        yield from condensed(subset.part(half, len(subset.radius)))
    else:
        cells = (subset.queries[0] - subset.queries[0, 0]) // subset.problem.scale[0]
        for start, stop in itertools.pairwise([0, *np.flatnonzero(np.diff(cells)) + 1, len(cells)]):
            yield subset.part(start, stop) if stop - start < _FEW_QUERIES else _in_cells(subset.part(start, stop))


def _between_edges(subset: QueryRange) -> QueryRange:
    """Condense the sites between the windows' edges and the queries, where every tricube is a polynomial."""
    x, q, r = subset.problem.x[0], subset.queries[0], subset.radius * subset.problem.scale[0]
    starts = np.searchsorted(x, [(q - r).min(), q[0], (q + r).min()]) - 2
    stops = np.searchsorted(x, [(q - r).max(), q[-1], (q + r).max()], side="right") + 2
    return _replaced(subset, max(starts[0], 0), min(stops[2], len(x)), list(zip(stops[:2], starts[1:], strict=True)))


def _in_cells(subset: QueryRange) -> QueryRange:
    """Condense the sites in cells so narrow that a Gaussian is as good as a polynomial on each."""
    x, bandwidth, q = subset.problem.x[0], subset.problem.scale[0], subset.queries[0, 0]
    cuts = np.searchsorted(x, q + bandwidth * np.arange(-_STEEPEST, _STEEPEST, _CELL))
    # No site beyond the reach of the few nearest has any weight.
    near = x[max((place := np.searchsorted(x, q)) - 3, 0) : place + 3]
    reach = np.abs(near - q).max() + (REACH + 2) * bandwidth
    low, high = np.searchsorted(x, q - reach), np.searchsorted(x, q + reach, side="right")
    return _replaced(subset, max(low - 1, 0), min(high + 1, len(x)), list(itertools.pairwise(cuts.clip(low, high))))


def _replaced(subset: QueryRange, low: int, high: int, runs: list[tuple[int, int]]) -> QueryRange:
    """The sites from `low` to `high`, with Gauss rules for the `runs` among them."""
    x, values = subset.problem.x[0], subset.problem.values
    # Between timestamps there are too few floats for a rule's points. Within a factor of 2, the shift is exact.
    ends = np.array([x[low], x[high - 1], subset.queries[0, 0], subset.queries[0, -1]])
    origin = ends[0] if np.abs(ends - ends[0]).max() < abs(ends[0]) / 2 else 0.0
    pieces = []
    for begin, end in runs:
        for start in range(begin, end - 2 * _POINTS, _LONGEST_RUN):
            stop = min(start + _LONGEST_RUN, end)
            pieces += [
                (x[low:start] - origin, values[:, low:start]),
                _rule(x[start:stop] - origin, values[:, start:stop]),
            ]
            low = stop
    x, values = (
        np.concatenate(each, axis=-1) for each in zip(*pieces, (x[low:high] - origin, values[:, low:high]), strict=True)
    )
    problem = replace(subset.problem, x=x[None], values=np.ascontiguousarray(values), counts=None)
    return subset._replace(problem=problem, queries=subset.queries - origin)


def _rule(x: Array, values: Array) -> tuple[Array, Array]:
    """Points, and values on them with the same first moments: each site's, shared out by Lagrange's polynomials."""
    polynomials = lanczos(x - x[0], values[WEIGHT], _POINTS)
    points, weights, vectors = polynomials.gauss_rule()
    shared = (values / np.sqrt(values[WEIGHT])) @ polynomials.basis.T @ vectors * (polynomials.b[0] * vectors[0])
    shared[WEIGHT] = weights
    return (x[0] + points[weights > 0]).clip(x[0], x[-1]), shared[:, weights > 0]
