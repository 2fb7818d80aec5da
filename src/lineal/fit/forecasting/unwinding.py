"""From the value of a response such as `diff(log(y))` back to the column in it."""

from __future__ import annotations

from collections.abc import Callable

from lineal.errors import LinealError
from lineal.formula.derived import steps_of
from lineal.formula.expressions import bare
from lineal.formula.scales import InverseTransform, undone
from lineal.formula.syntax import Call, Derived, Name, Node
from lineal.numerics.arrays import Array

Earlier = Callable[[Node, int], Array]  # An expression's values so many steps before.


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
    if step := undone(node, InverseTransform()):
        return step[0], step[1](value)
    raise LinealError(
        f"A forecast cannot work back from {node.text} to its column. It can undo diff, log, sqrt, logit and "
        "arithmetic with a number. Make the response a column of its own."
    )
