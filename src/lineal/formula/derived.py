"""How `lag`, `lead`, `diff`, the calendar's parts and `cut` are written, and which columns they read.

Each is a derived column: it is worked out before the fit, and has the name that the formula gives it.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from lineal.errors import LinealError
from lineal.formula.syntax import DERIVED, SHIFTS, Call, Constant, Derived, Name, Node, parse

MOST_STEPS = 100_000

_OPENINGS = tuple(f"{function}(" for function in DERIVED)
_LIST = re.compile(r"\bc\([^()]*\)")
_INFINITY = re.compile(r"(?<=[-( ])(np\.|numpy\.|math\.)?[Ii]nf(?=[,)])")


def may_derive(text: str) -> bool:
    """A quick test that spares most formulas any search of their trees."""
    return "(" in text and any(opening in text for opening in _OPENINGS)


def parse_derived(name: str) -> Node:
    """The tree of a derived column's name, in which an infinite break of `cut` is written as a word."""
    return parse(_LIST.sub(lambda found: _INFINITY.sub("1e999", found[0]), name))


def derivation(name: str) -> Call | None:
    """The call that a column's name stands for, if it is the name of a derived column."""
    if not name.startswith(_OPENINGS):
        return None
    try:
        node = parse_derived(name)
    except LinealError:
        return None
    return node.call if isinstance(node, Derived) else None


def every_node(tree: Node) -> Iterator[Node]:
    """Walk a tree and the calls of its derived columns, children before parents."""
    for node in tree.walk():
        if isinstance(node, Derived):
            yield from every_node(node.call)
        yield node


def calls_in(tree: Node) -> list[Call]:
    return [node for node in every_node(tree) if isinstance(node, Call)]


def stored_columns(names: Iterable[str]) -> list[str]:
    """The columns that the data must hold, so that these can be read or derived."""
    stored = []
    for name in names:
        call = derivation(name)
        stored += stored_columns(call.columns) if call else [name]
    return stored


def has_shifts(formula: str) -> bool:
    """Whether a formula reads other times than each row's own."""
    return may_derive(formula) and any(call.function in SHIFTS for call in calls_in(parse(formula)))


def steps_of(call: Call) -> int:
    """The `k` of `lag(x, k)`, `lead(x, k)` or `diff(x, k)`."""
    given = [*call.arguments[1:], *(value for _, value in call.keywords)]
    if not call.arguments or not call.arguments[0].columns or len(given) > 1 or dict(call.keywords).keys() - {"k", "n"}:
        raise call.place.error(
            f"{call.function}() takes a column and a number of steps, as in {call.function}(x, 2). "
            "Name the time and the units with time= and panel=."
        )
    if not given:
        return 1
    k = given[0].value if isinstance(given[0], Constant) else None
    least = 1 if call.function == "diff" else 0
    if type(k) is not float or not k.is_integer() or not least <= k <= MOST_STEPS:
        raise call.place.error(
            f"The steps of {call.function}() are a whole number from {least} to {MOST_STEPS:,}; got {given[0].text}. "
            "lag() looks back, and lead() looks ahead."
        )
    return int(k)


def reach(tree: Node) -> tuple[int, int]:
    """How many steps back, and how many ahead, an expression reads."""
    if isinstance(tree, Derived):
        tree = tree.call
    reaches = [reach(child) for child in tree.children] or [(0, 0)]
    back, ahead = map(max, zip(*reaches, strict=True))
    if not (isinstance(tree, Call) and tree.function in SHIFTS):
        return back, ahead
    k = steps_of(tree)
    if tree.function == "lead":
        return max(back - k, 0), ahead + k
    if tree.function == "diff":
        return back + k, ahead
    return back + k, max(ahead - k, 0)


def shifts_written(call: Call, arguments: Sequence[str], settings: Mapping[str, str], is_term: bool) -> str:
    """The text of a derived column. Several steps make a sum of terms, and `factor()` moves outside a lag."""
    text = f"{call.function}({', '.join([*arguments, *(f'{key}={value}' for key, value in settings.items())])})"
    if call.function == "cut":
        return _LIST.sub(lambda found: _INFINITY.sub("1e999", found[0]), text)
    spelled = parse(text)
    if call.function not in SHIFTS or not arguments or not isinstance(spelled, Derived):
        return text
    column, *steps = spelled.call.children
    if len(steps) == 1 and isinstance(steps[0], Call) and steps[0].function == "c" and steps[0].arguments:
        if not is_term:
            raise call.place.error(f"{call.function}() with several steps gives several terms, so it must stand alone.")
        each = [shifts_written(call, [arguments[0], k.text], {}, is_term) for k in steps[0].arguments]
        return f"({' + '.join(each)})"
    steps_of(Call(call.place, call.function, spelled.call.arguments, spelled.call.keywords))
    if isinstance(column, Call) and column.function == "factor" and call.function != "diff":
        shifted = shifts_written(call, [column.arguments[0].text, *arguments[1:]], settings, is_term)
        return f"factor({', '.join([shifted, *(f'{key}={value.text}' for key, value in column.keywords)])})"
    return text


def derived_in(trees: Iterable[Node]) -> list[str]:
    """The names of the derived columns that these expressions read directly."""
    nodes = (node for tree in trees for node in tree.walk() if isinstance(node, Name))
    return list(dict.fromkeys(node.name for node in nodes if isinstance(node, Derived)))
