"""The exact optimum for many rows, from a few passes that each keep a bounded sample.

Near a plane, the loss is linear but for the rows that change sides. A pass sums the linear part over all rows,
and draws rows with a chance that is 1 in a band about the plane and falls away outside it. The sample, weighted
by its inverse chances, stands for the rows that change sides, and its optimum is the next plane. Once a step is
too short to reach any row outside the band, nothing was estimated, and the plane is the optimum of all rows.
The band is that of Portnoy and Koenker (1997); the thinned rows beyond it take the place of Newton steps.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import numpy as np

from lineal.errors import LinealError
from lineal.models.quantile.points import Points, Space, tags_of
from lineal.models.quantile.vertex import Vertex, descend, measured
from lineal.numerics import simplex
from lineal.numerics.arrays import Array
from lineal.numerics.doubled import rounded
from lineal.sources.memory import require_memory

MOST_SAMPLED = 60_000
_DIRECT = 2.5  # Rows up to this many times the sample's size go straight to the simplex method.
_PATIENCE = 4  # After this many passes, each doubles the sample.
_PRIORITY, _DISTANCE, _CHANCE, _PSI, _TIED = range(5)


def sample_size(n: int, p: int) -> int:
    return min(int(2.5 * math.sqrt(n * p)), MOST_SAMPLED) + 10 * p + 200


@dataclass(frozen=True, eq=False)
class Problem:
    """Minimise the loss of the rows and of any `extra` ones, less `pull`·β."""

    tau: float
    space: Space
    extra: Points | None = None
    pull: Array | None = None


def minimise(points: Points, problem: Problem, start: Vertex | None) -> Vertex | None:
    """For rows in memory. None if there is no least value, which takes a `pull`."""
    p = len(problem.space.free)
    if len(points) <= _DIRECT * sample_size(len(points), p):
        points = points if problem.extra is None else Points.join([points, problem.extra])
        pull = np.zeros(p) if problem.pull is None else problem.pull
        return descend(points, problem.space, problem.tau, start or Vertex.origin(p), pull)
    search = Search(problem, start or first_guess(points, problem, sample_size(len(points), p)), len(points))
    while not search.done:
        sieve = search.sieve()
        search.advance(sieve, sieve.of(points))
    return search.optimum


def solved(points: Points, problem: Problem, start: Vertex | None) -> Vertex:
    """`minimise` for all of a fit's rows, with the loss."""
    return measured(proven(minimise(points, problem, start), problem), points, problem.tau)


def proven(vertex: Vertex | None, problem: Problem) -> Vertex:
    if vertex is None or (vertex.held != problem.space.free).any():
        raise LinealError(
            f"The rows do not determine the fit for tau = {problem.tau:g} within rounding. "
            "Look for extreme values or weights, or columns that nearly repeat others."
        )
    return vertex


def first_guess(points: Points, problem: Problem, size: int, start: Vertex | None = None) -> Vertex:
    """The optimum of `size` rows at random, which stand for all."""
    if len(points) > size:
        points = points.take(np.argpartition(points.tags, size)[:size])
    points = points.weighing(points.weights * (problem.space.weight / points.weights.sum()))
    guess = minimise(points, problem, start)
    return guess or Vertex.origin(len(problem.space.free))


@dataclass(eq=False)
class Sifted:
    """Sums over some rows, and those of them that may be in the sample, each with its marks from `simplex.screen`."""

    gradient: Array
    loss: float
    ties: int
    points: list[Points]
    marks: list[Array]


