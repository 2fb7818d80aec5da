"""The components of partial least squares, from rows or from their cross-products.

X is never deflated: each weight vector is made orthogonal to the earlier loadings instead, which gives the same
scores (Dayal and MacGregor, 1997).
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from lineal.numerics.arrays import EPSILON, Array
from lineal.schema import saved

Extracted = tuple[float, Array, Array]


@saved("pls.components", "weights rotations loadings y_loadings variances")
@dataclass(frozen=True, eq=False)
class Components:
    """The components of a fit, a row for each. Their scores are Z·`rotations`, with the mean square `variances`."""

    weights: Array
    rotations: Array
    loadings: Array
    y_loadings: Array
    variances: Array

    def __len__(self) -> int:
        return len(self.variances)

    def first(self, k: int) -> Components:
        return Components(*(each[:k] for each in vars(self).values()))

    @property
    def beta(self) -> Array:
        """The coefficients of Z, a column per response."""
        return self.rotations.T @ self.y_loadings


class Deflation(Protocol):
    """Predictors Z and responses Y, where Y is deflated: it loses each component's part in turn."""

    covariances: Array  # Z'Y/n.
    most: int  # A bound on the rank of Z.
    sizes: Array  # The root mean square of each column of Z,
    y_sizes: Array  # and of Y before any component.

    def extract(self, rotation: Array, least: float) -> Extracted | None:
        """For t = Z·rotation: t't/n and the slopes of Z and Y on t; Y becomes its residual. None if t't/n ≤ `least`."""

    def unexplained(self, components: Components) -> tuple[Array, Array]:
        """Each response's mean squared residual; and a matrix with the eigenvalues of the covariance of Z's."""


class GramDeflation:
    """The kernel algorithm, which needs only Z'Z/n, Z'Y/n and each response's mean square."""

    def __init__(self, ZZ: Array, ZY: Array, yy: Array) -> None:
        self.ZZ, self.covariances = ZZ, ZY
        self.most = len(ZZ)
        self.sizes, self.y_sizes = np.sqrt(ZZ.diagonal()), np.sqrt(yy)

    def extract(self, rotation: Array, least: float) -> Extracted | None:
        with_Z = self.ZZ.dot(rotation)  # Unlike `@`, it lets other threads run even if the result is short.
        variance, terms = float(rotation @ with_Z), rotation * self.sizes
        if variance <= least + 256 * EPSILON * (terms @ terms):  # The products' own rounding.
            return None
        y_loadings = rotation @ self.covariances / variance
        self.covariances = self.covariances - with_Z[:, None] * y_loadings
        return variance, with_Z / variance, y_loadings

    def unexplained(self, components: Components) -> tuple[Array, Array]:
        squares = self.y_sizes**2 - components.variances @ components.y_loadings**2
        return np.maximum(squares, 0), self.ZZ - (components.loadings.T * components.variances) @ components.loadings


class RowDeflation:
    """The same on rows, each multiplied by the root of its share of the weight, so that sums are means."""

    covariances: Array

    def __init__(self, Z: Array, Y: Array) -> None:
        self.Z, self.Y = Z, Y
        self.covariances = Z.T @ Y
        self.most = min(Z.shape)
        self.sizes, self.y_sizes = np.sqrt(np.einsum("ij,ij->j", Z, Z)), np.linalg.norm(Y, axis=0)

    def extract(self, rotation: Array, least: float) -> Extracted | None:
        t = self.Z.dot(rotation)
        if (variance := float(t @ t)) <= least:
            return None
        y_loadings = t @ self.Y / variance
        self.Y = self.Y - t[:, None] * y_loadings
        self.covariances = self.Z.T.dot(self.Y)
        return variance, t.dot(self.Z) / variance, y_loadings

    def unexplained(self, components: Components) -> tuple[Array, Array]:
        E = np.matmul(self.Z @ components.rotations.T, components.loadings, out=np.empty_like(self.Z))
        E -= self.Z
        return np.square(self.Y).sum(axis=0), E.T @ E if len(E) > E.shape[1] else E @ E.T


def components_of(deflation: Deflation, most: int, noise: Array) -> Components:
    """Extract `most` components, or fewer where no more can be told from the `noise` in each column's values.

    The rows of W are the weights, those of R the rotations, and those of P and Q the loadings of Z and Y.
    """
    most = min(most, deflation.most)
    p, responses = deflation.covariances.shape
    W, R, P = np.zeros((3, most, p))
    Q, variances = np.zeros((most, responses)), np.zeros(most)
    floor = 2 * EPSILON * deflation.sizes[:, None] * deflation.y_sizes
    k = 0
    while k < most:
        # In exact arithmetic both projections would be needed once at most. Twice keeps all the digits.
        C = deflation.covariances - W[:k].T @ (W[:k] @ deflation.covariances)
        C -= W[:k].T @ (W[:k] @ C)
        if (np.abs(C) <= floor).all():
            break
        w = _leading_direction(C)
        r = w - (P[:k] @ w) @ R[:k]
        r -= (P[:k] @ r) @ R[:k]
        if (extracted := deflation.extract(r, float(np.abs(r) @ noise) ** 2)) is None:
            break
        W[k], R[k] = w, r
        variances[k], P[k], Q[k] = extracted
        k += 1
    return Components(W, R, P, Q, variances).first(k)


def _leading_direction(C: Array) -> Array:
    """The first left singular vector, signed to go with the response that it follows most."""
    C = C / np.abs(C).max()
    w = C[:, 0]
    if C.shape[1] > 1:
        mix = np.linalg.eigh(C.T @ C)[1][:, -1]
        w = C @ (mix * np.sign(mix[np.abs(mix).argmax()]))
    return w / np.sqrt(w @ w)
