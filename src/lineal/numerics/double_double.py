"""Double-double arithmetic: about 32 digits, as the unevaluated sum of two float64 arrays.

Sums and products are those of Dekker (1971). Matrix products cut their factors into slices so short
that BLAS multiplies them without rounding (Ozaki, Ogita, Oishi and Rump 2012).
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from lineal.numerics.arrays import Array
from lineal.schema import saved

HALF = 2.0**-25  # Vectors on grids of this share of their lengths have an exact inner product, by Cauchy-Schwarz.


@saved("double_double", "high low")
@dataclass(frozen=True, slots=True, eq=False)
class DoubleDouble:
    """An array of the numbers `high` + `low`, where `high` is the nearest float64."""

    high: Array
    low: Array

    __array_ufunc__ = None  # Makes `array + double_double` come here rather than loop in NumPy.

    @property
    def shape(self) -> tuple[int, ...]:
        return self.high.shape

    @property
    def T(self) -> DoubleDouble:
        return DoubleDouble(self.high.T, self.low.T)

    def copy(self) -> DoubleDouble:
        return DoubleDouble(self.high.copy(), self.low.copy())

    def __len__(self) -> int:
        return len(self.high)

    def __getitem__(self, index: Any) -> DoubleDouble:
        return DoubleDouble(self.high[index], self.low[index])

    def __setitem__(self, index: Any, value: Operand) -> None:
        value = to_double_double(value)
        self.high[index], self.low[index] = value.high, value.low

    def __neg__(self) -> DoubleDouble:
        return DoubleDouble(-self.high, -self.low)

    def __add__(self, other: Operand) -> DoubleDouble:
        other = to_double_double(other)
        total, error = two_sum(self.high, other.high)
        return DoubleDouble(*two_sum(total, error + (self.low + other.low)))

    def __sub__(self, other: Operand) -> DoubleDouble:
        return self + -other

    def __rsub__(self, other: Operand) -> DoubleDouble:
        return -self + other

    def __mul__(self, other: Operand) -> DoubleDouble:
        other = to_double_double(other)
        product, error = _two_product(self.high, other.high)
        error = error + (self.high * other.low + self.low * other.high)
        high = product + error
        return DoubleDouble(high, error - (high - product))

    __radd__ = __add__
    __rmul__ = __mul__

    def __truediv__(self, other: Operand) -> DoubleDouble:
        other = to_double_double(other)
        first = self.high / other.high
        return to_double_double(first) + (self - other * first).high / other.high

    def __rtruediv__(self, other: Operand) -> DoubleDouble:
        return to_double_double(other) / self

    def __matmul__(self, other: Real) -> DoubleDouble:
        other = to_double_double(other)
        if other.high.ndim == 1:
            return (self @ other[:, None])[:, 0]
        (a, a_rest), (b, b_rest) = _cut_rows(self), _cut_rows(other.T)
        tail = a[0] @ b_rest[2].T + a[1] @ b_rest[1].T + a[2] @ b_rest[0].T + a_rest[2] @ other.high
        return total([tail, *(a[i] @ b[order - i].T for order in (2, 1, 0) for i in range(order + 1))])

    def __rmatmul__(self, other: Array) -> DoubleDouble:
        return to_double_double(other) @ self

    def sum(self) -> DoubleDouble:
        """Along the first axis. Unlike a product with ones, it keeps 32 digits whatever the entries' scales."""
        return reduce(DoubleDouble.__add__, (self[k] for k in range(len(self))))

    def sqrt(self) -> DoubleDouble:
        first = to_double_double(np.sqrt(self.high))
        slope = np.where(first.high == 0, np.inf, 2 * first.high)  # A working weight may be zero.
        return first + (self - first * first).high / slope


Real: TypeAlias = Array | DoubleDouble
Operand: TypeAlias = Real | float


def to_double_double(value: Operand) -> DoubleDouble:
    if isinstance(value, DoubleDouble):
        return value
    high = np.asarray(value, dtype=float)
    return DoubleDouble(high, np.zeros(high.shape))


