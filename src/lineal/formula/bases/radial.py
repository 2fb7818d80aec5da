"""`rbf()` and `fourier()`: Gaussian bumps, and sines and cosines."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np

from lineal.errors import LinealError
from lineal.formula.transforms import (
    MAX_COLUMNS,
    Learning,
    Transform,
    numbered,
    numbers,
    positive,
    ranges,
    require_one_column,
    whole_number,
)
from lineal.numerics.arrays import EPSILON, Array
from lineal.numerics.double_double import Real, to_float
from lineal.schema import saved

_BUMPS = 5
_FARTHEST = 20.0  # In widths. A bump is zero beyond it, so that sums of squares do not underflow.


@saved("radial_basis", "centers widths")
@dataclass(frozen=True, eq=False)
class RadialBasis(Transform, function="rbf"):
    """exp(-Σⱼ (xⱼ - cⱼ)² / 2 widthⱼ²) for each c on the grid of the columns' centres."""

    centers: Array  # A row per column.
    widths: Array

    @classmethod
    def learn(cls, dims: int, df: int | None = None, centers: object = None, width: object = None) -> Learning[Self]:
        if centers is None:
            count = whole_number("df", _BUMPS if df is None else df, 2, MAX_COLUMNS)
            if count**dims > MAX_COLUMNS:
                raise LinealError(f"This grid has more than {MAX_COLUMNS:,} centres. Lower df.")
            low, high = yield from ranges()
            grid = np.linspace(low, high, count, axis=1)
        else:
            if dims > 1:
                raise LinealError("centers= is for one column. For several, give df or multiply their rbf() with ':'.")
            grid = numbers("centers", centers, MAX_COLUMNS)[None]
            if not grid.size or df not in (None, grid.size):
                raise LinealError("Give df, or one or more centers, but not both.")
        if width is None:
            widths = np.ptp(grid, axis=1) / max(grid.shape[1] - 1, 1)
            if not widths.all():
                raise LinealError("One centre needs a width=.")
        else:
            widths = np.array([positive("width", each) for each in numbers("width", width, MAX_COLUMNS).tolist()])
            if len(widths) not in (1, dims):
                raise LinealError(f"width must be one number, or one per column; got {len(widths)}.")
        return cls(grid, np.resize(widths, dims))

    @property
    def labels(self) -> tuple[str, ...]:
        dims, count = self.centers.shape
        return tuple(".".join(each[::-1]) for each in itertools.product(numbered(count), repeat=dims))

    def __call__(self, *x: Real) -> Real:
        each = []
        for column, centers, width in zip(x, self.centers, self.widths, strict=True):
            u = to_float(column) - centers[:, None]
            u *= 1 / width
            u *= u
            u *= -0.5
            u[u < -(_FARTHEST**2) / 2] = -np.inf
            each.append(np.exp(u, out=u))
        return reduce(lambda earlier, later: np.concatenate(later[:, None] * earlier), each)


@saved("fourier", "order period origin")
@dataclass(frozen=True, eq=False)
class Fourier(Transform, function="fourier"):
    """sin and cos of 2πk(x - origin)/period, for k from 1 to `order`."""

    order: int
    period: float
    origin: float

    @classmethod
    def learn(cls, dims: int, order: int = 1, period: float | None = None) -> Learning[Self]:
        require_one_column(dims)
        order = whole_number("order", order, 1, MAX_COLUMNS // 2)
        if period is not None:
            return cls(order, positive("period", period), 0.0)
        # A period equal to the range would force the curve to end where it starts.
        low, high = (yield from ranges())[:, 0].tolist()
        return cls(order, 2 * (high - low), low)

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(f"{wave}{k}" for k in numbered(self.order) for wave in ("sin", "cos"))

    def __call__(self, *x: Real) -> Real:
        angle = 2 * np.pi / self.period * np.fmod(to_float(x[0]) - self.origin, self.period)
        turn, basis = np.exp(1j * angle), np.empty((self.order, 2, len(angle)))
        for k, wave in enumerate(itertools.accumulate([turn] * self.order, np.multiply)):
            basis[k, 0], basis[k, 1] = wave.imag, wave.real
        # sin(πk) must be zero, or a column such as sin6 of months would be fitted to its rounding errors.
        basis[np.abs(basis) < 32 * self.order * EPSILON] = 0
        return basis.reshape(2 * self.order, len(angle))
