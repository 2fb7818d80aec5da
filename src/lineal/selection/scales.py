"""The one scale on which models of `y` and of `log(y)` are compared, and the way back to it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from lineal.errors import LinealError, listed
from lineal.formula.encoding import Encoding
from lineal.formula.expressions import bare, setting
from lineal.formula.syntax import Call, Chain, Constant, Node
from lineal.formula.terms import sides
from lineal.numerics.arrays import Array

_BASES = {"log": math.e, "log1p": math.e, "log2": 2.0, "log10": 10.0}


@dataclass(frozen=True)
class InverseTransform:
    """y = c + d·curve(t), where t = a + b·z for the model's response z. It is increasing."""

    curve: Literal["exp", "square"] | None = None
    a: float = 0.0
    b: float = 1.0
    c: float = 0.0
    d: float = 1.0

    def smearing_terms(self, y: Array, z: Array) -> Array:
        """Two rows, whose means over the training rows are all that smearing needs of the residuals e in t."""
        curved = (y - self.c) / self.d
        t = self.a + self.b * z
        if self.curve == "exp":
            return np.array([curved * np.exp(-t), np.zeros(len(y))])
        residual = np.sqrt(np.maximum(curved, 0)) - t
        return np.array([residual, np.square(residual)])

    def __call__(self, z: Array, smearing: Array | None = None) -> Array:
        """The plain inverse; or, given the means of `smearing_terms`, the mean of curve(t + e) (Duan, 1983)."""
        t = self.a + self.b * z
        if self.curve == "exp":
            t = np.exp(t) * (1.0 if smearing is None else smearing[0])
        elif self.curve == "square":
            t = np.square(np.maximum(t, 0)) if smearing is None else t * (t + 2 * smearing[0]) + smearing[1]
        return self.c + self.d * t


def common_scale(encodings: Sequence[Encoding], has_trials: bool = False) -> tuple[Node, list[InverseTransform]]:
    """The outermost expression that all responses share, and the transform that leads to it from each.

    With `has_trials`, two responses are successes and failures.
    """
    first = encodings[0]
    if has_trials and all(each.responses == first.responses for each in encodings) and len(first.responses) == 2:
        return sides(first.text)[0], [InverseTransform()] * len(encodings)
    routes = [{node.text: (node, inverse) for node, inverse in _peeled(_response(each))} for each in encodings]
    for text, (node, _) in routes[0].items():
        if all(text in route for route in routes):
            _require_same_functions(node, encodings)
            return node, [route[text][1] for route in routes]
    responses = listed(list(dict.fromkeys(each.responses[0] for each in encodings)))
    raise LinealError(
        f"The responses {responses} are on different scales, so their errors do not compare. Only one logarithm or "
        "square root of the same quantity can be undone, with any change of origin and positive change of units."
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


def _peeled(node: Node) -> Iterator[tuple[Node, InverseTransform]]:
    """The response and each expression inside it that can be recovered from it, with the transform that does so."""
    inverse = InverseTransform()
    while True:
        yield (node := bare(node)), inverse
        inner = [child for child in node.children if child.columns]
        if len(inner) != 1 or (undone := _undone(node, inner[0], inverse)) is None:
            return
        node, inverse = inner[0], undone


def _undone(node: Node, inner: Node, inverse: InverseTransform) -> InverseTransform | None:
    """Extend the transform that leads to `node` so that it leads to its operand `inner`; None if none does."""
    match node:
        case Call(function="sqrt") | Chain(operator="^", rest=((_, Constant(value=0.5)),)) if not inverse.curve:
            return InverseTransform("square", inverse.c, inverse.d)
        case Call(function=name, arguments=(first, *_)) if name in _BASES and first is inner and not inverse.curve:
            unit = math.log(setting(node.children[1]) if node.children[1:] else _BASES[name])
            origin = -1.0 if name == "log1p" else 0.0
            return InverseTransform("exp", inverse.c * unit, inverse.d * unit, origin) if unit > 0 else None
        case Chain(operator="+" | "-"):
            signed = [(1, node.first), *((1 if sign == "+" else -1, each) for sign, each in node.rest)]
            if any(sign < 0 and each is inner for sign, each in signed):
                return None
            return replace(
                inverse, c=inverse.c - sum(sign * setting(each) for sign, each in signed if each is not inner)
            )
        case Chain(operator="*" | "/"):
            signed = [(1, node.first), *((1 if sign == "*" else -1, each) for sign, each in node.rest)]
            if any(sign < 0 and each is inner for sign, each in signed):
                return None
            unit = math.prod(float(setting(each)) ** sign for sign, each in signed if each is not inner)
            return replace(inverse, c=inverse.c / unit, d=inverse.d / unit) if unit > 0 else None
    return None
