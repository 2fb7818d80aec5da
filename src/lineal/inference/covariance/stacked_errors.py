"""From the meats of many fits to their standard errors and tests, as `robust.py` goes from the meat of one."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from lineal.inference.covariance import sandwich, series
from lineal.inference.covariance.contrast_df import ContrastDF
from lineal.inference.covariance.equations import ONE_CLUSTER, ONE_ROW, CovarianceEstimate, EstimatingEquations, span
from lineal.inference.covariance.options import CovarianceOptions
from lineal.inference.covariance.robust import NO_VARIANCE, RobustCovariance, with_meat
from lineal.inference.covariance.satterthwaite import hotelling
from lineal.inference.covariance.stacked import Meats, groupings_of, residual_sd
from lineal.lazy import cached_property
from lineal.numerics.arrays import Array, Codes, Mask
from lineal.solvers.stacked import Solutions, eliminate

_ROUNDING = 1e-14  # Relative to the classical variance.


@dataclass(frozen=True, eq=False)
class StackedErrors:
    """The robust errors of a stack's members. Variances are in units of each response's σ²."""

    meats: Meats
    solutions: Solutions
    n: Array
    options: CovarianceOptions
    intercept: bool

    def coefficient_variances(self) -> Array:
        """As members × responses × coefficients; NaN where an estimate has no standard error."""
        variances, unknown, vanishes = self._variances
        return np.where(unknown | vanishes, np.nan, variances)

    def troubles(self) -> list[Mask]:
        """What calls for a notice, with a column per member."""
        return [each.reshape(len(self.n), -1).T for each in (*self._variances[1:], self._repaired[1])]

    def of_predictions(self, white: Array, X: Array, places: Codes) -> tuple[Array, Array]:
        """Each row's variance and df, as responses × rows. `white` has the rows in their members' orthonormal bases."""
        meats, rows = self.meats, white.T[:, None, None]
        variances = _quadratic(rows, self._repaired[0][places])[..., 0]
        least = _ROUNDING * np.vecdot(rows, rows)[..., 0]
        variances[variances < least] = 0
        if meats.unknown is not None and meats.unknown.any():
            unknown = _quadratic(rows, meats.unknown[places, None])[..., 0]
            variances[(unknown > NO_VARIANCE * variances + least) & (self.solutions.rss.T[places] > 0)] = np.nan
        if meats.overlap is None:
            df = np.fmin.reduce(meats.df, axis=2)[places]
        else:
            classical = np.square(self.solutions.directions).sum(axis=1).T[places, None]
            df = ContrastDF(classical, meats.overlap[places]).each(X[:, None, None])[..., 0]
        return variances.T, np.broadcast_to(df, variances.shape).T

    @np.errstate(all="ignore")
    def test_of_slopes(self, sigma: Array) -> tuple[Array, Array]:
        """The Wald F that all slopes are zero, and its denominator df, as members × responses."""
        meats, first = self.meats, int(self.intercept)
        meat = self._repaired[0][..., first:, first:].T
        q, size = self.solutions.rank - first, len(meat)
        bordered = np.zeros((size + 1, size + 1, *meat.shape[2:]))
        bordered[:size, :size] = meat
        bordered[:size, size] = bordered[size, :size] = self.solutions.effects[first:] / sigma.T
        pivots = np.asarray(eliminate(bordered, size, lambda j: j < q))
        least = NO_VARIANCE * meat.diagonal().max(axis=-1, initial=1)
        is_defined = (pivots >= least).all(axis=0) & (sigma.T > 0) & (q > 0)
        if meats.unknown is not None:
            is_defined &= meats.unknown[:, first:, first:].trace(axis1=1, axis2=2) <= 1e-12
        statistic = np.where(is_defined, -bordered[size, size] / q, np.nan).T
        if meats.wishart_df is None:
            return statistic, meats.df[:, 0]
        df, factor = hotelling(meats.wishart_df, cast(int, q[:, None]))
        return statistic * factor, df

    def member(self, place: int, equations: EstimatingEquations) -> RobustCovariance:
        """One member's covariance, given its equations."""
        meats = Meats(*(None if each is None else each[place] for each in self.meats))  # type: ignore[arg-type]
        present, k = self.solutions.has_column[:, place], equations.rank
        equations = replace(equations, basis=None)
        df = meats.df[:, present] if meats.df.shape[1] == len(present) else float(meats.df[0, 0])
        estimate = CovarianceEstimate(
            self._method(meats, equations.n),
            sandwich.roots_of_meats(equations, meats.meat[:, :k, :k]),
            df[0] if self.options.covariance == "CR2" and not isinstance(df, float) else df,
            None if meats.unknown is None else span(meats.unknown[:k, :k]),
            ONE_ROW if meats.sizes is None else ONE_CLUSTER,
        )
        if meats.overlap is not None:
            classical = np.square(equations.directions()).sum(axis=1)
            estimate = estimate._replace(
                contrast_dfs=[ContrastDF(classical, x[present][:, present]) for x in meats.overlap]
            )
        elif meats.terms is not None and meats.wishart_df is not None:
            contrast_df = ContrastDF.constant(int(present.sum()), meats.terms)
            estimate = estimate._replace(contrast_dfs=[contrast_df] * len(meats.meat))
        robust = with_meat(equations, estimate)
        if meats.wishart_df is None:
            return robust
        statistic, dfs = (each[place] for each in self._test)
        return replace(robust, statistic=statistic, df=dfs[0], dfs=np.broadcast_to(dfs, statistic.shape))

    @cached_property
    def _test(self) -> tuple[Array, Array]:
        return self.test_of_slopes(residual_sd(self.solutions, self.n).T)

    @cached_property
    def _repaired(self) -> tuple[Array, Mask]:
        """The meats with no negative eigenvalue, which two groupings can give them, and which of them had one."""
        meat, sizes = self.meats.meat, self.meats.sizes
        if sizes is None or sizes.shape[1] == 1:
            return meat, np.zeros((len(meat), 1), dtype=bool)
        values, vectors = np.linalg.eigh(meat)
        scale = np.einsum("...ii->...i", meat).max(axis=-1, initial=1)
        return vectors * np.maximum(values, 0)[..., None, :] @ vectors.mT, values[..., 0] < -1e-9 * scale

    @cached_property
    @np.errstate(all="ignore")
    def _variances(self) -> tuple[Array, Mask, Mask]:
        """The coefficients' variances, those that the rows cannot tell, and those that vanish."""
        directions = np.ascontiguousarray(self.solutions.directions.transpose(2, 0, 1))[:, None]
        variances = _quadratic(directions, self._repaired[0])
        can_vary = self.solutions.estimable.T[:, None] & (self.solutions.rss.T > 0)[..., None]
        unknown = np.zeros_like(can_vary)
        if self.meats.unknown is not None and self.meats.unknown.any():
            unknown = can_vary & (_quadratic(directions, self.meats.unknown[:, None]) > NO_VARIANCE * variances)
        return variances, unknown, can_vary & ~unknown & (variances < NO_VARIANCE * np.vecdot(directions, directions))

    def _method(self, meats: Meats, n: float) -> str:
        name, texts = self.options.covariance, groupings_of(self.options)
        if meats.sizes is None:
            return f"{name} standard errors"
        if meats.terms is None:
            clusters = dict(zip(texts, meats.sizes.tolist(), strict=True))
            if name == "CR1":
                return sandwich.cr1_method(clusters)
            return sandwich.cr2_method(clusters, "Satterthwaite" if name == "CR2" else "Imbens-Kolesár")
        time = texts[0] if texts else None
        is_panel = bool(meats.sizes[0] < n)
        if meats.wishart_df is not None:
            return series.cosine_method(int(meats.terms), time, is_panel)
        return sandwich.newey_west_method(int(meats.terms), self.options.lags is None, time, is_panel)


def _quadratic(rows: Array, matrices: Array) -> Array:
    return np.asarray(np.maximum(np.vecdot(rows @ matrices, rows), 0))
