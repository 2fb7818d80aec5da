"""The four cubic B-splines that are not zero at a point, and the cross-products of rows that hold such fours.

Each has a NumPy form for a few rows, where loading Numba would take longer than the work, and a kernel for many.
"""

import numpy as np

from lineal.numerics.arrays import Array, Codes
from lineal.numerics.jit import kernel

MANY_ROWS = 2**13
_CELLS = 2048  # A table of this many equal cells tells where to start looking for a point's piece.


def piece_polynomials(knots: Array) -> Array:
    """Entry [i, p, j] multiplies tᵖ in B-spline i + j, where t goes from 0 to 1 between knots i and i + 1.

    It follows from de Boor's (1972) recurrence, applied to polynomials. The boundary knots count four times.
    """
    pieces, padded, widths = len(knots) - 1, np.pad(knots, 3, mode="edge"), np.diff(knots)[:, None]
    values = [np.tile([1.0, 0, 0, 0], (pieces, 1))]
    for order in range(1, 4):
        carried = np.zeros((pieces, 4))
        for j in range(order):
            low, high = (padded[start : start + pieces, None] for start in (4 + j - order, 4 + j))
            share = values[j] / (high - low)
            rising = share * (knots[:-1, None] - low) + widths * np.roll(share, 1, axis=1)
            values[j], carried = carried + values[j] - rising, rising
        values.append(carried)
    return np.stack(values, axis=2)


def cubic_b_splines(x: Array, knots: Array, polynomials: Array) -> tuple[Array, Codes]:
    """Four rows of values, and the number of the first of those B-splines. Beyond the boundary they are straight."""
    if len(x) >= MANY_ROWS:
        values, first = np.empty((4, len(x))), np.empty(len(x), dtype=np.int64)
        starts = np.searchsorted(knots[1:-1], np.linspace(knots[0], knots[-1], _CELLS + 1))
        _evaluate(np.ascontiguousarray(x, float), knots, polynomials, starts, values, first)
        return values, first
    first = np.searchsorted(knots[1:-1], x, side="right")
    t = (x - knots[first]) / np.diff(knots)[first]
    inside, (a, b, c, d) = t.clip(0, 1), polynomials[first].transpose(1, 2, 0)
    return a + inside * (b + inside * (c + inside * d)) + (t - inside) * (b + inside * (2 * c + 3 * inside * d)), first


@kernel
def _evaluate(x: Array, knots: Array, polynomials: Array, starts: Codes, values: Array, first: Codes) -> None:
    last, scale = len(knots) - 2, _CELLS / (knots[-1] - knots[0])
    for i in range(len(x)):
        cell = (x[i] - knots[0]) * scale
        piece = starts[int(min(cell, _CELLS))] if cell > 0 else 0
        while piece < last and x[i] >= knots[piece + 1]:
            piece += 1
        first[i] = piece
        at = np.uint64(piece)
        t = (x[i] - knots[at]) / (knots[piece + 1] - knots[at])
        inside = min(max(t, 0.0), 1.0)
        beyond = t - inside
        linear, square = inside + beyond, inside * (inside + 2 * beyond)
        cube = inside * inside * (inside + 3 * beyond)
        for j in range(4):
            values[j, i] = (
                polynomials[at, 0, j]
                + linear * polynomials[at, 1, j]
                + square * polynomials[at, 2, j]
                + cube * polynomials[at, 3, j]
            )
