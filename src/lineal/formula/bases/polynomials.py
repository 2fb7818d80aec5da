"""`poly()`: orthogonal or raw polynomials in one or more columns, as R defines them."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from functools import reduce
from operator import mul
from typing import NamedTuple, Self

import numpy as np

from lineal.errors import LinealError
from lineal.formula.transforms import MAX_COLUMNS, Learning, Step, Transform, flag, whole_number
from lineal.lazy import cached_property
from lineal.numerics.arrays import Array
from lineal.numerics.double_double import Real, stacked, to_float
from lineal.numerics.lanczos import lanczos
from lineal.schema import saved

MAX_DEGREE = 50


@saved("polynomial.recurrence", "a b")
@dataclass(frozen=True, eq=False)
class Recurrence:
    """Polynomials of unit length over the rows: b[k+1] p[k+1] = (x - a[k]) p[k] - b[k] p[k-1], p[0] = 1/b[0]."""

    a: Array
    b: Array

    def __call__(self, x: Array) -> list[Array]:
        values = [np.zeros(len(x)), np.full(len(x), 1 / self.b[0])]
        for k in range(len(self.b) - 1):
            values.append(((x - self.a[k]) * values[-1] - self.b[k] * values[-2]) / self.b[k + 1])
        return values[2:]


@saved("polynomial", "dims degree recurrences")
@dataclass(frozen=True, eq=False)
class Polynomial(Transform, function="poly"):
    dims: int
    degree: int
    recurrences: tuple[Recurrence, ...]  # One per column; none for raw powers.

    @classmethod
    def learn(cls, dims: int, degree: int = 1, *, raw: bool = False) -> Learning[Self]:
        degree = whole_number("degree", degree, 1, MAX_DEGREE)
        if math.comb(dims + degree, dims) > MAX_COLUMNS:
            raise LinealError(f"This polynomial has more than {MAX_COLUMNS:,} columns. Lower its degree.")
        if flag("raw", raw):
            return cls(dims, degree, ())
        rules = yield Step(
            lambda x, counts: [_Rule(column[0], column - column[0], counts).reduced(degree + 1) for column in x],
            lambda earlier, later: [a.joined(b).reduced(degree + 1) for a, b in zip(earlier, later, strict=True)],
        )
        recurrences = tuple(rule.recurrence(degree + 1) for rule in rules)
        if any(len(each.b) <= degree for each in recurrences):
            raise LinealError(f"A polynomial of degree {degree} needs more than {degree} distinct values.")
        return cls(dims, degree, recurrences)

    @cached_property
    def powers(self) -> list[tuple[int, ...]]:
        """The exponents of each column of the basis; the first varies fastest."""
        choices = itertools.combinations_with_replacement(range(self.dims + 1), self.degree)
        exponents = (tuple(choice.count(j) for j in range(self.dims)) for choice in choices)
        return sorted(filter(any, exponents), key=lambda each: each[::-1])

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(".".join(map(str, each)) for each in self.powers)

    @property
    def is_monomial(self) -> bool:
        return not self.recurrences

    def __call__(self, *x: Real) -> Real:
        tables: list[list[Array]] | list[list[Real]]
        if self.recurrences:
            tables = [recurrence(to_float(column)) for recurrence, column in zip(self.recurrences, x, strict=True)]
        else:
            tables = [list(itertools.accumulate([column] * self.degree, mul)) for column in x]
        return stacked([reduce(mul, [tables[j][k - 1] for j, k in enumerate(each) if k]) for each in self.powers])


class _Rule(NamedTuple):
    """Weighted points, measured from `origin`. A Gauss rule of m points keeps the first 2m moments of any number."""

    origin: float
    points: Array
    weights: Array

    def joined(self, later: _Rule) -> _Rule:
        points = np.append(self.points, later.points + (later.origin - self.origin))
        return _Rule(self.origin, points, np.append(self.weights, later.weights))

    def reduced(self, size: int) -> _Rule:
        return _Rule(self.origin, *lanczos(self.points, self.weights, size).gauss_rule()[:2])

    def recurrence(self, size: int) -> Recurrence:
        polynomials = lanczos(self.points, self.weights, size)
        return Recurrence(polynomials.a + self.origin, polynomials.b)
