"""The results of ridge, lasso and elastic net."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from lineal.errors import LinealError
from lineal.fit.linear import LinearFit
from lineal.fit.summary import BIASED, Section, Summary, how_chosen, number
from lineal.fit.tables import frame
from lineal.inference.coefficients import Coefficients
from lineal.lazy import cached_property
from lineal.models.penalised import routes
from lineal.models.penalised.estimate import PenalisedEstimate
from lineal.models.penalised.options import ElasticNetOptions, LassoOptions, Penalised, RidgeOptions
from lineal.solvers.standardised import anchored

if TYPE_CHECKING:
    from lineal.report.view import Plot

_MOST_WITH_ZEROS = 30  # A summary of more terms leaves out those that are zero.


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PenalisedFit(LinearFit):
    """A penalty biases the estimates, so there are no standard errors, p-values or intervals."""

    options: Penalised
    estimate: PenalisedEstimate

    @cached_property
    def coefficients(self) -> list[Coefficients]:
        own, layout = self.estimate, self.encoding.fixed
        centred, shift = np.zeros((2, layout.width))
        places = own.columns + layout.intercept
        centred[places], shift[places] = own.slopes[:, own.chosen], own.centre
        return [Coefficients(*anchored(centred, shift, layout), own.level)]

    def path(self) -> pl.DataFrame:
        """`penalty`, `term`, `estimate` for each penalty, largest first. Terms that are always zero are left out."""
        own, intercept = self.estimate, self.encoding.fixed.intercept
        places, values = own.columns + intercept, own.slopes
        if intercept:
            places, values = np.append(0, places), np.vstack([own.level - own.centre @ values, values])
        terms = pl.Series(self.terms).gather(np.tile(places, len(own.penalties)))
        return frame({"penalty": np.repeat(own.penalties, len(places)), "term": terms, "estimate": values.T.ravel()})

    def cv_curve(self) -> pl.DataFrame:
        """For each `penalty`: the held-out mean squared `error`, its `std_error`, and how many slopes are `nonzero`."""
        own = self.estimate
        if own.curve is None:
            raise LinealError("The penalty was given, so nothing was cross-validated. Leave it out, or give several.")
        return frame(
            {
                "penalty": own.penalties,
                "error": own.curve.error,
                "std_error": own.curve.std_error,
                "nonzero": np.count_nonzero(own.slopes, axis=0),
                "chosen": np.arange(len(own.penalties)) == own.chosen,
            }
        )

    def glance(self) -> pl.DataFrame:
        return frame(self._statistics())

    def summary(self) -> Summary:
        own, s = self.estimate, {name: number(value) for name, value in self._statistics().items()}
        slopes = len(self.terms) - self.encoding.fixed.intercept
        remarks = [f"sigma {s['sigma']}, R² {s['r2']}, {s['edf']} effective degrees of freedom"]
        if own.curve:
            remarks.append(how_chosen("penalty", len(own.penalties), own.curve.method, self.options.rule))
            remarks.append(f"held-out mean squared error {s['cv_error']}, SE {s['cv_std_error']}")
        remarks.append(BIASED)
        facts = [f"penalty {own.penalty:.4g}" + " on standardised columns" * self.options.standardize]
        facts += [f"l1_ratio {self._statistics()['l1_ratio']:g}"] if "l1_ratio" in s else []
        facts += [f"{s['nonzero']} of {slopes:,} slopes nonzero"] * (s["nonzero"] != number(slopes))
        summary = self._summary(facts, remarks)
        if len(self.terms) <= _MOST_WITH_ZEROS:
            return summary
        return replace(summary, sections=[Section("", self.tidy().filter(pl.col("estimate") != 0))])

    @property
    def _allows_for(self) -> dict[str, str]:
        return self._model_allows("collinearity")

    def _plots(self) -> list[Plot]:
        from lineal.models.penalised.plots import plots_of

        return plots_of(self)

    def _statistics(self) -> dict[str, float]:
        own, n = self.estimate, self.tally.n
        columns: dict[str, float] = {
            "n": int(n),
            "penalty": own.penalty,
            "nonzero": int(np.count_nonzero(own.slopes[:, own.chosen])),
            "edf": own.edf,
            "df_resid": n - own.edf,
            "sigma": np.sqrt(own.rss / (n - own.edf)) if n - own.edf > 1e-9 else np.nan,
            "r2": 1 - own.rss / (own.total_squares or np.nan),
            "loss": (own.rss + own.cost) / self._divisor,
        }
        if own.curve:
            columns |= {"cv_error": own.curve.error[own.chosen], "cv_std_error": own.curve.std_error[own.chosen]}
            columns |= {"penalty_min": own.penalties[own.curve.choose("min")]}
            columns |= {"penalty_1se": own.penalties[own.curve.choose("1se")]}
        return columns

    @property
    def _divisor(self) -> float:
        """Of RSS, in the loss."""
        return 2 * self.estimate.weight


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RidgeFit(PenalisedFit, model="ridge"):
    title = "Ridge regression"
    description = "A ridge penalty pulls all slopes towards zero, which accepts some bias for steadier predictions."

    options: RidgeOptions

    _estimate = staticmethod(routes.fit_ridge)

    @property
    def _divisor(self) -> float:
        return 1.0


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LassoFit(PenalisedFit, model="lasso"):
    title = "Lasso"
    description = "A lasso penalty pulls the slopes towards zero, and sets those that add little to exactly zero."

    options: LassoOptions

    _estimate = staticmethod(routes.fit_lasso)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ElasticNetFit(PenalisedFit, model="elastic_net"):
    title = "Elastic net"
    description = "The penalty pulls the slopes towards zero, drops some, and tends to keep correlated ones together."

    options: ElasticNetOptions

    _estimate = staticmethod(routes.fit_elastic_net)

    def _statistics(self) -> dict[str, float]:
        return super()._statistics() | {"l1_ratio": self.options.l1_ratio}