def to_float(value: Real) -> Array:
    return value.high if isinstance(value, DoubleDouble) else value


def scaled(value: Real, factor: Array) -> Real:
    """The product, where a factor of double-double numbers is a power of two. That is much quicker than another."""
    if isinstance(value, DoubleDouble):
        return DoubleDouble(value.high * factor, value.low * factor)
    return value * factor


def stacked(vectors: Sequence[Real]) -> Real:
    if isinstance(vectors[0], DoubleDouble):
        return DoubleDouble(
            np.array([to_double_double(v).high for v in vectors]), np.array([to_double_double(v).low for v in vectors])
        )
    return np.array(vectors)


def total(parts: Iterable[Array]) -> DoubleDouble:
    """The sum of float64 arrays, without rounding. Give the smallest first."""
    high: Any = 0.0
    low: Any = 0.0
    for part in parts:
        high, error = two_sum(high, part)
        low = low + error
    return DoubleDouble(*two_sum(high, low))


def gram(columns: DoubleDouble, cross: Callable[[Array, Array], Array]) -> DoubleDouble:
    """`cross(columns, columns)` to 32 digits, where `cross(a, b)` sums products along the last axis."""
    a, rest = _cut_rows(columns)
    tail = cross(a[0], rest[2]) + cross(a[1] + rest[1] / 2, rest[1])
    half = total([tail, cross(a[1], a[1]) / 2, cross(a[0], a[2]), cross(a[0], a[1]), cross(a[0], a[0]) / 2])
    return half + half.T


def cut(value: DoubleDouble, bound: Array | float, terms: int) -> tuple[list[Array], list[Array]]:
    """Three slices of `value`, and what is left after each.

    The slices lie on grids set by `bound`, a power of two above every entry, and are so short that
    a sum of `terms` products of them is exact in float64.
    """
    bits = (52 - terms.bit_length()) // 2
    high, low = value.high, value.low
    slices, rests, has_low = [], [], low.any()
    for k in (1, 2, 3):
        slices.append(on_grid(high, bound * 2.0 ** (-k * bits)))
        high, low = two_sum(high - slices[-1], low) if has_low else (high - slices[-1], low)
        rests.append(high)
    return slices, rests


def on_grid(values: Array, grid: Array | float, out: Array | None = None) -> Array:
    """The nearest multiples of `grid`, a power of two."""
    anchor = grid * (1.5 * 2**52)
    moved: Array = np.add(values, anchor, out=out)
    moved -= anchor
    return moved


def leading_half(A: Array) -> Array:
    """A's columns, rounded to so few digits that the inner product of any two such columns is exact."""
    return on_grid(A, HALF * power_of_two_above(np.sqrt(np.einsum("ij,ij->j", A, A))))


def congruence(G: DoubleDouble, B: Array) -> Array:
    """B'GB for a symmetric G and a B that is its own `leading_half`. Up to 7 digits may cancel without loss."""
    high, low = G.high, G.low
    for _ in range(2):
        leading = leading_half(high)
        high, low = leading.T @ B, (high - leading + low).T @ B
    return high + low


def power_of_two_above(size: Array) -> Array:
    return np.ldexp(1.0, np.frexp(size)[1])


def _cut_rows(value: DoubleDouble) -> tuple[list[Array], list[Array]]:
    largest = np.abs(value.high).max(axis=-1, keepdims=True, initial=0.0)
    return cut(value, power_of_two_above(largest), value.shape[-1])


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum, and its exact error (Knuth)."""
    result = a + b
    b_part = result - a
    return result, (a - (result - b_part)) + (b - b_part)


def _two_product(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded product, and its exact error (Dekker)."""
    result = a * b
    (a1, a2), (b1, b2) = halves(a), halves(b)
    return result, ((a1 * b1 - result) + a1 * b2 + a2 * b1) + a2 * b2


def halves(a: Array) -> tuple[Array, Array]:
    """Veltkamp's split of each number into two of 26 bits, whose products are exact."""
    scaled = (2.0**27 + 1) * a
    high = scaled - (scaled - a)
    return high, a - high
