"""`s()` and `te()`: the cubic B-splines from which `gam` builds a smooth. The penalty and constraints are `gam`'s."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lineal.errors import LinealError
from lineal.formula.transforms import Learning, Step, Transform, numbered, numbers, positive, whole_number
from lineal.lazy import cached_property
from lineal.numerics.arrays import Array, Codes
from lineal.numerics.cubic_splines import CubicBSplines
from lineal.numerics.double_double import Real, to_float
from lineal.schema import saved

MOST_KNOTS = 1000
_DEFAULT_KNOTS = {1: 20, 2: 7, 3: 5}  # For each column, by the number of columns.
_MANY_ROWS = 20_000  # From here on, a curve starts with twice as many knots.
_SAMPLE = 4096
_EVEN_SHARE = 0.2  # Of the knots, this share is spread evenly, so that a long tail gets some.
_OTHER_BASES = (
    "A smooth is always a cubic spline, so it takes no bs=. Write period= for a cycle, and (1 | g) for a random effect."
)


@saved("smooth.axis", "knots cyclic quantiles distinct")
@dataclass(frozen=True, eq=False)
class Axis:
    """The knots for one column of a smooth. If it is `cyclic`, the last knot is the first, a period later."""

    knots: Array
    cyclic: bool
    quantiles: Array  # Evenly spaced among the column's distinct values, from which any number of knots follows.
    distinct: int  # How many distinct values the column has, counted up to `_SAMPLE`.

    @property
    def width(self) -> int:
        """How many B-splines it has."""
        return len(self.knots) + 2

    @cached_property
    def b_splines(self) -> CubicBSplines:
        return CubicBSplines(self.knots)

    def with_knots(self, count: int) -> Axis:
        """This axis with `count` knots, mostly where the values are dense, or with one at each of fewer values."""
        values = self.quantiles
        if count >= len(values):
            return replace(self, knots=values)
        even = (values - values[0]) / (values[-1] - values[0])
        shares = (1 - _EVEN_SHARE) * np.linspace(0, 1, len(values)) + _EVEN_SHARE * even
        inner = np.interp(np.linspace(0, 1, count)[1:-1], shares, values)
        return replace(self, knots=np.unique([values[0], *inner, values[-1]]))

    def __call__(self, x: Array) -> tuple[Array, Codes]:
        if self.cyclic:
            x = self.knots[0] + (x - self.knots[0]) % (self.knots[-1] - self.knots[0])
        return self.b_splines(x)


@saved("smooth", "axes may_grow has_given_knots")
@dataclass(frozen=True, eq=False)
class Smooth(Transform):
    """Every product of the axes' B-splines, the first axis varying fastest."""

    axes: tuple[Axis, ...]
    may_grow: bool  # Whether the formula leaves the number of knots to the fit.
    has_given_knots: bool

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return numbered(math.prod(axis.width for axis in self.axes))

    @property
    def band(self) -> int:
        return int(4 ** len(self.axes))

    def banded(self, *x: Real) -> tuple[Array, Codes, list[int]]:
        values, first = self.axes[0](to_float(x[0]))
        steps, stride = [0, 1, 2, 3], self.axes[0].width
        for axis, column in zip(self.axes[1:], x[1:], strict=True):
            more, start = axis(to_float(column))
            values, first = (more[:, None] * values).reshape(4 * len(values), -1), first + stride * start
            steps = [stride * j + step for j in range(4) for step in steps]
            stride *= axis.width
        return values, first, steps

    def __call__(self, *x: Real) -> Real:
        values, first, steps = self.banded(*x)
        basis = np.zeros((len(self.labels), len(first)))
        basis[np.add.outer(steps, first), np.arange(len(first))] = values
        return basis


class Curve(Smooth, function="s"):
    @staticmethod
    def learn(
        dims: int, k: object = None, knots: object = None, period: object = None, bs: object = "cr"
    ) -> Learning[Smooth]:
        if bs != "cr":
            raise LinealError(_OTHER_BASES)
        if dims != 1:
            raise LinealError(
                "s() takes one column. Write te(x, z) for a surface, or s(x, by=g) for a curve per group."
            )
        return (yield from _learn([k], [knots], [period]))


