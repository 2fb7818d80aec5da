"""`rbf()`: Gaussian radial basis functions on a grid of centres."""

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
    whole_number,
)
from lineal.numerics.arrays import Array
from lineal.numerics.double_double import Real, to_float
from lineal.schema import saved

_DEFAULT_CENTERS = 5
_FARTHEST = 20.0  # In widths. A basis function is zero beyond it, so that squares do not underflow.


@saved("radial_basis", "centers widths")
@dataclass(frozen=True, eq=False)
class RadialBasis(Transform, function="rbf"):
    """exp(-Σⱼ (xⱼ - cⱼ)² / 2 widthⱼ²) for each c on the grid of the columns' centres."""

    centers: Array  # A row per column.
    widths: Array

    @classmethod
    def learn(cls, dims: int, df: int | None = None, centers: object = None, width: object = None) -> Learning[Self]:
        if centers is None:
            count = whole_number("df", _DEFAULT_CENTERS if df is None else df, 2, MAX_COLUMNS)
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
