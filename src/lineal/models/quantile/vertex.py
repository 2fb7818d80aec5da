"""The exact optimum for rows in memory, by the simplex method, with a check that rounding has not misled it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from lineal.errors import LinealError
from lineal.models.quantile.points import Points, Space
from lineal.numerics import simplex
from lineal.numerics.arrays import EPSILON, Array, Codes, Mask
from lineal.numerics.double_double import to_float

ROUNDING = 2.0**-44  # The error of a residual, relative to its row's norm and the largest coefficient.
_MOST_ROUNDING = 2.0**-32
_WORK_A_CALL = 3e8  # Multiplications between checks for Ctrl-C.


@dataclass(frozen=True, eq=False)
class Vertex:
    """A plane through p rows, which are its basis.

    To break ties, each response is raised by an infinitesimal ε times its row's hash. The plane through the raised
    rows is `beta` + ε·`perturbation`.
    """

    beta: Array
    perturbation: Array
    basis: Codes  # The hash of the row in each of the p places.
    in_basis: Mask  # Whether a row has taken the place yet.
    unique: bool = True
    loss: float = np.nan
    ties: int = 0  # The rows on the plane.

    @staticmethod
    def origin(p: int) -> Vertex:
        return Vertex(np.zeros(p), np.zeros(p), np.zeros(p, dtype=np.int64), np.zeros(p, dtype=bool))

    @property
    def tolerance(self) -> float:
        """A residual within this, times its row's norm, is zero."""
        return ROUNDING * float(np.abs(self.beta).max())

    def residuals(self, points: Points) -> Array:
        """The residuals, which are exactly zero for the rows on the plane."""
        residuals = points.residuals(self.beta)
        residuals[np.abs(residuals) <= self.tolerance * points.norms] = 0.0
        return residuals


def descend(points: Points, space: Space, tau: float, start: Vertex, fixed_score: Array) -> Vertex | None:
    """Minimise the loss less `fixed_score`·β. The result is None if that has no least value.

    The kernel updates the residuals and the basis's inverse from step to step, so its rounding errors grow. Each round
    therefore computes both afresh, and the last round is one in which no edge leads down: the subgradient condition.
    """
    X, p, arrays = points.X, len(fixed_score), points.arrays
    raises = points.hashes * 2.0**-63  # Each response is raised by ε times this.
    beta, perturbation = start.beta, start.perturbation
    basis = _basis_rows(start, points.hashes, space)
    most_steps = max(int(_WORK_A_CALL / (len(points) * (len(X.vectors) + 8) + 4 * p * p)), 20)
    rounding = ROUNDING
    moved = False
    restarts = 0

    def walk(basis: Codes, preference: Array) -> tuple[int, int, bool]:
        tableau = simplex.Tableau(
            residuals=points.residuals(beta),
            perturbed=raises - to_float(X @ perturbation),
            basis=basis,
            edges=np.ascontiguousarray(np.concatenate([inverse, space.metric @ inverse]).T),
            score=fixed_score.copy(),
        )
        settings = simplex.Settings(
            tau,
            preference,
            residual_tolerance=float(rounding * np.abs(beta).max()),
            slope_tolerance=float(4 * EPSILON * space.weight),
            most_steps=most_steps,
        )
        return simplex.pivot(arrays, tableau, settings, *simplex.work_space(len(points), p))

    for _ in range(100 + 200 * (p + 10) // most_steps):
        earlier, in_basis = basis.copy(), basis >= 0
        basis_matrix = np.eye(p)  # A place without a row keeps its coefficient as it is.
        inverse: Array = basis_matrix
        if len(rows := basis[in_basis]):
            basis_matrix[in_basis] = X.take(rows).dense()
            try:
                inverse = np.linalg.inv(basis_matrix)
            except np.linalg.LinAlgError:
                break
            perturbation = perturbation + inverse @ (
                in_basis * (raises[basis * in_basis] - basis_matrix @ perturbation)
            )
            if moved:
                beta = _plane_through(basis_matrix, inverse, np.where(in_basis, points.y[basis * in_basis], beta))
        outcome, steps, moved = walk(basis, space.preference)
        if outcome == simplex.UNBOUNDED:
            return None
        if outcome != simplex.UNFINISHED:
            if (basis == earlier).all():
                unique = True
                if outcome == simplex.FLAT:  # The optimum is one point only if the opposite preference stays there too.
                    outcome, _, moved = walk(basis.copy(), -space.preference)
                    unique = not moved and outcome != simplex.UNBOUNDED
                return Vertex(beta, perturbation, points.hashes[basis * in_basis], in_basis, unique)
            restarts += 1
        if restarts > 3 or steps > 200 * (p + 10):  # Rounding has hidden a tie.
            rounding *= 4
            if rounding > _MOST_ROUNDING:
                break
    raise LinealError(
        f"The fit for tau = {tau:g} did not converge. Look for extreme values, or columns that nearly repeat others."
    )


def with_loss(vertex: Vertex, points: Points, tau: float) -> Vertex:
    """The vertex with its loss over `points`, and the number of them that lie on it."""
    residuals = vertex.residuals(points)
    loss = float((points.weights * residuals) @ (tau - (residuals < 0)))
    return replace(vertex, loss=loss, ties=int(np.count_nonzero(residuals == 0)))


def _basis_rows(start: Vertex, hashes: Codes, space: Space) -> Codes:
    """The row numbers of the start's basis. Every place is vacant unless all of those rows are among `hashes`."""
    basis = np.where(space.free, simplex.VACANT, simplex.FROZEN)
    if start.in_basis.any():
        order = np.argsort(start.basis[start.in_basis])
        wanted = start.basis[start.in_basis][order]
        place = np.searchsorted(wanted, hashes)
        rows = np.flatnonzero(wanted.take(place, mode="clip") == hashes)
        if len(rows) == len(wanted):
            basis[np.flatnonzero(start.in_basis)[order[place[rows]]]] = rows
    return basis


def _plane_through(basis_matrix: Array, inverse: Array, heights: Array) -> Array:
    """The plane through the basis, refined once. A coefficient that is mere rounding is zero."""
    beta = inverse @ heights
    beta += inverse @ (heights - basis_matrix @ beta)
    sizes = np.abs(beta)
    beta[sizes <= 4 * EPSILON * sizes.max()] = 0.0
    return beta
