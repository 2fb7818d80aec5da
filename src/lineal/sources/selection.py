"""Some of a source's rows and columns as a source of their own, read where they are."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping

import numpy as np
import polars as pl

from lineal.numerics.arrays import Codes, Mask
from lineal.sources.columns import Column, Kind, as_view
from lineal.sources.combined import Transformed
from lineal.sources.matrices import MatrixTable
from lineal.sources.metadata import Metadata
from lineal.sources.source import Needs, Source, Table

_BLOCK = 2**16


class Chosen:
    """A set of positions, at a bit each so that it can go to a worker."""

    def __init__(self, mask: Mask) -> None:
        self.bits = np.packbits(mask)
        self.before = np.cumsum([0, *(np.count_nonzero(mask[k : k + _BLOCK]) for k in range(0, len(mask), _BLOCK))])

    def __len__(self) -> int:
        return int(self.before[-1])

    def within(self, part: Table) -> tuple[Codes, int]:
        """The part's chosen rows, and how many chosen rows come before it."""
        block, skipped = divmod(part.start, _BLOCK)
        mask = np.unpackbits(self.bits[block * _BLOCK // 8 :], count=skipped + part.rows).view(bool)
        return np.flatnonzero(mask[skipped:]), int(self.before[block] + np.count_nonzero(mask[:skipped]))


def selected(source: Source, columns: Mapping[str, str], chosen: Chosen | None = None) -> Source:
    """`columns` maps each new name to the source's. Rows are numbered anew, but errors name their old places."""
    if not isinstance(source, Table):
        return _Selection(source, columns, chosen)
    table = narrowed(source, columns, chosen)
    table.metadata = _renamed(source.metadata, columns)
    return table


def _renamed(metadata: Metadata, columns: Mapping[str, str]) -> Metadata:
    return Metadata(
        index_names=tuple(name for name, old in columns.items() if old in metadata.index_names),
        value_labels={
            name: metadata.value_labels[old] for name, old in columns.items() if old in metadata.value_labels
        },
    )


def narrowed(part: Table, columns: Mapping[str, str], chosen: Chosen | None = None) -> Table:
    rows: Codes | None = None
    size, start, locate = part.rows, part.start, part.locate
    if chosen is not None:
        rows, start = chosen.within(part)
        size, locate = len(rows), _in_old_words(part.locate, part.start, rows, start)
    in_matrix = part.place_of if isinstance(part, MatrixTable) else {}
    others = {name: part.columns[old] for name, old in columns.items() if old not in in_matrix}
    others = others if rows is None else {name: at_rows(column, rows) for name, column in others.items()}
    if not isinstance(part, MatrixTable):
        return Table(others, size, start, locate)
    places = {name: in_matrix[old] for name, old in columns.items() if old in in_matrix}
    return MatrixTable(part.X if rows is None else part.X[rows], places, others, start, locate)


def at_rows(column: Column, rows: Codes) -> Column:
    """A column's values in these rows. Where they are many of its rows, NumPy takes them several times faster."""
    if isinstance(column, pl.Series) and 8 * len(rows) > len(column):
        column = column.rechunk()
        column = column.to_numpy() if column.dtype == pl.Int64 and not column.has_nulls() else as_view(column)
    return column.take(rows) if isinstance(column, np.ndarray) else column.gather(rows)


def _in_old_words(locate: Callable[[int], str], old: int, rows: Codes, new: int) -> Callable[[int], str]:
    return lambda position: locate(old + int(rows[position - new]))


class _Selection(Transformed):
    def __init__(self, source: Source, columns: Mapping[str, str], chosen: Chosen | None) -> None:
        self.source, self.columns, self.chosen = source, columns, chosen
        self.typed: dict[str, str] = {}  # The names under which the source gives columns as they were typed.
        self.is_in_memory = source.is_in_memory
        self.metadata = _renamed(source.metadata, columns)
        self.rows = source.rows if chosen is None else len(chosen)

    @property
    def names(self) -> Collection[str]:
        return self.columns.keys()

    def kind(self, name: str) -> Kind:
        return self.source.kind(self.columns[name])

    def as_typed(self, name: str) -> str:
        typed = self.source.as_typed(self.columns[name])
        if typed == self.columns[name]:
            return name
        self.typed[typed] = typed
        return typed

    def _inner(self, needs: Needs) -> Needs:
        return {self._old(name): role for name, role in needs.items()}

    def _old(self, name: str) -> str:
        return self.typed.get(name) or self.columns[name]

    def _transform(self, needs: Needs) -> Callable[[Table], Table]:
        columns, chosen = {name: self._old(name) for name in needs}, self.chosen
        return lambda part: narrowed(part, columns, chosen)
