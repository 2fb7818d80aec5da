"""A formula bound to a source, which is where every stream of rows begins."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from itertools import filterfalse
from typing import Any, TypeVar

import numpy as np
import polars as pl

from lineal.errors import LinealError, did_you_mean
from lineal.formula.derived import derivation, stored_columns
from lineal.formula.encoding import Encoding, groupings
from lineal.formula.expressions import Batch
from lineal.formula.layout import distinct
from lineal.formula.levels import UNSEEN, Levels
from lineal.formula.residual_terms import CLOCK
from lineal.formula.syntax import Dot, Name, Node, parse
from lineal.formula.terms import sides
from lineal.rows.checksums import Checksums
from lineal.rows.events import with_event
from lineal.rows.filling import advice_to_fill, with_fills, with_shares
from lineal.rows.learning import learn
from lineal.rows.reader import CELLS_A_BATCH, LARGEST, RawBatch, Reader, refuse_undefined
from lineal.rows.rows import Rows
from lineal.rows.stream import Merge, RowStream, merge_optional
from lineal.rows.tally import NoRowsError, Tally
from lineal.rows.text_factors import checked_factor, codes_as_text
from lineal.rows.with_derived import WithDerived
from lineal.runtime.forks import require_polars_threads
from lineal.runtime.threads import blas_for
from lineal.sources.columns import Kind, as_text
from lineal.sources.source import Needs, Run, Source, Table
from lineal.sources.times import zone_of

S = TypeVar("S")

_TIMES = frozenset({"date", "timestamp"})
_ROWS_FOR_BLAS = 2048  # A product over fewer rows runs below BLAS's full speed.


@dataclass(frozen=True)
class Request:
    """A formula, and the options that name columns, each as the text of an expression."""

    formula: str
    numbers: Mapping[str, str] = field(default_factory=dict)  # A number per row, such as `weights`.
    groups: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # Groupings for the fit, such as `cluster`.
    keys: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # Groupings that prediction needs too.
    refuse_missing: bool = False
    functions: Mapping[str, Callable[..., Any]] = field(default_factory=dict)  # The user's own, by name.
    also: tuple[str, ...] = ()  # Columns that a row must have, though the model does not read them.
    has_binary_response: bool = False  # Whether a response of two labels is read as 0 and 1.
    fills_missing: bool = False
    marks_filled: bool = True  # Whether a filled column of numbers gets an indicator.

    def option_nodes(self) -> list[Node]:
        texts = [text for each in (*self.groups.values(), *self.keys.values()) for text in each]
        return [*map(parse, self.numbers.values()), *groupings(texts)]


class Design(RowStream):
    """The stream of a formula's own rows.

    `tally` counts them, and is there after the first pass. `notices` gathers what the result should tell its reader.
    """

    tally: Tally

    def __init__(self, request: Request, source: Source, run: Run, known: Encoding | None = None) -> None:
        """With a `known` encoding, the columns stay as they were but for new levels."""
        self.request = request
        self.source = source
        self.run = run
        self.notices: list[str] = []
        self.checksums = Checksums(source, run)
        # The one batch of a small table, as the last pass of learning read it. The model's first pass takes it over.
        self._left_over: list[tuple[Needs, RawBatch, Table]] = []
        encoding = _with_precision_of(source, known) if known else _unlearned(request, source)
        if request.has_binary_response and not known:
            encoding = with_event(encoding, source, run)
        if isinstance(source, WithDerived):
            encoding = replace(encoding, history=source.history)
            self.notices += source.notices
        if request.fills_missing and not known:
            encoding, notices = with_fills(_reader_of(encoding, request), source, run, request.marks_filled)
            self.notices += notices
        has_own_state = known or encoding.fills or encoding.history or request.functions
        self.reader = _reader_of(encoding, request, is_shared=not has_own_state)
        if known:
            require_columns(self.reader.needs, source)
        if self.reader.computed or self.reader.keys:
            self._learn()

    @property
    def design(self) -> Design:
        return self

    @property
    def encoding(self) -> Encoding:
        return self.reader.encoding

    def groups(self, option: str) -> dict[str, Levels]:
        """The groupings that an option names, by the text that finds their codes in `Rows.groups`."""
        texts = {**self.request.groups, **self.request.keys}.get(option, ())
        return {node.text: self.reader.levels[node.text] for node in groupings(texts)}

    def blas(self) -> AbstractContextManager[None]:
        """Limit BLAS to the threads that suit a fit of this size. Random effects count as columns."""
        encoding = self.encoding
        pairs = zip(encoding.formula.random, encoding.random, strict=True)
        effects = sum(len(encoding.levels[term.group.text]) * layout.width for term, layout in pairs)
        return blas_for(self.source.rows, encoding.fixed.width + effects, self.run.threads)

    def reduce(self, summarise: Callable[[Rows], S], merge: Merge[S], *, extended: bool = False, least: int = 0) -> S:
        reader = self.reader
        usual = self._batch_rows() // 4 if extended else self._batch_rows()
        least = min(least, 10 * CELLS_A_BATCH // self._vectors(), self.run.batch_rows)
        rows = max(usual, least, 1)
        return self._reduce(reader, lambda raw, part: summarise(rows_of(reader, raw, part, extended)), merge, rows)

    def reduce_raw(self, summarise: Callable[[RawBatch, Table], tuple[Tally, S]], merge: Merge[S]) -> S:
        """One pass that sees the incomplete rows too. `summarise` also gives the tally of `Reader.complete`."""
        return self._pass(self.reader, summarise, merge, self._batch_rows())

    def fold(self, step: Callable[[S, Rows], S], state: S) -> S:
        reader = self.reader
        batch_rows = self._batch_rows()
        batches = self._batches_of(reader, batch_rows)

        def on_part(so_far: tuple[Tally | None, S], part: Table) -> tuple[Tally | None, S]:
            total, state = so_far
            for raw in batches(part):
                complete, tally = reader.complete(raw, part)
                total = merge_optional(Tally.merge, total, tally)
                if tally.used:
                    state = step(state, rows_of(reader, complete, part))
            return total, state

        start: tuple[Tally | None, S] = None, state
        total, state = self.source.fold(reader.needs, on_part, start, self.run.with_batches(batch_rows))
        self._count(total)
        return state

    def cells(self) -> int:
        """About how many numbers the rows take. Where the source cannot say how many rows it has, they are counted."""
        return self.count_rows() * self._vectors()

    def fingerprint(self, columns: Sequence[str]) -> int:
        """A hash of these columns in the rows used, whatever their order.

        Numbers count to seven digits, since two runs of one query may round a group's mean differently.
        """
        require_polars_threads()
        stacked = self.reader.stacked

        def summarise(raw: RawBatch, part: Table) -> int:
            leading = (raw.block.view(np.uint64) + 2**28) >> 29
            values = {n: leading[stacked.index(n)] if n in stacked else as_text(raw.labels[n]) for n in columns}
            return int(pl.DataFrame(values).hash_rows().to_numpy().sum())

        return self._reduce(self.reader, summarise, int.__add__, self._batch_rows()) % 2**64

    def _vectors(self) -> int:
        """Count the vectors that a batch holds, each with a number for every row."""
        dense, slots = self.encoding.fixed.vector_counts
        return dense + 2 * slots + len(self.reader.responses) + len(self.reader.groups) + 2

    def _batch_rows(self, vectors: int | None = None) -> int:
        """Choose enough rows for a batch to keep BLAS busy, and few enough to stay in cache."""
        vectors = vectors or self._vectors()
        # Coding a batch takes many short calls, which threads do not share well.
        cells = CELLS_A_BATCH * (4 if self.reader.keys else 1)
        fewest = min(_ROWS_FOR_BLAS, 16 * CELLS_A_BATCH // vectors)
        rows = max(cells // vectors, fewest, 1)
        if self.source.is_in_memory and (self.source.rows or 0) <= 2 * rows:  # Two batches would not repay threads.
            rows *= 2
        return min(rows, self.run.batch_rows)

    def _reduce(self, reader: Reader, summarise: Callable[[RawBatch, Table], S], merge: Merge[S], batch_rows: int) -> S:
        """Make one pass that summarises the complete rows of each batch."""
        if self._left_over:  # It serves once, since a pass may overwrite it.
            needs, raw, part = self._left_over.pop()
            if needs is reader.needs and part.rows <= batch_rows:
                return summarise(raw, part)

        def on_batch(raw: RawBatch, part: Table) -> tuple[Tally, S | None]:
            raw, tally = reader.complete(raw, part)
            return tally, summarise(raw, part) if tally.used else None

        return self._pass(reader, on_batch, merge, batch_rows)

    def _pass(
        self,
        reader: Reader,
        on_batch: Callable[[RawBatch, Table], tuple[Tally, S | None]],
        merge: Merge[S],
        batch_rows: int,
    ) -> S:
        """Make one pass, merging the tallies and the summaries. A batch with no usable row has no summary."""
        batches = self._batches_of(reader, batch_rows)

        def both(earlier: tuple[Tally, S | None], later: tuple[Tally, S | None]) -> tuple[Tally, S | None]:
            return earlier[0].merge(later[0]), merge_optional(merge, earlier[1], later[1])

        def on_part(part: Table) -> tuple[Tally, S | None]:
            return functools.reduce(both, (on_batch(raw, part) for raw in batches(part)))

        tally, result = self.source.reduce(reader.needs, on_part, both, self.run.with_batches(batch_rows))
        self._count(tally)
        assert result is not None
        return result

    def _batches_of(self, reader: Reader, batch_rows: int) -> Callable[[Table], Iterator[RawBatch]]:
        """Begin a pass. The function that cuts its parts does not refer to the source, so it can go to a worker."""
        self._left_over.clear()
        return self.checksums.batches(reader, batch_rows)

    def _count(self, tally: Tally | None) -> None:
        """Keep the tally of the first pass, and check that each later pass saw as many rows."""
        assert tally is not None  # Every source gives at least one batch.
        if hasattr(self, "tally"):
            if (tally.read, tally.used) != (self.tally.read, self.tally.used):
                raise LinealError("The data have changed since the fit began to read them.")
            return
        if not tally.used:
            raise NoRowsError(tally, *advice_to_fill(self.reader, tally))
        self.notices[:0] = advice_to_fill(self.reader, tally)
        _refuse_tiny_columns(tally)
        self.tally = tally

    def _learn(self) -> None:
        """Learn the levels and the transforms from the rows, and check that the text columns make sensible factors."""

        def run(reader: Reader, summarise: Callable[[Batch], Any], merge: Merge[Any]) -> Any:
            rows = self._batch_rows(len(reader.stacked))
            if not (isinstance(self.source, Table) and self.source.rows <= rows):
                return self._reduce(reader, lambda raw, part: summarise(reader.batch(raw, part)), merge, rows)
            raw, part = self._reduce(reader, lambda raw, part: (raw, part), merge, rows)
            self._left_over.append((reader.needs, raw, part))
            return summarise(reader.batch(raw, part))

        old = self.encoding
        learned, levels = learn(self.reader, run)
        levels |= {text: known.extended(levels[text]) for text, known in old.levels.items()}
        for node in old.factors:
            self.notices += checked_factor(node, levels[node.text], old, self.source, self.run, self.tally.used)
        kept = {node.text: levels[node.text] for node in (*old.factors, *old.groups)}
        encoding = old.knowing(learned=learned, levels=kept)
        self.reader = self.reader.knowing(encoding, levels)
        if kinds := codes_as_text(self.reader):
            encoding = replace(encoding, kinds=old.kinds | kinds)
            self.reader = replace(self.reader, encoding=encoding)
        if encoding.fills and not encoding.fills.shares:
            self.reader = replace(self.reader, encoding=with_shares(self.reader, run))


class Deferred(Design):
    """A design that is made when something first asks for it."""

    def __init__(self, make: Callable[[], Design]) -> None:
        self._made = functools.cache(make)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._made(), name)


def require_columns(names: Iterable[str], source: Source, nodes: Sequence[Node] = ()) -> None:
    """Raise an error if the source lacks one of these columns. `nodes` let it point at the name in a formula."""
    known: Collection[str] = source.names
    for name in names:
        if name == "*" or (name.startswith("^") and name.endswith("$")):
            raise LinealError(f"Rename the column {name!r}: polars would take its name for a pattern.")
        if name not in known:
            if derivation(name):
                require_columns(stored_columns([name]), source)
            problem = f"The data have no column {name!r}. {did_you_mean(name, known)}"
            for node in (each for tree in nodes for each in tree.walk()):
                if isinstance(node, Name) and node.name == name:
                    raise node.place.error(problem)
            raise LinealError(problem)


def _refuse_tiny_columns(tally: Tally) -> None:
    """Raise an error for a column whose squares could underflow. A column of zeros is left for the solver."""
    sizes = np.maximum(-tally.low, tally.high)
    for j in (sizes < 1 / LARGEST).nonzero()[0]:
        if sizes[j]:
            raise LinealError(f"Column {tally.columns[j]!r} has no value above {1 / LARGEST:g} in size. Rescale it.")


def _unlearned(request: Request, source: Source) -> Encoding:
    """Make a formula's encoding from the kinds of the source's columns, before anything is learned from its rows."""
    formula = sides(request.formula)
    options = request.option_nodes()
    names = [name for node in (*formula, *options) for name in node.columns]
    require_columns(names, source, [*formula, *options])
    dot: tuple[str, ...] = ()
    if "." in request.formula and any(isinstance(node, Dot) for node in formula[1].walk()):
        taken = {"", *request.also, *(node.name for node in options if isinstance(node, Name))}
        taken.update(source.metadata.index_names, (name for name in names if derivation(name)))
        dot = tuple(filterfalse(taken.__contains__, source.names))
    kinds = source.kinds_of((*names, *dot))
    zones = time_zones(source, kinds)
    labels = value_labels(source, kinds)
    if request.functions or zones or labels:
        functions = dict(request.functions)
        return Encoding(
            request.formula, kinds, dot, dict(request.keys), functions=functions, zones=zones, value_labels=labels
        )
    return _shared_encoding(request.formula, tuple(kinds), tuple(kinds.values()), dot, tuple(request.keys.items()))


def value_labels(source: Source, names: Collection[str]) -> dict[str, dict[str, str]]:
    """The label of each code, for those of these columns that have value labels."""
    return {name: dict(codes) for name, codes in source.metadata.value_labels.items() if name in names}


def time_zones(source: Source, kinds: Mapping[str, Kind]) -> dict[str, str]:
    """The time zone of each column of dates or timestamps, as the source's first rows show it."""
    if _TIMES.isdisjoint(kinds.values()):
        return {}
    names = [name for name, kind in kinds.items() if kind in _TIMES]

    def zones(part: Table) -> dict[str, str]:
        return {name: zone_of(part.columns[name]) for name in names}

    if isinstance(source, Table):
        return zones(source)
    return next(source.map(dict.fromkeys(names, "label"), zones, Run(threads=1, progress=False)))


