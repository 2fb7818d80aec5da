"""A batch of rows as the numbers that a model sees."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lineal.numerics.arrays import Array, Codes, Mask
from lineal.numerics.double_double import DoubleDouble, Real, to_float
from lineal.numerics.matrix import Matrix

_CELLS_IN_CACHE = 2**16


@dataclass(frozen=True, eq=False)
class Rows:
    """A batch of complete rows.

    The columns of `joint` are 1, then X without its intercept, then `y`. Its vectors are stored in the order y, 1,
    whole columns, slots, so that `X` and `y` are views.

    `y` is what least squares regresses on X: the `response` less any `offset`, unless `reweighted` has put a working
    response there. Likewise `weights` are always the user's prior weights, and `working_weights` those of an iteration.
    """

    joint: Matrix
    responses: int
    intercept: bool
    position: Codes  # Each row's place in its source.
    offset: Array | None
    numbers: Mapping[str, Array]  # The options with a number per row, such as `weights`.
    groups: Mapping[str, Codes]  # Each grouping's codes, by its text.
    effects: tuple[Matrix, ...]  # The columns of each random term.
    observed: Array | None = None  # The responses as they are in the data, where `y` differs from them.
    working_weights: Array | None = None

    def __len__(self) -> int:
        return len(self.position)

    @property
    def X(self) -> Matrix:
        """The design matrix, as a view of `joint`."""
        joint = self.joint
        dropped = 0 if self.intercept else 1  # The column of ones belongs to X only if the model has an intercept.
        first = self.responses + dropped
        index = joint.index - 1 if dropped else joint.index
        return Matrix(joint.vectors[first:], joint.places[first:] - dropped, index, joint.width - first)

    @property
    def y(self) -> Array:
        """The working responses, with a row for each."""
        return to_float(self.joint.vectors)[: self.responses]

    @property
    def response(self) -> Array:
        """The responses as they are in the data, with a row for each."""
        return self.y if self.observed is None else self.observed

    @property
    def weights(self) -> Array | None:
        return self.numbers.get("weights")

    @property
    def counts(self) -> Array | None:
        return self.numbers.get("counts")

    @property
    def counts_or_ones(self) -> Array:
        return np.ones(len(self)) if self.counts is None else np.ascontiguousarray(self.counts)

    @property
    def precisions(self) -> Array | None:
        """The prior weights times the working weights: how precise one row is, whatever its count."""
        return _product(self.weights, self.working_weights)

    @property
    def total_weights(self) -> Array | None:
        """What each row counts for in a sum: its precision times its count."""
        return _product(self.precisions, self.counts)

    @property
    def n(self) -> float:
        return len(self) if self.counts is None else float(self.counts.sum())

    def reweighted(self, working_weights: Array | None, working_response: Array | None = None) -> Rows:
        """These rows with other working weights, and perhaps with a working response as `y`."""
        if working_response is None:
            return replace(self, working_weights=working_weights)
        vectors = _copy(self.joint.vectors)
        vectors[: self.responses] = working_response
        joint = self.joint.holding(vectors)
        return replace(self, joint=joint, observed=self.response, working_weights=working_weights)

    @property
    def is_writable(self) -> bool:
        return bool(to_float(self.joint.vectors).flags.writeable)

    def writable(self) -> Rows:
        """These rows with a `joint` that may be overwritten. It is a copy if they are cached."""
        return self if self.is_writable else replace(self, joint=self.joint.holding(_copy(self.joint.vectors)))

    def read_only(self) -> Rows:
        """These rows with a `joint` that cannot be overwritten by mistake."""
        vectors = to_float(self.joint.vectors).view()
        vectors.flags.writeable = False
        return replace(self, joint=self.joint.holding(vectors))

    def take(self, rows: Codes | Mask | slice) -> Rows:
        if isinstance(rows, slice):
            return self._combine([self], lambda arrays: arrays[0][..., rows])
        places = np.flatnonzero(rows) if rows.dtype == bool else rows
        return self._combine([self], lambda arrays: arrays[0].take(places, axis=-1))

    def split(self, codes: Codes) -> dict[int, Rows]:
        """The rows that have each code. It sorts `joint` in place, a few vectors at a time, which stay in cache."""
        if not self.is_writable:
            return self.writable().split(codes)
        order = np.argsort(codes, kind="stable")
        vectors = to_float(self.joint.vectors)
        step = _CELLS_IN_CACHE // len(order) + 1
        for first in range(0, len(vectors), step):
            vectors[first : first + step] = vectors[first : first + step].take(order, axis=1, mode="clip")
        ordered = replace(self, joint=self.joint.holding(vectors[:0])).take(order)  # All but the vectors.
        ordered = replace(ordered, joint=ordered.joint.holding(vectors))
        sizes = np.bincount(codes)
        ends = np.cumsum(sizes)
        return {k: ordered.view(slice(ends[k] - sizes[k], ends[k])) for k in np.flatnonzero(sizes).tolist()}

    def view(self, part: slice) -> Rows:
        """A run of these rows. Unlike `take`, this copies nothing and keeps double-double numbers."""
        return Rows(
            self.joint.take(part),
            self.responses,
            self.intercept,
            self.position[part],
            None if self.offset is None else self.offset[part],
            {name: values[part] for name, values in self.numbers.items()},
            {name: codes[part] for name, codes in self.groups.items()},
            tuple(each.take(part) for each in self.effects),
            None if self.observed is None else self.observed[:, part],
            None if self.working_weights is None else self.working_weights[part],
        )

    @staticmethod
    def join(batches: Sequence[Rows]) -> Rows:
        return batches[0] if len(batches) == 1 else Rows._combine(batches, lambda arrays: np.concatenate(arrays, -1))

    @staticmethod
    def _combine(batches: Sequence[Rows], combine: Any) -> Rows:
        def matrix(each: Sequence[Matrix]) -> Matrix:
            vectors = np.ascontiguousarray(combine([to_float(m.vectors) for m in each]))
            return Matrix(vectors, each[0].places, combine([m.index for m in each]), each[0].width)

        def optional(each: Sequence[Array | None]) -> Array | None:
            return None if each[0] is None else combine(each)

        first = batches[0]
        return Rows(
            matrix([rows.joint for rows in batches]),
            first.responses,
            first.intercept,
            combine([rows.position for rows in batches]),
            optional([rows.offset for rows in batches]),
            {name: combine([rows.numbers[name] for rows in batches]) for name in first.numbers},
            {name: combine([rows.groups[name] for rows in batches]) for name in first.groups},
            tuple(matrix(each) for each in zip(*(rows.effects for rows in batches), strict=True)),
            optional([rows.observed for rows in batches]),
            optional([rows.working_weights for rows in batches]),
        )


def _product(first: Array | None, second: Array | None) -> Array | None:
    """The product of two kinds of weight, where None stands for ones."""
    if first is None or second is None:
        return second if first is None else first
    return first * second


def _copy(vectors: Real) -> Real:
    if isinstance(vectors, DoubleDouble):
        return DoubleDouble(vectors.high.copy(), vectors.low.copy())
    return vectors.copy()
