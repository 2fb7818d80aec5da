"""Lags in fits by group or by window: each member's share of the history, and their forecasts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from lineal.errors import LinealError
from lineal.fit.base import Fit
from lineal.formula.encoding import grouping_parts
from lineal.rows.design import require_columns
from lineal.rows.grouping import Partition
from lineal.rows.request import run_of
from lineal.runtime import serial
from lineal.sources.opening import Data, open_source
from lineal.sources.source import Needs, set_aside

if TYPE_CHECKING:
    from lineal.grouped.routing import RoutedFits


def with_history(many: RoutedFits, member: Fit, group: int | None) -> Fit:
    """A member that can derive columns for new rows. It remembers the last rows of this group, or none."""
    history = many.encoding.history
    if history is None:
        return member
    if history.columns:
        kept = np.full(len(next(iter(history.columns.values())).values), group is not None)
        by = [node.text for node in many.grouping.nodes] if many.grouping else []
        if many.grouping:
            kept &= many.grouping.levels.codes(*(history.keys[text].column for text in by)) == group
        panel = tuple(part.text for part in grouping_parts(history.panel) if part.text not in by)
        history = history.keeping(kept)
        history = replace(history, panel=panel, by=(), keys={text: history.keys[text] for text in panel})
    return replace(member, encoding=replace(member.encoding, history=history))


def forecasts(many: RoutedFits, steps: int, data: Data, level: float, settings: Mapping[str, Any]) -> pl.DataFrame:
    """The forecasts of each group that could be fitted, after the group's key."""
    grouping = many.grouping
    if grouping is None:
        return with_history(many, many._member(len(many) - 1), 0).forecast(steps, data, level, **settings)
    partition = None
    if data is not None:
        source = open_source(data, many._kinds)
        require_columns(grouping.needs, source)
        needs: Needs = dict.fromkeys(many._kinds, "label")
        partition = Partition(source, grouping, needs, run_of(many.options))
    tables, errors = [], []
    for group, k in enumerate(many._serving(np.arange(len(grouping))).tolist()):
        if k < 0 or not many._fitted_members[k]:
            continue
        rows = partition.table(group) if partition else None
        try:
            table = with_history(many, many._member(k), group).forecast(steps, rows, level, **settings)
        except LinealError as error:
            errors.append(error)
            continue
        keys = serial.rows_at(grouping.keys, np.full(len(table), group))
        tables.append(keys.rename(set_aside(keys.columns, table.columns)).hstack(table))
    if not tables:
        raise errors[0]
    return serial.concat(tables)
