"""The cross-products of [1, X, y]: the one summary behind least squares, ridge, lasso, Bayes and PLS."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from lineal.errors import LinealError
from lineal.numerics.arrays import Array, Codes
from lineal.numerics.double_double import DoubleDouble, Real, to_double_double, to_float
from lineal.rows.rows import Rows
from lineal.rows.stream import RowStream
from lineal.runtime.memory import require_memory
from lineal.schema import saved

MAX_COLUMNS = 10_000
LEAST_SQUARE, GREATEST_SQUARE = 1e-270, 1e270  # The range of a column's sum of squares that is safe to work with.
_SAMPLE = 64  # About so many rows give the shift of an unweighted batch.


class System(NamedTuple):
    """The cross-products of [X, y] - `center`, and the length of each column before it was centred."""

    gram: Real
    center: Array
    lengths: Array


@saved("moments", "n log_weights shift gram float_lengths")
@dataclass(frozen=True, eq=False)
class Moments:
    """The weighted cross-products of some rows, which can be merged with those of others.

    `gram` is A'WA for A = `Rows.joint` - `shift`. Shifting the columns to near their means keeps their digits.
    """

    n: float
    log_weights: float  # Σ log w, a constant in the likelihood.
    shift: Array
    gram: Real
    # Where part of a double-double `gram` was summed in float64: the length of each shifted column's share in that.
    float_lengths: Array | None = None

    @staticmethod
    def of(rows: Rows, *, overwrite: bool = False) -> Moments:
        """The moments of one batch. With `overwrite`, rows that are not cached may be left shifted, to save a copy."""
        joint, weights = rows.joint, rows.total_weights
        whole = to_float(joint.vectors)[: len(joint.places)]
        sample = whole[:, :: len(rows) // _SAMPLE + 1]
        first = sample[:, :1]  # Measuring from a value of its own makes the shift of a constant column exact.
        if weights is None or not (weight := weights.sum()):  # Working weights may all be zero in a batch.
            centre = first[:, 0] + (sample - first).sum(axis=1) / sample.shape[1]
        else:
            centre = first[:, 0] + (whole - first) @ weights / weight
        shift = np.zeros(joint.width)
        shift[joint.places] = centre
        shift[0] = 0.0
        if overwrite and rows.is_writable and not isinstance(joint.vectors, DoubleDouble):
            whole -= shift[joint.places, None]
        else:
            joint = joint.shifted(shift)
        log_weights = 0.0
        if (precisions := rows.precisions) is not None:
            logs = np.log(np.where(precisions > 0, precisions, 1.0))  # A row with no weight has no density.
            log_weights = float(np.sum(logs if rows.counts is None else logs * rows.counts))
        return Moments(rows.n, log_weights, shift, joint.gram(weights))

    def merge(self, other: Moments) -> Moments:
        """The moments of both sets of rows, about the shift of the one with more weight."""
        heavy, light = (self, other) if self.weight >= other.weight else (other, self)
        gram = light.about(heavy.shift).gram
        gram += heavy.gram
        lengths = [each.float_lengths for each in (self, other) if each.float_lengths is not None]
        float_lengths = np.linalg.norm(lengths, axis=0) if lengths else None
        return Moments(self.n + other.n, self.log_weights + other.log_weights, heavy.shift, gram, float_lengths)

    def extended(self) -> Moments:
        """These float64 moments as double-double numbers, with a record that they are no more accurate than before."""
        lengths = np.sqrt(np.maximum(to_float(self.gram).diagonal(), 0))
        return replace(self, gram=to_double_double(self.gram), float_lengths=lengths)

    def about(self, shift: Array) -> Moments:
        """The same rows with another shift."""
        gram = self.gram
        gap = (to_double_double(self.shift) if isinstance(gram, DoubleDouble) else self.shift) - shift
        sums = gram[0] + gap * gram[0, 0] * 0.5
        if not isinstance(gram, DoubleDouble):
            moved = np.array([gap, sums]).T @ np.array([sums, gap])
            moved += gram
            return replace(self, shift=shift, gram=moved)
        half = gap[:, None] * sums[None, :]
        return replace(self, shift=shift, gram=half + half.T + gram)

    def system(self, intercept: bool) -> System:
        """The normal equations of a model. Without an intercept the constant is left out, and nothing is centred."""
        if intercept:
            return System(self.gram, self.shift, self.lengths)
        raw = self.about(np.zeros(len(self.shift)))
        return System(raw.gram[1:, 1:], raw.shift[1:], raw.lengths[1:])

    def placed(self, places: Codes, width: int) -> Moments:
        """These moments as part of a wider design whose other columns are zero in these rows."""
        shift = np.zeros(width)
        zeros = np.zeros((width, width))
        gram: Any = to_double_double(zeros) if isinstance(self.gram, DoubleDouble) else zeros
        shift[places] = self.shift
        gram[np.ix_(places, places)] = self.gram
        float_lengths = None
        if self.float_lengths is not None:
            float_lengths = np.zeros(width)
            float_lengths[places] = self.float_lengths
        return replace(self, shift=shift, gram=gram, float_lengths=float_lengths)

    def require_in_range(self) -> None:
        squares = to_float(self.gram).diagonal().tolist()
        if not all(LEAST_SQUARE < abs(square) < GREATEST_SQUARE for square in squares if square):
            raise LinealError("A product of columns is too large or too small to square. Rescale the columns.")

    @property
    def is_extended(self) -> bool:
        """Whether the cross-products are double-double numbers."""
        return isinstance(self.gram, DoubleDouble)

    @property
    def weight(self) -> float:
        return float(to_float(self.gram)[0, 0])

    @property
    def mean(self) -> Array:
        """The weighted mean of each column of `Rows.joint`."""
        mean: Array = self.shift + to_float(self.gram)[0] / self.weight
        return mean

    @property
    def scatter(self) -> Array:
        """The cross-products about the means. The constant's row and column are zero."""
        gram = self.gram
        scatter = gram[0][:, None] * (-gram[0] / gram[0, 0])[None, :]
        scatter += gram
        return to_float(scatter)

    @property
    def lengths(self) -> Array:
        """Each column's weighted length, without the shift."""
        gram = to_float(self.gram)
        return np.sqrt(np.maximum(gram.diagonal() + self.shift * (2 * gram[0] + self.shift * gram[0, 0]), 0))


def moments_of(stream: RowStream, *, extended: bool = False) -> Moments:
    """The moments of all rows, from one pass."""
    require_cross_products(stream, copies=40 if extended else 10)
    moments = stream.reduce(lambda rows: Moments.of(rows, overwrite=True), Moments.merge, extended=extended)
    moments.require_in_range()
    return moments


def require_cross_products(stream: RowStream, copies: int) -> None:
    """Refuse a design too wide for `copies` square matrices."""
    layout = stream.encoding.fixed
    layout.refuse_beyond(MAX_COLUMNS)
    advice = "Use fewer columns, or absorb= for a factor with many levels."
    require_memory(8 * copies * layout.width**2, f"A design of {layout.width:,} columns", advice)
