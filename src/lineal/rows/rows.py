"""A batch of rows as the numbers that a model sees."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lineal.numerics.arrays import Array, Codes, Mask
from lineal.numerics.double_double import to_float
from lineal.numerics.matrix import Matrix

_CELLS_IN_CACHE = 2**16


@dataclass(frozen=True, eq=False)
class Rows:
    """Complete rows. The columns of `joint` are 1, then X without its intercept, then the responses less any offset.

    Its vectors are stored as responses, 1, whole columns, slots, so that `X` and `y` are views.
    """

    joint: Matrix
    responses: int
    intercept: bool
    position: Codes  # Each row's place in its source.
    offset: Array | None
    numbers: Mapping[str, Array]  # The options with a number per row, such as `weights`.
    groups: Mapping[str, Codes]  # Each grouping's codes, by its text.
    effects: tuple[Matrix, ...]  # The columns of each random term.

    def __len__(self) -> int:
        return len(self.position)

    @property
    def X(self) -> Matrix:
        joint, gone = self.joint, int(not self.intercept)
        first = self.responses + gone
        index = joint.index - 1 if gone else joint.index
        return Matrix(joint.vectors[first:], joint.places[first:] - gone, index, joint.width - first)

    @property
    def y(self) -> Array:
        """One row per response, less any offset."""
        return to_float(self.joint.vectors)[: self.responses]

    @property
    def weights(self) -> Array | None:
        return self.numbers.get("weights")

    @property
    def counts(self) -> Array | None:
        return self.numbers.get("counts")

    @property
    def total_weights(self) -> Array | None:
        """What each row counts for in a sum: its weight times its count."""
        weights, counts = self.weights, self.counts
        return weights if counts is None else counts if weights is None else weights * counts

    @property
    def n(self) -> float:
        return len(self) if self.counts is None else float(self.counts.sum())

    def take(self, rows: Codes | Mask | slice) -> Rows:
        if isinstance(rows, slice):
            return self._combine([self], lambda arrays: arrays[0][..., rows])
        places = np.flatnonzero(rows) if rows.dtype == bool else rows
        return self._combine([self], lambda arrays: arrays[0].take(places, axis=-1))

    def split(self, codes: Codes) -> dict[int, Rows]:
        """The rows that have each code. It sorts `joint` in place, a few vectors at a time, which stay in cache."""
        order, sizes, vectors = np.argsort(codes, kind="stable"), np.bincount(codes), to_float(self.joint.vectors)
        step = _CELLS_IN_CACHE // len(order) + 1
        for first in range(0, len(vectors), step):
            vectors[first : first + step] = vectors[first : first + step].take(order, axis=1, mode="clip")
        ordered = replace(self, joint=self.joint.holding(vectors[:0])).take(order)  # All but the vectors.
        ordered = replace(ordered, joint=ordered.joint.holding(vectors))
        ends = np.cumsum(sizes)
        return {k: ordered.view(slice(ends[k] - sizes[k], ends[k])) for k in np.flatnonzero(sizes).tolist()}

    def view(self, part: slice) -> Rows:
        """Unlike `take`, it copies nothing and keeps double-double numbers."""
        return Rows(
            self.joint.take(part),
            self.responses,
            self.intercept,
            self.position[part],
            None if self.offset is None else self.offset[part],
            {name: values[part] for name, values in self.numbers.items()},
            {name: codes[part] for name, codes in self.groups.items()},
            tuple(each.take(part) for each in self.effects),
        )

    @staticmethod
    def join(batches: Sequence[Rows]) -> Rows:
        return batches[0] if len(batches) == 1 else Rows._combine(batches, lambda arrays: np.concatenate(arrays, -1))

    @staticmethod
    def _combine(batches: Sequence[Rows], combine: Any) -> Rows:
        def matrix(each: Sequence[Matrix]) -> Matrix:
            vectors = np.ascontiguousarray(combine([to_float(m.vectors) for m in each]))
            return Matrix(vectors, each[0].places, combine([m.index for m in each]), each[0].width)

        first = batches[0]
        return Rows(
            matrix([rows.joint for rows in batches]),
            first.responses,
            first.intercept,
            combine([rows.position for rows in batches]),
            None if first.offset is None else combine([rows.offset for rows in batches]),
            {name: combine([rows.numbers[name] for rows in batches]) for name in first.numbers},
            {name: combine([rows.groups[name] for rows in batches]) for name in first.groups},
            tuple(matrix(each) for each in zip(*(rows.effects for rows in batches), strict=True)),
        )
