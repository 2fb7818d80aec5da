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
from lineal.models.quantile.points import Points, Space, odd_number
from lineal.models.quantile.vertex import Vertex, descend, measured
from lineal.numerics import simplex
from lineal.numerics.arrays import Array
from lineal.numerics.doubled import rounded
from lineal.sources.memory import require_memory

MOST_SAMPLED = 60_000
_DIRECT = 2.5  # Rows up to this many times the sample's size go straight to the simplex method.
_FAR = 8.0  # A step this many times the band's width suggests that some rows are far more scattered than others.
_PATIENCE = 6  # After this many passes, each doubles the sample.
_PRIORITY, _DISTANCE, _CHANCE, _PSI, _TIED = range(5)


def sample_size(n: int, p: int) -> int:
    return min(int(2.5 * math.sqrt(n * p)), MOST_SAMPLED) + 10 * p + 200


def is_small(n: int, p: int) -> bool:
    return n <= _DIRECT * sample_size(n, p)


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
    if is_small(len(points), p):
        return _directly(points, problem, start or Vertex.origin(p))
    start = start or first_guess(points.thinned(sample_size(len(points), p)), problem)
    search, pilot = Search(problem, start, len(points)), points.thinned(len(points) // 32)
    while not search.done:
        sieve = search.sieve(pilot)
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


def first_guess(sample: Points, problem: Problem) -> Vertex:
    """The optimum of a few rows that stand for all."""
    guess = minimise(sample.weighing(sample.weights * (problem.space.weight / sample.weights.sum())), problem, None)
    return guess or Vertex.origin(len(problem.space.free))


def _directly(points: Points, problem: Problem, start: Vertex) -> Vertex | None:
    points = points if problem.extra is None else Points.join([points, problem.extra])
    pull = np.zeros(len(start.beta)) if problem.pull is None else problem.pull
    return descend(points, problem.space, problem.tau, start, pull)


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
    """One pass. It keeps at most the `size` rows of least priority off the plane, and as many on it.

    No priority above `bounds` is kept, and a batch that has too many rows tightens them. The sample is the same
    in whatever order that happens, and whether or not workers share them.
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
        X, scores = points.X, points.residuals(self.plane.beta)
        spans = points.sizes if self.stretch is None else np.sqrt(X.squared_lengths(self.stretch))
        rows = (rounded(X.vectors), X.places, X.index, points.weights, points.sizes, spans, points.tags, scores)
        settings = (self.tau, self.plane.noise, self.salt, self.typical, self.share, self.bounds * (1 + 1e-9) + 1e-300)
        chosen, marks, loss, ties = simplex.screen(*rows, self.plane.nudge, *settings)
        kept = self._within(marks)
        return Sifted(X.transposed_times(scores), loss, ties, [points.take(chosen[kept])], [marks[kept]])

    def merge(self, a: Sifted, b: Sifted) -> Sifted:
        both = Sifted(a.gradient + b.gradient, a.loss + b.loss, a.ties + b.ties, a.points + b.points, a.marks + b.marks)
        return self.pruned(both) if sum(map(len, both.marks)) > 2.5 * self.size else both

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
        self.metric = problem.space.metric  # It measures steps, and `stretch` is its inverse where it has changed.
        self.stretch: Array | None = None

    def sieve(self, pilot: Points) -> Sieve:
        """The next pass. A `pilot`, which is a few rows at random, tells how wide the band can be.

        A tenth of the sample goes by leverage alone, so that rare levels and distant rows are seen.
        """
        weight, salt = self.problem.space.weight, odd_number(-1 - self.passes - 64 * self.rows.bit_length())
        share = 0.1 * self.size / (weight * len(self.plane.beta))
        few = max(self.size * len(pilot) // self.rows, 16)
        trial = Sieve(self.problem.tau, self.plane, few, salt, weight / self.rows, share, self.stretch)
        trial.of(pilot)
        return replace(trial, size=2 * self.size, bounds=np.array([trial.bounds[0] or np.inf, np.inf]))

    def advance(self, sieve: Sieve, sifted: Sifted) -> None:
        problem, plane, space = self.problem, self.plane, self.problem.space
        sifted = sieve.pruned(sifted) if len(sifted.marks) > 1 else sifted
        (sample,), (marks,), bounds = sifted.points, sifted.marks, sieve.bounds
        with np.errstate(divide="ignore", invalid="ignore"):
            chances = np.fmin(np.where(marks[:, _TIED], bounds[1], bounds[0]) / marks[:, _DISTANCE], 1.0)
        weights = sample.weights
        sample = sample.weighing(weights / np.clip(marks[:, _CHANCE], chances, 1.0))
        rest = sifted.gradient - sample.X.transposed_times(sample.weights * marks[:, _PSI])
        whole = len(sample) == self.rows and bool((weights == sample.weights).all())
        pull = rest if problem.pull is None else rest + problem.pull
        solve = _directly if whole or len(sample) > self.rows / 2 else minimise
        found = solve(sample, replace(problem, pull=pull), plane)
        self.passes += 1
        if found is not None:
            step, radius = found.beta - plane.beta, np.sqrt(bounds)
            ties_hold = np.isinf(radius[1]) or (not step.any() and space.length(found.nudge - plane.nudge) < radius[1])
            complete = (found.held == space.free).all()
            length = np.linalg.norm(self.metric @ step)
            if whole or (length < radius[0] and ties_hold and complete):
                before, after = (measured(each, sample, problem.tau) for each in (plane, found))
                loss = max(sifted.loss - before.loss - rest @ step + after.loss, 0.0)
                self.optimum = replace(found, loss=float(loss), ties=sifted.ties - before.ties + after.ties)
            elif length > _FAR * radius[0] and self.passes > 1:
                self._follow_density(sample, found)
            self.plane = found
        self.done = whole or self.optimum is not None
        if not self.done and (found is None or self.passes >= _PATIENCE):
            self.size *= 2
            cells = min(self.size, self.rows) * (len(sample.X.vectors) + 12)
            require_memory(48 * cells, "The band of rows about the fit", "Use fewer columns or quantiles.")

    def _follow_density(self, sample: Points, plane: Vertex) -> None:
        """Make the band wide where the residuals are scattered: measure by Σ wxx'/|r|, which follows the Hessian."""
        space, r = self.problem.space, np.abs(sample.residuals(plane.beta))
        r[r <= plane.noise * sample.sizes] = np.inf
        nearest = np.partition(r, min(len(plane.beta), len(r) - 1))[min(len(plane.beta), len(r) - 1)]
        if np.isfinite(nearest):
            gram = rounded(sample.X.gram(sample.weights * nearest / np.maximum(r, nearest)))
            values, vectors = np.linalg.eigh(space.root.T @ gram @ space.root)
            values = np.maximum(values / values[-1], 1e-10)
            self.metric, self.stretch = (vectors * values).T @ space.metric, space.root @ vectors / values
