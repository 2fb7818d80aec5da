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
from lineal.models.quantile.band_sampler import BandSample, BandSampler, BandSummary
from lineal.models.quantile.points import Points, Space
from lineal.models.quantile.vertex import Vertex, descend, with_loss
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
    """How many of n rows a pass keeps. The rows that change sides in a step are of the order of √(np)."""
    return min(int(_SAMPLING * math.sqrt(n * p)), MOST_SAMPLED) + 10 * p + 200


def _suits_simplex(n: int, p: int) -> bool:
    return n * (p + 6) <= _FEW_CELLS or n <= _DIRECT * sample_size(n, p)


@dataclass(frozen=True, eq=False)
class QuantileProblem:
    """Minimise the loss of the rows and of any `penalty` rows, less `fixed_score`·β.

    Rows that stay on their side of the plane add a linear term to the loss, and `fixed_score` is their Σ wᵢψᵢxᵢ.
    """

    tau: float
    space: Space
    penalty: Points | None = None
    fixed_score: Array | None = None

    @staticmethod
    def penalised(tau: float, space: Space, penalty: Points) -> QuantileProblem:
        """The problem with a lasso penalty, whose rows have the loss |u|/2 = ρ_τ(u) − (τ − ½)u at any τ."""
        return QuantileProblem(tau, space, penalty, (0.5 - tau) * penalty.X.transposed_times(penalty.weights))

    @property
    def origin(self) -> Vertex:
        """The plane β = 0. Any penalty's rows are its basis, since most slopes will stay at zero."""
        origin = Vertex.origin(len(self.space.free))
        if self.penalty is not None:
            columns = self.penalty.X.dense().argmax(axis=1)
            origin.basis[columns] = self.penalty.hashes
            origin.in_basis[columns] = True
        return origin


