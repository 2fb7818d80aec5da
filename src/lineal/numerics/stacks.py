"""Cross-products of many small problems at once, and their solutions. A problem is the first index of each array.

A problem's `gram` is A'WA for A = its rows of `columns` less its `shift`. Column 0 is the constant, and is not shifted.
"""

import numpy as np

from lineal.numerics.arrays import Array, Codes
from lineal.numerics.jit import kernel


@kernel
def add_by_group(columns: Array, weights: Array, codes: Codes, shift: Array, gram: Array) -> None:
    """Fill zeroed arrays, shifting each group to its means. They are measured from a row, so a constant's is exact."""
    m, n = columns.shape
    ends = np.zeros(len(gram) + 1, np.int64)
    for i in range(n):
        ends[codes[i] + 1] += 1
    for g in range(len(gram)):
        ends[g + 1] += ends[g]
    rows = np.empty((n, m + 1))  # In order of group, each with its weight last: then a group's sums stay in cache.
    for i in range(n):
        at = ends[codes[i]]
        ends[codes[i]] += 1
        rows[at, m] = weights[i]
        for j in range(m):
            rows[at, j] = columns[j, i]
    for g in range(len(gram)):
        start, stop = ends[g - 1] if g else 0, ends[g]
        if start == stop:
            continue
        for i in range(start, stop):
            gram[g, 0, 0] += rows[i, m]
        for a in range(1, m):
            total = 0.0
            for i in range(start, stop):
                total += rows[i, m] * (rows[i, a] - rows[start, a])
            centre = shift[g, a] = rows[start, a] + total / gram[g, 0, 0]
            for i in range(start, stop):
                rows[i, a] -= centre
        for i in range(start, stop):
            for a in range(1, m):
                scaled = rows[i, m] * rows[i, a]
                for b in range(a + 1):
                    gram[g, a, b] += scaled * rows[i, b]
    _mirror(gram)


@kernel
def add_by_window(columns: Array, weights: Array, starts: Codes, stops: Codes, shift: Array, gram: Array) -> None:
    """Fill zeroed arrays for the rows `starts[w]` to `stops[w]`, neither of which may decrease.

    Nothing is subtracted, so a row that has left a window leaves no rounding in it. Windows that share a pivot row are
    each a sum back from it plus a sum on from it, as in van Herk (1992); that takes constant time per row.
    """
    m = len(columns)
    running, row = np.zeros((1, m, m)), np.empty(m)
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
        i = pivot
        for w in range(last - 1, first - 1, -1):
            while i >= starts[w]:
                _add_row(columns, i, weights[i], shift, w, running, 0, row)
                i -= 1
            _add_running(running, gram, w, w == first)
        i = pivot + 1
        for w in range(first, last):
            while i < stops[w]:
                _add_row(columns, i, weights[i], shift, w, running, 0, row)
                i += 1
            _add_running(running, gram, w, w == last - 1)
        first = last
    _mirror(gram)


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
def widen_ranges(lows: Array, highs: Array, codes: Codes, low: Array, high: Array) -> None:
    """Take the i-th column of `lows` and of `highs` into column `codes[i]` of `low` and of `high`."""
    for j in range(len(lows)):
        for i in range(len(codes)):
            g = np.uint64(codes[i])  # Unsigned, so that no code checks for an index from the end.
            low[j, g], high[j, g] = min(low[j, g], lows[j, i]), max(high[j, g], highs[j, i])


@kernel
def solve_each(gram: Array, r_inverse: Array, beta: Array, products: Array) -> None:
    """Regress the last columns on the first p by Cholesky's method. A singular problem gets NaN or infinity."""
    m, p = gram.shape[1], r_inverse.shape[1]
    R = np.empty((m, m))
    for g in range(len(gram)):
        for a in range(m):  # The factor R, and then the residuals' cross-products.
            for b in range(a, m):
                rest = gram[g, a, b]
                for c in range(min(a, p)):
                    rest -= R[c, a] * R[c, b]
                if a >= p:
                    products[g, a - p, b - p] = products[g, b - p, a - p] = rest
                else:
                    R[a, b] = np.sqrt(rest) if a == b else rest / R[a, a]
        for b in range(m):  # Back substitution, for the columns of R⁻¹ and then of β.
            for a in range(min(b, p - 1), -1, -1):
                rest = R[a, b] if b >= p else 1.0 if a == b else 0.0
                for c in range(a + 1, min(b + 1, p)):
                    rest -= R[a, c] * (beta[g, c, b - p] if b >= p else r_inverse[g, c, b])
                if b >= p:
                    beta[g, a, b - p] = rest / R[a, a]
                else:
                    r_inverse[g, a, b] = rest / R[a, a]


@kernel
def _add_row(columns: Array, i: int, weight: float, shift: Array, s: int, gram: Array, g: int, row: Array) -> None:
    for a in range(len(row)):
        row[a] = columns[a, i] - shift[s, a]
        scaled = weight * row[a]
        for b in range(a + 1):
            gram[g, a, b] += scaled * row[b]


@kernel
def _add_running(running: Array, gram: Array, w: int, is_last: bool) -> None:
    """Add the running sums to window w's, and clear them if it is the last to need them."""
    for a in range(gram.shape[1]):
        for b in range(a + 1):
            gram[w, a, b] += running[0, a, b]
            if is_last:
                running[0, a, b] = 0.0


@kernel
def _mirror(gram: Array) -> None:
    for g in range(len(gram)):
        for a in range(gram.shape[1]):
            for b in range(a):
                gram[g, b, a] = gram[g, a, b]
