"""The exact median size of the residuals, in bounded memory."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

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
    ranks = problem.n / 2 * np.array([1 - 1e-14, 1 + 1e-14])
    while True:
        if window.below >= ranks[0]:
            limits = (limits[0] * 0.5 if limits[1] < 3 * limits[0] else 0.0, limits[1])
        elif window.below + window.counts.sum() < ranks[1]:
            limits = (limits[0], limits[1] * 2 if limits[1] < 3 * limits[0] else np.inf)
        elif window.is_exact:
            return float(window.quantiles(ranks).mean())
        else:
            low, high = window.quantiles(ranks + 0.01 * window.counts.sum() * np.array([-1, 1]))
            narrower = (max(low, limits[0]), min(high, limits[1]))
            if narrower == limits or limits[1] - limits[0] < 1e-12 * limits[0]:
                return float(window.quantiles(ranks).mean())
            limits = narrower

        def look(points: Points, limits: tuple[float, float] = limits) -> Window:
            return Window.of(points, points.residuals(coef), limits)

        window = problem.reduce(look, Window.merge)
