"""Functions in a formula that learn from all rows once, and are saved with the model."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np

from lineal.errors import LinealError
from lineal.numerics.arrays import Array, Codes
from lineal.numerics.double_double import Real
from lineal.numerics.mean_variance import MeanVariance
from lineal.schema import saved

T = TypeVar("T")

MAX_COLUMNS = 10_000  # Of one basis.


class Step(NamedTuple):
    """One pass. `summarise(x, counts)` gets a batch with one row of `x` per argument of the function."""

    summarise: Callable[[Array, Array], Any]
    merge: Callable[[Any, Any], Any]


# A learner yields the passes that it needs and is sent their results, so that all learners share each pass.
Learning: TypeAlias = Generator[Step, Any, T]

TRANSFORMS: dict[str, type[Transform]] = {}


@dataclass(frozen=True, eq=False)
class Transform(ABC):
    """A function of a formula with what it has learned, such as a mean or a spline's knots.

    `learn(dims, ...)` gets the number of columns given to the function, then its settings in the formula.
    """

    learn: ClassVar[Callable[..., Learning[Transform]]]

    def __init_subclass__(cls, function: str | None = None) -> None:
        if function:
            TRANSFORMS[function] = cls

    @property
    def labels(self) -> tuple[str, ...] | None:
        """What tells a basis's columns apart, or None for a function with one value per row."""
        return None

    @property
    def band(self) -> int:
        """For a smooth, how many of its columns can be other than zero in one row. It is 0 for anything else."""
        return 0

    def banded(self, *x: Real) -> tuple[Array, Codes, list[int]]:
        """Those columns' values, each row's first such column, and how far from it each of the others is."""
        raise NotImplementedError

    @property
    def is_monomial(self) -> bool:
        """Whether each column is a product of the arguments, and so as exact as they are."""
        return False

    @abstractmethod
    def __call__(self, *x: Real) -> Real:
        """A vector, or one row per label."""


@saved("center", "mean")
@dataclass(frozen=True, eq=False)
class Center(Transform, function="center"):
    mean: float

    @classmethod
    def learn(cls, dims: int) -> Learning[Self]:
        require_one_column(dims)
        column = yield from mean_variance()
        return cls(float(column.mean))

    def __call__(self, *x: Real) -> Real:
        return x[0] - self.mean


@saved("scale", "mean sd")
@dataclass(frozen=True, eq=False)
class Scale(Transform, function="scale"):
    mean: float
    sd: float

    @classmethod
    def learn(cls, dims: int, center: object = True, scale: object = True, ddof: int = 1) -> Learning[Self]:
        """As in R, `center` and `scale` are each True, False or a number, and the scale is taken about the centre."""
        require_one_column(dims)
        ddof = whole_number("ddof", ddof, 0, 1)
        column = yield from mean_variance()
        if isinstance(center, bool):
            mean = float(column.mean) if center else 0.0
        else:
            mean = float(numbers("center", [center], 1)[0])
        if scale is not True:
            return cls(mean, 1.0 if scale is False else positive("scale", scale))
        squares = float(column.squares + column.weight * (column.mean - mean) ** 2)
        if squares == 0 or column.weight <= ddof:
            raise LinealError("The column is constant, so it cannot be scaled.")
        return cls(mean, math.sqrt(squares / (column.weight - ddof)))

    def __call__(self, *x: Real) -> Real:
        return (x[0] - self.mean) / self.sd


@saved("statistic", "value")
@dataclass(frozen=True, eq=False)
class Statistic(Transform):
    """One number from the rows of the fit, as in `I(x - mean(x))`. New rows get the same number."""

    value: float

    def __call__(self, *x: Real) -> Real:
        return np.full(x[0].shape, self.value)


class MeanOf(Statistic, function="mean"):
    @staticmethod
    def learn(dims: int) -> Learning[Statistic]:
        return Statistic((yield from Center.learn(dims)).mean)


class SdOf(Statistic, function="sd"):
    @staticmethod
    def learn(dims: int, ddof: int = 1) -> Learning[Statistic]:
        return Statistic((yield from Scale.learn(dims, ddof=ddof)).sd)


class MinOf(Statistic, function="min"):
    @staticmethod
    def learn(dims: int) -> Learning[Statistic]:
        require_one_column(dims)
        return Statistic((yield Step(lambda x, counts: float(x.min()), min)))


class MaxOf(Statistic, function="max"):
    @staticmethod
    def learn(dims: int) -> Learning[Statistic]:
        require_one_column(dims)
        return Statistic((yield Step(lambda x, counts: float(x.max()), max)))


def mean_variance() -> Learning[MeanVariance]:
    """Learn one column's count, mean, and sum of squares about the mean."""
    summary: MeanVariance = yield Step(lambda x, counts: MeanVariance.of(x[0], counts), MeanVariance.merge)
    return summary


def ranges() -> Learning[Array]:
    """Learn each column's least and greatest values, as two rows."""
    ends: Array = yield Step(
        lambda x, counts: np.array([x.min(axis=1), x.max(axis=1)]),
        lambda a, b: np.array([np.minimum(a[0], b[0]), np.maximum(a[1], b[1])]),
    )
    if (ends[0] == ends[1]).any():
        raise LinealError("The column is constant, so it has no range for a basis to cover.")
    return ends


def numbered(count: int) -> tuple[str, ...]:
    return tuple(str(k + 1) for k in range(count))


def require_one_column(dims: int) -> None:
    if dims != 1:
        raise LinealError(f"This function takes one column; got {dims}.")


def whole_number(name: str, value: object, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | float) or value % 1 != 0 or not least <= value <= most:
        raise LinealError(f"{name} must be a whole number from {least:,} to {most:,}; got {value!r}.")
    return int(value)


def positive(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        raise LinealError(f"{name} must be a positive number; got {value!r}.")
    return float(value)


def numbers(name: str, value: object, most: int) -> Array:
    values: list[Any] = value if isinstance(value, list) else [value]
    if len(values) > most or not all(type(each) in (int, float) and math.isfinite(each) for each in values):
        raise LinealError(f"{name} must be a number, or a list of up to {most:,} such as [1, 2.5]; got {value!r:.60}.")
    return np.array(values, dtype=float)


def flag(name: str, value: object) -> bool:
    if value not in (True, False):
        raise LinealError(f"{name} must be True or False; got {value!r}.")
    return bool(value)
