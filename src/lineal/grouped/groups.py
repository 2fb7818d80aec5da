"""`by=`: one fit per group."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from lineal.errors import LinealError, counted, did_you_mean, listed
from lineal.fit.base import MODELS, Fit
from lineal.formula.levels import UNSEEN
from lineal.grouped.many import BY_ROW, Members, Piece, common_part, in_order
from lineal.grouped.routing import RoutedFits
from lineal.lazy import cached_property
from lineal.models.ols.batched import BatchedOLS
from lineal.numerics.arrays import Codes
from lineal.rows.design import Design, Request, require_columns
from lineal.rows.grouping import Grouping, Partition
from lineal.rows.request import run_of
from lineal.runtime import serial
from lineal.schema import saved
from lineal.solvers.stacked import by_group
from lineal.sources.columns import as_column, as_text
from lineal.sources.combined import Chained
from lineal.sources.opening import Data
from lineal.sources.source import Needs, Run, Source, Table

_FEW_GROUPS = 20  # So few, in a small table, are fitted sooner than the kernels load.
_FEW_ROWS = 100_000


@saved("groups", "grouping")
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GroupedFit(RoutedFits):
    """`fit[key]` is one group's fit. The key is a value, or a tuple of them for several columns."""

    noun = "group"

    grouping: Grouping

    @staticmethod
    def fitted(model_class: type[Fit], request: Request, source: Source, run: Run, options: Any) -> GroupedFit:
        grouping = Grouping.learn(request.keys["by"], source, run)
        design = Design(without_by(request, grouping), source, run)
        model_class.require_suitable(design)
        is_small = len(grouping) <= _FEW_GROUPS and source.rows is not None and source.rows <= _FEW_ROWS
        together, alone = None, np.ones(len(grouping), dtype=bool)
        if model_class.model == "ols" and BatchedOLS.suits(design.encoding, options) and not is_small:
            together = BatchedOLS(by_group(design, grouping), design.encoding, design.tally)
            alone = ~together.solutions.accurate
        else:
            design.reduce(len, int.__add__)  # Bad input is an error of the whole, not a reason of one group.
        partition = Partition(source, grouping, needs_of(design), run, alone)
        tables = ((k, partition.table(k)) for k in map(int, np.flatnonzero(alone)))
        fit = GroupedFit(
            options=common_part(options),
            encoding=design.encoding,
            tally=design.tally,
            notices=design.tally.notices + design.notices,
            estimate=Members.fitted(model_class, design, options, tables, together.stack if together else None),
            design=design,
            given=options,
            grouping=grouping,
        )
        fit._finish(together)
        return fit

    @property
    def keys(self) -> pl.DataFrame:
        return self.grouping.keys

    @property
    def coef(self) -> dict[Any, Any]:
        """From each fitted group's key to its mapping from term to estimate."""
        return {key: getattr(fit, "coef") for key, fit in self.items()}  # noqa: B009

    def __iter__(self) -> Iterator[Any]:
        """The keys of the groups that could be fitted."""
        rows = serial.rows_at(self.keys, np.flatnonzero(self._fitted_members)).iter_rows()
        return (row if len(row) > 1 else row[0] for row in rows)

    def items(self) -> Iterator[tuple[Any, Fit]]:
        return zip(self, map(self._member, map(int, np.flatnonzero(self._fitted_members))), strict=True)

    def __getitem__(self, key: Any) -> Fit:
        values, names = key if isinstance(key, tuple | list) else (key,), self.grouping.names
        if len(values) != len(names):
            raise LinealError(f"A group's key has a value of {listed(names)}; got {key!r}.")
        columns = [as_column(name, [value]) for name, value in zip(names, values, strict=True)]
        (code,) = self.grouping.levels.codes(*columns)
        if code == UNSEEN:
            shown = ":".join(str(as_text(column)[0]) for column in columns)
            raise LinealError(f"There is no group {key!r}. {did_you_mean(shown, self.grouping.levels.labels)}")
        return self._member(int(code))

    def _each(self, name: str, /, *arguments: Any, **named: Any) -> Any:
        return (self._by_row if name in BY_ROW else super()._each)(name, *arguments, **named)

    def _by_row(self, name: str, data: Data = None, *arguments: Any, **named: Any) -> Any:
        """Each row from its group's fit, in the data's order."""
        source, run, grouping = self._source(data, name), run_of(self.options), self.grouping
        needs = self._needs(source, responses=True, weights=True)
        require_columns(needs, source)
        partition = Partition(source, grouping, needs, run)
        codes = np.concatenate(list(source.map(grouping.needs, grouping.codes, run)))
        order = np.argsort(codes, kind="stable")
        bounds, pieces = np.searchsorted(codes[order], np.arange(len(self) + 1)), list[Piece]()
        for k in map(int, np.flatnonzero(self._fitted_members)):
            if len(rows := order[bounds[k] : bounds[k + 1]]) or not pieces:
                pieces.append((rows, getattr(self._member(k), name)(partition.table(k), *arguments, **named)))
        if len(lost := np.flatnonzero(~np.append(self._fitted_members, False)[codes])):
            blank = pieces[0][1].clear(len(lost))
            why = pl.lit(f"no fit for this {', '.join(grouping.names)}")
            pieces.append((lost, blank.with_columns(status=why) if "status" in blank.columns else blank))
        return source.answer(in_order(pieces)[1])

    def _described(self) -> str:
        return f"{counted(len(self), 'group')} by {listed(self.grouping.names)}"

    def _serving(self, groups: Codes) -> Codes:
        return groups

    def _rows_of(self, k: int) -> Table:
        if not self._partition.holds(k):
            self.require_design("This")  # The rows are about to be read again, so they must not have been edited.
        return self._partition.table(k)

    @cached_property
    def _partition(self) -> Partition:
        design = self.require_design("This")
        return Partition(design.source, self.grouping, needs_of(design), design.run)

    def _updated(self, rows: Source) -> GroupedFit:
        design = self.require_design("update")
        assert self.given is not None
        request = replace(design.request, keys={**design.request.keys, "by": self.grouping.texts})
        return self.fitted(MODELS[self.model], request, Chained(design.source, rows), design.run, self.given)


def without_by(request: Request, grouping: Grouping | None, *also: str) -> Request:
    """What each member asks for. The columns that tell members apart must have values, and are no part of '.'."""
    keys = {name: texts for name, texts in request.keys.items() if name != "by"}
    return replace(request, keys=keys, also=(*(grouping.kinds if grouping else ()), *also))


def needs_of(design: Design) -> Needs:
    """Every column that the formula or an option names, even one that it only takes away."""
    return {**dict.fromkeys(design.encoding.kinds, "label"), **design.reader.needs}
