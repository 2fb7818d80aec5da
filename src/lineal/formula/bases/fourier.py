"""`fourier()`: a basis of sines and cosines, for a periodic effect."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Self

import numpy as np

from lineal.formula.transforms import (
    MAX_COLUMNS,
    Learning,
    Transform,
    numbered,
    positive,
    ranges,
    require_one_column,
    whole_number,
)
from lineal.numerics.arrays import EPSILON
from lineal.numerics.double_double import Real, to_float
from lineal.schema import saved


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
        turn = np.exp(1j * angle)  # Its k-th power is cos(k·angle) + i sin(k·angle).
        basis = np.empty((self.order, 2, len(angle)))
        for k, wave in enumerate(itertools.accumulate([turn] * self.order, np.multiply)):
            basis[k, 0], basis[k, 1] = wave.imag, wave.real
        # sin(πk) must be zero, or a column such as sin6 of months would be fitted to its rounding errors.
        basis[np.abs(basis) < 32 * self.order * EPSILON] = 0
        return basis.reshape(2 * self.order, len(angle))
