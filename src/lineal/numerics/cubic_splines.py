"""The four cubic B-splines that are not zero at a point, and sums over rows that hold such fours.

Each has a NumPy form for a few rows, where loading Numba would take longer than the work, and a kernel for many.
"""

import numpy as np

from lineal.lazy import cached_property
from lineal.numerics.arrays import Array, Codes
from lineal.numerics.jit import kernel, reordering_kernel

MANY_ROWS = 2**12
_CELLS = 2048  # A table of this many equal cells tells where to start looking for a point's piece.


def piece_polynomials(knots: Array) -> Array:
    """Entry [i, p, j] multiplies tᵖ in B-spline i + j, where t goes from 0 to 1 between knots i and i + 1.

    It follows from de Boor's (1972) recurrence, applied to polynomials. The boundary knots count four times.
    """
    pieces = len(knots) - 1
    padded = knots.take(np.arange(-3, len(knots) + 3), mode="clip")
    widths = np.diff(knots)[:, None]
    values = [np.tile([1.0, 0, 0, 0], (pieces, 1))]
    for order in range(1, 4):
        carried = np.zeros((pieces, 4))
        for j in range(order):
            low, high = (padded[start : start + pieces, None] for start in (4 + j - order, 4 + j))
            share = values[j] / (high - low)
            rising = share * (knots[:-1, None] - low) + widths * share[:, [3, 0, 1, 2]]
            values[j], carried = carried + values[j] - rising, rising
        values.append(carried)
    return np.stack(values, axis=2)


class CubicBSplines:
    """The cubic B-splines on some knots. Beyond the boundary they are straight."""

    def __init__(self, knots: Array) -> None:
        self.knots, self.polynomials = knots, piece_polynomials(knots)

    @cached_property
    def _starts(self) -> Codes:
        knots = self.knots
        return np.searchsorted(knots[1:-1], np.linspace(knots[0], knots[-1], _CELLS + 1)).astype(np.uint64)

    def __call__(self, x: Array) -> tuple[Array, Codes]:
        """Four rows of values, and the number of the first of those B-splines."""
        knots = self.knots
        if len(x) >= MANY_ROWS:
            values, first = np.empty((4, len(x))), np.empty(len(x), dtype=np.int64)
            _evaluate(np.ascontiguousarray(x, float), knots, self.polynomials.ravel(), self._starts, values, first)
            return values, first
        first = np.searchsorted(knots[1:-1], x, side="right")
        t = (x - knots[first]) / np.diff(knots)[first]
        inside = t.clip(0, 1)
        a, b, c, d = self.polynomials[first].transpose(1, 2, 0)
        slope = b + inside * (2 * c + 3 * inside * d)
        return a + inside * (b + inside * (c + inside * d)) + (t - inside) * slope, first


@reordering_kernel
def _evaluate(x: Array, knots: Array, polynomials: Array, starts: Codes, values: Array, first: Codes) -> None:
    one, low = np.uint64(1), knots[0]  # Unsigned, so that no index is checked for its sign.
    last, scale = np.uint64(len(knots) - 2), _CELLS / (knots[-1] - low)
    for i in range(len(x)):
        cell = (x[i] - low) * scale
        piece = starts[np.uint32(min(cell, _CELLS) if cell > 0 else 0)]
        while piece < last and x[i] >= knots[piece + one]:
            piece += one
        first[i] = piece
        values[0, i] = (x[i] - knots[piece]) / (knots[piece + one] - knots[piece])
    for i in range(len(x)):
        t = values[0, i]
        inside = min(max(t, 0.0), 1.0)
        square, cube = inside * (2 * t - inside), inside * inside * (3 * t - 2 * inside)
        for j in range(4):
            at = 16 * first[i] + j
            constant, linear = polynomials[np.uint64(at)], polynomials[np.uint64(at + 4)]
            bend = square * polynomials[np.uint64(at + 8)] + cube * polynomials[np.uint64(at + 12)]
            values[j, i] = constant + t * linear + bend


