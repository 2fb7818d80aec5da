"""The passes that learn levels and transforms before a model sees any row."""

from __future__ import annotations

import inspect
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

import numpy as np

from lineal.errors import LinealError, listed
from lineal.formula.expressions import Batch, data_arguments, key_parts, settings_of, within_groups
from lineal.formula.factors import arranged
from lineal.formula.fills import missing_last
from lineal.formula.group_means import GroupMeans
from lineal.formula.levels import Levels, levels_of, merge_seen, see
from lineal.formula.syntax import Call, Name, Node
from lineal.formula.transforms import TRANSFORMS, Learning, Transform
from lineal.formula.user_functions import UserFunction
from lineal.numerics.arrays import Array
from lineal.rows.reader import Reader, refuse_undefined
from lineal.sources.columns import Kind

Functions = Mapping[str, Callable[..., Any]]

_R_SPELLINGS = {"Boundary.knots": "boundary_knots"}


class Pass(Protocol):
    def __call__(self, reader: Reader, summarise: Callable[[Batch], Any], merge: Callable[[Any, Any], Any]) -> Any: ...


class _Task(NamedTuple):
    summarise: Callable[[Batch, Array], Any]
    merge: Callable[[Any, Any], Any]


def learn(reader: Reader, run: Pass) -> tuple[dict[str, Transform], dict[str, Levels]]:
    """Learn a formula's transforms, such as the knots of its splines, and the levels of its factors and groupings.

    Each transform is a generator that asks for passes. One pass serves all that are ready, so only a function of a
    learned function waits for another.
    """
    learned = dict(reader.encoding.learned)
    levels: dict[str, Levels] = {}
    functions = reader.encoding.functions
    calls = {call.text: call for call in _transforms_in(reader.computed, functions) if call.text not in learned}
    learners = {text: _start(call, functions, reader.encoding.kinds) for text, call in calls.items()}
    tasks: dict[str, _Task] = {}

    def advance(text: str, result: Any) -> None:
        with _pointing_at(calls[text]):
            try:
                tasks[text] = _transform_task(calls[text], *learners[text].send(result))
            except StopIteration as finished:
                learned[text] = finished.value
                tasks.pop(text, None)

    def is_ready(nodes: Sequence[Node]) -> bool:
        return all(call.text in learned for call in _transforms_in(nodes, functions))

    for text in calls:
        advance(text, None)
    while tasks or len(levels) < len(reader.keys):
        ready = [text for text in tasks if is_ready(calls[text].children)]
        keys = [node for node in reader.keys if node.text not in levels and is_ready([node])]
        now = reader.knowing(reader.encoding.knowing(learned=dict(learned)), reader.levels) if learned else reader
        results = _share_a_pass(now, [tasks[text] for text in ready] + [_levels_task(node) for node in keys], run)
        for text, result in zip(ready, results, strict=False):
            advance(text, result)
        for node, seen in zip(keys, results[len(ready) :], strict=True):
            found = levels_of(seen)
            levels[node.text] = arranged(node, missing_last(found) if reader.encoding.fills else found, reader.encoding)
    return learned, levels


def factor_notices(node: Node, levels: Levels, is_text: bool) -> Iterator[str]:
    """Yield what a user should know about a factor: a single level, numbers as text, or levels that look alike."""
    if len(levels) == 1:
        yield f"{node.text} has only one level, {levels.labels[0]!r}, so its effect cannot be estimated."
    elif is_text and isinstance(node, Name) and levels.numeric_share == 1:
        advice = f"Write I({node.text}) for the numbers or factor({node.text}) for a level each."
        if any("." in label for label in levels.labels):
            raise LinealError(f"Column {node.name!r} holds numbers as text, such as {levels.labels[0]!r}. {advice}")
        yield f"{node.text} holds numbers as text, and is used as a factor. {advice}"
    if is_text:
        spellings: dict[str, list[str]] = {}
        for label in levels.labels.to_list():
            spellings.setdefault(unicodedata.normalize("NFKC", label).lower().strip().rstrip("."), []).append(label)
        if twins := next((each for each in spellings.values() if len(each) > 1), None):
            alike = listed([repr(label) for label in twins])
            yield (
                f"The levels {alike} of {node.text} differ only in letter case, spaces, a final stop or Unicode form, "
                "and are kept apart."
            )


def _share_a_pass(reader: Reader, tasks: Sequence[_Task], run: Pass) -> list[Any]:
    def summarise(batch: Batch) -> list[Any]:
        counts = reader.counts(batch)
        return [task.summarise(batch, counts) for task in tasks]

    def merge(earlier: list[Any], later: list[Any]) -> list[Any]:
        return [task.merge(a, b) for task, a, b in zip(tasks, earlier, later, strict=True)]

    return list(run(reader, summarise, merge))


def _transform_task(call: Call, summarise: Callable[[Any, Array], Any], merge: Callable[[Any, Any], Any]) -> _Task:
    def on_batch(batch: Batch, counts: Array) -> Any:
        arguments = data_arguments(call)
        refuse_undefined(batch, arguments)
        if by := within_groups(call):
            return summarise((batch.vector(arguments[0]), batch.key(by)), counts)
        return summarise(np.array([batch.vector(node) for node in arguments]), counts)

    return _Task(on_batch, merge)


def _levels_task(node: Node) -> _Task:
    def on_batch(batch: Batch, counts: Array) -> Any:
        refuse_undefined(batch, [part for part in key_parts(node) if not isinstance(part, Name)])
        return see(batch.key(node))

    return _Task(on_batch, merge_seen)


def _transforms_in(nodes: Sequence[Node], functions: Functions) -> Iterator[Call]:
    calls = (each for node in nodes for each in node.walk() if isinstance(each, Call))
    return (call for call in calls if call.function in TRANSFORMS or call.function in functions)


def _start(call: Call, functions: Functions, kinds: Mapping[str, Kind]) -> Learning[Transform]:
    """Check a call's settings, and start the generator that learns its transform."""
    dims = len(data_arguments(call))
    if not dims:
        raise call.place.error(f"{call.function}() needs a column.")
    if within_groups(call):
        return GroupMeans.learner(call)
    settings, named = settings_of(call, kinds)
    if call.function in functions:
        return UserFunction(call.function, functions[call.function], tuple(settings), named).probed()
    learner = TRANSFORMS[call.function].learn
    named = {_R_SPELLINGS.get(key, key): value for key, value in named.items()}
    signature = inspect.signature(learner)
    try:
        signature.bind(dims, *settings, **named)
    except TypeError:
        known = ", ".join(f"{name}=" for name in list(signature.parameters)[1:]) or "no settings"
        raise call.place.error(f"{call.function}() takes its columns and then {known}.") from None
    return learner(dims, *settings, **named)


@contextmanager
def _pointing_at(node: Node) -> Iterator[None]:
    """Make any error in the block point at this place in the formula."""
    try:
        yield
    except LinealError as error:
        raise node.place.error(str(error)) from None
