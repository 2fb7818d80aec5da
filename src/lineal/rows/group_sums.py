"""Sums of rows within groups, in time linear in the rows however many groups there are."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lineal.numerics.arrays import Array, Codes
from lineal.numerics.matrix import Matrix


@dataclass(eq=False)
class GroupSums:
    """Σ scaleᵢ·xᵢ over each group's rows, for each of several scales.

    Batches wait until they outweigh the table of totals, so that none pays for a table that it would hardly fill.
    """

    shape: tuple[int, int, int]  # Scales, groups, columns.
    waiting: list[tuple[Matrix, Codes, Array]]
    table: Array | None = None

    @staticmethod
    def of(X: Matrix, groups: Codes, size: int, scales: Array) -> GroupSums:
        """`scales` has a row per scale. The arguments must not be written to afterwards."""
        return GroupSums((len(scales), size, X.width), [(X, groups, scales)])._settled()

    def merge(self, later: GroupSums) -> GroupSums:
        if self.table is not None and later.table is not None:
            self.table += later.table
        table = later.table if self.table is None else self.table
        return GroupSums(self.shape, self.waiting + later.waiting, table)._settled()

    def totals(self) -> Array:
        if self.table is None:
            self.table = np.zeros(self.shape)
        while self.waiting:
            X, groups, scales = self.waiting.pop(0)
            for totals, scale in zip(self.table, scales, strict=True):
                X.add_to(totals, groups, scale)
        return self.table

    def _settled(self) -> GroupSums:
        held = sum(len(X) * (len(X.vectors) + len(scales)) for X, _, scales in self.waiting)
        if self.table is not None or held > np.prod(self.shape):
            self.totals()
        return self
