"""Splitting a source's rows by the values of some columns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any

import numpy as np
import polars as pl

from lineal.errors import LinealError, listed
from lineal.formula.encoding import grouping_parts, groupings
from lineal.formula.expressions import Batch, reads
from lineal.formula.levels import UNSEEN, Levels, Seen, levels_of, merge_seen, see
from lineal.formula.syntax import Name, Node
from lineal.lazy import cached_property
from lineal.numerics.arrays import Codes, Mask
from lineal.numerics.sorting import stable_order
from lineal.rows.design import require_columns, time_zones, value_labels
from lineal.runtime.forks import require_polars_threads
from lineal.runtime.memory import require_memory
from lineal.runtime.threads import in_parallel
from lineal.schema import saved
from lineal.sources.columns import Column, Kind, as_labels, as_numbers, filtered, joined, missing_in
from lineal.sources.selection import at_rows
from lineal.sources.source import Needs, Run, Source, Table, row_number

_CELLS_A_ROUND = 2**25
_FEW_ROWS = 50_000  # So few are moved sooner than threads start.


@saved("grouping", "texts kinds levels zones value_labels")
@dataclass(frozen=True, eq=False)
class Grouping:
    """A group is a combination of values that some row has. `texts` name the columns as an option would."""

    texts: tuple[str, ...]
    kinds: dict[str, Kind]
    levels: Levels
    zones: dict[str, str] = field(default_factory=dict)  # These two are as in `Encoding`.
    value_labels: dict[str, dict[str, str]] = field(default_factory=dict)

    @staticmethod
    def learn(texts: Sequence[str], source: Source, run: Run) -> Grouping:
        nodes = groupings(texts)
        names = [name for node in nodes for name in node.columns]
        require_columns(names, source, nodes)
        kinds = source.kinds_of(names)
        blank = Grouping(
            tuple(texts), kinds, Levels(pl.Series()), time_zones(source, kinds), value_labels(source, kinds)
        )

        def summarise(part: Table) -> Seen:
            return see(blank._present(part)[0])

        seen = [each for each in source.reduce(blank.needs, summarise, merge_seen, run) if each.height]
        if not seen:
            raise LinealError(f"The data have no rows with a value of {listed(blank.names)}.")
        return replace(blank, levels=levels_of(seen))

    def __len__(self) -> int:
        return len(self.levels)

    @cached_property
    def nodes(self) -> list[Node]:
        return grouping_parts(self.texts)

    @property
    def names(self) -> list[str]:
        """An array given as `by` is the column "(by)", and reads best as `by`."""
        names = [node.name if isinstance(node, Name) else node.text for node in self.nodes]
        return ["by" if name == "(by)" else name for name in names]

    @property
    def needs(self) -> Needs:
        return dict.fromkeys(self.kinds, "label")

    @cached_property
    def keys(self) -> pl.DataFrame:
        """A row per group, with its values."""
        parts = self.levels.parts or (self.levels,)
        codes = self.levels.part_codes if len(parts) > 1 else [None]
        columns = {}
        for name, node, levels, places in zip(self.names, self.nodes, parts, codes, strict=True):
            values = levels.typed_values
            if isinstance(node, Name) and self.kinds[node.name] == "date" and values.dtype == pl.String:
                require_polars_threads()
                values = values.str.to_date()
            columns[name] = values if places is None else values.gather(places)
        first, *rest = (values.alias(name) for name, values in columns.items())
        return first.to_frame().hstack(rest)

    def codes(self, part: Table) -> Codes:
        """Each row's group; `UNSEEN` where that is new or a value is missing."""
        columns, present = self._present(part)
        if present is None:
            return self.levels.codes(*columns)
        codes = np.full(part.rows, UNSEEN)
        codes[present] = self.levels.codes(*columns)
        return codes

    def missing(self, part: Table) -> Mask:
        present = self._present(part)[1]
        return np.zeros(part.rows, dtype=bool) if present is None else ~present

    def _present(self, part: Table) -> tuple[list[Column], Mask | None]:
        """The key's columns in the rows that have them all, and which those are where that is not every row."""
        used = {name for node in self.nodes for name, role in reads(node, as_key=True) if role == "number"}
        stored, kinds, zones = part.columns, self.kinds, self.zones
        numbers = {n: as_numbers(stored[n], kinds[n], n, part.place, zones.get(n)).astype(float) for n in used}
        labels = {n: as_labels(stored[n], kinds[n], n, zones.get(n), self.value_labels.get(n)) for n in kinds}
        position = np.arange(part.start, part.start + part.rows)
        batch = Batch(numbers, labels, position, part.locate, kinds=kinds, stored=stored, zones=zones)
        columns = [column for node in self.nodes for column in batch.key(node)]
        computed = [batch.vector(node) for node in self.nodes if not isinstance(node, Name)]
        gaps = [missing_in(column) for column in (*(part.columns[name] for name in self.kinds), *computed)]
        if not (found := [each for each in gaps if each is not None]):
            return columns, None
        present = ~reduce(np.logical_or, found)
        return [filtered(column, present) for column in columns], present


