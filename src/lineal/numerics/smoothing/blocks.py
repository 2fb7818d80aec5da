"""Sums over several predictors: for a block of nearby queries, their weights times the sites' monomials, by BLAS."""

from __future__ import annotations

import math

import numpy as np

from lineal.numerics.arrays import Array, Codes
from lineal.numerics.jit import kernel
from lineal.numerics.smoothing.sums import REACH, WEIGHT, SmoothingProblem, Sums, slices

_CHUNK = 1024
_CELLS = 2**16  # Of a matrix of weights that stays in cache.


class Blocks:
    """The `Method` for several predictors, with either kernel."""

    def __init__(self, problem: SmoothingProblem) -> None:
        self.problem = problem
        # What the Gaussian's tail beyond its reach could add to each term's squares, in units of rounding error.
        tail = 0.0 if problem.neighbours else 1e-20 * problem.values[WEIGHT].sum()
        self.tail = tail * REACH ** (2 * problem.basis.degrees[:, None])

    def chunks(self, queries: Array) -> list[Codes]:
        return self._split(queries, np.arange(queries.shape[1]), _CHUNK)

    def sums(self, queries: Array) -> Sums:
        problem, count = self.problem, queries.shape[1]
        moments = [channels.zeros(count) for channels in problem.channels]
        offset, radius = np.empty_like(queries), np.zeros(count)
        for block in self._split(queries, np.arange(count), min(16 << len(queries), 256)):
            points = queries.take(block, axis=1)
            anchor = points[:, :1] + (points - points[:, :1]).mean(axis=1, keepdims=True)
            offset[:, block] = (points - anchor) * problem.inverse_scale[:, None]
            near = self._near(anchor, math.sqrt(np.square(offset[:, block]).sum(axis=0).max()))
            if problem.neighbours:
                radius[block] = self._radii(near, points) * problem.stretch
            for total, each in zip(moments, self._block(near, points, anchor, radius[block]), strict=True):
                total[..., block] = each
        return Sums(moments, moments[0][WEIGHT, problem.basis.products.diagonal()] + self.tail, offset, radius)

    def _split(self, queries: Array, which: Codes, most: int) -> list[Codes]:
        """The leaves of a k-d tree."""
        if len(which) <= most:
            return [which]
        points = queries.take(which, axis=1)
        leaves = math.ceil(len(which) / most)
        half = leaves // 2 * len(which) // leaves
        widest = np.argmax(np.ptp(points, axis=1) / self.problem.scale)
        order = which[points[widest].argpartition(half)]
        return self._split(queries, order[:half], most) + self._split(queries, order[half:], most)

    def _near(self, anchor: Array, extent: float) -> Codes:
        """The sites that can matter to any query within `extent` of the anchor."""
        problem = self.problem
        squares = self._squares(problem.x, anchor)
        reach = REACH + extent
        if problem.neighbours:
            reach = math.sqrt(_ranked(squares.copy(), problem.counts, problem.neighbours)[0]) + 2 * extent
        return np.flatnonzero(squares[0] <= reach * reach * (1 + 1e-9))

    def _radii(self, near: Codes, queries: Array) -> Array:
        problem = self.problem
        x, counts = problem.x.take(near, axis=1), None if problem.counts is None else problem.counts[near]
        pieces = slices(queries.shape[1], max(_CELLS // len(near), 1))
        return np.sqrt(
            np.concatenate([_ranked(self._squares(x, queries[:, each]), counts, problem.neighbours) for each in pieces])
        )

    def _block(self, near: Codes, queries: Array, anchor: Array, radius: Array) -> list[Array]:
        problem, basis = self.problem, self.problem.basis
        totals = [channels.zeros(queries.shape[1]) for channels in problem.channels]
        for piece in slices(len(near), 2 * _CELLS // max(queries.shape[1], 32)):
            x = problem.x.take(near[piece], axis=1)
            weights = self._squares(x, queries)
            if problem.neighbours:
                _tricubes(weights, radius)
            else:
                _exponents(weights)
                np.exp(weights, out=weights)
            u = (x - anchor) * problem.inverse_scale[:, None]
            for total, (values, sizes, power) in zip(totals, problem.channels, strict=True):
                if power == 2:
                    weights *= weights
                for channel, v, size in zip(total, values.take(near[piece], axis=1), sizes, strict=True):
                    channel[:size] += basis.of(u, size, v) @ weights.T
        return totals

    def _squares(self, x: Array, queries: Array) -> Array:
        squares = np.empty((queries.shape[1], x.shape[1]))
        _squared_distances(x, np.ascontiguousarray(queries), self.problem.inverse_scale, squares)
        return squares


def _ranked(squares: Array, counts: Array | None, rank: int) -> Array:
    """Each row's value of this rank, with every column as often as its count. It may reorder `squares`."""
    if counts is not None:
        extra = np.flatnonzero(counts > 1)
        if counts.sum() > 8 * len(counts):
            order = squares.argsort(axis=1)
            found = (np.cumsum(counts[order], axis=1) < rank).sum(axis=1, keepdims=True)
            return np.take_along_axis(squares, np.take_along_axis(order, found, axis=1), axis=1)[:, 0]
        squares = np.hstack([squares, squares.take(np.repeat(extra, counts[extra].astype(int) - 1), axis=1)])
    squares.partition(rank - 1, axis=1)
    return squares[:, rank - 1]


@kernel
def _squared_distances(x: Array, queries: Array, inverse: Array, squares: Array) -> None:
    for j in range(len(squares)):
        for d in range(len(x)):
            q, factor = queries[d, j], inverse[d]
            for i in range(x.shape[1]):
                u = (x[d, i] - q) * factor
                squares[j, i] = u * u + (squares[j, i] if d else 0.0)


@kernel
def _tricubes(squares: Array, radius: Array) -> None:
    """Replace each squared distance d² by the weight (1 - (d/radius)³)³."""
    for j in range(len(squares)):
        factor = 1 / (radius[j] * radius[j])
        for i in range(squares.shape[1]):
            u = squares[j, i] * factor
            slack = 1 - u * math.sqrt(u) if u < 1 - 1e-13 else 0.0
            squares[j, i] = slack * slack * slack


@kernel
def _exponents(squares: Array) -> None:
    """Replace each d² by -d²/2, but not so low that the weights become subnormal, which is slow."""
    for j in range(len(squares)):
        for i in range(squares.shape[1]):
            squares[j, i] = max(-0.5 * squares[j, i], -250.0)
