"""A period with a unit, such as "1y", as a length on the scale of a column of dates or times."""

import re

from lineal.errors import LinealError
from lineal.sources.columns import Kind
from lineal.sources.times import SECONDS_A_DAY

_DAY = float(SECONDS_A_DAY)
_YEAR = 365.25 * _DAY
_UNITS = {  # The length in seconds, and the names of each unit.
    0.001: "ms millisecond",
    1.0: "s sec second",
    60.0: "m min minute",
    3600.0: "h hr hour",
    _DAY: "d day",
    7 * _DAY: "w wk week",
    _YEAR / 12: "mo month",
    _YEAR / 4: "q quarter",
    _YEAR: "y yr year",
}
_SECONDS = {name: seconds for seconds, names in _UNITS.items() for name in names.split()}
_SECONDS |= {name + "s": seconds for name, seconds in _SECONDS.items() if len(name) > 2}
_PART = re.compile(r"\s*([0-9]+(?:\.[0-9]+)?)?\s*([A-Za-z]+)\s*")


def period_length(period: str, kind: Kind | None) -> float:
    """The length of `period` in days for a column of dates, and in seconds for timestamps and durations."""
    if kind not in ("date", "timestamp", "duration"):
        raise LinealError(
            f"period={period!r} needs a column of dates, timestamps or durations. "
            "For anything else, give a number in the column's own units."
        )
    parts = _PART.findall(period)
    # pandas writes months as "M" and "MS", which in lower case are minutes and milliseconds.
    if _PART.sub("", period) or any(unit.lower() not in _SECONDS or unit in ("M", "MS") for _, unit in parts):
        raise LinealError(f"period must read like '1y', '1q', '6mo', '1w', '7d', '24h' or '90s'; got {period!r}.")
    seconds = sum(float(count or 1) * _SECONDS[unit.lower()] for count, unit in parts)
    if kind != "date":
        return seconds
    if seconds <= _DAY:
        raise LinealError(f"The column holds whole days, which cannot show a period of {period!r}. A month is '1mo'.")
    return seconds / _DAY
