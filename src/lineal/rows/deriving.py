"""Giving a source the derived columns of a formula: for a fit, and for rows that come after one."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import polars as pl

from lineal.errors import LinealError, listed
from lineal.formula.derived import calls_in, derived_in, may_derive, parse_derived, reach, steps_of, stored_columns
from lineal.formula.derived_values import LABELS
from lineal.formula.encoding import groupings
from lineal.formula.history import History
from lineal.formula.syntax import DERIVED, SHIFTS, Call, Derived, Name, Node
from lineal.formula.terms import sides
from lineal.formula.timeline import following
from lineal.numerics.arrays import Array
from lineal.options import Common
from lineal.rows.design import require_columns, time_zones, value_labels
from lineal.rows.request import request_of, run_of
from lineal.rows.series import Functions, RepeatedTimeError, Series, key_nodes, mean_of, names_of, time_nodes
from lineal.rows.with_derived import KeptColumns, WithDerived
from lineal.sources.columns import Kind, as_numbers, as_series
from lineal.sources.kept_frames import KeptFrames
from lineal.sources.source import Run, Source, Table
from lineal.sources.times import SECONDS_A_DAY

STRETCH_ROWS = 2**18  # The rows of a file or a cluster whose columns are derived at one time.
MOST_HELD = 2**25  # Bytes of their derived columns to keep in memory. The rest go to temporary files.


def with_derived(source: Source, formula: str, options: Common) -> Source:
    """The source with the derived columns that a formula and its options name, or the source itself if they name none.

    They are worked out on all rows, before any group, window or fold is chosen.
    """
    if not may_derive(formula) and not any(map(may_derive, _option_texts(options))):
        return source
    request = request_of(formula, options)
    trees = [*sides(formula), *request.option_nodes()]
    if not (names := derived_in(trees)):
        return source
    functions = options.functions or {}
    calls = {name: [c for c in calls_in(parse_derived(name)) if c.function not in functions] for name in names}
    shifted = tuple(name for name in names if any(call.function in SHIFTS for call in calls[name]))
    history = History(tuple(names), shifted, tuple(names_of(trees[:1])), {}, {})
    if not shifted:
        return _learned(source, history, options, trees)
    time, by = request.groups.get("time", ()), request.keys.get("by", ())
    if len(groupings(time)) > 1:
        raise LinealError(f"time takes one column; got {len(groupings(time))}.")
    if not time:
        source.require_known_order("lags need time=")
    history = replace(history, time=time[0] if time else None, panel=request.groups.get("panel", by), by=by)
    try:
        return _learned(source, history, options, trees)
    except RepeatedTimeError:
        if not by or history.panel == by:
            raise
    return _learned(source, replace(history, panel=(*by, *history.panel)), options, trees)


def continued(source: Source, history: History, options: Common) -> Source:
    """New rows with a model's derived columns. Their lags come from among them, and from the model's last rows.

    A derived column that the rows already hold is used as it is.
    """
    names = [name for name in history.names if name not in source.names and _can_derive(name, source)]
    if not names:
        return source
    shifted = tuple(name for name in history.shifted if name in names)
    if not shifted:
        history = replace(history, names=tuple(names), shifted=(), time=None, panel=(), by=())
    series = later_series(source, history, options, follow=history.time is not None)
    return attached(source, series, names, history)


def later_series(source: Source, history: History, options: Common, *, follow: bool) -> Series:
    """New rows placed in time; if they `follow`, after the rows that the model remembers."""
    if lacking := [name for name in names_of([*time_nodes(history), *key_nodes(history)]) if name not in source.names]:
        raise LinealError(
            f"The new rows need {listed(list(map(repr, lacking)))} to find {history.shifted[0]}. "
            f"Or give its values as a column named {history.shifted[0]!r}."
        )
    functions = options.functions or {}
    series = Series.read(source, history, functions, run_of(options))
    if history.shifted:
        if follow and history.columns:
            series = series.after(Series.remembered(history, functions))
        series.place()
    return series


def attached(source: Source, series: Series, names: Sequence[str], history: History) -> WithDerived:
    """The source with these derived columns of the series, less the remembered rows that it begins with."""
    columns = {name: series.values.typed(name)[series.earlier :] for name in names}
    return WithDerived(source, columns, series.values.kinds, history)


def _learned(source: Source, history: History, options: Common, trees: Sequence[Node]) -> WithDerived:
    """Derive the columns from these rows alone, and learn the clock from them."""
    derived = list(map(parse_derived, history.names))
    stored = names_of([*derived, *time_nodes(history), *key_nodes(history)])
    require_columns(stored, source, [*trees, *(call for tree in trees for call in calls_in(tree))])
    kinds = source.kinds_of(stored)
    zones = time_zones(source, kinds)
    labels = value_labels(source, kinds)
    run = run_of(options)
    parts = [call for node in derived for call in calls_in(node) if _reads_dates(call, options)]
    for node in (*time_nodes(history), *(each for call in parts for each in call.arguments)):
        if isinstance(node, Name) and kinds.get(node.name) in LABELS:
            kinds[node.name] = _kind_of_text(source, node.name, run)
    history = replace(history, kinds=kinds, zones=zones, value_labels=labels)
    functions = options.functions or {}
    is_long = not source.is_in_memory and (source.rows or math.inf) > STRETCH_ROWS
    if is_long and not any(reach(node)[1] for node in derived):  # A lead would need the next stretch.
        with suppress(LinealError):  # With all rows at hand, the error will name the right ones.
            if found := _stretch_by_stretch(source, history, functions, run):
                return found
    series = Series.read(source, history, functions, run)
    if history.shifted:
        series.place()
    columns = {name: series.values.typed(name) for name in history.names}
    return WithDerived(source, columns, series.values.kinds, series.to_remember(), series.notices(series.gaps))


def _stretch_by_stretch(source: Source, history: History, functions: Functions, run: Run) -> WithDerived | None:
    """Derive the columns of a long source in bounded memory. Each stretch takes its lags from the one before.

    The result is None unless that gives what all rows at once would: each unit's rows must come in time order, each
    stretch must show the same clock, and no `cut` may need the range of all rows.
    """
    frames = KeptFrames("the derived columns", MOST_HELD)
    so_far = history
    gaps = 0
    carried = 0  # The rows that each stretch takes over from the one before.
    sums: dict[str, Array] = {}  # For the remembered rows, the sum and the count behind each of `History.means`.
    for series in Series.stretches(source, history, functions, run, lambda: max(STRETCH_ROWS, carried)):  # noqa: B023
        if so_far.columns:
            series = series.after(Series.remembered(so_far, functions))
        if history.shifted:
            series.place()
            if not series.goes_forward or so_far.clock not in (None, series.history.clock):
                return None
        columns = {name: as_series(series.values.typed(name)[series.earlier :]) for name in history.names}
        if series.values.breaks:
            return None
        frames.append(pl.DataFrame(columns))
        so_far = series.to_remember()
        gaps += series.gaps
        if so_far.columns:
            sums = {name: _sums_so_far(series, x, sums.get(name)) for name, x in series.averaged.items()}
            carried = int(series.last_rows.sum())
    so_far = replace(so_far, means={name: mean_of(each) for name, each in sums.items()})
    return WithDerived(source, KeptColumns(history.names, frames), series.values.kinds, so_far, series.notices(gaps))


def _sums_so_far(series: Series, x: Array, before: Array | None) -> Array:
    """`Series.unit_sums` of the new rows, added to those that the remembered rows carry."""
    if before is None:
        return series.unit_sums(x)
    is_first = ~following(series.units()[: series.earlier])  # Each remembered row of a unit has its unit's sums.
    new = x[series.earlier :]
    return series.unit_sums(np.append(before[0] * is_first, new), np.append(before[1] * is_first, ~np.isnan(new)))


def _reads_dates(call: Call, options: Common) -> bool:
    return call.function in DERIVED and call.function not in (*SHIFTS, "cut", *(options.functions or ()))


def _kind_of_text(source: Source, name: str, run: Run) -> Kind:
    """Whether text that serves as a time holds numbers, dates or timestamps. Anything else is an error."""

    def kinds(part: Table) -> set[Kind]:
        try:
            as_numbers(part.columns[name], "number", name, part.place)
        except LinealError:
            seconds = as_numbers(part.columns[name], "timestamp", name, part.place)
            return {"timestamp" if (seconds % SECONDS_A_DAY > 0).any() else "date"}
        return {"number"}

    found = source.reduce({name: "label"}, kinds, lambda a, b: a | b, run)
    if "timestamp" in found:
        return "timestamp"
    return "date" if "date" in found else "number"


def _can_derive(name: str, source: Source) -> bool:
    return all(column in source.names for column in read_now(parse_derived(name)))


def read_now(node: Node) -> Iterator[str]:
    """The stored columns that an expression reads other than through a lag."""
    if isinstance(node, Derived):
        if not (node.call.function == "lag" and _looks_back(node.call)):
            yield from read_now(node.call)
    elif isinstance(node, Name):
        yield from stored_columns([node.name])
    else:
        for child in node.children:
            yield from read_now(child)


def _looks_back(call: Call) -> bool:
    try:
        return steps_of(call) > 0
    except LinealError:  # It is the user's own function of that name.
        return False


def _option_texts(options: Common) -> Iterator[str]:
    for value in options.naming_columns.values():
        yield from (each for each in (value if type(value) is tuple else [value]) if type(each) is str)