class Surface(Smooth, function="te"):
    @staticmethod
    def learn(dims: int, k: object = None, knots: object = None, period: object = None) -> Learning[Smooth]:
        if dims not in _DEFAULT_KNOTS:
            raise LinealError(f"te() takes up to {len(_DEFAULT_KNOTS)} columns; got {dims}.")
        settings = {"k": k if isinstance(k, list) else [k] * dims, "knots": knots, "period": period}
        each: list[Any] = [[None] * dims if value is None else value for value in settings.values()]
        for name, values in zip(settings, each, strict=True):
            if not isinstance(values, list) or len(values) != dims:
                raise LinealError(f"In te(), {name} is a list with an entry, or None, for each of the {dims} columns.")
        return (yield from _learn(*each))


def _learn(counts: Sequence[object], knots: Sequence[object], periods: Sequence[object]) -> Learning[Smooth]:
    """One pass finds each column's range and a sample of its distinct values, and counts the rows."""
    lengths = [None if period is None else positive("period", period) for period in periods]

    def summarise(x: Array, counts: Array) -> tuple[float, list[Array]]:
        phases = (column if length is None else column % length for column, length in zip(x, lengths, strict=True))
        return float(counts.sum()), [_some_distinct(column) for column in phases]

    def merge(earlier: tuple[float, list[Array]], later: tuple[float, list[Array]]) -> tuple[float, list[Array]]:
        pairs = zip(earlier[1], later[1], strict=True)
        return earlier[0] + later[0], [_some_distinct(np.concatenate(pair)) for pair in pairs]

    rows, samples = yield Step(summarise, merge)
    default = _DEFAULT_KNOTS[len(counts)] * (2 if len(counts) == 1 and rows >= _MANY_ROWS else 1)
    axes = tuple(_axis(*each, default) for each in zip(samples, counts, knots, lengths, strict=True))
    is_given = any(each is not None for each in knots)
    return Smooth(axes, not is_given and all(each is None for each in counts), is_given)


def _some_distinct(x: Array) -> Array:
    """The least and greatest values, and the others with the lowest hashes, in order. No batching changes them."""
    x, ends = x + 0.0, [x.min(), x.max()]  # Adding zero turns -0 into 0.
    if len(x) > 4 * _SAMPLE:  # Sorting only the likeliest is enough, unless they repeat.
        likeliest = np.unique(x[_hashes(x) < 2**64 // len(x) * (_SAMPLE + _SAMPLE // 4)])
        x = likeliest if len(likeliest) > _SAMPLE else x
    values = np.unique(x)
    if len(values) > _SAMPLE:
        hashes = _hashes(values)
        values = values[hashes < np.partition(hashes, _SAMPLE)[_SAMPLE]]
    return np.unique(np.append(values, ends))


def _hashes(x: Array) -> Codes:
    bits = x.view(np.uint64)
    return np.asarray((bits ^ (bits >> 32)) * np.uint64(0x9E3779B97F4A7C15))


def _axis(values: Array, count: object, knots: object, period: float | None, default: int) -> Axis:
    values = values[np.append(True, np.diff(values) > 1e-12 * (period or values[-1] - values[0]))]
    if period is not None and values[-1] - values[0] >= period * (1 - 1e-12):
        values = values[:-1]
    distinct = len(values)
    if distinct < 3:
        within = " within a period" if period else ""
        raise LinealError(f"A smooth needs 3 or more distinct values{within}; got {distinct}. Use the column as it is.")
    if period is not None:
        values = np.append(values, values[0] + period)
    if len(values) > MOST_KNOTS:
        values = np.interp(np.linspace(0, len(values) - 1, MOST_KNOTS), np.arange(len(values)), values)
    axis = Axis(values, period is not None, values, distinct)
    if knots is None:
        return axis.with_knots(default if count is None else whole_number("k", count, 3 + axis.cyclic, MOST_KNOTS))
    given = np.unique(numbers("knots", knots, MOST_KNOTS))
    if count not in (None, len(given)):
        raise LinealError(f"These knots make k={len(given)}, not {count}. Give k or knots, not both.")
    if period is not None and given[-1] - given[0] > period * (1 + 1e-9):
        raise LinealError(f"The knots span {given[-1] - given[0]:g}, which is more than the period, {period:g}.")
    if period is not None and given[-1] - given[0] < period * (1 - 1e-9):
        given = np.append(given, given[0] + period)
    if len(given) < 3 + axis.cyclic:
        raise LinealError(f"knots lists all knots, the ends too, so it needs {3 + axis.cyclic} or more distinct ones.")
    return replace(axis, knots=given)
