"""Newton's method with no safeguards, for the small and easy fits on which passes and checks would take most time."""

from __future__ import annotations

import numpy as np

from lineal.numerics.arrays import Array
from lineal.rows.rows import Rows
from lineal.solvers.families import Family
from lineal.solvers.gradient import weighted
from lineal.solvers.predictor import LinearPredictor

MOST_CELLS = 50_000
_MOST_STEPS = 10
_SETTLED = 1e-6  # A last step moves no η by more than this, and so leaves an error of about its square.
_LEAST_PIVOT = 1e-2  # Of the columns' Cholesky factor, at unit length.


def has_one_optimum(family: Family) -> bool:
    """Whether the deviance is convex, and finite at every η."""
    if family.link.complement:
        return True
    return family.link.name == "log" and family.bounds == (0, np.inf) and getattr(family, "power", 1) <= 2


def plain_newton(rows: Rows, family: Family, mean: float) -> tuple[LinearPredictor, Array, Array] | None:
    """The optimum, an orthonormal basis and the Hessian in it; None unless the steps settle within a few.

    Where the deviance is convex, steps can settle only at the optimum. Any other course is left to the careful method.
    """
    columns, y, prior = rows.X.dense().T, rows.response[0], rows.total_weights
    center = columns.sum(axis=1) * (rows.intercept / len(y))
    center[0] = 0
    columns = columns - center[:, None]
    eta = family.start(y, mean)
    offset = 0.0 if rows.offset is None else rows.offset
    with np.errstate(all="ignore"):
        working = family.working(y, eta)
        weights = weighted(working.weights, prior)
        gram = (columns * weights) @ columns.T
        try:
            root = np.linalg.cholesky(gram)
            pivots = root.diagonal()
            if not (pivots > _LEAST_PIVOT * np.sqrt(gram.diagonal() + 1e-2 * gram[0, 0] * center**2)).all():
                return None
            basis = np.linalg.inv(root).T
            whitened = basis.T @ columns
            coef = whitened @ (weights * (eta - offset + working.residual))
            eta = coef @ whitened + offset
            for _ in range(_MOST_STEPS):
                working = family.working(y, eta)
                hessian = (whitened * weighted(family.curvature(eta, working), prior)) @ whitened.T
                step = np.linalg.solve(hessian, whitened @ weighted(working.score, prior))
                coef, change = coef + step, step @ whitened
                if np.abs(change).max() < _SETTLED:
                    return LinearPredictor(basis @ coef, center), basis, hessian
                eta += change
        except np.linalg.LinAlgError:
            pass
    return None