def _with_precision_of(source: Source, known: Encoding) -> Encoding:
    """A column has the precision of its coarsest rows, so new rows in float32 lower that of a model's column."""
    doubles = [name for name, kind in known.kinds.items() if kind == "number" and name in source.names]
    singles: dict[str, Kind] = {name: "float32" for name in doubles if source.kind(name) == "float32"}
    return replace(known, kinds=known.kinds | singles) if singles else known


@functools.lru_cache(maxsize=8)
def _shared_encoding(
    formula: str, names: tuple[str, ...], kinds: tuple[Kind, ...], dot: tuple[str, ...], keys: tuple[Any, ...]
) -> Encoding:
    """Give equal requests one encoding, so that fits in a loop work out their columns once.

    It follows from these arguments alone and is never changed: what a fit learns from its rows goes into a copy.
    """
    return Encoding(formula, dict(zip(names, kinds, strict=True)), dot, dict(keys))


def _reader_of(encoding: Encoding, request: Request, *, is_shared: bool = False) -> Reader:
    """The reader of a request's rows. Fits that have the very same encoding object can share a reader too."""
    groups = tuple(text for texts in request.groups.values() for text in texts)
    make = _shared_reader if is_shared else _new_reader
    return make(encoding, groups, tuple(request.numbers.items()), request.also, request.refuse_missing)


def _new_reader(
    encoding: Encoding,
    groups: tuple[str, ...],
    numbers: tuple[tuple[str, str], ...],
    also: tuple[str, ...],
    refuse_missing: bool,
) -> Reader:
    nodes = {name: parse(text) for name, text in numbers}
    if encoding.clock:
        nodes[CLOCK] = encoding.clock
    every_group = distinct([*encoding.groups, *groupings(groups)])
    return Reader(encoding, encoding.formula.responses, every_group, nodes, also=also, refuse_missing=refuse_missing)


_shared_reader = functools.lru_cache(maxsize=8)(_new_reader)


def rows_of(reader: Reader, raw: RawBatch, part: Table, extended: bool = False) -> Rows:
    """Evaluate the formula on a batch of complete rows. An undefined value or a new level is an error."""
    batch = reader.batch(raw, part, extended)
    refuse_undefined(batch, reader.computed)
    codes = reader.codes(batch)
    if any(np.minimum.reduce(each) == UNSEEN for each in codes.values()):
        raise LinealError("The data have changed since the fit began to read them.")
    return reader.rows(raw, batch, codes, {name: batch.vector(node) for name, node in reader.numbers.items()})
