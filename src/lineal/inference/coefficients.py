"""A vector of coefficients with its uncertainty: what every linear model hands to tables, tests and prediction."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lineal.formula.encoding import Encoding
from lineal.inference.covariance.contrast_df import ContrastDF
from lineal.inference.covariance.wild import WildDraws
from lineal.lazy import cached_property
from lineal.numerics.arrays import Array, Mask
from lineal.numerics.distributions import check_level, t_multiplier, t_p_value
from lineal.numerics.double_double import DoubleDouble, Real, to_float
from lineal.numerics.matrix import Matrix
from lineal.schema import saved
from lineal.solvers.least_squares import Solution
from lineal.solvers.rounding import rounding_in_a_row

_NEGLIGIBLE = 1e-12  # An unknown part of a variance below this share is rounding.


@saved("coefficients", "coef x_center y_center root df estimable null_space lengths unknown undefined wild contrast_df")
@dataclass(frozen=True, eq=False)
class Coefficients:
    """The fit at x is `y_center` + (x - `x_center`)·`coef`, and the covariance of `coef` is `root root'`.

    Working near the means keeps the digits of predictions and their errors where a column is far from zero.
    Centring needs an intercept, which is column 0. Rows of X with a part in `null_space` cannot be predicted.
    """

    coef: Real
    x_center: Array
    y_center: float = 0.0
    root: Real | None = None  # None where the model has no valid standard errors.
    df: Array | float = np.inf  # Of each coefficient's t statistic.
    estimable: Mask | None = None
    null_space: Array | None = None
    lengths: Array | None = None  # Of the columns of X: the scale on which the null space is judged.
    unknown: Real | None = None  # Like `root`, for the part of the covariance that the rows cannot tell.
    undefined: Mask | None = None  # The estimates that have no standard error.
    wild: WildDraws | None = None  # Gives the table's p-values and intervals in place of Student's t.
    contrast_df: ContrastDF | None = None  # Where each contrast has degrees of freedom of its own.

    @staticmethod
    def on(solution: Solution, coef: Real, y_center: float, root: Real | None, df: Array | float) -> Coefficients:
        """Coefficients for a design whose centre and rank `solution` has settled."""
        is_full = solution.rank == len(solution.estimable)
        deficiency = () if is_full else (solution.estimable, solution.null_space, solution.lengths)
        return Coefficients(coef, solution.x_center, y_center, root, df, *deficiency)

    @property
    def is_extended(self) -> bool:
        return isinstance(self.coef, DoubleDouble)

    @property
    def least_df(self) -> float:
        """The fewest degrees of freedom that any coefficient has."""
        return float(np.fmin.reduce(np.atleast_1d(self.df)))

    @cached_property
    def estimate(self) -> Array:
        """The estimates in the data's origin and units, and NaN where a column cannot be estimated."""
        return self._nulled(self.at_zero(self.coef[:, None], self.y_center)[:, 0])

    @cached_property
    def raw_root(self) -> Array:
        """The covariance of `estimate` is this times its transpose."""
        assert self.root is not None
        return self.at_zero(self.root)

    @property
    def std_error(self) -> Array:
        return self._defined(np.sqrt(np.vecdot(self.raw_root, self.raw_root)))

    @property
    def covariance(self) -> Array:
        return self._defined(self._defined(self.raw_root @ self.raw_root.T).T)

    def has_error(self, contrasts: Array) -> Mask:
        """Which rows of `contrasts`, times the estimates, have a standard error."""
        defined = np.ones(len(contrasts), dtype=bool)
        if self.unknown is not None:
            known, unknown = (contrasts @ root for root in (self.raw_root, self.at_zero(self.unknown)))
            defined &= np.square(unknown).sum(axis=1) <= _NEGLIGIBLE * np.square(known).sum(axis=1)
        elif self.undefined is not None:
            defined &= ~contrasts.any(axis=1) | contrasts[:, ~self.undefined].any(axis=1)
        return defined

    def table(self, level: float) -> dict[str, Array]:
        """The columns of `tidy` after `term`."""
        check_level(level)
        if self.root is None:
            return {"estimate": self.estimate}
        table = wald_table(self.estimate, self.std_error, self._defined(self.df + np.zeros(len(self.x_center))), level)
        if self.wild is not None:
            table["p_value"] = self.wild.p_value(table["statistic"])
            for name, sign in (("conf_low", 1), ("conf_high", -1)):
                critical = np.where(table["std_error"] > 0, self.wild.critical(level, sign), 0)
                table[name] = self.estimate - critical * table["std_error"]
        return table

    def predict(self, X: Matrix) -> Array:
        """The linear predictor of each row, without any offset."""
        return to_float(X.shifted(self.x_center) @ self.coef + self.y_center)

    def variance(self, X: Matrix) -> Array:
        """The variance of each row's prediction."""
        assert self.root is not None
        X = X.shifted(self.x_center)
        variance = X.squared_lengths(self.root)
        if self.unknown is None:
            return variance
        return np.where(X.squared_lengths(self.unknown) <= _NEGLIGIBLE * variance, variance, np.nan)

    def prediction_df(self, X: Matrix) -> Array | float:
        """The degrees of freedom of each row's prediction."""
        if self.contrast_df is None or np.ndim(self.df) == 0:
            return self.least_df
        step = max(2**18 // X.width, 1)
        pieces = (X.take(slice(start, start + step)).dense() for start in range(0, max(len(X), 1), step))
        return np.concatenate([self.contrast_df.each(piece) for piece in pieces])

    def can_predict(self, X: Matrix, encoding: Encoding | None = None) -> Mask:
        """Which rows obey the dependencies among the fitted columns, to the precision that the `encoding` gives."""
        if self.null_space is None or self.lengths is None:
            return np.ones(len(X), dtype=bool)
        X, sizes = X.holding(to_float(X.vectors)), np.abs(self.null_space)
        departure = np.abs(to_float(X.shifted(self.x_center) @ self.null_space))
        if encoding is not None:
            departure -= rounding_in_a_row(encoding, self.lengths) @ sizes
        return obeys(departure, to_float(X.holding(np.abs(to_float(X.vectors))) @ sizes), self.lengths @ sizes)

    def at_zero(self, coef: Real, y_center: float = 0.0) -> Array:
        """Columns of coefficients, with the intercept moved from the means to the origin."""
        raw = to_float(coef).copy()
        if y_center or np.count_nonzero(self.x_center):
            if isinstance(coef, DoubleDouble):
                raw[0] = to_float(coef[0] + y_center - (coef * self.x_center[:, None]).sum())
            else:
                raw[0] += y_center - self.x_center @ coef
        return raw

    def _nulled(self, values: Array) -> Array:
        return values if self.estimable is None else np.where(self.estimable, values.T, np.nan).T

    def _defined(self, values: Array) -> Array:
        values = self._nulled(values)
        return values if self.undefined is None else np.where(self.undefined, np.nan, values.T).T


def obeys(departure: Array, in_row: Array, in_fit: Array) -> Mask:
    """Whether each row's departures from the dependencies are small beside the sizes of their terms."""
    return np.asarray((departure <= 1e-6 * in_row + 1e-12 * in_fit).all(axis=1))


def wald_table(estimate: Array, std_error: Array, df: Array, level: float) -> dict[str, Array]:
    """t tests and intervals. A standard error of zero gives no test."""
    statistic = estimate / np.where(std_error > 0, std_error, np.nan)
    margin = t_multiplier(level, df) * std_error
    return {
        "estimate": estimate,
        "std_error": std_error,
        "statistic": statistic,
        "df": df,
        "p_value": t_p_value(statistic, df),
        "conf_low": estimate - margin,
        "conf_high": estimate + margin,
    }
