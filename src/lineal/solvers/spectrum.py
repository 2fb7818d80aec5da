"""Ridge regression at every penalty, from one singular value decomposition.

In the singular vectors of the standardised columns, a quadratic penalty λ shrinks each direction alone: with d a
squared singular value and z the response's coordinate, the coefficient is θ = √d·z / (d + λ). Ridge and Bayes use it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from lineal.errors import LinealError, listed
from lineal.formula.encoding import Encoding
from lineal.lazy import cached_property
from lineal.numerics.arrays import EPSILON, Array, Codes, Mask
from lineal.solvers.moments import Moments
from lineal.solvers.rank import EXTENDED_FLOOR, ScaledGram, dependent_in_triangle
from lineal.solvers.rounding import relative_precision
from lineal.solvers.standardised import Scaling, Standardised

TOLERANCE = 1e-8  # For bounds on relative errors, which are some hundred times the errors themselves.
_GRADED = 1e3  # Beyond this ratio of the columns' lengths, a usual SVD loses digits of the small ones.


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
        products = Standardised.of(moments, encoding, standardize=True)
        if moments.is_extended:
            rows, rss = triangular_rows(moments, products.scaling, relative_precision(encoding))
            return Root(products.scaling, rows[:, :-1], rows[:, -1], rss, is_extended=True)
        usable = products.scaling.usable
        values, vectors = np.linalg.eigh(products.ZZ[np.ix_(usable, usable)])
        lengths = np.sqrt(np.maximum(values, EPSILON * values.max(initial=0)))
        R = np.zeros((len(values), len(usable)))
        R[:, usable] = (vectors * lengths).T
        z = products.Zy[usable, 0] @ vectors / lengths
        rss = max(products.yy[0, 0] - z @ z, 0.0) * products.weight
        size = np.sqrt(products.weight)
        return Root(products.scaling, R * size, z * size, rss, is_extended=False, is_orthogonal=True)

    @cached_property
    def resolved(self) -> Mask:
        """Which rows of `R` are more than rounding."""
        squares = np.einsum("ij,ij->i", self.R, self.R)
        return np.asarray(squares > (100 * EPSILON * squares.max(initial=0) if self.is_orthogonal else 0))

    @property
    def rank(self) -> int:
        return int(self.resolved.sum())

    def about(self, beta: Array) -> Root:
        """The same problem for y - Zβ in place of y."""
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
    error_bound: Array  # The rounding error of each d.

    @staticmethod
    def of(root: Root, prior_sd: Array, encoding: Encoding, *, careful: bool = False) -> Spectrum:
        """Decompose for the penalty Σ (βⱼ/prior_sdⱼ)². An infinite SD leaves a column free, and zero leaves it out.

        `careful` keeps a root with more columns than rows from being squared.
        """
        usable = root.scaling.usable & (prior_sd > 0)
        free = np.flatnonzero(usable & np.isinf(prior_sd))
        penalised = np.flatnonzero(usable & np.isfinite(prior_sd))
        sd = prior_sd[penalised]
        A, z = root.R[:, penalised] * sd, root.z
        if q := len(free):  # Rotate so that the first q rows hold all that the free columns explain.
            Q, T = np.linalg.qr(root.R[:, free], mode="complete")
            _refuse_dependent(T, free, root, encoding)
            A, z = Q.T @ A, Q.T @ z

        # Without an intercept, a column far from zero is long, as if it had a wide prior.
        lengths = np.linalg.norm(root.R, axis=0)[penalised] * sd
        graded = lengths.max(initial=0) > _GRADED * lengths.min(initial=np.inf)
        squared = len(A) - q < len(penalised) and not careful and not graded
        equal_priors = sd.max(initial=0) / sd.min(initial=np.inf) < 1 + 1e-14
        if root.is_orthogonal and not q and equal_priors and len(penalised) == len(A):
            singular_values: Array = np.linalg.norm(A, axis=1)
            U: Array = np.eye(len(A))
            V: Array = A.T / singular_values
        else:
            U, singular_values, V = _svd(A[q:], squared, bool(graded))

        basis = np.zeros((len(prior_sd), q + len(singular_values)))
        basis[penalised, q:] = V * sd[:, None]
        if q:
            basis[free] = np.linalg.solve(T[:q], np.hstack([np.eye(q), -A[:q] @ V]))
        along = z[q:] @ U
        rss = root.rss
        if len(U) > len(singular_values):
            rss += np.square(z[q:] - U @ along).sum()
        d = np.append(np.ones(q), singular_values**2)
        z = np.append(z[:q], along)
        shrunk = np.arange(len(d)) >= q

        squared_norms = np.maximum(np.einsum("ij,ij->j", basis, basis), shrunk * sd.min(initial=1e150) ** 2)
        # No eigenvalue of Z'Z exceeds its trace, and an orthogonal root shows them all.
        squares = np.einsum("ij,ij->i", root.R, root.R)
        error_bound = EPSILON * squared_norms * (squares.max(initial=0) if root.is_orthogonal else squares.sum())
        if root.is_extended and not squared:
            null = d <= 16 * EPSILON * error_bound
            rss += np.square(z[null]).sum()
            d[null] = z[null] = 0
            error_bound = np.zeros(len(d))
        return Spectrum(root, basis, d, z, shrunk, float(rss), error_bound)

    @cached_property
    def resolved(self) -> Mask:
        """The directions in which the rows vary by more than rounding."""
        return self.d > 100 * self.error_bound

    def precision(self, penalties: Array) -> Array:
        """d + penalty, with a row per direction and a column per penalty. Infinite where both are zero."""
        total = self.d[:, None] + self.shrunk[:, None] * penalties
        return np.where(total > 0, total, np.inf)

    def theta(self, penalties: Array) -> Array:
        """The coefficient of each direction, with a column per penalty."""
        return (np.sqrt(self.d) * self.z)[:, None] / self.precision(penalties)

    def left(self, penalties: Array) -> Array:
        """The share of each z that stays in the residual."""
        return self.shrunk[:, None] * penalties / self.precision(penalties)

    def residual_squares(self, penalties: Array) -> Array:
        return self.rss + np.square(self.z) @ np.square(self.left(penalties))

    def edf(self, penalties: Array) -> Array:
        """The effective degrees of freedom: the trace of the hat matrix."""
        return self.d @ (1 / self.precision(penalties)) + self.root.scaling.intercept

    def df_left(self, n: float) -> float:
        """The residual degrees of freedom without a penalty."""
        return n - self.root.scaling.intercept - int(self.resolved.sum())

    def span(self, n: float, noise_variance: float | None = None) -> tuple[float, float]:
        """Penalties from one that shrinks by much less than the noise, to one that leaves nearly nothing."""
        directions = self.shrunk & self.resolved
        if not directions.any():
            return 1.0, 1.0
        d, share = self.d[directions], 1e-3
        if noise_variance is None and self.df_left(n) > 0:
            noise_variance = self.rss / self.df_left(n)
        if noise_variance is not None and (signal := np.square(self.z[directions]) @ (d.min() / d)) > 0:
            share = float(np.clip(0.01 * noise_variance / signal, 1e-30, share))
        return share * float(d.min()), 100 * float(d.max())

    def is_accurate(self, penalty: float) -> bool:
        """Whether the coefficients and the residual sum of squares at this penalty have all their digits."""
        at = np.array([penalty])
        if (self.error_bound > TOLERANCE * self.precision(at)[:, 0]).any():
            return False
        error = EPSILON * self.z @ self.z + self.error_bound @ np.square(self.theta(at)[:, 0])
        return self.root.is_extended or bool(error <= TOLERANCE * self.residual_squares(at)[0])


def triangular_rows(moments: Moments, scaling: Scaling, precision: Array) -> tuple[Array, float]:
    """The rows of the Cholesky factor of [Z, y] from double-double moments, and the last column's residual squares.

    There is a row for each of the first columns, whose relative `precision` is given. It is zero for a dependent one.
    """
    p = len(precision)
    system = moments.system(scaling.intercept)
    scaled = ScaledGram.of(system.gram)
    lengths = system.lengths / scaled.scale
    R, _ = scaled.cholesky(precision * lengths[:p] + EXTENDED_FLOOR)
    rss = float((scaled.gram[-1:, -1:] - R[:, -1:].T @ R[:, -1:]).high[0, 0])
    if rss <= (EPSILON * lengths[-1] + EXTENDED_FLOOR) ** 2:
        rss = 0.0
    rows = np.zeros((p, len(lengths)))
    rows[: len(R)] = R.high * scaled.scale
    if scaling.intercept:  # Dropping the constant's row centres the other columns.
        rows = rows[1:, 1:]
    rows[:, : len(scaling.scale)] *= scaling.usable / scaling.scale
    return rows, rss * scaled.scale[-1] ** 2


def _svd(A: Array, squared: bool, graded: bool) -> tuple[Array, Array, Array]:
    """A = U diag(s) V'. Jacobi's method (Drmač and Veselić, 2008) is slower, but indifferent to the columns' units."""
    if not A.any():
        k = min(A.shape)
        return np.eye(len(A), k), np.zeros(k), np.eye(A.shape[1], k)
    singular_values: Array
    U: Array
    if squared:
        values, U = np.linalg.eigh(A @ A.T)
        singular_values = np.sqrt(np.maximum(values, EPSILON * values.max()))
        return U, singular_values, A.T @ (U / singular_values)
    if not graded:
        U, singular_values, Vt = np.linalg.svd(A, full_matrices=False)
        return U, singular_values, Vt.T
    from scipy.linalg.lapack import dgejsv

    wide = len(A) < A.shape[1]
    singular_values, U, V, work, _, failed = dgejsv(np.asarray(A.T if wide else A, np.float64), joba=2, jobr=0, jobp=0)
    if failed:
        raise LinealError("The decomposition did not converge. Standardize, or bring the columns to similar units.")
    if wide:
        U, V = V, U
    return U, singular_values * (work[0] / work[1]), V


def require_independent(root: Root, free: Codes, encoding: Encoding) -> None:
    """Refuse columns without a penalty or prior that the rows cannot tell apart."""
    _refuse_dependent(np.linalg.qr(root.R[:, free], mode="complete").R, free, root, encoding)


def _refuse_dependent(T: Array, free: Codes, root: Root, encoding: Encoding) -> None:
    if (lost := free[dependent_in_triangle(T, extended=root.is_extended)]).size:
        names = [encoding.fixed.names[j + root.scaling.intercept] for j in lost]
        raise LinealError(
            f"{listed(names)} cannot be told apart from the other columns that are left free of a penalty or prior. "
            "Drop one of them, or do not leave it free."
        )
