"""The orthogonal polynomials of weighted points, and the Gauss rules that follow from them."""

from typing import NamedTuple

import numpy as np

from lineal.numerics.arrays import Array


class Orthogonal(NamedTuple):
    """Orthonormal polynomials, by their recurrence b[k+1] p[k+1] = (x - a[k]) p[k] - b[k] p[k-1] with p[0] = 1/b[0]."""

    a: Array
    b: Array
    basis: Array  # A row per polynomial: its values times the roots of the weights.

    def gauss_rule(self) -> tuple[Array, Array, Array]:
        """The m points and weights that keep the first 2m moments, and the eigenvectors (Golub and Welsch, 1969)."""
        points, vectors = np.linalg.eigh(np.diag(self.a) + np.diag(self.b[1:], -1))
        return points, np.square(self.b[0] * vectors[0]), vectors


def lanczos(points: Array, weights: Array, size: int) -> Orthogonal:
    """The first `size` polynomials that are orthonormal over these weighted points, by Lanczos's (1950) method.

    Each is orthogonalised twice against the earlier ones. There are fewer if there are fewer distinct points.
    """
    basis = np.zeros((size, len(points)))
    residual = np.sqrt(weights)
    rounding = 1e-13 * np.abs(points).max()
    a: list[float] = []
    b: list[float] = []
    for k in range(size):
        length = float(np.linalg.norm(residual))
        if k and length <= rounding:
            break
        basis[k] = residual / length
        residual = points * basis[k]
        a.append(residual @ basis[k])
        b.append(length)
        for _ in range(2):
            residual -= (basis[: k + 1] @ residual) @ basis[: k + 1]
    return Orthogonal(np.array(a), np.array(b), basis[: len(a)])
