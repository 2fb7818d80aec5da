"""M = LL' for a matrix with a sparse head and a dense tail: its determinant, solutions and chosen entries of M⁻¹."""

from __future__ import annotations

from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from lineal.lazy import cached_property
from lineal.numerics.arrays import Array, Codes
from lineal.numerics.elimination import Pattern
from lineal.numerics.jit import kernel, reordering_kernel

_CELLS_A_SOLVE = 2**22


class Cholesky:
    """The Cholesky factor of M, made in the place of its `values`, which are laid out as the pattern says.

    It raises LinAlgError unless M is positive definite.
    """

    def __init__(self, pattern: Pattern, values: Array) -> None:
        self.pattern = pattern
        self.values = values
        if pattern.head:
            queues, work = np.full((3, len(pattern.order)), -1), np.empty(len(pattern.order))
            for start, stop in pairwise(pattern.cuts):
                _eliminate(pattern.starts, pattern.rows, values, queues, work, start, stop)
        failed = 0
        if pattern.tail:
            _, failed = lapack().dpotrf(self._tail(values), lower=1, clean=0, overwrite_a=1)
        pivots = values[pattern.diagonal]
        if failed or not pivots.min() > 0:
            raise np.linalg.LinAlgError
        self.log_determinant = 2 * float(np.log(pivots).sum())

    def solve(self, B: Array) -> Array:
        """M⁻¹B."""
        pattern = self.pattern
        if not pattern.head:
            return np.ascontiguousarray(lapack().dpotrs(self._tail(self.values), B, lower=1)[0])
        B = B.copy()
        _substitute(pattern.starts, pattern.rows, self.values, pattern.order, B, True)
        if pattern.tail:
            last = pattern.order[pattern.head :]
            B[last] = lapack().dpotrs(self._tail(self.values), B[last], lower=1)[0]
        _substitute(pattern.starts, pattern.rows, self.values, pattern.order, B, False)
        return B

    @cached_property
    def inverse(self) -> Array:
        """The entries of M⁻¹ that lie in the pattern."""
        pattern, inverse = self.pattern, self.values.copy()
        if pattern.tail:
            lapack().dpotri(self._tail(inverse), lower=1, overwrite_c=1)
        for stop, start in pairwise(reversed(pattern.cuts)):
            _invert(pattern.starts, pattern.rows, self.values, inverse, pattern.tail, start, min(stop, pattern.head))
        return inverse

    def inverse_at(self, i: Codes, j: Codes) -> Array:
        """Any entries of M⁻¹. Those outside the pattern cost a solution for each distinct j."""
        i, j = np.broadcast_arrays(i, j)
        places = self.pattern.find(i, j)
        entries, outside = self.inverse[places], places < 0
        if outside.any():
            i, j = sorted((i[outside], j[outside]), key=lambda each: -len(np.unique(each)))
            columns, which = np.unique(j, return_inverse=True)
            size, found = len(self.pattern.order), np.empty(len(i))
            step = max(_CELLS_A_SOLVE // size, 1)
            for start in range(0, len(columns), step):
                units = np.equal.outer(np.arange(size), columns[start : start + step]).astype(float)
                here = which // step == start // step
                found[here] = self.solve(units)[i[here], which[here] - start]
            entries[outside] = found
        return entries

    def _tail(self, values: Array) -> Array:
        return values[len(self.pattern.rows) :].reshape(self.pattern.tail, -1).T


@cache
def lapack() -> Any:
    """SciPy's wrappers, which for a small matrix take a third of the time of NumPy's."""
    from scipy.linalg import lapack

    return lapack


@reordering_kernel
def _eliminate(starts: Codes, rows: Codes, values: Array, queues: Codes, work: Array, start: int, stop: int) -> None:
    """Left-looking Cholesky (George and Liu 1981): column j is M[j:, j] - Σᵢ L[j:, i] L[j, i], over its root pivot.

    Each finished column waits in the queue of the next row that it has. The tail is left as its Schur complement.
    Unsigned indices spare the inner loops a test for negative ones.
    """
    head = len(starts) - 1
    for j in range(start, stop):
        target, shift = values, starts[head] + (j - head) * (len(work) - head) - head
        if j < head:
            target, shift = work, 0
            for p in range(starts[j], starts[j + 1]):
                work[rows[p]] = values[p]
        i = queues[0, j]
        while i >= 0:
            following, at, end = queues[1, i], queues[2, i], starts[i + 1]
            multiplier = values[at]
            for r in range(np.uint64(at), np.uint64(end)):
                target[np.uint64(shift + rows[r])] -= multiplier * values[r]
            if at + 1 < end:
                queues[1, i], queues[2, i] = queues[0, rows[at + 1]], at + 1
                queues[0, rows[at + 1]] = i
            i = following
        if j < head:
            at, end, scale = starts[j], starts[j + 1], 1 / np.sqrt(work[j])
            for p in range(at, end):
                values[p] = work[rows[p]] * scale
            if at + 1 < end:
                queues[1, j], queues[2, j] = queues[0, rows[at + 1]], at + 1
                queues[0, rows[at + 1]] = j


@reordering_kernel
def _invert(starts: Codes, rows: Codes, values: Array, inverse: Array, tail: int, start: int, stop: int) -> None:
    """Takahashi's recurrence for S = M⁻¹ (Takahashi, Fagan and Chen 1973), from the last column back.

    Below the diagonal, S[r, j] = -Σₜ S[r, t] L[t, j] / L[j, j].
    """
    head = len(starts) - 1
    for j in range(stop - 1, start - 1, -1):
        top, end = starts[j], starts[j + 1]
        for p in range(top, end):
            inverse[p] = 0.0
        pivot, diagonal = values[top], 1.0
        for p in range(top + 1, end):
            t, multiplier = rows[p], values[p]
            if t >= head:
                at = starts[head] + (t - head) * tail - head
                total = inverse[p] + inverse[at + t] * multiplier
                for r in range(np.uint64(p + 1), np.uint64(end)):
                    entry = inverse[np.uint64(at + rows[r])]
                    total += entry * values[r]
                    inverse[r] += entry * multiplier
            else:
                at = starts[t]
                total = inverse[p] + inverse[at] * multiplier
                for s in range(p + 1, end):
                    while rows[at] != rows[s]:
                        at += 1
                    total += inverse[at] * values[s]
                    inverse[s] += inverse[at] * multiplier
            inverse[p] = -total / pivot
            diagonal += total * multiplier
        inverse[top] = diagonal / (pivot * pivot)


@kernel
def _substitute(starts: Codes, rows: Codes, values: Array, order: Codes, B: Array, forward: bool) -> None:
    """The head's part of B ← L⁻¹B, or of B ← L⁻ᵀB."""
    head, m = len(starts) - 1, B.shape[1]
    for step in range(head):
        j = step if forward else head - 1 - step
        pivot_row, scale = np.uint64(order[j]), 1 / values[starts[j]]
        if forward:
            for c in range(m):
                B[pivot_row, c] *= scale
        for p in range(starts[j] + 1, starts[j + 1]):
            other, multiplier = np.uint64(order[rows[p]]), values[p]
            target, source = (other, pivot_row) if forward else (pivot_row, other)
            for c in range(m):
                B[target, c] -= multiplier * B[source, c]
        if not forward:
            for c in range(m):
                B[pivot_row, c] *= scale
