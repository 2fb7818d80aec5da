"""Rows as the covariance sees them, and the gathering of whole groups from rows that come in any order."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lineal.numerics.arrays import Array, Codes, Mask
from lineal.numerics.sorting import in_order, stable_order
from lineal.rows.rows import Rows
from lineal.rows.stream import RowStream
from lineal.runtime.memory import free_memory

_BYTES_A_CELL = 96  # What a number of the design comes to, with the copies that sorting and summing make.
MOST_CELLS_A_ROUND = 2**24


class Observations(NamedTuple):
    """Each field has a first axis for the rows, or two for blocks and their rows."""

    columns: Array  # The random effects' columns, then X in an orthonormal basis, then the least-squares residual.
    groups: Codes  # The group of the residual term, then of each random grouping from the innermost out.
    time: Array
    stratum: Codes  # The level of `variance_by`.
    log_size: Array  # The log of the column `variance_power`, less its mean.
    log_weight: Array
    position: Codes  # The place in the batch from which the row came.

    @property
    def is_padding(self) -> Mask:
        """Rows that only fill out a block. Their infinite weight leaves them no residual, and their columns are 0."""
        return np.asarray(self.log_weight == np.inf)

    def take(self, rows: Codes) -> Observations:
        return self.mapped(lambda each: each.take(rows, axis=0))

    def mapped(self, function: Callable[[Any], Any]) -> Observations:
        return Observations(*map(function, self))

    def in_order(self) -> Observations:
        """Sorted by group, from the outermost in, and then by time."""
        is_ordered = self.time[1:] >= self.time[:-1]
        for codes in self.groups.T:
            is_ordered = (codes[1:] > codes[:-1]) | ((codes[1:] == codes[:-1]) & is_ordered)
        if is_ordered.all():
            return self
        order = in_order(self.time[None])[1]
        for codes in self.groups.T:
            order = order[stable_order(codes[order])] if codes.any() else order
        return self.take(order)

    def follows(self, level: int = 0) -> Any:
        """Whether each row but the first is in the same group as the row before."""
        codes = self.groups[..., level]
        return codes[..., 1:] == codes[..., :-1]

    def runs(self, level: int = 0) -> tuple[Codes, Codes]:
        """The first row and the size of each group, for rows that are in order."""
        starts = np.flatnonzero(np.append(True, ~self.follows(level)))
        return starts, np.diff(starts, append=len(self.time))

    def blocks(self, level: int = 0) -> Iterator[Codes]:
        """For each size, a table of the rows of the groups of that size."""
        starts, sizes = self.runs(level)
        for size in np.flatnonzero(np.bincount(sizes)):
            yield starts[sizes == size, None] + np.arange(size)

    @staticmethod
    def join(parts: Sequence[Observations]) -> Observations:
        return Observations(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True)
class Rounds:
    """The rows of a stream, in as few batches as memory allows. No group of `within` is split between them."""

    stream: RowStream
    within: Callable[[Rows], Codes]
    count: int

    def __iter__(self) -> Iterator[Rows]:
        within, count = self.within, self.count
        for each in range(count):

            def chosen(rows: Rows, each: int = each) -> list[Rows]:
                return [rows if count == 1 else rows.take(within(rows) % count == each)]

            rows = Rows.join(self.stream.reduce(chosen, operator.iadd))
            if not len(rows):
                continue
            if rows.counts is not None:  # A row with a frequency stands for so many copies.
                rows = rows.take(np.repeat(np.arange(len(rows)), rows.counts.astype(int)))
            yield rows


def rounds_of(stream: RowStream, groupings: Sequence[str]) -> Rounds:
    """The rounds that keep whole the groups of the last of these random groupings, or else of the residual term."""
    encoding, term = stream.encoding, stream.encoding.formula.residual
    outermost = None
    if groupings:
        outermost = groupings[-1]
    elif term and term.group:
        outermost = term.group.text

    def within(rows: Rows) -> Codes:
        return rows.position if outermost is None else rows.groups[outermost]

    room = max(free_memory() // _BYTES_A_CELL, 1)
    if not stream.design.source.is_in_memory:
        room = min(room, MOST_CELLS_A_ROUND)
    cells = stream.count_rows() * (encoding.fixed.width + sum(each.width for each in encoding.random) + 6)
    if cells <= room or (term and outermost is None):
        return Rounds(stream.holding(stream.collect("A model of one series")), within, 1)
    return Rounds(stream, within, int(-(-cells // room)))
