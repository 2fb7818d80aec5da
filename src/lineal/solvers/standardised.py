"""Centring and scaling learned from moments, and the way back to the data's own units."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lineal.errors import listed
from lineal.formula.encoding import Encoding
from lineal.formula.layout import Layout
from lineal.numerics.arrays import EPSILON, Array, Mask
from lineal.numerics.double_double import to_float
from lineal.schema import saved
from lineal.solvers.mean_variance import whole_columns
from lineal.solvers.moments import Moments


@saved("scaling", "intercept x_center scale usable y_center")
@dataclass(frozen=True, eq=False)
class Scaling:
    """Z = (X - `x_center`) / `scale`, for X without its intercept. Responses have their `y_center` taken off.

    Without an intercept, `x_center` and `y_center` are zero. A column that is not `usable` is zero in Z.
    """

    intercept: bool
    x_center: Array
    scale: Array
    usable: Mask
    y_center: Array

    @staticmethod
    def of(mean: Array, variance: Array, y_mean: Array, intercept: bool, standardize: bool) -> Scaling:
        """Learn it from the columns' weighted means and variances (divisor n), and the responses' means."""
        sd = np.sqrt(np.maximum(variance, 0))
        varies = sd > 2 * EPSILON * np.abs(mean)  # Less than this is the rounding of a constant.
        usable = varies if intercept else varies | (mean != 0)
        scale = np.where(usable & standardize, np.where(varies, sd, np.abs(mean)), 1.0)
        if not intercept:
            mean, y_mean = np.zeros_like(mean), np.zeros_like(y_mean)
        return Scaling(intercept, mean.copy(), scale, usable, y_mean.copy())

    @property
    def shift(self) -> Array:
        """`x_center` with an entry for the intercept."""
        return np.append(np.zeros(int(self.intercept)), self.x_center)

    def slopes(self, beta: Array) -> Array:
        """Coefficients of Z, along the first axis, as coefficients of X."""
        return (beta.T * (self.usable / self.scale)).T

    def centred(self, beta: Array) -> Array:
        """The same with a zero for the intercept: the fit at x is `y_center` + (x - `shift`)·`centred(beta)`."""
        return np.concatenate([np.zeros((int(self.intercept), *beta.shape[1:])), self.slopes(beta)])

    def squared_errors(self, moments: Moments, beta: Array, response: int = 0) -> Array:
        """Σ w (y - ŷ)² over any rows, from their moments, for each column of `beta`."""
        slopes = self.slopes(beta)
        X = slice(1, 1 + len(self.scale))
        y = X.stop + response
        gram = to_float(moments.gram)
        gaps = gram[0] / moments.weight
        y_gap = moments.shift[y] - self.y_center[response] + gaps[y]
        bias = y_gap - (moments.shift[X] - self.x_center + gaps[X]) @ slopes
        squares = gram[y, y] + np.sum(slopes * (gram[X, X] @ slopes), axis=0) - 2 * gram[y, X] @ slopes
        squares -= moments.weight * (gaps[y] - gaps[X] @ slopes) ** 2
        return np.maximum(squares, 0) + moments.weight * bias**2

    def notices(self, encoding: Encoding) -> list[str]:
        """A sentence that names the columns that are not `usable`, if there are any."""
        if self.usable.all():
            return []
        names = encoding.fixed.names[self.intercept :]
        lost = [names[j] for j in np.flatnonzero(~self.usable)]
        verb = "is" if len(lost) == 1 else "are"
        what = "constant" if self.intercept else "zero in every row"
        return [f"{listed(lost)} {verb} {what}, and {verb} left out of the fit."]


@dataclass(frozen=True, eq=False)
class Standardised:
    """Z'WZ, Z'Wy and y'Wy, each divided by the total `weight`, with a column of `Zy` per response."""

    scaling: Scaling
    ZZ: Array
    Zy: Array
    yy: Array
    weight: float

    @staticmethod
    def of(moments: Moments, encoding: Encoding, standardize: bool) -> Standardised:
        intercept = encoding.fixed.intercept
        p = encoding.fixed.width - intercept
        weight, mean = moments.weight, moments.mean[1:]
        products = moments.scatter[1:, 1:]
        products /= weight
        flat = products.diagonal() <= 64 * EPSILON * to_float(moments.gram).diagonal()[1:] / weight
        products[flat], products[:, flat] = 0.0, 0.0
        scaling = Scaling.of(mean[:p], products.diagonal()[:p], mean[p:], intercept, standardize)
        if not intercept:
            products += mean * mean[:, None]
        factor = scaling.usable / scaling.scale
        ZZ = products[:p, :p] * factor
        Zy = products[:p, p:] * factor[:, None]
        ZZ *= factor[:, None]
        return Standardised(scaling, ZZ, Zy, products[p:, p:], weight)


def anchored(centred: Array, shift: Array, layout: Layout) -> tuple[Array, Array]:
    """Coefficients and a shift that give the same fit, but leave a large factor unshifted, as `Matrix.shifted` must.

    The intercept takes up that factor's part of the shift.
    """
    kept = shift * whole_columns(layout)
    centred = centred.copy()
    centred[0] -= (shift - kept) @ centred
    return centred, kept
