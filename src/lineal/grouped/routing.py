"""Predicting from many fits: each row goes to its member, and comes back in its place."""

from __future__ import annotations

import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from lineal.fit.adjusted import adjusted_batches, is_adjusted
from lineal.fit.base import Fit
from lineal.fit.prediction import Interval, kept_columns
from lineal.formula.levels import UNSEEN
from lineal.grouped.batched import BatchedFits
from lineal.grouped.histories import forecasts
from lineal.grouped.many import ManyFits
from lineal.grouped.pieces import Piece, in_order
from lineal.inference.margins import Scale
from lineal.numerics.arrays import Codes
from lineal.numerics.sorting import stable_order
from lineal.options import argument
from lineal.rows.design import require_columns
from lineal.rows.grouping import Grouping, Subset, all_rows, taken
from lineal.rows.request import run_of
from lineal.runtime import serial
from lineal.sources.columns import Kind
from lineal.sources.opening import Data
from lineal.sources.source import Needs, Source, Table

_ROWS_A_PART = 2**20  # A member fitted alone is called once per part, so parts are large.


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RoutedFits(ManyFits):
    """Many fits that can predict: a row's group says which member serves it."""

    grouping: Grouping | None

    @abstractmethod
    def _serving(self, groups: Codes) -> Codes:
        """The member that predicts for each of these groups."""

    def predict(self, data: Data = None, interval: Interval = None, level: float = 0.95, **more: Any) -> Any:
        source = self._source_to_predict(data)
        return source.answer(serial.concat(each for _, each in self.predict_batches(source, interval, level, **more)))

    def predict_batches(
        self, data: Data, interval: Interval = None, level: float = 0.95, keep: Sequence[str] = (), **more: Any
    ) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        source = self._source(data, "predict", keep)
        scale = more.pop("scale", "response")
        if is_adjusted(self, interval, scale):
            return adjusted_batches(self, source, interval, level, keep, scale, **more)
        if scale != "response":
            more["scale"] = argument("scale", scale, Scale)
        fit = self._detached()
        needs = self._needs(source, responses=False, weights=interval == "prediction")
        require_columns([*needs, *keep], source)
        typed = {name: source.as_typed(name) for name in keep}
        predict = fit._predictor(source, interval, level, more)

        def on_part(part: Table) -> tuple[pl.DataFrame, pl.DataFrame]:
            members = fit._members_of(part)
            results = predict(part, members)
            lost = ~np.append(fit._fitted_members, False)[members]
            if lost.any() and (grouping := fit.grouping):
                by = ", ".join(grouping.names)
                why = np.where(grouping.missing(part), 0, np.where(grouping.codes(part) == UNSEEN, 1, 2))
                reasons = pl.Series([f"missing {by}", f"unseen level of {by}", f"no fit for this {by}"])[why]
                results = results.with_columns(status=reasons.zip_with(pl.Series(lost), results["status"]))
            elif lost.any():
                results = results.with_columns(status=pl.lit(f"no fit for the last {fit.noun}"))
            return kept_columns(part, typed), results

        needs = dict.fromkeys(typed.values(), "text") | needs
        return source.map(needs, on_part, replace(run_of(self.options), batch_rows=self._part_rows))

    def forecast(self, steps: int, data: Data = None, level: float = 0.95, **settings: Any) -> pl.DataFrame:
        """Each group's forecasts, from its own fit or its latest window.

        Parameters
        ----------
        steps : int
            How many periods ahead.
        data : table or path, optional
            The other predictors in those periods, with the columns of `by`.
        level : float, default 0.95
            The confidence level of the intervals.
        **settings
            `scale`, as for a single fit.

        Examples
        --------
        >>> rows = {"shop": ["a"] * 5 + ["b"] * 5, "week": [1, 2, 3, 4, 5] * 2, "y": [5, 7, 6, 8, 9, 8, 10, 9, 11, 12]}
        >>> lineal.ols("y ~ lag(y)", rows, by="shop", time="week").forecast(1)["shop"].to_list()
        ['a', 'b']
        """
        return forecasts(self, steps, data, level, settings)

    def augment(self, data: Data = None) -> Any:
        source = self._source(data, "augment")
        fit = self._detached()
        needs = self._needs(source, responses=True, weights=True)
        augment = fit._augmenter(source)
        require_columns(needs, source)
        run = replace(run_of(self.options), batch_rows=self._part_rows)
        if self._example._residual_parts:  # A normalised residual depends on its group's other rows, in any part.
            rows = Subset(all_rows(source, needs, run), source.kinds_of(needs))
            return source.answer(augment(rows, fit._members_of(rows)), with_rows=True)
        parts = source.map(needs, lambda part: augment(part, fit._members_of(part)), run)
        return source.answer(serial.concat(parts), with_rows=True)

    def _predictor(
        self, source: Source, interval: Interval, level: float, more: dict[str, Any]
    ) -> Callable[[Table, Codes], pl.DataFrame]:
        reader = self._reader(source, responses=False, weights=interval == "prediction")
        return self._router(
            source,
            lambda fit, rows: fit.predict(rows, interval, level, **more),
            lambda fits, rows, places: fits.predict(reader, rows, places, interval, level),
        )

    def _augmenter(self, source: Source) -> Callable[[Table, Codes], pl.DataFrame]:
        reader = self._reader(source, responses=True, weights=True)
        return self._router(
            source, lambda fit, rows: fit.augment(rows), lambda fits, rows, places: fits.augment(reader, rows, places)
        )

    def _router(
        self,
        source: Source,
        alone: Callable[[Fit, Table], pl.DataFrame],
        batched: Callable[[BatchedFits, Table, Codes], Iterable[pl.DataFrame]],
    ) -> Callable[[Table, Codes], pl.DataFrame]:
        """A function of some rows and their members. A row whose member is `UNSEEN` or unfitted gets nulls."""
        kinds = {name: source.kind(name) for name in self._kinds if name in source.names}
        batches = self._batches
        # Each member's batch, or a number past those if it was fitted alone. The last place is that of `UNSEEN`.
        owners = np.where(self._owners < 0, len(batches) + np.arange(len(self)), self._owners)
        owners = np.append(np.where(self._fitted_members, owners, UNSEEN), UNSEEN)
        example = self._example

        def route(part: Table, members: Codes) -> pl.DataFrame:
            part = Subset(
                Table({n: part.columns[n] for n in kinds if n in part.columns}, part.rows, 0, part.place), kinds
            )
            mine = owners[members]
            order = stable_order(mine + 1) if part.rows else mine
            pieces: list[Piece] = []
            cuts = [0, *(np.flatnonzero(np.diff(mine[order])) + 1).tolist(), part.rows]
            ordered = taken(part, order) if len(cuts) > 2 else part
            for start, stop in itertools.pairwise(cuts):
                rows, own = order[start:stop], ordered.slice(start, stop)
                if not len(rows) or (owner := mine[rows[0]]) == UNSEEN:
                    table = serial.nulls(alone(example, Subset(part.slice(0, 0), kinds, bare=True)), len(rows))
                elif owner < len(batches):
                    batch = batches[owner]
                    table = serial.concat(batched(batch.fits(), own, batch.members.searchsorted(members[rows])))
                else:
                    table = alone(self.estimate.fits[str(owner - len(batches))], Subset(own, kinds, bare=True))
                pieces.append((rows, table))
            return in_order(pieces)[1]

        return route

    def _members_of(self, part: Table) -> Codes:
        groups = np.zeros(part.rows, dtype=int) if self.grouping is None else self.grouping.codes(part)
        return np.where(groups == UNSEEN, UNSEEN, self._serving(groups))

    @property
    def _part_rows(self) -> int:
        return _ROWS_A_PART if self.estimate.fits or len(self._batches) > 1 else run_of(self.options).batch_rows

    @property
    def _kinds(self) -> dict[str, Kind]:
        return {**super()._kinds, **(self.grouping.kinds if self.grouping else {})}

    def _needs(self, source: Source, *, responses: bool, weights: bool) -> dict[str, Any]:
        reader = self._example._reader(source, responses=responses, weights=weights)
        needs: Needs = replace(reader, stand_ins={}).needs  # Another member may use what this one has left out.
        return {**needs, **(self.grouping.needs if self.grouping else {})}

    def _reader(self, source: Source, *, responses: bool, weights: bool) -> Any:
        """The reader for the members that were solved together. It has the columns of a fit to all rows."""
        if not self._batches:
            return None
        reader = self._example._reader(source, responses=responses, weights=weights)
        return replace(reader, encoding=self.encoding, stand_ins={})
