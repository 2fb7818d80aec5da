"""A yes-or-no response that is held as two labels."""

from __future__ import annotations

from dataclasses import replace

from lineal.errors import LinealError, counted, listed
from lineal.formula.encoding import Encoding
from lineal.formula.levels import Seen, levels_of, merge_seen, see
from lineal.formula.syntax import Call, Name
from lineal.sources.columns import as_series, filtered, missing_in
from lineal.sources.source import Run, Source, Table


def with_event(encoding: Encoding, source: Source, run: Run) -> Encoding:
    """The encoding that reads a response's first level as 0 and its second, the event, as 1."""
    response, *others = encoding.formula.responses
    if isinstance(response, Call) and response.function == "factor":
        raise response.place.error("Write the column alone, or compare it with the event, as in (y == 'yes').")
    if others or not isinstance(response, Name) or encoding.kinds[response.name] not in ("text", "category"):
        return encoding
    name = response.name

    def seen_in(part: Table) -> Seen:
        column = encoding.labels(name, part.columns[name])
        missing = missing_in(column)
        return see([as_series(column if missing is None else filtered(column, ~missing))])

    levels = levels_of(source.reduce({name: "label"}, seen_in, merge_seen, run))
    labels = levels.labels.to_list()
    if not labels or set(labels) <= {"0", "1"}:
        return encoding
    if len(labels) != 2:
        raise LinealError(
            f"A binomial response needs two levels, and {name} has {counted(len(labels), 'level')}: "
            f"{listed(list(map(repr, labels)))}. To model one against the rest, write ({name} == {labels[-1]!r})."
        )
    return replace(encoding, value_labels={**encoding.value_labels, name: {"0": labels[0], "1": labels[1]}})


def event_labels(encoding: Encoding) -> tuple[str, str] | None:
    """The labels that a response's 0 and 1 stand for, if it has labels."""
    if not encoding.value_labels:
        return None
    labels = encoding.value_labels.get(encoding.responses[0], {})
    return (labels["0"], labels["1"]) if labels.keys() == {"0", "1"} else None
