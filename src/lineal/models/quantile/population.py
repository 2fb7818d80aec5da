"""All of a fit's rows: held in memory where they are few, and otherwise read in passes that several problems share."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from lineal.models.quantile.points import Coordinates, Points
from lineal.models.quantile.search import Problem, Search, first_guess, proven, sample_size, solved
from lineal.models.quantile.vertex import Vertex
from lineal.numerics.arrays import Array
from lineal.numerics.row_hash import row_hashes, uniform
from lineal.rows.design import Design
from lineal.rows.rows import Rows
from lineal.runtime.threads import in_parallel, single_blas_thread
from lineal.solvers.moments import Moments, require_cross_products

S = TypeVar("S")
View: TypeAlias = Callable[[Rows, Points], Points]
Pile: TypeAlias = list[tuple[Rows, Array]]  # Rows, each with its uniform draw.

HELD_CELLS = 2**20
_CELLS_A_PASS = 2**23  # Of the samples of all problems that share it.
_WORTH_THREADS = 20_000  # Cells.
_WORTH_PROGRESS = 100  # Problems.


class Task(NamedTuple):
    """A problem, on the rows as `view` changes them. The view may run on a worker."""

    problem: Problem
    view: View = lambda rows, points: points
    start: Vertex | None = None


def survey(design: Design, seed: int) -> tuple[Moments, Rows]:
    """The first pass: the cross-products, and a sample of bounded size, which is all rows where they are few."""
    require_cross_products(design, copies=10)
    width, known = design.encoding.fixed.width, design.source.rows
    dense, slots = design.encoding.fixed.vector_counts
    most = max(HELD_CELLS // (dense + 2 * slots + 4), 30 * width)

    def thinned(pile: Pile, seen: int) -> Pile:
        if seen <= most:
            return pile
        rows, draws = Rows.join([rows for rows, _ in pile]), np.concatenate([draws for _, draws in pile])
        kept = np.flatnonzero(draws <= max(sample_size(seen, width) / seen, draws.min()))
        return [(rows.take(kept), draws[kept])]

    def summarise(rows: Rows) -> tuple[Moments, int, Pile]:
        seen = known or len(rows)
        draws = np.empty(0) if known and known <= most else uniform(row_hashes(rows.position, seed), 0)
        pile = thinned([(rows, draws)], seen)
        return Moments.of(rows, overwrite=seen > most), len(rows), pile

    def merge(a: tuple[Moments, int, Pile], b: tuple[Moments, int, Pile]) -> tuple[Moments, int, Pile]:
        return a[0].merge(b[0]), a[1] + b[1], a[2] + b[2] if known else thinned(a[2] + b[2], a[1] + b[1])

    moments, _, pile = design.reduce(summarise, merge)
    return moments, Rows.join([rows for rows, _ in thinned(pile, known or 0)])


@dataclass(frozen=True, eq=False)
class Population:
    design: Design
    coordinates: Coordinates
    sample: Rows
    points: Points  # Of the sample.

    @staticmethod
    def of(design: Design, coordinates: Coordinates, sample: Rows) -> Population:
        if not coordinates.is_extended:
            return Population(design, coordinates, sample, coordinates.points(sample))
        wanted = sample.position

        def reread(rows: Rows) -> list[Points]:
            return [coordinates.points(rows).take(np.flatnonzero(np.isin(rows.position, wanted)))]

        return Population(design, coordinates, sample, Points.join(design.reduce(reread, operator.iadd, extended=True)))

    @property
    def is_held(self) -> bool:
        return len(self.sample) == self.design.tally.used

    @property
    def points_of(self) -> Callable[[Rows], Points]:
        """For the batches of `reduce`."""
        return (lambda rows: self.points) if self.is_held else self.coordinates.points

    def reduce(self, summarise: Callable[[Rows], S], merge: Callable[[S, S], S]) -> S:
        if self.is_held:
            return summarise(self.sample)
        return self.design.reduce(summarise, merge, extended=self.coordinates.is_extended)

    def optima(self, tasks: Sequence[Task]) -> list[Vertex]:
        n, run, vectors = self.design.tally.used, self.design.run, len(self.points.X.vectors)

        def optimum(task: Task) -> Vertex:
            return solved(task.view(self.sample, self.points), task.problem, task.start)

        if self.is_held and n * vectors < _WORTH_THREADS and len(tasks) < _WORTH_PROGRESS:
            return list(map(optimum, tasks))
        found: list[Vertex] = []
        with single_blas_thread():
            if self.is_held:
                with run.meter(run.progress, "fitting") as show:
                    for each in in_parallel(optimum, tasks, run.threads if n * vectors >= _WORTH_THREADS else 1):
                        found.append(each)
                        show(len(found) / len(tasks))
                return found
            step = max(_CELLS_A_PASS // (sample_size(n, self.points.X.width) * (vectors + 10)), 2)
            for start in range(0, len(tasks), step):
                found += self._streamed(tasks[start : start + step])
        return found

    def _streamed(self, tasks: Sequence[Task]) -> list[Vertex]:
        n, threads, points_of = self.design.tally.used, self.design.run.threads, self.points_of

        def begin(task: Task) -> Search:
            if task.start is not None:
                return Search(task.problem, task.start, n)
            sample = task.view(self.sample, self.points).thinned(sample_size(n, self.points.X.width))
            return Search(task.problem, first_guess(sample, task.problem), n)

        def advance(active: list[tuple[Search, View]]) -> None:
            sieves = [(search.sieve(view(self.sample, self.points)), view) for search, view in active]

            def summarise(rows: Rows) -> list[Any]:
                points = points_of(rows)
                return [sieve.of(view(rows, points)) for sieve, view in sieves]

            def merge(earlier: list[Any], later: list[Any]) -> list[Any]:
                return [sieve.merge(a, b) for (sieve, _), a, b in zip(sieves, earlier, later, strict=True)]

            sifted = self.reduce(summarise, merge)
            list(in_parallel(lambda k: active[k][0].advance(sieves[k][0], sifted[k]), range(len(active)), threads))

        searches = list(in_parallel(begin, tasks, threads))
        while active := [(search, task.view) for search, task in zip(searches, tasks, strict=True) if not search.done]:
            advance(active)
        return [proven(search.optimum, search.problem) for search in searches]
