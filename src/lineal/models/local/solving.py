"""The local fits at many queries: by the fastest method that is accurate at each, on several threads."""

from __future__ import annotations

import numpy as np

from lineal.numerics.arrays import Array, Codes
from lineal.numerics.smoothing.blocks import Blocks
from lineal.numerics.smoothing.condensing import Share, condensed
from lineal.numerics.smoothing.gaussian import GaussianLine
from lineal.numerics.smoothing.rotations import rotated
from lineal.numerics.smoothing.sums import NOISE, Method, SmoothingProblem, slices
from lineal.numerics.smoothing.triangles import Curve, factorised, fill, is_accurate
from lineal.numerics.smoothing.tricube import TricubeLine
from lineal.runtime.threads import in_parallel

_FEW_SITES = 48  # In a window of no more, rotations are the fastest method too.
_CELLS = 2**17


def solve(
    problem: SmoothingProblem, queries: Array, wanted: int, threads: int | None, leave_out: bool = False
) -> Curve:
    """`queries` are in order. With `leave_out` they are sites, and each one's fit is to the other sites."""
    basis, with_errors = problem.basis, len(problem.values) > NOISE
    curve, step = Curve.empty(queries.shape[1], wanted, with_errors), max(_CELLS // (basis.terms + 1) ** 2, 64)
    if not queries.shape[1]:
        return curve
    method: Method = (Blocks if len(queries) > 1 else TricubeLine if problem.neighbours else GaussianLine)(problem)
    is_small = min(problem.neighbours or np.inf, problem.x.shape[1]) <= _FEW_SITES

    def by_sums(own: Array, out: Curve) -> tuple[Codes, Array]:
        """Returns the queries that are still to do, and every radius."""
        if (leave_out or is_small) and not problem.neighbours:
            return np.arange(own.shape[1]), np.zeros(own.shape[1])
        if (leave_out or is_small) and isinstance(method, TricubeLine):
            return np.arange(own.shape[1]), method.windows(own[0])[0] * problem.inverse_scale[0]
        sums, done = method.sums(own), np.zeros(own.shape[1], dtype=bool)
        for piece in [] if leave_out else slices(len(done), step):
            some, part = sums.take(piece), Curve(out.table[:, piece], wanted)
            triangle = factorised(some, basis)
            done[piece] = is_accurate(triangle, fill(part, triangle, basis), some.bound, part)
        return np.flatnonzero(~done), sums.radius

    def on_chunk(chunk: slice | Codes) -> None:
        own, out = np.array(queries[:, chunk], order="C"), Curve(curve.table[:, chunk], wanted)
        with np.errstate(all="ignore"):
            rest, radius = by_sums(own, out)
            whole = Share(problem, own[:, rest], radius[rest])
            for share in [whole] if leave_out or is_small else condensed(whole):
                for piece in slices(len(share.radius), step):
                    part = Curve.empty(piece.stop - piece.start, wanted, with_errors)
                    fill(part, rotated(share.problem, share.queries[:, piece], share.radius[piece], leave_out), basis)
                    out.table[:, rest[share.first :][piece]] = part.table
        if not isinstance(chunk, slice):
            curve.table[:, chunk] = out.table

    list(in_parallel(on_chunk, method.chunks(queries), threads))
    return curve
