"""`bs()` and `ns()`: B-splines and natural cubic splines, with R's knots and columns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

from lineal.errors import LinealError
from lineal.formula.quantiles import quantiles
from lineal.formula.transforms import (
    Learning,
    Transform,
    flag,
    numbered,
    numbers,
    ranges,
    require_one_column,
    whole_number,
)
from lineal.lazy import cached_property
from lineal.numerics.arrays import Array
from lineal.numerics.double_double import Real, to_float
from lineal.schema import saved

MAX_DEGREE = 20
MAX_DF = 1_000


@saved("b_spline", "knots degree intercept")
@dataclass(frozen=True, eq=False)
class BSpline(Transform, function="bs"):
    """The B-spline basis of a degree on these knots. Beyond the boundary, the end polynomials go on."""

    knots: Array  # The inner knots, between the two boundary knots.
    degree: int
    intercept: bool

    @classmethod
    def learn(
        cls,
        dims: int,
        df: int | None = None,
        knots: object = None,
        degree: int = 3,
        intercept: bool = False,
        boundary_knots: object = None,
    ) -> Learning[Self]:
        require_one_column(dims)
        degree, intercept = whole_number("degree", degree, 1, MAX_DEGREE), flag("intercept", intercept)
        return cls((yield from _knots(df, degree + intercept, knots, boundary_knots)), degree, intercept)

    @property
    def labels(self) -> tuple[str, ...]:
        return numbered(len(self.knots) - 2 + self.degree + self.intercept)

    def __call__(self, *x: Real) -> Real:
        return _b_splines(to_float(x[0]), self.knots, self.degree)[1 - self.intercept :]


@saved("natural_spline", "knots intercept")
@dataclass(frozen=True, eq=False)
class NaturalSpline(Transform, function="ns"):
    """The cubic splines with no curvature at the boundary, beyond which they are straight."""

    knots: Array
    intercept: bool

    @classmethod
    def learn(
        cls,
        dims: int,
        df: int | None = None,
        knots: object = None,
        intercept: bool = False,
        boundary_knots: object = None,
    ) -> Learning[Self]:
        require_one_column(dims)
        intercept = flag("intercept", intercept)
        return cls((yield from _knots(df, 1 + intercept, knots, boundary_knots)), intercept)

    @property
    def labels(self) -> tuple[str, ...]:
        return numbered(len(self.knots) - 1 + self.intercept)

    @cached_property
    def _combinations(self) -> Array:
        """A row per column: its multiples of the B-splines, then of the distances beyond each boundary."""
        knots, first = self.knots, 1 - self.intercept
        slopes, curvatures = np.zeros((2, 2, len(knots) + 2))
        for end, ends in enumerate((knots, knots[::-1])):
            near, far = ends[1] - ends[0], ends[min(2, len(ends) - 1)] - ends[0]
            order = slice(None, None, -1 if end else 1)
            slopes[end, order][:2] = -3 / near, 3 / near
            curvatures[end, order][:3] = 1, -1 - near / far, near / far
        free = np.linalg.qr(curvatures[:, first:].T, mode="complete")[0][:, 2:].T
        free = np.pad(free, [(0, 0), (first, 0)])
        return np.hstack([free, free @ slopes.T])

    def __call__(self, *x: Real) -> Real:
        values, low, high = to_float(x[0]), self.knots[0], self.knots[-1]
        beyond = [np.minimum(values - low, 0), np.maximum(values - high, 0)]
        return self._combinations @ np.concatenate([_b_splines(values.clip(low, high), self.knots, 3), beyond])


def _b_splines(x: Array, knots: Array, degree: int) -> Array:
    """A row per B-spline, by de Boor's (1972) recurrence over those that are not zero at each x."""
    piece = np.searchsorted(knots[1:-1], x, side="right")
    padded = knots.take(np.arange(-degree, len(knots) + degree), mode="clip")
    left = [x - padded[degree - j :].take(piece) for j in range(degree)]
    right = [padded[degree + 1 + j :].take(piece) - x for j in range(degree)]
    values = [np.ones(len(x))]
    for order in range(1, degree + 1):
        carried = np.zeros(len(x))
        widths = padded[order:] - padded[:-order]  # Not left + right, which cancels far outside the boundary.
        for j in range(order):
            share = values[j] / widths[degree + 1 + j - order :].take(piece)
            values[j], carried = carried + right[j] * share, left[order - 1 - j] * share
        values.append(carried)
    basis = np.zeros((len(knots) - 1 + degree, len(x)))
    cells = piece * len(x) + np.arange(len(x))
    for j, each in enumerate(values):
        basis[j:].ravel()[cells] = each
    return basis


def _knots(df: object, fewest: int, inner: object, boundary: object) -> Learning[Array]:
    """Learn the knots, with the boundary knots first and last. By default the inner ones are at even quantiles.

    `fewest` is the number of columns that there are without an inner knot.
    """
    given = None if inner is None else np.sort(numbers("knots", inner, MAX_DF))
    count = 0 if df is None else whole_number("df", df, fewest, MAX_DF) - fewest
    if given is not None and df is not None and len(given) != count:
        raise LinealError(f"These knots make df={len(given) + fewest}, not {df}. Give df or knots, not both.")
    ends = None if boundary is None else np.sort(numbers("boundary_knots", boundary, MAX_DF))
    if ends is not None and (len(ends) != 2 or ends[0] == ends[1]):
        raise LinealError(f"boundary_knots must be two different numbers; got {boundary!r}.")
    if given is None and count:
        found = yield from quantiles(np.linspace(0, 1, count + 2), *(() if ends is None else ends))
        ends = found[[0, -1]] if ends is None else ends
        return _moved_inside(found[1:-1], ends[0], ends[1])
    if ends is None:
        ends = (yield from ranges())[:, 0]
    given = np.empty(0) if given is None else given
    for knot in given[(given <= ends[0]) | (given >= ends[1])][:1]:
        raise LinealError(
            f"The knot {knot:g} is not inside the boundary, {ends[0]:g} to {ends[1]:g}. Move it, or set boundary_knots."
        )
    return np.concatenate([ends[:1], given, ends[1:]])


def _moved_inside(inner: Array, low: float, high: float) -> Array:
    """As in R, a quantile at a boundary moves an eighth of the way to the next knot."""
    if inner[-1] == low or inner[0] == high:
        raise LinealError(
            f"So many values equal {inner[0]:g} that every knot would lie there, at the boundary. Give knots=."
        )
    inner[inner == low] += (inner[inner > low][0] - low) / 8
    inner[inner == high] -= (high - inner[inner < high][-1]) / 8
    return np.concatenate([[low], inner, [high]])
