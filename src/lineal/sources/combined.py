"""Sources made from other sources."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, TypeVar

import polars as pl

from lineal.errors import LinealError
from lineal.sources.columns import Column, Kind, as_column, kind_of
from lineal.sources.frames import PandasTable
from lineal.sources.source import Needs, Run, Source, Table

S = TypeVar("S")


class Attached(Source):
    """A source, and arrays given beside it with one value per row, such as weights."""

    def __init__(self, source: Source, arrays: Mapping[str, Any]) -> None:
        self.source = source
        self.rows = source.rows
        if self.rows is None:
            self.rows = source.reduce({}, lambda part: part.rows, int.__add__, Run())
        self.arrays = {name: as_column(name, values) for name, values in arrays.items()}
        for name, values in arrays.items():
            if len(values) != self.rows:
                raise LinealError(f"The array {name} has {len(values):,} values, but the data have {self.rows:,} rows.")
            index = values.index if hasattr(values, "iloc") else None
            if isinstance(source, PandasTable) and index is not None and not index.equals(source.pandas.index):
                raise LinealError(f"The series {name} has another index than the data. Align it, or pass an array.")

    @property
    def names(self) -> Collection[str]:
        return dict.fromkeys([*self.source.names, *self.arrays]).keys()

    def kind(self, name: str) -> Kind:
        return kind_of(self.arrays[name]) if name in self.arrays else self.source.kind(name)

    def parts(self, needs: Needs, run: Run) -> Iterator[Table]:
        return (_beside(part, self.arrays) for part in self.source.parts(self._inner(needs), run))

    def reduce(self, needs: Needs, summarise: Callable[[Table], S], merge: Callable[[S, S], S], run: Run) -> S:
        arrays = self.arrays
        return self.source.reduce(self._inner(needs), lambda part: summarise(_beside(part, arrays)), merge, run)

    def answer(self, results: pl.DataFrame, *, with_rows: bool = False) -> Any:
        return self.source.answer(results, with_rows=with_rows)

    def _inner(self, needs: Needs) -> Needs:
        return {name: role for name, role in needs.items() if name not in self.arrays}


def _beside(part: Table, arrays: Mapping[str, Column]) -> Table:
    own = {name: values[part.start : part.start + part.rows] for name, values in arrays.items()}
    return Table({**part.columns, **own}, part.rows, part.start, part.locate)


class Chained(Source):
    """The rows of one source, then those of another."""

    def __init__(self, first: Source, second: Source) -> None:
        self.first, self.second = first, second
        if first.rows is not None and second.rows is not None:
            self.rows = first.rows + second.rows

    @property
    def names(self) -> Collection[str]:
        later = self.second.names
        return dict.fromkeys(name for name in self.first.names if name in later).keys()

    def kind(self, name: str) -> Kind:
        return self.first.kind(name)

    def parts(self, needs: Needs, run: Run) -> Iterator[Table]:
        before = 0
        for part in self.first.parts(needs, run):
            before += part.rows
            yield part
        for part in self.second.parts(needs, run):
            yield Table(part.columns, part.rows, before + part.start, _renumbered(part.locate, before))


def _renumbered(locate: Callable[[int], str], before: int) -> Callable[[int], str]:
    return lambda position: locate(position - before)
