"""One pass of the search: the gradient at a plane, and a bounded sample of the rows near it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from lineal.models.quantile.points import Points
from lineal.models.quantile.vertex import Vertex
from lineal.numerics import band
from lineal.numerics.arrays import Array, Codes
from lineal.numerics.double_double import to_float

_PRIORITY, _DISTANCE, _CHANCE, _PSI, _TIED = range(5)
_MOST_PIECES = 32


@dataclass(frozen=True, eq=False)
class Sifted:
    """Sums over some rows, and all those whose priority is within `bounds`, with their marks from `band.screen`."""

    gradient: Array
    loss: float
    ties: int
    bounds: Array
    points: list[Points]
    marks: list[Array]


@dataclass(frozen=True, eq=False)
class Sieve:
    """It keeps the rows whose priority is within `bounds`, one for those off the plane and one for those on it.

    Where that is more than `size` rows of a kind, the bound falls. The sample does not depend on the batches.
    """

    tau: float
    plane: Vertex
    size: int
    salt: int
    typical: float
    share: float
    stretch: Array | None  # A row's distance is measured against ‖x `stretch`‖; by default, against its size.
    bounds: Array = field(default_factory=lambda: np.full(2, np.inf))

    def of(self, points: Points) -> Sifted:
        scores, chosen, marks, loss, ties = self._screen(points)
        sifted = Sifted(points.X.transposed_times(scores), loss, ties, self.bounds, [points.take(chosen)], [marks])
        return self._pruned(sifted) if len(chosen) > self.size else sifted

    def merge(self, a: Sifted, b: Sifted) -> Sifted:
        sums = (a.gradient + b.gradient, a.loss + b.loss, a.ties + b.ties)
        both = Sifted(*sums, np.minimum(a.bounds, b.bounds), a.points + b.points, a.marks + b.marks)
        # Many small pieces, left among the batches' large arrays, would keep memory from being reused.
        crowded = len(both.marks) > _MOST_PIECES or sum(map(len, both.marks)) > 2.5 * self.size
        return self._pruned(both) if crowded else both

    def finish(self, sifted: Sifted) -> tuple[Points, Array, Array]:
        """The sample, weighted by its inverse chances; the gradient that it leaves out; and the band's half-widths."""
        sifted = self._pruned(sifted)
        (sample,), (marks,), bounds = sifted.points, sifted.marks, sifted.bounds
        with np.errstate(divide="ignore", invalid="ignore"):
            chances = np.fmin(np.where(marks[:, _TIED], bounds[1], bounds[0]) / marks[:, _DISTANCE], 1.0)
        sample = sample.weighing(sample.weights / np.clip(marks[:, _CHANCE], chances, 1.0))
        return sample, sifted.gradient - sample.X.transposed_times(sample.weights * marks[:, _PSI]), np.sqrt(bounds)

    def bounds_for(self, points: Points) -> Array:
        """Those that keep `size` of these rows."""
        bounds = self._tightened(self.bounds, self._screen(points)[2])
        return np.where(bounds > 0, bounds, np.inf)

    def _screen(self, points: Points) -> tuple[Array, Codes, Array, float, int]:
        X, scores, plane = points.X, points.residuals(self.plane.beta), self.plane
        spans = points.sizes if self.stretch is None else np.sqrt(X.squared_lengths(self.stretch))
        rows = (to_float(X.vectors), X.places, X.index, points.weights, points.sizes, spans, points.tags, scores)
        settings = (self.tau, plane.noise, self.salt, self.typical, self.share, self.bounds)
        chosen, marks = np.empty(len(points), np.int64), np.empty((len(points), 5))
        count, loss, ties = band.screen(*rows, plane.nudge, *settings, chosen, marks)
        return scores, chosen[:count], marks[:count].copy(), loss, ties

    def _pruned(self, sifted: Sifted) -> Sifted:
        points, marks = Points.join(sifted.points), np.concatenate(sifted.marks)
        bounds = self._tightened(sifted.bounds, marks)
        if (bounds < self.bounds).any():
            kept = np.flatnonzero(marks[:, _PRIORITY] <= np.where(marks[:, _TIED], bounds[1], bounds[0]))
            points, marks = points.take(kept), marks[kept]
        return replace(sifted, bounds=bounds, points=[points], marks=[marks])

    def _tightened(self, bounds: Array, marks: Array) -> Array:
        bounds = bounds.copy()
        for kind, room in enumerate([self.size, self.size + len(self.plane.beta)]):  # The basis is always tied.
            if len(marks) > room and len(own := marks[:, _PRIORITY][marks[:, _TIED] == kind]) > room:
                bounds[kind] = min(bounds[kind], np.partition(own, room)[room])
        return bounds