def minimise(points: Points, problem: QuantileProblem, start: Vertex | None) -> Vertex | None:
    """The optimum for rows in memory. It is None if a `fixed_score` lets the objective fall without end."""
    p = len(problem.space.free)
    if _suits_simplex(len(points), p):
        return _by_simplex(points, problem, start or problem.origin)
    start = start or first_guess(points.thinned(sample_size(len(points), p)), problem)
    search = Search(problem, start, len(points))
    pilot = points.thinned(len(points) // 32 + 500)
    while not search.is_done:
        sampler = search.next_sampler(pilot)
        search.advance(sampler, sampler.summarise(points))
    return search.optimum


def solve(points: Points, problem: QuantileProblem, start: Vertex | None) -> Vertex:
    """The optimum and its loss, where `points` are all of a fit's rows."""
    return with_loss(require_optimum(minimise(points, problem, start), problem), points, problem.tau)


def require_optimum(vertex: Vertex | None, problem: QuantileProblem) -> Vertex:
    if vertex is None or (vertex.in_basis != problem.space.free).any():
        raise LinealError(
            f"The rows do not determine the fit for tau = {problem.tau:g} within rounding. "
            "Look for extreme values or weights, or columns that nearly repeat others."
        )
    return vertex


def first_guess(sample: Points, problem: QuantileProblem) -> Vertex:
    """The optimum of a small sample, weighted to stand for all rows."""
    guess = minimise(sample.with_weights(sample.weights * (problem.space.weight / sample.weights.sum())), problem, None)
    return guess or problem.origin


def _by_simplex(points: Points, problem: QuantileProblem, start: Vertex) -> Vertex | None:
    points = points if problem.penalty is None else Points.join([points, problem.penalty])
    fixed_score = np.zeros(len(start.beta)) if problem.fixed_score is None else problem.fixed_score
    return descend(points, problem.space, problem.tau, start, fixed_score)


class Search:
    """The steps of one problem from a starting plane to its `optimum`, a pass at a time."""

    def __init__(self, problem: QuantileProblem, start: Vertex, n: int) -> None:
        self.problem = problem
        self.plane = start
        self.n = n
        self.size = sample_size(n, len(start.beta))
        self.passes = 0
        self.is_done = False
        self.optimum: Vertex | None = None
        self.metric = problem.space.metric  # A step δ has the length ‖metric δ‖.
        self.stretch: Array | None = None  # The inverse of `metric`, once that has changed.

    def next_sampler(self, pilot: Points) -> BandSampler:
        """The sampler for the next pass. The `pilot`, a few rows at random, tells how wide the band can be.

        A tenth of the sample is drawn by leverage alone, so that rare levels and distant rows are seen.
        """
        problem, weight = self.problem, self.problem.space.weight
        on_pilot = BandSampler(
            problem.tau,
            self.plane,
            size=max(self.size * len(pilot) // self.n, 32),
            salt=odd_number(-1 - self.passes - 64 * self.n.bit_length()),
            typical_weight=weight / self.n if problem.fixed_score is None else np.inf,  # A sample's are no guide.
            leverage_rate=0.1 * self.size / (weight * len(self.plane.beta)),
            stretch=self.stretch,
        )
        thresholds = on_pilot.thresholds_for(pilot) if self.size < self.n else on_pilot.thresholds
        return replace(on_pilot, size=2 * self.size, thresholds=thresholds)

    def advance(self, sampler: BandSampler, summary: BandSummary) -> None:
        """Move the plane to the optimum of a pass's sample, and finish if that is the optimum of all rows."""
        sample = sampler.finish(summary)
        is_whole = len(sample.points) == self.n and sample.half_width == sample.tie_half_width == np.inf
        found = self._optimum_of(sample)
        self.passes += 1
        if found is not None:
            step_length = np.linalg.norm(self.metric @ (found.beta - self.plane.beta))
            if is_whole or (step_length < sample.half_width and self._ties_hold(found, sample)):
                self.optimum = self._with_total_loss(found, sample, summary)
            elif step_length > _FAR * sample.half_width and self.passes > 1:
                self._follow_density(sample.points, found)
            self.plane = found
        self.is_done = is_whole or self.optimum is not None
        if not self.is_done and (found is None or self.passes >= _PATIENCE):
            self.size *= 2
            cells = min(self.size, self.n) * (len(sample.points.X.vectors) + 12)
            require_memory(48 * cells, "The band of rows about the fit", "Use fewer columns or quantiles.")

    def _optimum_of(self, sample: BandSample) -> Vertex | None:
        fixed_score = sample.other_score
        if self.problem.fixed_score is not None:
            fixed_score = fixed_score + self.problem.fixed_score
        problem = replace(self.problem, fixed_score=fixed_score)
        if len(sample.points) > self.n / 2:  # Sampling these again might never end.
            return _by_simplex(sample.points, problem, self.plane)
        return minimise(sample.points, problem, self.plane)

    def _ties_hold(self, found: Vertex, sample: BandSample) -> bool:
        """Whether `found` has a full basis, and no unsampled row on the last plane has changed sides."""
        space = self.problem.space
        if (found.in_basis != space.free).any():
            return False
        if np.isinf(sample.tie_half_width):
            return True
        if (found.beta != self.plane.beta).any():
            return False
        return space.length(found.perturbation - self.plane.perturbation) < sample.tie_half_width

    def _with_total_loss(self, found: Vertex, sample: BandSample, summary: BandSummary) -> Vertex:
        """The pass gave the loss at the last plane. Outside the sample, the step has changed it linearly."""
        before = with_loss(self.plane, sample.points, self.problem.tau)
        after = with_loss(found, sample.points, self.problem.tau)
        linear_fall = float(sample.other_score @ (found.beta - self.plane.beta))
        loss = max(summary.loss - before.loss - linear_fall + after.loss, 0.0)
        return replace(found, loss=loss, ties=summary.ties - before.ties + after.ties)

    def _follow_density(self, sample: Points, plane: Vertex) -> None:
        """Widen the band where the residuals are scattered, by a metric Σ wxx'/|r| that resembles the Hessian."""
        space = self.problem.space
        distances = np.abs(plane.residuals(sample))
        distances[distances == 0] = np.inf
        k = min(len(plane.beta), len(distances) - 1)
        nearest = np.partition(distances, k)[k]
        if np.isinf(nearest):
            return
        gram = to_float(sample.X.gram(sample.weights * nearest / np.maximum(distances, nearest)))
        values, vectors = np.linalg.eigh(space.root.T @ gram @ space.root)
        values = np.maximum(values / values[-1], 1e-10)
        self.metric = (vectors * values).T @ space.metric
        self.stretch = space.root @ vectors / values
