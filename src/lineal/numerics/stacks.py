"""Cross-products of many small problems at once. A problem is the first index of each array.

A problem's `gram` is A'WA for A = its rows of `columns` less its `shift`. Column 0 is the constant, and is not shifted.
"""

import numpy as np

from lineal.numerics.arrays import Array, Codes
from lineal.numerics.jit import kernel


@kernel
def add_by_window(
    columns: Array, lows: Array, weights: Array, starts: Codes, stops: Codes, shift: Array, gram: Array, gram_low: Array
) -> None:
    """Fill zeroed arrays for the rows `starts[w]` to `stops[w]`, neither of which may decrease.

    Nothing is subtracted, so a row that has left a window leaves no rounding in it. Windows that share a pivot row are
    each a sum back from it plus a sum on from it, as in van Herk (1992); that takes constant time per row.

    For double-double numbers, `lows` and `gram_low` hold the low parts. For float64 they are empty.
    """
    m = len(columns)
    running, row = np.zeros((2, m, m)), np.zeros((2, m))  # The high parts, then the low.
    first = 0
    while first < len(starts):
        pivot, last = stops[first] - 1, first
        if pivot < starts[first]:
            first += 1
            continue
        while last < len(starts) and starts[last] <= pivot:
            for j in range(1, m):
                shift[last, j] = columns[j, pivot]
            last += 1
        for step in (-1, 1):
            i = pivot if step < 0 else pivot + 1
            for k in range(last - first):
                w = last - 1 - k if step < 0 else first + k
                while starts[w] <= i < stops[w]:
                    if len(lows):
                        for a in range(m):
                            row[0, a], row[1, a] = _plus(columns[a, i], lows[a, i], -shift[w, a], 0.0)
                            high, low = _times(row[0, a], row[1, a], weights[i], 0.0)
                            for b in range(a + 1):
                                more, less = _times(high, low, row[0, b], row[1, b])
                                running[0, a, b], running[1, a, b] = _plus(
                                    running[0, a, b], running[1, a, b], more, less
                                )
                    else:
                        for a in range(m):
                            row[0, a] = columns[a, i] - shift[w, a]
                            high = weights[i] * row[0, a]
                            for b in range(a + 1):
                                running[0, a, b] += high * row[0, b]
                    i += step
                for a in range(m):
                    for b in range(a + 1):
                        if len(lows):
                            high, low = _plus(gram[w, a, b], gram_low[w, a, b], running[0, a, b], running[1, a, b])
                            gram_low[w, a, b] = gram_low[w, b, a] = low
                        else:
                            high = gram[w, a, b] + running[0, a, b]
                        gram[w, a, b] = gram[w, b, a] = high
            for a in range(m):
                for b in range(a + 1):
                    running[0, a, b] = running[1, a, b] = 0.0
        first = last


@kernel
def merge_into(shift: Array, gram: Array, places: Codes, other_shift: Array, other_gram: Array) -> None:
    """Add each other problem to the one at its place. The sum keeps the shift of the heavier."""
    m = shift.shape[1]
    gap, half = np.empty(m), np.empty(m)
    for k in range(len(places)):
        g = places[k]
        moves = gram[g, 0, 0] < other_gram[k, 0, 0]
        weight = min(gram[g, 0, 0], other_gram[k, 0, 0])
        for j in range(m):
            gap[j] = shift[g, j] - other_shift[k, j] if moves else other_shift[k, j] - shift[g, j]
            half[j] = (gram[g, 0, j] if moves else other_gram[k, 0, j]) + gap[j] * weight / 2
            if moves:
                shift[g, j] = other_shift[k, j]
        for a in range(m):
            for b in range(m):
                gram[g, a, b] += other_gram[k, a, b] + (gap[a] * half[b] + gap[b] * half[a])


@kernel
def ranges_by_window(columns: Array, starts: Codes, stops: Codes, low: Array, high: Array) -> None:
    """Take the extremes of each column's rows `starts[w]` to `stops[w]` into column w of `low` and of `high`."""
    for j in range(len(columns)):
        for w in range(len(starts)):
            least, greatest = low[j, w], high[j, w]
            for i in range(np.uint64(starts[w]), np.uint64(stops[w])):  # Unsigned, so that no index is checked.
                least, greatest = min(least, columns[j, i]), max(greatest, columns[j, i])
            low[j, w], high[j, w] = least, greatest


@kernel
def _plus(a: float, a_low: float, b: float, b_low: float) -> tuple[float, float]:
    """The sum of two double-double numbers, as `DoubleDouble` forms it for arrays."""
    total = a + b
    part = total - a
    error = (a - (total - part)) + (b - part) + (a_low + b_low)
    high = total + error
    return high, error - (high - total)


@kernel
def _times(a: float, a_low: float, b: float, b_low: float) -> tuple[float, float]:
    """Their product, likewise."""
    split = 2.0**27 + 1
    a1, b1 = split * a - (split * a - a), split * b - (split * b - b)
    a2, b2, product = a - a1, b - b1, a * b
    return product, ((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2 + (a * b_low + a_low * b)
