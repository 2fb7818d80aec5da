"""From the value of a response such as `diff(log(y))` back to the column in it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from lineal.errors import LinealError
from lineal.formula.derived import steps_of
from lineal.formula.expressions import bare, setting
from lineal.formula.syntax import Call, Chain, Derived, Name, Node
from lineal.numerics.arrays import Array

Earlier = Callable[[Node, int], Array]  # An expression's values so many steps before.

_UNDO = {"+": np.subtract, "-": np.add, "*": np.divide, "/": np.multiply}
_INVERSES: dict[str, Callable[[Array], Array]] = {
    "log": np.exp,
    "log2": np.exp2,
    "log10": lambda x: 10.0**x,
    "log1p": np.expm1,
    "sqrt": lambda x: np.square(np.maximum(x, 0)),
    "logit": lambda x: 1 / (1 + np.exp(-x)),
}


def unwound(node: Node, value: Array, earlier: Earlier) -> list[tuple[Node, Array]]:
    """Each expression from the response in to its column, with the value that gives the response this `value`."""
    chain = [(node, value)]
    while isinstance(node, Derived) or not isinstance(node, Name):
        node, value = _inner(node, value, earlier)
        chain.append((node, value))
    return chain


def is_difference(node: Node) -> bool:
    return isinstance(node, Derived) and node.call.function == "diff"


def _inner(node: Node, value: Array, earlier: Earlier) -> tuple[Node, Array]:
    match node:
        case Derived(call=call) if is_difference(node):
            return call.arguments[0], value + earlier(call.arguments[0], steps_of(call))
        case Call() if bare(node) is not node:
            return bare(node), value
        case Call(function=function, arguments=(inner,), keywords=()) if function in _INVERSES:
            return inner, _INVERSES[function](value)
        case Chain(first=first, rest=((symbol, second),)) if symbol in _UNDO and not second.columns:
            return first, _UNDO[symbol](value, setting(second))
        case Chain(first=first, rest=(("+" | "*" as symbol, second),)) if not first.columns:
            return second, _UNDO[symbol](value, setting(first))
    raise LinealError(
        f"A forecast cannot work back from {node.text} to its column. It can undo diff, log, sqrt, logit and "
        "arithmetic with a number. Make the response a column of its own."
    )
