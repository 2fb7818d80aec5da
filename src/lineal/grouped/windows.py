"""Rolling and expanding windows: one fit per run of consecutive rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from lineal.errors import LinealError, counted, listed
from lineal.fit.base import MODELS, Fit
from lineal.fit.smearing import Smearing, smearing_over
from lineal.fit.spec import ModelSpec
from lineal.formula.derived import has_shifts, reach
from lineal.formula.levels import UNSEEN
from lineal.formula.syntax import Name, parse
from lineal.grouped.batched import MemberFitter
from lineal.grouped.histories import with_history
from lineal.grouped.many import common_part, member_spec, needs_of
from lineal.grouped.routing import RoutedFits
from lineal.grouped.spacing import Placed, Spacing
from lineal.lazy import cached_property
from lineal.numerics.arrays import Array, Codes
from lineal.options import Common
from lineal.rows.design import Design, require_columns
from lineal.rows.grouping import Grouping, Origin, Subset, all_rows, taken
from lineal.rows.request import run_of
from lineal.rows.slices import Slices
from lineal.runtime import serial
from lineal.runtime.memory import require_memory
from lineal.schema import TRANSIENT, saved
from lineal.sources.columns import Kind
from lineal.sources.opening import Data
from lineal.sources.source import Run, Source, Table, set_aside

_MOST_HELD = 2**22  # Cells of cross-products. More are summed again when they are wanted, which costs less than memory.


@dataclass(frozen=True, eq=False)
class WindowSpec(ModelSpec):
    """A model that is fitted to each window, within each group if its options have `by`."""

    spacing: Spacing = field(kw_only=True)

    def fit(self, source: Source, run: Run | None = None) -> WindowFit:
        """The rows are gathered and put in order. Where the model allows, the windows are then solved together."""
        run = run or run_of(self.options)
        keys = self.request.keys
        grouping = Grouping.learn(keys["by"], source, run) if "by" in keys else None
        order = [] if self.spacing.order is None else [self.spacing.order]
        require_columns(order, source)
        member = member_spec(self, [*(grouping.kinds if grouping else ()), *order])
        design = Design(member.request, source, run)
        self.model_class.require_suitable(design)
        table = _in_memory(design)
        placed = self.spacing.placed(table, grouping, design.encoding.fixed.width + 1)
        ordered = taken(table, placed.rows, run.threads)
        table = Subset.taken_from(ordered, table.kinds, Origin(source, is_grouped=False), placed.rows)
        last = placed.stops - 1
        groups = placed.groups[last]
        slices = Slices(design.reader, table, np.arange(len(groups)), placed.starts, placed.stops)
        is_latest = np.diff(groups, append=-1) != 0  # Each group's last window predicts, so it must learn its ranges.
        fitter = MemberFitter(member, design)
        is_held = len(slices) * (design.encoding.fixed.width + 3) ** 2 <= _MOST_HELD
        fitter.add(slices.take(~is_latest), ranges=False, held=is_held)
        fitter.add(slices.take(is_latest))
        fit = WindowFit(
            options=common_part(self.options),
            encoding=design.encoding,
            tally=design.tally,
            notices=design.tally.notices + design.notices + placed.notices + _looking_ahead(self.formula),
            estimate=fitter.members,
            design=design,
            grouping=grouping,
            spacing=self.spacing,
            groups=groups,
            last_rows=placed.rows[last],
            times=None if placed.times is None else placed.times[last],
            time_kind=placed.kind,
            held=(table, placed),
        )
        fit._finish()
        return fit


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

    @cached_property
    def keys(self) -> pl.DataFrame:
        """The group, the value of `order`, and `row`: the place of the window's last row in the data, from 0."""
        columns = self.grouping.keys[self.groups].to_dict() if self.grouping else {}
        if self.spacing.order is not None and self.times is not None:
            columns[self.spacing.order] = Spacing.typed(self.times, self.time_kind)
        renamed = set_aside(columns, ["row"])
        return pl.DataFrame({renamed.get(name, name): each for name, each in columns.items()} | {"row": self.last_rows})

    def __len__(self) -> int:
        return len(self.groups)

    def __getitem__(self, k: int) -> Fit:
        if not isinstance(k, int | np.integer) or not -len(self) <= k < len(self):
            raise LinealError(f"A window's number lies from 0 to {len(self) - 1:,}, or counts back from -1; got {k!r}.")
        k = int(k) % len(self)
        is_latest = k == len(self) - 1 or self.groups[k + 1] != self.groups[k]
        return with_history(self, self._member(k), int(self.groups[k]) if is_latest else None)

    def __iter__(self) -> Iterator[Fit]:
        """The windows that could be fitted."""
        return map(self._member, self._fitted_numbers)

    def augment(self, data: Data = None) -> Any:
        """The rows, each with its figures in the window that ends with it, and a `forecast` from the one before.

        Other `data` go to their group's latest window.

        Parameters
        ----------
        data : table or path, optional
            Other rows than those given to the fit.

        Examples
        --------
        >>> fit = lineal.rolling("body_mass_g ~ flipper_length_mm", "examples/penguins.csv", 50)
        >>> "forecast" in fit.augment().columns
        True
        """
        if data is not None or self.design is None or self.held is None:
            return super().augment(data)
        table, placed = self.held
        source = self.require_design("augment").source
        ends = np.searchsorted(placed.stops, placed.ends)  # The first window to end with each row, or after it.
        ending = np.where(np.append(placed.stops, -1)[ends] == placed.ends, ends, UNSEEN)
        before = np.where(np.append(self.groups, UNSEEN)[ends - 1] == placed.groups, ends - 1, UNSEEN)
        forecasts = self._predictor(table, None, 0.95, {})(table, before).select(pl.selectors.starts_with("prediction"))
        results = self._augmenter(table)(table, ending).hstack(
            forecasts.rename(lambda name: name.replace("prediction", "forecast", 1))
        )
        places = np.full(self.tally.read, table.rows)  # A row in no window gets the null row after the others.
        places[placed.rows] = np.arange(table.rows)
        return source.answer(serial.rows_at(serial.concat([results, serial.nulls(results, 1)]), places), with_rows=True)

    def _described(self) -> str:
        window = self.spacing.window
        words = counted(len(self), "expanding window" if window is None else "rolling window")
        if window is not None:
            words += f" of {counted(window, 'row') if isinstance(window, int) else window}"
        if self.spacing.order:
            words += f" in order of {self.spacing.order}"
        if self.grouping:
            words += f" within {listed(self.grouping.names)}"
        return words

    def _named(self, members: Any) -> str:
        ends = [str(self.last_rows[k]) for k in members[:3]] + [""] * (len(members) - 3)
        noun = "Window" if len(members) == 1 else "Windows"
        return f"{noun} ending at row {listed(ends, most=3)}"

    def _serving(self, groups: Codes) -> Codes:
        last = np.searchsorted(self.groups, groups, side="right") - 1
        return np.where(self.groups[last] == groups, last, UNSEEN)

    def _smearing_of_rows(self) -> Smearing:
        """Only each group's last window predicts, and from its own residuals."""
        terms = np.full((len(self), len(self.encoding.responses), 2, 3), np.nan)
        for k in np.flatnonzero((np.diff(self.groups, append=-1) != 0) & self._fitted_members).tolist():
            terms[k] = smearing_over(self._member(k), self._rows_of(k)).terms[0]
        return Smearing(terms)

    def _rows_of(self, k: int) -> Table:
        assert self.held is not None
        table, placed = self.held
        return table.rows_between(placed.starts[k], placed.stops[k])

    def _detached(self) -> WindowFit:
        fit = super()._detached()
        vars(fit)["held"] = None
        return fit

    @property
    def _spec(self) -> WindowSpec:
        return WindowSpec(MODELS[self.model], self.formula, self._full_options, spacing=self.spacing)


def in_time(spacing: Spacing, formula: str, options: Common) -> Spacing:
    """A formula with lags has its windows in the order of `time`, unless they were given another."""
    time = parse(options.time) if isinstance(options.time, str) else None
    if spacing.order is None and isinstance(time, Name) and has_shifts(formula):
        return replace(spacing, order=time.name)
    return spacing


def _looking_ahead(formula: str) -> list[str]:
    if not has_shifts(formula) or not (ahead := reach(parse(formula))[1]):
        return []
    return [f"Through lead(), each window reads {counted(ahead, 'step')} past its last row, and is known only then."]


def _in_memory(design: Design) -> Subset:
    """The columns that the design needs, in memory."""
    source = design.source
    design.reduce(len, int.__add__)  # This counts the rows, and makes bad input an error of the whole.
    wanted = needs_of(design)
    needs = {name: wanted[name] for name in source.names if name in wanted}
    require_memory(40 * design.tally.read * len(needs), "Putting the rows in order", "Use fewer rows or columns.")
    return Subset(all_rows(source, needs, design.run), source.kinds_of(needs))
