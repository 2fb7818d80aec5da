"""The exact optimum for many rows, from a few passes that each keep a bounded sample.

Near a plane, the loss is linear but for the rows that change sides. A pass sums the linear part over all rows,
and draws rows with a chance that is 1 in a band about the plane and falls away outside it. The sample, weighted
by its inverse chances, stands for the rows that change sides, and its optimum is the next plane. Once a step is
too short to reach any row outside the band, nothing was estimated, and the plane is the optimum of all rows.
The band is that of Portnoy and Koenker (1997); the thinned rows beyond it take the place of Newton steps.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from lineal.errors import LinealError
from lineal.models.quantile.points import Points, Space
from lineal.models.quantile.sieve import Sieve, Sifted
from lineal.models.quantile.vertex import Vertex, descend, measured
from lineal.numerics.arrays import Array
from lineal.numerics.double_double import to_float
from lineal.numerics.row_hash import odd_number
from lineal.runtime.memory import require_memory

MOST_SAMPLED = 60_000
_SAMPLING = 4.5
_FEW_CELLS = 100_000
_DIRECT = 2.5  # Rows up to this many times the sample's size go straight to the simplex method.
_FAR = 8.0  # A step this many times the band's width suggests that some rows are far more scattered than others.
_PATIENCE = 6  # After this many passes, each doubles the sample.


def sample_size(n: int, p: int) -> int:
    return min(int(_SAMPLING * math.sqrt(n * p)), MOST_SAMPLED) + 10 * p + 200


def is_small(n: int, p: int) -> bool:
    return n * (p + 6) <= _FEW_CELLS or n <= _DIRECT * sample_size(n, p)


@dataclass(frozen=True, eq=False)
class Problem:
    """Minimise the loss of the rows and of a penalty's `extra` ones, less `pull`·β."""

    tau: float
    space: Space
    extra: Points | None = None
    pull: Array | None = None

    @staticmethod
    def penalised(tau: float, space: Space, penalty: Points) -> Problem:
        """The loss of the `penalty` rows is that at ½ for any τ, as ρ_τ(u) − (τ − ½)u = |u|/2."""
        return Problem(tau, space, penalty, (0.5 - tau) * penalty.X.transposed_times(penalty.weights))

    @property
    def origin(self) -> Vertex:
        """Zero, held there by any penalty's rows: most slopes will stay."""
        origin = Vertex.origin(len(self.space.free))
        if self.extra is not None:
            columns = self.extra.X.dense().argmax(axis=1)
            origin.basis[columns], origin.held[columns] = self.extra.tags, True
        return origin


def minimise(points: Points, problem: Problem, start: Vertex | None) -> Vertex | None:
    """For rows in memory. None if there is no least value, which takes a `pull`."""
    p = len(problem.space.free)
    if is_small(len(points), p):
        return _directly(points, problem, start or problem.origin)
    start = start or first_guess(points.thinned(sample_size(len(points), p)), problem)
    search, pilot = Search(problem, start, len(points)), points.thinned(len(points) // 32 + 500)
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
    return guess or problem.origin


def _directly(points: Points, problem: Problem, start: Vertex) -> Vertex | None:
    points = points if problem.extra is None else Points.join([points, problem.extra])
    pull = np.zeros(len(start.beta)) if problem.pull is None else problem.pull
    return descend(points, problem.space, problem.tau, start, pull)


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
        few = max(self.size * len(pilot) // self.rows, 32)
        typical = weight / self.rows if self.problem.pull is None else np.inf  # A sample's weights are no guide.
        trial = Sieve(self.problem.tau, self.plane, few, salt, typical, share, self.stretch)
        bounds = trial.bounds_for(pilot) if self.size < self.rows else trial.bounds
        return replace(trial, size=2 * self.size, bounds=bounds)

    def advance(self, sieve: Sieve, sifted: Sifted) -> None:
        problem, plane, space = self.problem, self.plane, self.problem.space
        sample, rest, radius = sieve.finish(sifted)
        whole = len(sample) == self.rows and bool(np.isinf(radius).all())
        pull = rest if problem.pull is None else rest + problem.pull
        solve = _directly if whole or len(sample) > self.rows / 2 else minimise
        found = solve(sample, replace(problem, pull=pull), plane)
        self.passes += 1
        if found is not None:
            step = found.beta - plane.beta
            ties_hold = np.isinf(radius[1]) or (not step.any() and space.length(found.nudge - plane.nudge) < radius[1])
            complete = (found.held == space.free).all()
            length = np.linalg.norm(self.metric @ step)
            if whole or (length < radius[0] and ties_hold and complete):
                before, after = (measured(each, sample, problem.tau) for each in (plane, found))
                loss = max(sifted.loss - before.loss - float(rest @ step) + after.loss, 0.0)
                self.optimum = replace(found, loss=loss, ties=sifted.ties - before.ties + after.ties)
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
            gram = to_float(sample.X.gram(sample.weights * nearest / np.maximum(r, nearest)))
            values, vectors = np.linalg.eigh(space.root.T @ gram @ space.root)
            values = np.maximum(values / values[-1], 1e-10)
            self.metric, self.stretch = (vectors * values).T @ space.metric, space.root @ vectors / values
