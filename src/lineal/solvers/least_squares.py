"""Weighted least squares, to all the digits that the data determine.

One pass over the rows gives the cross-products of [X, y], and Cholesky's method solves the normal equations
X'WXβ = X'Wy. That is quick, but it squares the condition number. So the solver climbs a ladder, and stops at the first
step whose error is small enough:

1. Solve in float64, and estimate the error of the answer (`normal_equations.py`).
2. If some columns look dependent, leave them out, and confirm that in a pass over the rows.
3. Form the cross-products to 22 digits, in one more float64 pass (`refinement.py`).
4. Form them in double-double arithmetic, which has 32 digits. `extended.py` solves from these or the last.

Most fits stop at the first step. `digits.py` reads the rows again, and `rank.py` decides what can be estimated.
"""

from __future__ import annotations

import numpy as np

from lineal.formula.encoding import Encoding
from lineal.numerics.double_double import to_float
from lineal.rows.stream import RowStream
from lineal.solvers.digits import with_enough_digits
from lineal.solvers.extended import solve_extended
from lineal.solvers.moments import Moments, moments_of
from lineal.solvers.normal_equations import GRAM_ERROR, solve_in_float
from lineal.solvers.rank import dependencies
from lineal.solvers.solution import Solution

__all__ = ["Solution", "column_space", "dependencies", "least_squares", "rests_on_rounding", "solve", "with_new_rows"]


def least_squares(stream: RowStream, moments: Moments | None = None) -> tuple[Solution, Moments]:
    """Regress every response on X, with the rows' total weights. Columns that cannot be estimated get a notice.

    Give the stream's `moments` if an earlier pass found them. Those that are returned have enough digits for the fit.
    """
    return _climb(stream, moments or moments_of(stream), columns_only=False)


def column_space(stream: RowStream, moments: Moments | None = None) -> Solution:
    """The rank and an orthonormal basis of X, for a model that fits y in its own way. `coef` may have few digits."""
    return _climb(stream, moments or moments_of(stream), columns_only=True)[0]


def _climb(stream: RowStream, moments: Moments, columns_only: bool) -> tuple[Solution, Moments]:
    def attempt(moments: Moments) -> Solution | None:
        if moments.is_extended:
            return solve_extended(moments, stream.encoding, stream)
        return solve_in_float(moments, stream.encoding, stream, columns_only=columns_only)

    solution, moments = with_enough_digits(stream, moments, attempt)
    for sentence in dependencies(solution, stream.encoding):
        stream.notice(sentence)
    return solution, moments


def solve(moments: Moments, encoding: Encoding) -> Solution | None:
    """Least squares from the moments alone, or None where their float64 sums hold too few digits."""
    if moments.is_extended:
        return solve_extended(moments, encoding)
    return solve_in_float(moments, encoding)


def with_new_rows(moments: Moments, stream: RowStream, later: Moments) -> Moments:
    """The moments of earlier rows merged with `later`, those of the stream, in enough digits for `solve`.

    The earlier sums were good enough for the earlier rows, so it is the new rows that may need to be read again.
    """
    merged = moments.merge(later)
    if merged.is_extended or solve(merged, stream.encoding) is not None:
        return merged
    return moments.extended().merge(moments_of(stream, extended=True))


def rests_on_rounding(moments: Moments, encoding: Encoding) -> bool:
    """Whether the rounding of earlier float64 sums leaves the solution fewer than eight digits."""
    if moments.float_lengths is None:
        return False
    r_inverse = to_float(solve_extended(moments, encoding).r_inverse)
    lengths = moments.float_lengths[int(not encoding.fixed.intercept) :][: len(r_inverse)]
    return bool(GRAM_ERROR * np.square(lengths @ np.abs(r_inverse)).max(initial=0) > 1e-8)