@dataclass(frozen=True, eq=False)
class Sieve:
    """One pass. It keeps the `size` rows of least priority off the plane, and as many on it.

    `bounds` are the least priorities known to miss that. They only spare work: the sample is the same whichever
    batches have tightened them, and whether or not workers share them.
    """

    tau: float
    plane: Vertex
    size: int
    salt: int
    typical: float
    share: float
    bounds: Array = field(default_factory=lambda: np.full(2, np.inf))

    def of(self, points: Points) -> Sifted:
        X, scores = points.X, points.residuals(self.plane.beta)
        rows = (rounded(X.vectors), X.places, X.index, points.weights, points.sizes, points.tags, scores)
        settings = (self.tau, self.plane.noise, self.salt, self.typical, self.share, self.bounds * (1 + 1e-9) + 1e-300)
        chosen, marks, loss, ties = simplex.screen(*rows, self.plane.nudge, *settings)
        kept = self._within(marks)
        return Sifted(X.transposed_times(scores), loss, ties, [points.take(chosen[kept])], [marks[kept]])

    def merge(self, a: Sifted, b: Sifted) -> Sifted:
        both = Sifted(a.gradient + b.gradient, a.loss + b.loss, a.ties + b.ties, a.points + b.points, a.marks + b.marks)
        return self.pruned(both) if sum(map(len, both.marks)) > 3 * self.size else both

    def pruned(self, sifted: Sifted) -> Sifted:
        marks = np.concatenate(sifted.marks)
        kept = self._within(marks)
        return replace(sifted, points=[Points.join(sifted.points).take(kept)], marks=[marks[kept]])

    def _within(self, marks: Array) -> np.ndarray:
        priority, tied = marks[:, _PRIORITY].copy(), marks[:, _TIED] > 0
        ties = np.count_nonzero(tied)
        for kind, count in enumerate([len(tied) - ties, ties]):
            if count > self.size:
                own = np.where(tied == kind, priority, np.inf)
                own.partition(self.size)
                self.bounds[kind] = min(self.bounds[kind], own[self.size])
        return np.flatnonzero(priority <= np.where(tied, self.bounds[1], self.bounds[0]))


class Search:
    """One problem's way from a starting plane to its `optimum`, a pass at a time."""

    def __init__(self, problem: Problem, start: Vertex, rows: int) -> None:
        self.problem, self.plane, self.rows = problem, start, rows
        self.size = sample_size(rows, len(start.beta))
        self.passes, self.done = 0, False
        self.optimum: Vertex | None = None

    def sieve(self) -> Sieve:
        """A tenth of the sample goes by leverage alone, so that rare levels and distant rows are seen."""
        weight, salt = self.problem.space.weight, int(tags_of(np.array([self.passes]), self.rows)[0]) | 1
        share = 0.1 * self.size / (weight * len(self.plane.beta))
        return Sieve(self.problem.tau, self.plane, self.size, salt, weight / self.rows, share)

    def advance(self, sieve: Sieve, sifted: Sifted) -> None:
        problem, plane, space = self.problem, self.plane, self.problem.space
        sifted = sieve.pruned(sifted) if len(sifted.marks) > 1 else sifted
        (sample,), (marks,), bounds = sifted.points, sifted.marks, sieve.bounds
        with np.errstate(divide="ignore", invalid="ignore"):
            chances = np.fmin(np.where(marks[:, _TIED], bounds[1], bounds[0]) / marks[:, _DISTANCE], 1.0)
        sample = sample.weighing(sample.weights / np.clip(marks[:, _CHANCE], chances, 1.0))
        rest = sifted.gradient - sample.X.transposed_times(sample.weights * marks[:, _PSI])
        whole = bool(np.isinf(bounds).all())
        pull = rest if problem.pull is None else rest + problem.pull
        found = _sampled_optimum(sample, replace(problem, pull=pull), plane, whole or len(sample) > self.rows / 2)
        self.passes += 1
        if found is not None:
            step, radius = found.beta - plane.beta, np.sqrt(bounds)
            ties_hold = np.isinf(radius[1]) or (not step.any() and space.length(found.nudge - plane.nudge) < radius[1])
            complete = (found.held == space.free).all()
            if whole or (space.length(step) < radius[0] and ties_hold and complete):
                before, after = (measured(each, sample, problem.tau) for each in (plane, found))
                loss = max(sifted.loss - before.loss - rest @ step, 0.0) + after.loss
                self.optimum = replace(found, loss=float(loss), ties=sifted.ties - before.ties + after.ties)
            self.plane = found
        self.done = whole or self.optimum is not None
        if not self.done and (found is None or self.passes >= _PATIENCE):
            self.size *= 2
            cells = min(self.size, self.rows) * (len(sample.X.vectors) + 12)
            require_memory(48 * cells, "The band of rows about the fit", "Use fewer columns or quantiles.")


def _sampled_optimum(sample: Points, problem: Problem, start: Vertex, direct: bool) -> Vertex | None:
    if not direct:
        return minimise(sample, problem, start)
    assert problem.pull is not None
    sample = sample if problem.extra is None else Points.join([sample, problem.extra])
    return descend(sample, problem.space, problem.tau, start, problem.pull)
