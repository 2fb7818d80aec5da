"""The exact median size of the residuals, in bounded memory."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lineal.errors import LinealError
from lineal.models.robust.points import Points, Problem
from lineal.numerics.arrays import Array

_MOST_KEPT = 2**18


class Window(NamedTuple):
    """The sizes that lie between two limits, with their counts, and the count of those below."""

    below: float
    sizes: Array
    counts: Array
    is_exact: bool = True  # Too many sizes are thinned to their quantiles.

    @staticmethod
    def of(points: Points, residuals: Array, limits: tuple[float, float]) -> Window:
        sizes = np.abs(residuals)
        is_below = sizes < limits[0]
        inside = np.flatnonzero((sizes <= limits[1]) & ~is_below)
        if points.counts is None:
            return Window(float(np.count_nonzero(is_below)), sizes[inside], np.ones(len(inside)))
        return Window(float(points.counts @ is_below), sizes[inside], points.counts[inside])

    def merge(self, later: Window) -> Window:
        sizes, counts = np.append(self.sizes, later.sizes), np.append(self.counts, later.counts)
        is_exact = self.is_exact and later.is_exact
        if len(sizes) > _MOST_KEPT:
            distinct, places = np.unique(sizes, return_inverse=True)
            sizes, counts = distinct, np.bincount(places, counts).astype(float)
        if len(sizes) > _MOST_KEPT:
            starts = np.arange(0, len(sizes), 4)
            sizes, counts, is_exact = sizes[starts], np.add.reduceat(counts, starts), False
        return Window(self.below + later.below, sizes, counts, is_exact)

    def quantiles(self, ranks: Array) -> Array:
        """The sizes at which the count of rows passes each rank; zero or infinity if that is outside the window."""
        places = np.ceil(ranks - self.below).astype(int) - 1
        if (self.counts == 1).all() and 0 <= places[0] <= places[-1] < len(self.sizes):  # That needs no sorting.
            return np.asarray(np.partition(self.sizes, places)[places])
        order = self.sizes.argsort()
        running = self.below + np.append(0, self.counts[order].cumsum())
        return np.concatenate([[0.0], self.sizes[order], [np.inf]])[running.searchsorted(ranks)]


def median_size(problem: Problem, coef: Array, window: Window, limits: tuple[float, float]) -> float:
    """The median of |y - X·coef|, from a `window` on it. Further passes move the window if it is not good enough."""
    middle = []
    for rank in problem.n / 2 * np.array([1 - 1e-14, 1 + 1e-14]):
        bracket, reach = (0.0, np.inf), 2.0  # The size of this rank lies in the bracket, which every pass narrows.
        while not (window.is_exact and window.below < rank <= window.below + window.counts.sum()):
            if window.below >= rank:
                bracket = (bracket[0], np.nextafter(limits[0], 0))
                limits, reach = (max(bracket[0], limits[0] / reach), bracket[1]), np.inf
            elif window.below + window.counts.sum() < rank:
                if limits[1] == np.inf:
                    raise LinealError("Some residuals are too large to compute. Rescale the columns.")
                bracket = (np.nextafter(limits[1], np.inf), bracket[1])
                limits, reach = (bracket[0], min(bracket[1], bracket[0] * reach)), np.inf
            else:
                low, guess, high = window.quantiles(rank + 0.01 * window.counts.sum() * np.array([-1, 0, 1]))
                bracket, limits = limits, (max(low, limits[0]), min(high, limits[1]))
                limits = (guess, guess) if limits == bracket else limits
            window = _looked_at(problem, coef, limits)
        middle.append(window.quantiles(np.array([rank]))[0])
    return float(np.mean(middle))


def _looked_at(problem: Problem, coef: Array, limits: tuple[float, float]) -> Window:
    return problem.reduce(lambda points: Window.of(points, points.residuals(coef), limits), Window.merge)
