"""Splitting a source's rows by the values of some columns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np
import polars as pl

from lineal.errors import LinealError, listed
from lineal.formula.encoding import groupings
from lineal.formula.expressions import Batch, key_parts, reads
from lineal.formula.levels import UNSEEN, Levels, Seen, levels_of, merge_seen, see
from lineal.formula.syntax import Name, Node
from lineal.lazy import cached_property
from lineal.numerics.arrays import Codes, Mask
from lineal.rows.design import require_columns, time_zones, value_labels
from lineal.runtime.forks import require_polars_threads
from lineal.runtime.memory import require_memory
from lineal.schema import saved
from lineal.sources.columns import Column, Kind, as_labels, as_numbers, filtered, joined, missing_in
from lineal.sources.metadata import Metadata
from lineal.sources.source import Needs, Run, Source, Table

_CELLS_A_ROUND = 2**25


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
        kinds = {name: source.kind(name) for name in names}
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
        return list({part.text: part for node in groupings(self.texts) for part in key_parts(node)}.values())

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
        codes = np.unravel_index(self.levels.values.to_numpy(), list(map(len, parts))) if parts[1:] else [None]
        columns = {}
        for name, node, levels, places in zip(self.names, self.nodes, parts, codes, strict=True):
            values = levels.values.cast(pl.Boolean) if levels.flag else levels.values
            if isinstance(node, Name) and self.kinds[node.name] == "date" and values.dtype == pl.String:
                require_polars_threads()
                values = values.str.to_date()
            columns[name] = values if places is None else values.gather(places)
        return pl.DataFrame(columns)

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


class Subset(Table):
    """Some of a source's rows, whose columns keep the source's kinds and value labels.

    A `bare` subset answers with results alone, and never sets its columns beside them.
    """

    def __init__(
        self, table: Table, kinds: Mapping[str, Kind], metadata: Metadata | None = None, bare: bool = False
    ) -> None:
        super().__init__(table.columns, table.rows, 0, table.place)
        self.kinds = kinds
        self.bare = bare
        if metadata is not None:
            self.metadata = replace(metadata, index=None)  # The index belongs to all of the rows.

    def kind(self, name: str) -> Kind:
        return self.kinds[name]

    def answer(self, results: pl.DataFrame, *, with_rows: bool = False) -> Any:
        return super().answer(results, with_rows=with_rows and not self.bare)


def taken(part: Table, rows: Codes) -> Table:
    """These rows of a table. Errors still name their places in its source."""
    columns = {name: column[rows] for name, column in part.columns.items()}
    return Table(columns, len(rows), 0, lambda position: part.place(int(rows[position])))


def gathered(parts: Sequence[Table]) -> Table:
    columns = {name: joined([part.columns[name] for part in parts]) for name in parts[0].names}
    return Table(columns, sum(part.rows for part in parts))


class Partition:
    """Each group's rows as a table. It holds as many groups as memory takes at once, and reads again for the rest."""

    def __init__(self, source: Source, grouping: Grouping, needs: Needs, run: Run, wanted: Mask | None = None) -> None:
        self.source, self.grouping, self.run = source, grouping, run
        self.needs = {name: needs[name] for name in source.names if name in needs}
        self.kinds = {name: source.kind(name) for name in self.needs}
        self.wanted = np.ones(len(grouping), dtype=bool) if wanted is None else wanted
        self.held: tuple[int, Table, Codes] | None = None

    def holds(self, group: int) -> bool:
        """Whether the group's rows are at hand, so that `table` will not read the source."""
        return self.held is not None and self.held[0] == self._rounds[group]

    def table(self, group: int) -> Table:
        round = int(self._rounds[group])
        held = self.held
        if held is None or held[0] != round:
            self.held = held = (round, *self._read(self.wanted & (self._rounds == round)))
        _, table, bounds = held
        return Subset(table.slice(bounds[group], bounds[group + 1]), self.kinds, self.source.metadata)

    @cached_property
    def _rounds(self) -> Codes:
        """For each group, the reading of the source in which it is gathered."""
        grouping = self.grouping
        width = len(self.needs)
        if self.source.rows is not None and self.source.rows * width <= _CELLS_A_ROUND:
            return np.zeros(len(grouping), dtype=int)

        def count(part: Table) -> Codes:
            return np.bincount(grouping.codes(part) + 1, minlength=len(grouping) + 1)[1:]

        cells = width * self.wanted * self.source.reduce(grouping.needs, count, lambda a, b: a + b, self.run)
        require_memory(24 * cells.max(), "The largest group", "Fit it on its places, without by=.")
        return np.cumsum(cells) // _CELLS_A_ROUND

    def _read(self, chosen: Mask) -> tuple[Table, Codes]:
        """The rows of the chosen groups, sorted by group, and where each group starts."""
        grouping = self.grouping
        chosen = np.append(chosen, False)  # The last place is that of `UNSEEN`.

        def choose(part: Table) -> tuple[Table, Codes]:
            codes = grouping.codes(part)
            rows = np.flatnonzero(chosen[codes])
            return Table({name: column[rows] for name, column in part.columns.items()}, len(rows)), codes[rows]

        parts, each = zip(*self.source.map(self.needs, choose, self.run), strict=True)
        codes = np.concatenate(each)
        order = np.argsort(codes, kind="stable")
        table = Table(taken(gathered(parts), order).columns, len(order))
        return table, np.searchsorted(codes[order], np.arange(len(grouping) + 1))
