"""A test of each term within each level of other factors, from the marginal means. These are simple effects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from lineal.errors import LinealError, listed
from lineal.formula.syntax import Name
from lineal.inference.anova import f_table
from lineal.inference.averages import Averages, crossed
from lineal.inference.wald import Wald
from lineal.numerics.arrays import Array
from lineal.rows.tally import Tally

_POINTS = 60  # At which a curve is compared with itself.
_NEGLIGIBLE = 1e-9


class JointTests:
    """The terms are the model's, with the columns of `by` taken out of them. Penalised smooths have no such test."""

    def __init__(self, averages: Averages, tally: Tally, by: Sequence[str]) -> None:
        self.averages, self.tally = averages, tally
        predictors = averages.predictors
        by = list(dict.fromkeys(map(predictors.column, by)))
        self.keys, self.size = crossed({name: averages.levels(name) for name in by})
        blocks = [
            (b, predictors.columns(None, [v.node for v in b.variables])) for b in predictors.encoding.fixed.blocks
        ]
        smoothed = {name for block, names in blocks if block.is_smooth for name in names}
        terms: dict[frozenset[str], list[str]] = {}
        for _, names in blocks:
            if (left := [name for name in names if name not in by]) and not smoothed & set(left):
                terms.setdefault(frozenset(left), left)
        if not terms:
            raise LinealError(f"The model has no other term to test within {listed(by)}.")
        self.terms = list(terms.values())
        self.contrasts = [self._differences(names) for names in self.terms]
        self.note = (
            f"Each term is tested within each level of {listed(by)}, with other factors' levels weighed equally and "
            "other numbers at their means."
        )

    @property
    def labels(self) -> pl.DataFrame:
        return pl.DataFrame(self.keys)[np.repeat(np.arange(self.size), len(self.terms))]

    def table(self, wald: Wald) -> dict[str, Any]:
        tested = [_estimable(_independent(each[k]), wald) for k in range(self.size) for each in self.contrasts]
        terms = [":".join(names) for names in self.terms] * self.size
        return f_table(wald, terms, list(map(wald.joint, tested)), list(map(wald.sum_of_squares, tested)))

    def _differences(self, names: Sequence[str]) -> Array:
        """For each level of `by`, the differences of the means along all of these columns at once."""
        values = {name: self._values(name) for name in names}
        width = self.averages.predictors.encoding.fixed.width
        held, size = crossed({name: each.unique(maintain_order=True) for name, each in self.keys.items()} | values)
        means = self.averages.balanced(held, size)[:, :-1].reshape(self.size, *map(len, values.values()), width)
        rounding = 1e-13 * np.abs(means).reshape(-1, width).max(axis=0)
        for axis in range(1, len(names) + 1):
            means = np.delete(means, 0, axis) - means.take([0], axis)
        return np.where(np.abs(means) > rounding, means, 0).reshape(self.size, -1, width)

    def _values(self, name: str) -> pl.Series:
        predictors = self.averages.predictors
        if name in predictors.columns("label"):
            return self.averages.values(name)
        is_straight = all(isinstance(node, Name) for node in predictors.variables if name in node.columns)
        return pl.Series(np.linspace(*self.tally.range_of(name), 2 if is_straight else _POINTS))


def _independent(rows: Array) -> Array:
    """As many of the rows as are independent."""
    from scipy.linalg import qr

    if not rows.any():
        return rows[:0]
    triangle, order = qr((rows / np.abs(rows).max(axis=0).clip(1e-300)).T, mode="r", pivoting=True)
    sizes = np.abs(triangle.diagonal())
    return np.asarray(rows[np.sort(order[: (sizes > _NEGLIGIBLE * sizes[0]).sum()])])


def _estimable(rows: Array, wald: Wald) -> Array:
    """The combinations of the rows that the data determine, which are fewer where a cell is empty."""
    null_space = wald.coefficients.null_space
    if null_space is None or not len(rows) or (whole := wald.estimable(rows)).all():
        return rows
    departures = wald.times(rows[~whole], null_space)
    axes, lengths, _ = np.linalg.svd(departures)
    return np.vstack([rows[whole], axes.T[(lengths > _NEGLIGIBLE * lengths[0]).sum() :] @ rows[~whole]])
