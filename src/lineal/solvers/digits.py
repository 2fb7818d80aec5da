"""The one owner of the question "are there enough digits?", and of reading the rows again when there are not."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from lineal.rows.stream import RowStream
from lineal.solvers.moments import Moments, moments_of
from lineal.solvers.refinement import refined

T = TypeVar("T")


def with_enough_digits(
    stream: RowStream, moments: Moments, solve: Callable[[Moments], T | None], *, refine: bool = True
) -> tuple[T, Moments]:
    """The answer of `solve` from the cheapest moments that hold enough digits for it, and those moments.

    Cross-products square the condition number, so float64 `moments` may be too coarse. `solve` says so by returning
    None. The rows are then read again: in float64, to `refine` the moments, or, where that will not do, in
    double-double arithmetic. Either gives moments that are `is_extended`, and for those `solve` must answer.
    """
    answer = solve(moments)
    if answer is None:
        better = refined(moments, stream) if refine else None
        moments = better or moments_of(stream, extended=True)
        answer = solve(moments)
    assert answer is not None
    return answer, moments