def find_bands(index: Codes) -> list[int]:
    """The first of each four slots of a `Matrix` whose columns are neighbours in every row."""
    starts, slot = [], 0
    while slot + 4 <= len(index):
        if (np.diff(index[slot : slot + 4, 0]) == 1).all() and _is_band(np.ascontiguousarray(index[slot : slot + 4])):
            starts.append(slot)
            slot += 3
        slot += 1
    return starts


def band_products(values: Array, first: Codes, others: Array, columns: Codes, width: int) -> Array:
    """The cross-products of some bands with each other and with `others`, which are in these `columns`.

    Band b has four rows of `values` from 4b, and starts in the columns `first`[b].
    """
    half = np.zeros((width, width))
    values, others = np.ascontiguousarray(values), np.ascontiguousarray(others)
    _add_bands(half, values, np.ascontiguousarray(first), others, np.ascontiguousarray(columns))
    return half + half.T


@kernel
def _is_band(index: Codes) -> bool:
    gaps = 0
    for j in range(1, 4):
        for i in range(index.shape[1]):
            gaps |= index[j, i] - index[0, i] - j
    return gaps == 0


@reordering_kernel
def _add_bands(half: Array, values: Array, first: Codes, others: Array, columns: Codes) -> None:
    flat, width = half.reshape(-1), len(half)
    one, two, three = np.uint64(1), np.uint64(2), np.uint64(3)  # Unsigned, so that no index is checked for its sign.
    for i in range(values.shape[1]):
        for b in range(len(first)):
            start = first[b, i]
            v0, v1, v2, v3 = values[4 * b, i], values[4 * b + 1, i], values[4 * b + 2, i], values[4 * b + 3, i]
            for j in range(len(others)):
                at, scale = np.uint64(columns[j, i] * width + start), others[j, i]
                flat[at] += scale * v0
                flat[at + one] += scale * v1
                flat[at + two] += scale * v2
                flat[at + three] += scale * v3
            for a in range(b + 1):
                corner, share = first[a, i] * width + start, 0.5 if a == b else 1.0
                for j in range(4):
                    at, scale = np.uint64(corner + j * width), share * values[4 * a + j, i]
                    flat[at] += scale * v0
                    flat[at + one] += scale * v1
                    flat[at + two] += scale * v2
                    flat[at + three] += scale * v3


def bin_sums(values: Array, first: Codes, figures: Array, size: int, cuts: int) -> Array:
    """The sums of scores, of their squares and of weights, in `cuts` bins for each of `size` first columns.

    A row's bin comes from the centre of gravity of its four `values`, and their sum multiplies its score.
    """
    sums = np.zeros((size * cuts, 3))
    _add_to_bins(sums, values, first, figures, cuts)
    return sums.T.reshape(3, size, cuts)


@reordering_kernel
def _add_to_bins(sums: Array, values: Array, first: Codes, figures: Array, cuts: int) -> None:
    for i in range(len(first)):
        total = values[0, i] + values[1, i] + values[2, i] + values[3, i]
        if total != 0:
            centre = (values[1, i] + 2 * values[2, i] + 3 * values[3, i]) / total * (cuts / 4)
            at = np.uint64(first[i] * cuts + min(max(int(centre), 0), cuts - 1))
            sums[at, 0] += figures[0, i] * total
            sums[at, 1] += figures[1, i] * total * total
            sums[at, 2] += figures[2, i] * total * total


def add_slots(total: Array, values: Array, index: Codes, coef: Array) -> None:
    """Add to each row's `total` the `values` of its slots times their columns' coefficients."""
    if len(total) >= MANY_ROWS and len(index):
        _add_slots(total, np.ascontiguousarray(values), np.ascontiguousarray(index), np.ascontiguousarray(coef))
    else:
        total += np.einsum("ij,ij->j", values, coef[index])


@reordering_kernel
def _add_slots(total: Array, values: Array, index: Codes, coef: Array) -> None:
    for slot in range(len(index)):
        for i in range(len(total)):
            total[i] += values[slot, i] * coef[np.uint64(index[slot, i])]
