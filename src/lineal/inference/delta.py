"""Expressions of coefficients as their tangents at the estimates, which is the delta method.

A tangent is a vector of multipliers of the coefficients, followed by a constant. A linear expression is its own
tangent, so it keeps all its digits.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from lineal.formula.syntax import Call, Chain, Constant, Name, Node, Prefix
from lineal.lazy import special
from lineal.numerics.arrays import Array

# Each function's value and derivative.
FUNCTIONS: dict[str, Callable[[float], tuple[float, float]]] = {
    "exp": lambda x: (np.exp(x), np.exp(x)),
    "expm1": lambda x: (np.expm1(x), np.exp(x)),
    "log": lambda x: (np.log(x), 1 / x),
    "log1p": lambda x: (np.log1p(x), 1 / (1 + x)),
    "log2": lambda x: (np.log2(x), 1 / (x * np.log(2))),
    "log10": lambda x: (np.log10(x), 1 / (x * np.log(10))),
    "sqrt": lambda x: (np.sqrt(x), 0.5 / np.sqrt(x)),
    "abs": lambda x: (abs(x), x / abs(x)),
    "sin": lambda x: (np.sin(x), np.cos(x)),
    "cos": lambda x: (np.cos(x), -np.sin(x)),
    "tan": lambda x: (np.tan(x), 1 / np.cos(x) ** 2),
    "atan": lambda x: (np.arctan(x), 1 / (1 + x**2)),
    "tanh": lambda x: (np.tanh(x), 1 - np.tanh(x) ** 2),
    "logit": lambda x: (np.log(x / (1 - x)), 1 / (x * (1 - x))),
    "plogis": lambda x: (special.expit(x), special.expit(x) * special.expit(-x)),
    "pnorm": lambda x: (special.ndtr(x), np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi)),
}


@dataclass
class Tangents:
    """It reads expressions in which coefficient j is named `bj`, and records what was not linear in them."""

    estimate: Array
    is_linear: bool = True
    divisors: list[Array] = field(default_factory=list)

    def unit(self, place: int) -> Array:
        return np.eye(1, len(self.estimate) + 1, place)[0]

    def of(self, node: Node) -> Array:
        """It raises `TypeError` for what is not arithmetic."""
        match node:
            case Name():
                return self.unit(int(node.name[1:]))
            case Constant(value=float(value)):
                return value * self.unit(len(self.estimate))
            case Prefix():
                return self.of(node.operand) * (-1 if node.operator == "-" else 1)
            case Call(function="", arguments=(inner,)):
                return self.of(inner)
            case Call(function=name, arguments=(inner,), keywords=()) if name in FUNCTIONS:
                argument = self.of(inner)
                value, slope = FUNCTIONS[name](self._value(argument))
                return self._through(value, slope * argument)
            case Chain():
                left = self.of(node.first)
                for symbol, operand in node.rest:
                    left = self._combined(left, symbol, self.of(operand))
                return left
        raise TypeError

    def _combined(self, left: Array, symbol: str, right: Array) -> Array:
        if symbol in ("+", "-"):
            return left + right if symbol == "+" else left - right
        if symbol in ("*", "/") and not right[:-1].any():
            return np.asarray(left * right[-1] if symbol == "*" else left / right[-1])
        if symbol == "*" and not left[:-1].any():
            return np.asarray(left[-1] * right)
        a, b = self._value(left), self._value(right)
        if symbol == "*":
            return self._through(a * b, b * left + a * right)
        if symbol == "/":
            self.divisors.append(right)
            return self._through(a / b, (left - a / b * right) / b)
        if symbol == "^":
            by_exponent = a**b * np.log(a) * right if right[:-1].any() else 0
            return self._through(a**b, b * a ** (b - 1) * left + by_exponent)
        raise TypeError

    def _value(self, tangent: Array) -> float:
        self.is_linear &= not tangent[:-1].any()
        return np.float64(tangent[:-1] @ self.estimate + tangent[-1])

    def _through(self, value: float, gradient: Array) -> Array:
        return np.append(gradient[:-1], value - gradient[:-1] @ self.estimate)
