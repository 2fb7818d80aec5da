"""The exact optimum for rows in memory, and its proof."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from lineal.errors import LinealError
from lineal.models.quantile.points import Points, Space
from lineal.numerics import simplex
from lineal.numerics.arrays import EPSILON, Array, Codes, Mask
from lineal.numerics.double_double import to_float

ROUNDING = 2.0**-44  # Of a residual, relative to its row's size and the largest coefficient.
_MOST_ROUNDING = 2.0**-32
_WORK_A_CALL = 3e8  # Multiplications between checks for Ctrl-C.


@dataclass(frozen=True, eq=False)
class Vertex:
    """The plane `beta` + ε·`nudge`, through the rows with the tags in `basis` wherever a place is `held`."""

    beta: Array
    nudge: Array
    basis: Codes
    held: Mask
    unique: bool = True
    loss: float = np.nan
    ties: int = 0  # The rows on the plane.

    @staticmethod
    def origin(p: int) -> Vertex:
        return Vertex(np.zeros(p), np.zeros(p), np.zeros(p, dtype=np.int64), np.zeros(p, dtype=bool))

    @property
    def noise(self) -> float:
        """A residual within this, times its row's size, is zero."""
        return ROUNDING * float(np.abs(self.beta).max())


def descend(points: Points, space: Space, tau: float, start: Vertex, pull: Array) -> Vertex | None:
    """Minimise the loss less `pull`·β; None if there is no least value.

    The proof is the subgradient condition: from freshly computed residuals, no edge leads down.
    """
    X, p = points.X, len(pull)
    vectors, u = to_float(X.vectors), points.tags * 2.0**-63
    beta, nudge, basis = start.beta, start.nudge, _located(start, points.tags, space)
    most = max(int(_WORK_A_CALL / (len(points) * (len(vectors) + 8) + 4 * p * p)), 20)
    rounding, moved, restarts = ROUNDING, False, 0

    def walk(basis: Codes, preference: Array) -> tuple[int, int, bool]:
        rows = (
            vectors,
            X.places,
            X.index,
            points.weights,
            points.sizes,
            points.residuals(beta),
            u - to_float(X @ nudge),
        )
        edges = np.ascontiguousarray(np.concatenate([inverse, space.metric @ inverse]).T)
        noise, slack = rounding * np.abs(beta).max(), 4 * EPSILON * space.weight
        work = simplex.work_space(len(points), p)
        return simplex.pivot(*rows, basis, edges, pull.copy(), preference, tau, noise, slack, most, *work)

    for _ in range(100 + 200 * (p + 10) // most):
        held, corner = basis >= 0, np.eye(p)
        own = basis[held]
        if len(own):
            corner[held] = X.take(own).dense()
            try:
                inverse = np.linalg.inv(corner)
            except np.linalg.LinAlgError:
                break
            nudge = nudge + inverse[:, held] @ (u[own] - corner[held] @ nudge)
            if moved:
                beta = _through(corner, inverse, np.where(held, points.y[basis * held], beta))
        else:
            inverse = corner
        outcome, steps, moved = walk(basis, space.preference)
        if outcome == simplex.UNBOUNDED:
            return None
        if outcome != simplex.UNFINISHED:
            if (basis[held] == own).all() and ((basis >= 0) == held).all():
                # The least and the greatest of a tilted measure fall at one point only if the optimum is one point.
                other = walk(basis.copy(), -space.preference) if outcome == simplex.FLAT else (outcome, steps, False)
                unique = not other[2] and other[0] != simplex.UNBOUNDED
                return Vertex(beta, nudge, points.tags[basis * held], held, unique)
            restarts += 1
        if restarts > 3 or steps > 200 * (p + 10):  # Rounding has hidden a tie.
            rounding *= 4
            if rounding > _MOST_ROUNDING:
                break
    raise LinealError(
        f"The fit for tau = {tau:g} did not converge. Look for extreme values, or columns that nearly repeat others."
    )


def measured(vertex: Vertex, points: Points, tau: float) -> Vertex:
    """With its loss and its ties over `points`."""
    r = points.residuals(vertex.beta)
    tied = np.abs(r) <= vertex.noise * points.sizes
    r[tied] = 0.0
    return replace(vertex, loss=float((points.weights * r) @ (tau - (r < 0))), ties=int(np.count_nonzero(tied)))


def _located(start: Vertex, tags: Codes, space: Space) -> Codes:
    """The start's basis as row numbers; vacant unless all of its rows are here."""
    basis = np.where(space.free, simplex.VACANT, simplex.FROZEN)
    if start.held.any():
        order = np.argsort(start.basis[start.held])
        wanted = start.basis[start.held][order]
        place = np.searchsorted(wanted, tags)
        rows = np.flatnonzero(wanted.take(place, mode="clip") == tags)
        if len(rows) == len(wanted):
            basis[np.flatnonzero(start.held)[order[place[rows]]]] = rows
    return basis


def _through(corner: Array, inverse: Array, heights: Array) -> Array:
    """The plane through the basis, refined once. A coefficient that is mere rounding is zero."""
    beta = inverse @ heights
    beta += inverse @ (heights - corner @ beta)
    sizes = np.abs(beta)
    beta[sizes <= 4 * EPSILON * sizes.max()] = 0.0
    return beta
