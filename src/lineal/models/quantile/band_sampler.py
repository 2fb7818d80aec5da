"""One pass of the search: the loss's gradient at a plane, and a bounded sample of the rows near that plane.

It is priority sampling (Duffield, Lund and Thorup 2007). A row's priority is its squared distance from the plane times
a uniform draw, and the rows of least priority are kept. So a row within the band, where the distance is below the
threshold, is certain to be kept, and a row beyond it has the probability threshold / distance.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from lineal.models.quantile.points import Points
from lineal.models.quantile.vertex import Vertex
from lineal.numerics import band
from lineal.numerics.arrays import Array
from lineal.numerics.band import DISTANCE, LEVERAGE_PROBABILITY, PRIORITY, PSI, TIED

_MOST_PIECES = 32


@dataclass(frozen=True, eq=False)
class BandSummary:
    """Sums over some rows, and those of the rows whose priority is within the `thresholds`, in one or more pieces."""

    score: Array  # Σ wᵢψ_τ(rᵢ)xᵢ, which is minus the loss's gradient.
    loss: float
    ties: int
    thresholds: Array
    points: list[Points]
    marks: list[Array]  # What `band.screen` noted of each row that is kept.


class BandSample(NamedTuple):
    """The outcome of a whole pass."""

    points: Points  # Weighted by the inverse of their probabilities, so that they stand for all rows.
    other_score: Array  # The part of all rows' score that these points do not give.
    half_width: float  # Every row that is nearer to the plane than this is in the sample.
    tie_half_width: float  # The same for the rows on the plane, by their perturbed residuals.


@dataclass(frozen=True, eq=False)
class BandSampler:
    """A mergeable summary that keeps the rows whose priority is within a threshold.

    Rows off the plane and rows on it each have a threshold, which falls whenever it would keep more than `size` rows.
    The draws come from the rows' hashes, so the sample does not depend on the batches.
    """

    tau: float
    plane: Vertex
    size: int
    salt: int  # Each pass has another, and so other draws.
    typical_weight: float  # A heavier row counts as nearer.
    leverage_rate: float  # Any row is also kept with this probability per unit of w·norm².
    stretch: Array | None  # A row's distance is relative to ‖x `stretch`‖, or by default to its norm.
    thresholds: Array = field(default_factory=lambda: np.full(2, np.inf))

    def summarise(self, points: Points) -> BandSummary:
        summary = self._screen(points)
        return self._pruned(summary) if len(summary.marks[0]) > self.size else summary

    def merge(self, a: BandSummary, b: BandSummary) -> BandSummary:
        both = BandSummary(
            score=a.score + b.score,
            loss=a.loss + b.loss,
            ties=a.ties + b.ties,
            thresholds=np.minimum(a.thresholds, b.thresholds),
            points=a.points + b.points,
            marks=a.marks + b.marks,
        )
        # Many small pieces, left among the batches' large arrays, would keep memory from being reused.
        is_crowded = len(both.marks) > _MOST_PIECES or sum(map(len, both.marks)) > 2.5 * self.size
        return self._pruned(both) if is_crowded else both

    def finish(self, summary: BandSummary) -> BandSample:
        """Turn the summary of all rows into a weighted sample."""
        summary = self._pruned(summary)
        (points,), (marks,) = summary.points, summary.marks
        with np.errstate(divide="ignore", invalid="ignore"):
            by_distance = np.fmin(_threshold_of_each(marks, summary.thresholds) / marks[:, DISTANCE], 1.0)
        probabilities = np.clip(marks[:, LEVERAGE_PROBABILITY], by_distance, 1.0)
        points = points.with_weights(points.weights / probabilities)
        other_score = summary.score - points.X.transposed_times(points.weights * marks[:, PSI])
        return BandSample(points, other_score, *np.sqrt(summary.thresholds))

    def thresholds_for(self, points: Points) -> Array:
        """The thresholds that would keep `size` of these rows."""
        thresholds = self._tightened(self.thresholds, self._screen(points).marks[0])
        return np.where(thresholds > 0, thresholds, np.inf)

    def _screen(self, points: Points) -> BandSummary:
        plane = self.plane
        spans = points.norms if self.stretch is None else np.sqrt(points.X.squared_lengths(self.stretch))
        rule = band.Rule(self.tau, plane.tolerance, self.salt, self.typical_weight, self.leverage_rate, self.thresholds)
        work = points.residuals(plane.beta)  # The kernel replaces each residual by wψ.
        chosen = np.empty(len(points), np.int64)
        marks = np.empty((len(points), band.MARKS))
        count, loss, ties = band.screen(points.arrays, spans, work, plane.perturbation, rule, chosen, marks)
        score = points.X.transposed_times(work)
        return BandSummary(score, loss, ties, self.thresholds, [points.take(chosen[:count])], [marks[:count].copy()])

    def _pruned(self, summary: BandSummary) -> BandSummary:
        """The summary in one piece, with thresholds that keep at most `size` rows of each kind."""
        points = Points.join(summary.points)
        marks = np.concatenate(summary.marks)
        thresholds = self._tightened(summary.thresholds, marks)
        if (thresholds < self.thresholds).any():
            kept = np.flatnonzero(marks[:, PRIORITY] <= _threshold_of_each(marks, thresholds))
            points, marks = points.take(kept), marks[kept]
        return replace(summary, thresholds=thresholds, points=[points], marks=[marks])

    def _tightened(self, thresholds: Array, marks: Array) -> Array:
        thresholds = thresholds.copy()
        capacities = [self.size, self.size + len(self.plane.beta)]  # The basis is always on the plane.
        for tied, capacity in enumerate(capacities):
            if len(marks) <= capacity:
                continue
            priorities = marks[:, PRIORITY][marks[:, TIED] == tied]
            if len(priorities) > capacity:
                thresholds[tied] = min(thresholds[tied], np.partition(priorities, capacity)[capacity])
        return thresholds


def _threshold_of_each(marks: Array, thresholds: Array) -> Array:
    return np.where(marks[:, TIED], thresholds[1], thresholds[0])
