"""What every source of rows can do, and the table in memory that is also their batch."""

from __future__ import annotations

import copy
import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import polars as pl

from lineal.numerics.arrays import Codes
from lineal.runtime import serial
from lineal.runtime.memory import require_memory, while_room
from lineal.runtime.progress import Meter
from lineal.runtime.threads import in_parallel
from lineal.sources.columns import Column, Kind, as_series, as_view, joined, kind_of, sliced
from lineal.sources.metadata import Metadata

S = TypeVar("S")

# How a pass will use a column, which tells a text file how to parse it: for arithmetic, to tell groups
# apart (so long integer IDs must stay exact), to be shown beside results (so nothing in it is an error), or just as it
# was typed.
Role = Literal["number", "label", "shown", "text"]
Needs = Mapping[str, Role]

_MOST_BATCHES_A_PART = 16
_PARTS = 8
_FEW_ROWS = 1000  # A pass over so few needs neither threads nor a progress bar.


@dataclass(frozen=True)
class Run:
    """How a pass is run. None of it changes the answer beyond rounding."""

    batch_rows: int = 65_536
    threads: int | None = None
    progress: bool | None = None
    meter: Meter = field(default_factory=Meter, compare=False, repr=False)  # Shared by the passes of one job.

    def with_batches(self, rows: int) -> Run:
        return Run(rows, self.threads, self.progress, self.meter)


class Source(ABC):
    """Rows that can be read any number of times, always in the same order."""

    rows: int | None = None  # How many, where that is known without reading them.
    is_in_memory = False
    metadata = Metadata()
    given_folds: Codes | None = None  # Splits that came with the rows, as `GivenFolds.table` describes them.

    @property
    @abstractmethod
    def names(self) -> Collection[str]:
        """The columns, in order."""

    @abstractmethod
    def kind(self, name: str) -> Kind: ...

    def kinds_of(self, names: Collection[str]) -> dict[str, Kind]:
        return {name: self.kind(name) for name in names}

    @abstractmethod
    def parts(self, needs: Needs, run: Run) -> Iterator[Table]:
        """The needed columns of all rows, in order, as at least one table. A part is one thread's task."""

    def as_typed(self, name: str) -> str:
        """The name under which to ask, with the role "text", for a column as it was typed."""
        return name

    def tables_in_memory(self) -> list[Table]:
        """The tables behind this source whose arrays the caller may still edit."""
        return []

    def require_known_order(self, consequence: str) -> None:  # noqa: B027
        """Raise an error if the caller cannot know the order of the rows. `consequence` ends its first sentence."""

    def map(self, needs: Needs, task: Callable[[Table], S], run: Run) -> Iterator[S]:
        """`task` of every part, in order."""
        with run.meter(run.progress) as show:
            results = in_parallel(
                lambda part: (task(part), part.start + part.rows), self.parts(needs, run), run.threads
            )
            for result, rows in results:
                yield result
                show(rows / self.rows if self.rows else None, rows)

    def reduce(self, needs: Needs, summarise: Callable[[Table], S], merge: Callable[[S, S], S], run: Run) -> S:
        """One pass. `merge(earlier, later)` must be associative; it may reuse its arguments' memory."""
        return functools.reduce(merge, self.map(needs, summarise, run))

    def fold(self, needs: Needs, step: Callable[[S, Table], S], state: S, run: Run) -> S:
        """One pass for a method that takes the rows in order. On a cluster the state travels, and the rows stay."""
        return functools.reduce(step, self.parts(needs, run), state)

    def answer(self, results: pl.DataFrame, *, with_rows: bool = False) -> Any:
        """`results`, one per row, in the caller's kind of frame; after the source's columns if `with_rows`."""
        if not with_rows:
            return results
        rows, renamed = self._whole(), set_aside(self.names, results.columns)
        return (rows.rename(renamed) if renamed else rows).hstack(results)

    def _whole(self) -> pl.DataFrame:
        needs: Needs = dict.fromkeys(self.names, "shown")
        what, advice = "The whole table", serial.PART_AT_A_TIME
        width = 8 * len(needs)  # Bytes a row.
        parts = list(while_room(self.parts(needs, Run()), lambda part: width * part.rows, what, advice))
        require_memory(width * sum(part.rows for part in parts), what, advice)
        return pl.DataFrame({name: joined([part.columns[name] for part in parts]) for name in needs})


def set_aside(names: Collection[str], taken: Collection[str]) -> dict[str, str]:
    """New names for the input's columns that a result's columns would otherwise replace."""
    renamed = {}
    for name in taken:
        if name in names:
            renamed[name] = f"{name}_input"
            while renamed[name] in names:
                renamed[name] += "_"
    return renamed


def row_number(position: int) -> str:
    return f"row {position + 1:,}"


class Table(Source):
    """Columns in memory. `start` is the first row's position in its source, and `locate` words a position."""

    rows: int
    is_in_memory = True

    def __init__(
        self, columns: Mapping[str, Column], rows: int, start: int = 0, locate: Callable[[int], str] = row_number
    ) -> None:
        self.columns, self.rows, self.start, self.locate = columns, rows, start, locate

    @staticmethod
    def of(frame: pl.DataFrame, start: int = 0, locate: Callable[[int], str] = row_number) -> Table:
        return Table(dict(zip(frame.columns, frame.get_columns(), strict=True)), frame.height, start, locate)

    @property
    def names(self) -> Collection[str]:
        return self.columns.keys()

    def kind(self, name: str) -> Kind:
        return kind_of(self.columns[name])

    def tables_in_memory(self) -> list[Table]:
        return [self]

    def place(self, row: int) -> str:
        return self.locate(self.start + row)

    def beside(self, columns: Mapping[str, Column]) -> Table:
        """The same rows with more columns."""
        return Table({**self.columns, **columns}, self.rows, self.start, self.locate)

    def moved(self, by: int) -> Table:
        """The same rows, in the same words, `by` positions later."""
        locate = self.locate
        moved = copy.copy(self)
        moved.start = self.start + by
        moved.locate = lambda position: locate(position - by)
        return moved

    def frame(self) -> pl.DataFrame:
        return pl.DataFrame({name: as_series(column) for name, column in self.columns.items()})

    def _whole(self) -> pl.DataFrame:
        return self.frame()

    def map(self, needs: Needs, task: Callable[[Table], S], run: Run) -> Iterator[S]:
        if self.rows <= min(run.batch_rows, _FEW_ROWS):
            return map(task, self.parts(needs, run))
        return super().map(needs, task, run)

    def parts(self, needs: Needs, run: Run) -> Iterator[Table]:
        # The cuts depend on the rows alone, so that any number of threads adds in the same order.
        batches = math.ceil(self.rows / run.batch_rows)
        columns = {name: self.columns[name] for name in needs}
        if batches <= 1:
            return iter([Table(columns, self.rows, self.start, self.locate)])
        columns |= {name: as_view(columns[name]) for name, role in needs.items() if role == "number"}
        parts = max(min(batches, _PARTS), -(-batches // _MOST_BATCHES_A_PART))
        return Table(columns, self.rows, self.start, self.locate).split(parts + parts % 2)

    def split(self, pieces: int) -> Iterator[Table]:
        if pieces <= 1:
            yield self
            return
        for piece in range(pieces):
            yield self.slice(self.rows * piece // pieces, self.rows * (piece + 1) // pieces)

    def slice(self, start: int, stop: int) -> Table:
        columns = {name: sliced(column, start, stop) for name, column in self.columns.items()}
        return Table(columns, stop - start, self.start + start, self.locate)
