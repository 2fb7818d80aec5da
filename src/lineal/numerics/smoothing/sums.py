"""What the methods of local regression share: their input, the monomials, and the sums that they produce."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Protocol

import numpy as np

from lineal.lazy import cached_property
from lineal.numerics.arrays import Array, Codes
from lineal.numerics.jit import kernel, reordering_kernel
from lineal.schema import saved

# The rows of `SmoothingProblem.values`. The last three are there only for standard errors.
WEIGHT, WEIGHTED_Y, NOISE, FREEDOM, VARIANCE = range(5)

REACH = 13.0  # In bandwidths. Beyond it a Gaussian weight is below 1e-36.


@saved("local.problem", "x counts values scale degree neighbours stretch")
@dataclass(frozen=True, eq=False)
class SmoothingProblem:
    """The data and the kernel of a local fit.

    Sites are the distinct rows of predictors, in order, and distances are in units of `scale`.
    Per site, `values` has Σw and Σwy; then the squared residuals, their degrees of freedom, and Var(Σwy).
    """

    x: Array  # A row per predictor.
    counts: Array | None  # How many rows each site holds; None for one each.
    values: Array
    scale: Array
    degree: int
    neighbours: int  # The rows in a tricube window; 0 for Gaussian weights.
    stretch: float  # What multiplies the distance to the farthest of them.

    @cached_property
    def inverse_scale(self) -> Array:
        return 1 / self.scale

    @property
    def basis(self) -> Monomials:
        return monomials(len(self.x), self.degree)

    @cached_property
    def channels(self) -> list[Channels]:
        """What to sum with the kernel, and for standard errors with its square."""
        terms, products = self.basis.terms, len(self.basis.exponents)
        if len(self.values) <= NOISE:
            return [Channels(self.values, np.array([products, terms]), 1)]
        return [
            Channels(self.values[:VARIANCE], np.array([products, terms, 1, 1]), 1),
            Channels(self.values[FREEDOM:], np.array([1, products]), 2),
        ]


class Channels(NamedTuple):
    """Each row of `values` is summed times the kernel to this `power`, times its first `sizes` monomials."""

    values: Array
    sizes: Codes
    power: int

    def zeros(self, queries: int) -> Array:
        return np.zeros((len(self.sizes), self.sizes.max(), queries))


class Sums(NamedTuple):
    """The weighted sums for each query, along the last axis.

    The monomials are in x less an anchor, which nearby queries share.
    """

    moments: list[Array]  # One for each of `SmoothingProblem.channels`.
    bound: Array  # Times 1e-16, about the error of each term's sum of squares.
    offset: Array  # The query less its anchor.
    radius: Array  # Of a tricube window.

    def take(self, queries: slice) -> Sums:
        return Sums([each[..., queries] for each in self.moments], *(each[..., queries] for each in self[1:]))


class Method(Protocol):
    """A way to find the sums for many queries."""

    def chunks(self, queries: Array) -> Sequence[slice | Codes]:
        """Sets of nearby queries, each a task for a thread. The queries are in order."""

    def sums(self, queries: Array) -> Sums: ...


class Monomials(NamedTuple):
    """All monomials up to twice the degree, lowest first. Each but 1 is its `parent` times predictor `axis`."""

    exponents: Codes
    parent: Codes
    axis: Codes
    terms: int  # How many are in the polynomial itself.
    products: Codes  # Which monomial is the product of two terms.

    @property
    def degrees(self) -> Codes:
        return self.exponents[: self.terms].sum(axis=1)

    def of(self, u: Array, count: int, factor: Array | float = 1.0) -> Array:
        """The first `count` monomials at each column of `u`, times `factor`."""
        values = np.empty((count, u.shape[1]))
        values[0] = factor
        for k in range(1, count):
            np.multiply(values[self.parent[k]], u[self.axis[k]], out=values[k])
        return values

    def about(self, u: Array, wanted: int) -> Array:
        """At [j, k], term j's share in coefficient k once the polynomial is centred at `u`."""
        values = self.of(u, self.terms)
        if wanted == 1:
            return values[:, None]
        shares = np.zeros((self.terms, wanted, u.shape[1]))
        for k, rest in zip(*np.nonzero(self.products[:wanted] < self.terms), strict=True):
            j = self.products[k, rest]
            shares[j, k] = math.prod(map(math.comb, self.exponents[j], self.exponents[k])) * values[rest]
        return shares


@cache
def monomials(dims: int, degree: int) -> Monomials:
    factors = [each for k in range(2 * degree + 1) for each in itertools.combinations_with_replacement(range(dims), k)]
    place, terms = {each: k for k, each in enumerate(factors)}, math.comb(dims + degree, dims)
    return Monomials(
        np.array([[each.count(j) for j in range(dims)] for each in factors]),
        np.array([place[each[:-1]] for each in factors]),
        np.array([each[-1] if each else 0 for each in factors]),
        terms,
        np.array([[place[tuple(sorted(a + b))] for b in factors[:terms]] for a in factors[:terms]]),
    )


def slices(total: int, size: int) -> list[slice]:
    """Cut `total` items into equal pieces of at most `size`."""
    pieces = -(-total // size)
    return [slice(total * k // pieces, total * (k + 1) // pieces) for k in range(pieces)]


@kernel
def difference(a: float, b: float) -> float:
    """a - b, which a reordering kernel must not spread over other terms: they may be close timestamps."""
    return a - b


@kernel
def least(a: int, b: int) -> int:
    """The built-in `min` takes Numba several times as long to compile."""
    return a if a < b else b


@kernel
def greatest(a: float, b: float) -> float:
    """The same holds for `max`."""
    return b if b > a else a


@reordering_kernel
def add_powers(sums: Array, adds: bool, count: int, terms: Array, t: Array, n: int) -> None:
    """Set sums[m] to Σ terms[i] t[i]^m over i < n, for m < count; with `adds`, add to it. It overwrites `terms`."""
    for m in range(count):
        total = 0.0
        for i in range(n):
            total += terms[i]
            terms[i] *= t[i]
        sums[m] = sums[m] + total if adds else total
