"""Rolling and expanding windows: one fit per run of consecutive rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from lineal.errors import LinealError, counted, listed
from lineal.fit.base import MODELS, Fit
from lineal.formula.levels import UNSEEN
from lineal.grouped.groups import needs_of, without_by
from lineal.grouped.many import Members, common_part
from lineal.grouped.routing import RoutedFits
from lineal.grouped.spacing import Placed, Spacing
from lineal.lazy import cached_property
from lineal.models.ols.batched import BatchedOLS
from lineal.numerics.arrays import Array, Codes
from lineal.rows.design import Design, Request, require_columns
from lineal.rows.grouping import Grouping, Subset, gathered, taken
from lineal.runtime import serial
from lineal.runtime.memory import require_memory
from lineal.schema import TRANSIENT, saved
from lineal.solvers.stacked import by_window
from lineal.sources.columns import Kind
from lineal.sources.combined import Chained
from lineal.sources.opening import Data
from lineal.sources.source import Run, Source, Table, set_aside


@saved("windows", "grouping spacing groups last_rows times time_kind")
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class WindowFit(RoutedFits):
    """`fit[k]` is the k-th window's fit, so `fit[-1]` is the latest. New rows are predicted by their group's latest."""

    noun = "window"

    spacing: Spacing
    groups: Codes  # Of each window; then its last row's place in the data, and that row's value of `order`.
    last_rows: Codes
    times: Array | None
    time_kind: Kind | None
    held: tuple[Subset, Placed] | None = field(default=None, metadata=TRANSIENT)  # The rows, in order.

    @staticmethod
    def fitted(
        model_class: type[Fit], request: Request, source: Source, run: Run, options: Any, spacing: Spacing
    ) -> WindowFit:
        grouping = Grouping.learn(request.keys["by"], source, run) if "by" in request.keys else None
        order = [] if spacing.order is None else [spacing.order]
        require_columns(order, source)
        design = Design(without_by(request, grouping, *order), source, run)
        model_class.require_suitable(design)
        design.reduce(len, int.__add__)
        wanted = needs_of(design)
        needs = {name: wanted[name] for name in source.names if name in wanted}
        require_memory(40 * design.tally.read * len(needs), "Putting the rows in order", "Use fewer rows or columns.")
        table = Subset(gathered(list(source.parts(needs, run))), {name: source.kind(name) for name in needs})
        placed = spacing.placed(table, grouping, design.encoding.fixed.width + 1)
        table = Subset(taken(table, placed.rows), table.kinds)
        groups = placed.groups[placed.stops - 1]
        together, alone = None, np.ones(len(groups), dtype=bool)
        if model_class.model == "ols" and BatchedOLS.suits(design.encoding, options):
            together = BatchedOLS(by_window(design, table, placed.starts, placed.stops), design.encoding, design.tally)
            # Each group's last window predicts, so it is fitted alone and learns its own ranges.
            alone = ~together.solutions.accurate | (np.diff(groups, append=-1) != 0)
        tables = ((k, _window(table, placed, k)) for k in map(int, np.flatnonzero(alone)))
        fit = WindowFit(
            options=common_part(options),
            encoding=design.encoding,
            tally=design.tally,
            notices=design.tally.notices + design.notices + placed.notices,
            estimate=Members.fitted(model_class, design, options, tables, together.stack if together else None),
            design=design,
            given=options,
            grouping=grouping,
            spacing=spacing,
            groups=groups,
            last_rows=placed.rows[placed.stops - 1],
            times=None if placed.times is None else placed.times[placed.stops - 1],
            time_kind=placed.kind,
            held=(table, placed),
        )
        fit._finish(together)
        return fit

    @cached_property
    def keys(self) -> pl.DataFrame:
        """The group, the value of `order`, and `row`: the place of the window's last row in the data, from 0."""
        columns = self.grouping.keys[self.groups].to_dict() if self.grouping else {}
        if self.spacing.order is not None and self.times is not None:
            columns[self.spacing.order] = Spacing.typed(self.times, self.time_kind)
        renamed = set_aside(columns, ["row"])
        return pl.DataFrame({renamed.get(name, name): each for name, each in columns.items()} | {"row": self.last_rows})

    def __getitem__(self, k: int) -> Fit:
        if not isinstance(k, int | np.integer) or not -len(self) <= k < len(self):
            raise LinealError(f"A window's number lies from 0 to {len(self) - 1:,}, or counts back from -1; got {k!r}.")
        return self._member(int(k) % len(self))

    def __iter__(self) -> Iterator[Fit]:
        """The windows that could be fitted."""
        return map(self._member, map(int, np.flatnonzero(self._fitted_members)))

    def augment(self, data: Data = None) -> Any:
        """The rows, each with its figures in the window that ends with it, and a `forecast` from the one before.

        Other `data` go to their group's latest window.
        """
        if data is not None or self.design is None or self.held is None:
            return super().augment(data)
        (table, placed), source = self.held, self.require_design("augment").source
        ends = np.searchsorted(placed.stops, placed.ends)  # The first window to end with each row, or after it.
        own = np.where(np.append(placed.stops, -1)[ends] == placed.ends, ends, UNSEEN)
        before = np.where(np.append(self.groups, UNSEEN)[ends - 1] == placed.groups, ends - 1, UNSEEN)
        forecasts = self._predictor(table, None, 0.95, {})(table, before).select(pl.selectors.starts_with("prediction"))
        results = self._augmenter(table)(table, own).hstack(
            forecasts.rename(lambda name: name.replace("prediction", "forecast", 1))
        )
        places = np.full(self.tally.read, table.rows)  # A row in no window gets the null row after the others.
        places[placed.rows] = np.arange(table.rows)
        return source.answer(serial.rows_at(serial.concat([results, serial.nulls(results, 1)]), places), with_rows=True)

    def _described(self) -> str:
        window, order = self.spacing.window, self.spacing.order
        length = "" if window is None else f" of {counted(window, 'row') if isinstance(window, int) else window}"
        kind = counted(len(self), "expanding window" if window is None else "rolling window")
        within = f" within {listed(self.grouping.names)}" if self.grouping else ""
        return f"{kind}{length}{f' in order of {order}' if order else ''}{within}"

    def _named(self, members: Any) -> str:
        ends = [str(self.last_rows[k]) for k in members[:3]] + [""] * (len(members) - 3)
        return f"Window{'s' * (len(members) > 1)} ending at row {listed(ends, most=3)}"

    def _serving(self, groups: Codes) -> Codes:
        last = np.searchsorted(self.groups, groups, side="right") - 1
        return np.where(self.groups[last] == groups, last, UNSEEN)

    def _rows_of(self, k: int) -> Table:
        assert self.held is not None
        return _window(*self.held, k)

    def _detached(self) -> WindowFit:
        return replace(self, design=None, held=None)

    def _updated(self, rows: Source) -> WindowFit:
        design = self.require_design("update")
        assert self.given is not None
        by = {"by": self.grouping.texts} if self.grouping else {}
        request, source = replace(design.request, keys={**design.request.keys, **by}), Chained(design.source, rows)
        return self.fitted(MODELS[self.model], request, source, design.run, self.given, self.spacing)


def _window(table: Subset, placed: Placed, k: int) -> Table:
    return Subset(table.slice(placed.starts[k], placed.stops[k]), table.kinds)
