"""Sources made from other sources."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import polars as pl

from lineal.errors import LinealError
from lineal.sources.columns import Column, Kind, as_column, common_kind, joined, kind_of
from lineal.sources.source import Needs, Run, Source, Table

S = TypeVar("S")

_MOST_JOINED = 2**19  # Cells.


class Transformed(Source):
    """A `source` whose parts are changed where they are read, so that the rows of a cluster stay there."""

    source: Source

    @abstractmethod
    def _inner(self, needs: Needs) -> Needs:
        """What to ask of the source, to meet these needs."""

    @abstractmethod
    def _transform(self, needs: Needs) -> Callable[[Table], Table]:
        """The change to each part. It may be sent to a worker, so it must not refer to the source."""

    def parts(self, needs: Needs, run: Run) -> Iterator[Table]:
        return map(self._transform(needs), self.source.parts(self._inner(needs), run))

    def reduce(self, needs: Needs, summarise: Callable[[Table], S], merge: Callable[[S, S], S], run: Run) -> S:
        transform = self._transform(needs)
        return self.source.reduce(self._inner(needs), lambda part: summarise(transform(part)), merge, run)

    def fold(self, needs: Needs, step: Callable[[S, Table], S], state: S, run: Run) -> S:
        transform = self._transform(needs)
        return self.source.fold(self._inner(needs), lambda now, part: step(now, transform(part)), state, run)


class Attached(Transformed):
    """A source, and arrays given beside it with one value per row, such as weights."""

    def __init__(self, source: Source, arrays: Mapping[str, Any]) -> None:
        source.require_known_order(f"the array {next(iter(arrays))} cannot be matched with them")
        self.source, self.metadata = source, source.metadata
        self.is_in_memory = source.is_in_memory
        self.rows = source.rows
        if self.rows is None:
            self.rows = source.reduce({}, lambda part: part.rows, int.__add__, Run())
        self.arrays: Mapping[str, Column] = {name: _copied(as_column(name, values)) for name, values in arrays.items()}
        for name, values in arrays.items():
            if len(values) != self.rows:
                raise LinealError(f"The array {name} has {len(values):,} values, but the data have {self.rows:,} rows.")
            index = values.index if hasattr(values, "iloc") else None
            if self.metadata.index is not None and index is not None and not index.equals(self.metadata.index):
                raise LinealError(f"The series {name} has another index than the data. Align it, or pass an array.")

    @property
    def names(self) -> Collection[str]:
        return dict.fromkeys([*self.source.names, *self.arrays]).keys()

    def kind(self, name: str) -> Kind:
        return kind_of(self.arrays[name]) if name in self.arrays else self.source.kind(name)

    def answer(self, results: pl.DataFrame, *, with_rows: bool = False) -> Any:
        return self.source.answer(results, with_rows=with_rows)

    def tables_in_memory(self) -> list[Table]:
        return self.source.tables_in_memory()

    def _inner(self, needs: Needs) -> Needs:
        return {name: role for name, role in needs.items() if name not in self.arrays}

    def _transform(self, needs: Needs) -> Callable[[Table], Table]:
        return partial(_beside, self.arrays)


def _copied(column: Column) -> Column:
    """The caller may fill the same array with other weights, as a loop of reweighted fits does."""
    return column.copy() if isinstance(column, np.ndarray) else column


def _beside(arrays: Mapping[str, Column], part: Table) -> Table:
    return part.beside({name: values[part.start : part.start + part.rows] for name, values in arrays.items()})


class Chained(Source):
    """The rows of one source, then those of the next."""

    def __init__(self, *sources: Source) -> None:
        self.sources: list[Source] = [
            each for source in sources for each in (source.sources if isinstance(source, Chained) else [source])
        ]
        # A pass costs something for each source, so many small updates are joined. Errors still name the last's rows.
        if len(self.sources) > 2 and (table := _as_one(*self.sources[-3:-1])):
            self.sources[-3:-1] = [table]
        self.metadata = replace(self.sources[0].metadata, index=None)  # The first's index has no later rows.
        self.is_in_memory = all(source.is_in_memory for source in self.sources)
        sizes = [source.rows for source in self.sources]
        self.rows = None if None in sizes else sum(filter(None, sizes))

    @property
    def names(self) -> Collection[str]:
        first, *later = (source.names for source in self.sources)
        return dict.fromkeys(name for name in first if all(name in names for names in later)).keys()

    def kind(self, name: str) -> Kind:
        first = self.sources[0].kind(name)
        common = common_kind(name, (source.kind(name) for source in self.sources))
        return first if first in ("date", "flag") else common  # A model keeps the unit that it was fitted in.

    def tables_in_memory(self) -> list[Table]:
        return [table for source in self.sources for table in source.tables_in_memory()]

    def parts(self, needs: Needs, run: Run) -> Iterator[Table]:
        rows = 0
        for source in self.sources:
            before = rows
            for part in source.parts(needs, run):
                rows += part.rows
                yield part.moved(before)

    def reduce(self, needs: Needs, summarise: Callable[[Table], S], merge: Callable[[S, S], S], run: Run) -> S:
        """Each source runs its own share of the pass, so that a cluster's rows stay there."""

        def both(earlier: tuple[int, S], later: tuple[int, S]) -> tuple[int, S]:
            return earlier[0] + later[0], merge(earlier[1], later[1])

        def share(source: Source, before: int) -> tuple[int, S]:
            return source.reduce(needs, lambda part: (part.rows, summarise(part.moved(before))), both, run)

        total = share(self.sources[0], 0)
        for source in self.sources[1:]:
            total = both(total, share(source, total[0]))
        return total[1]


def _as_one(first: Source, second: Source) -> Table | None:
    """The rows of two small tables as one, if the columns that they share are of the same kinds."""
    if not (isinstance(first, Table) and isinstance(second, Table)):
        return None
    names, rows = [name for name in first.names if name in second.names], first.rows + second.rows
    if rows * len(names) > _MOST_JOINED or first.metadata.value_labels != second.metadata.value_labels:
        return None
    with suppress(LinealError):  # A column that no model reads may hold anything.
        if all(first.kind(name) == second.kind(name) for name in names):
            table = Table({name: joined([first.columns[name], second.columns[name]]) for name in names}, rows)
            table.metadata = first.metadata
            return table
    return None