@dataclass(frozen=True, eq=False)
class Origin:
    """The source that some rows were taken from, and whether they are groups of it rather than windows."""

    source: Source
    is_grouped: bool
    found: dict[str, Any] = field(default_factory=dict)  # What one member has learned of the source, for the others.


class Subset(Table):
    """Some of a source's rows, whose columns keep the source's kinds.

    With an `origin` they keep its value labels too, and are named by their `positions` in it. A `bare` subset answers
    with results alone, and never sets its columns beside them.
    """

    origin: Origin | None = None
    positions: Codes

    def __init__(self, table: Table, kinds: Mapping[str, Kind], bare: bool = False) -> None:
        super().__init__(table.columns, table.rows, 0, table.place)
        self.kinds, self.bare = kinds, bare

    @staticmethod
    def taken_from(table: Table, kinds: Mapping[str, Kind], origin: Origin, positions: Codes) -> Subset:
        subset = Subset(Table(table.columns, table.rows, 0, lambda row: row_number(int(positions[row]))), kinds)
        subset.origin, subset.positions = origin, positions
        subset.metadata = replace(origin.source.metadata, index=None)  # The index belongs to all of the rows.
        return subset

    def kind(self, name: str) -> Kind:
        return self.kinds[name]

    def rows_between(self, start: int, stop: int) -> Subset:
        assert self.origin is not None
        return Subset.taken_from(self.slice(start, stop), self.kinds, self.origin, self.positions[start:stop])

    def answer(self, results: pl.DataFrame, *, with_rows: bool = False) -> Any:
        return super().answer(results, with_rows=with_rows and not self.bare)


def in_origin(source: Source, positions: Codes) -> tuple[Source, Codes]:
    """The table that the user gave, and where these rows of a group or a window lie in it."""
    if isinstance(source, Subset) and source.origin is not None:
        return source.origin.source, source.positions[positions]
    return source, positions


def taken(part: Table, rows: Codes, threads: int | None = 1) -> Table:
    """These rows of a table. Errors still name their places in its source."""
    take = partial(at_rows, rows=rows)
    each = part.columns.values()
    columns = in_parallel(take, each, threads) if threads != 1 and len(rows) > _FEW_ROWS else map(take, each)
    named = dict(zip(part.columns, columns, strict=True))
    return Table(named, len(rows), 0, lambda row: part.place(int(rows[row])))


def all_rows(source: Source, needs: Needs, run: Run) -> Table:
    """These columns of all rows as one table, which is a view if the source is a table."""
    if isinstance(source, Table):
        run = run.with_batches(source.rows or 1)
    return gathered(list(source.parts(needs, run)))


