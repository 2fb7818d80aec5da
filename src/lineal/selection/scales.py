"""The one scale on which models of `y` and of `log(y)` are compared, and the way back to it."""

from __future__ import annotations

from collections.abc import Sequence

from lineal.errors import LinealError, listed
from lineal.formula.encoding import Encoding
from lineal.formula.scales import InverseTransform, peeled
from lineal.formula.syntax import Call, Node
from lineal.formula.terms import sides


def common_scale(encodings: Sequence[Encoding], has_trials: bool = False) -> tuple[Node, list[InverseTransform]]:
    """The outermost expression that all responses share, and the transform that leads to it from each.

    With `has_trials`, two responses are successes and failures.
    """
    first = encodings[0]
    if has_trials and all(each.responses == first.responses for each in encodings) and len(first.responses) == 2:
        return sides(first.text)[0], [InverseTransform()] * len(encodings)
    routes = [_routes(each) for each in encodings]
    for text, (node, _) in routes[0].items():
        if all(text in route for route in routes):
            _require_same_functions(node, encodings)
            return node, [route[text][1] for route in routes]
    responses = listed(list(dict.fromkeys(each.responses[0] for each in encodings)))
    raise LinealError(
        f"The responses {responses} are on different scales, so their errors do not compare. Only one logarithm, "
        "root or logit of the same quantity can be undone, with any change of origin and positive change of units."
    )


def _require_same_functions(scale: Node, encodings: Sequence[Encoding]) -> None:
    for name in (node.function for node in scale.walk() if isinstance(node, Call)):
        if any(each.functions.get(name) != encodings[0].functions.get(name) for each in encodings):
            raise LinealError(f"{name}() in the response is not the same function in all fits, so their scales differ.")


def _response(encoding: Encoding) -> Node:
    response, *others = encoding.formula.responses
    if others:
        raise LinealError(f"compare() takes one response at a time, and {encoding.text} has several.")
    for node in response.walk():
        if isinstance(node, Call) and node.text in encoding.learned and node.function not in encoding.functions:
            raise LinealError(
                f"{node.text} is learned from the rows, so its scale would differ in each fold. "
                f"Fit {listed(node.columns)} itself, or make the column beforehand."
            )
    return response


def _routes(encoding: Encoding) -> dict[str, tuple[Node, InverseTransform]]:
    """Each expression that rises with the response and can be recovered from it, by its text."""
    return {node.text: (node, inverse) for node, inverse in peeled(_response(encoding)) if inverse.is_increasing}
