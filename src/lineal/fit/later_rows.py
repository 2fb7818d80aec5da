"""Adding rows to a fit whose formula has derived columns, such as lags."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar, cast

import numpy as np

from lineal.errors import LinealError
from lineal.formula.derived import parse_derived, reach, stored_columns
from lineal.formula.history import History
from lineal.rows.deriving import attached, later_series, with_derived
from lineal.rows.design import require_columns
from lineal.rows.series import Series
from lineal.rows.with_derived import WithDerived
from lineal.sources.combined import Chained
from lineal.sources.source import Source

if TYPE_CHECKING:
    from lineal.fit.base import Fit

F = TypeVar("F", bound="Fit")


def updated_in_time(fit: F, rows: Source) -> F:
    """A fit that holds its rows derives the columns anew from all. Any other takes lags from what it remembers."""
    history = fit.encoding.history
    assert history is not None
    require_columns(stored_columns(history.names), rows)
    if fit.design is not None and all(name in fit.design.source.names for name in history.kinds):
        design = fit.require_design("update")
        spec = fit._spec.requiring(*design.request.also)
        earlier = design.source.source if isinstance(design.source, WithDerived) else design.source
        return cast(F, spec.fit(with_derived(Chained(earlier, rows), spec.formula, spec.options), design.run))
    series = later_series(rows, history, fit.options, follow=True)
    if history.shifted:
        _require_later(series, history)
    source = attached(rows, series, history.names, history)
    source.history = series.to_remember()
    updated = fit._updated(source)
    return replace(updated, encoding=replace(updated.encoding, history=source.history))


def _require_later(series: Series, history: History) -> None:
    """Rows that would change the lags or the leads of the earlier ones cannot be added without those."""
    timeline = series.timeline
    assert timeline is not None
    is_new = timeline.order >= series.earlier
    replaces = np.delete(series.observed()[: series.earlier], timeline.order[~is_new]).any()
    advice = "A loaded or unpickled model does not hold its rows, so fit the model again to all of them."
    if any(reach(parse_derived(name))[1] for name in history.shifted):
        raise LinealError(f"New rows would change the leads of the earlier ones. {advice}")
    if replaces or not series.goes_forward:
        raise LinealError(f"The new rows must be later in {history.time} than the earlier ones of their unit. {advice}")
