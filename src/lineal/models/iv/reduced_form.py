"""The regressions of the residual and the endogenous columns on the instruments, and the tests that they give.

Let Y be the fit's residual e followed by the endogenous columns, and Q an orthonormal basis for what the instruments
add to the exogenous columns. For any vector a, Q'Ya is the instruments' effect on the combination Ya. The first stage
tests that it is zero for an endogenous column. Anderson and Rubin (1949) test it for y - Xβ at a proposed β.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lineal.lazy import cached_property, special
from lineal.numerics.arrays import Array
from lineal.numerics.distributions import f_p_value
from lineal.schema import saved

_GRID = 128  # How many angles are tried in the search for the ends of a confidence set.


@saved("iv.reduced_form", "effects covariances residual_products df factors")
@dataclass(frozen=True, eq=False)
class ReducedForm:
    effects: Array  # Q'Y, with a row per instrument.
    covariances: Array  # The covariance of Q'Ya is Σ aᵢaⱼ covariances[i, j].
    residual_products: Array  # Of what the instruments and the exogenous columns leave of Y.
    df: Array  # For each column of Y, the denominator degrees of freedom of a test of all the instruments.
    factors: Array  # What a small-sample method multiplies the F of that test by.

    @property
    def instruments(self) -> int:
        return len(self.effects)

    @property
    def endogenous(self) -> int:
        return int(self.effects.shape[1]) - 1

    @property
    def df_one(self) -> int:
        """The degrees of freedom of a test about one endogenous column, when the others' coefficients are estimated."""
        return self.instruments - self.endogenous + 1

    def first_stage(self) -> dict[str, Array]:
        """The strength of the instruments for each endogenous column."""
        k, explained = self.instruments, np.square(self.effects).sum(axis=0)[1:]
        alone, conditional = np.eye(self.endogenous + 1)[1:], self._conditional
        is_exact = self.residual_products.diagonal()[1:] == 0
        statistic = np.where(is_exact, np.inf, self._wald(alone) / k * self.factors[1:])
        columns = {
            "statistic": statistic,
            "df": np.full(self.endogenous, k),
            "df_resid": self.df[1:],
            "p_value": f_p_value(statistic, k, self.df[1:]),
            "partial_r2": explained / (explained + self.residual_products.diagonal()[1:]),
        }
        if self.endogenous == 1:
            return columns | {"effective_f": self.strength()}
        conditional_f = np.where(is_exact, np.inf, self._wald(conditional) / self.df_one * self.factors[1:])
        return columns | {"conditional_f": conditional_f, "effective_f": self.strength()}

    def strength(self) -> Array:
        """The effective F of Montiel Olea and Pflueger (2013), for each endogenous column given the others."""
        combinations = self._conditional
        noise = np.einsum("nkk->n", self._covariance(combinations)) * self.df_one / self.instruments
        with np.errstate(divide="ignore"):
            return np.asarray(np.square(combinations @ self.effects.T).sum(axis=1) / np.maximum(noise, 0))

    def anderson_rubin(self, column: int, shifts: Array) -> tuple[Array, Array]:
        """The F and the p-value of the test that a column's coefficient is its estimate plus each shift."""
        statistic = self._profiled(column, np.ones(len(shifts)), shifts)
        return statistic, f_p_value(statistic, self.df_one, self.df[0])

    def variance_ratio(self, shifts: Array) -> float:
        """The most that the residual variance grows by, when one coefficient moves by a shift in its column."""
        total = self.effects.T @ self.effects + self.residual_products
        return float(1 + max((shifts * (shifts * total.diagonal()[1:] - 2 * total[0, 1:])).max(), 0) / total[0, 0])

    def accepted(self, column: int, level: float) -> Array | None:
        """The shifts that the test accepts, as a row for each interval; None if there is no test.

        The search is over the angle whose tangent is the shift in standard errors, so infinity is a point like another.
        """
        critical = special.fdtri(self.df_one, self.df[0], level)
        unit = np.sqrt(self.covariances[0, 0].diagonal().mean())
        unit /= np.linalg.norm(self.effects @ self._conditional[column])

        def excess(angles: Array) -> Array:
            return np.asarray(self._profiled(column, np.cos(angles), unit * np.sin(angles)) - critical)

        if not np.isfinite(unit * critical) or not unit:
            return None
        # A short interval lies about the least statistic, and a short gap about the greatest.
        extremes = _eigenvectors(self.effects.T @ self.effects, self.residual_products)
        turning = np.arctan(-extremes[1 + column] / np.where(extremes[0], extremes[0], 1e-300) / unit)
        angles = np.sort(np.append(np.linspace(-np.pi / 2, np.pi / 2, _GRID + 1), turning))
        values = excess(angles)
        if np.isnan(values).any():
            return None
        inside = values <= 0
        changes = np.flatnonzero(np.diff(inside))[:, None] + np.arange(2)
        ends = list(unit * np.tan(_roots(excess, angles[changes], values[changes]))) if len(changes) else []
        if inside[0]:
            ends.insert(0, -np.inf)
        if inside[-1]:
            ends.append(np.inf)
        return np.reshape(ends, (-1, 2))

    def _profiled(self, column: int, of_residual: Array, of_column: Array) -> Array:
        """The F for each combination of e and one column, at the other coefficients that make it least.

        Under classical errors those are LIML's, and the test keeps its size however weak the instruments are
        (Guggenberger, Kleibergen, Mavroeidis and Chen 2012). Otherwise one Gauss–Newton step is taken from there.
        """
        m = self.endogenous
        tested = np.zeros((len(of_column), m + 1))
        tested[:, 0], tested[:, 1 + column] = of_residual, -of_column
        if m == 1:
            return np.asarray(self._wald(tested) * self.factors[0] / self.df_one)
        others = np.delete(np.eye(m + 1), [0, 1 + column], axis=1)
        basis = np.concatenate([tested[:, :, None], np.broadcast_to(others, (len(tested), m + 1, m - 1))], axis=2)
        explained, left = (
            basis.transpose(0, 2, 1) @ A @ basis for A in (self.effects.T @ self.effects, self.residual_products)
        )
        axes = basis @ _eigenvectors(explained, left)
        least, free = axes[:, :, 0], axes[:, :, 1:]
        white = _whitener(self._covariance(least))
        if np.isnan(white).any():
            return np.full(len(tested), np.nan)
        z = white @ (least @ self.effects.T)[:, :, None]
        weighted = (white.transpose(0, 2, 1) @ z)[:, :, 0]
        correction = np.einsum("ni,ijkl,nl->nkj", least, self.covariances, weighted, optimize=True)
        Q = np.linalg.qr(white @ (self.effects - correction) @ free)[0]
        z = z - Q @ (Q.transpose(0, 2, 1) @ z)
        return np.asarray(np.square(z).sum(axis=(1, 2)) * self.factors[0] / self.df_one)

    @cached_property
    def _conditional(self) -> Array:
        """A row for each endogenous column less its 2SLS fit on the others (Sanderson and Windmeijer 2016)."""
        lengths = np.linalg.norm(self.effects[:, 1:], axis=0)
        pseudo = np.linalg.pinv(self.effects[:, 1:] / lengths) / lengths[:, None]
        inverse = pseudo @ pseudo.T
        return np.pad(inverse / inverse.diagonal()[:, None], ((0, 0), (1, 0)))

    def _covariance(self, combinations: Array) -> Array:
        products = (combinations[:, :, None] * combinations[:, None]).reshape(len(combinations), -1)
        flat = products @ self.covariances.reshape(products.shape[1], -1)
        return flat.reshape(-1, self.instruments, self.instruments)

    def _wald(self, combinations: Array) -> Array:
        return wald(combinations @ self.effects.T, self._covariance(combinations))


