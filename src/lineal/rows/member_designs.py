"""The designs of groups and windows, which take what they can from the design of all rows."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np

from lineal.formula.encoding import Encoding
from lineal.formula.levels import Levels
from lineal.formula.syntax import Call
from lineal.numerics.arrays import Codes, Mask
from lineal.rows.checksums import Checksums
from lineal.rows.design import Design, Request
from lineal.rows.learning import factor_notices
from lineal.rows.reader import Reader
from lineal.rows.rows import Rows
from lineal.rows.slices import Slices
from lineal.rows.stream import Merge
from lineal.rows.tally import Tally
from lineal.sources.source import Run, Table

S = TypeVar("S")

_MOST_ROWS = 2048  # A larger member may be several batches, and gains little.


def has_shared_columns(encoding: Encoding) -> bool:
    """Whether a fit to some of the rows would learn nothing but which levels they have."""
    is_learned = any(not each.is_monomial for each in encoding.learned.values())
    return not (is_learned or encoding.fills or encoding.functions)


def designs_of(slices: Slices, whole: Design, run: Run) -> Iterator[Callable[[], Design]]:
    """For each member, a function that makes its design. The levels of all their rows are looked up at once."""
    if not len(slices):
        return
    reader = whole.reader
    ordered = [node for node in reader.keys if isinstance(node, Call) and node.keywords]  # Such as by `ref=`.
    if ordered or not has_shared_columns(whole.encoding):
        yield from (functools.partial(Design, whole.request, slices.rows_of(k), run) for k in range(len(slices)))
        return
    reader = replace(reader, encoding=replace(reader.encoding, history=None))
    for piece in slices.pieces():
        codes: Mapping[str, Codes] = {}
        first = piece.starts[0]
        for k, (start, stop) in enumerate(zip(piece.starts - first, piece.stops - first, strict=True)):
            if stop - start > _MOST_ROWS:
                yield functools.partial(Design, whole.request, piece.rows_of(k), run)
                continue
            if reader.keys and not codes:
                part = piece.table.slice(first, piece.stops[-1])
                codes = reader.codes(reader.batch(next(reader.raw(part, part.rows or 1)), part))
            own = {text: each[start:stop] for text, each in codes.items()}
            yield functools.partial(_ReadOnce, whole.request, piece.rows_of(k), run, reader, own)


class _ReadOnce(Design):
    """The design of a small table, given the reader of a larger one and each row's codes among its levels."""

    def __init__(self, request: Request, table: Table, run: Run, reader: Reader, codes: Mapping[str, Codes]) -> None:
        self.request, self.source, self.run, self.reader = request, table, run, reader
        self.notices = []
        self.checksums = Checksums(table, run)
        self._left_over = []
        raw, tally = reader.complete(next(reader.raw(table, table.rows or 1)), table)
        self._count(tally)
        own, present = {}, {}
        for text, each in codes.items():
            present[text] = np.zeros(len(reader.levels[text]), dtype=bool)
            present[text][each[raw.position]] = True
            own[text] = np.flatnonzero(present[text]).searchsorted(each[raw.position])
        if lacking := _own_levels(reader.levels, present):
            reader = replace(
                reader, encoding=_with_levels(reader.encoding, lacking), levels={**reader.levels, **lacking}
            )
        self.reader = self._first_reader = reader
        self.notices += _notices_of_factors(reader.encoding)
        batch = reader.batch(raw, table)
        numbers = {name: batch.vector(node) for name, node in reader.numbers.items()}
        self._rows = reader.rows(raw, batch, own, numbers).read_only()

    def reduce(self, summarise: Callable[[Rows], S], merge: Merge[S], *, extended: bool = False, least: int = 0) -> S:
        if extended or self.reader is not self._first_reader:
            return super().reduce(summarise, merge, extended=extended, least=least)
        return summarise(self._rows.writable())


class WithoutRows(Design):
    """The design of a member that was solved from its sums. It has columns and takes notices, but makes no pass."""

    def __init__(self, whole: Encoding, present: Mapping[str, Mask], tally: Tally) -> None:
        encoding = _with_levels(whole, _own_levels(whole.levels, present))
        self.request = Request(encoding.text)
        self.reader = Reader(encoding, encoding.formula.responses, ())
        self.tally = tally
        self.notices = list(_notices_of_factors(encoding))


def _with_levels(encoding: Encoding, levels: Mapping[str, Levels]) -> Encoding:
    own = {text: each for text, each in levels.items() if text in encoding.levels}
    return encoding.knowing(learned=encoding.learned, levels=encoding.levels | own) if own else encoding


def _own_levels(levels: Mapping[str, Levels], present: Mapping[str, Mask]) -> dict[str, Levels]:
    """The levels that are present, for the factors and groupings that lack some."""
    lacking = {text: has for text, has in present.items() if not has.all()}
    return {text: replace(levels[text], values=levels[text].values.filter(has)) for text, has in lacking.items()}


def _notices_of_factors(encoding: Encoding) -> Iterator[str]:
    """The notices of factors that have one level in a member. The fit to all rows already has any other notice."""
    for node in encoding.factors:
        if len(encoding.levels[node.text]) == 1:
            yield from factor_notices(node, encoding.levels[node.text], is_text=False)
