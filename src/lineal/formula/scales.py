"""The way back from a response such as `log(y + 1)` to `y`, for predictions, forecasts, means and comparisons."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from lineal.errors import LinealError
from lineal.formula.expressions import bare, is_logical, setting
from lineal.formula.syntax import Call, Chain, Derived, Name, Node
from lineal.numerics.arrays import Array

_BASES = {"log": math.e, "log1p": math.e, "log2": 2.0, "log10": 10.0}
_NODES = 20  # Of the quadrature that averages a curve over normal residuals.


@dataclass(frozen=True)
class InverseTransform:
    """y = c + d·curve(t), where t = a + b·z for the model's response z. The default changes nothing."""

    curve: Literal["exp", "power", "logistic"] | None = None
    a: float = 0.0
    b: float = 1.0
    c: float = 0.0
    d: float = 1.0
    power: float = 2.0

    @property
    def is_increasing(self) -> bool:
        return self.b * self.d > 0

    def __call__(self, z: Array, smearing: Array | None = None) -> Array:
        """The plain inverse; or, given the means of `smearing_terms`, the mean of curve(t + e) (Duan, 1983).

        That mean is exact after a logarithm or a square root. For other curves it takes the residuals as normal.
        """
        t = self.a + self.b * z
        if smearing is None or self.curve is None:
            curved = self._curved(t)
        elif self.curve == "exp":
            curved = np.exp(t) * smearing[0]
        elif self.curve == "power" and self.power == 2:
            curved = t * (t + 2 * smearing[0]) + smearing[1]
        else:
            sd = np.sqrt(np.maximum(smearing[1] - smearing[0] ** 2, 0))
            nodes, weights = np.polynomial.hermite_e.hermegauss(_NODES)
            each = (weight * self._curved(t + smearing[0] + sd * x) for x, weight in zip(nodes, weights, strict=True))
            curved = sum(each, np.zeros(np.shape(t))) / weights.sum()
        return self.c + self.d * curved

    def slope(self, z: Array) -> Array:
        """The derivative of the plain inverse."""
        t = self.a + self.b * z
        if self.curve == "power":
            return self.b * self.d * self.power * np.maximum(t, 0) ** (self.power - 1)
        curved = self._curved(t) if self.curve else np.ones(np.shape(t))
        return self.b * self.d * (curved * (1 - curved) if self.curve == "logistic" else curved)

    def smearing_terms(self, y: Array, z: Array) -> Array:
        """Two rows, whose means over the training rows are all that smearing needs of the residuals e in t."""
        curved = (y - self.c) / self.d
        t = self.a + self.b * z
        if self.curve == "exp":
            return np.array([curved * np.exp(-t), np.zeros(len(y))])
        is_logistic = self.curve == "logistic"
        residual = (np.log(curved / (1 - curved)) if is_logistic else np.maximum(curved, 0) ** (1 / self.power)) - t
        return np.array([residual, np.square(residual)])

    def _curved(self, t: Array) -> Array:
        if self.curve == "exp":
            return np.exp(t)
        if self.curve == "logistic":
            return np.exp(-np.logaddexp(0, -t))
        return np.maximum(t, 0) ** self.power if self.curve else t


def original_scale(response: Node) -> tuple[Node, InverseTransform]:
    """What `scale="original"` means for a response: the quantity inside it, and the transform that leads there."""
    *_, (inner, inverse) = peeled(response)
    is_column = isinstance(inner, Name) and not isinstance(inner, Derived)
    is_sum_or_ratio = isinstance(inner, Chain) and len(set(inner.columns)) > 1
    if is_column or is_sum_or_ratio or is_logical(inner):
        return inner, inverse
    advice = "Use forecast() for a difference in time." if isinstance(inner, Derived) else "Use scale='response'."
    raise LinealError(
        f"scale='original' cannot undo {inner.text}. It undoes one logarithm, root or logit, and arithmetic with "
        f"numbers. {advice}"
    )


def peeled(node: Node) -> Iterator[tuple[Node, InverseTransform]]:
    """The response and each expression inside it that can be recovered from it, with the transform that does so."""
    inverse = InverseTransform()
    while True:
        yield (node := bare(node)), inverse
        if (step := undone(node, inverse)) is None:
            return
        node, inverse = step


def undone(node: Node, inverse: InverseTransform) -> tuple[Node, InverseTransform] | None:
    """The one operand of `node` that reads columns, and `inverse` extended to lead to it; None if it cannot be."""
    operands = [] if isinstance(node, Name) else [child for child in node.children if child.columns]
    extended = _extended(node, operands[0], inverse) if len(operands) == 1 else None
    return None if extended is None else (operands[0], extended)


def _extended(node: Node, inner: Node, inverse: InverseTransform) -> InverseTransform | None:
    match node:
        case Chain(operator="+" | "-"):
            signed = [(1, node.first), *((1 if sign == "+" else -1, each) for sign, each in node.rest)]
            own = next(sign for sign, each in signed if each is inner)
            shift = sum(sign * setting(each) for sign, each in signed if each is not inner)
            return replace(inverse, c=own * (inverse.c - shift), d=own * inverse.d)
        case Chain(operator="*" | "/"):
            signed = [(1, node.first), *((1 if sign == "*" else -1, each) for sign, each in node.rest)]
            if any(sign < 0 and each is inner for sign, each in signed):
                return None
            unit = math.prod(float(setting(each)) ** sign for sign, each in signed if each is not inner)
            return replace(inverse, c=inverse.c / unit, d=inverse.d / unit) if unit else None
        case _ if inverse.curve:
            return None
        case Call(function="sqrt"):
            return InverseTransform("power", inverse.c, inverse.d)
        case Chain(operator="^", rest=((_, exponent),)) if node.first is inner and 0 < setting(exponent) < 1:
            return InverseTransform("power", inverse.c, inverse.d, power=1 / setting(exponent))
        case Call(function="logit"):
            return InverseTransform("logistic", inverse.c, inverse.d)
        case Call(function=name, arguments=(first, *_)) if name in _BASES and first is inner:
            unit = math.log(setting(node.children[1]) if node.children[1:] else _BASES[name])
            origin = -1.0 if name == "log1p" else 0.0
            return InverseTransform("exp", inverse.c * unit, inverse.d * unit, origin) if unit else None
    return None
