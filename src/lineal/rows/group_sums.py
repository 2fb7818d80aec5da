"""Sums of rows within groups, in time linear in the rows however many groups there are."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lineal.numerics.arrays import Array, Codes
from lineal.numerics.matrix import Matrix
from lineal.numerics.outer_sums import add_outer


@dataclass(eq=False)
class GroupSums:
    """A table of totals by group, which can be merged. The arrays that it is given must not be written to afterwards.

    Batches wait until they outweigh the table, so that none pays for a table that it would hardly fill.
    """

    shape: tuple[int, int, int]
    waiting: list[Callable[[Array], None]]  # Each adds one batch to the table.
    held: int  # About how many numbers wait.
    table: Array | None = None

    @staticmethod
    def of(X: Matrix, groups: Codes, size: int, scales: Array) -> GroupSums:
        """Σ scaleᵢ·xᵢ for each row of `scales`, in a table by scale, group and column."""
        add = functools.partial(_add_scaled, X, groups, scales)
        return GroupSums((len(scales), size, X.width), [add], len(X) * (len(X.vectors) + len(scales)))._settled()

    @staticmethod
    def of_outer_products(left: Array, right: Array, groups: Codes, size: int) -> GroupSums:
        """Σ left[:, i]·right[:, i]', in a table with a matrix for each group."""
        add = functools.partial(_add_outer, left, right, groups)
        return GroupSums((size, len(left), len(right)), [add], left.size * len(right))

    def merge(self, later: GroupSums) -> GroupSums:
        if self.table is not None and later.table is not None:
            self.table += later.table
        table = later.table if self.table is None else self.table
        return GroupSums(self.shape, self.waiting + later.waiting, self.held + later.held, table)._settled()

    def totals(self) -> Array:
        if self.table is None:
            self.table = np.zeros(self.shape)
        while self.waiting:
            self.waiting.pop(0)(self.table)
        self.held = 0
        return self.table

    def _settled(self) -> GroupSums:
        if self.table is not None or self.held > math.prod(self.shape):
            self.totals()
        return self


def _add_scaled(X: Matrix, groups: Codes, scales: Array, table: Array) -> None:
    for totals, scale in zip(table, scales, strict=True):
        X.add_to(totals, groups, scale)


def _add_outer(left: Array, right: Array, groups: Codes, table: Array) -> None:
    add_outer(table, groups, left, right)
