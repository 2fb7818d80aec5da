"""The result of partial least squares."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from lineal.errors import LinealError, counted
from lineal.fit.linear import LinearFit
from lineal.fit.prediction import Columns, over_rows
from lineal.fit.summary import Section, Summary, how_chosen, number
from lineal.fit.tables import frame, stacked
from lineal.inference.coefficients import Coefficients
from lineal.lazy import cached_property, special
from lineal.models.pls import estimate as pls
from lineal.models.pls.estimate import PLSEstimate, PLSOptions
from lineal.numerics.arrays import Array, Mask
from lineal.numerics.distributions import check_level
from lineal.rows.new_rows import NewRows
from lineal.rows.request import run_of
from lineal.runtime import serial
from lineal.solvers.standardised import anchored
from lineal.sources.opening import Data

if TYPE_CHECKING:
    from lineal.report.view import Plot

_NOTHING_LEFT = 1e-13
_UNUSUAL_LEVEL, _UNUSUAL_MARGIN = 1 - 1e-6, 3  # The limits assume normal columns, and real ones have longer tails.
_USUAL_SDS = 3
_MOST_USUAL_T2 = 1000


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PLSFit(LinearFit, model="pls"):
    title = "Partial least squares"
    description = "The predictors are condensed into a few components, chosen to vary most with the response."
    takes = frozenset({"responses"})

    options: PLSOptions
    estimate: PLSEstimate

    _estimate = staticmethod(pls.fit)

    @cached_property
    def coefficients(self) -> list[Coefficients]:
        scaling = self.estimate.scaling
        centred, shift = anchored(scaling.centred(self.estimate.beta), scaling.shift, self.encoding.fixed)
        return [
            Coefficients(beta, shift, float(level)) for beta, level in zip(centred.T, scaling.y_center, strict=True)
        ]

    @property
    def components(self) -> int:
        """The number of components, whether it was given or chosen."""
        return len(self.estimate.components)

    def glance(self) -> pl.DataFrame:
        estimate, curve, k = self.estimate, self.estimate.curve, self.components
        rows = [
            {
                "n": int(self.tally.n),
                "components": self.components,
                "r2": 1 - residual / (total or np.nan),
                "x_explained": self._x_shares.sum(),
                "loss": residual * estimate.weight,
            }
            | ({"cv_error": curve.error[k], "cv_std_error": curve.std_error[k]} if curve else {})
            for residual, total in zip(estimate.residual_variance, estimate.y_variance, strict=True)
        ]
        return stacked(rows, self.outcome, self.labels)

    def cv_curve(self) -> pl.DataFrame:
        """The held-out mean squared `error` for each number of `components`, its `std_error`, and the one `chosen`.

        Examples
        --------
        >>> fit = lineal.pls("body_mass_g ~ .", "examples/penguins.csv")
        >>> fit.cv_curve().columns
        ['components', 'error', 'std_error', 'chosen']
        """
        if (curve := self.estimate.curve) is None:
            raise LinealError("This fit was given its components, so it was not cross-validated. Leave them out.")
        k = np.arange(len(curve.error))
        return frame(
            {"components": k, "error": curve.error, "std_error": curve.std_error, "chosen": k == self.components}
        )

    def explained(self) -> pl.DataFrame:
        """The share of the predictors' and of the responses' variance in each component, and in all up to it.

        Examples
        --------
        >>> fit = lineal.pls("body_mass_g ~ .", "examples/penguins.csv", components=2)
        >>> fit.explained()["y_cumulative"].round(2).to_list()
        [0.81, 0.86]
        """
        x, y = self._x_shares, self._y_shares
        k = np.arange(1, self.components + 1)
        return frame({"component": k, "x": x, "y": y, "x_cumulative": np.cumsum(x), "y_cumulative": np.cumsum(y)})

    def loadings(self) -> pl.DataFrame:
        """For each component and centred, scaled column: its `loading`, `weight` and `rotation`.

        Examples
        --------
        >>> fit = lineal.pls("body_mass_g ~ .", "examples/penguins.csv", components=2)
        >>> fit.loadings().columns
        ['component', 'term', 'loading', 'weight', 'rotation']
        """
        components = self.estimate.components
        names = self._predictors
        return frame(
            {
                "component": np.repeat(np.arange(1, len(components) + 1), len(names)),
                "term": names * len(components),
                "loading": components.loadings.ravel(),
                "weight": components.weights.ravel(),
                "rotation": components.rotations.ravel(),
            }
        )

    def y_loadings(self) -> pl.DataFrame:
        """The slope of each response on each component's scores, in the response's own units.

        Examples
        --------
        >>> fit = lineal.pls("body_mass_g ~ .", "examples/penguins.csv", components=2)
        >>> fit.y_loadings().columns
        ['component', 'response', 'loading']
        """
        slopes, names = self.estimate.components.y_loadings * self.estimate.y_scale, self.encoding.responses
        k = np.repeat(np.arange(1, len(slopes) + 1), len(names))
        return frame({"component": k, "response": names * len(slopes), "loading": slopes.ravel()})

    def vip(self) -> pl.DataFrame:
        """Each column's importance in the projection. The squares average 1, so a column above 1 stands out.

        Examples
        --------
        >>> fit = lineal.pls("body_mass_g ~ .", "examples/penguins.csv", components=2)
        >>> fit.vip().sort("vip")["term"][-1]
        'flipper_length_mm'
        """
        shares, usable = self._y_shares, self.estimate.scaling.usable
        squares = usable.sum() * (shares @ np.square(self.estimate.components.weights)) / (shares.sum() or np.nan)
        return frame({"term": self._predictors, "vip": np.sqrt(squares)})

    def scores(self, data: Data = None) -> Any:
        """`score_1`, `score_2`, ... and `status` for each row, by default of those given to the fit.

        Parameters
        ----------
        data : table or path, optional
            The rows; by default, those given to the fit. A loaded model holds none, so it needs them.

        Examples
        --------
        >>> fit = lineal.pls("body_mass_g ~ .", "examples/penguins.csv", components=2)
        >>> fit.scores().columns
        ['score_1', 'score_2', 'status']
        """
        return self._for_rows(data, "scores", PLSFit._scores)

    def distances(self, data: Data = None) -> Any:
        """Each row's distance within the components, Hotelling's `t2`; from them, `q`; and `status`.

        Parameters
        ----------
        data : table or path, optional
            The rows; by default, those given to the fit. A loaded model holds none, so it needs them.

        Examples
        --------
        >>> fit = lineal.pls("body_mass_g ~ .", "examples/penguins.csv", components=2)
        >>> fit.distances().columns
        ['t2', 'q', 'status']
        """
        return self._for_rows(data, "distances", PLSFit._distances)

    def distance_limits(self, level: float = 0.95) -> pl.DataFrame:
        """The `t2` and `q` within which this share of new rows like the fitted ones should fall.

        Parameters
        ----------
        level : float, default 0.95
            The share of new rows that each limit should hold.

        Examples
        --------
        >>> fit = lineal.pls("body_mass_g ~ .", "examples/penguins.csv", components=2)
        >>> fit.distance_limits(0.99).columns
        ['t2', 'q']
        """
        check_level(level)
        t2, q = self._limits(level)
        return frame({"t2": t2, "q": q})

    def summary(self) -> Summary:
        remarks = []
        has_several = len(self.labels) > 1
        for label, row in zip(self.labels, self.glance().iter_rows(named=True), strict=True):
            lead = f"{label}: " if has_several else ""
            remarks.append(f"{lead}loss {number(row['loss'])}, R² {number(row['r2'])}")
        if curve := self.estimate.curve:
            error, std_error = (number(each[self.components]) for each in (curve.error, curve.std_error))
            scaled = " of the scaled responses" if self.options.standardize and has_several else ""
            remarks.append(how_chosen("number of components", len(curve.error) - 1, curve.method, self.options.rule))
            remarks.append(f"held-out mean squared error{scaled} {error}, SE {std_error}")
        columns = " of standardised columns" if self.options.standardize else ""
        facts = [counted(self.components, "component") + columns]
        return self._summary(facts, remarks, [Section("Variance explained", self.explained())])

    @property
    def _allows_for(self) -> dict[str, str]:
        return self._model_allows("collinearity")

    def _plots(self) -> list[Plot]:
        from lineal.models.pls.plots import plots_of

        return plots_of(self)

    def _plotted_figures(self, new: NewRows) -> Columns:
        first_scores = list(self._scores(new).items())[:2]
        return {**self._distances(new), **dict(first_scores)}

    @property
    def _predictors(self) -> list[str]:
        return self.terms[self.encoding.fixed.intercept :]

    @property
    def _x_shares(self) -> Array:
        components = self.estimate.components
        return components.variances * np.square(components.loadings).sum(axis=1) / (self.estimate.x_variance or np.nan)

    @property
    def _y_shares(self) -> Array:
        components = self.estimate.components
        total = (self.estimate.y_variance / self.estimate.y_scale**2).sum()
        return components.variances * np.square(components.y_loadings).sum(axis=1) / (total or np.nan)

    def _for_rows(self, data: Data, purpose: str, compute: Callable[[PLSFit, NewRows], Columns]) -> Any:
        source, fit = self._source(data, purpose), self._detached()
        reader = self._reader(source, responses=False, weights=False)
        parts = over_rows(source, reader, self.tally, lambda new: compute(fit, new), run_of(self.options))
        return source.answer(serial.concat(results for _, results in parts))

    def _limits(self, level: float) -> tuple[float, float]:
        n, k, (total, squares) = self.tally.n, self.components, self.estimate.leftover
        t2 = k * (n * n - 1) / (n * (n - k)) * special.fdtri(k, n - k, level) if 0 < k < n else np.nan
        q = np.nan
        if total > _NOTHING_LEFT and n > k + 1:  # A scaled χ² with Q's mean and variance (Box, 1954).
            scale = self.estimate.x_variance * squares / total * n / (n - k - 1)
            q = scale * special.chdtri(total**2 / squares, 1 - level)
        return float(t2), float(q)

    def _projected(self, new: NewRows) -> tuple[Array, Array]:
        scaling = self.estimate.scaling
        Z = (new.rows.X.dense()[:, scaling.intercept :] - scaling.x_center) * (scaling.usable / scaling.scale)
        return Z, Z @ self.estimate.components.rotations.T

    def _scores(self, new: NewRows) -> Columns:
        return {f"score_{k}": score for k, score in enumerate(self._projected(new)[1].T, 1)}

    def _distances(self, new: NewRows) -> Columns:
        """Hotelling's T², and the squared distance Q from a row to its projection."""
        return self._distances_of(*self._projected(new))

    def _distances_of(self, Z: Array, T: Array) -> Columns:
        components = self.estimate.components
        n = self.tally.n
        t2 = np.square(T) @ (1 / components.variances) * (n - self.encoding.fixed.intercept) / n
        return {"t2": t2, "q": np.square(Z - T @ components.loadings).sum(axis=1)}

    def _fitted(self, new: NewRows) -> list[Array]:
        new.mark(self._is_unusual(new) & (new.status.codes[new.where] == 0), "unlike the fitted rows")
        return super()._fitted(new)

    def _is_unusual(self, new: NewRows) -> Mask:
        """Which rows lie far beyond the limit of T² or of Q.

        One far value, such as a rare level's, is no sign of that: the range of its column judges it. So a row is first
        drawn towards the centre until all its values are usual.
        """
        Z, T = self._projected(new)
        total, distances = self.estimate.x_variance, self._distances_of(Z, T)
        t2, q = self._limits(_UNUSUAL_LEVEL)
        if self.tally.n > self.components + 1:  # Where the components leave nothing, any more than rounding is far.
            q = np.fmax(q, 1e-8 * total)
        usual = _USUAL_SDS**2 * (total or 1.0) / max(int(self.estimate.scaling.usable.sum()), 1)
        allowance = _UNUSUAL_MARGIN * np.maximum(np.abs(Z).max(axis=1, initial=0) ** 2 / usual, 1)
        reachable = min(self.tally.n, _MOST_USUAL_T2)  # A fitted row can come near n, as at the end of a polynomial.
        return np.asarray((distances["t2"] > np.maximum(allowance * t2, reachable)) | (distances["q"] > allowance * q))

    def _augment(self, new: NewRows) -> Columns:
        return {**super()._augment(new), **self._distances(new)}
