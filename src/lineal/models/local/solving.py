"""The local fits at many queries: by the fastest method that is accurate at each, on several threads."""

from __future__ import annotations

import numpy as np

from lineal.numerics.arrays import Array, Codes
from lineal.numerics.smoothing.blocks import Blocks
from lineal.numerics.smoothing.condensing import QueryRange, condensed
from lineal.numerics.smoothing.gaussian import GaussianLine
from lineal.numerics.smoothing.rotations import rotated
from lineal.numerics.smoothing.sums import NOISE, Method, SmoothingProblem, slices
from lineal.numerics.smoothing.triangles import LocalFits, factorised, fill, is_accurate
from lineal.numerics.smoothing.tricube import TricubeLine
from lineal.runtime.threads import in_parallel

_FEW_SITES = 48  # In a window of no more, rotations are the fastest method too.
_CELLS = 2**17


def solve(
    problem: SmoothingProblem, queries: Array, wanted: int, threads: int | None, leave_out: bool = False
) -> LocalFits:
    """The first `wanted` coefficients of the local fit at each of the `queries`, which are in order.

    Each is first solved from the normal equations, whose sums are quick to find. Where those lose too many digits, it
    is solved again by Givens rotations. With `leave_out` the queries are sites, and each is fitted from the others.
    """
    basis = problem.basis
    with_errors = len(problem.values) > NOISE
    curve = LocalFits.empty(queries.shape[1], wanted, with_errors)
    step = max(_CELLS // (basis.terms + 1) ** 2, 64)
    if not queries.shape[1]:
        return curve
    method = _method_for(problem)
    is_small = min(problem.neighbours or np.inf, problem.x.shape[1]) <= _FEW_SITES

    def by_sums(points: Array, out: LocalFits) -> tuple[Codes, Array]:
        """Fill in the fits that sums can give. It returns the other queries, and every window's radius."""
        if (leave_out or is_small) and not problem.neighbours:
            return np.arange(points.shape[1]), np.zeros(points.shape[1])
        if (leave_out or is_small) and isinstance(method, TricubeLine):
            return np.arange(points.shape[1]), method.windows(points[0]).radius * problem.inverse_scale[0]
        sums, done = method.sums(points), np.zeros(points.shape[1], dtype=bool)
        for piece in [] if leave_out else slices(len(done), step):
            some, part = sums.take(piece), LocalFits(out.table[:, piece], wanted)
            triangle = factorised(some, basis)
            done[piece] = is_accurate(triangle, fill(part, triangle, basis), some.bound, part)
        return np.flatnonzero(~done), sums.radius

    def on_chunk(chunk: slice | Codes) -> None:
        points, out = np.array(queries[:, chunk], order="C"), LocalFits(curve.table[:, chunk], wanted)
        with np.errstate(all="ignore"):
            rest, radius = by_sums(points, out)
            remaining = QueryRange(problem, points[:, rest], radius[rest])
            for subset in [remaining] if leave_out or is_small else condensed(remaining):
                for piece in slices(len(subset.radius), step):
                    part = LocalFits.empty(piece.stop - piece.start, wanted, with_errors)
                    fill(
                        part, rotated(subset.problem, subset.queries[:, piece], subset.radius[piece], leave_out), basis
                    )
                    out.table[:, rest[subset.first :][piece]] = part.table
        if not isinstance(chunk, slice):
            curve.table[:, chunk] = out.table

    list(in_parallel(on_chunk, method.chunks(queries), threads))
    return curve


def _method_for(problem: SmoothingProblem) -> Method:
    if len(problem.x) > 1:
        return Blocks(problem)
    return TricubeLine(problem) if problem.neighbours else GaussianLine(problem)
