"""A function that the user passes by `functions=`, to be called in a formula."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from lineal.errors import LinealError
from lineal.formula.transforms import Learning, Step, Transform, numbered
from lineal.numerics.arrays import Array
from lineal.numerics.double_double import Real, to_float
from lineal.schema import saved


@saved("user_function", "name function settings named width")
@dataclass(frozen=True, eq=False)
class UserFunction(Transform):
    name: str
    function: Callable[..., Any]
    settings: tuple[Any, ...]
    named: dict[str, Any]
    width: int | None = None  # How many columns it returns; None for a vector.

    def probed(self) -> Learning[Self]:
        """One pass, which finds the width and checks that a row's values depend on that row alone."""
        shape = yield Step(self._shape, self._same_shape)
        return replace(self, width=shape[0] if shape else None)

    @property
    def labels(self) -> tuple[str, ...] | None:
        return None if self.width is None else numbered(self.width)

    def __call__(self, *x: Real) -> Real:
        columns = np.array([to_float(each) for each in x])
        present = np.isfinite(columns).all(axis=0)
        shape = (len(present),) if self.width is None else (self.width, len(present))
        result = np.full(shape, np.nan)
        if present.any():
            values = self._values(columns[:, present])
            self._same_shape(result.shape[:-1], values.shape[:-1])
            result[..., present] = values
        return result

    def _values(self, columns: Array) -> Array:
        rows = columns.shape[1]
        try:
            with np.errstate(all="ignore"):
                values = np.asarray(self.function(*columns.copy(), *self.settings, **self.named), dtype=float)
        except Exception as error:
            raise LinealError(f"{self.name}() failed with {type(error).__name__}: {error}") from error
        if values.ndim not in (1, 2) or len(values) != rows or not values.size:
            raise LinealError(
                f"{self.name}() must return a vector or matrix with a row per row. For {rows:,}, it gave the "
                f"shape {values.shape}."
            )
        return values.T

    def _shape(self, x: Array, counts: Array) -> tuple[int, ...]:
        together = self._values(x)
        size = np.abs(together).max(where=np.isfinite(together), initial=0)
        for row in {int(x[0].argmin()), int(x[0].argmax()), x.shape[1] // 2}:
            alone = self._values(x[:, [row]])[..., 0]
            self._same_shape(together.shape[:-1], alone.shape)
            if not np.allclose(alone, together[..., row], rtol=1e-6, atol=1e-12 * size, equal_nan=True):
                raise self._depends_on_other_rows()
        return together.shape[:-1]

    def _same_shape(self, earlier: tuple[int, ...], later: tuple[int, ...]) -> tuple[int, ...]:
        if earlier != later:
            raise self._depends_on_other_rows()
        return earlier

    def _depends_on_other_rows(self) -> LinealError:
        return LinealError(
            f"What {self.name}() gives for a row depends on the other rows, so predictions would be wrong. "
            "Work out any mean, range or knots beforehand."
        )