def gathered(parts: Sequence[Table]) -> Table:
    if len(parts) == 1:
        return parts[0]
    columns = {name: joined([part.columns[name] for part in parts]) for name in parts[0].names}
    return Table(columns, sum(part.rows for part in parts))


class Partition:
    """Each group's rows as a table. It holds as many groups as memory takes at once, and reads again for the rest."""

    def __init__(self, source: Source, grouping: Grouping, needs: Needs, run: Run, wanted: Mask | None = None) -> None:
        self.source, self.grouping, self.run = source, grouping, run
        self.needs = {name: needs[name] for name in source.names if name in needs}
        self.kinds = source.kinds_of(self.needs)
        self.wanted = np.ones(len(grouping), dtype=bool) if wanted is None else wanted
        self.origin = Origin(source, is_grouped=True)
        self.held: tuple[int, Subset, Codes] | None = None

    def holds(self, group: int) -> bool:
        """Whether the group's rows are at hand, so that `table` will not read the source."""
        return self.held is not None and self.held[0] == self._rounds[group]

    def table(self, group: int) -> Table:
        table, bounds = self._round(int(self._rounds[group]))
        return table.rows_between(bounds[group], bounds[group + 1])

    def rounds(self) -> Iterator[tuple[Subset, Codes, Codes, Codes]]:
        """The wanted groups, as many as are held at once: their rows in order, their numbers, starts and stops."""
        for round in sorted(set(self._rounds[self.wanted].tolist())):
            table, bounds = self._round(round)
            groups = np.flatnonzero(self.wanted & (self._rounds == round))
            yield table, groups, bounds[groups], bounds[groups + 1]

    def _round(self, round: int) -> tuple[Subset, Codes]:
        held = self.held
        if held is None or held[0] != round:
            self.held = held = (round, *self._read(self.wanted & (self._rounds == round)))
        return held[1:]

    @cached_property
    def _rounds(self) -> Codes:
        """For each group, the reading of the source in which it is gathered."""
        grouping = self.grouping
        width = len(self.needs)
        if self.source.rows is not None and self.source.rows * width <= _CELLS_A_ROUND:
            return np.zeros(len(grouping), dtype=int)

        def count(part: Table) -> Codes:
            return np.bincount(grouping.codes(part) + 1, minlength=len(grouping) + 1)[1:]

        rows = self.source.reduce(grouping.needs, count, lambda a, b: a + b, self.run)
        cells = np.where(self.wanted, width * rows, 0)
        require_memory(24 * cells.max(), "The largest group", "Fit it on its own, without by=.")
        return np.cumsum(cells) // _CELLS_A_ROUND

    def _read(self, chosen: Mask) -> tuple[Subset, Codes]:
        """The rows of the chosen groups, sorted by group, and where each group starts."""
        grouping, source = self.grouping, self.source
        is_chosen = np.append(chosen, False)  # The last place is that of `UNSEEN`.
        is_table = isinstance(source, Table)  # Its rows need not be copied before they are sorted.

        def choose(part: Table) -> tuple[Table | None, Codes, Codes]:
            codes = grouping.codes(part)
            rows = np.flatnonzero(is_chosen[codes])
            copied = None if is_table else Table(taken(part, rows).columns, len(rows))
            return copied, codes[rows], rows + part.start

        parts, *each = zip(*source.map(grouping.needs if is_table else self.needs, choose, self.run), strict=True)
        codes, positions = map(np.concatenate, each)
        order = stable_order(codes) if len(codes) else codes
        positions = positions[order]
        if is_table:
            whole = all_rows(source, self.needs, self.run)
            table = taken(whole, positions - whole.start, self.run.threads)
        else:
            table = taken(gathered(parts), order, self.run.threads)
        bounds = np.append(0, np.bincount(codes, minlength=len(grouping)).cumsum())
        return Subset.taken_from(table, self.kinds, self.origin, positions), bounds
