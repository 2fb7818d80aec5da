"""From a call's formula, data and options to the design that a model reads."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from lineal.errors import LinealError
from lineal.formula.derived import calls_in, stored_columns
from lineal.formula.dialect_names import CONSTANTS
from lineal.formula.dialects import columns_named, respelled
from lineal.formula.syntax import parse, quoted
from lineal.formula.terms import sides
from lineal.options import Common
from lineal.rows.design import Request
from lineal.rows.ivreg import refuse_ivreg
from lineal.sources.combined import Attached
from lineal.sources.opening import Data, open_source
from lineal.sources.source import Run, Source

Options = TypeVar("Options", bound=Common)


def bind(formula: str, data: Data, options: Options) -> tuple[str, Source, Options]:
    """The formula in lineal's spelling, the source, and the options with their columns named as a formula would.

    Any arrays among the options become columns of the source.
    """
    if options.functions:  # Those that the formula does not call would only stop the model from being saved.
        called = {call.function for side in sides(formula) for call in calls_in(side)}
        options = replace(options, functions={name: f for name, f in options.functions.items() if name in called})
    given = options.naming_columns
    texts = {name: _texts(value) for name, value in given.items()}
    functions = options.functions or {}
    wanted = list(columns_named(formula, functions))
    for text in (text for each in texts.values() for text in each):
        wanted.append(text)
        with suppress(LinealError):  # A column's name need not be an expression.
            wanted += stored_columns(parse(respelled(text, CONSTANTS, functions)).columns)
    source = open_source(data, wanted)
    formula = respelled(formula, source.names, functions)
    if "|" in formula:
        refuse_ivreg(formula, source, run_of(options))
    if not given:
        return formula, source, options
    arrays = {f"({name})": value for name, value in given.items() if not texts[name]}
    source = Attached(source, arrays) if arrays else source
    named: dict[str, Any] = {}
    for name, each in texts.items():
        is_grouping = options.declared()[name].reads != "numbers"
        spelled = tuple(
            quoted(text) if text in source.names else respelled(text, source.names, functions, is_grouping)
            for text in each or [f"({name})"]
        )
        if len(spelled) > 1 and not is_grouping:
            raise LinealError(f"{name} takes one column or expression; got {len(spelled)}.")
        named[name] = spelled[0] if len(spelled) == 1 else spelled
    return formula, source, replace(options, **named)


def request_of(formula: str, options: Common, also: tuple[str, ...] = ()) -> Request:
    """What a design must read, for a formula and options that `bind` has returned."""
    read: dict[str, dict[str, Any]] = {"numbers": {}, "groups": {}, "keys": {}}
    for name, value in options.naming_columns.items():
        reads = str(options.declared()[name].reads)
        read[reads][name] = value if reads == "numbers" else _texts(value)
    if "sampling_weights" in read["numbers"]:  # They weigh the rows in a fit as any weights do.
        read["numbers"]["weights"] = read["numbers"]["sampling_weights"]
    return Request(
        formula,
        **read,
        refuse_missing=options.missing == "error",
        functions=options.functions or {},
        also=also,
        has_binary_response=options.has_binary_response,
        fills_missing=options.missing == "fill",
        marks_filled=options.marks_filled_values,
    )


def is_array(options: Common, name: str) -> bool:
    """Whether this option, which `bind` has turned into a column, was given as an array."""
    value = getattr(options, name)
    return isinstance(value, str) and value == quoted(f"({name})")


def run_of(options: Common) -> Run:
    return Run(threads=options.threads, progress=options.progress)


def _texts(value: Any) -> tuple[str, ...]:
    """The columns or expressions that an option names; none if it is an array."""
    if isinstance(value, str):
        return (value,)
    return value if isinstance(value, tuple) and all(isinstance(each, str) for each in value) else ()
