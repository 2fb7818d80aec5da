"""The periods that a forecast covers, and what is known of them in advance."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from lineal.errors import LinealError, listed
from lineal.formula.calendar import typed
from lineal.formula.derived import parse_derived, reach
from lineal.formula.derived_values import taken
from lineal.formula.encoding import grouping_parts
from lineal.formula.history import History
from lineal.formula.syntax import Name, Node
from lineal.formula.timeline import ABSENT, following
from lineal.numerics.arrays import Codes
from lineal.options import Common
from lineal.rows.deriving import later_series, read_now
from lineal.rows.grouping import gathered
from lineal.rows.request import run_of
from lineal.rows.series import Series, depth_of, names_of, time_nodes
from lineal.sources.columns import Column, as_series, joined
from lineal.sources.source import Needs, Source
from lineal.sources.times import SECONDS_A_DAY


@dataclass(frozen=True)
class Future:
    """Columns with a value for each period and unit, period after period.

    `stored` are those that derived columns read. They begin `back` periods before the first step, and end `ahead`
    after the last. `given` are the model's other columns, for the steps alone. `labels` lead the forecast's table.
    """

    units: int
    back: int
    ahead: int
    stored: dict[str, Column]
    given: dict[str, Column]
    labels: dict[str, Column]
    origins: Codes  # Each unit's last row with a response, among those of the history.

    @staticmethod
    def of(history: History, options: Common, needs: Needs, steps: int, source: Source | None) -> Future:
        """`needs` are the columns that prediction reads, and `source` holds any that are known in advance."""
        past = Series.remembered(history, options.functions or {})
        timeline = past.place()
        origins = timeline.order[timeline.ticks == timeline.last_ticks(past.observed())]
        ticks = timeline.last_ticks(past.observed())[~following(timeline.units)]
        back = max(depth_of(history), 1)
        ahead = max(reach(parse_derived(name))[1] for name in history.shifted)
        periods = np.arange(1 - back, steps + ahead + 1)[:, None] * timeline.step
        rows = timeline.find(past.units()[origins], ticks + periods).ravel()
        stored = {name: taken(past.values.columns[name], rows) for name in history.columns}
        known = len(origins) * back
        coming = slice(known, known + len(origins) * steps)

        keys = {text: as_series(key)[np.tile(origins, steps)] for text, key in past.unit_keys.items()}
        labels: dict[str, Column] = {_name(part): keys[part.text] for part in grouping_parts(history.panel)}
        for node in time_nodes(history):
            if isinstance(node, Name) and node.name in stored:
                times = _times(history, past, node.name, origins, ticks, periods)
                stored[node.name] = times
                kind, zone = history.kinds[node.name], history.zones.get(node.name)
                is_whole = kind == "number" and (times == np.rint(times)).all()
                labels[node.name] = times[coming].astype(np.int64) if is_whole else typed(times[coming], kind, zone)

        plain = [name for name in needs if name not in history.names and name not in labels]
        now = [column for name in needs if name in history.names for column in read_now(parse_derived(name))]
        wanted = [name for name in dict.fromkeys([*plain, *now]) if name not in labels]
        if leaked := [name for name in wanted if name in history.responses]:
            raise LinealError(f"The predictors read {leaked[0]} in the period to forecast. Use its lags alone.")
        given = {name: labels[name] for name in needs if name in labels}
        if source is None:
            for name in plain:
                if name in stored and len(rows[coming]) == np.count_nonzero(rows[coming] != ABSENT):
                    given[name] = typed(stored[name][coming], history.kinds[name], history.zones.get(name))
            _require_given([name for name in wanted if name not in stored or (rows[coming] == ABSENT).all()])
            _require_given([name for name in plain if name not in given])
            return Future(len(origins), back, ahead, stored, given, labels, origins)

        _require_given([name for name in wanted if name not in source.names])
        later, rows = _placed(source, history, options, origins, ticks, periods[back:])
        for name in stored.keys() - labels.keys() - set(history.responses):
            values = joined([stored[name][:known], taken(later.values.columns[name], rows)])
            stored[name] = values.to_numpy() if isinstance(stored[name], np.ndarray) else values
        rows = np.where(rows < later.earlier, ABSENT, rows - later.earlier)[: len(origins) * steps]
        if plain:
            table = gathered(list(source.parts({name: needs[name] for name in plain}, run_of(options))))
            given |= {name: taken(table.columns[name], rows) for name in plain}
        return Future(len(origins), back, ahead, stored, given, labels, origins)


def _placed(
    source: Source, history: History, options: Common, origins: Codes, ticks: Codes, periods: Codes
) -> tuple[Series, Codes]:
    """The given rows after the remembered ones, and the row of each unit in each period. With no time, in order."""
    if not all(name in source.names for name in names_of(time_nodes(history))):
        assert history.clock is not None
        periods = periods // history.clock.step
        history = replace(history, time=None)
    later = later_series(source, history, options, follow=True)
    timeline = later.timeline
    assert timeline is not None
    if history.time is None:
        ticks = np.zeros(timeline.rows, dtype=np.int64)
        ticks[timeline.order] = timeline.ticks
        ticks = ticks[origins]
    return later, timeline.find(later.units()[origins], ticks + periods).ravel()


def _times(history: History, past: Series, name: str, origins: Codes, ticks: Codes, periods: Codes) -> np.ndarray:
    """Each unit's time in each period. Timestamps that step by days or months keep their time of day."""
    clock = history.clock
    assert clock is not None
    times = clock.times(ticks + periods)
    if history.kinds[name] == "timestamp" and clock.unit != "microsecond":
        times = np.asarray(past.values.columns[name])[origins] + (times - clock.times(ticks)) * SECONDS_A_DAY
    return times.ravel()


def _name(node: Node) -> str:
    return node.name if isinstance(node, Name) else node.text


def _require_given(lacking: list[str]) -> None:
    if lacking:
        raise LinealError(
            f"A forecast needs {listed(lacking)} in the periods to come. Pass a row for each period as the data."
        )
