"""The solver of quantile regression, which minimises Σ wᵢ ρ_τ(yᵢ − β·xᵢ) exactly. Start reading here.

1. `survey` makes one pass, for the cross-products and a random sample of the rows.
2. From those, `points.Coordinates` centres and scales the columns, so that the problem is well conditioned.
3. The loss is piecewise linear, so some optimum is a plane through p rows. For a few thousand rows, the simplex
   method finds it directly (`vertex.descend`).
4. With more rows, most lie so far from the plane that only their side of it matters. Each pass sums those and keeps
   the rest (`band_sampler`), and the simplex method solves that small problem. Two to four passes end in a proof that
   its optimum is that of all rows (`search`).

`QuantileSolver` does this for many problems at once, such as several quantiles or the draws of a bootstrap. It holds
the rows if they are few, and otherwise lets the problems share each pass.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from lineal.lazy import cached_property
from lineal.models.quantile.band_sampler import BandSummary
from lineal.models.quantile.points import Coordinates, Points, Space
from lineal.models.quantile.search import QuantileProblem, Search, first_guess, require_optimum, sample_size, solve
from lineal.models.quantile.vertex import Vertex
from lineal.numerics.arrays import Array
from lineal.rows.rows import Rows
from lineal.rows.sampling import RowSample
from lineal.rows.stream import RowStream
from lineal.runtime.threads import in_parallel, single_blas_thread
from lineal.solvers.moments import Moments, require_cross_products

View: TypeAlias = Callable[[Rows, Points], Points]

_CELLS_A_PASS = 2**23  # The most numbers in the samples of all problems that share a pass.
_CELLS_WORTH_THREADS = 20_000
_TASKS_WORTH_PROGRESS = 100


class Task(NamedTuple):
    """A problem to solve on the rows as `view` changes them, such as by a bootstrap's weights.

    The view may run on a worker. A `start` near the optimum saves work.
    """

    problem: QuantileProblem
    view: View = lambda rows, points: points
    start: Vertex | None = None


class _Surveyed(NamedTuple):
    moments: Moments
    rows: int
    sample: RowSample


def survey(stream: RowStream, seed: int) -> tuple[Moments, Rows]:
    """The first pass. It gives the cross-products and a sample of bounded size, which is all rows if they are few."""
    require_cross_products(stream, copies=10)
    width = stream.encoding.fixed.width
    total = stream.design.source.rows  # None for a source that must be read to be counted.
    most_held = max(stream.small_rows, 30 * width)

    def thinned(sample: RowSample, n: int) -> RowSample:
        return sample if n <= most_held else sample.thinned(sample_size(n, width) / n)

    def summarise(rows: Rows) -> _Surveyed:
        n = total or len(rows)
        sample = thinned(RowSample([rows], seed), n)
        return _Surveyed(Moments.of(rows, overwrite=n > most_held), len(rows), sample)

    def merge(a: _Surveyed, b: _Surveyed) -> _Surveyed:
        n = a.rows + b.rows
        sample = a.sample.merge(b.sample)
        return _Surveyed(a.moments.merge(b.moments), n, sample if total else thinned(sample, n))

    moments, _, sample = stream.reduce(summarise, merge)
    return moments, thinned(sample, total or 0).rows()


@dataclass(frozen=True, eq=False)
class QuantileSolver:
    """A fit's rows in the solver's coordinates, on which any number of problems can be solved."""

    rows: RowStream
    coordinates: Coordinates
    sample: Rows  # A random sample of `rows`, or all of them if they are few.

    @staticmethod
    def of(stream: RowStream, coordinates: Coordinates, sample: Rows) -> QuantileSolver:
        """From the rows in the user's units, and the sample that `survey` drew."""
        rows = stream.map(coordinates.transform, extended=coordinates.is_extended)
        if coordinates.is_extended:  # The sample has too few digits, so its rows are read again.
            positions = sample.position
            pieces = rows.reduce(lambda batch: [batch.take(np.isin(batch.position, positions))], operator.iadd)
            sample = Rows.join(pieces)
        else:
            sample = coordinates.transform(sample)
        if len(sample) == stream.design.tally.used:
            rows = rows.holding(sample)
        return QuantileSolver(rows, coordinates, sample)

    @property
    def is_held(self) -> bool:
        """Whether the sample is all of the rows."""
        return len(self.sample) == self.rows.design.tally.used

    @cached_property
    def points(self) -> Points:
        """The sample, as the simplex method reads it."""
        return Points.of(self.sample)

    def optima(self, tasks: Sequence[Task]) -> list[Vertex]:
        """The exact optimum of each task, with its loss."""
        if self.is_held:
            return self._in_memory(tasks)
        X = self.points.X
        cells_a_task = sample_size(self.rows.design.tally.used, X.width) * (len(X.vectors) + 10)
        together = max(_CELLS_A_PASS // cells_a_task, 2)
        found: list[Vertex] = []
        with single_blas_thread():
            for first in range(0, len(tasks), together):
                found += self._by_passes(tasks[first : first + together])
        return found

    def quantiles(self, views: Sequence[View], levels: Array, weight: float) -> Array:
        """For each view, the quantiles of its response at a row of `levels`. Its weights must add up to `weight`."""
        if self.is_held:
            found = []
            for view, own in zip(views, levels, strict=True):
                points = view(self.sample, self.points)
                order = points.y.argsort()
                found.append(
                    points.y[order.take(points.weights[order].cumsum().searchsorted(own * weight), mode="clip")]
                )
            return np.array(found)
        line = Space.line(weight)
        tasks = [Task(QuantileProblem(tau, line), view) for view, own in zip(views, levels, strict=True) for tau in own]
        return np.array([each.beta[0] for each in self.optima(tasks)]).reshape(levels.shape)

    def _in_memory(self, tasks: Sequence[Task]) -> list[Vertex]:
        def optimum(task: Task) -> Vertex:
            return solve(task.view(self.sample, self.points), task.problem, task.start)

        is_worth_threads = len(self.points) * len(self.points.X.vectors) >= _CELLS_WORTH_THREADS
        if not is_worth_threads and len(tasks) < _TASKS_WORTH_PROGRESS:
            return [optimum(task) for task in tasks]
        run = self.rows.design.run
        found: list[Vertex] = []
        with single_blas_thread(), run.meter(run.progress, "fitting") as show:
            for vertex in in_parallel(optimum, tasks, run.threads if is_worth_threads else 1):
                found.append(vertex)
                show(len(found) / len(tasks))
        return found

    def _by_passes(self, tasks: Sequence[Task]) -> list[Vertex]:
        searches = list(in_parallel(self._begin, tasks, self.rows.design.run.threads))
        while active := [k for k, search in enumerate(searches) if not search.is_done]:
            self._one_pass([searches[k] for k in active], [tasks[k].view for k in active])
        return [require_optimum(search.optimum, search.problem) for search in searches]

    def _begin(self, task: Task) -> Search:
        n = self.rows.design.tally.used
        start = task.start
        if start is None:
            few = task.view(self.sample, self.points).thinned(sample_size(n, self.points.X.width))
            start = first_guess(few, task.problem)
        return Search(task.problem, start, n)

    def _one_pass(self, searches: Sequence[Search], views: Sequence[View]) -> None:
        """Read the rows once, and let each search take its next step."""
        pilots = (view(self.sample, self.points) for view in views)
        samplers = [search.next_sampler(pilot) for search, pilot in zip(searches, pilots, strict=True)]

        def summarise(rows: Rows) -> list[BandSummary]:
            points = Points.of(rows)
            return [sampler.summarise(view(rows, points)) for sampler, view in zip(samplers, views, strict=True)]

        def merge(earlier: list[BandSummary], later: list[BandSummary]) -> list[BandSummary]:
            return [sampler.merge(a, b) for sampler, a, b in zip(samplers, earlier, later, strict=True)]

        summaries = self.rows.reduce(summarise, merge)

        def advance(k: int) -> None:
            searches[k].advance(samplers[k], summaries[k])

        list(in_parallel(advance, range(len(searches)), self.rows.design.run.threads))