def _roots(function: Callable[[Array], Array], brackets: Array, values: Array) -> Array:
    """A root between each pair of `brackets`, where the function's `values` differ in sign."""
    for _ in range(3):
        points = np.linspace(brackets[:, 0], brackets[:, 1], 34, axis=1)
        values = np.column_stack([values[:, 0], function(points[:, 1:-1].ravel()).reshape(-1, 32), values[:, 1]])
        pair = np.diff(values <= 0).argmax(axis=1)[:, None] + np.arange(2)
        brackets, values = np.take_along_axis(points, pair, 1), np.take_along_axis(values, pair, 1)
    return np.asarray(brackets[:, 0] - values[:, 0] * np.diff(brackets)[:, 0] / np.diff(values)[:, 0])


def wald(values: Array, covariances: Array) -> Array:
    """v'V⁻¹v for a stack of each; NaN where V is singular, as with fewer clusters than instruments."""
    return np.asarray(np.square(_whitener(covariances) @ values[..., None]).sum(axis=(-2, -1)))


def _whitener(covariances: Array) -> Array:
    values, vectors = np.linalg.eigh(np.where(np.isfinite(covariances), covariances, 0))
    roots = np.sqrt(np.where(values > 1e-11 * np.abs(values[..., -1:]), values, np.nan))
    return np.asarray(vectors.swapaxes(-1, -2) / roots[..., None])


def _eigenvectors(explained: Array, left: Array) -> Array:
    """The combinations of which the instruments explain the least share, the next least and so on, as columns."""
    total = explained + left
    lengths = np.sqrt(np.einsum("...ii->...i", total))[..., None, :]
    white = np.nan_to_num(_whitener(total / lengths / lengths.swapaxes(-1, -2))) / lengths
    back = white.swapaxes(-1, -2)
    return np.asarray(back @ np.linalg.eigh(white @ explained @ back)[1])
