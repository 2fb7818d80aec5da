"""A regression turned so that a quadratic penalty shrinks each direction on its own: ridge and Bayes at any penalty."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from lineal.errors import LinealError, listed
from lineal.formula.encoding import Encoding
from lineal.lazy import cached_property
from lineal.numerics.arrays import EPSILON, Array, Codes, Mask
from lineal.numerics.cholesky import extended_cholesky
from lineal.numerics.double_double import DoubleDouble, power_of_two_above
from lineal.solvers.moments import Moments
from lineal.solvers.rounding import relative_precision
from lineal.solvers.standardised import Scaling, Standardised

_TOLERANCE = 1e-8  # For bounds on relative errors, which are some hundred times the errors themselves.
_GRADED = 1e3  # Beyond this ratio of columns' sizes, a usual SVD loses digits of the small ones.
_EXACT_FLOOR = 2.0**-49


@dataclass(frozen=True, eq=False)
class Root:
    """A small problem with the same loss: Σ w (y - Zβ)² = `rss` + ‖`z` - `R` β‖², for Z of unit variance."""

    scaling: Scaling
    R: Array
    z: Array
    rss: float
    is_extended: bool  # Whether it has the digits of the rows, or only those of float64 cross-products.
    is_orthogonal: bool = False  # Whether R's rows are.

    @staticmethod
    def of(moments: Moments, encoding: Encoding) -> Root:
        own = Standardised.of(moments, encoding, standardize=True)
        if isinstance(moments.gram, DoubleDouble):
            return Root._exactly(moments, encoding, own.scaling)
        usable = own.scaling.usable
        values, vectors = np.linalg.eigh(own.ZZ[np.ix_(usable, usable)])
        lengths = np.sqrt(np.maximum(values, EPSILON * values.max(initial=0)))
        R, z = np.zeros((len(values), len(usable))), own.Zy[usable, 0] @ vectors / lengths
        R[:, usable] = (vectors * lengths).T
        rss, size = max(own.yy[0, 0] - z @ z, 0.0) * own.weight, np.sqrt(own.weight)
        return Root(own.scaling, R * size, z * size, rss, is_extended=False, is_orthogonal=True)

    @staticmethod
    def _exactly(moments: Moments, encoding: Encoding, scaling: Scaling) -> Root:
        p, first = encoding.fixed.width, int(not scaling.intercept)
        G = (moments.about(np.zeros(len(moments.shift))) if first else moments).gram[first:, first:]
        assert isinstance(G, DoubleDouble)
        s = power_of_two_above(np.sqrt(np.maximum(G.high.diagonal(), 0)))
        C, lengths = G * (1 / s) * (1 / s[:, None]), moments.lengths[first:] / s
        noise = relative_precision(encoding) * lengths[:p] + _EXACT_FLOOR
        T, _ = extended_cholesky(C, p, lambda j, combination: float(np.abs(combination) @ noise[: j + 1]))
        rest = float((C[p:, p:] - T[:, p:].T @ T[:, p:]).high[0, 0])
        rest *= rest > (EPSILON * lengths[p] + _EXACT_FLOOR) ** 2
        square = np.zeros((p, p + 1))
        square[: len(T)] = T.high * s
        square = square[1 - first :, 1 - first :]
        return Root(scaling, scaling.slopes(square[:, :-1].T).T, square[:, -1], rest * s[p] ** 2, is_extended=True)

    def about(self, beta: Array) -> Root:
        """For y - Zβ in place of y."""
        return replace(self, z=self.z - self.R @ beta)


@dataclass(frozen=True, eq=False)
class Spectrum:
    """For β = `basis` θ, the loss is `rss` + Σ (z - √d θ)², and the penalty is on the squares of the `shrunk` θ."""

    root: Root
    basis: Array
    d: Array
    z: Array
    shrunk: Mask
    rss: float
    blur: Array  # The rounding error of each d.

    @staticmethod
    def of(root: Root, spread: Array, encoding: Encoding, *, careful: bool = False) -> Spectrum:
        """For the penalty Σ (βⱼ/spreadⱼ)²: an infinite spread leaves a column free, and zero leaves it out.

        `careful` keeps a root with more columns than rows from being squared.
        """
        usable = root.scaling.usable & (spread > 0)
        free, held = np.flatnonzero(usable & np.isinf(spread)), np.flatnonzero(usable & np.isfinite(spread))
        A, z, q = root.R[:, held] * spread[held], root.z, len(free)
        if q:
            Q, T = np.linalg.qr(root.R[:, free], mode="complete")
            _refuse_dependent(T, free, root, encoding)
            A, z = Q.T @ A, Q.T @ z
        ratio = spread[held].max(initial=0) / spread[held].min(initial=np.inf)
        # Without an intercept, a column far from zero is long, as if it had a wide prior.
        lengths = np.linalg.norm(root.R, axis=0)[held] * spread[held]
        graded = lengths.max(initial=0) > _GRADED * lengths.min(initial=np.inf)
        squared = len(A) - q < len(held) and not careful and not graded
        if root.is_orthogonal and not q and ratio < 1 + 1e-14 and len(held) == len(A):
            sizes = np.linalg.norm(A, axis=1)
            U: Array = np.eye(len(A))
            V = A.T / sizes
        else:
            U, sizes, V = _svd(A[q:], squared, graded)
        basis = np.zeros((len(spread), q + len(sizes)))
        basis[held, q:] = V * spread[held, None]
        if q:
            basis[free] = np.linalg.solve(T[:q], np.hstack([np.eye(q), -A[:q] @ V]))
        along = z[q:] @ U
        rss = root.rss + (np.square(z[q:] - U @ along).sum() if len(U) > len(sizes) else 0.0)
        d, z, shrunk = np.append(np.ones(q), sizes**2), np.append(z[:q], along), np.arange(q + len(sizes)) >= q
        reach = np.maximum(np.einsum("ij,ij->j", basis, basis), shrunk * spread[held].min(initial=1e150) ** 2)
        # No eigenvalue of Z'Z exceeds its trace, and an orthogonal root shows them all.
        squares = np.einsum("ij,ij->i", root.R, root.R)
        blur = EPSILON * reach * (squares.max(initial=0) if root.is_orthogonal else squares.sum())
        if root.is_extended and not squared:
            null = d <= 16 * EPSILON * blur
            d, z, rss, blur = d * ~null, z * ~null, rss + np.square(z[null]).sum(), np.zeros(len(d))
        return Spectrum(root, basis, d, z, shrunk, float(rss), blur)

    @cached_property
    def resolved(self) -> Mask:
        """The directions in which the rows vary by more than rounding."""
        return self.d > 100 * self.blur

    def precision(self, penalties: Array) -> Array:
        """d + penalty, with a row per direction and a column per penalty. Infinite where both are zero."""
        total = self.d[:, None] + self.shrunk[:, None] * penalties
        return np.where(total > 0, total, np.inf)

    def theta(self, penalties: Array) -> Array:
        return (np.sqrt(self.d) * self.z)[:, None] / self.precision(penalties)

    def left(self, penalties: Array) -> Array:
        """The share of each z that stays in the residual."""
        return self.shrunk[:, None] * penalties / self.precision(penalties)

    def residual_squares(self, penalties: Array) -> Array:
        return self.rss + np.square(self.z) @ np.square(self.left(penalties))

    def edf(self, penalties: Array) -> Array:
        """The trace of the hat matrix."""
        return self.d @ (1 / self.precision(penalties)) + self.root.scaling.intercept

    def df_left(self, n: float) -> float:
        """The residual degrees of freedom without a penalty."""
        return n - self.root.scaling.intercept - int(self.resolved.sum())

    def span(self, n: float, noise_variance: float | None = None) -> tuple[float, float]:
        """Penalties from one that shrinks by much less than the noise, to one that leaves nearly nothing."""
        own = self.shrunk & self.resolved
        if not own.any():
            return 1.0, 1.0
        d, share = self.d[own], 1e-3
        if noise_variance is None and self.df_left(n) > 0:
            noise_variance = self.rss / self.df_left(n)
        if noise_variance is not None and (signal := np.square(self.z[own]) @ (d.min() / d)) > 0:
            share = float(np.clip(0.01 * noise_variance / signal, 1e-30, share))
        return share * float(d.min()), 100 * float(d.max())

    def is_accurate(self, penalty: float) -> bool:
        """Whether the coefficients and the residual sum of squares at this penalty have all their digits."""
        at = np.array([penalty])
        if (self.blur > _TOLERANCE * self.precision(at)[:, 0]).any():
            return False
        error = EPSILON * self.z @ self.z + self.blur @ np.square(self.theta(at)[:, 0])
        return self.root.is_extended or bool(error <= _TOLERANCE * self.residual_squares(at)[0])


def _svd(A: Array, squared: bool, graded: bool) -> tuple[Array, Array, Array]:
    """A = U diag(s) V'. Jacobi's method (Drmač and Veselić, 2008) is slower, but indifferent to the columns' units."""
    if not A.any():
        k = min(A.shape)
        return np.eye(len(A), k), np.zeros(k), np.eye(A.shape[1], k)
    if squared:
        values, U = np.linalg.eigh(A @ A.T)
        sizes = np.sqrt(np.maximum(values, EPSILON * values.max()))
        return U, sizes, A.T @ (U / sizes)
    if not graded:
        U, sizes, Vt = np.linalg.svd(A, full_matrices=False)
        return U, sizes, Vt.T
    from scipy.linalg.lapack import dgejsv

    wide = len(A) < A.shape[1]
    sizes, U, V, work, _, failed = dgejsv(A.T if wide else A, joba=2, jobr=0, jobp=0)
    if failed:
        raise LinealError("The decomposition did not converge. Standardize, or bring the columns to similar units.")
    return (V if wide else U), sizes * (work[0] / work[1]), (U if wide else V)


def _refuse_dependent(T: Array, free: Codes, root: Root, encoding: Encoding) -> None:
    pivots = np.zeros(len(free))
    pivots[: min(T.shape)] = np.abs(T.diagonal())
    if (lost := free[pivots <= (1e-12 if root.is_extended else 1e-6) * np.linalg.norm(T, axis=0)]).size:
        names = [encoding.fixed.names[j + root.scaling.intercept] for j in lost]
        raise LinealError(
            f"{listed(names)} cannot be told apart from the other columns that are left free of a penalty or prior. "
            "Drop one of them, or do not leave it free."
        )
